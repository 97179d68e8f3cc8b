from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from kit import class_folders, write_clip
from PIL import Image
from scipy import sparse
from torch.utils.data import DataLoader, TensorDataset

from ssl_lightning import UsageError
from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.datamodules.readers.media import decode_audio, decode_image

X = np.arange(12, dtype=np.float32).reshape(4, 3)
Y = np.array([0, 1, 1, 0])
FRAME = pd.DataFrame(X, columns=[*"abc"])


def ready(*arguments, **options):
    data = TensorDataModule(*arguments, **options)
    data.setup()
    return data


@pytest.mark.parametrize(
    "inputs",
    [
        FRAME,
        FRAME.astype("Int64"),
        sparse.csr_matrix(X),
        sparse.coo_array(X),
        torch.tensor(X).to_sparse(),
        X.tolist(),
    ],
)
def test_features_are_read_in_every_argument(inputs):
    data = ready(inputs, Y, unlabeled=inputs, val=(inputs, Y), test=(inputs, Y))
    np.testing.assert_array_equal(data.listing.inputs, np.tile(X, (4, 1)))
    assert data.targets.tolist() == [*Y, -1, -1, -1, -1, *Y, *Y]


def test_a_row_that_is_a_list_of_channels_is_no_pair_of_input_and_target():
    rows = [[row, -row] for row in X]
    np.testing.assert_array_equal(ready(rows, Y, unlabeled=rows).listing.inputs, np.array(rows * 2))


def test_frames_are_matched_by_column_name():
    np.testing.assert_array_equal(ready(FRAME, Y, unlabeled=FRAME[[*"cab"]]).listing.inputs[4:], X)


def test_texts_in_a_frame_a_series_or_a_tuple():
    texts = pd.DataFrame({"text": ["a", "b", "c", "cut \ud83d"]}, dtype=object)
    data = ready(texts, Y, unlabeled=("e", "f"), test=(texts["text"][:2], Y[:2]))
    assert (data.modality, data.listing.inputs) == ("text", [*"abc", "cut \ufffd", *"efab"])


@pytest.mark.parametrize(
    ("targets", "classes"),
    [
        (np.array(["cat", "dog", -1, "cat"]), ["cat", "dog"]),
        (["cat", "Dog", "-1", "Cat "], ["Cat", "Dog"]),
        (np.array([b"cat", b"dog", b"", b"cat"]), ["cat", "dog"]),
        ([["cat"], ["dog"], [], ["cat"]], ["cat", "dog"]),
        (pd.get_dummies(pd.Series(["cat", "dog", None, "cat"])), ["cat", "dog"]),
        (pd.Series(["cat", "dog", None, "cat"], dtype="category"), ["cat", "dog"]),
        (["09", "10", None, "09"], ["09", "10"]),
        (["0.0", 1, "-1.0", 0.0], ["0", "1"]),
        (torch.tensor([[1, 0], [0, 1], [0, 0], [1, 0]]), ["0", "1"]),
        (sparse.csr_matrix([[1, 0], [0, 1], [0, 0], [1, 0]]), ["0", "1"]),
        (np.array([[0], [1], [-1], [0]]), ["0", "1"]),
        (np.ma.masked_equal([0, 1, 9, 0], 9), ["0", "1"]),
        (pd.DataFrame({"y": pd.array([0, 1, None, 0], "Int64")}), ["0", "1"]),
    ],
)
def test_targets_in_any_form_give_the_same_classes(targets, classes):
    data = ready(X, targets)
    assert (data.classes, data.targets.tolist()) == (classes, [0, 1, -1, 0])


def test_a_dataset_may_hold_one_hot_targets():
    assert ready(TensorDataset(torch.tensor(X), torch.eye(2)[Y])).targets.tolist() == [*Y]


def test_a_mark_among_names_needs_to_be_named():
    targets = np.array(["cat", "dog", np.nan, "cat"])
    with pytest.raises(UsageError, match=r"pass missing=\['nan'\]"):
        ready(X, targets)
    assert ready(X, targets, missing="nan").targets.tolist() == [0, 1, -1, 0]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (dict(targets=np.full((4, 2), 0.5)), "argmax"),
        (dict(targets=[[0], [0, 1], [1], [0]]), "several targets"),
        (dict(targets=np.eye(2)[Y], task="regression"), "several targets"),
        (dict(targets="label"), "one for each row"),
        (dict(inputs=FRAME.assign(d="x")), "columns d are not numbers"),
        (dict(inputs=FRAME.assign(y=Y), targets=pd.Series(Y, name="y")), "holds the targets"),
        (dict(inputs=FRAME, targets=pd.Series(Y)[::-1]), "another order"),
        (dict(inputs=FRAME, unlabeled=FRAME[[*"ab"]]), "the same columns"),
        (dict(inputs=["a", None, "c", "d"]), "Row 1 of inputs"),
        (dict(inputs=["a", np.nan, "c", "d"]), "Row 1 is"),
        (dict(inputs=["a.png", "b.png", "c.png", "d.png"]), "file paths"),
        (dict(inputs=[Path("a.png")] * 3 + [Path("a.wav")]), "Row 3 is"),
        (dict(inputs=[("premise", "hypothesis")] * 4), "Row 0 of inputs"),
        (dict(inputs=X[:, 0]), "reshape"),
        (dict(unlabeled="photos"), "SourceDataModule"),
        (dict(unlabeled=pa.table({"text": ["a"]})), "Row 0 is an array"),
        (dict(inputs=pd.DataFrame({"title": [*"abcd"], "body": [*"abcd"]})), "input='title'"),
        (dict(inputs=FRAME, targets=None), "target="),
        (dict(inputs=FRAME, targets="a", input=["a", "b"]), "the same column"),
        (dict(inputs=[(np.zeros(9), 8000)] * 3 + [np.zeros(9)]), "no sampling rate"),
        (dict(inputs=[(np.full(9, 9000.0), 8000)] * 4), "32768"),
        (dict(inputs=np.full((4, 8, 8, 3), 200.0), modality="image"), "from 200 to 200"),
        (dict(unlabeled=DataLoader(TensorDataset(torch.tensor(X)))), r"\.dataset"),
        (dict(unlabeled=sparse.csr_matrix((10**5, 10**5))), "TruncatedSVD"),
        (dict(test=(X, [*"abab"])), "none of the labels"),
        (dict(test=[X, Y]), r"test=\(inputs, targets\)"),
        (dict(val=FRAME), r"val=\(inputs, targets\)"),
    ],
)
def test_what_cannot_be_read_is_refused_with_advice(options, advice):
    with pytest.raises(UsageError, match=advice):
        ready(**dict(inputs=X, targets=Y) | options)


TICKETS = {
    "id": [7, 8, 9, 10],
    "text": ["a", "b", "c", "d"],
    "label": ["bug", "bill", None, "bug"],
    "user": [1.0, 2.0, None, 1.0],
}


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(TICKETS),
        TICKETS,
        pd.DataFrame(TICKETS).to_dict("records"),
        pa.table(TICKETS),
        datasets.Dataset.from_dict(TICKETS).with_format("torch"),
        datasets.Dataset.from_dict(TICKETS).to_iterable_dataset(),
    ],
    ids=lambda table: type(table).__name__,
)
def test_a_table_is_read_by_the_names_of_its_columns(table):
    listing = ready(table, group="user").listing
    assert (listing.inputs, listing.labels) == (TICKETS["text"], TICKETS["label"])
    assert (listing.ids, listing.groups) == (["7", "8", "9", "10"], ["1", "2", None, "1"])


def test_the_label_and_the_id_of_a_numeric_table_are_no_features():
    data = ready(FRAME.assign(id=[*range(4)], sick=Y), target="sick", unlabeled=FRAME)
    np.testing.assert_array_equal(data.listing.inputs, np.tile(X, (2, 1)))


def test_a_hub_data_set_gives_its_files_its_class_names_and_its_splits():
    files = sorted(class_folders("photos", labeled=2, pool=0).rglob("*.png"))
    features = datasets.Features(
        picture=datasets.Image(), kind=datasets.ClassLabel(names=["none", "dog"])
    )
    columns = {"picture": [file.read_bytes() for file in files], "kind": [0, 0, 1, -1]}
    rows = datasets.Dataset.from_dict(columns, features)
    splits = datasets.DatasetDict(
        train=rows.select([2, 0]), validation=rows.select([1]), test=rows.select([3])
    )
    listing = ready(splits).listing
    assert listing.inputs == [files[row].read_bytes() for row in (2, 0, 1, 3)]
    assert (listing.modality, listing.labels) == ("image", ["dog", "none", "none", None])
    assert listing.parts == ["train", "train", "val", "train"]


def test_a_hub_audio_column_is_read_without_its_decoder():
    files = sorted(class_folders("clips", write_clip, labeled=2, pool=0).rglob("*.wav"))
    cells = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    rows = datasets.Dataset.from_dict({"sound": cells}).cast_column("sound", datasets.Audio())
    for inputs in (rows, rows["sound"]):
        listing = ready(inputs, Y).listing
        assert (listing.modality, listing.inputs) == ("audio", [cell["bytes"] for cell in cells])


@pytest.mark.parametrize("kind", [str, Path])
def test_paths_are_files(kind):
    files = sorted(class_folders("photos", labeled=2, pool=0).rglob("*.png"))
    listing = ready([*map(kind, files)], Y).listing
    assert (listing.modality, listing.inputs) == ("image", [str(f.absolute()) for f in files])


def test_channels_may_come_last_and_sizes_may_differ():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 7, 3), np.uint8)
    np.testing.assert_array_equal(ready(pixels, Y).listing.inputs, pixels.transpose(0, 3, 1, 2))
    mixed = ready([*pixels[:3], pixels[3, :5]], Y).listing.inputs
    np.testing.assert_array_equal(decode_image(mixed[3], [5, 7], 5), pixels[3, :5])


def test_a_palette_keeps_its_transparency():
    image = Image.new("P", (4, 4))
    image.info["transparency"] = 0
    assert decode_image(ready([image] * 4, Y).listing.inputs[0], [4, 4], 4).min() == 255


def test_a_waveform_with_a_rate_keeps_its_pitch_in_every_argument():
    tone = np.sin(2 * np.pi * 440 * np.arange(8000) / 8000) / 2
    clips = [
        (tone, 8000),
        (8000, (tone * 32768).astype(np.int16)),
        {"array": tone, "sampling_rate": 8000},
        (torch.tensor(np.stack([tone, tone])), 8000),
    ]
    listings = [ready(clips, Y, unlabeled=clips[:1]), ready([tone] * 4, Y, sample_rate=8000)]
    for item in [item for data in listings for item in data.listing.inputs]:
        wave = decode_audio(item, 16_000)
        assert (len(wave), np.abs(np.fft.rfft(wave)).argmax()) == (16_000, 440)
        assert np.median(np.abs(wave)) == pytest.approx(0.5 * np.sin(np.pi / 4), abs=0.01)


@pytest.mark.parametrize("array", [X, np.asfortranarray(X), X.astype(int), X.astype(float), X > 5])
def test_an_array_is_read_as_the_list_of_its_rows_is(array):
    whole = ready(array, Y, unlabeled=X)
    by_row = ready([*array], [*Y], unlabeled=[*X])
    np.testing.assert_array_equal(whole.listing.inputs, by_row.listing.inputs, strict=True)
    assert whole.fingerprint({}) == by_row.fingerprint({})


def test_an_array_may_be_changed_once_it_is_read():
    array = X.copy()
    data = ready(array, Y)
    array[:] = 0
    np.testing.assert_array_equal(data.listing.inputs, X)
