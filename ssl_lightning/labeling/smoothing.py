"""Logits, smoothed over neighbouring rows in a time that grows only as the pool does."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.core.batch import Outputs
from ssl_lightning.selection.neighbors import MAX_GRAPH_ROWS, NeighborGraph, diffuse

MIN_GRAPH_ROWS = 100  # in a smaller pool, a row's neighbours are mostly of other classes
ANCHORS = 10_000
ANCHORS_PER_CLASS = 40
ANCHOR_SHARE = 0.6  # less than in the graph, since a row has nearer neighbours than the anchors
SEARCH_WIDTH = 64
POWER_ITERATIONS = 2
ANCHOR_GROUPS = 6  # and so a row's neighbours
SEARCH_ROWS = 128  # at a time, so that their products stay in the processor's cache


def anchor_count(num_classes: int) -> int:
    """The most rows of a pool that become nodes of its graph."""
    return min(max(ANCHORS, ANCHORS_PER_CLASS * num_classes), MAX_GRAPH_ROWS)


class Anchors:
    """A sample of the pool, whose logits are diffused over its nearest-neighbour graph.

    Args:
        outputs: The model's, for ``A`` rows in a random order.

    Attributes:
        logits: ``(A, C)``, smoothed.
    """

    def __init__(self, outputs: Outputs) -> None:
        self._directions = F.normalize(outputs.features)
        self.logits = outputs.logits.contiguous()
        if len(self.logits) >= MIN_GRAPH_ROWS:
            self.logits = diffuse(self.logits, NeighborGraph(self._directions))

    def smooth(self, outputs: Outputs) -> Tensor:
        """The ``(B, C)`` logits of other rows, moved towards those of nearby anchors."""
        axes, groups = self._search_space
        queries = outputs.features @ axes
        neighbors = torch.cat([_best_of_each(groups, part) for part in queries.split(SEARCH_ROWS)])
        around = F.embedding_bag(neighbors, self.logits, mode="mean")
        return outputs.logits.lerp(around, ANCHOR_SHARE)

    @cached_property
    def _search_space(self) -> tuple[Tensor, Tensor]:
        """``(D, W)`` principal axes, and the anchors along them as ``(G, A // G, W)`` groups."""
        directions = self._directions
        axes = directions[:SEARCH_WIDTH].T
        for _ in range(POWER_ITERATIONS):
            axes = torch.linalg.qr(directions.T @ (directions @ axes)).Q
        count = len(directions) - len(directions) % ANCHOR_GROUPS
        return axes, F.normalize(directions[:count] @ axes).unflatten(0, (ANCHOR_GROUPS, -1))


def _best_of_each(groups: Tensor, queries: Tensor) -> Tensor:
    """``(B, G)``, each query's nearest anchor in each group. That is far cheaper than a top-k."""
    num_groups, size, _ = groups.shape
    products = (queries @ groups.flatten(0, 1).T).unflatten(1, (num_groups, size))
    if products.is_cpu:  # NumPy's argmax is vectorised, and torch's is not
        best = torch.from_numpy(products.numpy().argmax(axis=2))
    else:
        best = products.argmax(dim=2)
    return best + size * torch.arange(num_groups, device=best.device)
