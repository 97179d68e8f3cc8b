"""Laying tables of ``id,label`` over a source."""

from collections import Counter
from pathlib import Path

from ssl_lightning.datamodules.readers.classes import check_same_coding, near_name
from ssl_lightning.datamodules.readers.guesses import notes_on_guesses
from ssl_lightning.datamodules.readers.label_cells import read_labels
from ssl_lightning.datamodules.readers.labels import label_key, merge_labels
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.datamodules.readers.rules import Rules
from ssl_lightning.datamodules.readers.sheet_ids import (
    refuse_other_order,
    refuse_two_kinds_of_id,
    refuse_unclear_numbering,
    rows_of,
)
from ssl_lightning.datamodules.readers.sheets import (
    Entry,
    Origin,
    read_sheet,
)
from ssl_lightning.errors import UsageError, option


def lay_over(listing: Listing, path: str | Path, rules: Rules, origins: dict[int, Origin]) -> None:
    """Give the listing's rows the labels of a table.

    Args:
        listing: Its labels and notes are changed in place.
        path: The table.
        rules: How labels are read.
        origins: How each row got its label, unless that came with the source. Updated in place.
    """
    sheet = read_sheet(path, listing, has_values=rules.regression)
    given = _new_labels(listing, path, sheet, rules, origins)
    take_labels(listing, given, origins)
    listing.labels, merges = merge_labels(listing.labels, rules)
    listing.notes += [f"Took {len(given):,} labels from {path}.", *merges]


def take_labels(listing: Listing, given: dict[int, Entry], origins: dict[int, Origin]) -> None:
    """Set the label and the origin of each row that is ``given`` an entry."""
    for row, entry in given.items():
        # A corrected label keeps its origin, unless an audit has drawn its row.
        is_audited = row in origins and entry.origin == Origin.SAMPLE
        if is_audited or not _has_human_label(listing, row, origins):
            origins[row] = entry.origin
        listing.labels[row] = entry.label


def _has_human_label(listing: Listing, row: int, origins: dict[int, Origin]) -> bool:
    return listing.labels[row] is not None and origins.get(row) != Origin.GUESSED


def _new_labels(
    listing: Listing,
    path: str | Path,
    sheet: list[Entry],
    rules: Rules,
    origins: dict[int, Origin],
) -> dict[int, Entry]:
    """The entry that each row takes its label from, once the table has passed every check."""
    entries = [entry for entry in sheet if entry.label.strip()]
    num_rejected = sum(entry.is_rejected for entry in entries)
    entries = [entry for entry in entries if not entry.is_rejected]
    classes = {label for label in listing.labels if label is not None} | set(rules.classes)
    cells = [entry.label for entry in entries]
    columns, notes = read_labels({str(path): cells}, rules, classes, sparse=True)
    listing.notes += notes
    labeled = [
        entry._replace(label=label)
        for entry, label in zip(entries, columns[str(path)], strict=True)
        if label
    ]
    refuse_two_kinds_of_id(listing, path, labeled)
    rows = rows_of(listing, path, labeled)
    if rules.conventions.checks_row_numbers:
        refuse_unclear_numbering(listing, path, sheet, labeled, option("data.id", ""))
        refuse_other_order(listing, path, rows, labeled)

    given, conflict_notes = _settle_conflicts(listing, path, rows, labeled, origins)
    num_guesses = sum(
        entry.is_guess and not _has_human_label(listing, row, origins)
        for row, entry in given.items()
    )
    listing.notes += notes_on_guesses(path, num_rejected, num_guesses) + conflict_notes
    if not rules.regression:
        labels = [entry.label for entry in given.values()]
        check_same_coding(set(labels), classes, path)
        _refuse_typos(path, labels, classes)
    return given


def _settle_conflicts(
    listing: Listing,
    path: str | Path,
    rows: list[int],
    entries: list[Entry],
    origins: dict[int, Origin],
) -> tuple[dict[int, Entry], list[str]]:
    """Each row's entry, and notes. A later label wins, but a guess never beats a person's."""
    given: dict[int, Entry] = {}
    contradictions = []
    changes = []
    overruled = []
    for row, entry in zip(rows, entries, strict=True):
        earlier = given[row].label if row in given else listing.labels[row]
        if earlier is not None and label_key(earlier) != label_key(entry.label):
            conflict = f"id {listing.ids[row]} ({earlier!r}, then {entry.label!r})"
            if row in given:
                contradictions.append(conflict)
            elif entry.is_guess and _has_human_label(listing, row, origins):
                overruled.append(conflict)
                continue
            else:
                changes.append(conflict)
        given[row] = entry
    if contradictions:
        raise UsageError(
            f"{path}: its labels contradict each other for {name_some(contradictions)}. "
            "Keep one of each."
        )
    notes = []
    if changes:
        notes.append(
            f"{path} contradicts and replaces {len(changes):,} earlier labels: "
            f"{name_some(changes)}."
        )
    if overruled:
        notes.append(
            f"{path}: kept the earlier label where a guess contradicts it: {name_some(overruled)}."
        )
    return given, notes


def _refuse_typos(path: str | Path, labels: list[str], classes: set[str]) -> None:
    known = {label_key(name) for name in classes}
    typos = []
    for key, count in Counter(map(label_key, labels)).items():
        if count == 1 and key not in known and (name := near_name(key, sorted(classes))):
            typos.append(f"{key!r} (did you mean {name!r}?)")
    if typos:
        raise UsageError(
            f"{path}: one row each has the new label {name_some(typos)}. "
            "Correct it or, if it is a new class, label a second row of it."
        )
