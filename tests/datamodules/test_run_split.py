from pathlib import Path

import numpy as np
import pytest
import torch
from kit import Net, blobs, class_folders, command, fit, summary, trainer, write_photo
from lightning.pytorch import Callback

from ssl_lightning import FixMatch, SSLModule, Supervised, UsageError
from ssl_lightning.callbacks import PabLO
from ssl_lightning.datamodules import TensorDataModule, own

INPUTS, LABELS = blobs(130, spread=6.0)


def first_rows(count=100, **settings):
    return TensorDataModule(INPUTS[:count], LABELS[:count], **settings)


def trained(data, path="model.ckpt"):
    model = Supervised(encoder=Net())
    fit(model, data, 3).save_checkpoint(path)
    return model


def without_split(path="model.ckpt"):
    """As the first release wrote it."""
    checkpoint = torch.load(path)
    del checkpoint["ssl_lightning"]["split"]
    checkpoint["ssl_lightning"]["format"] = 1
    torch.save(checkpoint, path)


@pytest.mark.parametrize("way", ["in memory", "loaded", "ckpt_path", "first release"])
def test_another_seed_is_tested_on_the_runs_own_rows(way):
    model, other = trained(own := first_rows()), first_rows(seed=1)
    if way == "first release":
        without_split()
    if way == "ckpt_path":
        trainer(1).test(Supervised(encoder=Net()), other, ckpt_path="model.ckpt", verbose=False)
    else:
        model = (
            model
            if way == "in memory"
            else SSLModule.load_from_checkpoint("model.ckpt", encoder=Net())
        )
        trainer(1).test(model, other, verbose=False)
    assert len(own.splits["test"]) == 20
    assert torch.equal(other.splits["test"], own.splits["test"])


@pytest.mark.parametrize("is_old", [False, True])
def test_a_new_draw_from_changed_data_is_refused_and_new_test_rows_are_scored(is_old):
    trained(first_rows())
    if is_old:
        without_split()
    model = SSLModule.load_from_checkpoint("model.ckpt", encoder=Net())
    with pytest.raises(UsageError, match="data has changed"):
        trainer(1).test(model, first_rows(101))
    scores = trainer(1).test(model, first_rows(test=(INPUTS[100:], LABELS[100:])), verbose=False)[0]
    right = model.cpu()(INPUTS[100:]).argmax(dim=1) == LABELS[100:]
    assert scores["test_accuracy"] == pytest.approx(right.float().mean().item())


@pytest.mark.parametrize(("stage", "part"), [("test", "test"), ("validate", "val")])
def test_training_rows_that_moved_to_another_part_are_refused(stage, part):
    model = trained(first_rows(test=(INPUTS[100:], LABELS[100:])))
    with pytest.raises(UsageError, match=f"trained on 10 of the 40 {part} rows"):
        getattr(trainer(1), stage)(model, first_rows(90, **{part: (INPUTS[90:], LABELS[90:])}))


def test_a_resumed_run_keeps_its_split_when_splits_are_drawn_another_way(monkeypatch, caplog):
    trained(own := first_rows())
    monkeypatch.setattr(TensorDataModule, "rng", lambda self, purpose: np.random.default_rng(5))
    trainer(6).fit(Supervised(encoder=Net()), again := first_rows(), ckpt_path="model.ckpt")
    torch.testing.assert_close(again.splits, own.splits)
    assert caplog.text.count("keeps the splits") == 1


def test_a_resume_that_asks_for_another_split_is_refused():
    trained(first_rows())
    with pytest.raises(UsageError, match="data has changed"):
        trainer(6).fit(Supervised(encoder=Net()), first_rows(seed=1), ckpt_path="model.ckpt")


def test_the_test_command_repeats_the_summary_or_refuses(capsys):
    class_folders("data", labeled=25, pool=2)
    small = (
        "--data.labeled_batch=4 --data.unlabeled_batch=4 --model.image_size=8 --trainer.max_steps=1"
    )
    command(f"fit --data.source=data --model.encoder=wrn-10-1 {small} --out=run")
    capsys.readouterr()
    command("test run --data.seed=3")
    assert f"{summary('run')['test_accuracy']:.1f}" in capsys.readouterr().out
    write_photo(Path("data/cat/added"), "cat", np.random.default_rng(1))
    with pytest.raises(UsageError, match="data has changed"):
        command("test run")


def test_a_resumed_model_keeps_cal_and_th_when_their_default_size_changes(monkeypatch):
    def resumed(steps, **options):
        data = first_rows(unlabeled=INPUTS[100:])
        fitted = trainer(4, PabLO(every=2), StopsAt(steps))
        fitted.fit(FixMatch(encoder=Net()), data, **options)
        return fitted, {name: rows.tolist() for name, rows in data.splits.items()}

    fitted, before = resumed(2)
    fitted.save_checkpoint("model.ckpt")
    monkeypatch.setattr(own, "MIN_TH_ROWS", 30)
    assert resumed(4, ckpt_path="model.ckpt")[1] == before
    assert len(before["cal"]) == 20 and len(resumed(1)[1]["cal"]) == 30


class StopsAt(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, *args):
        trainer.should_stop |= trainer.global_step == self.step
