"""Caches that interrupted runs, ranks and other jobs can share.

Each file appears by one rename, and is checked when it is read. What is missing or damaged is
computed again, and what cannot be written is done without.
"""

import atexit
import functools
import io
import logging
import math
import os
import shutil
import tempfile
import time
import uuid
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock

from ssl_lightning.datamodules.storage.keys import KEY, KeyIndex, digest, digest_each, distinct
from ssl_lightning.datamodules.storage.trimming import mark_used
from ssl_lightning.errors import UsageError
from ssl_lightning.runtime.files import atomic, cache_folder, file_digest

FILES_PER_TASK = 256
SECONDS_BETWEEN_MARKS = 3600
DAMAGE = (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile)

T = TypeVar("T")
log = logging.getLogger(__name__)


def read_array(path: Path, name: str) -> np.ndarray:
    """The array ``name`` of the ``np.savez`` archive at the end of this file, checked as read."""
    with zipfile.ZipFile(path) as archive:
        return np.load(io.BytesIO(archive.read(f"{name}.npy")))


@functools.cache
def _warn_once(cache: Path) -> None:
    log.warning(
        "Cannot write to the cache %s, so the next run repeats this work. Set SSL_LIGHTNING_CACHE.",
        cache,
    )


class SharedFile:
    """A file that the first process to miss it writes, while the others wait.

    Args:
        name: Its name in the cache.
        write: Writes its contents to the path that it is given.
    """

    def __init__(self, name: str, write: Callable[[Path], None]) -> None:
        self.path = cache_folder("rows", required=False) / name
        self._write = write
        self._marked_at = -math.inf

    def read(self, reader: Callable[[Path], T]) -> T:
        """What ``reader`` returns. If it finds the file missing or damaged, it is rewritten."""
        if time.monotonic() - self._marked_at > SECONDS_BETWEEN_MARKS:
            self._marked_at = time.monotonic()
            mark_used(self.path)
        with suppress(*DAMAGE):
            return reader(self.path)
        try:
            return self._rebuild(reader)
        except (OSError, UsageError) as error:
            cannot_write = isinstance(error.__cause__ or error, OSError)
            if not cannot_write:
                raise
        _warn_once(cache_folder("", required=False))
        folder = tempfile.mkdtemp(prefix="ssl-lightning-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(folder) / self.path.name
        return self._rebuild(reader)

    def _rebuild(self, reader: Callable[[Path], T]) -> T:
        cache_folder("", required=False)  # if it was deleted, it comes back as private as it was
        path = self.path
        with FileLock(path.with_suffix(".lock")):
            with suppress(*DAMAGE):
                return reader(path)
            with atomic(path) as partial:
                self._write(partial)
            return reader(path)


class RowCache:
    """One vector for each key, in shards that are only ever added.

    Args:
        folder: Where the shards lie.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, keys: np.ndarray, values: np.ndarray) -> None:
        """Store ``(N, D)`` values under ``(N,)`` keys of the type ``KEY``, as one new shard."""
        if len(keys):
            _save(self.folder / f"shard-{uuid.uuid4().hex}.npz", keys=keys, values=values)

    def shards(self) -> list[Path]:
        """The files that are there now."""
        with suppress(OSError):
            return sorted(self.folder.glob("shard-*.npz"))
        return []

    def read(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Look up ``(N,)`` distinct keys. A damaged shard is deleted.

        Returns:
            A ``(N,)`` mask of the keys that were found, and ``(N, D)`` values, with zeros for the
            others. ``D`` is 0 if none was found.
        """
        index = KeyIndex(keys)
        found = np.zeros(len(keys), bool)
        values = np.empty((len(keys), 0))
        for path in self.shards():
            try:
                slots = index.find(read_array(path, "keys"))
                is_needed = slots >= 0
                is_needed[is_needed] = ~found[slots[is_needed]]  # unless an earlier shard had it
                if not is_needed.any():
                    continue
                stored = read_array(path, "values")
                mark_used(path)
                if not found.any():
                    values = np.zeros((len(keys), stored.shape[1]), stored.dtype)
                values[slots[is_needed]] = stored if is_needed.all() else stored[is_needed]
                found[slots[is_needed]] = True
            except DAMAGE:
                with suppress(OSError):
                    path.unlink()
        return found, values


def cached_array(folder: str, key: bytes, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The small array that ``compute`` returns, which is called only if the cache lacks ``key``."""
    path = cache_folder(folder, required=False) / f"{key.hex()}.npz"
    with suppress(*DAMAGE):
        array = read_array(path, "values")
        mark_used(path)
        return array
    array = compute()
    _save(path, values=array)
    return array


def _save(path: Path, **arrays: Any) -> None:
    try:
        with atomic(path) as partial:
            np.savez(partial, **arrays)
    except UsageError:
        _warn_once(cache_folder("", required=False))


def row_digests(inputs: Sequence[Any] | np.ndarray, are_paths: bool) -> np.ndarray:
    """The ``(N,)`` digests of the inputs' contents.

    If the strings among them ``are_paths``, those stand for their files. A file is read again only
    if its size or its times have changed.
    """
    may_hold_paths = are_paths and isinstance(inputs, list)  # a lazy Dataset is not read for this
    if not (may_hold_paths and any(isinstance(item, str) for item in inputs)):
        return digest_each(inputs)
    all_stamps = np.array([_stamp(path) for path in inputs], KEY)
    first_rows, inverse = distinct(all_stamps)
    stamps = all_stamps[first_rows]
    cache = RowCache(cache_folder("digests", required=False))
    found, cached = cache.read(stamps)
    digests = cached.view(KEY)[:, 0] if found.any() else np.empty(len(stamps), KEY)

    def read_files(rows: np.ndarray) -> np.ndarray:
        return np.array([_content_digest(inputs[row]) for row in rows], KEY)

    new = np.flatnonzero(~found)
    if len(new):
        tasks = np.array_split(first_rows[new], math.ceil(len(new) / FILES_PER_TASK))
        with ThreadPoolExecutor() as threads:
            digests[new] = np.concatenate(list(threads.map(read_files, tasks)))
        cache.add(stamps[new], digests[new].view(np.uint8).reshape(-1, KEY.itemsize))
    return digests[inverse]


def _stamp(item: str | bytes) -> bytes:
    """A digest of a file's path, size and times; or of an encoded file's bytes."""
    if not isinstance(item, str):
        return digest(item)
    try:
        status = os.stat(item)  # noqa: PTH116  (making a Path takes three times as long)
    except (OSError, ValueError):  # the decoder will name the file
        return digest(item)
    return digest(item, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")


def _content_digest(item: str | bytes) -> bytes:
    try:
        return file_digest(item) if isinstance(item, str) else digest(item)
    except (OSError, ValueError):
        return digest(item)
