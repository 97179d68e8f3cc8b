"""The rows of a user's source. Reading them takes no DataModule, and so no Lightning."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from ssl_lightning.datamodules.listed_rows import ListedRows
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.readers.named_classes import as_class_names
from ssl_lightning.datamodules.readers.own_source import read_own_source
from ssl_lightning.datamodules.readers.rules import Rules, marks_of

COLUMN_OPTIONS = ("input", "target", "id", "group", "paraphrase")


class SourceRows(ListedRows):
    """The half of :class:`SourceDataModule` that reads; that class explains the attributes."""

    source: str | Path
    unlabeled: str | Path | None
    label_files: list[str | Path]
    missing: tuple[str, ...] | None
    columns: dict[str, Any]

    @classmethod
    def from_saved(cls, options: Mapping[str, Any]) -> Self:
        """Rows of classes, by options that a SourceDataModule has checked. Nothing is read yet."""
        rows = cls()
        rows._name_source(options)
        rows.named_classes = as_class_names(options.get("classes"), is_regression=False)
        rows.needs_labels = False
        seed = options.get("seed")
        rows.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        return rows

    def _name_source(self, options: Mapping[str, Any]) -> None:
        self.source = options["source"]
        self.unlabeled = options.get("unlabeled")
        labels = options.get("labels") or []
        self.label_files = [*labels] if isinstance(labels, list | tuple) else [labels]
        self.missing = marks_of(options.get("missing"))
        self.columns = {name: options.get(name) for name in COLUMN_OPTIONS}

    def read(self) -> Listing:
        """List the source and the separate pool, and lay the tables of labels over them."""
        rules = Rules(
            self.missing,
            self.is_regression,
            needs_labels=self.needs_labels and not self.label_files,
            classes=self.named_classes,
            conventions=self.conventions,
        )
        listing, self.origins = read_own_source(
            self.source, self.unlabeled, self.label_files, self.columns, rules
        )
        return listing
