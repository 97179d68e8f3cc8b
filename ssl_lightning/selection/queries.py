"""Active learning: which samples to label next."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

ROUNDS = 10
INERTIA = 1e-3  # keeps the centre of an empty cluster where it is


def most_informative(features: Tensor, scores: Tensor, count: int) -> Tensor:
    """A diverse batch of uncertain samples: one from each cluster of a weighted k-means.

    Args:
        features: ``(N, D)``, on the CPU.
        scores: ``(N,)``, the model's confidence. Only its order matters.
        count: The number of clusters.

    Returns:
        At most ``count`` indices: in each cluster, the sample with the largest product of its
        uncertainty and its cosine with the centre.
    """
    if len(scores) <= count:
        return torch.arange(len(scores))
    ranks = scores.argsort(descending=True).argsort()
    uncertainty = (ranks + 1) / len(scores)
    cosines, clusters = _spherical_k_means(F.normalize(features), uncertainty, count)
    best_first = (uncertainty * cosines).argsort(descending=True, stable=True)
    _, first_of_each = np.unique(clusters[best_first].numpy(), return_index=True)
    return best_first[first_of_each]


def _spherical_k_means(points: Tensor, weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each unit vector's cosine with its centre, and its cluster. scikit-learn's is Euclidean."""
    generator = torch.Generator().manual_seed(0)
    centres = points[torch.multinomial(weights, count, generator=generator)]
    weighted = points * weights[:, None]
    for _ in range(ROUNDS):
        cosines, clusters = (points @ centres.T).max(dim=1)
        centres = F.normalize((INERTIA * centres).index_add(0, clusters, weighted))
    return cosines, clusters
