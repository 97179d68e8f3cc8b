"""Keeping the cache within a size, by deleting what has gone unused for longest."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ssl_lightning.errors import UsageError
from ssl_lightning.runtime.files import cache_folder

LIMIT_VARIABLE = "SSL_LIGHTNING_CACHE_GB"
DEFAULT_LIMIT_GB = 20
SPARED_SECONDS = 24 * 3600  # a file that was used this recently may belong to a running job
# Only what can be computed again, and only by our own names: the folder may hold other things.
_FOLDERS = ("rows", "features", "copies", "digests", "blanks", "spans")
_OUR_NAMES = re.compile(r"(shard-)?[0-9a-f]{32}\.(bin|npy|npz)")


def mark_used(path: Path) -> None:
    """Move ``path`` to the end of the queue. Many disks do not record when a file is read."""
    with suppress(OSError):
        os.utime(path)


def trim_cache() -> None:
    """Delete the files that have gone unused for longest, until the rest is within the limit."""
    files = sorted(_cached_files())
    excess = sum(size for _, size, _ in files) - _limit_in_bytes()
    for used_at, size, path in files:
        if excess <= 0 or time.time() - used_at < SPARED_SECONDS:
            return
        with suppress(OSError):
            path.unlink()
            excess -= size


def _cached_files() -> Iterator[tuple[float, int, Path]]:
    for name in _FOLDERS:
        for folder, _, names in os.walk(cache_folder(name, required=False)):
            for path in (Path(folder, name) for name in names if _OUR_NAMES.fullmatch(name)):
                with suppress(OSError):  # another job may have trimmed it
                    status = path.stat()
                    yield status.st_mtime, status.st_size, path


def _limit_in_bytes() -> float:
    stated = os.environ.get(LIMIT_VARIABLE, DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if float(stated) >= 0:
            return float(stated) * 1e9
    raise UsageError(f"{LIMIT_VARIABLE} is {stated!r}, but must be a number of gigabytes, or inf.")
