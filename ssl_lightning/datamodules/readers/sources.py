"""What a source may be: a folder of files, a table, or a folder of tables, one for each split."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ssl_lightning.datamodules.readers.cells import table_suffix
from ssl_lightning.datamodules.readers.folder_labels import PART_NAMES
from ssl_lightning.datamodules.readers.folders import list_files, walk
from ssl_lightning.datamodules.readers.label_cells import is_mark, read_labels
from ssl_lightning.datamodules.readers.labels import label_key, merge_labels, plain_ids
from ssl_lightning.datamodules.readers.listing import Listing, concatenate, name_some
from ssl_lightning.datamodules.readers.media import MAX_TEXT_CHARACTERS, modality_of
from ssl_lightning.datamodules.readers.rules import DEFAULT_RULES, Rules
from ssl_lightning.datamodules.readers.split_tables import (
    SplitTable,
    find_split_tables,
    preferred_formats,
    refuse_rivals,
)
from ssl_lightning.datamodules.readers.tables import list_rows
from ssl_lightning.errors import UsageError, option

MIN_PLACEHOLDER_ROWS = 10  # fewer test rows may well be of one class


def read_source(
    source: str | Path,
    *,
    input: str | None = None,
    target: str | None = None,
    id: str | None = None,
    group: str | None = None,
    paraphrase: str | None = None,
    labeled: bool = True,
    rules: Rules = DEFAULT_RULES,
    without: Sequence[str | Path] = (),
) -> Listing:
    """List a source's rows, with the spellings of each label merged.

    Args:
        source: A folder of class folders, a table, or a folder of train, val and test tables.
        input: A table's column of texts or file paths. By default, the one with a usual name.
        target: Its column of labels. By default, the one with a usual name.
        id: Its column of unique ids, or "" for the data row counted from 0. By default, the
            column ``id`` if there is one.
        group: Its column of values that keep rows on one side of a split.
        paraphrase: Its column of rewordings of the text.
        labeled: If false, all rows are unlabeled and in "train", and one media file will do too.
        rules: How labels are read.
        without: Files and folders that are read in another role. They are passed over if they
            lie inside the source.
    """
    path = existing_path(source)
    named = {"input": input, "target": target, "id": id, "group": group, "paraphrase": paraphrase}
    requested = requested_columns(named)
    if path.is_dir():
        listing = _read_folder(path, _visible_files(path, without), requested, labeled, rules)
    elif not labeled and modality_of(path.name):
        listing = list_files(path.parent, [path.name], labeled=False)
    else:
        listing = _join({str(path): list_rows(path, requested, labeled, rules=rules)}, rules)
    if id is None:
        _use_id_column(listing)
    elif id == "":
        listing.options["id"] = ""
    _refuse_repeated_ids(path, listing)
    refuse_long_texts(path, listing)
    listing.labels, merges = merge_labels(listing.labels, rules)
    listing.notes += merges
    return listing


def existing_path(source: str | Path) -> Path:
    """The path that the user means, once it is known to be there."""
    path = Path(source).expanduser()
    if not str(source).strip() or not path.exists():
        raise UsageError(
            f"{str(source)!r}: no such file or folder. Give the path of a folder or a table."
        )
    return path


def requested_columns(columns: Mapping[str, object]) -> dict[str, str]:
    """Of the options that name a column, those that are given."""
    return {role: str(column) for role, column in columns.items() if column not in (None, "")}


def holds_its_rows_in(tables: Sequence[SplitTable], names: list[str], labeled: bool) -> bool:
    """Whether a folder with the files ``names`` is read by these ``tables``, not by its files."""
    # Beside media, tables count only if they are what says which files are for training.
    has_train_table = any(table.part == "train" for table in tables)
    tables_hold_labels = labeled and has_train_table and not any(map(_is_in_train_class, names))
    media = (name for name in names if modality_of(name) in ("image", "audio"))
    return bool(tables) and (tables_hold_labels or not any(media))


def _visible_files(folder: Path, without: Sequence[str | Path]) -> list[str]:
    root = folder.resolve()
    prefixes = []
    for other in without:
        path = Path(other).expanduser()
        # A link inside the folder may lead out of it, and one outside into it.
        for location in (path.resolve(), path.parent.resolve() / path.name):
            if location.is_relative_to(root):
                prefixes.append(f"{location.relative_to(root).as_posix()}/")
    excluded = tuple(prefixes)
    return [name for name in walk(folder) if not f"{name}/".startswith(excluded)]


def _read_folder(
    folder: Path, names: list[str], requested: Mapping[str, str], labeled: bool, rules: Rules
) -> Listing:
    tables = find_split_tables(names)
    if holds_its_rows_in(tables, names, labeled):
        listing = _read_split_tables(folder, tables, requested, labeled, rules)
        top_tables = {name for name in names if "/" not in name and table_suffix(name)}
        if others := sorted(top_tables - {table.name for table in tables}):
            listing.notes.append(f"Ignored {name_some(others)}: not named after a split.")
        return listing
    if labeled and requested:
        options = ", ".join(option(f"data.{role}") for role in requested)
        raise UsageError(
            f"{folder}: is a folder of files, so it has no columns for {options}. "
            f"Leave that out, or give {option('data.source')} a table that lists the files."
        )
    listing = list_files(folder, names, labeled)
    if rules.missing:  # otherwise a folder is a class, whatever its name
        missing = {label_key(mark) for mark in rules.missing}
        unlabeled = {name for name in set(listing.labels) if name and label_key(name) in missing}
        listing.labels = [None if label in unlabeled else label for label in listing.labels]
    return listing


def _is_in_train_class(name: str) -> bool:
    return name.count("/") > 1 and PART_NAMES.get(name.partition("/")[0].lower()) == "train"


def _read_split_tables(
    folder: Path,
    tables: list[SplitTable],
    requested: Mapping[str, str],
    labeled: bool,
    rules: Rules,
) -> Listing:
    if labeled:
        refuse_rivals(folder, tables)
    chosen = preferred_formats(tables)
    listings: dict[str, Listing] = {}
    for table in chosen:
        earlier = [*listings.values()]
        has_labels = labeled and table.part is not None
        is_held_out = has_labels and table.part != "train"
        first_id = sum(map(len, earlier))
        listing = list_rows(
            folder / table.name, requested, has_labels, first_id, rules, may_lack_target=is_held_out
        )
        if earlier and listing.modality != earlier[0].modality:
            raise UsageError(
                f"{folder / table.name}: holds {listing.modality} data, but the tables before it "
                f"hold {earlier[0].modality} data. Give all splits the same kind of input."
            )
        if is_held_out and not _has_real_labels(table.name, listing, rules):
            listing.labels = [None] * len(listing)
            listing.notes.append(
                f"{table.name} has no real labels, so its rows join the pool and are not scored."
            )
        elif has_labels:
            listing.parts = [str(table.part)] * len(listing)
        listings[str(folder / table.name)] = listing
    joined = _join(listings, rules)
    read = [
        f"{table.name} ({len(rows):,} rows)"
        for table, rows in zip(chosen, listings.values(), strict=True)
    ]
    joined.notes.insert(0, f"Read {name_some(read)}.")
    if doubles := [table.name for table in tables if table not in chosen]:
        joined.notes.append(
            f"Ignored {name_some(doubles)}, because that split is also there in another format."
        )
    return joined


def _has_real_labels(name: str, listing: Listing, rules: Rules) -> bool:
    """False for a table whose labels are left out, or all one placeholder such as ``?`` or 0."""
    marks_are_classes = replace(rules, missing=rules.missing or ())
    columns, _ = read_labels({name: list(set(listing.labels))}, marks_are_classes)
    labels = {label_key(label) for label in columns[name] if label}
    if len(labels) != 1:
        return bool(labels)
    (label,) = labels
    return not is_mark(label) and len(listing) < MIN_PLACEHOLDER_ROWS


def _join(tables: dict[str, Listing], rules: Rules) -> Listing:
    """One listing, with the labels that the tables' cells stand for."""
    declared = {name for table in tables.values() for name in table.declared_classes}
    cells = {name: table.labels for name, table in tables.items() if any(table.labels)}
    labels, notes = read_labels(cells, rules, declared | set(rules.classes))
    for name in labels:
        tables[name].labels = labels[name]
    listings = list(tables.values())
    joined = concatenate(listings) if len(listings) > 1 else listings[0]
    joined.notes += notes
    return joined


def _use_id_column(listing: Listing) -> None:
    """A column called ``id`` names the rows if it can, since the user's other tables mean it."""
    name = listing.id_column()
    if listing.columns is None or name is None:
        return
    ids = plain_ids([cell.strip() for cell in listing.columns[name].tolist()])
    if all(ids) and len(set(ids)) == len(ids):
        listing.ids = ids
        listing.options["id"] = name
    else:
        fault = "repeats values" if all(ids) else "is empty in some rows"
        listing.notes.append(
            f"The column {name!r} {fault}, so ids are row numbers, counted from 0."
        )


def _refuse_repeated_ids(path: Path, listing: Listing) -> None:
    if "id" not in listing.options:
        return
    counts = Counter(listing.ids)
    if repeats := [f"{row_id!r} ({count} rows)" for row_id, count in counts.items() if count > 1]:
        raise UsageError(
            f"{path}: the id column {listing.options['id']!r} repeats {name_some(repeats)}. "
            f"Make the ids unique or leave out {option('data.id')}. "
            f"For rows that belong together, use {option('data.group')}."
        )


def refuse_long_texts(path: Path, listing: Listing) -> None:
    """Name the texts and paraphrases that are over the limit."""
    if listing.modality != "text":
        return
    paraphrases = listing.paraphrases or [None] * len(listing)
    too_long = []
    for row_id, text, paraphrase in zip(listing.ids, listing.inputs, paraphrases, strict=True):
        if max(len(text), len(paraphrase or "")) > MAX_TEXT_CHARACTERS:
            too_long.append(row_id)
    if too_long:
        raise UsageError(
            f"{path}: the texts with id {name_some(too_long)} are over the limit of "
            f"{MAX_TEXT_CHARACTERS:,} characters. Shorten or split them."
        )
