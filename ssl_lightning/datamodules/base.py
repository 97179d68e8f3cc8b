"""What all DataModules share: splitting their rows, and preparing them for a model."""

import copy
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Self, TypedDict

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from ssl_lightning import distributed
from ssl_lightning.augment import AudioViews, FeatureViews, ImageViews, TensorViews, TextViews
from ssl_lightning.core.batch import Views
from ssl_lightning.core.choice import Choice
from ssl_lightning.core.data import DataRequest, TrainingData
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.datamodules import loaders, run_split
from ssl_lightning.datamodules.encoder_choice import EncoderChooser
from ssl_lightning.datamodules.few_labels import check_few_labels
from ssl_lightning.datamodules.listed_rows import ListedRows
from ssl_lightning.datamodules.overview import overview, split_table
from ssl_lightning.datamodules.splits import SPLITS, Splits
from ssl_lightning.datamodules.storage.decoding import RawRows, report_faults
from ssl_lightning.datamodules.storage.runtimes import settle_runtime
from ssl_lightning.datamodules.storage.stores import FileStore, Store
from ssl_lightning.datamodules.storage.survey import survey
from ssl_lightning.datamodules.storage.trimming import trim_cache
from ssl_lightning.datamodules.training_data import training_data
from ssl_lightning.encoders import Encoder
from ssl_lightning.encoders.defaults import default_encoder
from ssl_lightning.errors import UsageError, option, require
from ssl_lightning.runtime.arguments import KeepsArguments

log = logging.getLogger(__name__)


class DataOptions(TypedDict, total=False):
    """The options of every DataModule.

    Args:
        labeled_batch: Labeled rows in a batch, over all ranks. By default 64, or 16 when
            fine-tuning, and fewer for tiny data.
        unlabeled_batch: Unlabeled rows in a batch, over all ranks. By default 448, or 32 when
            fine-tuning.
        views: Makes the weak and strong views. By default, those that suit the input.
        seed: Decides the splits; the run's own seed decides the rest. By default
            ``seed_everything``'s, or 0.
        num_workers: Threads that read batches ahead, when the rows are on disk; 2 by default.
        skip_unreadable: Name the files that cannot be decoded, and go on without them.
    """

    labeled_batch: int | None
    unlabeled_batch: int | None
    views: Views | None
    seed: int | None
    num_workers: int
    skip_unreadable: bool


class SSLDataModule(LightningDataModule, ListedRows, KeepsArguments):
    """A subclass lists its rows in ``read`` and divides them in :meth:`split`.

    :class:`DataOptions` explains the arguments, and :class:`.ListedRows` what it knows of its rows.

    Attributes:
        prepared: What the last :meth:`prepare` returned.
        feature_key: Names the cache of a frozen encoder's features, if they are cached.
    """

    freeze_by_default = False
    reuse_labels_by_default = False  # whether PabLO lets the model learn from cal and th
    balances_labels = True  # whether labeled batches repeat the rows of small classes
    leaves_rows_out = False  # whether the user has asked for a part of the rows
    rows_fit_in_a_run = True  # whether a run folder may keep a copy of rows that a program holds
    native_size: int | None = None  # small images are stored so, and enlarged on the device

    store: Store
    prepared: TrainingData
    feature_key: str | None = None

    def __init__(
        self,
        labeled_batch: int | None = None,
        unlabeled_batch: int | None = None,
        views: Views | None = None,
        seed: int | None = None,
        num_workers: int = 2,
        skip_unreadable: bool = False,
    ) -> None:
        super().__init__()
        self._asked_batches = {"labeled_batch": labeled_batch, "unlabeled_batch": unlabeled_batch}
        for name, size in self._asked_batches.items():
            require(size is None or size > 0, name, size, "at least 1")
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        require(self.seed >= 0, "seed", seed, "at least 0")
        self.num_workers = num_workers
        self.skip_unreadable = skip_unreadable
        self.origins = {}
        self._asked_views = views
        self._stored_for: tuple[Encoder, Preprocessing, bool] | None = None
        self._has_fixed_splits = False
        # What the latest request asked for, which splits depend on.
        self._frozen = self.freeze_by_default
        self._held_out = False
        self._reads_class_names = True

    # What a subclass overrides.

    def split(self, held_out: bool) -> Splits:
        """The rows of each split, among ``rows_of``. ``held_out`` asks for cal and th."""
        raise NotImplementedError

    def split_settings(self) -> dict[str, object]:
        """What :meth:`split` reads besides the rows. A run resumes only under the same."""
        return {"seed": self.seed, "held_out": self._held_out}

    def has_held_out_sizes(self) -> bool:
        """Whether the user gave cal and th a size, so that :meth:`setup` alone draws them."""
        return False

    def default_encoder(self) -> str:
        """The encoder for a method that names none."""
        return default_encoder(self.modality, self.listing.inputs)

    def default_views(self) -> Views:
        """The views for an encoder in training."""
        if self.modality == "image":  # a value, such as an angle, may not survive a flip or a turn
            return ImageViews(flip=not self.is_regression, warp=not self.is_regression)
        return {"text": TextViews, "audio": AudioViews, "tensor": TensorViews}[self.modality]()

    def adapt(self, encoder: Encoder) -> Preprocessing:
        """The preprocessing for this encoder on these rows."""
        return survey(self.listing, encoder, self.native_size)

    def rows_to_label(self) -> np.ndarray:
        """The rows that ``label`` labels, and ``trainer.predict`` predicts."""
        return np.setdiff1d(self.splits["unlabeled"], self.splits["labeled"])

    def view_reader(self) -> Callable[[str, Tensor], Tensor] | None:
        """``TrainingData.read_view``, for data that draws its views sample by sample."""
        return None

    def load_chunks(self, chunks: Iterable[Tensor]) -> Iterator[Tensor]:
        """The stored inputs of each chunk of rows, for evaluation."""
        return map(self.store.take, chunks)

    # The rows, without an encoder.

    def setup(self, stage: str = "fit") -> None:
        """List the rows. After this, ``splits`` has them split."""
        module = self.trainer and self.trainer.lightning_module
        record = getattr(module, "record", None)
        self._list_rows(record.spec.reading if record else self.reading)

    @cached_property
    def splits(self) -> dict[str, Tensor]:
        """The sorted rows of labeled, unlabeled, cal, th, val and test.

        A model may change them in :meth:`prepare`: decoding finds unreadable files and near
        copies, a plug-in asks for cal and th, and an encoder in training for test rows.
        """
        return _as_tensors(self.without_near_copies().split(self.has_held_out_sizes()))

    def hidden_targets(self, positions: Tensor) -> Tensor:
        """The true labels at these pool positions, where a benchmark has them: for diagnostics."""
        return self.targets[self.splits["unlabeled"][positions]]

    def with_splits(self, splits: Splits) -> Self:
        """A copy that shares the stored rows and keeps these splits, for a side run."""
        other = copy.copy(self)
        other._has_fixed_splits = True
        other._use_splits(splits)
        return other

    def _list_rows(self, reading: int) -> None:
        if hasattr(self, "listing") and reading == self.reading:
            return
        self.reading = reading
        self._stored_for = None
        vars(self).pop("splits", None)
        self.read_rows()
        self._check_labels()

    def _check_labels(self) -> None:
        rows = self.rows_of("train", labeled=True)
        if len(self.targets[rows].unique()) < 2:
            only_label = self.listing.labels[rows[0]] if len(rows) else None
            check_few_labels(self, only_label, self._reads_class_names)

    # The rows for one model.

    def choose_encoder(
        self, default: Encoder, budget: float | None, device: torch.device, may_quantise: bool
    ) -> Choice:
        """See :meth:`EncoderChooser.choose`. It comes before :meth:`prepare`."""
        self._list_rows(self.reading)
        self._frozen = True
        return EncoderChooser(self, device, may_quantise).choose(default, budget)

    def prepare(self, request: DataRequest) -> TrainingData:
        """Store the rows as the encoder takes them, or as its features, and settle the splits."""
        if self._has_fixed_splits:
            return self.prepared
        run = request.run
        self._list_rows(run.spec.reading if run else self.reading)
        self._reads_class_names = request.reads_class_names
        self._check_labels()
        earlier_fingerprint = self._stored_for and self.prepared.spec.fingerprint
        self._frozen = request.frozen
        self._held_out = request.held_out
        self._batch_sizes = loaders.batch_sizes(self, self._asked_batches, request)
        self._views = self._choose_views()
        if self._stored_for != (request.encoder, request.encoder.preprocessing, request.frozen):
            settle_runtime(self.listing, request)
            self._store_rows(request.encoder)
            self.store = self.store.resident_on(request.device)
        self._use_splits(self._splits_for(request))
        self._stored_for = (request.encoder, request.encoder.preprocessing, request.frozen)
        if request.to_train and distributed.rank() == 0 and log.isEnabledFor(logging.INFO):
            if not (run and earlier_fingerprint):
                log.info(overview(self, request))
            elif earlier_fingerprint != self.prepared.spec.fingerprint:
                log.info("The model keeps the splits it was trained with:\n%s", split_table(self))
        return self.prepared

    def _splits_for(self, request: DataRequest) -> Splits:
        """A trained model's own splits if these are its rows, and otherwise a new draw."""
        run = request.run
        splits = run and run_split.splits_of_run(self, run, request.to_train)
        if run and splits:
            self._held_out = run.spec.held_out
            if run.spec.held_out and not run.reuses_held_out:  # and nor do its side runs
                self.reuse_labels_by_default = False
        else:
            splits = self.split(request.held_out)
        is_reused = run.reuses_held_out if run else request.reuses_held_out
        return run_split.without_learned_val_rows(splits) if is_reused else splits

    def _choose_views(self) -> Views:
        views = self._asked_views or (FeatureViews() if self._frozen else self.default_views())
        if self._frozen and isinstance(views, ImageViews | TextViews | AudioViews):
            raise UsageError(
                "A frozen encoder sees each row once. "
                f"Pass {option('model.freeze', False)} to use these views."
            )
        return views

    def _store_rows(self, encoder: Encoder) -> None:
        listing = self.listing
        inputs = listing.inputs
        if listing.paraphrases:  # the paraphrase of row i is stored as row N + i
            pairs = zip(listing.paraphrases, inputs, strict=True)
            inputs = [*inputs, *(paraphrase or text for paraphrase, text in pairs)]
        self._stored_for = None
        self._raw = raw = RawRows(inputs, self.modality, encoder.preprocessing)
        self.digests = raw.digests[: len(listing)]
        vars(self).pop("units", None)
        self.without_near_copies().split(self._held_out)  # refuse a wrong size before the slow part
        self.store = raw.encode(encoder) if self._frozen else raw.pack()
        self.feature_key = raw.feature_key
        trim_cache()
        self.readable = np.ones(len(listing), bool)
        listing.notes += raw.notes(listing.ids)
        if raw.faults:
            listing.notes.append(report_faults(raw.faults, listing.ids, self.skip_unreadable))
            self.readable[[*raw.faults]] = False
            self._check_labels()

    def _use_splits(self, splits: Splits) -> None:
        self.splits = _as_tensors(splits)
        self.prepared = training_data(self, self._views, self._batch_sizes, self._held_out)

    # Lightning's loaders.

    def train_dataloader(self) -> loaders.Loader:
        """The model's batches, from wherever its training stands."""
        module = loaders.module_of(self)
        threads = self.num_workers if isinstance(self.store, FileStore) else 0
        return loaders.training_loader(module, threads)

    def val_dataloader(self) -> loaders.EvalLoader:
        """The val rows, each once over all ranks."""
        return loaders.scoring_loader(self, "val")

    def test_dataloader(self) -> loaders.EvalLoader:
        """The test rows, each once over all ranks."""
        return loaders.scoring_loader(self, "test")

    def predict_dataloader(self) -> loaders.EvalLoader:
        """The :meth:`rows_to_label`, in order."""
        return loaders.pool_loader(self)


def _as_tensors(splits: Splits) -> dict[str, Tensor]:
    no_rows = np.empty(0, int)
    return {name: torch.from_numpy(np.sort(splits.get(name, no_rows))).long() for name in SPLITS}
