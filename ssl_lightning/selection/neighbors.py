"""Pseudo-labels from predictions that are smoothed over a nearest-neighbour graph."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.core.batch import PseudoLabels
from ssl_lightning.selection.search import nearest_rows

MAX_GRAPH_ROWS = 20_000  # building a graph takes the square of its rows
ROUNDS = 10
NEIGHBOR_SHARE = 0.8
ONE_WAY_WEIGHT = 0.1  # beside 1 for rows that are each other's neighbours
SINKHORN_DAMPING = 0.85  # 1 would match the prior exactly, which fails on skewed pools


def graph_sample(values: Tensor, generator: torch.Generator) -> Tensor:
    """A random sample of as many ``values`` as a graph can take, sorted."""
    chosen = torch.randperm(len(values), generator=generator)[:MAX_GRAPH_ROWS]
    return values[chosen].sort().values


class NeighborGraph:
    """The symmetric k-nearest-neighbour graph, as a sparse matrix whose rows sum to 1.

    Args:
        features: ``(N, D)``, all of one length.
        neighbors: ``k``.

    Example:
        >>> two_pairs = torch.tensor([[1.0, 0.0], [0.96, 0.28], [0.0, 1.0], [0.28, 0.96]])
        >>> graph = NeighborGraph(two_pairs, neighbors=1)
        >>> graph(torch.tensor([[1.0], [2.0], [3.0], [4.0]])).flatten()
        tensor([2., 1., 4., 3.])
    """

    def __init__(self, features: Tensor, neighbors: int = 7) -> None:
        count = len(features)
        neighbors = min(neighbors, count - 1)
        nearest = nearest_rows(features, neighbors + 1)[:, 1:]  # the first is the node itself
        nodes = torch.arange(count, device=features.device)
        # The edge from i to j is the number i * count + j.
        outgoing = nodes[:, None] * count + nearest
        incoming = nearest * count + nodes[:, None]
        edges, directions = torch.cat([outgoing, incoming]).unique(return_counts=True)
        sources = edges // count
        weights = torch.where(directions > 1, 1.0, ONE_WAY_WEIGHT)
        degrees = sources.bincount(weights)

        self.columns = edges % count
        self.starts = torch.searchsorted(sources, nodes)
        self.weights = weights / degrees[sources]

    def __call__(self, values: Tensor) -> Tensor:
        """Average ``(N, C)`` values over each node's neighbours."""
        return F.embedding_bag(
            self.columns, values, self.starts, mode="sum", per_sample_weights=self.weights
        )


def diffuse(values: Tensor, graph: Callable[[Tensor], Tensor], held: int = 0) -> Tensor:
    """Label spreading: iterate ``F = (1 - a) * values + a * graph(F)``.

    Args:
        values: ``(N, C)``, where the iteration starts.
        graph: Averages over each node's neighbours.
        held: The first so many nodes are clamped to their ``values``.
    """
    spread = values
    for _ in range(ROUNDS):
        spread = values.lerp(graph(spread), NEIGHBOR_SHARE)
        spread[:held] = values[:held]
    return spread


def smooth(probs: Tensor, labels: Tensor, graph: Callable[[Tensor], Tensor]) -> Tensor:
    """The pool's ``(M, C)`` probabilities after :func:`diffuse`, sharpened by squaring.

    Args:
        probs: ``(M, C)``, the model's predictions for the pool.
        labels: ``(L,)``, the classes of the labeled samples.
        graph: Over the labeled samples, and then the pool.
    """
    one_hot = F.one_hot(labels, probs.shape[1]).float()
    spread = diffuse(torch.cat([one_hot, probs]), graph, held=len(labels))
    return F.normalize(spread[len(labels) :].square(), p=1)


def balance(probs: Tensor, num_labeled: int) -> PseudoLabels:
    """Distribution alignment of ``(M, C)`` probabilities, which leaves a real skew alone.

    Predicted class sizes are pulled together only where sampling noise, which falls with
    ``num_labeled`` and ``M``, explains their gaps.
    """
    pool_size, num_classes = probs.shape
    class_sizes = probs.argmax(dim=1).bincount(minlength=num_classes) + 1.0
    gaps = (class_sizes / class_sizes.median()).log()
    # About the largest gap of a balanced pool. Smaller gaps shrink to 0, and larger ones stay.
    noise = (num_classes / num_labeled + num_classes / pool_size) ** 0.5
    class_prior = (gaps * gaps**4 / (gaps**4 + noise**4)).softmax(dim=0)

    class_scales = torch.ones_like(class_prior)
    for _ in range(ROUNDS):  # Sinkhorn's iteration
        sample_scales = 1 / (probs @ class_scales)
        class_mass = sample_scales @ probs / pool_size
        class_scales = (class_prior / (class_mass + 1e-12)) ** SINKHORN_DAMPING
    confidence, labels = F.normalize(probs * class_scales, p=1).max(dim=1)
    return PseudoLabels(labels, confidence**4)
