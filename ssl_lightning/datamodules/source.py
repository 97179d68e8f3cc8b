"""A user's own folder or table."""

from pathlib import Path
from typing import Unpack

import pandas as pd

from ssl_lightning.datamodules.own import OwnDataModule, OwnDataOptions
from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.datamodules.readers.rules import Missing
from ssl_lightning.datamodules.source_rows import SourceRows
from ssl_lightning.encoders import Encoder
from ssl_lightning.errors import UsageError, option


class SourceDataModule(OwnDataModule, SourceRows):
    """Photos, texts or recordings, in class folders or in a table.

    It also takes the :class:`OwnDataOptions`.

    Args:
        source: A folder of class folders, or a CSV, TSV, xlsx, JSON, JSON Lines or Parquet table.
        input: The table's column of texts or file paths.
        target: Its column of labels; an empty cell means unlabeled.
        id: Its column of unique ids. By default the one called ``id``, or else the data row
            counted from 0.
        group: Its column of values, such as a patient, whose rows stay on one side of every split.
        paraphrase: Its column of rewordings, which the strong view then starts from.
        unlabeled: A second folder or table, all of whose rows join the pool.
        labels: Tables of ``id,label`` that are laid over the source, in order.
        missing: Marks that mean unlabeled, such as NA or -1. An empty list says that they are all
            classes.

    Example:
        >>> data = SourceDataModule("tickets.csv", input="body", group="customer", missing="NA")
        >>> data.missing
        ('NA',)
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
        missing: Missing = None,
        **options: Unpack[OwnDataOptions],
    ) -> None:
        super().__init__(**options)
        if source is None:
            raise UsageError(
                f"There is no data. Pass {option('data.source')} with a folder or a table, "
                f"or {option('recipe', 'cifar10')}."
            )
        files = dict(source=source, unlabeled=unlabeled, labels=labels)
        columns = dict(input=input, target=target, id=id, group=group, paraphrase=paraphrase)
        self._name_source({**files, **columns, "missing": missing})

    def _store_rows(self, encoder: Encoder) -> None:
        super()._store_rows(encoder)
        if self.conventions.checks_media and not self.is_regression:
            self._refuse_files_in_two_classes()

    def _refuse_files_in_two_classes(self) -> None:
        listing = self.listing
        rows = self.rows_of("train", labeled=True).tolist()
        if self.modality != "text" and isinstance(listing.inputs[0], str):
            names = [""] * len(rows)  # equal contents are enough
        elif listing.columns is None:
            # Two people may write the same short text, but not under one file name.
            names = [listing.ids[row].rpartition("/")[2] for row in rows]
        else:
            return
        columns = {
            "content": self.digests[rows].tolist(),
            "name": names,
            "class": self.strata[rows],
        }
        files = pd.DataFrame(columns, index=rows).drop_duplicates()
        identity = ["content", "name"]
        in_two_classes = files[files.duplicated(identity, keep=False)]
        conflicts = [
            " = ".join(self._describe(row) for row in copies.index)
            for _, copies in in_two_classes.groupby(identity, sort=False)
        ]
        if conflicts:
            raise UsageError(
                f"{self.source}: {len(conflicts):,} file(s) are in two classes at once: "
                f"{name_some(conflicts)}. Delete the wrong copy of each, or leave both unlabeled."
            )

    def _describe(self, row: int) -> str:
        listing = self.listing
        file = listing.ids[row] if listing.columns is None else listing.inputs[row]
        return f"{file!s} ({listing.labels[row]})"
