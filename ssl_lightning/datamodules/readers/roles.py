"""Which column of a table is the input, the target, the id, the group or the paraphrase."""

from collections.abc import Mapping

import pandas as pd

from ssl_lightning.datamodules.readers.grids import Table
from ssl_lightning.datamodules.readers.labels import name_key
from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.datamodules.readers.table_inputs import FILE_COLUMNS
from ssl_lightning.errors import UsageError, option

ROLES = ("input", "target", "id", "group", "paraphrase")
USUAL_NAMES = {
    "input": ("text", "sentence", "content", "review", "message", "tweet", "input", *FILE_COLUMNS),
    "target": ("label", "labels", "class", "target", "category"),
}


class MissingColumnError(UsageError):
    """A table has no column, or several, for one of the roles."""


def expected_names(requested: Mapping[str, str]) -> list[str]:
    """The names by which a table's header is known: those of the user, and the usual ones."""
    usual = [name for role in USUAL_NAMES if role not in requested for name in USUAL_NAMES[role]]
    return [*requested.values(), *usual]


def choose_columns(table: Table, requested: Mapping[str, str], labeled: bool) -> dict[str, str]:
    """The column for each role: the one that the user named, or the only one with a usual name."""
    if not len(table.frame):
        raise UsageError(
            f"{table.path}: has no data rows. It needs a header and one row for each example."
        )
    chosen: dict[str, str] = {}
    for role in ROLES:
        if role == "target" and not labeled:
            continue
        embedded = list(table.embedded) if role == "input" else []
        columns = [*table.frame.columns, *embedded]
        if role in requested:
            matches = matching(columns, requested[role])
            if not matches and not labeled and role in ("group", "paraphrase"):
                continue  # a separate pool need not have all the columns of the labeled table
            fault = f"has {'more than one' if matches else 'no'} column {requested[role]!r}"
        elif role in USUAL_NAMES:
            claimed = {name_key(name) for other, name in requested.items() if other != "id"}
            usual = set(USUAL_NAMES[role]) - claimed
            matches = embedded or [column for column in columns if name_key(column) in usual]
            fault = f"it is unclear which column is the {role}"
        else:
            continue
        if len(matches) != 1:
            raise MissingColumnError(
                f"{table.path}: {fault}. Its columns are {column_names(table)}. Name one with "
                f"{option(f'data.{role}')}, or add a header row if these are not column names."
                + ("" if matches or role in requested else _hint(table, role))
            )
        chosen[role] = matches[0]
    if chosen["input"] == chosen.get("target"):
        raise UsageError(
            f"{table.path}: {option('data.input')} and {option('data.target')} name the same "
            "column. Change one."
        )
    return chosen


def has_target(table: Table, requested: Mapping[str, str]) -> bool:
    """Whether the table has the requested column of labels, or else one with a usual name."""
    names = [requested["target"]] if "target" in requested else USUAL_NAMES["target"]
    return any(matching(list(table.frame.columns), name) for name in names)


def matching(columns: list[str], name: str) -> list[str]:
    """The column with this name; if there is none, those that differ only in case or spaces."""
    if name in columns:
        return [name]
    return [column for column in columns if name_key(column) == name_key(name)]


def column_names(table: Table) -> str:
    """The table's columns, for a message."""
    names = [repr(name[:40]) for name in (*table.embedded, *table.frame.columns)]
    return name_some(names, limit=30)


def _hint(table: Table, role: str) -> str:
    """What else to do, where no column could have the ``role``."""
    num_columns = len(table.frame.columns)
    if role == "target" and num_columns == 1:
        return f" To fit without any label, list the classes in {option('data.classes')}."
    first_row = pd.to_numeric(table.frame.iloc[0], errors="coerce")
    if role == "input" and first_row.count() >= max(2, num_columns - 1):
        return " For numeric features, give fit a data frame in Python."
    return ""
