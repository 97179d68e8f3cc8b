"""A data set's rows with their classes, contents and units, before any model sees them."""

import copy
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ssl_lightning.core.batch import NO_LABEL
from ssl_lightning.core.modality import Modality
from ssl_lightning.datamodules.readers.labels import parse_values
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.datamodules.splits import SPLITS, Splits, link_rows
from ssl_lightning.datamodules.storage.cache import row_digests
from ssl_lightning.datamodules.storage.keys import digest
from ssl_lightning.runtime import migrations
from ssl_lightning.runtime.seeds import Stream, random_stream


class ListedRows:
    """The half of a DataModule that knows its rows. A *row* is an index into the listing.

    Attributes:
        listing: Every row, after ``setup``.
        classes: Their names; None in regression.
        targets: ``(N,)`` class ids or values; ``NO_LABEL`` or NaN for a row without a label.
        readable: ``(N,)`` false for the rows that could not be decoded.
        origins: How rows came by labels that are not the source's own.
        seed: Decides the splits.
    """

    is_regression = False
    needs_labels = True  # if false, a table may have no column of labels
    named_classes: tuple[str, ...] = ()  # all classes, if the user has listed them
    reading = migrations.READING

    listing: Listing
    classes: list[str] | None
    targets: Tensor
    readable: np.ndarray
    origins: dict[int, Origin]
    seed: int

    # What a subclass overrides.

    def read(self) -> Listing:
        """Every row of the data, not yet decoded."""
        raise NotImplementedError

    def class_names(self) -> list[str]:
        """The classes, in the order of the logits."""
        if self.named_classes:
            return list(self.named_classes)
        names = sorted({label for label in self.listing.labels if label is not None})
        return sorted(names, key=int) if all(name.isdecimal() for name in names) else names

    def join_near_copies(self, units: np.ndarray) -> np.ndarray:
        """Join the units that hold near copies. A benchmark keeps its paper's splits."""
        return units

    # What follows from the listing.

    @property
    def conventions(self) -> migrations.Conventions:
        """Those by which :meth:`read` reads: today's, or an earlier run's."""
        return migrations.conventions_of(self.reading)

    @property
    def modality(self) -> Modality:
        """The kind of input."""
        return self.listing.modality

    @property
    def strata(self) -> np.ndarray:
        """What splits keep in proportion: each row's class."""
        return np.zeros(len(self.targets), int) if self.is_regression else self.targets.numpy()

    @cached_property
    def digests(self) -> np.ndarray:
        """``(N,)`` digests of the rows' contents."""
        return row_digests(self.listing.inputs, are_paths=self.modality != "text")

    @cached_property
    def units(self) -> np.ndarray:
        """What no split may cut: a number that copies of a row, and the rows of a group, share."""
        return self.join_near_copies(link_rows(self.digests, self.listing.groups))

    def rows_of(self, part: str | None = None, labeled: bool | None = None) -> np.ndarray:
        """The readable rows of one part of the listing, with or without a label."""
        chosen = self.readable
        if part is not None:
            chosen = chosen & (self._parts == part)
        if labeled is not None:
            chosen = chosen & (self._has_label == labeled)
        return np.flatnonzero(chosen)

    def origin_of(self, rows: np.ndarray) -> np.ndarray:
        """The :class:`Origin` of each row's label."""
        return np.array([self.origins.get(row, Origin.SAMPLE) for row in rows.tolist()], int)

    def rng(self, stream: Stream) -> np.random.Generator:
        """A new generator, which depends on the data's seed and on ``stream`` alone."""
        return random_stream(self.seed, stream)

    def fingerprint(self, splits: Splits) -> str:
        """A digest of everything that training reads."""
        trained = [np.sort(splits.get(name, [])).astype(np.int64) for name in SPLITS[:2]]
        rows = self.digests, self.targets.numpy(), repr(self.classes)
        return digest(*rows, *trained, repr(self.listing.paraphrases)).hex()

    def without_near_copies(self) -> Self:
        """A copy whose units join only exact copies and groups, which takes no decoding."""
        units = link_rows(self.digests, self.listing.groups)
        other = copy.copy(self)
        other.units = units
        return other

    def read_rows(self) -> None:
        """:meth:`read` the listing, and work out the classes and the targets."""
        for derived in ("digests", "units"):
            vars(self).pop(derived, None)
        self.listing = self.read()
        labels = self.listing.labels
        if self.is_regression:
            values = parse_values(labels, self.listing.ids)
            self.classes = None
            self.targets = torch.tensor([np.nan if value is None else value for value in values])
        else:
            self.classes = self.class_names()
            ids: dict[str | None, int] = {name: index for index, name in enumerate(self.classes)}
            self.targets = torch.tensor([ids.get(label, NO_LABEL) for label in labels])
        self._parts = np.array(self.listing.parts)
        self._has_label = np.array([label is not None for label in labels])
        self.readable = np.ones(len(labels), bool)
