"""Pseudo-labels from predictions that are smoothed over a nearest-neighbour graph."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.batch import PseudoLabels

ROUNDS = 10
NEIGHBOR_SHARE = 0.8
ONE_WAY_WEIGHT = 0.1  # beside 1 for rows that are each other's neighbours
EQUAL_WITHIN = 0.7  # of the median class size, in logs: a factor of two
PULL = 0.7  # 1 would match the prior exactly, which fails on skewed pools


class NeighborGraph:
    """Called on ``(N, C)`` values, averages them over each row's neighbours. Features have equal lengths."""

    def __init__(self, features: Tensor, neighbors: int = 7) -> None:
        count, neighbors = len(features), min(neighbors, len(features) - 1)
        nearest = torch.cat([(rows @ features.T).topk(neighbors + 1).indices[:, 1:] for rows in features.split(256)])
        own = torch.arange(count, device=features.device)[:, None]
        edges, ways = torch.cat([own * count + nearest, nearest * count + own]).unique(return_counts=True)
        rows, weights = edges // count, torch.where(ways > 1, 1.0, ONE_WAY_WEIGHT)
        self.columns, self.starts = edges % count, torch.searchsorted(rows, own[:, 0])
        self.weights = weights / rows.bincount(weights)[rows]

    def __call__(self, values: Tensor) -> Tensor:
        return F.embedding_bag(self.columns, values, self.starts, mode="sum", per_sample_weights=self.weights)


def smooth(probs: Tensor, labels: Tensor, graph: Callable[[Tensor], Tensor]) -> Tensor:
    """Spread ``probs`` over the graph, whose first rows are held at their ``labels``. Returns the other rows."""
    known = F.one_hot(labels, probs.shape[1]).float()
    start = spread = torch.cat([known, probs])
    for _ in range(ROUNDS):
        spread = start.lerp(graph(spread), NEIGHBOR_SHARE)
        spread[: len(known)] = known
    return F.normalize(spread[len(known) :].square(), p=1)


def balance(probs: Tensor) -> PseudoLabels:
    """Pull classes of about the median size towards equal sizes, and leave a real skew alone."""
    sizes = probs.argmax(dim=1).bincount(minlength=probs.shape[1]) + 1.0
    gap = (sizes / sizes.median()).log()
    prior = (gap.sign() * torch.minimum(gap.abs(), 2 * (gap.abs() - EQUAL_WITHIN).relu())).softmax(dim=0)
    tilt = torch.ones_like(prior)
    for _ in range(ROUNDS):  # Sinkhorn's iteration, damped
        tilt = (prior / ((1 / (probs @ tilt)) @ probs / len(probs) + 1e-12)) ** PULL
    confidence, label = F.normalize(probs * tilt, p=1).max(dim=1)
    return PseudoLabels(label, confidence**4)
