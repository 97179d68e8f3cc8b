"""The Trainer that ``fit``, ``test`` and ``validate`` use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer
from lightning.pytorch.plugins.io import CheckpointIO, TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ssl_lightning.callbacks import StepProgressBar
from ssl_lightning.errors import UsageError, option
from ssl_lightning.runs.settings import TRAINER_DEFAULTS
from ssl_lightning.runtime import devices
from ssl_lightning.runtime.checkpoint import read_checkpoint, write_checkpoint
from ssl_lightning.runtime.files import is_url


class SafeCheckpointIO(TorchCheckpointIO):
    """Keeps the previous file until the new one is whole, and refuses a damaged one by name."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if is_url(path):
            super().save_checkpoint(checkpoint, path, storage_options)
        else:
            write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


def new_trainer(
    options: Mapping[str, Any], callbacks: Sequence[Callback], folder: Path | None
) -> Trainer:
    """A Trainer on one device that writes nothing by itself, unless ``options`` say otherwise.

    Args:
        options: The Trainer's arguments, except ``callbacks``.
        callbacks: In the order in which they run.
        folder: For the files of loggers and of ``ModelCheckpoint``, if they name no other.
    """
    options = TRAINER_DEFAULTS | dict(options)
    _check_max_time(options.get("max_time"))
    callbacks = [*callbacks]
    if options.get("enable_progress_bar") is not False and not _has(callbacks, ProgressBar):
        callbacks.insert(0, StepProgressBar())
    options["plugins"] = as_list(options.get("plugins"))
    if not _has(options["plugins"], CheckpointIO):
        options["plugins"].append(SafeCheckpointIO())
    if options.get("accelerator", "auto") == "auto":
        options["accelerator"] = devices.best_device().type
    if not options.get("enable_checkpointing"):
        options["enable_checkpointing"] = _has(callbacks, Checkpoint)
    options["default_root_dir"] = options.get("default_root_dir") or folder
    try:
        return Trainer(callbacks=callbacks, **options)
    except (MisconfigurationException, ValueError) as error:
        raise UsageError(str(error)) from error


def as_list(value: Any) -> list[Any]:
    """The objects in an option that takes one, a list, or a switch."""
    if isinstance(value, list | tuple):
        return [*value]
    return [] if value is None or isinstance(value, bool) else [value]


def _has(items: list[Any], kind: type) -> bool:
    return any(isinstance(item, kind) for item in items)


def _check_max_time(time: Any) -> None:
    try:
        Timer(time)
    except (MisconfigurationException, TypeError) as error:
        raise UsageError(
            f"{option('trainer.max_time')} is {time}, but must be days, hours, minutes and "
            "seconds as DD:HH:MM:SS, such as 00:00:30:00 for half an hour."
        ) from error
