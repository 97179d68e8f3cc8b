"""Targets from Python, as the cells that a table of labels would hold."""

import math
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from ssl_lightning.datamodules.python_data.items import dense
from ssl_lightning.datamodules.readers.listing import valid_text
from ssl_lightning.errors import UsageError

_PLAIN_TYPES = {str, int, float, type(None)}


def list_targets(name: str, targets: Any, is_regression: bool) -> list[Any]:
    """One target for each row. A one-hot data frame gives the names of its columns."""
    if isinstance(targets, pd.DataFrame):
        rows = targets.to_numpy(object).tolist()
        if targets.shape[1] == 1 or is_regression:
            return rows
        positions = [_hot_position(name, row) for row in rows]
        return [None if position is None else targets.columns[position] for position in positions]
    if isinstance(targets, str | Mapping | set) or not hasattr(targets, "__iter__"):
        raise UsageError(
            f"The targets of {name} are a {type(targets).__name__}. "
            "Give a list with one for each row."
        )
    targets = dense(targets, name)
    if isinstance(targets, np.ndarray) and (targets.ndim > 1 or targets.dtype.kind in "biuf"):
        return targets.tolist()
    return [*targets]


def as_cells(name: str, targets: list[Any], is_regression: bool) -> list[str | None]:
    """Class ids, names, one-hot rows or values as text; None for a row without a label."""
    if not is_regression and set(map(type, targets)) <= _PLAIN_TYPES:  # few of them are distinct
        cell_of = {target: _cell(name, target, is_regression) for target in dict.fromkeys(targets)}
        return [cell_of[target] for target in targets]
    values = [_python_value(target) for target in targets]
    widths = {len(value) for value in values if isinstance(value, list | tuple)}
    is_one_hot = max(widths, default=0) > 1
    if is_one_hot and (is_regression or len(widths) > 1):
        raise _several_targets(name)

    def single(value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return value
        return _hot_position(name, value) if is_one_hot else next(iter(value), None)

    return [_cell(name, single(value), is_regression) for value in values]


def check_alignment(name: str, inputs: object, targets: object) -> None:
    """Refuse pandas objects whose rows may be mismatched."""
    indexed = pd.DataFrame | pd.Series
    if not isinstance(inputs, indexed) or not isinstance(targets, indexed):
        return
    if not inputs.index.equals(targets.index) and {*inputs.index} == {*targets.index}:
        raise UsageError(
            f"{name} and its targets have the same index in another order. Pass "
            "targets.loc[inputs.index] to match them by index, or targets.to_numpy() to match "
            "them by position."
        )


def _cell(name: str, value: Any, is_regression: bool) -> str | None:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return valid_text(value) or None
    if isinstance(value, float) and math.isnan(value):  # a shortcut: each NaN is distinct
        return None
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    if not isinstance(value, Number | np.bool_):
        raise UsageError(
            f"{name} has a {type(value).__name__} as a target. Give a class id, a name or a number."
        )
    number: Any = value
    if is_regression:
        return str(float(number))
    if not float(number).is_integer():
        raise UsageError(
            f'The target {value} is not a class id. For values, pass task="regression".'
        )
    return None if number == -1 else str(int(number))


def _python_value(target: Any) -> Any:
    if hasattr(target, "as_py"):  # Arrow's scalars
        return target.as_py()
    return target.tolist() if hasattr(target, "tolist") else target


def _hot_position(name: str, row: Sequence[Any]) -> int | None:
    """The class of a one-hot row. One that is all 0, NaN or -1 has none."""
    hot = [place for place, value in enumerate(row) if not pd.isna(value) and value not in (0, -1)]
    if len(hot) > 1 or (hot and row[hot[0]] != 1):
        raise _several_targets(name)
    return hot[0] if hot else None


def _several_targets(name: str) -> UsageError:
    return UsageError(
        f"{name} has rows with several targets, and they are not one-hot classes. Give one class "
        "or value for each row; for probabilities, that is targets.argmax(1)."
    )
