"""A user's source, with its separate pool and its tables of labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ssl_lightning.datamodules.readers import first_sources
from ssl_lightning.datamodules.readers.classes import check_classes, check_held_out_classes
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.readers.named_classes import match_labels
from ssl_lightning.datamodules.readers.overlay import lay_over
from ssl_lightning.datamodules.readers.rules import Rules
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.datamodules.readers.sources import read_source
from ssl_lightning.errors import UsageError, option


def read_own_source(
    source: str | Path,
    unlabeled: str | Path | None,
    label_files: Sequence[str | Path],
    columns: Mapping[str, Any],
    rules: Rules,
) -> tuple[Listing, dict[int, Origin]]:
    """Every row, and how rows came by labels that are not the source's own.

    Args:
        source: A folder or a table.
        unlabeled: A second one, all of whose rows join the pool.
        label_files: Tables that are laid over the source, in order.
        columns: The table's ``input``, ``target``, ``id``, ``group`` and ``paraphrase``, or None.
        rules: How labels are read.
    """
    if unlabeled is None:
        listing = read_by_rules(source, columns, rules, without=label_files)
    else:
        listing = _read_with_pool(source, unlabeled, label_files, columns, rules)
    origins: dict[int, Origin] = {}
    if rules.conventions.has_first_readers:
        for file in label_files:
            first_sources.lay_over(listing, file, rules, origins)
        return listing, origins
    guessed = listing.guessed or ()
    origins = {row: Origin.GUESSED for row, is_guess in enumerate(guessed) if is_guess}
    if rules.classes:
        match_labels(listing, rules.classes, source)
    for file in label_files:
        lay_over(listing, file, rules, origins)
        if rules.classes:
            match_labels(listing, rules.classes, file)
    if rules.regression or rules.classes:
        return listing, origins
    check_held_out_classes(listing, source)
    if listing.columns is not None:  # a folder's name is a class, whatever it looks like
        check_classes(listing.labels, source)
    return listing, origins


def read_by_rules(
    source: str | Path,
    columns: Mapping[str, Any],
    rules: Rules,
    without: Sequence[str | Path],
    labeled: bool = True,
) -> Listing:
    """``sources.read_source``, or the reader that ``rules.conventions`` put in its place."""
    if rules.conventions.has_first_readers:
        return first_sources.read_source(source, columns, labeled, rules)
    return read_source(source, **columns, labeled=labeled, rules=rules, without=without)


def _read_with_pool(
    source: str | Path,
    unlabeled: str | Path,
    label_files: Sequence[str | Path],
    columns: Mapping[str, Any],
    rules: Rules,
) -> Listing:
    if not rules.conventions.has_first_readers and _resolved(unlabeled) == _resolved(source):
        raise UsageError(
            f"{option('data.unlabeled')} and {option('data.source')} are both {source}. "
            f"Leave out {option('data.unlabeled')}: "
            "the source's rows without a label are in the pool already."
        )
    # Either may lie inside the other.
    listing = read_by_rules(source, columns, rules, without=[unlabeled, *label_files])
    without = [source, *label_files]
    # The pool has the columns that were found in the source, but need not have its ids.
    pool_columns = {**columns, **listing.options, "id": columns["id"]}
    pool = read_by_rules(unlabeled, pool_columns, rules, without, labeled=False)
    return listing.extend(pool, "unlabeled/")


def _resolved(path: str | Path) -> Path:
    return Path(path).expanduser().resolve()
