"""HeadEnsemble in a Trainer. tests/selection/heads has its statistics."""

import pytest
import torch
from clusters import blobs, speakers
from kit import Blobs, Net, fit, trainer

import ssl_lightning as ssl
from ssl_lightning.callbacks import PabLO
from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.selection.heads.committee import Committee


def data_of(rows, labeled):
    features, classes = rows
    return TensorDataModule(features[:labeled], classes[:labeled], unlabeled=features[labeled:])


def accuracy_of(method, rows, labeled, new):
    model = method()
    fit(model, data_of(rows, labeled), -1 if method is ssl.HeadEnsemble else 100, accelerator="cpu")
    return new.accuracy(model(new.features))


def test_where_only_the_pool_can_give_the_answer_it_beats_supervised():
    rows, new = (blobs(600, width=150, seed=seed) for seed in (0, 1))
    ours, supervised = (accuracy_of(m, rows, 9, new) for m in (ssl.HeadEnsemble, ssl.Supervised))
    assert ours > 0.97 and ours > supervised + 0.07


def test_where_neighbours_mislead_it_does_not_lose():
    rows, new = speakers(600), speakers(600, seed=1)
    ours, supervised = (accuracy_of(m, rows, 48, new) for m in (ssl.HeadEnsemble, ssl.Supervised))
    assert ours > supervised - 0.02


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_steps_and_precision_change_nothing_and_a_checkpoint_keeps_all(task):
    models = [ssl.HeadEnsemble(), ssl.HeadEnsemble()]
    short = fit(models[0], Blobs(task=task, spread=1.0), -1)
    long = fit(models[1], Blobs(task=task, spread=1.0), 7, precision="bf16-mixed")
    assert (short.global_step, long.global_step) == (1, 7)
    if task == "classification":
        assert short.callback_metrics["val_accuracy"] == 1
    else:
        assert short.callback_metrics["val_mae"] < 2  # always answering the median gets 20 / 3
    long.save_checkpoint("model.ckpt")
    loaded = ssl.SSLModule.load_from_checkpoint("model.ckpt")
    inputs = blobs(5).features
    for other in (models[1], loaded):
        torch.testing.assert_close(other.cpu()(inputs), models[0].cpu()(inputs))


def test_a_plain_trainer_resumes_with_the_checkpoints_heads():
    first, second = ssl.HeadEnsemble(), ssl.HeadEnsemble()
    fitted = fit(first, Blobs(), 2)
    with torch.no_grad():
        first.average.network.head.weight *= 2  # which no new fit would give
    fitted.save_checkpoint("model.ckpt")
    trainer(4).fit(second, Blobs(), ckpt_path="model.ckpt")
    inputs = blobs(5).features
    torch.testing.assert_close(second.cpu()(inputs), first.cpu()(inputs))


def test_an_encoder_in_training_and_plug_ins_are_refused():
    with pytest.raises(ssl.UsageError, match="frozen"):
        fit(ssl.HeadEnsemble(Net(), freeze=False), Blobs(), 2)
    with pytest.raises(ssl.UsageError, match="has none"):
        fit(ssl.HeadEnsemble(), Blobs(), 2, PabLO())


@pytest.mark.parametrize(("labeled", "fits"), [(30, 1 + 5 + 10), (210, 1 + 5)])
def test_an_evaluation_repeats_no_fit_and_gives_the_same_figures_later(labeled, fits, monkeypatch):
    batches = []
    fit_batch = Committee._fit_batch
    monkeypatch.setattr(
        Committee, "_fit_batch", lambda self, known: batches.append(known) or fit_batch(self, known)
    )
    rows = blobs(300, gap=2)
    at_once = ssl.fit(data_of(rows, labeled), verbose=False)
    assert len(torch.cat(batches)) == fits
    later = ssl.fit(data_of(rows, labeled), verbose=False, evaluate=False)
    assert at_once.model._kept_fitter is None and later.model._kept_fitter is None
    assert later.test() == at_once.test()
