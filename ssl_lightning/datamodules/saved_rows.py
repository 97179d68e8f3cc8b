"""Rows that a program held in memory, kept in its run folder so that the commands find them."""

import dataclasses
import json
import pickle
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.datamodules.own import OwnDataModule, OwnDataOptions
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.readers.rules import Missing, marks_of
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.errors import UsageError
from ssl_lightning.runtime.checkpoint import plain, write_checkpoint

# A weights-only load unpickles in Python, an item at a time. These go into one JSON text instead.
_LISTS = ("ids", "labels", "parts", "groups", "paraphrases", "guessed", "index")


class SavedRows(OwnDataModule):
    """The rows that :func:`save_rows` wrote.

    Args:
        source: A run's ``rows.pt``.
        missing: The marks that meant unlabeled, which an audit may not use as labels.
    """

    def __init__(
        self, source: str | Path, missing: Missing = None, **options: Unpack[OwnDataOptions]
    ) -> None:
        super().__init__(**options)
        self.source = source
        self.missing = marks_of(missing)

    def read(self) -> Listing:
        try:
            saved = torch.load(self.source, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise UsageError(
                f"Cannot read the run's rows from {self.source}. Restore the file from a copy. "
                "A DatasetDataModule keeps none: repeat its fit in Python to get its Run."
            ) from error
        self.named_classes = tuple(saved["classes"] or ())
        self.origins = {row: Origin(origin) for row, origin in saved["origins"].items()}
        fields = saved["listing"]
        if "lists" in saved:
            fields |= json.loads(saved["lists"].numpy().tobytes())
        fields["inputs"] = _as_arrays(fields["inputs"])
        if fields["columns"] is not None:
            fields["columns"] = pd.DataFrame(fields["columns"])
        return Listing(**fields)


def save_rows(data: SSLDataModule, path: Path) -> None:
    """Write the rows that ``data`` has listed, as values that a weights-only load accepts."""
    listing = data.listing
    fields = {field.name: getattr(listing, field.name) for field in dataclasses.fields(listing)}
    names = (*_LISTS, "inputs") if listing.modality == "text" else _LISTS
    lists = json.dumps({name: fields.pop(name) for name in names}, default=plain)
    if "inputs" in fields:
        fields["inputs"] = _as_tensors(listing.inputs)
    fields["columns"] = None if listing.columns is None else listing.columns.to_dict("list")
    fields["notes"] = []  # they have been shown
    origins = {row: int(origin) for row, origin in data.origins.items()}
    saved = plain({"listing": fields, "classes": data.classes, "origins": origins})
    saved["lists"] = torch.frombuffer(bytearray(lists, "ascii"), dtype=torch.uint8)
    write_checkpoint(saved, path)


def _as_tensors(inputs: Any) -> Any:
    if isinstance(inputs, np.ndarray):
        return torch.from_numpy(np.require(inputs, requirements=["C", "W"]))
    return [_as_tensors(item) for item in inputs] if isinstance(inputs, list) else inputs


def _as_arrays(inputs: Any) -> Any:
    if isinstance(inputs, torch.Tensor):
        return inputs.numpy()
    return [_as_arrays(item) for item in inputs] if isinstance(inputs, list) else inputs
