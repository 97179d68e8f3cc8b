"""Collective calls that do nothing in a single process."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor


def world_size() -> int:
    """The number of ranks."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """This process's global rank."""
    return dist.get_rank() if world_size() > 1 else 0


def shard(rows: Tensor) -> Tensor:
    """This rank's contiguous share of ``rows``; shares differ in length by at most one."""
    ranks = world_size()
    return rows if ranks == 1 else rows.tensor_split(ranks)[rank()]


def mean_over_ranks(value: Tensor) -> Tensor:
    """Average ``value``. Its gradient stays local, which DDP's own averaging makes exact."""
    if world_size() == 1:
        return value
    total = value.detach().clone()
    dist.all_reduce(total)
    mean = total / world_size()
    return mean + (value - value.detach()) if value.requires_grad else mean


def gather(share: Tensor, total: int | None = None) -> Tensor:
    """Undo :func:`shard`. ``total``, the number of rows, is needed when shares are unequal."""
    ranks = world_size()
    if ranks == 1:
        return share
    size, longer = divmod(len(share) * ranks if total is None else total, ranks)
    padded = share.new_zeros(size + (longer > 0), *share.shape[1:])
    padded[: len(share)] = share
    parts = [torch.empty_like(padded) for _ in range(ranks)]
    dist.all_gather(parts, padded)
    return torch.cat([part[: size + (index < longer)] for index, part in enumerate(parts)])


def gather_with_gradients(share: Tensor) -> Tensor:
    """:func:`gather` of equal shares, for a loss that every rank computes on the whole batch.

    DDP averages the ranks' gradients where this loss needs their sum, so each is scaled up.
    """
    ranks = world_size()
    if ranks == 1:
        return share
    parts = [*gather(share.detach()).chunk(ranks)]
    parts[rank()] = share.detach() + ranks * (share - share.detach())
    return torch.cat(parts)


def average_in_any_order(_: object, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """A DDP hook that sums gradients in float64.

    DDP regroups gradients after a process's first step, which changes the order of a sum over three
    or more ranks. In float32 a resumed run would round differently.
    """
    summed = dist.all_reduce(bucket.buffer().double(), async_op=True).get_future()
    return summed.then(lambda done: bucket.buffer().copy_(done.value()[0] / world_size()))


@torch.no_grad()
def copy_from_first_rank(tensors: Iterable[Tensor]) -> None:
    """Overwrite float ``tensors`` with rank 0's, in one call."""
    tensors = list(tensors)
    if world_size() == 1 or not tensors:
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    dist.broadcast(flat, src=0)
    for tensor, values in zip(
        tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True
    ):
        tensor.copy_(values.view(tensor.shape))
