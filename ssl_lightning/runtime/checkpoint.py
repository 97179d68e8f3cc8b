"""Reading and writing checkpoint files."""

import io
import pickle
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PosixPath, PurePath, WindowsPath
from typing import IO, Any

import numpy as np
import torch

from ssl_lightning.errors import UsageError, option
from ssl_lightning.runtime import migrations
from ssl_lightning.runtime.files import atomic, is_url

KEY = "ssl_lightning"
FORMAT = 2
IN_BEST = "best.ckpt"  # stands for a frozen encoder's weights, which that file beside this holds
# 0.1.0 saved NumPy's numbers and paths as they came. Building them runs nothing.
HARMLESS: list[Any] = [
    np.float64(0).__reduce__()[0],
    np.dtype,
    *{type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]},
    PosixPath,
    WindowsPath,
]
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    pickle.UnpicklingError,
    RuntimeError,
    EOFError,
    OSError,
    ValueError,
)

Source = str | Path | IO[bytes]


def plain(value: Any) -> Any:
    """``value`` without NumPy's types and paths, which a weights-only load rejects."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, PurePath):
        return str(value)
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def upgrade(checkpoint: dict[str, Any], name: object = "The checkpoint") -> None:
    """Bring ``checkpoint`` to today's format, in place. One that is not ours is refused."""
    found = checkpoint.get(KEY, {}).get("format") if isinstance(checkpoint, dict) else None
    if found is None:
        raise UsageError(
            f"{name} was not written by ssl-lightning. Give a run's best.ckpt or last.ckpt."
        )
    if found > FORMAT:
        raise UsageError(
            f"{name} has format {found}, and this version reads up to {FORMAT}. "
            "Upgrade ssl-lightning."
        )
    if found == 1:
        migrations.upgrade_checkpoint(checkpoint, checkpoint[KEY])


def local_path(source: Source) -> Path | None:
    """None for a URL or an open file."""
    if isinstance(source, str | Path) and not is_url(source):
        return Path(source).expanduser()
    return None


def read_checkpoint(source: Source, weights_only: bool = True) -> dict[str, Any]:
    """Load a path, a URL or an open file onto the CPU, in today's format.

    The archive's checksums are verified, which ``torch.load`` does not do.
    """
    checkpoint = _read(source, weights_only)
    saved = checkpoint[KEY]
    if saved["frozen_weights"] == IN_BEST and (best := _best_beside(source)):
        other = _read(best, weights_only)[KEY]
        is_same_run = other["data"]["fingerprint"] == saved["data"]["fingerprint"]
        if is_same_run and other["encoder"] == saved["encoder"]:
            saved["frozen_weights"] = other["frozen_weights"]
    return checkpoint


def _best_beside(source: Source) -> Path | str | None:
    if path := local_path(source):
        best = path.with_name(IN_BEST)
        return best if best.is_file() else None
    return f"{str(source).rpartition('/')[0]}/{IN_BEST}" if is_url(source) else None


def _read(source: Source, weights_only: bool) -> dict[str, Any]:
    file = _locate(source)
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum does not match")
        if not isinstance(file, Path):
            file.seek(0)
        not_yet_allowed = set(HARMLESS) - set(torch.serialization.get_safe_globals())
        with torch.serialization.safe_globals([*not_yet_allowed]):
            checkpoint = torch.load(file, map_location="cpu", weights_only=weights_only)
    except DAMAGE as error:
        if unsafe := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise UsageError(
                f"The checkpoint {source} holds a {unsafe[1]}, and loading that could run code. "
                "If you trust the file, load it in Python with "
                "load_from_checkpoint(..., weights_only=False)."
            ) from error
        raise UsageError(
            f"The checkpoint {source} is damaged ({str(error).splitlines()[0]}). "
            f"Restore it from a copy, or start again in a new {option('out')} folder."
        ) from error
    upgrade(checkpoint, source)
    return checkpoint


def _locate(source: Source) -> Path | IO[bytes]:
    if path := local_path(source):
        if not path.is_file():
            raise UsageError(
                f"There is no checkpoint at {source}. Give a run folder or a .ckpt file."
            )
        return path
    if not isinstance(source, str | Path):
        return source
    import fsspec  # only a URL needs it

    try:
        storage, name = fsspec.url_to_fs(str(source))
        return io.BytesIO(storage.cat_file(name))
    except Exception as error:  # each kind of storage has errors of its own
        raise UsageError(
            f"Cannot fetch {source}: {error!r}. Check the address, or give a local copy."
        ) from error


@contextmanager
def loading_weights_of(source: object) -> Iterator[None]:
    """Within this, weights that do not fit their model are refused by the checkpoint's name."""
    try:
        yield
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:400]
        raise UsageError(
            f"The weights in {source} do not fit the model: {cause} "
            "Use the code and the encoder that it was trained with, or pass strict=False."
        ) from error


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write it whole, or not at all."""
    with atomic(path) as partial:
        try:
            torch.save(checkpoint, partial)
        except RuntimeError as error:  # how torch reports a failed write
            raise OSError(str(error)) from error
