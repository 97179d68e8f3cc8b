"""All that a run does to its data but the encoder's forward pass: from the source to the splits.

    python -m benchmarks.data_path [texts] [photos] [clips] [array]

Each source is prepared on an empty cache and then again, in CPU seconds on one thread. The
baseline is what a plain script does before its encoder, every time that it runs.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
import torch
from PIL import Image
from scipy.signal import resample_poly
from sklearn.utils import check_array
from torch import Tensor

from benchmarks import common
from ssl_lightning.core.data import DataRequest
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.datamodules import SourceDataModule, SSLDataModule, TensorDataModule
from ssl_lightning.encoders import Encoder, load_encoder
from ssl_lightning.encoders.defaults import DEFAULT_ENCODERS
from ssl_lightning.encoders.text import tokenizer_for

TEXTS = 100_000
PHOTOS = 3_000
CLIPS = 1_000
ARRAY_SHAPE = (1_000_000, 384)
CLASSES = 10
LABELED_SHARE = 0.1
CLIP_RATE = 44_100
CLIP_SECONDS = 5
WIDTH = 384


class StandIn(Encoder):
    """Takes a real encoder's inputs, and returns ``WIDTH`` of their values."""

    kind = "stand-in"
    pretrained = True

    def encode(self, inputs: Tensor) -> Tensor:
        values = inputs.flatten(1)
        return values[:, torch.linspace(0, values.shape[1] - 1, WIDTH).long()].float()


def class_of(row: int, count: int) -> str:
    """The first rows have labels."""
    return f"class {row % CLASSES}" if row < LABELED_SHARE * count else "unlabeled"


def write_texts(folder: Path, rng: np.random.Generator) -> Path:
    """Forty words each, whose frequencies follow Zipf's law."""
    vocabulary = tokenizer_for(preprocessing_of("text")).get_vocab()
    words = np.array(sorted(filter(str.isalpha, vocabulary), key=vocabulary.__getitem__), object)
    words = words[[len(word) > 1 and word.isascii() for word in words]]
    chances = 1 / np.arange(1, len(words) + 1)
    drawn = rng.choice(words, (TEXTS, 40), p=chances / chances.sum())
    labels = [class_of(row, TEXTS).replace("unlabeled", "") for row in range(TEXTS)]
    table = pd.DataFrame({"text": [" ".join(text) + "." for text in drawn], "label": labels})
    table.to_csv(folder / "texts.csv", index=False)
    return folder / "texts.csv"


def write_photos(folder: Path, rng: np.random.Generator) -> Path:
    """JPEGs of 640 by 480 pixels: patches of colour under a fine grain."""
    grain = rng.integers(0, 24, (480, 640, 3), np.uint8)
    for row in range(PHOTOS):
        patches = Image.fromarray(rng.integers(0, 232, (12, 16, 3), np.uint8))
        pixels = np.asarray(patches.resize((640, 480), Image.Resampling.NEAREST)) + grain
        Image.fromarray(pixels).save(_place(folder / "photos", row, PHOTOS, "jpg"), quality=85)
    return folder / "photos"


def write_clips(folder: Path, rng: np.random.Generator) -> Path:
    """WAV files of noise."""
    for row in range(CLIPS):
        samples = rng.integers(-5000, 5000, CLIP_RATE * CLIP_SECONDS, np.int16)
        soundfile.write(_place(folder / "clips", row, CLIPS, "wav"), samples, CLIP_RATE)
    return folder / "clips"


def _place(source: Path, row: int, count: int, suffix: str) -> Path:
    folder = source / class_of(row, count)
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{row}.{suffix}"


def preprocessing_of(modality: Any) -> Preprocessing:
    """That of the default encoder."""
    return load_encoder(DEFAULT_ENCODERS[modality], modality, None).preprocessing


def plain_texts(source: Path, settings: Preprocessing) -> None:
    tokenizer_for(settings).encode_batch_fast(pd.read_csv(source)["text"].tolist())


def plain_photos(source: Path, settings: Preprocessing) -> None:
    for file in source.glob("*/*"):
        np.asarray(Image.open(file).convert("RGB").resize((settings.crop, settings.crop)))


def plain_clips(source: Path, settings: Preprocessing) -> None:
    for file in source.glob("*/*"):
        samples, rate = soundfile.read(file, dtype="float32")
        resample_poly(samples, settings.sample_rate, rate)


SOURCES = {
    "texts": ("text", write_texts, plain_texts),
    "photos": ("image", write_photos, plain_photos),
    "clips": ("audio", write_clips, plain_clips),
}


def prepare(data: SSLDataModule, encoder: Encoder) -> None:
    """What ``fit``, ``test`` and ``label`` ask of a DataModule."""
    data.setup()
    encoder.prepare_for(data.adapt(encoder))
    data.prepare(DataRequest(encoder, frozen=True, device=torch.device("cpu")))


def cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def timed_calls(name: str, folder: Path) -> tuple[Callable[[], object], Callable[[], object]]:
    """The baseline and ours, on a source that is written to ``folder``."""
    rng = np.random.default_rng(0)
    if name == "array":
        array = rng.random(ARRAY_SHAPE, np.float32)
        targets = np.full(len(array), -1)
        targets[:1000] = np.arange(1000) % CLASSES
        features = load_encoder(DEFAULT_ENCODERS["tensor"], "tensor", None)
        return (
            lambda: check_array(array, copy=True),
            lambda: prepare(TensorDataModule(array, targets), features),
        )
    modality, write, plain = SOURCES[name]
    source = write(folder, rng)
    settings = preprocessing_of(modality)
    return (
        lambda: plain(source, settings),
        lambda: prepare(SourceDataModule(source), StandIn(settings)),
    )


def rows(names: list[str]) -> Iterator[list[str]]:
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["SSL_LIGHTNING_CACHE"] = f"{folder}/cache"
            plain, ours = timed_calls(name, Path(folder))
            yield [name, *(f"{cpu_seconds(call):.2f}" for call in (plain, ours, ours))]


if __name__ == "__main__":
    torch.set_num_threads(1)
    common.print_machine()
    header = ["Source", "Plain script (s)", "Empty cache (s)", "Filled cache (s)"]
    common.print_table(header, rows(sys.argv[1:] or [*SOURCES, "array"]))
