"""What a benchmark's splits may be besides its paper's: long-tailed, smaller, or from a file."""

import logging
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from ssl_lightning import distributed
from ssl_lightning.datamodules.labeled_ids import read_labeled_rows
from ssl_lightning.datamodules.long_tails import long_tailed_order
from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.datamodules.splits import balanced_order
from ssl_lightning.datamodules.storage.keys import digest
from ssl_lightning.errors import UsageError, option, require
from ssl_lightning.runtime.seeds import Stream

if TYPE_CHECKING:
    from ssl_lightning.datamodules.base import SSLDataModule

log = logging.getLogger(__name__)

LabeledSampling = Literal["natural", "balanced"]


@dataclass(frozen=True)
class SplitDesign:
    """The options that ``BenchmarkOptions`` explains. Their defaults give the paper's splits."""

    labeled_imbalance: float | None = None
    pool_imbalance: float | None = None
    num_unlabeled: int | None = None
    labeled_ids: Path | list[int | str] | None = None
    whole_test_set: bool = False

    def __post_init__(self) -> None:
        for name in ("labeled_imbalance", "pool_imbalance"):
            ratio = getattr(self, name)
            is_ratio = ratio is None or 0 < ratio < math.inf
            require(is_ratio, name, ratio, "above 0, such as 100, or 0.01 to reverse that")
        require((self.num_unlabeled or 0) >= 0, "num_unlabeled", self.num_unlabeled, "at least 0")
        if self.labeled_ids is not None and self.labeled_imbalance is not None:
            raise UsageError(
                f"{option('data.labeled_ids')} and {option('data.labeled_imbalance')} both choose "
                "the labeled rows. Leave one out."
            )

    def balances_labels(self, asked: LabeledSampling | None) -> bool:
        """Whether labeled batches get equal classes. By default, a chosen tail stays."""
        if asked is not None:
            known = get_args(LabeledSampling)
            require(asked in known, "labeled_sampling", asked, f"one of {known}")
            return asked == "balanced"
        choices = self.labeled_imbalance, self.pool_imbalance, self.labeled_ids
        return all(choice is None for choice in choices)

    def settings(self, named: np.ndarray) -> dict[str, object]:
        """Those that differ from their defaults. Ids count by the ``named`` rows."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.labeled_ids is not None:
            values["labeled_ids"] = digest(named).hex()
        return {
            name: value for name, value in values.items() if value != getattr(SplitDesign, name)
        }

    def named_rows(self, data: "SSLDataModule", num_labeled: int | None) -> np.ndarray:
        """The rows that ``labeled_ids`` names, if it is set.

        What is odd about them gets only a warning: a study may leave a class out on purpose, and
        a recipe brings its own ``num_labeled``.
        """
        if self.labeled_ids is None:
            return np.empty(0, int)
        named = read_labeled_rows(self.labeled_ids, data.listing.ids)
        if distributed.rank() > 0:
            return named
        ids = option("data.labeled_ids")
        if num_labeled not in (None, len(named)):
            unused = option("data.num_labeled", num_labeled)
            log.warning("%s is not used: %s names %s rows in its place.", unused, ids, len(named))
        found = set(data.strata[named].tolist())
        if missing := [name for index, name in enumerate(data.classes or []) if index not in found]:
            log.warning("%s names no row of the class %s.", ids, name_some(missing))
        return named

    def check_named_rows(
        self, data: "SSLDataModule", named: np.ndarray, labeled: np.ndarray
    ) -> None:
        """Refuse ``named`` rows that could not be ``labeled``, since scores would rest on them."""
        if outside := [data.listing.ids[row] for row in np.setdiff1d(named, labeled)]:
            raise UsageError(
                f"{option('data.labeled_ids')} names {len(outside):,} rows that are not labeled "
                f"rows of the training set: {name_some(outside)}. Take them out. If they were a "
                f"run's cal and th, pass its seed and {option('data.train_on_held_out', True)}."
            )

    def labeled_order(self, data: "SSLDataModule", train: np.ndarray) -> np.ndarray:
        """The rows of ``train`` in the order in which they get their labels."""
        rng = data.rng(Stream.LABELED_ROWS)
        if self.labeled_imbalance is None:
            return balanced_order(train, data.strata, rng)
        _require_classes(data, train, "labeled_imbalance")
        return long_tailed_order(train, data.strata, self.labeled_imbalance, rng)

    def draw_pool(self, data: "SSLDataModule", rows: np.ndarray, labeled: np.ndarray) -> np.ndarray:
        """The pool, from all the ``rows`` that it could hold."""
        rng = data.rng(Stream.POOL_SAMPLE)
        if self.pool_imbalance is not None:
            _require_classes(data, rows, "pool_imbalance")
            rows = np.setdiff1d(rows, labeled)
            rows = long_tailed_order(rows, data.strata, self.pool_imbalance, rng)
        elif self.num_unlabeled is not None:
            rows = rng.permutation(rows)
        fits = (self.num_unlabeled or 0) <= len(rows)
        require(fits, "num_unlabeled", self.num_unlabeled, f"at most {len(rows):,} on this data")
        return rows[: self.num_unlabeled]


def rows_for_every_class(order: np.ndarray, classes: np.ndarray, train: np.ndarray) -> int:
    """The length of the shortest prefix of ``order`` that holds every class of ``train``."""
    found, first_places = np.unique(classes[order], return_index=True)
    if len(found) < len(np.unique(classes[train])):
        raise UsageError(
            "At this ratio the smallest class would get no label. "
            f"Bring {option('data.labeled_imbalance')} nearer to 1."
        )
    return int(first_places.max(initial=-1)) + 1


def _require_classes(data: "SSLDataModule", rows: np.ndarray, name: str) -> None:
    if data.is_regression or (data.strata[rows] < 0).any():
        raise UsageError(
            f"{option(f'data.{name}')} needs the class of every row that it draws from, which "
            "this data does not have. Leave it out."
        )
