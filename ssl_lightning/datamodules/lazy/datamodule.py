"""A DataModule over a user's own Datasets, which it never reads whole."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset

from ssl_lightning import distributed
from ssl_lightning.core.batch import Batch, Views
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.datamodules import loaders
from ssl_lightning.datamodules.lazy import draws
from ssl_lightning.datamodules.lazy.class_folders import folder_names, relabeled, renumbered
from ssl_lightning.datamodules.lazy.samples import Dataset, Samples, Transform, as_sample, seeded
from ssl_lightning.datamodules.own import OwnDataOptions
from ssl_lightning.datamodules.python_data import kinds
from ssl_lightning.datamodules.python_data.targets import as_cells, list_targets
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.storage.keys import KEY, digest
from ssl_lightning.datamodules.storage.survey import survey
from ssl_lightning.datamodules.tensors import TensorDataModule
from ssl_lightning.encoders import Encoder
from ssl_lightning.errors import UsageError, option, require
from ssl_lightning.runtime.forking import in_workers

if TYPE_CHECKING:
    from ssl_lightning.module import SSLModule

SURVEYED_ROWS = {"image": 1, "tensor": 1_000}


class DatasetDataModule(TensorDataModule):
    """Map-style Datasets of images or tensors, read in worker processes as batches need them.

    So they may be larger than memory. An item is an input or ``(input, target)``. A Dataset that
    makes both views itself gives ``((weak, strong), target)``, and needs no transform here.

    Args:
        labeled: Its rows train. Those with the target -1 or None join the pool.
        unlabeled: The pool. Its targets are ignored.
        val: To choose the best checkpoint on.
        test: To test on; by default a fifth of ``labeled``.
        transform: Makes a sample as it is evaluated, such as a resize. A torchvision or an
            albumentations transform, or any function of one input.
        weak: Makes a weak view from a sample as the Dataset gives it; by default ``transform``.
        strong: Likewise, a strong view. Without it, the library's batched views follow
            ``transform``.
        targets: Those of ``labeled``. By default its ``targets`` attribute, or it is read once.
        modality: By default "image" for uint8 pixels and floats in [0, 1], and otherwise "tensor",
            which reaches your own encoder as it is.

    Example:
        >>> from torchvision.datasets import FakeData
        >>> from torchvision.transforms import v2
        >>> photos = FakeData(100, image_size=(3, 32, 32), num_classes=2)
        >>> data = DatasetDataModule(
        ...     Subset(photos, range(20)),
        ...     Subset(photos, range(20, 100)),
        ...     weak=v2.RandomCrop(32, padding=4),
        ...     strong=v2.RandAugment(),
        ... )
        >>> data.setup()
        >>> len(data.splits["unlabeled"])
        80
    """

    freeze_by_default = False
    rows_fit_in_a_run = False

    def __init__(
        self,
        labeled: Dataset,
        unlabeled: Dataset | None = None,
        val: Dataset | None = None,
        test: Dataset | None = None,
        transform: Transform | None = None,
        weak: Transform | None = None,
        strong: Transform | None = None,
        targets: Sequence[Any] | None = None,
        modality: Literal["image", "tensor"] | None = None,
        **options: Unpack[OwnDataOptions],
    ) -> None:
        super().__init__(labeled, targets, unlabeled, val, test, modality, **options)
        self.link_near_copies = False  # finding them would read every row
        self._datasets = {name: one for name, one in self._sources.items() if one is not None}
        for dataset in self._datasets.values():
            is_map_style = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
            require(is_map_style, "A Dataset", type(dataset), "one with __len__ and __getitem__")
        require(len(labeled) > 0, "len(labeled)", 0, "at least 2")
        require(strong is not None or weak is None, "strong", None, "given together with `weak`")
        transforms = {"plain": transform, "weak": weak or transform, "strong": strong}
        for name, given in {"transform": transform, "weak": weak, "strong": strong}.items():
            is_usable = given is None or callable(given)
            require(is_usable, name, type(given), "one function; join several with Compose")
        self._samples = Samples([*self._datasets.values()], transforms)
        self._has_own_views = strong is not None

    def read(self) -> Listing:
        samples = self._samples
        listing = Listing(self._find_modality(), [], samples, [], [])  # type: ignore[arg-type]
        cells = {}
        for name, dataset in self._datasets.items():
            prefix = "" if name == "inputs" else f"{name}/"
            listing.ids += [f"{prefix}{index}" for index in range(len(dataset))]
            listing.parts += [name if name in ("val", "test") else "train"] * len(dataset)
            cells[name] = self._cells(name, dataset)
        self._follow_folders(listing, cells)
        self._set_labels(listing, cells)
        return listing

    def _follow_folders(self, listing: Listing, cells: dict[str, list[str | None]]) -> None:
        """Match the classes of ImageFolders by name, since one may lack a folder of another."""
        names = folder_names(_unwrap(self._datasets["inputs"])[0])
        if not names or self.is_regression:
            return
        for split in ("val", "test"):
            if split in cells and (own_names := folder_names(_unwrap(self._datasets[split])[0])):
                cells[split] = renumbered(split, cells[split], own_names, names)
        if self._targets is None and not self.named_classes:
            listing.declared_classes = names
            cells.update({split: relabeled(column, names) for split, column in cells.items()})

    def class_names(self) -> list[str]:
        """An ImageFolder's stay in its order, so that its ids are the model's columns."""
        folders = self.listing.declared_classes
        covers_labels = {*self.listing.labels} <= {*folders, None}
        return folders if folders and covers_labels else super().class_names()

    def _find_modality(self) -> Literal["image", "tensor"]:
        samples = self._samples
        samples.shape = None
        samples.are_images = False
        with seeded(0):
            first = samples[0]
            pool = self._datasets.get("unlabeled") or self._datasets["inputs"]
            self._has_own_views |= as_sample(pool[0]).strong is not None
        are_pixels = kinds.look_like_images(first.shape, first)
        samples.are_images = self._modality == "image" or (self._modality is None and are_pixels)
        samples.shape = tuple(samples.take(torch.arange(1)).shape[1:])
        return "image" if samples.are_images else "tensor"

    def _cells(self, name: str, dataset: Dataset) -> list[str | None]:
        if name == "unlabeled":
            return [None] * len(dataset)
        targets = self._targets if name == "inputs" else None
        if targets is None:
            targets = _stated_targets(dataset)
        if targets is None:
            with seeded(0):
                targets = [as_sample(dataset[index]).target for index in range(len(dataset))]
        cells = as_cells(name, list_targets(name, targets, self.is_regression), self.is_regression)
        require(len(cells) == len(dataset), "len(targets)", len(cells), str(len(dataset)))
        if name != "inputs" and not any(cells):
            raise UsageError(f"{name} has no targets. Its items must be (input, target).")
        return cells

    @cached_property
    def digests(self) -> np.ndarray:
        """A row is known by its Dataset and its index there, seen through any ``Subset``."""
        bases: list[Dataset] = []
        parts = []
        for dataset in self._datasets.values():
            base, indices = _unwrap(dataset)
            if not any(base is other for other in bases):
                bases.append(base)
            number = next(place for place, other in enumerate(bases) if other is base)
            name = np.frombuffer(digest(f"{number} {type(base).__name__} {len(base)}"), np.uint64)
            parts.append(name + indices.astype(np.uint64)[:, None])
        return np.concatenate(parts).view(KEY)[:, 0]

    def default_encoder(self) -> str:
        if self.modality == "tensor" and len(self._samples.shape or ()) == 3:
            raise UsageError(
                "These samples look like normalised images. Leave Normalize out of the transforms, "
                f"since an encoder does that itself, or give {option('model.encoder')} your own."
            )
        return super().default_encoder()

    def adapt(self, encoder: Encoder) -> Preprocessing:
        rows = torch.from_numpy(self.rows_of("train"))
        count = min(len(rows), SURVEYED_ROWS[self.modality])
        spread_out = rows[torch.linspace(0, len(rows) - 1, count).long()]
        inputs = self._samples.take(spread_out).numpy()
        some = replace(self.listing, inputs=inputs, parts=["train"] * count)  # type: ignore[arg-type]
        return survey(some, encoder, self.native_size)

    def _choose_views(self) -> Views:
        if not self._has_own_views:
            return super()._choose_views()
        if self._frozen:
            raise UsageError(
                "A frozen encoder sees each row once, and so none of your views. "
                f"Pass {option('model.freeze', False)}."
            )
        require(self._asked_views is None, "views", self._asked_views, "None beside your own")
        return _ViewsOfSamples()

    def _store_rows(self, encoder: Encoder) -> None:
        if self._frozen:  # the features fit in memory, and are cached
            super()._store_rows(encoder)
        else:
            self.store = self._samples  # type: ignore[assignment]

    def view_reader(self) -> Callable[[str, Tensor], Tensor] | None:
        return partial(_read_view, self._samples) if self._has_own_views else None

    def load_chunks(self, chunks: Iterable[Tensor]) -> Iterator[Tensor]:
        if self._frozen:
            return super().load_chunks(chunks)
        return in_workers(self._samples.take, chunks, self.num_workers)

    def train_dataloader(self) -> loaders.Loader:
        return super().train_dataloader() if self._frozen else loaders.Loader(self._batches)

    def _batches(self) -> Iterator[Batch]:
        module = loaders.module_of(self)
        data = module.data
        first = module.trainer.global_step * module.trainer.accumulate_grad_batches
        # What one step has asked for is drawn ahead for later ones. That changes no result.
        ahead = Counter(_usual_draws(module) if self._has_own_views else ())
        positions_of: deque[Tensor] = deque()

        def plans() -> Iterator[draws.Plan]:
            for number in itertools.count(first):
                labeled, positions = module.batches.rows(number)
                positions_of.append(positions)
                keys = module.seed, number, distributed.rank()
                yield draws.Plan(keys, labeled, data.splits["unlabeled"][positions], dict(ahead))

        load = partial(draws.load, self._samples)
        handed_out: deque[draws.SampleDraws] = deque(maxlen=2)  # Lightning fetches one ahead
        for loaded in in_workers(load, plans(), self.num_workers):
            targets = data.targets[loaded.plan.labeled]
            number = loaded.plan.keys[1]
            batch = Batch(number, loaded.labeled, targets, loaded.unlabeled, positions_of.popleft())
            if self._has_own_views:
                for earlier in handed_out:
                    ahead |= earlier.used
                handed_out.append(draws.SampleDraws(self._samples, loaded))
                batch = batch._replace(draws=handed_out[-1])
            yield batch


class _ViewsOfSamples(Views):
    """Stands for per-sample transforms, which cannot be run on a batch that is stored already."""

    capturable = False

    def weak(self, inputs: Tensor) -> Tensor:
        raise UsageError(
            "This data draws its views from its samples, and not from a tensor. "
            "Ask the step for one, or call super().make_view(name, batch)."
        )

    strong = weak


def _usual_draws(module: "SSLModule") -> list[str]:
    if not module.uses_pool or not module.spec.pool_size:
        return ["labeled"]
    proposer = module.plugins.proposer
    reads_weak_view = proposer is None or proposer.reads_weak_view
    return ["labeled", "strong", "weak"] if reads_weak_view else ["labeled", "strong"]


def _read_view(samples: Samples, kind: str, rows: Tensor) -> Tensor:
    with seeded(int(torch.randint(2**31, ()))):
        return samples.view(samples.read_all(rows), kind)


def _unwrap(dataset: Dataset) -> tuple[Dataset, np.ndarray]:
    """The Dataset under any Subsets, and the indices into it."""
    if not isinstance(dataset, Subset):
        return dataset, np.arange(len(dataset))
    base, indices = _unwrap(dataset.dataset)
    return base, indices[np.asarray(dataset.indices, int)]


def _stated_targets(dataset: Dataset) -> list[Any] | None:
    """torchvision's ``targets``, unless the items say otherwise."""
    base, indices = _unwrap(dataset)
    targets = getattr(base, "targets", None)
    if targets is None or len(targets) != len(base) or getattr(base, "target_transform", None):
        return None
    stated = [targets[index] for index in indices.tolist()]
    with seeded(0):
        checked = np.unique(np.linspace(0, len(stated) - 1, 8).astype(int)).tolist()
        agree = all(np.array_equal(as_sample(dataset[at]).target, stated[at]) for at in checked)
    return stated if agree else None
