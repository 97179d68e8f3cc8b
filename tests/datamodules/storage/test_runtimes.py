"""A run chooses 8 bits once, keeps to them, and still answers as its export does."""

import numpy as np
import pytest
import torch
from kit import WORDS, fit, trainer

import ssl_lightning as ssl
from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.datamodules.storage import runtimes
from ssl_lightning.datamodules.storage.decoder import Decoder
from ssl_lightning.encoders import int8
from ssl_lightning.runtime.files import cache_folder

pytestmark = pytest.mark.skipif(not int8.is_supported(), reason="needs oneDNN on x86")
RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice([*WORDS["cat"], *WORDS["dog"]], 8)) for _ in range(300)]
LABELS = [0, 1, 2] * 4 + [None] * 288


@pytest.fixture(autouse=True)
def small_jobs_count(monkeypatch):
    monkeypatch.setattr(runtimes, "MIN_ROWS", len(TEXTS))
    monkeypatch.setattr(runtimes, "MIN_WEIGHTS", 0)


def trained(encoders, rows=300, **options):
    data = TensorDataModule(TEXTS[:rows], LABELS[:rows], link_near_copies=False)
    model = ssl.Supervised(encoder=encoders["bert"], **options)
    fit(model, data, 2, accelerator="cpu").save_checkpoint("model.ckpt")
    return model.backbone.preprocessing.runtime, data


def test_a_run_keeps_its_runtime_and_its_own_cache(encoders, monkeypatch):
    _, in_float = trained(encoders, mixed_precision=False)
    runtime, data = trained(encoders)
    assert runtime == "int8"
    assert 0 < (data.store.values - in_float.store.values).abs().max() < 0.05

    monkeypatch.setattr(runtimes, "MIN_ROWS", 10**6)
    monkeypatch.setenv("SSL_LIGHTNING_CACHE", "another")
    again = TensorDataModule(TEXTS, LABELS, link_near_copies=False)
    resumed = ssl.Supervised(encoder=encoders["bert"])
    trainer(3, accelerator="cpu").fit(resumed, again, ckpt_path="model.ckpt")
    assert torch.equal(again.store.values, data.store.values)
    run = ssl.Run.open("model.ckpt")
    np.testing.assert_allclose(run.embed(TEXTS[:3]), data.store.values[:3], atol=1e-6)


@pytest.mark.parametrize("options", [{"rows": 299}, {"mixed_precision": False}, {"freeze": False}])
def test_what_stays_in_floating_point(options, encoders):
    assert trained(encoders, **options)[0] == "float"


def test_features_that_differ_too_much_are_not_used(encoders, monkeypatch):
    monkeypatch.setattr(runtimes, "MAX_ERROR", 1e-6)
    runtime, data = trained(encoders)
    assert runtime == "float"
    assert any("would differ" in note for note in data.listing.notes)


def test_an_encoder_that_cannot_be_converted_runs_as_it_is(encoders, monkeypatch, caplog):
    trained(encoders)
    monkeypatch.setattr(int8.conversion, "find_stacks", lambda model: [])
    assert len(ssl.Run.open("model.ckpt").predict(TEXTS[:3])) == 3
    assert "now runs in floating point" in caplog.text

    monkeypatch.setenv("SSL_LIGHTNING_CACHE", "another")
    runtime, data = trained(encoders)
    assert runtime == "float"
    assert any("no transformer blocks" in note for note in data.listing.notes)


def test_close_calls_get_the_class_of_float32(encoders, monkeypatch):
    monkeypatch.setattr(int8.kernels, "weight_limit", lambda: 1)  # so that rounding shows
    monkeypatch.setattr(runtimes, "MAX_ERROR", 1)
    trained(encoders)
    run = ssl.Run.open("model.ckpt")
    predictor = run.model.predictor
    exact = Decoder(TEXTS, "text", predictor.preprocessing).encode_exactly(
        predictor.encoder, np.arange(len(TEXTS))
    )
    expected, rounded = (
        predictor.from_features(features).logits.argmax(dim=1).numpy()
        for features in (exact, torch.from_numpy(run.embed(TEXTS)))
    )
    assert (rounded != expected).any()
    assert (run.predict_proba(TEXTS).argmax(axis=1) == expected).all()


def test_an_encoder_is_calibrated_once_on_a_machine(encoders, monkeypatch):
    _, data = trained(encoders)
    first = ssl.Run.open("model.ckpt").predict_proba(TEXTS[:50])
    with monkeypatch.context() as patch:
        patch.delattr(int8, "calibrate")
        run = ssl.Run.open("model.ckpt")
        np.testing.assert_allclose(run.embed(TEXTS[:3]), data.store.values[:3], atol=1e-6)
    for state in cache_folder("rows").glob("*.npz"):
        state.write_bytes(state.read_bytes()[:100])
    np.testing.assert_array_equal(ssl.Run.open("model.ckpt").predict_proba(TEXTS[:50]), first)
