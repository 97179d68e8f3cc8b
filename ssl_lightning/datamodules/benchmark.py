"""What the benchmark data sets share: finding their files, and the papers' splits."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Unpack

import huggingface_hub
import numpy as np
from filelock import FileLock

from ssl_lightning.core.modality import Modality
from ssl_lightning.datamodules.base import DataOptions, SSLDataModule
from ssl_lightning.datamodules.datasets.hub import download_shards, require_all_shards
from ssl_lightning.datamodules.labeled_ids import LabeledIds, as_path_or_list
from ssl_lightning.datamodules.readers.listing import Listing, concatenate
from ssl_lightning.datamodules.readers.tables import list_rows
from ssl_lightning.datamodules.split_design import (
    LabeledSampling,
    SplitDesign,
    rows_for_every_class,
)
from ssl_lightning.datamodules.splits import Splits
from ssl_lightning.errors import UsageError, command, option, require
from ssl_lightning.runtime.arguments import LongSetting
from ssl_lightning.runtime.files import cache_folder
from ssl_lightning.runtime.seeds import Stream

SHARD_PARTS = {
    "train": "train",
    "extra": "extra",
    "unlabeled": "extra",
    "val": "val",
    "test": "test",
}
MAX_HELD_OUT_ROWS = 1_000


class SplitOptions(DataOptions, total=False):
    """The options of a benchmark's splits.

    Args:
        num_labeled: Labels to train on, in equal classes unless ``labeled_imbalance`` is set. By
            default, the paper's number.
        num_val: Rows of ``val``, which include those of ``cal`` and ``th``.
        num_cal: Rows of ``cal``, drawn from ``val`` when a plug-in reads them.
        num_th: The same for ``th``.
        train_on_held_out: Train on the cal and th labels instead, which is the fair baseline for
            a plug-in that reads them.
        labeled_imbalance: The first class's labels over the last one's. The classes between
            shrink geometrically, and a ratio below 1 makes the last class the largest.
        pool_imbalance: The same for the pool, which then holds no row of ``labeled``.
        num_unlabeled: Rows of the pool. By default all, or the most that ``pool_imbalance`` allows.
        labeled_sampling: Whether labeled batches have the classes' "natural" shares, or are
            "balanced". By default natural with an imbalance or with ``labeled_ids``.
        labeled_ids: The labeled rows, in the place of ``num_labeled``: a list of ids, or a file
            with such a list, a table with the column ``id``, or a run's splits.csv.
        whole_test_set: Test on all of the official test set, and take ``val`` from train.
    """

    num_labeled: int | None
    num_val: int | None
    num_cal: int | None
    num_th: int | None
    train_on_held_out: bool
    labeled_imbalance: float | None
    pool_imbalance: float | None
    num_unlabeled: int | None
    labeled_sampling: LabeledSampling | None
    labeled_ids: LabeledIds
    whole_test_set: bool


class BenchmarkOptions(SplitOptions, total=False):
    """The options of every benchmark.

    Args:
        source: A local copy, in the official layout or as the hub's Parquet files. By default it
            is downloaded.
    """

    source: str | Path | None


class BenchmarkDataModule(SSLDataModule):
    """Hides all but a few labels of a labeled data set. The pool is its whole training set.

    :class:`BenchmarkOptions` explains the arguments.

    Attributes:
        labels_per_class: In the paper.
        held_out_rows: Of cal, and of th. By default half of val, and at most 1,000.
        val_source: The part that val is taken from where there is none, and its share.
        has_test_set: If not, a copy without test rows is tested on a fifth of train.
        encoder: The default one.
        hub_id: The data set's name on the Hugging Face hub.
        hub_columns: Its ``input`` and ``target`` columns.
    """

    labels_per_class: ClassVar[int]
    held_out_rows: ClassVar[int | None] = None
    val_source: ClassVar[tuple[str, float]] = ("train", 0.1)
    has_test_set: ClassVar[bool] = False
    encoder: ClassVar[str | None] = None
    hub_id: ClassVar[str | None] = None
    hub_columns: ClassVar[dict[str, str]] = {}

    def __init__(
        self,
        source: str | Path | None = None,
        num_labeled: int | None = None,
        num_val: int | None = None,
        num_cal: int | None = None,
        num_th: int | None = None,
        train_on_held_out: bool = False,
        labeled_imbalance: float | None = None,
        pool_imbalance: float | None = None,
        num_unlabeled: int | None = None,
        labeled_sampling: LabeledSampling | None = None,
        labeled_ids: LabeledIds = None,
        whole_test_set: bool = False,
        **options: Unpack[DataOptions],
    ) -> None:
        super().__init__(**options)
        self.source = source
        self.train_on_held_out = train_on_held_out
        self.sizes = {"labeled": num_labeled, "val": num_val, "cal": num_cal, "th": num_th}
        for name, size in self.sizes.items():
            require(size is None or size >= 0, f"num_{name}", size, "at least 0")
        ids = as_path_or_list(labeled_ids)
        if isinstance(ids, list):
            self._given_arguments["labeled_ids"] = LongSetting(ids)
        self.design = SplitDesign(
            labeled_imbalance, pool_imbalance, num_unlabeled, ids, whole_test_set
        )
        self.balances_labels = self.design.balances_labels(labeled_sampling)
        self.leaves_rows_out = pool_imbalance is not None or num_unlabeled is not None

    def read_official(self, folder: Path) -> Listing:
        """List a copy in the layout that the data set's authors publish."""
        raise NotImplementedError

    def download(self, folder: Path) -> None:
        """Fetch a copy into ``folder``."""
        if self.hub_id is None:
            raise UsageError(
                f"{self.title} has no open download. "
                f"Get it from its authors and pass {option('data.source')}."
            )
        download_shards(self.hub_id, folder)

    def read_hub(self, shards: Sequence[Path]) -> Listing:
        """List a copy in the hub's Parquet files."""
        require_all_shards(shards)
        listings: list[Listing] = []
        for prefix, part in SHARD_PARTS.items():
            for shard in (shard for shard in shards if shard.name.startswith(prefix)):
                first_id = sum(map(len, listings))
                listing = list_rows(shard, self.hub_columns, True, first_id=first_id)
                listing.parts = [part] * len(listing)
                listings.append(listing)
        return concatenate(listings)

    @property
    def title(self) -> str:
        """The data set's name."""
        return type(self).__name__.removesuffix("DataModule")

    def default_encoder(self) -> str:
        return self.encoder or super().default_encoder()

    def read(self) -> Listing:
        folder = self._downloaded() if self.source is None else Path(self.source).expanduser()
        try:
            shards = [*folder.glob("train*.parquet"), *folder.glob("*/train*.parquet")]
            if shards and self.hub_columns:  # of several variants, SVHN's cropped digits sort first
                return self.read_hub(sorted(min(shards).parent.glob("*.parquet")))
            return self.read_official(folder)
        except (OSError, RuntimeError) as error:
            raise UsageError(
                f"Found no copy of {self.title} in {folder} ({error}). Give "
                f"{option('data.source')} a folder in the official layout or of the hub's Parquet "
                "files, or leave it out to download the data."
            ) from error

    def _downloaded(self) -> Path:
        folder = cache_folder("downloads") / self.title
        with FileLock(folder.with_suffix(".lock")):
            if not (folder / "complete").exists():
                self._download_or_explain(folder)
                (folder / "complete").touch()
        return folder

    def _download_or_explain(self, folder: Path) -> None:
        try:
            if huggingface_hub.is_offline_mode():
                raise ConnectionError("HF_HUB_OFFLINE is set")
            self.download(folder)
        except UsageError:
            raise
        except Exception as error:  # HTTP clients and archive readers share no base class
            cause = str(error).partition("\n")[0]
            raise UsageError(
                f"Could not download {self.title} ({cause}). Run {command('prepare')} with the "
                f"same options where there is a network, or pass {option('data.source')}."
            ) from error

    def read_rows(self) -> None:
        super().read_rows()
        self._named = self.design.named_rows(self, self.sizes["labeled"])

    def default_num_labeled(self) -> int:
        """The paper's number of labels."""
        return self.labels_per_class * len(self.classes or [])

    def split_settings(self) -> dict[str, object]:
        own = {"train_on_held_out": self.train_on_held_out} | self.design.settings(self._named)
        return super().split_settings() | self.sizes | own

    def has_held_out_sizes(self) -> bool:
        return bool(self.sizes["cal"] or self.sizes["th"])

    def split(self, held_out: bool) -> Splits:
        named = self._named
        train, val, test = self._official_parts(named)
        labeled = np.intersect1d(named, train) if len(named) else self._draw_labeled(train)
        pool = np.concatenate([train, self.rows_of("train", labeled=False), self.rows_of("extra")])
        pool = self.design.draw_pool(self, pool, labeled)
        splits = {"labeled": labeled, "unlabeled": pool, "val": val, "test": test}
        splits = self._with_held_out(splits, held_out)
        self.design.check_named_rows(self, named, splits["labeled"])
        return splits

    def _draw_labeled(self, train: np.ndarray) -> np.ndarray:
        candidates = self.design.labeled_order(self, train)
        labeled, _ = self._take("labeled", self.default_num_labeled(), candidates)
        needed = rows_for_every_class(candidates, self.strata, train)
        one_each = f"at least {needed}, so that each class has a label"
        require(len(labeled) >= needed, "num_labeled", len(labeled), one_each)
        return labeled

    def _with_held_out(self, splits: Splits, held_out: bool) -> Splits:
        labeled = splits["labeled"]
        val = splits["val"]
        if not (held_out or self.train_on_held_out):
            return splits
        size = self.held_out_rows or min(len(val) // 2, MAX_HELD_OUT_ROWS)
        cal, rest = self._take("cal", size, val)
        th, rest = self._take("th", size, rest)
        if self.train_on_held_out:
            return splits | {"labeled": np.concatenate([labeled, cal, th]), "val": rest}
        return splits | {"cal": cal, "th": th}

    def _official_parts(self, named: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The labeled rows of train, val and test, shuffled.

        A missing part is cut from another. The ``named`` rows of train stay there.
        """
        rows = {}
        for part in ("train", "val", "test"):
            rows[part] = self.rng(Stream.TEST_ROWS).permutation(self.rows_of(part, labeled=True))
        is_named = np.isin(rows["train"], named)
        rows["train"] = rows["train"][is_named.argsort(kind="stable")]
        if not len(rows["test"]):
            if self.has_test_set or self.val_source[0] == "test" or self.design.whole_test_set:
                raise UsageError(
                    f"This copy of {self.title} has no test rows with labels. Add the official "
                    "test set to it, or delete the copy and download it again."
                )
            rows["test"], rows["train"] = np.split(rows["train"], [len(rows["train"]) // 5])
        donor, share = ("val", 1.0) if len(rows["val"]) else self.val_source
        if donor == "test" and self.design.whole_test_set:
            donor, share = BenchmarkDataModule.val_source
        default = math.ceil(share * len(rows[donor]))
        spare = {"val": 0, "test": 1, "train": max(1, int(is_named.sum()))}[donor]
        val, rows[donor] = self._take("val", default, rows[donor], spare)
        return rows["train"], val, rows["test"]

    def _take(
        self, split: str, default: int, rows: np.ndarray, spare: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first rows, for ``split``, and the others, of which there are ``spare`` or more."""
        asked = self.sizes[split]
        size = default if asked is None else asked
        available = len(rows) - spare
        if size > available:
            cure = f"Lower {option(f'data.num_{split}')}"
            if split in ("cal", "th"):
                cure += f", or raise {option('data.num_val')}"
            raise UsageError(
                f"The {split} split needs {size:,} rows, but only {available:,} are left for it. "
                f"{cure}."
            )
        return rows[:size], rows[size:]


def from_parts(modality: Modality, parts: Mapping[str, tuple[Any, Iterable[Any]]]) -> Listing:
    """A listing whose rows are numbered in the order given.

    Args:
        modality: The kind of input.
        parts: ``(inputs, labels)`` for "train", and for any of "val", "test" and "extra". Inputs
            are texts, paths, encoded files or an array; a label is None where there is none.
    """
    listing = Listing(modality, [], [], [], [])
    for part, (inputs, labels) in parts.items():
        listing.labels += [None if label is None else str(label) for label in labels]
        listing.parts += [part] * len(inputs)
    pieces = [inputs for inputs, _ in parts.values()]
    if isinstance(pieces[0], np.ndarray):
        listing.inputs = np.concatenate(pieces)  # type: ignore[assignment]
    else:
        listing.inputs = [item for piece in pieces for item in piece]
    listing.ids = [str(row) for row in range(len(listing.parts))]
    return listing
