"""Named columns: data frames, Arrow tables, Hugging Face data sets, and dicts or lists of dicts."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ssl_lightning.datamodules.python_data.items import is_media_cell
from ssl_lightning.datamodules.readers.labels import name_key
from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.datamodules.readers.roles import USUAL_NAMES
from ssl_lightning.errors import UsageError

_FEATURES = "features"  # the key under which a run records its numeric columns


@dataclass
class Table:
    """A data frame, and what a Hugging Face data set says about its columns."""

    frame: pd.DataFrame
    class_names: dict[Hashable, list[str]] = field(default_factory=dict)
    media: list[Hashable] = field(default_factory=list)

    def find(self, name: Hashable) -> list[Hashable]:
        """The columns with this name; if there is none, those that differ only in case."""
        columns = [*self.frame.columns]
        exact = [column for column in columns if str(column) == str(name)]
        return exact or [c for c in columns if name_key(str(c)) == name_key(str(name))]

    def labels(self, column: Hashable) -> list[Any]:
        """The cells of ``column``, with class names in the place of a ``ClassLabel``'s ids."""
        cells = self.frame[column].tolist()
        if column not in self.class_names:
            return cells
        names = dict(enumerate(self.class_names[column]))
        return [names.get(cell) for cell in cells]

    def has_numbers_in(self, column: Hashable) -> bool:
        """Whether ``column`` has a numeric type."""
        return pd.api.types.is_numeric_dtype(self.frame[column])


def as_table(source: Any) -> Table | None:
    """``source`` as a table, if it has named columns."""
    if isinstance(source, Table):
        return source
    if isinstance(source, pd.DataFrame):
        return Table(source)
    if isinstance(source, pa.Table):
        return Table(source.to_pandas())
    if hasattr(source, "column_names") and hasattr(source, "features"):
        return _from_hub(source)
    if type(source).__name__ == "LazyFrame":
        raise UsageError("A LazyFrame is a query, and has no rows yet. Pass its .collect().")
    if hasattr(source, "columns") and hasattr(source, "to_pandas"):  # Polars
        return Table(source.to_pandas())
    if isinstance(source, Mapping) and not is_media_cell(source):
        return Table(_from_columns(source))
    if isinstance(source, list | tuple) and source and all(map(_is_record, source)):
        return Table(pd.DataFrame([*source]))
    return None


def hub_audio_column(source: Any) -> Table | None:
    """``dataset["audio"]`` as a table of its files, which spares it the decoder of ``datasets``."""
    if type(getattr(source, "features", None)).__name__ != "Audio":
        return None
    return _from_hub(source.source.select_columns(source.column_name))


def _from_hub(dataset: Any) -> Table:
    """Told by its attributes, so that ``datasets`` is no dependency."""
    is_stored = hasattr(dataset, "format") and dataset.format["type"] != "custom"
    if is_stored:  # as Arrow, its images and recordings are still the files that they were
        table = Table(dataset.with_format("arrow")[:].to_pandas())
    else:  # streamed, or with a transform of the user's
        records = [*dataset]
        table = Table(pd.DataFrame(records))
    frame = table.frame
    for column, feature in (dataset.features or {}).items():
        kind = type(feature).__name__
        if kind == "ClassLabel" and column in frame and table.has_numbers_in(column):
            table.class_names[column] = feature.names
        elif kind in ("Image", "Audio") and column in frame:
            table.media.append(column)
    return table


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    if any(
        hasattr(cells, "columns") or hasattr(cells, "column_names") for cells in columns.values()
    ):
        raise UsageError(
            f"This {type(columns).__name__} holds several tables ({name_some([*columns])}). "
            f"Pass one of them, as in data[{next(iter(columns))!r}]."
        )
    are_lists = all(_is_column(cells) for cells in columns.values())
    if not are_lists:
        return pd.DataFrame([columns])
    if len({len(cells) for cells in columns.values()}) > 1:
        raise UsageError("The columns differ in length. Give each one cell for every row.")
    return pd.DataFrame({name: pd.Series([*cells]) for name, cells in columns.items()})


def _is_column(cells: object) -> bool:
    return isinstance(cells, list | tuple) or getattr(cells, "ndim", 0) > 0


def _is_record(row: object) -> bool:
    return isinstance(row, Mapping) and not is_media_cell(row)


@dataclass
class Columns:
    """Which columns play which role. What the user leaves open, the first table settles.

    Args:
        inputs: One column of texts, paths, images, recordings or arrays; or several of numbers.
        target: The column of labels.
        id: The column of unique ids.
        group: The column whose values keep rows on one side of a split.
        needs_target: If false, a table may have no column of labels.
    """

    inputs: Sequence[Hashable] | None = None
    target: Hashable | None = None
    id: Hashable | None = None
    group: Hashable | None = None
    are_features: bool = False
    needs_target: bool = True

    def recorded(self) -> dict[str, str]:
        """As a run keeps them, by option."""
        named = {"target": self.target, "id": self.id, "group": self.group}
        options = {role: str(column) for role, column in named.items() if column is not None}
        if self.inputs and self.are_features:
            options[_FEATURES] = json.dumps([str(column) for column in self.inputs])
        elif self.inputs:
            options["input"] = str(self.inputs[0])
        return options

    @classmethod
    def for_new_rows(cls, recorded: Mapping[str, str], table: Table) -> "Columns":
        """The columns of training, as far as ``table`` has them. It must have all features."""
        found = {role: name for role, name in recorded.items() if table.find(name)}
        columns = cls(target=found.get("target"), id=found.get("id"), group=found.get("group"))
        if _FEATURES in recorded:
            columns.inputs = json.loads(recorded[_FEATURES])
        elif "input" in found:
            columns.inputs = [found["input"]]
        return columns

    def settle_target(self, name: str, table: Table) -> bool:
        """Find the labels in ``table``, and a column called ``id``. False if it has no labels."""
        if self.target is None:
            usual = _usual(table, "target") or [*table.class_names]
            if len(usual) > 1 or (not usual and self.needs_target):
                pair = "targets" if name == "inputs" else f"{name}=(inputs, targets)"
                raise UsageError(
                    f"It is unclear which column of {name} holds the labels. Its columns are "
                    f"{name_some([*table.frame.columns])}. Name one with target=, or pass {pair}."
                )
            self.target = usual[0] if usual else None
        ids = table.find("id")
        if self.id is None and len(ids) == 1 and ids[0] not in (self.inputs or ()):
            self.id = ids[0]
        return self.target is not None

    def read_inputs(self, name: str, table: Table) -> np.ndarray | list[Any]:
        """The ``(N, D)`` features of ``table``, or the cells of its one column of inputs."""
        if table.frame.columns.has_duplicates:
            repeated = table.frame.columns[table.frame.columns.duplicated()]
            raise UsageError(f"{name} has two columns {repeated[0]!r}. Rename or drop one.")
        if self.inputs is None:
            self.inputs = self._choose_inputs(name, table)
        columns = [self.column(name, table, wanted) for wanted in self.inputs]
        others = [column for column in columns if not table.has_numbers_in(column)]
        self.are_features = not others
        if self.are_features:
            return table.frame[columns].to_numpy(np.float32, na_value=np.nan)
        if len(columns) > 1:
            raise _not_numbers(name, others)
        return table.frame[columns[0]].tolist()

    def column(self, name: str, table: Table, wanted: Hashable) -> Hashable:
        """The one column of ``table`` that is called ``wanted``."""
        if wanted in table.frame.columns:
            return wanted
        matches = table.find(wanted)
        if len(matches) != 1:
            raise UsageError(
                f"{name} has no column {wanted!r}, but {name_some([*table.frame.columns])}. "
                "Check the name, and give all tables the same columns."
            )
        return matches[0]

    def _choose_inputs(self, name: str, table: Table) -> list[Hashable]:
        roles = [role for role in (self.target, self.id, self.group) if role is not None]
        taken = {column for role in roles for column in table.find(role)}
        free = [column for column in table.frame.columns if column not in taken]
        others = [column for column in free if not table.has_numbers_in(column)]
        if not free:
            raise UsageError(f"{name} has no column of inputs. Add one.")
        if not others or len(free) == 1:
            return free
        candidates = table.media or [c for c in _usual(table, "input") if c in others]
        if not candidates:
            passed_over = {*_usual(table, "target"), *table.find("id"), *table.class_names}
            candidates = [column for column in free if column not in passed_over]
        if len(candidates) != 1:
            raise _not_numbers(name, others)
        return candidates


def _usual(table: Table, role: str) -> list[Hashable]:
    return [c for c in table.frame.columns if name_key(str(c)) in USUAL_NAMES[role]]


def _not_numbers(name: str, columns: list[Hashable]) -> UsageError:
    return UsageError(
        f"{name} is a table whose columns {name_some(columns)} are not numbers. Name its one "
        f"column of texts, paths or media, as in input={columns[0]!r}, or give only numeric "
        "features."
    )
