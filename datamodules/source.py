"""A user's own folder or table."""

from pathlib import Path
from typing import Any

from ssl_lightning.datamodules.own import OwnDataModule
from ssl_lightning.datamodules.readers.labels import merge_labels
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.datamodules.readers.sources import read_source
from ssl_lightning.datamodules.readers.spreadsheet import unescape
from ssl_lightning.datamodules.readers.tables import read_table
from ssl_lightning.errors import UsageError


class SourceDataModule(OwnDataModule):
    """Photos, texts or recordings, in class folders or in a table.

    Args:
        source: A folder of class folders, or a CSV, TSV, xlsx, JSON Lines or Parquet table.
        input: The table's column of texts or file paths.
        target: Its column of labels; an empty cell means unlabeled.
        id: Its column of unique ids. By default, the data row counted from 0.
        group: Its column of values, such as a patient, whose rows stay on one side of every split.
        paraphrase: Its column of rewordings, which the strong view then starts from.
        unlabeled: A second folder or table, all of whose rows join the pool.
        labels: Tables of ``id,label`` that are laid over the source, in order.
    """

    def __init__(
        self,
        source: str | Path | None = None,
        input: str | None = None,
        target: str | None = None,
        id: str | None = None,
        group: str | None = None,
        paraphrase: str | None = None,
        unlabeled: str | Path | None = None,
        labels: list[str] | str | Path | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if source is None:
            raise UsageError("There is no data. Pass --data.source with a folder or a table, or --recipe cifar10.")
        self.source, self.unlabeled = source, unlabeled
        self.label_files = labels if isinstance(labels, list) else [labels] if labels else []
        self.columns: dict[str, Any] = dict(input=input, target=target, id=id, group=group, paraphrase=paraphrase)

    def read(self) -> Listing:
        listing = read_source(self.source, **self.columns)
        if self.unlabeled is not None:
            pool = read_source(self.unlabeled, labeled=False, **self.columns | listing.options)
            listing = listing.extend(pool, "unlabeled/")
        for path in self.label_files:
            _lay_over(listing, path)
        return listing


def _lay_over(listing: Listing, path: str | Path) -> None:
    table = read_table(path, ["id", "label"])
    given = {
        unescape(key): unescape(label) for key, label in zip(table["id"], table["label"], strict=True) if label.strip()
    }
    position = {row_id: row for row, row_id in enumerate(listing.ids)}
    if unknown := [row_id for row_id in given if row_id not in position]:
        raise UsageError(
            f"{path}: the source has no row with the id {name_some(unknown)}. Restore or delete those rows."
        )
    for row_id, label in given.items():
        listing.labels[position[row_id]] = label
    listing.labels, merges = merge_labels(listing.labels)
    listing.notes += [f"Took {len(given):,} labels from {path}.", *merges]
