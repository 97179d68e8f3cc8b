"""``fit`` and ``Run``, and how they meet the commands."""

import copy
import gc
import html
import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import yaml
from kit import (
    Blobs,
    Interrupt,
    Net,
    blobs,
    class_folders,
    command,
    read_csv,
    write_clip,
    write_photo,
    write_text,
)
from lightning.pytorch.callbacks import EarlyStopping
from PIL import Image

from ssl_lightning import FixMatch, Run, Summary, UsageError, fit
from ssl_lightning.callbacks import PabLO
from ssl_lightning.core import optimization

NAMES = np.array(["ant", "bee", "cow"], object)
PAUSE = "00:00:00:00"


def rows(count=330, labeled=30, seed=0):
    """Well separated clusters, their names, and those names with the pool's left out."""
    inputs, classes = blobs(count, seed=seed)
    names = NAMES[classes]
    return inputs.numpy(), names, [*names[:labeled], *[None] * (count - labeled)]


def quick_fit(**options):
    inputs, _, labels = rows()
    return fit(inputs, labels, **{"model": FixMatch, "max_steps": 3, "verbose": False} | options)


def weights(run):
    return torch.load(f"{run}/last.ckpt")["state_dict"]


@pytest.mark.usefixtures("seeded_audits")
def test_a_temporary_run_does_everything_and_leaves_nothing(capsys):
    inputs, names, _ = rows()
    run = quick_fit()
    assert run.path is None and run.classes == [*NAMES]
    assert run.summary.test_accuracy == run.summary["test_accuracy"] == run.test()["test_accuracy"]
    assert run.predict(inputs)["label"].tolist() == [*names]

    offered = run.label(audit_size=120)
    assert len(offered.table) == 300 and offered.accepted.empty
    assert offered.counts["predicted"].tolist() == [100, 100, 100]
    assert offered.forecast[120] > 120 / 300
    audit = offered.audit.assign(label=names[offered.audit["id"].astype(int)])
    done = run.label(max_error=0.1, audit=audit.sample(frac=1, random_state=0))
    assert len(done.accepted) == done.counts["accepted"].sum() == 300
    assert done.counts["audited"].sum() == 120
    assert done.audit["label"].equals(done.audit["predicted"])
    with pytest.raises(UsageError, match=r"^The audit: 1 of the 120 audit rows are blank"):
        run.label(audit=audit.assign(label=[np.nan, *audit["label"][1:]]))

    report = run.report()
    frame = run._repr_html_()
    assert frame.startswith("<iframe") and " sandbox " in frame and "<style" not in frame
    assert html.escape(report.read_text()) in frame
    assert {path.name for path in Path().iterdir()} <= {"cache"} and not capsys.readouterr().out
    del run
    gc.collect()
    assert not report.parent.exists()


@pytest.mark.usefixtures("seeded_audits")
def test_a_saved_or_pickled_run_of_rows_in_memory_works_with_every_command():
    inputs, names, _ = rows()
    run = quick_fit(evaluate=False)
    audit = run.label(audit_size=50).audit
    audit.assign(label=names[audit["id"].astype(int)]).to_csv("filled.csv", index=False)
    twin = pickle.loads(pickle.dumps(run))
    assert run.save("saved").path == Path("saved").absolute()
    with pytest.raises(UsageError, match="not an empty folder"):
        twin.save("saved")
    Path("saved").rename("moved")
    for line in ("label moved --audit=filled.csv", "test moved", "report moved"):
        command(line)
    command("fit --config=moved/config.yaml --out=moved")
    assert twin.summary == json.loads(Path("moved/summary.json").read_text())
    assert {*twin.summary} <= {*Summary.__annotations__}
    assert np.array_equal(twin.predict_proba(inputs), Run.open("moved").predict_proba(inputs))
    labels = twin.label(audit="filled.csv").table["label"]
    assert labels.tolist() == [line["label"] for line in read_csv("labels.csv")]


def test_figures_that_are_left_for_later_equal_those_of_at_once():
    inputs, _ = blobs(120, spread=5)
    labels = [0, 1, 2] * 10 + [None] * 90
    options = {"model": FixMatch, "max_steps": 3, "verbose": False, "seed": 4}
    late = fit(inputs, labels, evaluate=False, out="late", **options)
    assert not Path("late/summary.json").exists()
    torch.manual_seed(99)
    copied = copy.deepcopy(late)
    fit(inputs, labels, out="early", **options)
    early = json.loads(Path("early/results.json").read_text())
    assert late.summary.gain == copied.summary.gain == Run.open("early").summary.gain
    assert json.loads(Path("late/results.json").read_text()) == early


def test_python_and_the_command_resume_each_others_run(encoders):
    class_folders("data", write_text, labeled=4, pool=4)
    line = f"fit --data.source=data --model=FixMatch --model.encoder={encoders['bert']}"
    line += " --trainer.max_steps=3 --seed_everything=5"
    options = {"encoder": encoders["bert"], "model": FixMatch, "max_steps": 3, "seed": 5}
    command(line, "--out=straight")
    paused = fit("data", out="run", max_time=PAUSE, **options)
    assert not paused.is_finished and paused._repr_html_() is None
    with pytest.raises(UsageError, match="has not finished"):
        _ = paused.summary
    held = [torch.load(f"run/{name}.ckpt")["ssl_lightning"] for name in ("best", "last")]
    assert [isinstance(saved["frozen_weights"], dict) for saved in held] == [True, False]
    command(line, "--out=run", f"--trainer.max_time={PAUSE}")
    with pytest.raises(UsageError, match=r"seed_everything was 5, now 6.*another `out`"):
        fit("data", out="run", **options | {"seed": 6})
    assert fit("data", out="run", **options).summary.steps == 3
    torch.testing.assert_close(weights("run"), weights("straight"), rtol=0, atol=0)
    assert Path("run/config.yaml").read_text() == Path("straight/config.yaml").read_text()


def test_changed_defaults_do_not_change_a_resumed_run(monkeypatch):
    def call(out, **options):
        options |= {"model": FixMatch(), "callbacks": PabLO(), "verbose": False, "evaluate": False}
        return fit(Blobs(), out=out, **options)

    monkeypatch.setattr(optimization, "default_steps", lambda *_: 4)
    call("straight")
    call("run", max_time=PAUSE)
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert "null" not in Path("run/config.yaml").read_text()
    assert config["trainer"]["max_steps"] == 4 and config["model"]["init_args"]["freeze"] is True
    assert config["trainer"]["callbacks"][0]["init_args"]["reuse_labels"] is True

    monkeypatch.setattr(optimization, "default_steps", lambda *_: 9)
    monkeypatch.setattr(FixMatch.__init__, "__defaults__", (0.2,))
    monkeypatch.setattr(PabLO, "_default_interval", lambda *_: 2)
    assert call("run").model.threshold == 0.95
    torch.testing.assert_close(weights("run"), weights("straight"), rtol=0, atol=0)


def test_another_call_is_refused():
    quick_fit(out="run", lr=0.5, evaluate=False)
    for options, message in [
        ({}, r"model\.lr was 0\.5, now None"),
        ({"lr": 0.5, "callbacks": [PabLO()]}, r"callbacks\.0\.class_path was None"),
        ({"lr": 0.5, "labeled_batch": 4}, r"data\.labeled_batch was 64, now 4"),
    ]:
        with pytest.raises(UsageError, match=message):
            quick_fit(out="run", **options)
    inputs, _, labels = rows(seed=1)
    with pytest.raises(UsageError, match="data has changed"):
        fit(inputs, labels, model=FixMatch, max_steps=3, lr=0.5, out="run")


def test_own_objects_resume_and_reopen():
    def call(**options):
        stopper = EarlyStopping("val_accuracy", mode="max")
        return fit(Blobs(), model=model(), callbacks=stopper, max_steps=2, out="run", **options)

    def model():
        return FixMatch(encoder=Net(noisy=True))

    call(max_time=PAUSE)
    run = call()
    scores = run.validate()
    assert Run.open("run", encoder=Net(noisy=True)).validate() == scores
    assert pickle.loads(pickle.dumps(run)).validate() == scores
    assert run.test()["test_accuracy"] == pytest.approx(run.summary.test_accuracy)


def test_new_rows_are_scored_without_those_that_were_learned():
    inputs, names, _ = rows()
    new, new_names, _ = rows(20, seed=1)
    new_names[:5] = np.roll(new_names[:5], 1)  # five wrong labels
    run = quick_fit(evaluate=False)
    scores = run.test(np.concatenate([new, inputs[:10]]), [*new_names, *names[:10]])
    assert scores["test_accuracy"] == pytest.approx(15 / 20)
    with pytest.raises(UsageError, match="trained on all 10 labeled rows"):
        run.test(inputs[:10], names[:10])


def process_state():
    loggers = ("lightning.pytorch", "lightning.fabric", "ssl_lightning")
    return (
        [logging.getLogger(name).level for name in loggers],
        [*warnings.filters],
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)],
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        os.environ["PL_GLOBAL_SEED"],
    )


def test_fit_leaves_the_process_as_it_was_even_after_ctrl_c(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "lightning.pytorch")
    before = process_state()
    quick_fit(seed=7).label()
    assert process_state() == before
    monkeypatch.setenv("INTERRUPT", "2 0 SIGINT")
    with pytest.raises(KeyboardInterrupt):
        quick_fit(callbacks=[Interrupt()], out="run")
    assert process_state() == before
    assert torch.load("run/last.ckpt")["global_step"] == 2


def test_fits_in_threads_give_what_one_alone_gives():
    options = [{"out": name, "seed": 3, "evaluate": False} for name in ("a", "b", "alone")]
    threads = [threading.Thread(target=quick_fit, kwargs=one) for one in options[:2]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    quick_fit(**options[2])
    for name in "ab":
        torch.testing.assert_close(weights(name), weights("alone"), rtol=0, atol=0)


SCRIPT = """
import os
from kit import Blobs
from ssl_lightning import FixMatch, fit

for strategy in ("ddp_fork", "auto"):
    if strategy == "auto" or "LOCAL_RANK" not in os.environ:
        options = dict(accelerator="cpu", devices=2, strategy=strategy, verbose=False)
        run = fit(Blobs(), model=FixMatch(), max_steps=2, **options)
        os.write(1, f"{run.summary.steps} {run.summary.test_accuracy}\\n".encode())
        os.environ.pop("LOCAL_RANK", None)
"""


def test_a_script_and_a_notebooks_strategy_train_on_two_devices():
    Path("train.py").write_text(SCRIPT)
    path = os.pathsep.join([str(Path(__file__).parents[2]), os.environ["PYTHONPATH"]])
    environment = os.environ | {"PYTHONPATH": path}
    done = subprocess.run(
        [sys.executable, "train.py"], capture_output=True, text=True, timeout=240, env=environment
    )
    lines = done.stdout.splitlines()
    assert len(lines) == 3 and len({*lines}) == 1 and lines[0].startswith("2 "), done.stderr
    assert {path.name for path in Path().iterdir()} <= {"cache", "train.py"}


@pytest.mark.parametrize(
    "index", [np.arange(60)[::-1], [f"r{row}" for row in range(60)]], ids=["numbers", "names"]
)
@pytest.mark.usefixtures("seeded_audits")
def test_labels_line_up_with_the_frame_that_was_fitted(index):
    inputs, names, labels = rows(60)
    frame = pd.DataFrame(inputs, index)
    truth = pd.Series(names, index)
    run = fit(frame, labels, out="run", verbose=False)
    for opened in (run, Run.open("run")):
        result = opened.label()
        assert result.table["id"].tolist() == run.predict(frame[30:])["id"].tolist()
        filled = pd.Series(labels, index).fillna(result.table["label"])
        assert filled.tolist() == truth.tolist()
    audit = result.audit.assign(label=truth.rename(str)[result.audit["id"]].to_numpy())
    assert run.label(audit=audit).counts["model's errors"].sum() == 0


def test_labels_of_a_list_have_its_positions_and_a_temporary_run_names_no_file(caplog):
    run = quick_fit()
    with caplog.at_level(logging.INFO, "ssl_lightning"):
        assert run.label().table.index.tolist() == [*range(30, 330)]
    assert "audited rows" in caplog.text and "audit.csv" not in caplog.text


def test_a_method_may_be_named_as_the_warnings_name_it():
    assert type(quick_fit(model="FixMatch", threshold=0.5).model) is FixMatch


def test_a_frame_takes_the_datas_options_and_few_columns_get_a_method_that_suits():
    inputs, _, labels = rows(60)
    frame = pd.DataFrame(inputs[:, :4], columns=[*"abcd"]).assign(kind=labels)
    run = fit(frame, target="kind", max_steps=2, verbose=False)
    assert (run.summary.method, run.classes) == ("HeadEnsemble", [*NAMES])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_step": 3}, "Did you mean max_steps"),
        ({"model": FixMatch(), "lr": 0.1}, r"FixMatch\(lr=\.\.\.\)"),
        ({"model": "FitMatch"}, "must be a method"),
        ({"callbacks": [PabLO]}, r"PabLO\(\)"),
        ({"max_time": "60"}, "`max_time` is 60"),
        ({"max_epochs": 3, "max_steps": -1}, "Set max_steps"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_a_wrong_option_is_named_as_python_spells_it(options, message):
    with pytest.raises(UsageError, match=message) as refusal:
        quick_fit(out="run", **options)
    assert "--" not in str(refusal.value) and not Path("run").exists()


@pytest.mark.parametrize(
    ("encoder", "write", "load"),
    [
        ("vit", write_photo, Image.open),
        ("whisper", write_clip, soundfile.read),
        ("bert", write_text, Path.read_text),
    ],
)
def test_a_command_labels_images_waveforms_and_texts_from_memory(encoders, encoder, write, load):
    files = sorted(class_folders("data", write, labeled=4, pool=4).rglob("*.*"))
    labels = [None if file.parent.name == "unlabeled" else file.parent.name for file in files]
    inputs = [load(file) for file in files]
    options = {"model": FixMatch, "encoder": encoders[encoder], "max_steps": 2, "evaluate": False}
    run = fit(inputs, labels, out="run", **options)
    expected = run.label().table["confidence"].tolist()
    command("label run")
    assert [float(line["confidence"]) for line in read_csv("labels.csv")] == expected
    assert run.test(inputs[8:], [file.name[:3] for file in files[8:]])["test_accuracy"] > 0.5
