"""How a user's own rows are split: labels go to training unless something needs them."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self, Unpack

import numpy as np

from ssl_lightning.datamodules.base import DataOptions, SSLDataModule
from ssl_lightning.datamodules.copies import near_copies
from ssl_lightning.datamodules.readers.named_classes import as_class_names
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.datamodules.splits import (
    Splits,
    apart_from,
    equal_cuts,
    join_units,
    spare_last_labels,
    stratified_parts,
)
from ssl_lightning.errors import UsageError, option
from ssl_lightning.runtime.arguments import LongSetting
from ssl_lightning.runtime.seeds import Stream

FOLDS = 5
MIN_TEST_ROWS = 10  # an accuracy on fewer says nothing
MAX_HELD_OUT_ROWS = 1_000
MIN_TH_ROWS = 11  # a threshold needs more than ten rows above it


class OwnDataOptions(DataOptions, total=False):
    """The options for a user's own data.

    Args:
        task: Whether labels are class names, which is the default, or numbers.
        num_cal: Labeled rows set aside for ``cal`` when a plug-in reads it. By default a quarter,
            and at most 1,000.
        num_th: The same for ``th``.
        link_near_copies: Keep slightly edited copies of a text, photo or clip on one side of every
            split; on by default.
        classes: The names of all classes, in the order of the probabilities. With them, texts and
            images need few labels, or none. By default, those that the labels show.
    """

    task: Literal["classification", "regression"]
    num_cal: int | None
    num_th: int | None
    link_near_copies: bool
    classes: Sequence[str | int] | None


class OwnDataModule(SSLDataModule):
    """The splits of a user's data; a subclass only has to :meth:`read` it.

    :class:`OwnDataOptions` explains the arguments.

    Example:
        >>> from ssl_lightning.datamodules.benchmark import from_parts
        >>> class Tickets(OwnDataModule):
        ...     def read(self):
        ...         texts = ["Refund this", "It crashes", "It froze"]
        ...         return from_parts("text", {"train": (texts, ["billing", "bug", None])})
        >>> data = Tickets()
        >>> data.setup()
        >>> data.splits["labeled"], data.splits["unlabeled"]
        (tensor([0, 1]), tensor([2]))
    """

    freeze_by_default = True
    reuse_labels_by_default = True

    def __init__(
        self,
        task: Literal["classification", "regression"] = "classification",
        num_cal: int | None = None,
        num_th: int | None = None,
        link_near_copies: bool = True,
        classes: Sequence[str | int] | None = None,
        **options: Unpack[DataOptions],
    ) -> None:
        super().__init__(**options)
        self.is_regression = task == "regression"
        self.num_cal = num_cal
        self.num_th = num_th
        self.link_near_copies = link_near_copies
        self.named_classes = as_class_names(classes, self.is_regression)
        if self.named_classes:
            self.needs_labels = False
            self._given_arguments["classes"] = LongSetting(self.named_classes)

    def split_settings(self) -> dict[str, object]:
        own = {"cal": self.num_cal, "th": self.num_th, "near": self.link_near_copies}
        return super().split_settings() | own

    def has_held_out_sizes(self) -> bool:
        return bool(self.num_cal or self.num_th)

    def join_near_copies(self, units: np.ndarray) -> np.ndarray:
        if not self.link_near_copies or not hasattr(self, "store"):  # finding them takes decoding
            return units
        labeled = self.rows_of(labeled=True)
        unlabeled = self.rows_of(labeled=False)
        pairs = near_copies(self._raw, self.store, self._frozen, labeled, unlabeled)
        if self.trainer is not None:  # rounding must not give two ranks two splits
            pairs = self.trainer.strategy.broadcast(pairs)
        joined = join_units(units, pairs)
        if len(pairs):
            first, second = (self.listing.ids[row] for row in pairs[0])
            self.listing.notes.append(
                f"{len(np.unique(pairs)):,} rows are near copies of others, such as {first} and "
                f"{second}. Each stays with its copies in every split, which leaves "
                f"{len(np.unique(joined[labeled])):,} independent labels."
            )
        return joined

    def split(self, held_out: bool) -> Splits:
        labeled = self.rows_of("train", labeled=True)
        test = apart_from(self._labeled_by_people("test"), labeled, self.units)
        if not len(test) and not self._frozen:  # on cached features, cross-validation is cheap
            test = self._draw_test_rows(labeled)
        return self._split_around(test, labeled, held_out)

    def rows_to_label(self) -> np.ndarray:
        return self.rows_of(labeled=False)

    def folds(self) -> Iterator[Self]:
        """Copies for cross-validation, each with a fifth of the labels as its test rows."""
        labeled = self._labeled_by_people("train")  # the guessing model knew every fold's labels
        testable = self._testable(labeled, MIN_TEST_ROWS)
        parts = self._draw(testable, equal_cuts(len(testable), FOLDS), Stream.TEST_ROWS)
        tests = [self._spare_last_labels(part, labeled) for part in parts]
        if sum(map(len, tests)) < MIN_TEST_ROWS:
            return
        for test in filter(len, tests):
            share = 1 - len(test) / len(labeled)
            yield self.with_splits(self._split_around(test, labeled, self._held_out, share))

    def _draw(self, rows: np.ndarray, cuts: list[int], stream: Stream) -> list[np.ndarray]:
        return stratified_parts(rows, cuts, self.strata, self.units, self.rng(stream))

    def _draw_test_rows(self, labeled: np.ndarray) -> np.ndarray:
        testable = self._testable(labeled, FOLDS * MIN_TEST_ROWS)
        size = min(len(testable) // FOLDS, MAX_HELD_OUT_ROWS)
        drawn = self._draw(testable, [size], Stream.TEST_ROWS)[0]
        test = self._spare_last_labels(drawn, labeled)
        return test if len(test) >= MIN_TEST_ROWS else test[:0]

    def _spare_last_labels(self, taken: np.ndarray, labeled: np.ndarray) -> np.ndarray:
        """``taken``, so that every class keeps a label once its units leave ``labeled``."""
        whole_units = np.setdiff1d(labeled, apart_from(labeled, taken, self.units))
        with_mates = np.concatenate([taken, np.setdiff1d(whole_units, taken)])
        allowed = spare_last_labels(with_mates, labeled, self.strata, self.units)
        return taken[np.isin(taken, allowed)]

    def _labeled_by_people(self, part: str) -> np.ndarray:
        rows = self.rows_of(part, labeled=True)
        return rows[self.origin_of(rows) != Origin.GUESSED]

    def _testable(self, labeled: np.ndarray, enough: int) -> np.ndarray:
        """Never a model's guesses, and rows picked for being doubtful only if others are few."""
        origins = self.origin_of(labeled)
        unpicked = labeled[origins < Origin.PICKED]
        return unpicked if len(unpicked) >= enough else labeled[origins != Origin.GUESSED]

    def _split_around(
        self, test: np.ndarray, labeled: np.ndarray, held_out: bool, fold_share: float = 1
    ) -> Splits:
        labeled = apart_from(labeled, test, self.units)
        given_val = self._labeled_by_people("val")
        val = apart_from(given_val, np.concatenate([labeled, test]), self.units)
        unlabeled = self.rows_of("train", labeled=False)
        pool = apart_from(unlabeled, np.concatenate([val, test]), self.units)
        splits = {"labeled": labeled, "unlabeled": pool, "val": val, "test": test}
        if held_out and len(pool):
            splits |= self._hold_out(labeled, fold_share)
        return splits

    def _held_out_sizes(self, num_labels: int, fold_share: float) -> tuple[int, int]:
        """Of cal and th. A fold has only a share of the run's labels, and so takes fewer."""
        quarter = min(max(num_labels // 4, MIN_TH_ROWS), MAX_HELD_OUT_ROWS)
        num_cal = quarter if self.num_cal is None else int(fold_share * self.num_cal)
        num_th = quarter if self.num_th is None else int(fold_share * self.num_th)
        if fold_share < 1:
            num_th = max(num_th, min(self.num_th or 0, MIN_TH_ROWS))
            num_cal = max(1, min(num_cal, num_labels - num_th - 1))
        return num_cal, num_th

    def _hold_out(self, labeled: np.ndarray, fold_share: float) -> Splits:
        num_cal, num_th = self._held_out_sizes(len(labeled), fold_share)
        cuts = [num_cal, num_cal + num_th]
        cal, th, _ = self._draw(labeled, cuts, Stream.LABELED_ROWS)
        if not len(cal) or not len(th):  # a large unit may lie across a part; leave it to training
            unit_sizes = np.bincount(self.units[labeled])[self.units[labeled]]
            in_small_units = labeled[unit_sizes <= min(num_cal, num_th)]
            cal, th, _ = self._draw(in_small_units, cuts, Stream.LABELED_ROWS)
        if len(cal) + len(th) == len(labeled) or not len(cal) or not len(th):
            raise UsageError(
                f"The plug-in needs cal and th rows ({num_cal} and {num_th}) besides rows to train "
                f"on, but {len(labeled)} rows have labels. Label more rows, change "
                f"{option('data.num_cal')} and {option('data.num_th')}, or leave the plug-in out."
            )
        taken = self._spare_last_labels(np.concatenate([cal, th]), labeled)
        return {
            "labeled": np.setdiff1d(labeled, taken),
            "cal": np.intersect1d(cal, taken),
            "th": np.intersect1d(th, taken),
        }
