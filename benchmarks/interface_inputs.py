"""The files that benchmarks.interfaces works on."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import soundfile
from PIL import Image

from benchmarks.data import listing, official_test_rows
from ssl_lightning.datamodules.readers.media import decode_audio


class Sizes(NamedTuple):
    """The numbers of rows in one case."""

    train: int
    labels_per_class: int
    test: int
    predict: int


CASES = {
    "text-small": Sizes(300, 10, 0, 20),
    "text-large": Sizes(5_000, 25, 600, 2_000),
    "image-small": Sizes(200, 4, 0, 20),
    "image-large": Sizes(2_000, 10, 300, 1_000),
    "audio-small": Sizes(80, 4, 0, 10),
    "audio-large": Sizes(270, 10, 50, 80),
}


def write_inputs(case: str) -> pd.Series:
    """Write ``data/train.csv``, ``data/test.csv``, ``new.csv`` and the files that they list.

    Texts are AG News's test rows; images are CIFAR-10's, as JPEGs of 640 by 480 pixels; clips are
    ESC-10's, as stereo FLAC. Returns the true label of each training row.
    """
    modality = case.partition("-")[0]
    sizes = CASES[case]
    counts = {"data/train.csv": sizes.train, "data/test.csv": sizes.test, "new.csv": sizes.predict}
    if modality == "audio":
        rows = listing("esc10")
    else:
        rows = official_test_rows("ag_news" if modality == "text" else "cifar10")
    rows = rows.take(np.random.default_rng(0).permutation(len(rows))[: sum(counts.values())])
    inputs = [_saved(item, modality, row) for row, item in enumerate(rows.inputs)]
    table = pd.DataFrame({"id": range(len(rows)), "input": inputs, "label": rows.labels})
    truth = table["label"][: sizes.train].copy()
    is_hidden = truth.groupby(truth).cumcount() >= sizes.labels_per_class
    table.loc[truth.index[is_hidden], "label"] = ""
    Path("data").mkdir()
    start = 0
    for path, count in counts.items():
        if count:
            table[start : start + count].to_csv(path, index=False)
        start += count
    return truth


def _saved(item: str | bytes, modality: str, row: int) -> str:
    """A text as it is, or the path of a new file."""
    if modality == "text":
        return str(item)
    if modality == "image":
        path = Path(f"{row}.jpg").resolve()
        Image.open(io.BytesIO(item)).resize((640, 480)).save(path)
    else:
        path = Path(f"{row}.flac").resolve()
        wave = decode_audio(item, 44_100)
        soundfile.write(path, np.stack([wave, wave], axis=1), 44_100)
    return str(path)
