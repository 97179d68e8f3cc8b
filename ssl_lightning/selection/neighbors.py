"""Pseudo-labels from predictions that are smoothed over a nearest-neighbour graph."""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.batch import PseudoLabels

ROUNDS = 10
NEIGHBOR_SHARE = 0.8
ONE_WAY_WEIGHT = 0.1  # beside 1 for rows that are each other's neighbours


def neighbor_graph(features: Tensor, neighbors: int = 7) -> Tensor:
    """A sparse ``(N, N)`` matrix that averages over each row's neighbours. Features have equal lengths."""
    count, neighbors = len(features), min(neighbors, len(features) - 1)
    nearest = torch.cat([(rows @ features.T).topk(neighbors + 1).indices[:, 1:] for rows in features.split(256)])
    own = torch.arange(count, device=features.device)[:, None].expand_as(nearest)
    edges, ways = torch.cat([own * count + nearest, nearest * count + own]).unique(return_counts=True)
    rows, weight = edges // count, torch.where(ways > 1, 1.0, ONE_WAY_WEIGHT)
    starts = F.pad(rows.bincount(minlength=count).cumsum(0), (1, 0))
    with warnings.catch_warnings(action="ignore"):  # torch calls its CSR tensors beta
        return torch.sparse_csr_tensor(starts, edges % count, weight / rows.bincount(weight)[rows], (count, count))


def smooth(probs: Tensor, labels: Tensor, graph: Tensor) -> Tensor:
    """Spread ``probs`` over the graph, whose first rows are held at their ``labels``. Returns the other rows."""
    known = F.one_hot(labels, probs.shape[1]).float()
    start = spread = torch.cat([known, probs])
    for _ in range(ROUNDS):
        spread = torch.addmm(start, graph, spread, beta=1 - NEIGHBOR_SHARE, alpha=NEIGHBOR_SHARE)
        spread[: len(known)] = known
    return F.normalize(spread[len(known) :].square(), p=1)


def balance(probs: Tensor) -> PseudoLabels:
    """Pull classes of about the median size towards equal sizes, and leave a real skew alone."""
    sizes = probs.argmax(dim=1).bincount(minlength=probs.shape[1]) + 1.0
    gap = (sizes / sizes.median()).log()
    prior = (gap.sign() * torch.minimum(gap.abs(), 2 * (gap.abs() - 0.5).relu())).softmax(dim=0)
    tilt = torch.ones_like(prior)
    for _ in range(ROUNDS):  # Sinkhorn, with a root that bounds the pull: an exact match fails on skewed pools
        tilt = (prior / ((1 / (probs @ tilt)) @ probs / len(probs) + 1e-12)).sqrt()
    confidence, label = F.normalize(probs * tilt, p=1).max(dim=1)
    return PseudoLabels(label, confidence**4)
