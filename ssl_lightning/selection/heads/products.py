"""Cheaper matrix products: in bfloat16 where rounding does no harm, in chunks, or by halves."""

import torch
from torch import Tensor

from ssl_lightning.runtime import devices

MIN_MULTIPLICATIONS = 2**24  # below it, converting costs more than it saves
SCATTER_BLOCK = 128  # columns
CHUNK_SCORES = 10**6  # a much larger tensor leaves the cache, and is paged in anew each time
MIN_CHUNK_ROWS = 1_000  # with fewer, reading the weights would take as long as multiplying


def rounded(rows: Tensor, num_outputs: int) -> Tensor:
    """``(N, D)`` rows in the precision that multiplies them fastest by ``num_outputs`` vectors."""
    if rows.numel() * num_outputs < MIN_MULTIPLICATIONS:
        return rows
    return rows.to(devices.fastest_dtype(rows.device))


def chunk_rows(num_outputs: int) -> int:
    """How many rows to score at a time, when each has ``num_outputs`` scores."""
    return max(MIN_CHUNK_ROWS, CHUNK_SCORES // num_outputs)


def product(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right`` as float32, computed in the precision of ``right``."""
    return (left.to(right.dtype) @ right).to(torch.float32)


def lower_scatter(rows: Tensor) -> Tensor:
    """``rows.T @ rows``, of which only the lower triangle is sure to be filled in."""
    width = rows.shape[1]
    scatter = rows.new_zeros(width, width)
    for start in range(0, width, SCATTER_BLOCK):
        block = slice(start, start + SCATTER_BLOCK)
        scatter[start:, block] = rows[:, start:].T @ rows[:, block]
    return scatter
