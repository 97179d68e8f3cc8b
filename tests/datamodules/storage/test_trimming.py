import os
import time

import numpy as np
import pytest
from kit import class_folders, prepare

from ssl_lightning import UsageError
from ssl_lightning.datamodules import SourceDataModule
from ssl_lightning.datamodules.storage.cache import RowCache
from ssl_lightning.datamodules.storage.keys import KEY, digest
from ssl_lightning.datamodules.storage.trimming import trim_cache
from ssl_lightning.encoders import load_encoder
from ssl_lightning.runtime.files import cache_folder

KEYS = np.array([digest("row")], KEY)


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def megabyte(name, days):
    cache = RowCache(cache_folder("features") / name)
    cache.add(KEYS, np.ones((1, 1_000_000), np.uint8))
    age(cache.shards()[0], days)
    return cache


def test_what_has_gone_unused_longest_goes_first_until_the_rest_fits(monkeypatch):
    monkeypatch.setenv("SSL_LIGHTNING_CACHE_GB", "0.0025")
    caches = [megabyte(str(days), days) for days in (9, 8, 7, 6)]
    caches[0].read(KEYS)
    trim_cache()
    assert [len(cache.shards()) for cache in caches] == [1, 0, 0, 1]


def test_a_fit_trims_but_spares_recent_files_and_all_that_are_not_ours(monkeypatch):
    monkeypatch.setenv("SSL_LIGHTNING_CACHE_GB", "0")
    old, recent = megabyte("old", 2), megabyte("recent", 0.5)
    others = [cache_folder("features") / "mine.npz", cache_folder("downloads") / f"{'0' * 32}.bin"]
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.write_text("keep")
        age(path, 99)
    data = SourceDataModule(class_folders("photos", labeled=2, pool=1))
    prepare(data, load_encoder("wrn-10-1", "image", None), frozen=False)
    assert not old.shards() and recent.shards() and data.store.file.path.exists()
    assert all(path.exists() for path in others)


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("SSL_LIGHTNING_CACHE_GB", "20GB")
    with pytest.raises(UsageError, match="number of gigabytes"):
        trim_cache()
