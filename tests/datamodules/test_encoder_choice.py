"""The default method takes a stronger encoder where the labels and the budget allow it."""

import logging
import shutil

import numpy as np
import pandas as pd
import pytest
import stand_ins
import torch
from kit import class_folders, launch, summary

import ssl_lightning
from ssl_lightning import HeadEnsemble, NeighborMatch, Run
from ssl_lightning.datamodules import (
    SourceDataModule,
    TensorDataModule,
    encoder_choice,
    encoder_costs,
)
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.storage import runtimes
from ssl_lightning.datamodules.storage.decoding import RawRows
from ssl_lightning.encoders import int8, load_encoder
from ssl_lightning.encoders.candidates import CANDIDATES, Candidate
from ssl_lightning.encoders.defaults import default_encoder

ROWS = encoder_costs.MIN_ROWS
LABELED = 20
TEXTS, CLASSES = stand_ins.texts(ROWS)
TARGETS = np.where(np.arange(ROWS) < LABELED, CLASSES, -1)


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    return stand_ins.write_blind_bert(tmp_path_factory.mktemp("blind"))


@pytest.fixture
def stronger(monkeypatch, caplog, encoders, blind):
    """The name of a candidate that reads the texts, where the default encoder cannot."""
    caplog.set_level(logging.INFO, "ssl_lightning")
    name = f"{encoders['bert']}@1,2"
    stand_ins.offer(monkeypatch.setitem, "text", blind, name)
    return name


def choose(data, budget=10.0):
    data.setup()
    default = load_encoder(data.default_encoder(), data.modality, None)
    default.prepare_for(data.adapt(default))
    return data.choose_encoder(default, budget, torch.device("cpu"), may_quantise=False)


def name_of(choice):
    return choice.encoder.description["name"]


def test_a_run_takes_the_encoder_that_pays_and_never_chooses_again(stronger, caplog, monkeypatch):
    run = ssl_lightning.fit(TEXTS, TARGETS, model=HeadEnsemble, out="run")
    assert "1 MB, cached; about 5 s" in caplog.text  # 300 texts of about 14 tokens, at 1 ms each
    assert summary("run")["encoder"] == stronger
    assert summary("run")["test_accuracy"] > 0.9
    predicted = run.predict_proba(TEXTS)
    assert (predicted.argmax(axis=1) == CLASSES).mean() > 0.9

    monkeypatch.delattr(encoder_choice.EncoderChooser, "choose")
    again = ssl_lightning.fit(TEXTS, TARGETS, model=HeadEnsemble, out="run")
    assert again.model.pipeline.trial.chosen == (1,)
    np.testing.assert_array_equal(Run.open("run").predict_proba(TEXTS), predicted)


def test_the_default_stays_where_the_candidate_is_no_better(monkeypatch, encoders, blind):
    stand_ins.offer(monkeypatch.setitem, "text", encoders["bert"], blind)
    seen = []
    encode = RawRows.encode
    monkeypatch.setattr(
        RawRows, "encode", lambda raw, *rest: seen.append([*raw.inputs]) or encode(raw, *rest)
    )
    choice = choose(TensorDataModule(TEXTS, TARGETS))
    assert name_of(choice) == encoders["bert"]
    assert seen == [TEXTS[:LABELED]] * 2  # neither has seen the pool


@pytest.mark.skipif(not int8.is_supported(), reason="needs oneDNN on x86")
def test_the_trials_features_are_those_of_the_run(stronger, monkeypatch):
    monkeypatch.setattr(runtimes, "MIN_ROWS", 0)
    monkeypatch.setattr(runtimes, "MIN_WEIGHTS", 0)
    run = ssl_lightning.fit(TEXTS, TARGETS, model=HeadEnsemble, evaluate=False)
    assert run.model.backbone.preprocessing.runtime == "int8"
    in_run = run.embed(TEXTS[:LABELED])
    in_trial = run.model.pipeline.trial.features[:, -in_run.shape[1] :]
    np.testing.assert_allclose(in_trial, in_run, atol=1e-6)


def test_values_choose_too_whatever_their_units(stronger):
    values = np.where(TARGETS >= 0, 1e6 + 1e3 * CLASSES, np.nan)
    assert name_of(choose(TensorDataModule(TEXTS, values, task="regression"))) == stronger


def test_an_unreadable_labeled_file_is_left_out_of_the_trial(encoders, monkeypatch):
    monkeypatch.setattr(encoder_costs, "MIN_ROWS", 0)
    stand_ins.offer(monkeypatch.setitem, "image", encoders["vit"], encoders["timm"])
    photos = class_folders("photos", labeled=4, pool=1)
    (photos / "cat" / "cat000.png").write_bytes(b"cut short")
    data = SourceDataModule(photos, skip_unreadable=True)
    rows = choose(data).trial.rows
    tried = [data.listing.ids[row] for row in rows]
    assert len(tried) == 7 and "cat/cat000.png" not in tried


def test_val_and_test_labels_have_no_say(stronger):
    held_out = [f"{text} the" for text in TEXTS[:40]], CLASSES[:40]
    trial = choose(TensorDataModule(TEXTS, TARGETS, val=held_out, test=held_out)).trial
    assert trial.rows.tolist() == list(range(LABELED))


def test_many_labels_are_sampled_with_equal_classes(stronger, monkeypatch):
    monkeypatch.setattr(encoder_choice, "MAX_TRIAL_ROWS", 16)
    skewed = np.where((CLASSES == 0) | (np.arange(ROWS) < 40), CLASSES, -1)
    trial = choose(TensorDataModule(TEXTS, skewed)).trial
    assert np.bincount(skewed[trial.rows]).tolist() == [8, 8]


def test_cross_validation_chooses_again_in_each_fold(stronger, monkeypatch):
    from ssl_lightning.selection.heads import validation

    sizes = []

    def take_the_blind_one(candidates, labels, folds, outer, offers, *rest):
        sizes.extend(int((folds != fold).sum()) for (fold,) in outer)
        return [offers[0]] * len(outer)

    monkeypatch.setattr(validation, "choose_without", take_the_blind_one)
    run = ssl_lightning.fit(TEXTS, TARGETS, model=HeadEnsemble, link_near_copies=False)
    assert run.summary.encoder == stronger
    assert sizes == [16] * 5
    assert run.summary.test_accuracy < 0.8


def test_a_job_over_the_budget_names_the_budget_that_would_do(stronger, blind, caplog):
    assert name_of(choose(TensorDataModule(TEXTS, TARGETS), budget=0.05)) == blind
    assert "encoder_budget=1" in caplog.text
    assert name_of(choose(TensorDataModule(TEXTS, TARGETS), budget=1)) == stronger


def test_without_the_download_the_default_stays_and_says_so(monkeypatch, caplog, blind, tmp_path):
    caplog.set_level(logging.INFO, "ssl_lightning")
    (tmp_path / "empty").mkdir()
    stand_ins.offer(monkeypatch.setitem, "text", blind, str(tmp_path / "empty"))
    assert name_of(choose(TensorDataModule(TEXTS, TARGETS))) == blind
    assert f"cannot be downloaded, so {blind} stays" in caplog.text


@pytest.mark.parametrize(
    ("rows", "method", "options"),
    [
        (ROWS - 1, HeadEnsemble, {}),
        (ROWS, HeadEnsemble, {"encoder_budget": 0}),
        (ROWS, HeadEnsemble, {"encoder": "the default"}),
        (ROWS, NeighborMatch, {"max_steps": 1}),
    ],
)
def test_no_candidate_is_loaded(stronger, blind, monkeypatch, rows, method, options):
    monkeypatch.delattr(encoder_choice, "load_encoder")
    options = {"encoder": blind} if "encoder" in options else options
    run = ssl_lightning.fit(TEXTS[:rows], TARGETS[:rows], model=method, evaluate=False, **options)
    assert run.model.backbone.description["name"] == blind


def test_other_languages_keep_the_multilingual_encoder():
    assert default_encoder("text", ["Where is my parcel?"]) in CANDIDATES
    assert default_encoder("text", ["Wo ist mein Paket?"]) not in CANDIDATES


def listing_of(modality, inputs):
    return Listing(modality, [""] * len(inputs), inputs, [None] * len(inputs), [])


def test_icons_are_a_small_job_however_many():
    icons, photos = (np.zeros((ROWS, 1, side, side), np.uint8) for side in (8, 28))
    assert encoder_costs.is_small_job(listing_of("image", icons))
    assert not encoder_costs.is_small_job(listing_of("image", photos))


@pytest.mark.parametrize(
    ("modality", "row", "units"),
    [
        ("image", np.zeros((3, 40, 40), np.uint8), 1),
        ("text", "x" * 40, 2 + 10),
        ("text", "x" * 40_000, 384),
        ("audio", np.zeros(48_000, np.float32), 3),
    ],
    ids=["image", "text", "long text", "audio"],
)
def test_the_estimate_is_rows_times_units_times_a_constant(modality, row, units):
    candidate = Candidate("", "", 1, seconds_per_unit=0.5, expected_gain=0)
    listing = listing_of(modality, [row] * 1000)
    seconds = encoder_costs.estimated_seconds(listing, candidate, torch.device("cpu"))
    assert seconds == pytest.approx(1000 * units * 0.5)


def test_two_ranks_take_one_encoder(encoders, blind):
    labels = [str(target) if target >= 0 else "" for target in TARGETS]
    pd.DataFrame({"text": TEXTS, "label": labels}).to_csv("texts.csv", index=False)
    offer = f"{{class_path: stand_ins.Offer, init_args: {{default: {blind}, stronger: {encoders['bert']}}}}}"  # noqa: E501
    arguments = "fit --data.source texts.csv --model HeadEnsemble --out run".split()
    launch([*arguments, f"--trainer.callbacks+={offer}"], ranks=2)
    assert summary("run")["encoder"] == encoders["bert"]


@pytest.mark.parametrize("suffix", ["pt2", "onnx"])
def test_a_joined_run_needs_no_model_files_and_exports_with_one_input(encoders, tmp_path, suffix):
    vit = shutil.copytree(encoders["vit"], tmp_path / "vit")
    siglip = stand_ins.write_siglip(tmp_path / "siglip")
    photos = class_folders("photos")
    options = dict(encoder=f"{vit}+{siglip}", mixed_precision=False, evaluate=False)
    ssl_lightning.fit(photos, model=HeadEnsemble, out="run", **options)
    shutil.rmtree(vit)
    shutil.rmtree(siglip)

    run = Run.open("run")
    assert [block.class_vectors is None for block in run.model.pipeline.blocks] == [True, False]
    files = sorted(map(str, photos.glob("unlabeled/*")))
    decoded = RawRows(files, "image", run.model.backbone.preprocessing).decode(range(len(files)))
    pixels = np.stack([*decoded.values()])
    assert pixels.shape[1:] == (3, 32, 32)
    run.export(f"model.{suffix}")
    if suffix == "pt2":
        exported = torch.export.load("model.pt2").module()(torch.from_numpy(pixels)).numpy()
    else:
        session = pytest.importorskip("onnxruntime").InferenceSession("model.onnx")
        exported = session.run(None, {session.get_inputs()[0].name: pixels})[0]
    np.testing.assert_allclose(exported, run.predict_proba(files), atol=1e-3)
