"""Listed classes, and learning from their names."""

import logging

import numpy as np
import pandas as pd
import pytest
import stand_ins
import torch
import torch.nn.functional as F
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from kit import class_folders, command, summary, write_clip
from torch.testing import assert_close

import ssl_lightning
from ssl_lightning import FixMatch, HeadEnsemble, Run, UsageError
from ssl_lightning.datamodules import SourceDataModule, TensorDataModule
from ssl_lightning.encoders.class_names import as_words, have_words
from ssl_lightning.runs.describing import describe

TEXTS, CLASSES = stand_ins.texts(60)


def table(labels, name="texts.csv", column="label"):
    pd.DataFrame({"text": TEXTS[: len(labels)], column: labels}).to_csv(name, index=False)
    return name


def set_up(data):
    data.setup()
    return data.classes, data.targets.tolist()


@given(st.lists(st.text("abcxyz", min_size=2, max_size=6), min_size=1, max_size=4))
def test_snake_case_and_camel_case_give_the_same_words(words):
    camel_case = "".join(word.capitalize() for word in words)
    assert as_words("_".join(words)) == as_words(camel_case) == " ".join(words)


def test_codes_are_no_words():
    assert not have_words(["0", "1"]) and not have_words(["A", "B_2"])
    assert have_words(["ok", "3"]) and have_words(["猫", "犬"])


def test_listed_classes_set_the_order_and_the_spelling():
    data = SourceDataModule(table(["BUG", "", "None"]), classes=["none", "billing", "Bug"])
    assert set_up(data) == (["none", "billing", "Bug"], [2, -1, 0])


def test_a_table_of_more_labels_may_bring_the_first_label_of_a_listed_class():
    pd.DataFrame({"id": [0, 1], "label": ["", "Bugs"]}).to_csv("more.csv", index=False)
    data = SourceDataModule(table(["bug", "", ""]), labels="more.csv", classes=["bug", "bugs"])
    assert set_up(data)[1] == [0, 1, -1]


def test_numbers_are_places_only_where_they_count_from_zero():
    names = ["bad", "fair", "good"]
    assert set_up(TensorDataModule(TEXTS[:3], [1, 2, -1], classes=names)) == (names, [1, 2, -1])
    assert set_up(SourceDataModule(table(["2", "0", ""]), classes=names)) == (names, [2, 0, -1])
    with pytest.raises(UsageError, match="lacks the label '1', '2'"):
        set_up(SourceDataModule(table(["1", "2", ""]), classes=names))
    assert set_up(TensorDataModule(TEXTS[:2], [0, 1], classes=[1, 0])) == (["1", "0"], [1, 0])


def test_a_label_that_is_not_listed_is_refused():
    with pytest.raises(UsageError, match=r"'biling' \(did you mean 'billing'\?\)"):
        set_up(SourceDataModule(table(["bug", "biling", ""]), classes=["billing", "bug"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(classes="billing, bug"), "at least two names"),
        (dict(classes=["bug"]), "at least two names"),
        (dict(classes=["bug", " "]), "at least two names"),
        (dict(classes=["bug", "Bug"]), "one class twice"),
        (dict(classes=["low", "high"], task="regression"), "Regression has no classes"),
    ],
)
def test_a_bad_list_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        TensorDataModule(TEXTS, **options)


def test_a_table_needs_no_column_of_labels_but_hears_of_it():
    data = SourceDataModule(table(["bug", ""], column="topic"), classes=["billing", "bug"])
    assert set_up(data)[1] == [-1, -1]
    assert "found no labels" in data.listing.notes[0]
    frame = pd.DataFrame({"text": TEXTS[:2]})
    assert set_up(TensorDataModule(frame, classes=["billing", "bug"]))[1] == [-1, -1]


def test_the_command_fits_without_a_label_and_estimates_nothing(encoders, capsys):
    pd.DataFrame({"text": TEXTS}).to_csv("texts.csv", index=False)
    line = f"fit --data.source texts.csv --model.encoder {encoders['bert']} --out run"
    for _ in range(2):  # the second finds the run finished
        command(line, "--data.classes", f"[{', '.join(stand_ins.NAMES)}]")
    printed = "".join(capsys.readouterr())
    assert "cannot estimate its accuracy" in printed
    assert ["all", "0", "60"] in [line.split() for line in printed.splitlines()]
    assert summary("run")["test_accuracy"] is None
    assert (Run.open("run").predict_proba(TEXTS).argmax(axis=1) == CLASSES).mean() > 0.9
    command("label run")
    assert len(pd.read_csv("run/audit.csv"))


def test_words_that_yaml_would_read_as_truth_values_stay_names(encoders):
    line = f"fit --data.source {table(['yes', 'no', ''])} --model.encoder {encoders['bert']}"
    command(line, "--out", "run", "--data.classes", "[yes, no, off, null, 1.10]")
    assert Run.open("run").classes == ["yes", "no", "off", "null", "1.10"]


def test_the_run_remembers_a_long_array_of_classes():
    names = np.array([f"topic {number}" for number in range(1001)])
    data = SourceDataModule(table(["", ""]), classes=names)
    assert describe(data)["init_args"]["classes"] == names.tolist()


def test_names_alone_are_scored_on_a_test_set(encoders):
    test = TEXTS[40:], CLASSES[40:]
    options = dict(classes=stand_ins.NAMES, encoder=encoders["bert"], link_near_copies=False)
    run = ssl_lightning.fit(TEXTS[:40], test=test, **options)
    assert run.summary.test_accuracy > 0.9


@pytest.mark.parametrize("first_label", [None, 0])
def test_a_run_from_names_is_scored_on_new_rows(encoders, first_label):
    options = dict(classes=stand_ins.NAMES, encoder=encoders["bert"], link_near_copies=False)
    run = ssl_lightning.fit(TEXTS[:40], [first_label] + [None] * 39, **options)
    right = run.predict_proba(TEXTS[40:]).argmax(axis=1) == CLASSES[40:]
    names = [stand_ins.NAMES[place] for place in CLASSES[40:]]
    for labels in (names, CLASSES[40:]):
        assert run.test(TEXTS[40:], labels)["test_accuracy"] == pytest.approx(right.mean())


def test_the_figures_say_which_classes_they_leave_out(encoders, caplog):
    caplog.set_level(logging.INFO, "ssl_lightning")
    targets = np.where((np.arange(60) < 40) & (CLASSES == 0), 0, -1)
    options = dict(classes=stand_ins.NAMES, encoder=encoders["bert"], link_near_copies=False)
    ssl_lightning.fit(TEXTS, targets, **options)
    assert "the figures cover only 1 of the 2 classes" in caplog.text


def test_one_labeled_class_is_enough_beside_names(encoders):
    targets = [0, -1, 0] + [-1] * 57
    run = ssl_lightning.fit(TEXTS, targets, classes=stand_ins.NAMES, encoder=encoders["bert"])
    assert (run.predict_proba(TEXTS).argmax(axis=1) == CLASSES).mean() > 0.9


def test_names_that_mislead_lose_to_the_labels(encoders):
    targets = np.where(np.arange(60) < 16, CLASSES, -1)
    swapped = stand_ins.NAMES[::-1]
    run = ssl_lightning.fit(TEXTS, targets, classes=swapped, encoder=encoders["bert"])
    assert (run.predict_proba(TEXTS).argmax(axis=1) == CLASSES).mean() > 0.9


def test_photos_without_labels_get_the_encoder_that_reads_names(encoders, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "ssl_lightning")
    siglip = stand_ins.write_siglip("siglip")
    stand_ins.offer(monkeypatch.setitem, "image", encoders["vit"], f"{encoders['vit']}+{siglip}")
    photos = class_folders("photos", labeled=0)
    options = dict(classes=["RedCat", "blue_dog"], encoder_budget=0, mixed_precision=False)
    run = ssl_lightning.fit(photos, evaluate=False, **options)
    assert "it has to learn from class names" in caplog.text

    prompts = ["red cat", "a photo of red cat", "blue dog", "a photo of blue dog"]
    tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(siglip)
    tokens = tokenizer(prompts, padding="max_length", max_length=8, return_tensors="pt").input_ids
    with torch.no_grad():
        features = hf.SiglipModel.from_pretrained(siglip).text_model(tokens).pooler_output
    expected = F.normalize(features).view(2, 2, -1).mean(dim=1)
    assert_close(run.model.pipeline.blocks[1].class_vectors, expected)


def test_what_cannot_learn_from_names_is_refused(encoders):
    names = ["cat", "dog"]
    with pytest.raises(UsageError, match="Or name the classes"):
        ssl_lightning.fit(TEXTS, encoder=encoders["bert"])
    with pytest.raises(UsageError, match="words that describe them"):
        ssl_lightning.fit(TEXTS, classes=["A", "B"], encoder=encoders["bert"])
    with pytest.raises(UsageError, match="only for texts and images"):
        ssl_lightning.fit(torch.randn(20, 40), classes=names)
    with pytest.raises(UsageError, match="only for texts and images"):
        ssl_lightning.fit(class_folders("clips", write_clip, labeled=0, pool=2), classes=names)
    with pytest.raises(UsageError, match="only by the default method"):
        ssl_lightning.fit(TEXTS, classes=names, model=FixMatch(encoder=encoders["bert"]))
    with pytest.raises(UsageError, match="only by the default method"):
        model = HeadEnsemble(encoder=encoders["vit"])
        ssl_lightning.fit(class_folders("photos", labeled=0), classes=names, model=model)
