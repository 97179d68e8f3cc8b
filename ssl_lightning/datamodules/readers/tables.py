"""Tables with one sample a row, as listings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from ssl_lightning.datamodules.readers.cells import load_table
from ssl_lightning.datamodules.readers.grids import Table
from ssl_lightning.datamodules.readers.guesses import (
    guessed_targets,
    notes_on_guesses,
    rejected_guesses,
)
from ssl_lightning.datamodules.readers.labels import (
    name_key,
    plain_ids,
    refuse_grouping_points,
    without_zero_fraction,
)
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.datamodules.readers.roles import (
    choose_columns,
    column_names,
    expected_names,
    has_target,
    matching,
)
from ssl_lightning.datamodules.readers.rules import DEFAULT_RULES, Rules
from ssl_lightning.datamodules.readers.spreadsheet import unescape
from ssl_lightning.datamodules.readers.table_inputs import read_inputs, refuse_numbers
from ssl_lightning.errors import UsageError, option

_TOTALS = {
    *("total", "totals", "grand total", "sum", "average", "mean"),
    *("summe", "gesamt", "gesamtergebnis", "mittelwert", "totale", "totaal", "moyenne"),
}


def read_table(
    path: str | Path, required: Sequence[str], values: str | None = None
) -> pd.DataFrame:
    """A table's cells as text; ``""`` where they are empty.

    Args:
        path: The file.
        required: Columns that it must have, in any letter case. They get these very names.
        values: The one among them that holds regression targets.
    """
    table = load_table(Path(path).expanduser(), required)
    renames = {}
    for name in required:
        matches = matching(list(table.frame.columns), name)
        if len(matches) != 1:
            raise UsageError(
                f"{path}: needs one column named {name!r}, but its columns are "
                f"{column_names(table)}. Put a header with {', '.join(required)} in the first row."
            )
        renames[matches[0]] = name
    frame = table.frame.rename(columns=renames).reset_index(drop=True)
    if values is not None:
        refuse_grouping_points(frame[values].tolist(), table.separator, path)
    return frame


def list_rows(
    path: Path,
    requested: Mapping[str, str],
    labeled: bool,
    first_id: int = 0,
    rules: Rules = DEFAULT_RULES,
    may_lack_target: bool = False,
) -> Listing:
    """List a table's rows, with the cells of its labels as they are.

    Args:
        path: The file.
        requested: For some of ``roles.ROLES``, the column that the user named.
        labeled: Whether to look for a column of labels.
        first_id: The id of the first row, if ids are row numbers.
        rules: How labels are read.
        may_lack_target: Without a column of labels, list the rows as unlabeled.
    """
    table = load_table(path, expected_names(requested))
    if may_lack_target and not has_target(table, requested):
        labeled = False
    elif labeled and not rules.needs_labels and "target" not in requested:
        labeled = has_target(table, requested)
        if not labeled and len(table.frame.columns) > 1:
            table.notes.append(
                f"{path.name}: found no labels. If it has some, name their column with "
                f"{option('data.target')}."
            )
    columns = choose_columns(table, requested, labeled)
    may_be_ours = _looks_like_our_output(table)
    if may_be_ours:
        _unescape(table, {columns["input"], columns.get("id", "id")})

    listing = list_cells(table, columns, first_id)
    if may_be_ours:
        target = columns.get("target", "")
        listing.labels, listing.guessed = _sort_out_guesses(table, target, listing.labels)
    if "id" in columns:
        listing.ids = plain_ids(listing.ids)
    if listing.groups:
        listing.groups = [group and without_zero_fraction(group) for group in listing.groups]
    if rules.regression and "target" in columns:
        refuse_grouping_points(table.frame[columns["target"]].tolist(), table.separator, path)
    if labeled and listing.modality == "text":
        refuse_numbers(path, columns["input"], listing.inputs)
    if rules.conventions.checks_totals:
        _refuse_total(table, listing)
    _check_empty_inputs(table, listing)
    return listing


def list_cells(table: Table, columns: dict[str, str], first_id: int) -> Listing:
    """The rows as they are written. ``columns`` has the column of each role."""
    modality, inputs = read_inputs(table, columns["input"])
    count = len(inputs)
    if "id" in columns:
        ids = _ids(table, columns["id"])
    else:
        ids = [str(first_id + row) for row in range(count)]
    return Listing(
        modality,
        ids=ids,
        inputs=inputs,
        # Not stripped: merging the labels reports their outer spaces.
        labels=_cells(table, columns.get("target"), strip=False) or [None] * count,
        parts=["train"] * count,
        groups=_cells(table, columns.get("group")),
        paraphrases=_cells(table, columns.get("paraphrase")),
        columns=table.frame.reset_index(drop=True),
        options=columns,
        notes=table.notes,
        declared_classes=table.class_names.get(columns.get("target", ""), []),
    )


def _cells(table: Table, column: str | None, strip: bool = True) -> list[str | None] | None:
    """The column's cells, with None for the empty ones; None if there is no such column."""
    if column is None:
        return None
    cells = table.frame[column].tolist()
    if strip:
        return [cell.strip() or None for cell in cells]
    return [cell if cell.strip() else None for cell in cells]


def _looks_like_our_output(table: Table) -> bool:
    names = {name_key(name) for name in table.frame.columns}
    return "id" in names and ("label" in names or "value" in names)


def _unescape(table: Table, columns: set[str]) -> None:
    """Take off the apostrophes that kept a spreadsheet from running a cell."""
    for name in columns.intersection(table.frame.columns):
        cells = [unescape(cell) for cell in table.frame[name].tolist()]
        table.frame[name] = pd.Series(cells, table.frame.index, dtype=object)


def _sort_out_guesses(
    table: Table, target: str, labels: list[str | None]
) -> tuple[list[str | None], list[bool] | None]:
    """The labels without rejected guesses, and which of the rest are guesses, if a model's."""
    guessed = guessed_targets(table.frame, target)
    if guessed is None:
        return labels, None
    are_values = name_key(target) != "label"
    rejected = [False] * len(labels) if are_values else rejected_guesses(table.frame)
    labels = [None if rejected[row] else label for row, label in enumerate(labels)]
    guessed = [guessed[row] and label is not None for row, label in enumerate(labels)]
    table.notes += notes_on_guesses(table.path.name, sum(rejected), sum(guessed), are_values)
    return labels, guessed


def _ids(table: Table, column: str) -> list[str]:
    ids = [cell.strip() for cell in table.frame[column].tolist()]
    if not all(ids):
        blank = _row_numbers(table, [not row_id for row_id in ids])
        raise UsageError(
            f"{table.path}: the id column {column!r} is blank in row(s) {blank}. "
            f"Fill it in, or leave out {option('data.id')}."
        )
    return ids


def _refuse_total(table: Table, listing: Listing) -> None:
    """A spreadsheet's last row may sum up the others. As a label, that would outweigh them all."""
    text = listing.inputs[-1]
    is_named_total = isinstance(text, str) and name_key(text).rstrip(": ") in _TOTALS
    if is_named_total and any(map(str.isdigit, listing.labels[-1] or "")):
        raise UsageError(
            f"{table.path}: the last row ({table.frame.index[-1]}), {text!r}, looks like a total "
            "of the others. Delete it or, if it is an example, move it further up."
        )


def _check_empty_inputs(table: Table, listing: Listing) -> None:
    if all(listing.inputs):
        return
    column = listing.options["input"]
    is_empty = [not item for item in listing.inputs]
    has_only_a_label = [
        empty and bool(label) for empty, label in zip(is_empty, listing.labels, strict=True)
    ]
    if any(has_only_a_label):
        raise UsageError(
            f"{table.path}: row(s) {_row_numbers(table, has_only_a_label)} have a label, but "
            f"nothing in {column!r}. Fill in the input or delete the rows."
        )
    numbers = _row_numbers(table, is_empty)
    table.notes.append(f"{table.path.name}: unlabeled row(s) {numbers} have nothing in {column!r}.")


def _row_numbers(table: Table, mask: list[bool]) -> str:
    return name_some(table.frame.index[mask].tolist())
