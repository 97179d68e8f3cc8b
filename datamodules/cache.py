"""Caches that interrupted runs, ranks and other jobs can share: each file appears by one rename."""

import hashlib
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from ssl_lightning.files import atomic, cache_folder, file_digest

KEY = np.dtype("V16")


def digest(*parts: Any) -> bytes:
    """Sixteen bytes that stand for these texts, bytes or arrays."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            part = part.encode(errors="surrogatepass")
        state.update(np.ascontiguousarray(part).tobytes() if isinstance(part, np.ndarray) else part)
    return state.digest()[:16]


def cached_file(name: str, write: Callable[[Path], None]) -> Path:
    """The file called ``name``, which the first process to ask for it writes while the others wait."""
    path = cache_folder("rows") / name
    if not path.exists():
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with atomic(path) as partial:
                    write(partial)
    return path


class RowCache:
    """One vector for each key, in shards that are only ever added."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, keys: np.ndarray, values: np.ndarray) -> None:
        with atomic(self.folder / f"shard-{uuid.uuid4().hex}.npz") as partial:
            np.savez(partial, keys=keys, values=values)

    def read(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the distinct ``keys`` are there, and a row for each key, filled in where it is."""
        wanted = {key: row for row, key in enumerate(keys.tolist())}
        found, values = np.zeros(len(keys), bool), np.empty((len(keys), 0))
        for path in sorted(self.folder.glob("shard-*.npz")):
            with np.load(path) as shard:
                rows = np.array([wanted.pop(key, -1) for key in shard["keys"].tolist()])
                if (hits := rows >= 0).any():
                    stored = shard["values"]
                    if not found.any():
                        values = np.zeros((len(keys), stored.shape[1]), stored.dtype)
                    found[rows[hits]], values[rows[hits]] = True, stored[hits]
        return found, values


def row_digests(inputs: Sequence[Any] | np.ndarray, are_paths: bool) -> np.ndarray:
    """A digest of each row's content. A file is read again only if its size or times have changed."""
    if not are_paths:
        return np.array([digest(item) for item in inputs], KEY)
    stamps, first, inverse = np.unique(np.array([_stamp(path) for path in inputs], KEY), True, True)
    memory = RowCache(cache_folder("digests"))
    found, known = memory.read(stamps)
    digests = known.view(KEY)[:, 0] if found.any() else np.empty(len(stamps), KEY)
    if len(new := np.flatnonzero(~found)):
        chunks = np.array_split(first[new], -(-len(new) // 256))
        with ThreadPoolExecutor() as pool:
            read = pool.map(lambda rows: np.array([_content(inputs[row]) for row in rows], KEY), chunks)
            digests[new] = np.concatenate([*read])
        memory.add(stamps[new], digests[new].view(np.uint8).reshape(-1, KEY.itemsize))
    return digests[inverse]


def _stamp(item: str | bytes) -> bytes:
    try:
        status = Path(item).stat() if isinstance(item, str) else None
    except (OSError, ValueError):  # the decoder will name the file
        status = None
    return digest(item, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if status else "")


def _content(item: str | bytes) -> bytes:
    try:
        return file_digest(item) if isinstance(item, str) else digest(item)
    except (OSError, ValueError):
        return digest(item)
