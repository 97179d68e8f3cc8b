"""Decoding or encoding a whole data set once, into the cache.

A *row* is an index into the inputs.
"""

import itertools
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ssl_lightning import distributed
from ssl_lightning.core.modality import Modality
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.datamodules.storage.cache import RowCache, SharedFile, read_array, row_digests
from ssl_lightning.datamodules.storage.chunks import prefetch
from ssl_lightning.datamodules.storage.decoder import Decoder, device_of
from ssl_lightning.datamodules.storage.feature_file import map_features, write_features
from ssl_lightning.datamodules.storage.identity import encoder_identity
from ssl_lightning.datamodules.storage.keys import digest, distinct
from ssl_lightning.datamodules.storage.stores import FileStore, RowIndex, Store, TensorStore, stack
from ssl_lightning.encoders import Encoder, int8
from ssl_lightning.errors import UsageError, counted, option
from ssl_lightning.runtime.files import cache_folder
from ssl_lightning.runtime.progress import progress_bar

VERSION = "2"  # raise it when a decoder or an encoder's pooling changes its result
FAST_CHUNK_SCALE = 4  # for a GPU, or for several passes at once
MAX_TUNED_SECONDS = 120  # a training batch is padded to its longest clip
SECONDS_BETWEEN_SHARDS = 5
TRIAL_ROWS = 4
MAX_WORKERS = 16


class RawRows(Decoder):
    """A decoder of many inputs: it works in threads, shows its progress, and caches its results.

    Args:
        inputs: Paths, encoded files, texts or arrays.
        modality: What they are.
        preprocessing: How they become tensors.

    Attributes:
        digests: ``(N,)``, of each input's content.
        key: A digest of all that decoding depends on, besides the content.
        feature_key: Names the :func:`feature_cache` that :meth:`encode` has used, if any.
    """

    def __init__(
        self, inputs: Sequence[Any] | np.ndarray, modality: Modality, preprocessing: Preprocessing
    ) -> None:
        super().__init__(inputs, modality, preprocessing)
        self.digests = row_digests(inputs, are_paths=modality != "text")
        array_shape = getattr(inputs[0], "shape", "")
        self.key = digest(VERSION, modality, repr(preprocessing), str(array_shape))
        self.feature_key: str | None = None
        self._blanks = RowCache(cache_folder("blanks", required=False) / self.key.hex())
        self._packed: RowIndex | None = None
        self._workers = min(MAX_WORKERS, torch.get_num_threads())

    def notes(self, ids: Sequence[str]) -> list[str]:
        """Name, by their ``ids``, the files that decoded to one colour or to silence."""
        blank = self.digests[list(self._new_blanks)]
        if self._blanks.shards():  # cached inputs were not decoded again
            keys = self.digests[distinct(self.digests)[0]]
            was_blank, _ = self._blanks.read(keys)
            blank = np.concatenate([blank, keys[was_blank]])
        return self._blank_note(np.flatnonzero(np.isin(self.digests, blank)).tolist(), ids)

    def _chunks(
        self, rows: np.ndarray, activity: str, scale: int = 1, by_length: bool = False
    ) -> Iterator[dict[int, np.ndarray]]:
        """The decoded rows, a few at a time.

        Args:
            rows: Those to decode.
            activity: The title of the progress bar.
            scale: Multiplies the rows in a chunk.
            by_length: Put texts or clips of about one length together.
        """
        chunks = self._plan(rows, scale, by_length, self._workers - 1)
        is_hidden = distributed.rank() > 0 or not chunks
        with progress_bar(activity, "rows", total=len(rows), disable=is_hidden) as bar:
            for is_oversized, group in itertools.groupby(chunks, lambda chunk: chunk.is_oversized):
                row_lists = [chunk.rows for chunk in group]
                workers = 0 if is_oversized else self._workers  # one long recording at a time
                decoded = prefetch(self.decode, row_lists, workers)
                for chunk_rows in row_lists:
                    yield next(decoded)
                    bar.update(len(chunk_rows))
        blank = np.unique(self.digests[list(self._new_blanks)])
        self._blanks.add(blank, np.ones((len(blank), 1), bool))

    def pack(self) -> Store:
        """Decode every row once, into a file that later runs and other ranks reuse."""
        if isinstance(self.inputs, np.ndarray) and distributed.world_size() == 1:
            return TensorStore(self._conform(self.inputs))
        file = SharedFile(f"{digest(self.key, self.digests).hex()}.bin", self._write_rows)
        index = file.read(self._read_index)
        self._packed = index
        if self.modality == "audio":
            max_samples = MAX_TUNED_SECONDS * self.preprocessing.sample_rate
            for row in np.flatnonzero(index.sizes > max_samples).tolist():
                self.faults[row] = (
                    f"is over {MAX_TUNED_SECONDS} s, the limit for fine-tuning. "
                    "Cut it, or freeze the encoder."
                )
        return FileStore(file, index)

    def _write_rows(self, path: Path) -> None:
        """Write the decoded rows end to end, and then their index."""
        sizes = np.zeros(len(self.inputs), np.int64)
        checksums = np.zeros(len(self.inputs), np.int64)
        array = np.empty(0)
        with path.open("wb") as file:
            for arrays in self._chunks(np.arange(len(self.inputs)), "Decoding"):
                for row, array in arrays.items():
                    contents = np.ascontiguousarray(array).data
                    sizes[row] = array.size
                    checksums[row] = zlib.crc32(contents)
                    file.write(contents)
            fixed_shape = array.shape if array.ndim > 1 else ()  # sequences have none
            example = np.empty((0, *fixed_shape), array.dtype)
            np.savez(file, **RowIndex(sizes, checksums, example)._asdict())
        if self._packed is not None and not np.array_equal(checksums, self._packed.checksums):
            raise UsageError(
                "The cache was lost during the run, and the inputs have changed since. Start again."
            )

    def _read_index(self, path: Path) -> RowIndex:
        index = RowIndex(*(read_array(path, name) for name in RowIndex._fields))
        unreadable_rows = np.flatnonzero(index.sizes == 0).tolist()
        if self.decode(unreadable_rows):  # names the faults again, unless they are gone
            raise ValueError(f"{path} lacks rows that can now be read")
        return index

    @torch.no_grad()
    def encode(self, encoder: Encoder) -> TensorStore:
        """The ``(N, D)`` features of all rows; zeros for one that cannot be decoded.

        Only content that this encoder has never seen is encoded; the rest comes from the cache.
        """
        if isinstance(self.inputs, np.ndarray) and not encoder.state_dict():  # too cheap to cache
            return super().encode(encoder)

        distinct_rows, inverse = distinct(self.digests)
        identity = encoder_identity(encoder, lambda: self._trial(encoder, distinct_rows))
        runtime = int8.int8_version() if self.uses_int8(encoder) else ""
        cache_key = digest(self.key, identity, runtime)
        self.feature_key = cache_key.hex()
        cache = feature_cache(self.feature_key)

        def all_features() -> np.ndarray:
            if len(distinct_rows) == len(self.inputs):  # in their own order, they need no copy
                return self._features(encoder, cache, np.arange(len(self.inputs)))
            return self._features(encoder, cache, distinct_rows)[inverse]

        if distributed.world_size() == 1:
            features = all_features()
        else:  # each rank encodes a share; then all map one file
            own_rows = distinct_rows[distributed.rank() :: distributed.world_size()]
            self._features(encoder, cache, own_rows)
            torch.distributed.barrier()
            name = f"{digest(cache_key, self.digests).hex()}.npy"
            file = SharedFile(name, lambda path: write_features(path, all_features()))
            features = file.read(map_features)
        zero_rows = np.flatnonzero(~features.any(axis=1))
        self.decode(zero_rows.tolist())  # so that `faults` names the copies of a bad file too
        return TensorStore(torch.from_numpy(features))

    def _trial(self, encoder: Encoder, rows: np.ndarray) -> torch.Tensor:
        """The features of the first readable rows, each on its own."""
        arrays = (array for row in rows.tolist() for array in self.decode([row]).values())
        first_arrays = itertools.islice(arrays, TRIAL_ROWS)
        features = [self._apply(encoder, stack([array])) for array in first_arrays]
        return torch.cat(features) if features else torch.empty(0)

    def _features(self, encoder: Encoder, cache: RowCache, rows: np.ndarray) -> np.ndarray:
        """The features of ``rows`` of distinct content. New ones are cached every few seconds."""
        found, features = cache.read(self.digests[rows])
        slot_of_row = np.empty(len(self.inputs), int)
        slot_of_row[rows] = np.arange(len(rows))
        unsaved_slots: list[int] = []

        def save() -> None:
            cache.add(self.digests[rows[unsaved_slots]], features[unsaved_slots])
            unsaved_slots.clear()

        takes_more = device_of(encoder).type != "cpu" or self.uses_int8(encoder)
        scale = FAST_CHUNK_SCALE if takes_more else 1
        saved_at = time.monotonic()
        try:
            for arrays in self._chunks(np.sort(rows[~found]), "Encoding", scale, by_length=True):
                if not arrays:
                    continue
                new = self._apply(encoder, stack(list(arrays.values()))).numpy()
                if not features.shape[1]:  # nothing was cached, so the width was not known
                    features = np.zeros((len(rows), new.shape[1]), new.dtype)
                slots = slot_of_row[list(arrays)].tolist()
                features[slots] = new
                unsaved_slots += slots
                arrays.clear()  # before the next long recording is decoded
                if time.monotonic() - saved_at > SECONDS_BETWEEN_SHARDS:
                    save()
                    saved_at = time.monotonic()
        finally:
            save()
        return features


def feature_cache(key: str) -> RowCache:
    """One encoder's features, by the digests of the rows' contents."""
    return RowCache(cache_folder("features", required=False) / key)


def cached_features(key: str, digests: np.ndarray) -> torch.Tensor | None:
    """The ``(N, D)`` features of these contents, by a ``feature_key``; None if any is missing."""
    if not key.isalnum():  # it was read from a file, and must lead to no other folder
        return None
    first_rows, inverse = distinct(digests)
    found, features = feature_cache(key).read(digests[first_rows])
    return torch.from_numpy(features[inverse]) if found.all() else None


def report_faults(faults: dict[int, str], ids: Sequence[str], skip: bool) -> str:
    """Refuse all unreadable rows at once or, with ``skip``, return a note that names them."""
    lines = "\n".join(f"  {ids[row]}: {cause}" for row, cause in sorted(faults.items()))
    inputs = counted(len(faults), "input")
    if not skip:
        raise UsageError(
            f"{inputs} cannot be read:\n{lines}\n"
            f"Repair or remove them, or pass {option('data.skip_unreadable', True)}."
        )
    return f"Skipped {inputs} that cannot be read:\n{lines}"
