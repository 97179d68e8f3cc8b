"""Encoding and fine-tuning, beside plain float32 loops with the same models and input sizes.

python -m benchmarks.encoders [encoding] [tuning] [semireward]
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import starmap
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks import int8
from benchmarks import plain_encoders as plain
from benchmarks.common import fit, print_machine, print_table, seconds, seconds_once
from benchmarks.data import listing
from ssl_lightning import FixMatch
from ssl_lightning.callbacks import History, SemiReward
from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.datamodules.readers.media import decode_audio
from ssl_lightning.datamodules.storage.decoding import RawRows
from ssl_lightning.encoders import load_encoder
from ssl_lightning.encoders.defaults import DEFAULT_ENCODERS
from ssl_lightning.runtime import devices
from ssl_lightning.runtime.tuning import reuse_freed_memory

DEVICE = devices.best_device()
ENCODED_SAMPLES = {"ag_news": 768, "eurosat": 192, "esc10": 32}
TUNING_BATCHES = {"ag_news": 8, "eurosat": 8, "esc10": 4}
DECODERS = {"text": str, "image": Image.open, "audio": partial(decode_audio, sample_rate=16_000)}


def sample(name: str, count: int) -> list:
    """The same ``count`` random inputs of a data set at every call."""
    inputs = listing(name).inputs
    rows = np.random.default_rng(0).permutation(len(inputs))[:count]
    return [inputs[row] for row in rows]


def plain_model(name: str, **padding: Any) -> tuple:
    """The default encoder of a data set, and its preprocessing, from transformers alone."""
    modality = listing(name).modality
    return plain.load(DEFAULT_ENCODERS[modality], modality, **padding)


def plain_rate(name: str) -> float:
    """Samples a second, for the plain loop."""
    items = sample(name, ENCODED_SAMPLES[name])
    encode = partial(plain.encode, *plain_model(name))
    encode(items[:2])
    return len(items) / seconds_once(lambda: encode(items))


def our_rate(name: str) -> float:
    """Samples a second, into an empty cache."""
    items = sample(name, ENCODED_SAMPLES[name])
    modality = listing(name).modality
    encoder = load_encoder(DEFAULT_ENCODERS[modality], modality, None).eval().to(DEVICE)
    encoder.compute_dtype = devices.fastest_dtype(DEVICE)

    def encode(items: list) -> None:
        with (
            tempfile.TemporaryDirectory() as empty,
            mock.patch.dict(os.environ, SSL_LIGHTNING_CACHE=empty),
        ):
            RawRows(items, modality, encoder.preprocessing).encode(encoder)

    encode(items[:2])
    return len(items) / seconds_once(lambda: encode(items))


def encodings() -> Iterator[list]:
    """The rows of the table of encoding rates."""
    # The plain loops come first, because they are to run with the usual allocator.
    plain_rates = {name: plain_rate(name) for name in ENCODED_SAMPLES}
    reuse_freed_memory()
    for name, theirs in plain_rates.items():
        ours = our_rate(name)
        yield [name, theirs, ours, ours / theirs]


class TimedSemiReward(SemiReward):
    """Two whole runs differ by more than the plug-in costs, so it times its own two hooks."""

    spent = 0.0

    def refine(self, *args: Any) -> Any:
        """As SemiReward's, timed."""
        start = time.perf_counter()
        pseudo = super().refine(*args)
        self.spent += time.perf_counter() - start
        return pseudo

    def on_train_batch_end(self, *args: Any) -> None:
        """As SemiReward's, timed."""
        self.spent += seconds_once(partial(super().on_train_batch_end, *args))


def our_steps(name: str, rows: int, *plugins: Any) -> History:
    """FixMatch on ``rows`` labeled and as many unlabeled rows, all of them accepted."""
    modality = listing(name).modality
    inputs = [DECODERS[modality](item) for item in sample(name, 96)]
    batches = {"labeled_batch": rows, "unlabeled_batch": rows}
    data = TensorDataModule(inputs[:32], [0, 1] * 16, inputs[32:], modality=modality, **batches)
    with tempfile.TemporaryDirectory() as folder:
        history = History(f"{folder}/metrics.csv")
        model = FixMatch(threshold=0.0, freeze=False, skip_rejected=False)
        fit(model, data, *plugins, history, max_steps=16)
    return history


def tuning(name: str, rows: int) -> list:
    """The seconds of a fine-tuning step: a plain one on as many samples, and ours."""
    items = sample(name, 3 * rows)
    model, prepare = plain_model(name, padding="max_length", max_length=256)
    head = torch.nn.LazyLinear(2, device=DEVICE)
    head(plain.features_of(model, prepare(items[:1])))
    optimizer = torch.optim.AdamW([*model.train().parameters(), *head.parameters()], 1e-5)

    def plain_step() -> None:
        logits = head(plain.features_of(model, prepare(items)))
        optimizer.zero_grad()
        F.cross_entropy(logits, logits.argmax(dim=1)).backward()
        optimizer.step()

    theirs = seconds(plain_step, repeats=1)
    ours = our_steps(name, rows).seconds_per_step
    return [name, f"{rows} + {rows}", f"{theirs:.2f}", f"{ours:.3f}", theirs / ours]


def reward_cost(name: str, rows: int) -> list:
    """The time that SemiReward adds to fine-tuning."""
    plugin = TimedSemiReward()
    total = our_steps(name, rows, plugin).seconds
    return [name, f"{plugin.spent / (total - plugin.spent):.1%}"]


if __name__ == "__main__":
    print_machine()
    chosen = sys.argv[1:] or ["encoding", "int8", "tuning", "semireward"]
    cases = TUNING_BATCHES.items()
    if "encoding" in chosen:
        print_table(["Encoding", "Plain, rows/s", "Ours, rows/s", "Times faster"], encodings())
    if "int8" in chosen:
        int8.main(["speed"])
    if "tuning" in chosen:
        header = ["Fine-tuning", "Batch", "Plain, s", "Ours, s", "Times faster"]
        print_table(header, starmap(tuning, cases))
    if "semireward" in chosen:
        print_table(["Fine-tuning", "SemiReward adds"], starmap(reward_cost, cases))
