"""Turning raw rows into stored pixels, token ids or waveforms, or into a frozen encoder's features."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from ssl_lightning import distributed
from ssl_lightning.batch import Preprocessing
from ssl_lightning.datamodules.cache import RowCache, cached_file, digest, row_digests
from ssl_lightning.datamodules.readers.media import decode_audio, decode_image
from ssl_lightning.datamodules.stores import FileStore, Store, TensorStore, stack
from ssl_lightning.encoders import Encoder
from ssl_lightning.errors import UsageError
from ssl_lightning.files import cache_folder, write_text
from ssl_lightning.modality import Modality
from ssl_lightning.progress import progress_bar

VERSION = "1"  # raise it when a decoder or an encoder's pooling changes its result
CHUNK_ROWS = {"image": 32, "audio": 32, "text": 512, "tensor": 512}
MAX_CHUNK_BYTES = 2**24
MAX_TUNED_SECONDS = 120  # a training batch is padded to its longest clip
CHARACTERS_PER_TOKEN = 50  # a generous bound, so that the rest of a long text is never tokenized
SECONDS_BETWEEN_SHARDS = 5

T = TypeVar("T")
R = TypeVar("R")


def prefetch(function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """``map``, in order, with a few results made ahead in threads."""
    if not workers:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


class RawRows:
    """Paths, encoded files, texts or arrays. ``faults`` collects the rows that cannot be decoded."""

    def __init__(self, inputs: Sequence[Any] | np.ndarray, modality: Modality, preprocessing: Preprocessing) -> None:
        self.inputs, self.modality, self.preprocessing = inputs, modality, preprocessing
        self.are_paths = modality != "text" and isinstance(inputs[0], str)
        self.digests = row_digests(inputs, self.are_paths)
        self.faults: dict[int, str] = {}
        self.key = digest(VERSION, modality, repr(preprocessing), str(getattr(inputs[0], "shape", "")))
        if modality == "text":
            from tokenizers import Tokenizer

            self.tokenizer = Tokenizer.from_str(preprocessing.tokenizer)
            self.tokenizer.no_padding()
            self.tokenizer.enable_truncation(preprocessing.max_tokens)

    def decode(self, rows: Iterable[int]) -> dict[int, np.ndarray]:
        if self.modality == "text":
            texts = {row: self.inputs[row][: CHARACTERS_PER_TOKEN * self.preprocessing.max_tokens] for row in rows}
            encoded = self.tokenizer.encode_batch_fast([*texts.values()])
            return {row: np.array(text.ids or [0], np.int32) for row, text in zip(texts, encoded, strict=True)}
        decoded = {}
        for row in rows:
            try:
                decoded[row] = self._decode(self.inputs[row])
            except UsageError as error:
                self.faults[row] = str(error)
        return decoded

    def _decode(self, item: Any) -> np.ndarray:
        settings = self.preprocessing
        if isinstance(item, np.ndarray):
            return item
        if self.modality == "audio":
            return decode_audio(item, settings.sample_rate)
        return decode_image(item, settings.resize, settings.crop, settings.interpolation).transpose(2, 0, 1)

    def _chunks(self, rows: np.ndarray, activity: str, scale: int = 1) -> Iterator[dict[int, np.ndarray]]:
        size = scale * CHUNK_ROWS[self.modality]
        starts = np.arange(len(rows)) % size == 0
        if self.modality == "audio":  # long recordings are decoded a few at a time
            starts |= np.diff(self._sizes(rows).cumsum() // MAX_CHUNK_BYTES, prepend=0) > 0
        chunks = [chunk.tolist() for chunk in np.split(rows, np.flatnonzero(starts)[1:]) if len(chunk)]
        decoded = prefetch(self.decode, chunks, min(16, torch.get_num_threads()))
        with progress_bar(activity, "rows", total=len(rows), disable=distributed.rank() > 0 or not chunks) as bar:
            for chunk, arrays in zip(chunks, decoded, strict=True):
                yield arrays
                bar.update(len(chunk))

    def pack(self) -> Store:
        """Decode every row once, into a file that later runs and other ranks reuse."""
        if isinstance(self.inputs, np.ndarray) and distributed.world_size() == 1:
            return TensorStore(torch.from_numpy(self.inputs))
        name = digest(self.key, self.digests).hex()
        index_path = cache_folder("rows") / f"{name}.json"

        def write(path: Path) -> None:
            sizes, example = [0] * len(self.inputs), np.empty(0)
            with path.open("wb") as file:
                for arrays in self._chunks(np.arange(len(self.inputs)), "Decoding"):
                    for row, example in arrays.items():
                        sizes[row] = example.size
                        file.write(example.tobytes())
            shape = example.shape if example.ndim > 1 else None
            write_text(index_path, json.dumps({"sizes": sizes, "dtype": example.dtype.name, "shape": shape}))

        path = cached_file(f"{name}.bin", write)
        index = json.loads(index_path.read_text())
        sizes = np.array(index["sizes"])
        if self.decode(np.flatnonzero(sizes == 0).tolist()):  # names the faults again, unless they are gone
            path.unlink(missing_ok=True)
            return self.pack()
        if self.modality == "audio":
            for row in np.flatnonzero(sizes > MAX_TUNED_SECONDS * self.preprocessing.sample_rate).tolist():
                self.faults[row] = (
                    f"is over {MAX_TUNED_SECONDS} s, the limit for fine-tuning. Cut it, or freeze the encoder."
                )
        return FileStore(path, sizes, index["dtype"], index["shape"])

    @torch.no_grad()
    def encode(self, encoder: Encoder) -> TensorStore:
        """The features of every row. Only rows whose content this encoder has never seen are encoded."""
        weights = encoder.state_dict().values()
        if not weights and isinstance(self.inputs, np.ndarray):
            return TensorStore(encoder(torch.from_numpy(self.inputs)))
        identity = digest(self.key, repr(encoder), str(encoder.compute_dtype), *(w.cpu().numpy() for w in weights))
        cache = RowCache(cache_folder("features") / identity.hex())
        keys, first, inverse = np.unique(self.digests, return_index=True, return_inverse=True)

        def collect(share: slice = slice(None)) -> np.ndarray:
            found, features = cache.read(keys[share])
            if not found.all():
                self._encode_into(cache, encoder, first[share][~found])
                found, features = cache.read(keys[share])
            return features

        if distributed.world_size() == 1:
            features = collect()[inverse]
        else:  # each rank encodes a share; then all map one file
            collect(slice(distributed.rank(), None, distributed.world_size()))
            torch.distributed.barrier()
            name = f"{digest(identity, self.digests).hex()}.npy"
            features = np.load(cached_file(name, lambda path: np.save(path, collect()[inverse])), mmap_mode="c")
        self.decode(np.flatnonzero(~features.any(axis=1)).tolist())  # names the copies of a bad file too
        return TensorStore(torch.from_numpy(features))

    def _encode_into(self, cache: RowCache, encoder: Encoder, rows: np.ndarray) -> None:
        device = next(encoder.parameters(), torch.empty(0)).device
        done: list[int] = []
        features: list[np.ndarray] = []

        def publish() -> None:
            if features:
                cache.add(self.digests[done], np.concatenate(features))
            done.clear()
            features.clear()

        published = time.monotonic()
        try:
            for arrays in self._chunks(self._by_length(rows), "Encoding", 1 if device.type == "cpu" else 4):
                if arrays:
                    features.append(encoder(stack([*arrays.values()]).to(device)).cpu().numpy())
                    done.extend(arrays)
                if time.monotonic() - published > SECONDS_BETWEEN_SHARDS:
                    publish()
                    published = time.monotonic()
        finally:
            publish()

    def _by_length(self, rows: np.ndarray) -> np.ndarray:
        """Put rows of about one length together, to save padding."""
        are_sequences = self.modality in ("text", "audio")
        return rows[self._sizes(rows).argsort(kind="stable")] if are_sequences else np.sort(rows)

    def _sizes(self, rows: np.ndarray) -> np.ndarray:
        items = (self.inputs[row] for row in rows)
        if not self.are_paths:
            return np.array([*map(len, items)], int)
        return np.array([path.stat().st_size if path.is_file() else 0 for path in map(Path, items)], int)


def report_faults(faults: dict[int, str], ids: Sequence[str], skip: bool) -> str:
    """Refuse all unreadable rows at once or, with ``skip``, return a note that names them."""
    lines = "\n".join(f"  {ids[row]}: {cause}" for row, cause in sorted(faults.items()))
    if not skip:
        raise UsageError(
            f"{len(faults)} inputs cannot be read:\n{lines}\n"
            "Repair or remove them, or pass --data.skip_unreadable true."
        )
    return f"Skipped {len(faults)} inputs that cannot be read:\n{lines}"
