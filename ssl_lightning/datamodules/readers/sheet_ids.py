"""Which rows of a source the ids in a table of labels mean, and when that is unclear."""

from pathlib import Path

from ssl_lightning.datamodules.readers.labels import label_key
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.datamodules.readers.sheets import Entry, Origin, RowFinder, content_column
from ssl_lightning.errors import UsageError, option

MIN_DISTINCT_SHARE = 0.8  # ids may have a few repeats, unlike patients or ratings
MIN_CONTRADICTIONS = 3
CONTRADICTED_SHARE = 0.3  # a shuffle contradicts half of the labels of two even classes


def rows_of(listing: Listing, path: str | Path, entries: list[Entry]) -> list[int]:
    """The row that each entry speaks of. One that has none is refused."""
    finder = RowFinder(listing)
    shown = content_column(listing)
    rows = []
    lost = []
    num_moved = 0
    num_by_number = 0
    for entry in entries:
        row = finder.find(entry)
        if row is None:
            lost.append(entry)
            continue
        rows.append(row)
        if row != finder.with_id(entry.id):
            num_moved += 1
        if not entry.content and finder.is_numbered(row):
            num_by_number += 1
    if lost:
        which = f"id and {shown} of" if any(entry.content for entry in lost) else "id"
        ids = name_some([entry.id for entry in lost])
        numbering = " Its ids are row numbers, counted from 0." if finder.is_numbered(0) else ""
        raise UsageError(
            f"{path}: the source has no row with the {which} {ids}.{numbering} "
            "Restore those rows in the source, or delete them here."
        )
    if num_moved:
        listing.notes.append(
            f"{path}: {num_moved:,} rows have another id in the source now, "
            f"and were found by {shown}."
        )
    if num_by_number:
        listing.notes.append(
            f"{path}: {num_by_number:,} rows were matched by their number alone, counted from 0: "
            "the first row below the source's header is 0. "
            f"If you counted otherwise, add the column {shown!r} to this table."
        )
    return rows


def refuse_two_kinds_of_id(listing: Listing, path: str | Path, entries: list[Entry]) -> None:
    """A source's ids may be row numbers while a bare table means one of its columns."""
    if listing.columns is None or "id" in listing.options:
        return
    if isinstance(listing.inputs[0], bytes):
        # Our own sheets cannot show embedded files, and do mean row numbers.
        entries = [entry for entry in entries if entry.origin == Origin.UNKNOWN]
    bare_ids = {label_key(entry.id) for entry in entries if not entry.content}
    if not bare_ids:
        return
    numbers = [label_key(row_id.rpartition("/")[2]) for row_id in listing.ids]
    never_ids = {listing.options.get(role) for role in ("target", "paraphrase", "input")}
    use_numbers = option("data.id", "")
    for name in listing.columns:
        if name in never_ids:
            continue
        keys = [label_key(cell) for cell in listing.columns[name].tolist()]
        pairs = zip(keys, numbers, strict=True)
        if not any(key in bare_ids and key != number for key, number in pairs):
            continue  # both readings give the same rows
        if name == listing.id_column():
            raise UsageError(
                f"{path}: its ids may be row numbers, or values of the source's column {name!r}, "
                "which is not unique or not filled in everywhere. "
                f"Repair that column or, if they are row numbers from 0, pass {use_numbers}."
            )
        if _could_name_rows(keys, bare_ids):
            raise UsageError(
                f"{path}: its ids may be values of the source's column {name!r}, or row numbers. "
                f"Pass {option('data.id', name)} for that column, "
                f"or {use_numbers} for row numbers counted from 0."
            )


def _could_name_rows(column: list[str], ids: set[str]) -> bool:
    """Whether a column's values are nearly all distinct, and hold most of these ids."""
    filled = [key for key in column if key]
    distinct = set(filled)
    are_distinct = len(distinct) >= MIN_DISTINCT_SHARE * len(filled)
    return are_distinct and len(ids & distinct) >= len(ids) / 2  # rows may have been deleted


def refuse_unclear_numbering(
    listing: Listing, path: str | Path, sheet: list[Entry], taken: list[Entry], confirmation: str
) -> None:
    """Row numbers count from 0, but people count from 1, and spreadsheets from the header.

    Args:
        listing: The source.
        path: The table.
        sheet: All its rows, any of which may show how it counts.
        taken: Those whose labels would be used.
        confirmation: The option by which the user says that it counts from 0.
    """
    if listing.options.get("id") == "":  # the user has asked for row numbers from 0
        return
    finder = RowFinder(listing)

    def numbered_row(entry: Entry) -> int | None:
        row = finder.with_id(entry.id)
        is_bare_number = label_key(entry.id).isdecimal()
        return row if row is not None and is_bare_number and finder.is_numbered(row) else None

    def counts_from_zero(entry: Entry) -> bool:
        # Our own guesses show their input, unless that is an embedded file.
        is_our_guess = entry.is_guess and isinstance(listing.inputs[0], bytes)
        if entry.key or entry.is_picked or is_our_guess or label_key(entry.id) == "0":
            return True
        row = numbered_row(entry) if entry.content else None
        return row is not None and row in finder.with_content(entry.content)

    has_bare_numbers = any(not entry.content and numbered_row(entry) is not None for entry in taken)
    if not has_bare_numbers or any(map(counts_from_zero, sheet)):
        return
    raise UsageError(
        f"{path}: the source has no column of ids, and this table does not show whether it counts "
        f"the source's rows from 0 or from 1. Add the column {content_column(listing)!r} to it. Or "
        "make sure that its id 0 would be the first row below the source's header, by taking 1 "
        f"from each id if it counts from 1, and then pass {confirmation}."
    )


def refuse_other_order(
    listing: Listing, path: str | Path, rows: list[int], entries: list[Entry]
) -> None:
    """A job's table has only row numbers, which mean other rows once its source is sorted."""
    if listing.options.get("id") == "" or not any(entry.is_guess for entry in entries):
        return
    finder = RowFinder(listing)
    agreements = [
        label_key(label) == label_key(entry.label)
        for row, entry in zip(rows, entries, strict=True)
        if (label := listing.labels[row]) and not entry.content and finder.is_numbered(row)
    ]
    contradicted = agreements.count(False)
    if contradicted >= max(MIN_CONTRADICTIONS, CONTRADICTED_SHARE * len(agreements)):
        raise UsageError(
            f"{path}: its ids are row numbers, and it contradicts {contradicted:,} of the source's "
            f"{len(agreements):,} labels, so the source's order seems to have changed. Call its "
            f"job again, which writes the table anew. If it is right, pass {option('data.id', '')}."
        )
