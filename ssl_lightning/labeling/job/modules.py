"""The DataModule behind a job's data. It brings in Lightning, so most calls do without it."""

import os
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.datamodules.source import SourceDataModule
from ssl_lightning.datamodules.tensors import TensorDataModule
from ssl_lightning.errors import UsageError, option
from ssl_lightning.labeling.job.journal import Json
from ssl_lightning.runtime.arguments import arguments_of, defaults_of

PATH_OPTIONS = ("source", "unlabeled", "labels")


def open_module(
    data: object, options: Mapping[str, object], remembered: Mapping[str, Json] | None
) -> tuple[SSLDataModule, dict[str, Json]]:
    """The DataModule for a call's ``data`` and ``options``, and what the job is to remember.

    The arguments are those of :class:`JobData`.
    """
    if type(data) is SourceDataModule:
        data, options = None, arguments_of(data) | dict(options)
    if isinstance(data, SSLDataModule):
        if options:
            raise UsageError(f"Give {', '.join(options)} to the DataModule itself.")
        return data, {}
    if isinstance(data, str | os.PathLike):
        data, options = None, {**options, "source": data}
    if data is not None:
        return _build(TensorDataModule, {"inputs": data, **options}), {}

    earlier = dict(remembered or {})
    given = {name: _plain(name, value) for name, value in options.items()}
    if given.get("labels"):
        files = [*_as_list(earlier.get("labels")), *_as_list(given["labels"])]
        given["labels"] = [*dict.fromkeys(map(str, files))]
    settings = earlier | given
    if not settings.get("source"):
        if remembered is not None:
            raise UsageError("This job was made from data in memory. Pass that data again.")
        raise UsageError(f"A new job needs data. Pass {option('data.source')}.")
    return _build(SourceDataModule, settings), settings


def _build(kind: type[SSLDataModule], options: Mapping[str, object]) -> SSLDataModule:
    known = [*defaults_of(kind)]
    for name in sorted(options.keys() - set(known)):
        near = get_close_matches(name, known, n=1)
        hint = f" Did you mean {option(f'data.{near[0]}')}?" if near else ""
        raise UsageError(f"{option(f'data.{name}')} is no option of a job or its data.{hint}")
    return kind(**options)  # type: ignore[arg-type]


def _as_list(value: Json) -> list[Json]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _plain(name: str, value: object) -> Json:
    """As JSON holds it, with paths that mean the same from any working directory."""
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(name, item) for item in value]
    if name in PATH_OPTIONS and isinstance(value, str | os.PathLike) and str(value).strip():
        return str(Path(value).expanduser().absolute())
    if isinstance(value, np.generic):
        return _plain(name, value.item())
    if value is None or isinstance(value, str | int | float):
        return value
    raise UsageError(f"A job cannot remember {option(f'data.{name}', value)}. Leave it out.")
