import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from kit import SHARED_DATA, command, prepare, summary
from PIL import Image, ImageEnhance
from scipy import ndimage, signal

from ssl_lightning.datamodules import SourceDataModule, TensorDataModule
from ssl_lightning.datamodules.copies import candidates, texts
from ssl_lightning.encoders import load_encoder

ORIGINALS = 20
FOOTER = (
    "This message is meant only for the person named above. If it has reached you by mistake, "
    "please delete it."
)


def sentences(count, words=12):
    return [
        " ".join(f"w{word}" for word in row)
        for row in np.random.default_rng(0).integers(0, 2000, (count, words))
    ]


def write_texts(folder):
    edits = [
        str,
        str.upper,
        "RE: {}".format,
        lambda text: f"{text}. Thanks!",
        lambda text: text[:-1] + "x",
    ]
    return [f"{edit(text)} {FOOTER}" for edit in edits for text in sentences(ORIGINALS)]


def write_photos(folder):
    noise = np.random.default_rng(0).normal(size=(2, ORIGINALS, 96, 96))
    scenes = (
        ndimage.gaussian_filter(noise[0], (0, 8, 8)) * 900
        + ndimage.gaussian_filter(noise[1], (0, 2, 2)) * 120
    )
    edits = [
        lambda photo: photo,
        lambda photo: photo.resize((70, 70)),
        lambda photo: ImageEnhance.Brightness(photo).enhance(0.7),
        lambda photo: photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda photo: photo.crop((4, 3, 93, 92)),
    ]
    photos = [
        edit(Image.fromarray((128 + scene).clip(0, 255).astype(np.uint8)))
        for edit in edits
        for scene in scenes
    ]
    for row, photo in enumerate(photos):
        photo.save(folder / f"{row}.jpg", quality=85)
    return [f"{row}.jpg" for row in range(len(photos))]


def write_clips(folder):
    rng, time = np.random.default_rng(0), np.arange(4000) / 8000
    takes = [  # one tone in all of them, and each take's own noise
        0.4 * np.sin(2 * np.pi * 440 * time)
        + signal.lfilter(rng.normal(size=12), 1, rng.normal(0, 0.02, len(time)))
        for _ in range(ORIGINALS)
    ]
    edits = [
        lambda wave: (wave, 8000),
        lambda wave: (wave / 3, 8000),
        lambda wave: (np.pad(wave, (901, 0)), 8000),
        lambda wave: (signal.resample_poly(wave, 2, 1), 16000),
        lambda wave: (wave[300:], 8000),
    ]
    clips = [edit(take) for edit in edits for take in takes]
    for row, clip in enumerate(clips):
        soundfile.write(folder / f"{row}.wav", *clip)
    return [f"{row}.wav" for row in range(len(clips))]


def table_of(write, labeled_edits=5):
    """Five edits of each original, whose label is a coin's."""
    inputs, coins = write(Path()), np.random.default_rng(1).choice(["heads", "tails"], ORIGINALS)
    labels = [*np.tile(coins, labeled_edits), *[""] * (5 - labeled_edits) * ORIGINALS]
    pd.DataFrame({"text" if write is write_texts else "path": inputs, "label": labels}).to_csv(
        "rows.csv", index=False
    )
    return "rows.csv"


def bound(data, encoder, frozen):
    data.setup()
    prepare(data, load_encoder(str(encoder), data.modality, None).eval(), frozen, held_out=False)
    return data


@pytest.mark.parametrize(
    ("write", "encoder", "frozen"),
    [
        (write_texts, "bert", True),
        (write_photos, "vit", True),
        (write_photos, "vit", False),
        (write_clips, "whisper", True),
        (write_clips, "whisper", False),
    ],
)
def test_edits_of_one_row_are_one_unit_and_distinct_rows_are_not(
    encoders, caplog, write, encoder, frozen
):
    data = bound(SourceDataModule(table_of(write)), encoders[encoder], frozen)
    assert pd.factorize(data.units)[0].tolist() == [*range(ORIGINALS)] * 5
    assert "100 rows are near copies" in caplog.text
    for each in data.folds() if frozen else [data]:
        tested, trained = (
            {row % ORIGINALS for row in each.splits[name].tolist()} for name in ("test", "labeled")
        )
        assert tested and not tested & trained


@pytest.mark.parametrize(("write", "encoder"), [(write_texts, "bert"), (write_photos, "vit")])
def test_the_pool_holds_no_near_copy_of_a_test_row(encoders, monkeypatch, write, encoder):
    monkeypatch.setattr(texts, "MIN_BLOCK_ROWS", 10)
    data = bound(
        SourceDataModule(table_of(write, labeled_edits=3)), encoders[encoder], frozen=False
    )
    tested, pool = (
        {row % ORIGINALS for row in data.splits[name].tolist()} for name in ("test", "unlabeled")
    )
    assert len(tested) >= 4 and pool == {*range(ORIGINALS)} - tested


def test_coin_flips_with_near_copies_score_like_coin_flips(encoders):
    rng, words = (
        np.random.default_rng(0),
        ["purr", "whisker", "milk", "meow", "bark", "bone", "leash", "woof"],
    )
    rows = [
        (" ".join(rng.choice(words, 12)).title(), rng.choice(["heads", "tails"])) for _ in range(30)
    ]
    copies = [(copy, label) for text, label in rows for copy in (text, text.lower(), f"RE: {text}")]
    pd.DataFrame(copies, columns=["text", "label"]).to_csv("rows.csv", index=False)
    command(
        f"fit --data.source=rows.csv --model.encoder={encoders['bert']} --trainer.max_steps=30 "
        "--out=run"
    )
    result = summary("run")
    assert (result["test_rows"], result["test_units"]) == (90, 30)
    assert result["test_accuracy_interval"][0] < 0.5 < result["test_accuracy_interval"][1]


def test_a_second_run_decodes_nothing_to_compare(encoders, monkeypatch):
    first = bound(SourceDataModule(table_of(write_photos)), encoders["vit"], frozen=True)
    monkeypatch.setattr(
        "ssl_lightning.datamodules.copies.media.MediaCopies._sketch",
        lambda self, row: pytest.fail(),
    )
    assert np.array_equal(
        bound(SourceDataModule("rows.csv"), encoders["vit"], frozen=True).units, first.units
    )


def test_linking_can_be_turned_off(encoders):
    data = bound(
        SourceDataModule(table_of(write_texts), link_near_copies=False),
        encoders["bert"],
        frozen=True,
    )
    assert len(np.unique(data.units)) == 5 * ORIGINALS


def test_a_checkpoint_of_the_first_release_resumes_on_the_split_that_ignored_near_copies(encoders):
    line = (
        f"fit --data.source={table_of(write_texts, 3)} --model.encoder={encoders['bert']} "
        "--model.freeze=false"
    )
    as_then = "--model=FreeMatch --data.link_near_copies=false"
    command(f"{line} {as_then} --trainer.max_steps=1 --out=old")
    checkpoint = torch.load("old/last.ckpt")
    del checkpoint["ssl_lightning"]["split"]
    checkpoint["ssl_lightning"]["format"] = 1
    torch.save(checkpoint, "old.ckpt")
    command(f"{line} --trainer.max_steps=2 --ckpt_path=old.ckpt --out=resumed")
    assert Path("resumed/splits.csv").read_text() == Path("old/splits.csv").read_text()
    assert (summary("resumed")["method"], summary("resumed")["steps"]) == ("FreeMatch", 2)


def test_texts_without_words_and_texts_in_scripts_without_spaces():
    rows = [
        "",
        "?!",
        "...",
        "包裹一直没有到客服也不回复我的消息",
        "回复: 包裹一直没有到客服也不回复我的消息",
        "应用一打开就崩溃",
    ]
    assert texts.overlapping_texts(rows, np.arange(6), np.arange(0)).tolist() == [[3, 4]]
    assert not len(texts.overlapping_texts(rows[:2], np.arange(2), np.arange(0)))


def test_texts_of_a_few_stock_phrases_form_no_chain():
    rows = [
        f"{'good ' * good}{'bad ' * (9 - good)}{'very ' * very}"
        for good in range(1, 9)
        for very in range(6)
    ]
    assert not len(texts.overlapping_texts(rows, np.arange(48), np.arange(0)))


def test_candidates_are_found_in_leaves_of_a_fixed_size(monkeypatch):
    monkeypatch.setattr(candidates, "LEAF_ROWS", 100)
    points = torch.randn(1000, 200)
    points = torch.cat([points, points + 0.1 * torch.randn_like(points)])
    pairs = candidates.Neighbors(points.__getitem__, 2000).pairs(
        np.arange(500), units=np.arange(2000)
    )
    assert (pairs[:, 0] < 500).all() and (pairs[:, 1] == pairs[:, 0] + 1000).all()
    assert len(pairs) >= 490


@pytest.mark.skipif(not (SHARED_DATA / "tasks").exists(), reason="needs the real data sets")
def test_distinct_real_photos_of_one_class_stay_apart():
    table = pd.read_parquet(SHARED_DATA / "tasks" / "trashnet.parquet").sort_values("label")[:150]
    photos = [
        (Image.open(io.BytesIO(cell["bytes"])), row % 2) for row, cell in enumerate(table["image"])
    ]
    assert len(np.unique(bound(TensorDataModule(photos), "wrn-10-1", frozen=False).units)) >= 147


def test_the_pairs_of_texts_are_kept_until_a_label_or_a_text_changes(encoders, monkeypatch):
    def units(rows, labels):
        return bound(TensorDataModule(rows, labels), encoders["bert"], frozen=True).units

    rows = sentences(30)
    rows[29] = rows[0].upper()
    labels = ["cat", "dog"] * 2 + [None] * 26
    first = units(rows, labels)
    searches = []
    monkeypatch.setattr(texts, "_pairs", lambda _: searches.append(1) or np.empty((0, 2), int))
    again = units(rows, labels)
    assert first[0] == first[29] and again[0] == again[29] and not searches
    units(rows, [*labels[:-1], "cat"])
    units([*rows[:-1], "another text"], labels)
    assert len(searches) == 2


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_texts_have_the_words_that_others_do(text):
    assert [*texts._words(text)] == [word.encode() for word in re.findall(r"\w+", text)]
