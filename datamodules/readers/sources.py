"""What ``--data.source`` may be: a folder of files, a table, or a folder of tables, one for each split."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from ssl_lightning.datamodules.readers.cells import LOADERS
from ssl_lightning.datamodules.readers.folders import PART_NAMES, POOL_NAMES, list_files, walk
from ssl_lightning.datamodules.readers.labels import merge_labels
from ssl_lightning.datamodules.readers.listing import Listing, concatenate, name_some
from ssl_lightning.datamodules.readers.media import MAX_TEXT_CHARACTERS, modality_of
from ssl_lightning.datamodules.readers.tables import list_rows
from ssl_lightning.errors import UsageError

_SPLIT_NAMES = [*PART_NAMES, *POOL_NAMES]
# Hub repositories keep their shards at the top or in data/.
_SPLIT_TABLE = re.compile(
    rf"(?:data/)?({'|'.join(_SPLIT_NAMES)})(?![a-z])[^/]*?({'|'.join(map(re.escape, LOADERS))})", re.I
)


def read_source(
    source: str | Path,
    *,
    input: str | None = None,
    target: str | None = None,
    id: str | None = None,
    group: str | None = None,
    paraphrase: str | None = None,
    labeled: bool = True,
) -> Listing:
    """List a source's rows, with the spellings of each label merged.

    Args:
        source: A folder of class folders, a table, or a folder of train, validation and test tables.
        input: A table's column of texts or file paths. By default, the one with a usual name.
        target: Its column of labels. By default, the one with a usual name.
        id: Its column of unique ids. By default, the data row counted from 0.
        group: Its column of values that keep rows on one side of a split.
        paraphrase: Its column of rewordings of the text.
        labeled: If false, all rows are unlabeled and in "train", and one media file is a source too.
    """
    path = Path(source).expanduser()
    named = {"input": input, "target": target, "id": id, "group": group, "paraphrase": paraphrase}
    requested = {option: str(column) for option, column in named.items() if column is not None}
    if not str(source).strip() or not path.exists():
        raise UsageError(f"{str(source)!r}: no such file or folder. Give the path of a folder or a table.")
    if path.is_dir():
        listing = _read_folder(path, requested, labeled)
    elif not labeled and modality_of(path.name):
        listing = list_files(path.parent, [path.name], labeled=False)
    else:
        listing = list_rows(path, requested, labeled)
    _check(path, listing)
    listing.labels, merges = merge_labels(listing.labels)
    listing.notes += merges
    return listing


def _read_folder(folder: Path, requested: Mapping[str, str], labeled: bool) -> Listing:
    names = list(walk(folder))
    tables = [match for name in names if (match := _SPLIT_TABLE.fullmatch(name))]
    # Beside media, tables count only if they are what says which files are for training.
    has_train_table = any(PART_NAMES.get(match[1].lower()) == "train" for match in tables)
    tables_hold_labels = labeled and has_train_table and not any(map(_is_in_train_class, names))
    if tables and (tables_hold_labels or not any(modality_of(name) in ("image", "audio") for name in names)):
        return _read_split_tables(folder, tables, requested, labeled)
    if labeled and requested:
        options = ", ".join(f"--data.{option}" for option in requested)
        raise UsageError(
            f"{folder}: is a folder of files, so it has no columns for {options}. Leave that out, or give "
            "--data.source a table that lists the files."
        )
    return list_files(folder, names, labeled)


def _is_in_train_class(name: str) -> bool:
    return name.count("/") > 1 and PART_NAMES.get(name.partition("/")[0].lower()) == "train"


def _read_split_tables(
    folder: Path, tables: list[re.Match[str]], requested: Mapping[str, str], labeled: bool
) -> Listing:
    # A split that is there in several formats is read once, in the preferred one.
    suffixes: dict[str, str] = {}
    for match in sorted(tables, key=lambda match: list(LOADERS).index(match[2].lower())):
        suffixes.setdefault(match[1].lower(), match[2].lower())
    listings: list[Listing] = []
    notes = []
    for match in sorted(tables, key=lambda match: (_SPLIT_NAMES.index(match[1].lower()), match.string)):
        name, split = match.string, match[1].lower()
        if match[2].lower() != suffixes[split]:
            notes.append(f"Ignored {name}, because that split is also there as {suffixes[split]}.")
            continue
        has_labels = labeled and split in PART_NAMES
        listing = list_rows(folder / name, requested, has_labels, first_id=sum(map(len, listings)))
        if listings and listing.modality != listings[0].modality:
            raise UsageError(
                f"{folder / name}: holds {listing.modality} data, but the tables before it hold "
                f"{listings[0].modality} data. Give all splits the same kind of input."
            )
        if has_labels:
            listing.parts = [PART_NAMES[split]] * len(listing)
        listings.append(listing)
    joined = concatenate(listings)
    joined.notes += notes
    return joined


def _check(path: Path, listing: Listing) -> None:
    if "id" in listing.options:
        repeats = [f"{row_id!r} ({n} rows)" for row_id, n in Counter(listing.ids).items() if n > 1]
        if repeats:
            raise UsageError(
                f"{path}: the id column {listing.options['id']!r} repeats {name_some(repeats)}. Make the ids "
                "unique or leave out --data.id. For rows that belong together, use --data.group."
            )
    if listing.modality == "text":
        rows = zip(listing.ids, listing.inputs, listing.paraphrases or listing.inputs, strict=True)
        if long := [row_id for row_id, *texts in rows if any(len(t or "") > MAX_TEXT_CHARACTERS for t in texts)]:
            raise UsageError(
                f"{path}: the texts with id {name_some(long)} are over the limit of "
                f"{MAX_TEXT_CHARACTERS:,} characters. Shorten or split them."
            )
