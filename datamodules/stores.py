"""Decoded rows, ready to be gathered into batches."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ssl_lightning.batch import NO_SAMPLE, NO_TOKEN

DEVICE_SHARE = 0.25  # of free GPU memory that the data may take


def _blank(count: int, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    if len(shape) > 1:
        return np.zeros((count, *shape), dtype)
    return np.full((count, *shape), NO_SAMPLE if dtype.kind == "f" else NO_TOKEN, dtype)


def stack(rows: Sequence[np.ndarray]) -> Tensor:
    """One batch, with sequences padded to the longest."""
    batch = _blank(len(rows), max(row.shape for row in rows), rows[0].dtype)
    for slot, row in zip(batch, rows, strict=True):
        slot[: len(row)] = row
    return torch.from_numpy(batch)


class TensorStore:
    """Rows in one tensor, on any device. ``lengths`` marks sequences, which a batch trims to its longest."""

    def __init__(self, values: Tensor, lengths: Tensor | None = None) -> None:
        self.values, self.lengths = values, lengths

    def take(self, rows: Tensor) -> Tensor:
        values = self.values if self.lengths is None else self.values[:, : int(self.lengths[rows].max())]
        return values.index_select(0, rows.to(values.device, non_blocking=True))

    def resident_on(self, device: torch.device) -> "TensorStore":
        return TensorStore(self.values.to(device), self.lengths) if _fits(self.values.nbytes, device) else self


class FileStore:
    """Rows laid end to end in one file. All ranks read it through the system's one page cache.

    Args:
        path: The file.
        sizes: The number of values in each row.
        dtype: Their type.
        shape: The shape of every row, or None for sequences.
    """

    def __init__(self, path: Path, sizes: np.ndarray, dtype: str, shape: Sequence[int] | None) -> None:
        self.path, self.sizes, self.dtype, self.shape = path, sizes, np.dtype(dtype), shape
        self.starts = (sizes.cumsum() - sizes) * self.dtype.itemsize

    def take(self, rows: Tensor) -> Tensor:
        sizes, starts = self.sizes[rows.numpy()], self.starts[rows.numpy()]
        batch = _blank(len(rows), self.shape or [sizes.max()], self.dtype)
        with self.path.open("rb", buffering=0) as file:
            for slot, size, start in zip(batch.reshape(len(rows), -1), sizes.tolist(), starts.tolist(), strict=True):
                file.seek(start)
                file.readinto(slot[:size].data)
        return torch.from_numpy(batch)

    def resident_on(self, device: torch.device) -> "TensorStore | FileStore":
        row_size = math.prod(self.shape or [int(self.sizes.max())])
        if not _fits(len(self.sizes) * row_size * self.dtype.itemsize, device):
            return self
        values = self.take(torch.arange(len(self.sizes))).to(device)
        return TensorStore(values, None if self.shape else torch.from_numpy(self.sizes))


Store = TensorStore | FileStore


def _fits(size: int, device: torch.device) -> bool:
    return device.type == "cuda" and size < DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]
