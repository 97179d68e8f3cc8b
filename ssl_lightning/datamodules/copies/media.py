"""Copies among images or clips: features propose pairs, and their pixels or sound decide."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ssl_lightning import distributed
from ssl_lightning.datamodules.copies.candidates import Neighbors
from ssl_lightning.datamodules.splits import join_units
from ssl_lightning.datamodules.storage.cache import RowCache
from ssl_lightning.datamodules.storage.chunks import prefetch
from ssl_lightning.datamodules.storage.decoding import RawRows
from ssl_lightning.datamodules.storage.keys import digest, digest_each, distinct
from ssl_lightning.datamodules.storage.stores import Store
from ssl_lightning.errors import UsageError
from ssl_lightning.runtime.files import cache_folder
from ssl_lightning.runtime.progress import progress_bar

if TYPE_CHECKING:
    from ssl_lightning.datamodules.copies.pixels import Pixels
    from ssl_lightning.datamodules.copies.sound import Sound

VERSION = "1"  # raise it when a sketch, its features or an overlap changes
CHUNK = 128
ROUNDS = 4
RANDOM_PAIRS = 256
USUAL_QUANTILE = 0.9
MARGIN = 1.6
MAX_NEEDED_OVERLAP = 0.85


class MediaCopies:
    """Compares samples by small sketches. Results are cached, so a later run decodes nothing.

    Args:
        raw: The inputs.
        store: Their features if the encoder is ``frozen``, and else their decoded arrays.
        frozen: See ``store``.
    """

    def __init__(self, raw: RawRows, store: Store, frozen: bool) -> None:
        self.raw = raw
        self.store = store
        self.frozen = frozen
        self.measure = _measure_for(raw)
        self.sketch = lru_cache(self.measure.sketches_in_memory)(self._sketch)
        self.cache = cache_folder("copies", required=False) / digest(VERSION, raw.key).hex()

    def pairs(self, labeled: np.ndarray, others: np.ndarray) -> np.ndarray:
        """``(P, 2)`` rows, one of them ``labeled``. The given rows all differ in content."""
        rows = np.concatenate([labeled, others])
        searches = self._searches(rows, len(labeled))
        # From here on, indices into `rows`.
        queries = np.arange(len(labeled))
        units = np.arange(len(rows))
        all_pairs = []
        all_overlaps = []
        for _ in range(ROUNDS):  # a sample's neighbours may all be copies, and hide further ones
            proposed = [search.pairs(queries, units) for search in searches]
            pairs = np.unique(np.concatenate(proposed), axis=0)
            overlaps = self._overlaps(rows[pairs])
            all_pairs.append(pairs)
            all_overlaps.append(overlaps)
            alike = pairs[overlaps >= self.measure.min_overlap]
            if not len(alike):
                break
            queries = np.intersect1d(queries, alike)
            units = join_units(units, alike)
        overlaps = np.concatenate(all_overlaps)
        are_copies = overlaps >= self._needed_overlap(overlaps, labeled)
        return rows[np.concatenate(all_pairs)[are_copies]]

    def _needed_overlap(self, of_candidates: np.ndarray, labeled: np.ndarray) -> float:
        """More where distinct samples look alike too, as the parts on a production line do."""
        least = self.measure.min_overlap
        of_rejected = of_candidates[of_candidates < least]
        drawn = np.random.default_rng(0).choice(labeled, (RANDOM_PAIRS, 2))
        of_random = self._overlaps(drawn[drawn[:, 0] != drawn[:, 1]])
        usual = max(_high_quantile(of_rejected), _high_quantile(of_random))
        return min(least + MARGIN * usual, MAX_NEEDED_OVERLAP)

    def _searches(self, rows: np.ndarray, num_labeled: int) -> list[Neighbors]:
        if not self.frozen:
            return [Neighbors(self._features(rows).__getitem__, len(rows))]
        # The encoder's features spare decoding the pool again. A miss among the labeled rows costs
        # most, so these are searched by their sketches too.
        row_tensor = torch.from_numpy(rows)
        by_encoder = Neighbors(lambda indices: self.store.take(row_tensor[indices]), len(rows))
        by_sketch = Neighbors(self._features(rows[:num_labeled]).__getitem__, num_labeled)
        return [by_encoder, by_sketch]

    def _sketch(self, row: int) -> np.ndarray:
        if not self.frozen:
            return self.measure.sketch(self.store.take(torch.tensor([row]))[0].cpu().numpy())
        if row not in (decoded := self.raw.decode([row])):  # it was readable when it was encoded
            raise UsageError(self.raw.faults[row])
        return self.measure.sketch(decoded[row])

    def _features(self, rows: np.ndarray) -> Tensor:
        def compute(chunk: np.ndarray) -> np.ndarray:
            return np.stack([self.measure.features(self.sketch(row)) for row in chunk.tolist()])

        return torch.from_numpy(self._cached("features", self.raw.digests[rows], rows, compute))

    def _overlaps(self, pairs: np.ndarray) -> np.ndarray:
        def compute(chunk: np.ndarray) -> np.ndarray:
            first = [self.sketch(row) for row in chunk[:, 0].tolist()]
            second = [self.sketch(row) for row in chunk[:, 1].tolist()]
            return self.measure.overlaps(first, second)[:, None]

        if not len(pairs):
            return np.empty(0)
        keys = digest_each(self.raw.digests[pairs])
        return self._cached("overlaps", keys, pairs, compute)[:, 0]

    def _cached(
        self,
        name: str,
        keys: np.ndarray,
        items: np.ndarray,
        compute: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """A vector for each item, computed only where the cache lacks its key."""
        cache = RowCache(self.cache / name)
        first, inverse = distinct(keys)
        keys = keys[first]
        found, values = cache.read(keys)
        missing = np.flatnonzero(~found)
        if not len(missing):
            return values[inverse]
        # In their own order, neighbouring pairs share a sketch.
        missing = missing[first[missing].argsort()]
        chunks = np.split(items[first[missing]], range(CHUNK, len(missing), CHUNK))
        results = prefetch(compute, chunks, min(self.measure.max_threads, torch.get_num_threads()))
        is_quiet = distributed.rank() > 0 or len(chunks) < 10
        bar = progress_bar(
            "Looking for copies", "steps", iterable=results, total=len(chunks), disable=is_quiet
        )
        new = np.concatenate(list(bar)).astype(np.float32)
        cache.add(keys[missing], new)
        if not found.any():
            values = np.empty((len(keys), new.shape[1]), np.float32)
        values[missing] = new
        return values[inverse]


def _measure_for(raw: RawRows) -> "Pixels | Sound":
    """Sound needs scipy.signal and pixels torchvision, and each is slow to import."""
    if raw.modality == "image":
        from ssl_lightning.datamodules.copies.pixels import Pixels

        return Pixels()

    from ssl_lightning.datamodules.copies.sound import Sound

    return Sound(raw.preprocessing.sample_rate)


def _high_quantile(overlaps: np.ndarray) -> float:
    return np.quantile(overlaps, USUAL_QUANTILE) if len(overlaps) else 0.0
