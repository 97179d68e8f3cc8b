"""Folders and tables as 0.1.0 listed them, so that its runs keep their rows, ids and classes.

``migrations.Conventions`` says which runs are read here.
"""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ssl_lightning.datamodules.readers.cells import LOADERS, load_table
from ssl_lightning.datamodules.readers.delimited import load_delimited
from ssl_lightning.datamodules.readers.folder_labels import PART_NAMES, POOL_NAMES
from ssl_lightning.datamodules.readers.folders import list_files, walk
from ssl_lightning.datamodules.readers.labels import name_key
from ssl_lightning.datamodules.readers.listing import Listing, concatenate
from ssl_lightning.datamodules.readers.media import modality_of
from ssl_lightning.datamodules.readers.overlay import take_labels
from ssl_lightning.datamodules.readers.roles import choose_columns, expected_names
from ssl_lightning.datamodules.readers.rules import Rules
from ssl_lightning.datamodules.readers.sheet_ids import rows_of
from ssl_lightning.datamodules.readers.sheets import Origin, read_sheet
from ssl_lightning.datamodules.readers.sources import (
    existing_path,
    holds_its_rows_in,
    refuse_long_texts,
    requested_columns,
)
from ssl_lightning.datamodules.readers.split_tables import (
    SplitTable,
    find_split_tables,
    preferred_formats,
)
from ssl_lightning.datamodules.readers.spreadsheet import unescape
from ssl_lightning.datamodules.readers.tables import list_cells

_LOADERS = LOADERS | dict.fromkeys((".csv", ".tsv"), partial(load_delimited, quotes_first=True))


def read_source(
    source: str | Path, columns: Mapping[str, object], labeled: bool, rules: Rules
) -> Listing:
    """As ``sources.read_source``. Every label is a class, and only a named column gives ids."""
    path = existing_path(source)
    requested = requested_columns(columns)
    if path.is_dir():
        listing = _read_folder(path, requested, labeled)
    elif not labeled and modality_of(path.name):
        listing = list_files(path.parent, [path.name], labeled=False)
    else:
        listing = _read_table(path, requested, labeled)
    refuse_long_texts(path, listing)
    _merge_spellings(listing, rules)
    return listing


def lay_over(listing: Listing, path: str | Path, rules: Rules, origins: dict[int, Origin]) -> None:
    """As ``overlay.lay_over``. Rows are found by id alone, and the last label wins."""
    entries = [
        entry._replace(content="", label=unescape(entry.label))
        for entry in read_sheet(path, listing)
        if entry.label.strip()
    ]
    take_labels(listing, dict(zip(rows_of(listing, path, entries), entries, strict=True)), origins)
    _merge_spellings(listing, rules)


def _read_table(
    path: Path, requested: Mapping[str, str], labeled: bool, first_id: int = 0
) -> Listing:
    table = load_table(path, expected_names(requested), _LOADERS)
    return list_cells(table, choose_columns(table, requested, labeled), first_id)


def _read_folder(folder: Path, requested: Mapping[str, str], labeled: bool) -> Listing:
    names = list(walk(folder))
    tables = list(filter(_was_read, find_split_tables(names)))
    if not holds_its_rows_in(tables, names, labeled):
        listing = list_files(folder, names, labeled=False)
        if labeled:
            _label_by_folder(listing)
        return listing
    listings: list[Listing] = []
    for table in preferred_formats(tables):
        has_labels = labeled and table.part is not None
        listing = _read_table(folder / table.name, requested, has_labels, sum(map(len, listings)))
        if has_labels:
            listing.parts = [str(table.part)] * len(listing)
        listings.append(listing)
    return concatenate(listings)


def _was_read(table: SplitTable) -> bool:
    return table.split != "dev" and not table.suffix.endswith((".json", ".gz"))


def _label_by_folder(listing: Listing) -> None:
    """The top folders are the classes, unless all of them are named exactly as splits."""
    parents = [row_id.split("/")[:-1] for row_id in listing.ids]
    top = {name_key(names[0]) for names in parents if names}
    are_splits = top <= {*PART_NAMES, *POOL_NAMES}
    for row, names in enumerate(parents):
        if names and are_splits and name_key(names[0]) in PART_NAMES:
            listing.parts[row] = PART_NAMES[name_key(names.pop(0))]
        if names and name_key(names[0]) not in POOL_NAMES:
            listing.labels[row] = names[0]


def _merge_spellings(listing: Listing, rules: Rules) -> None:
    """Only case, outer spaces and Unicode form do not count: 1 and 1.0 are two classes."""
    if rules.regression:
        return
    counts = Counter(label for label in listing.labels if label and label.strip())
    name_of: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        name_of.setdefault(name_key(label), label.strip())
    merged: dict[str | None, str] = {label: name_of[name_key(label)] for label in counts}
    listing.labels = [merged.get(label) for label in listing.labels]
