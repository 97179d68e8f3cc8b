"""The sizes of batches, and the loaders that a DataModule hands to Lightning."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ssl_lightning import distributed
from ssl_lightning.core.batch import Batch, EvalBatch
from ssl_lightning.core.data import DataRequest
from ssl_lightning.core.pipelines import FEATURE_CHUNK_ROWS
from ssl_lightning.datamodules.run_split import refuse_training_rows
from ssl_lightning.datamodules.storage.chunks import prefetch
from ssl_lightning.errors import UsageError, option

if TYPE_CHECKING:
    from ssl_lightning.datamodules.base import SSLDataModule
    from ssl_lightning.module import SSLModule

PUBLISHED_BATCH_SIZES = (64, 448)
FINE_TUNING_BATCH_SIZES = (16, 32)
MIN_BATCH_SIZE = 8


class Loader:
    """Not a DataLoader, so that Lightning leaves its sharding alone."""

    def __init__(self, start: Callable[[], Iterator[Batch | EvalBatch]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[Batch | EvalBatch]:
        return self._start()


class SizedLoader(Loader):
    """A :class:`Loader` of ``length`` batches."""

    def __init__(self, start: Callable[[], Iterator[EvalBatch]], length: int) -> None:
        super().__init__(start)
        self._length = length

    def __len__(self) -> int:
        return self._length


EvalLoader = SizedLoader | list[EvalBatch]  # Lightning takes an empty list for no loader


def module_of(source: "SSLDataModule") -> "SSLModule":
    """The model that a Trainer has joined ``source`` with."""
    module = source.trainer and source.trainer.lightning_module
    if not hasattr(module, "record"):
        raise UsageError(
            "This DataModule decodes its rows for a model. Give both to a Trainer, as in "
            "trainer.fit(FixMatch(), datamodule); `splits` has the rows without one."
        )
    return module  # type: ignore[return-value]


def scoring_loader(source: "SSLDataModule", split: str) -> EvalLoader:
    """The rows of "val" or "test", with their true labels."""
    module = module_of(source)

    def make() -> EvalLoader:
        rows = module.data.splits[split]
        if module.trainer.state.fn != "fit":
            refuse_training_rows(source, module.record.trained_on, split)
        return _evaluation_loader(source, rows, source.targets, module.pipeline.is_frozen)

    return _deferring_refusal(make)


def pool_loader(source: "SSLDataModule") -> EvalLoader:
    """The rows to label, without any label that the model may not see."""
    module = module_of(source)

    def make() -> EvalLoader:
        targets = module.data.targets
        rows = torch.from_numpy(source.rows_to_label())
        return _evaluation_loader(source, rows, targets, module.pipeline.is_frozen)

    return _deferring_refusal(make)


def _deferring_refusal(make: Callable[[], EvalLoader]) -> EvalLoader:
    """The loader that ``make`` gives, or one that raises its UsageError when it is first used.

    Lightning patches ``DataLoader`` while it asks for a loader, and an error there would leave the
    patch on all the loaders that the user makes later.
    """
    try:
        return make()
    except UsageError as error:
        refusal = error

    def start() -> Iterator[EvalBatch]:
        raise refusal

    return SizedLoader(start, 1)


def training_loader(module: "SSLModule", threads: int) -> Loader:
    """Endless batches, from the step at which training stands when they are first asked for."""

    def start() -> Iterator[Batch]:
        trainer = module.trainer
        numbers = itertools.count(trainer.global_step * trainer.accumulate_grad_batches)
        return prefetch(module.batches.batch, numbers, threads)

    return Loader(start)


def _evaluation_loader(
    source: "SSLDataModule", rows: Tensor, targets: Tensor, are_features: bool
) -> EvalLoader:
    """Batches of ``rows``, of which each rank gets a share."""
    if not len(rows):
        return []
    rows_per_rank = 16 if source.modality == "audio" else 256  # clips are padded to the longest
    if are_features:
        rows_per_rank = FEATURE_CHUNK_ROWS
    size = rows_per_rank * distributed.world_size()

    chunks = rows.split(size)
    shares = [distributed.shard(chunk) for chunk in chunks]
    # A rank without rows loads one all the same, to keep in step with the others.
    loaded = [share if len(share) else rows[:1] for share in shares]

    def start() -> Iterator[EvalBatch]:
        return map(EvalBatch, source.load_chunks(loaded), (targets[share] for share in shares))

    return SizedLoader(start, len(chunks))


def batch_sizes(
    source: "SSLDataModule", asked: Mapping[str, int | None], request: DataRequest
) -> tuple[int, int]:
    """The labeled and the unlabeled rows in a batch: as asked, as in the run, or the default."""
    usual = (request.run and request.run.batch_sizes) or _default_sizes(source, request)
    labeled = asked["labeled_batch"] or usual[0]
    unlabeled = asked["unlabeled_batch"] or usual[1]
    if request.to_train:
        _check_shareable("labeled_batch", labeled)
        _check_shareable("unlabeled_batch", unlabeled)
    return labeled, unlabeled


def _default_sizes(source: "SSLDataModule", request: DataRequest) -> tuple[int, int]:
    if request.frozen:
        return PUBLISHED_BATCH_SIZES
    usual = FINE_TUNING_BATCH_SIZES if request.encoder.pretrained else PUBLISHED_BATCH_SIZES
    # A batch far larger than the data only repeats it.
    labeled = _size_that_holds(len(source.rows_of("train", labeled=True)))
    unlabeled = _size_that_holds(len(source.rows_of()))
    return min(usual[0], labeled), min(usual[1], unlabeled)


def _size_that_holds(count: int) -> int:
    """The next power of two, which suits most numbers of ranks."""
    return 2 ** math.ceil(math.log2(max(count, MIN_BATCH_SIZE)))


def _check_shareable(name: str, size: int) -> None:
    ranks = distributed.world_size()
    if size % ranks:
        below = size - size % ranks
        nearest = " or ".join(str(size) for size in (below, below + ranks) if size)
        raise UsageError(
            f"{ranks} ranks cannot share a batch of {size} rows. "
            f"Set {option(f'data.{name}')} to {nearest}."
        )
