"""Arrays, lists, tables and Datasets as rows of an input and a target."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Number
from pathlib import PurePath
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from ssl_lightning.datamodules.python_data.items import (
    Item,
    as_item,
    dense,
    is_media_cell,
    waveform_and_rate,
)
from ssl_lightning.datamodules.python_data.tables import Columns, Table, as_table, hub_audio_column
from ssl_lightning.datamodules.python_data.targets import check_alignment, list_targets
from ssl_lightning.datamodules.readers.labels import plain_ids
from ssl_lightning.datamodules.readers.pixels import upright
from ssl_lightning.errors import UsageError


@dataclass
class Rows:
    """The rows of one argument. Only a table has ids, groups and declared classes.

    An array of numbers stays one array: a million rows would take seconds to part and to join.
    """

    items: list[Item] | np.ndarray
    targets: list[Any]
    ids: list[str] | None = None
    groups: list[str | None] | None = None
    classes: list[str] = field(default_factory=list)
    index: list[int | str] = field(default_factory=list)


@dataclass
class RowReader:
    """Reads the arguments of one DataModule, or the inputs of one prediction.

    Args:
        columns: The roles of a table's columns. All tables are read by the same.
        is_regression: Whether targets are values.
        takes_audio: Whether a row ``(array, 16000)`` without a label is a clip and its rate.
        sample_rate: That of all waveforms that come without one.
        turns_photos: Whether PIL images are turned upright, as their files would be.
    """

    columns: Columns = field(default_factory=Columns)
    is_regression: bool = False
    takes_audio: bool = False
    sample_rate: int | None = None
    turns_photos: bool = True

    def read(self, name: str, source: Any, labeled: bool = True) -> Rows:
        """The rows of the argument ``name``, with their own targets if they are ``labeled``."""
        rows, table = self._list(name, source)
        if table is not None:
            return self._read_table(name, table, labeled)
        if _is_batch(rows):
            return Rows(self._items(name, rows), [None] * len(rows))
        rows = [*rows]
        if not labeled and self.takes_audio and all(map(waveform_and_rate, rows)):
            return Rows(self._items(name, rows), [None] * len(rows))
        pairs = [_split(row) for row in rows]
        targets = [target if labeled else None for _, target in pairs]
        return Rows(self._items(name, [value for value, _ in pairs]), targets)

    def read_inputs(self, name: str, source: Any) -> Rows:
        """The rows of ``source``, which are inputs alone unless it is a table or a Dataset."""
        values, table = self._list(name, source)
        if table is not None:
            return self._read_table(name, table, labeled=False)
        if isinstance(source, Dataset):
            return self.read(name, values, labeled=False)
        items = self._items(name, values)
        return Rows(items, [None] * len(items))

    def read_with(self, name: str, inputs: Any, targets: Any) -> Rows:
        """The rows of ``inputs``, with ``targets`` in the place of any of their own."""
        check_alignment(name, inputs, targets)
        if isinstance(targets, str) and (table := as_table(inputs)):
            self.columns.target = targets
            return self._read_table(name, table, labeled=True)
        rows = self.read_inputs(name, inputs)
        self._refuse_targets_among_inputs(name, inputs, targets)
        rows.targets = list_targets(name, targets, self.is_regression)
        if len(rows.items) != len(rows.targets):
            raise UsageError(
                f"{name} has {len(rows.items)} inputs but {len(rows.targets)} targets. "
                "Give one target for each."
            )
        return rows

    def _list(self, name: str, source: Any) -> tuple[Iterable[Any], Table | None]:
        """The rows of ``source``, or else its table."""
        if isinstance(source, str | bytes | PurePath):
            raise UsageError(
                f"{name} is a single text or path. For a folder or a table, use SourceDataModule."
            )
        if isinstance(source, set | frozenset):
            raise UsageError(f"{name} is a set, whose rows have no order. Pass a list.")
        if isinstance(source, DataLoader):
            raise UsageError(f"{name} is a DataLoader, whose items are batches. Pass its .dataset.")
        if table := hub_audio_column(source):
            return table.frame.iloc[:, 0].tolist(), None
        if table := as_table(source):
            return (), table
        source = dense(source, name)
        if _is_batch(source):
            return np.asarray(source), None
        if _is_column_of_objects(source):
            return source[:, 0].tolist(), None
        if isinstance(source, Dataset) and not hasattr(source, "__iter__"):
            source = [source[index] for index in range(len(source))]  # type: ignore[arg-type]
        try:
            rows = iter(source)
        except TypeError:
            raise UsageError(
                f"{name} is a {type(source).__name__}. Give an array, a list, a table or a Dataset."
            ) from None
        listed = [*rows]
        return listed, as_table(listed)

    def _read_table(self, name: str, table: Table, labeled: bool) -> Rows:
        columns = self.columns
        labeled = labeled and columns.settle_target(name, table)
        items = self._items(name, columns.read_inputs(name, table))
        rows = Rows(items, [None] * len(items))
        if labeled:
            target = columns.column(name, table, columns.target)
            if any(target in table.find(column) for column in columns.inputs or ()):
                raise UsageError("input and target name the same column. Change one.")
            rows.targets = table.labels(target)
            rows.classes = table.class_names.get(target, [])

        def cells(role: Any) -> list[str] | None:
            is_optional = name != "inputs"  # a separate pool need not have every column
            if role is None or (is_optional and not table.find(role)):
                return None
            values = table.frame[columns.column(name, table, role)].tolist()
            return plain_ids(["" if pd.isna(value) else str(value) for value in values])

        rows.ids = cells(columns.id)
        if groups := cells(columns.group):
            rows.groups = [group or None for group in groups]
        return rows

    def _refuse_targets_among_inputs(self, name: str, inputs: object, targets: object) -> None:
        if not isinstance(inputs, pd.DataFrame) or not isinstance(targets, pd.Series):
            return
        if targets.name in (self.columns.inputs or ()) and targets.equals(inputs.get(targets.name)):
            raise UsageError(
                f"{name} holds the targets too. Pass frame.drop(columns={targets.name!r})."
            )

    def _items(self, name: str, values: Iterable[Any]) -> list[Item] | np.ndarray:
        if _is_batch(values) and not self.sample_rate:
            return values
        items = []
        for index, value in enumerate(values):
            if self.turns_photos and isinstance(value, Image.Image):
                value = upright(value)
            try:
                item = as_item(value)
            except UsageError as error:
                raise UsageError(f"Row {index} of {name}: {error}") from None
            except (ValueError, TypeError):
                raise UsageError(
                    f"Row {index} of {name} is {str(value)[:60]}, which is no text, image, "
                    "recording or array of numbers. Fill it in or remove it."
                ) from None
            except OSError as error:  # Pillow reads a file only now
                raise UsageError(
                    f"Row {index} of {name} is an image that cannot be read ({error}). "
                    "Repair or remove it."
                ) from error
            if self.sample_rate and isinstance(item, np.ndarray) and item.ndim:
                item = as_item({"array": item, "sampling_rate": self.sample_rate})
            items.append(item)
        return items


def index_of(source: object, count: int) -> list[int | str]:
    """The index of a pandas object, in types that a run can keep; or else ``count`` positions."""
    if not isinstance(source, pd.DataFrame | pd.Series):
        return [*range(count)]
    return [label if type(label) is int else str(label) for label in source.index.tolist()]


def is_pair(name: str, source: object) -> bool:
    """Whether this is ``(inputs, targets)``, rather than two rows."""
    if not isinstance(source, tuple) or len(source) != 2:
        return False
    if name == "inputs":  # two rows are too few to learn from
        return True
    first = source[0]
    if isinstance(first, Mapping):
        return not is_media_cell(first)
    return not isinstance(first, str | bytes | PurePath | Image.Image | tuple)


def _is_batch(source: object) -> TypeGuard[np.ndarray]:
    """Whether this is a plain array of numbers, with rows that are arrays too."""
    if type(source) not in (np.ndarray, np.memmap):
        return False
    array = np.asarray(source)
    return array.dtype.kind in "biuf" and array.ndim > 1 and len(array) > 0


def _is_column_of_objects(source: object) -> bool:
    """Whether this is an ``(N, 1)`` array of texts or paths, as a ColumnTransformer gives."""
    if not isinstance(source, np.ndarray) or source.shape[1:] != (1,) or not len(source):
        return False
    return source.dtype.kind in "OU" and not isinstance(source[0, 0], Number)


def _split(row: Any) -> tuple[Any, Any]:
    """A row's input and its target, if any. A list of numbers, or of equal arrays, is all input."""
    if not isinstance(row, tuple | list) or not row or isinstance(row[0], Number):
        return row, None
    may_be_channels = isinstance(row, list) and (len(row) > 1 or isinstance(row[0], list))
    if may_be_channels and all(_is_like(part, row[0]) for part in row):
        return row, None
    return row[0], row[1] if len(row) > 1 else None


def _is_like(part: Any, first: Any) -> bool:
    are_arrays = all(isinstance(x, list) or getattr(x, "ndim", 0) > 0 for x in (part, first))
    return are_arrays and len(part) == len(first)
