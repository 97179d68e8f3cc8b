"""PabLO where the model learns from cal and th too, and what later reads those splits."""

import shutil
from pathlib import Path

import official
import pytest
import torch
from kit import Blobs, Net, Recorder, blobs, command, fit, read_csv, summary, trainer
from lightning.pytorch import Callback
from torch.testing import assert_close

import ssl_lightning as ssl
from ssl_lightning.callbacks import PabLO, teachers
from ssl_lightning.cli.parsing import parse
from ssl_lightning.core.batch import NO_LABEL, Views
from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.labeling import scoring
from ssl_lightning.runs import reopen
from ssl_lightning.runtime.checkpoint import read_checkpoint
from ssl_lightning.runtime.run_folder import RunFolder
from ssl_lightning.selection import neighbors

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"


def model_and_data(run):
    model = ssl.Run.open(run).model
    data = reopen.saved_datamodule(RunFolder(run), {})
    reopen.prepare_as_trained(RunFolder(run), model, data)
    return model, data


class SaveAt(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step == self.step:
            trainer.save_checkpoint("saved.ckpt")


def make_model(freeze):
    torch.manual_seed(0)
    return ssl.FixMatch(encoder=None if freeze else Net(noisy=True), freeze=freeze, lr=0.02)


def splits_drawn(data, outputs):
    """The names of the splits whose rows these steps had in their labeled batches."""
    drawn = torch.cat([output["step"].batch.labeled for output in outputs])
    rows = {
        name: data.prepared.inputs(data.splits[name])
        for name in ("labeled", "cal", "th", "val", "test")
    }
    return {name for name, inputs in rows.items() if (drawn[:, None] == inputs).all(dim=2).any()}


@pytest.mark.parametrize(
    ("settings", "early", "late"),
    [
        ({}, "labeled cal", "labeled cal th"),
        ({"confidence": "paper"}, "labeled", "labeled cal th"),
        ({"reuse_labels": False}, "labeled", "labeled"),
    ],
)
@pytest.mark.parametrize("accumulated", [1, 2])
def test_an_encoder_in_training_meets_a_split_once_pablo_has_done_with_it(
    settings, early, late, accumulated
):
    data, recorder = Blobs(labeled_batch=30), Recorder()
    plugin = PabLO(every=4, reuse_after=0.3, **settings)
    fit(
        make_model(False),
        data,
        20,
        plugin,
        recorder,
        accumulate_grad_batches=accumulated,
        accelerator="cpu",
    )
    first = 6 * accumulated
    assert splits_drawn(data, recorder.outputs[:first]) == {*early.split()}
    assert splits_drawn(data, recorder.outputs[first : first + 1]) == {*late.split()}


@pytest.fixture
def measured_at(monkeypatch):
    """The steps at which PabLO scores labeled rows."""
    steps, latest = [], []
    unseen, start = teachers.NetworkTeacher.unseen, teachers.NetworkTeacher.__init__

    def note_module(self, module, averaged):
        latest[:] = [module]
        start(self, module, averaged)

    def spy(self, split):
        steps.append(latest[0].global_step)
        return unseen(self, split)

    monkeypatch.setattr(teachers.NetworkTeacher, "__init__", note_module)
    monkeypatch.setattr(teachers.NetworkTeacher, "unseen", spy)
    return steps


def test_nothing_is_measured_on_th_once_the_model_has_seen_it(measured_at):
    fitted = fit(make_model(False), Blobs(), 20, PabLO(every=4))
    assert measured_at == [4, 8, 10]
    assert fitted.callback_metrics["th_error"].isnan()


def test_after_folding_in_each_class_keeps_the_share_that_it_had():
    class Shares(PabLO):
        def label_pool(self, module, positions):
            self.table.entries.fill_(NO_LABEL)
            super().label_pool(module, positions)
            counts[module.global_step] = (self.table.entries + 1).bincount(minlength=4)[1:].tolist()

    counts = {}
    data = Blobs(labeled=400, spread=3.0, views=Views(), labeled_batch=64)
    fit(
        make_model(False),
        data,
        60,
        Shares(0.1, every=10, accumulate=True, min_coverage=0),
        accelerator="cpu",
    )
    assert 0 < sum(counts[30]) < 120
    assert counts[30] == counts[40] == counts[50]


def test_the_floor_is_a_share_of_the_pool_by_the_labels_class_shares():
    plugin, model = (
        PabLO(0.001, every=9, accumulate=True, min_coverage=0.5, reuse_after=0.99),
        make_model(False),
    )
    data = Blobs(labeled=300, pool=600, spread=8.0, views=Views(), labeled_batch=64)
    fit(model, data, 10, plugin, accelerator="cpu")
    # Three equal classes, so each gets 0.5 * accuracy * 600 / 3 rows.
    assert (plugin.table.entries + 1).bincount()[1:].tolist() == [
        round(100 * float(plugin.reuse.measured.accuracy))
    ] * 3


def test_on_frozen_features_the_head_starts_and_trains_as_if_there_were_no_pablo():
    states = []
    for plugins in ([], [PabLO(every=100)]):  # which never refits, as the threshold never accepts
        model = ssl.FixMatch(threshold=2)
        fit(model, Blobs(), 10, *plugins, accelerator="cpu")
        states.append(model.state_dict())
    assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize(("spread", "least_coverage"), [(3.0, 0.5), (4.0, 0.2)])
def test_cross_fitting_keeps_the_pools_error_within_max_error(spread, least_coverage):
    plugin, data = PabLO(0.1), Blobs(labeled=240, pool=1500, spread=spread, unlabeled_batch=1500)
    fit(ssl.FixMatch(), data, 10, plugin, accelerator="cpu")
    labels = plugin.table.entries
    assert (labels != NO_LABEL).float().mean() > least_coverage
    assert (labels != data.pool_truth)[labels != NO_LABEL].float().mean() <= 0.11


def test_labels_that_can_only_be_memorised_give_no_pseudo_labels():
    inputs, plugin, model = torch.randn(360, 200), PabLO(), ssl.FixMatch()
    labels = torch.arange(60) % 2
    fit(
        model,
        TensorDataModule(inputs[:60], labels, unlabeled=inputs[60:], unlabeled_batch=300),
        30,
        plugin,
    )
    assert torch.equal(model.cpu()(inputs[:60]).argmax(dim=1), labels)
    assert (plugin.table.entries == NO_LABEL).all()


def test_a_pool_too_large_for_the_graph_is_sampled(monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_GRAPH_ROWS", 50)
    data, recorder = Blobs(spread=1.0), Recorder()
    fit(ssl.FixMatch(), data, 20, PabLO(), recorder, accelerator="cpu")
    rows = torch.cat([output["step"].batch.rows for output in recorder.outputs[2:]])
    target, weight = map(
        torch.cat, zip(*(output["pseudo"] for output in recorder.outputs[2:]), strict=True)
    )
    assert len(rows.unique()) == 50 and weight.mean() > 0.8
    assert torch.equal(target[weight > 0], data.pool_truth[rows][weight > 0])


@pytest.mark.parametrize("freeze", [False, True])
def test_the_pools_true_labels_change_nothing(freeze):
    states = []
    for shift in (0, 1):
        data, model = Blobs(), make_model(freeze)
        data.setup()
        data.targets[data.rows_of("train", labeled=False)] = (data.pool_truth + shift) % 3
        fit(model, data, 20, PabLO(0.3), accelerator="cpu")
        states.append(model.state_dict())
    assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("freeze", "stop"), [(True, 7), (False, 7), (False, 10), (False, 11), (False, 13)]
)
def test_a_resume_on_either_side_of_folding_in_is_exact(freeze, stop):
    straight, resumed = make_model(freeze), make_model(freeze)
    fit(straight, Blobs(), 20, PabLO(0.3, every=3), SaveAt(stop), accelerator="cpu")
    trainer(20, PabLO(0.3, every=3), accelerator="cpu").fit(
        resumed, Blobs(), ckpt_path="saved.ckpt"
    )
    assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_a_longer_resume_does_not_measure_on_rows_that_were_folded_in(measured_at):
    fit(make_model(False), Blobs(), 10, PabLO(every=2), SaveAt(8))
    trainer(40, PabLO(every=2)).fit(make_model(False), Blobs(), ckpt_path="saved.ckpt")
    assert measured_at == [2, 4, 5]


@pytest.mark.parametrize("began", [False, True])
def test_a_resume_cannot_change_reuse_labels(began):
    fit(make_model(True), Blobs(), 4, PabLO(reuse_labels=began), SaveAt(2))
    with pytest.raises(ssl.UsageError, match=f"reuse_labels={began}"):
        trainer(4, PabLO(reuse_labels=not began)).fit(
            make_model(True), Blobs(), ckpt_path="saved.ckpt"
        )


def test_a_run_from_before_the_option_resumes_as_if_it_were_off():
    for run, option in {"default": [], "off": ["--trainer.callbacks.reuse_labels=false"]}.items():
        shutil.copytree(FORMAT_1, run)
        if option:
            config = Path(run, "config.yaml")
            config.write_text(
                config.read_text().replace("every: 3", "every: 3\n      reuse_labels: false")
            )
        command(f"fit --config={run}/config.yaml --out={run}")
    default, off = (read_checkpoint(f"{run}/last.ckpt") for run in ("default", "off"))
    assert_close(default["state_dict"], off["state_dict"], rtol=0, atol=0)
    model, data = model_and_data("default")
    assert not model.record.reuses_held_out
    splits = {
        (data.listing.ids[row], name) for name, rows in data.splits.items() for row in rows.tolist()
    }
    assert splits == {(row["id"], row["split"]) for row in read_csv(FORMAT_1 / "splits.csv")}
    command("label default")


def test_cross_validation_of_such_a_run_does_not_reuse_labels_either():
    fit(make_model(True), Blobs(), 4, PabLO(reuse_labels=False), SaveAt(2))
    data, side_model = Blobs(), make_model(True)
    trainer(4, PabLO()).fit(make_model(True), data, ckpt_path="saved.ckpt")
    fit(side_model, next(data.folds()), 2, PabLO())
    assert not side_model.record.reuses_held_out


@pytest.mark.parametrize("reuse", [False, True])
def test_label_fits_no_g_on_rows_that_the_model_trained_on(reuse, monkeypatch):
    plugin = f"--trainer.callbacks+=PabLO --trainer.callbacks.reuse_labels={reuse}"
    command(f"fit --data=kit.Blobs --trainer.max_steps=10 {plugin} --out=run")
    fits = []
    monkeypatch.setattr(scoring.CorrectedConfidence, "fit", lambda *args: fits.append(args))
    command("label run")
    assert bool(fits) != reuse
    assert summary("run")["labels_spent"] == 90 + 31


@pytest.mark.parametrize(
    ("option", "val"), [("", 30), ("--trainer.callbacks.reuse_labels=true", 5)]
)
def test_a_benchmarks_val_holds_no_row_that_the_model_trains_on(option, val):
    official.cifar10_hub(Path("cifar"), 50)
    sizes = "--data.num_labeled=10 --data.num_val=30 --data.num_cal=12 --data.num_th=13"
    small = (
        "--model.encoder=wrn-10-1 --data.labeled_batch=2 --data.unlabeled_batch=2 "
        "--trainer.max_steps=2"
    )
    command(
        f"fit --recipe=cifar10 --data.source=cifar {sizes} {small} "
        f"--trainer.callbacks+=PabLO {option} --out=run"
    )
    assert summary("run")["labels_used"] == {"labeled": 10, "cal": 12, "th": 13, "val": val}
    assert summary("run")["labels_spent"] == 40
    assert len(model_and_data("run")[1].splits["val"]) == val
    data = parse("validate", ["run"]).data
    ssl.Run.open("run").validate(data)
    assert len(data.splits["val"]) == val


@pytest.mark.parametrize(("count", "sizes"), [(24, {}), (50, {"num_cal": 20, "num_th": 22})])
def test_labels_that_suffice_for_the_run_suffice_for_its_folds(count, sizes):
    features, labels = blobs(90)
    labels[count:] = NO_LABEL
    options = {"callbacks": [PabLO()], "max_steps": 1, "verbose": False, **sizes}
    run = ssl.fit(features, labels, model=ssl.FixMatch(), **options)
    assert run.summary.test_rows == count
