"""Reading and writing checkpoint files."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ssl_lightning.errors import UsageError
from ssl_lightning.files import atomic

KEY = "ssl_lightning"
FORMAT = 1


def check_format(checkpoint: dict[str, Any], name: object = "The checkpoint") -> None:
    found = checkpoint.get(KEY, {}).get("format") if isinstance(checkpoint, dict) else None
    if found is None:
        raise UsageError(f"{name} was not written by ssl-lightning. Give a run's best.ckpt or last.ckpt.")
    if found > FORMAT:
        raise UsageError(f"{name} has format {found}, and this version reads up to {FORMAT}. Upgrade ssl-lightning.")


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load weights-only onto the CPU, after checking the sums that ``torch.load`` ignores."""
    if not Path(path).is_file():
        raise UsageError(f"There is no checkpoint at {path}. Give a run folder or a .ckpt file.")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum does not match")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError) as error:
        raise UsageError(
            f"The checkpoint {path} is damaged ({str(error).splitlines()[0]}). "
            "Restore it from a copy, or start again in a new --out folder."
        ) from error
    check_format(checkpoint, path)
    return checkpoint


class SafeCheckpointIO(TorchCheckpointIO):
    """Keeps the previous file until the new one is whole, and refuses a damaged one by name."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as partial:
            try:
                torch.save(checkpoint, partial)
            except RuntimeError as error:  # how torch reports a failed write
                raise OSError(str(error)) from error

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)
