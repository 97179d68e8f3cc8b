"""The real data sets that the benchmarks read, and their features under the default encoders."""

import functools
import os
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ssl_lightning.datamodules.datasets.hub import download_shards
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.readers.sources import read_source
from ssl_lightning.datamodules.storage.decoding import RawRows
from ssl_lightning.encoders import load_encoder
from ssl_lightning.encoders.defaults import DEFAULT_ENCODERS
from ssl_lightning.runtime import devices, tuning
from ssl_lightning.runtime.files import cache_folder

BESIDE_THE_CHECKOUT = Path(__file__).resolve().parents[2] / "shared"
SHARED = Path(os.environ.get("SSL_LIGHTNING_SHARED", BESIDE_THE_CHECKOUT))
DATA = SHARED / "data"
HUB_IDS = {"ag_news": "fancyzhx/ag_news", "cifar10": "uoft-cs/cifar10"}
TASKS = ("clinc150", "tweet_emotion", "trashnet", "magnetic_tile", "elpv", "emodb", "infant_cry")
ELEVEN_SETS = ("ag_news", "eurosat", "esc10", "digits", *TASKS)


def unpacked(archive: str) -> Path:
    """The one folder in ``DATA/ARCHIVE.tar.gz``, which is unpacked into the cache once."""
    folder = cache_folder("benchmarks") / archive
    if not folder.exists():
        with tarfile.open(DATA / f"{archive}.tar.gz") as file:
            file.extractall(folder, filter="data")
    return next(folder.iterdir())


def official_test_rows(name: str) -> Listing:
    """Those of one of the ``HUB_IDS``. Without a local copy they are downloaded."""
    folder = DATA / name
    if not folder.exists():
        folder = cache_folder("benchmarks") / name
        download_shards(HUB_IDS[name], folder)
    return read_source(next(folder.rglob("test*.parquet")))


def _clips(paths: list[Path], labels: list[str]) -> Listing:
    return Listing(
        "audio",
        ids=[path.name for path in paths],
        inputs=[str(path) for path in paths],
        labels=list(labels),
        parts=["train"] * len(paths),
    )


@functools.cache
def listing(name: str) -> Listing:
    """All samples of one of the ``ELEVEN_SETS``, or of cifar100.

    ag_news has 11,547, eurosat 2,500, esc10 400, digits 3,000 and cifar100 5,000.
    """
    if name in TASKS:
        return read_source(DATA / "tasks" / f"{name}.parquet")
    if name == "ag_news":
        return read_source(next((DATA / "ag_news").glob("train*")))
    if name == "cifar100":
        return read_source(next((DATA / "cifar100_sample").glob("train*")), target="fine_label")
    if name == "eurosat":
        return read_source(unpacked("eurosat_sample"))
    if name == "esc10":
        meta = pd.read_csv(unpacked("esc10") / "meta" / "esc50.csv")
        paths = [unpacked("esc10") / "audio" / file for file in meta["filename"]]
        return _clips(paths, meta["category"].tolist())
    paths = sorted((unpacked("fsdd") / "recordings").glob("*.wav"))
    return _clips(paths, [path.name[0] for path in paths])


@functools.cache
def features(name: str) -> tuple[torch.Tensor, torch.Tensor]:
    """``(N, D)`` features and ``(N,)`` class ids, through the product's own cache."""
    data = listing(name)
    device = devices.best_device()
    tuning.reuse_freed_memory()
    encoder = load_encoder(DEFAULT_ENCODERS[data.modality], data.modality, None).eval().to(device)
    encoder.compute_dtype = devices.fastest_dtype(device)
    values = RawRows(data.inputs, data.modality, encoder.preprocessing).encode(encoder).values
    _, classes = np.unique(data.labels, return_inverse=True)
    return values, torch.from_numpy(classes)
