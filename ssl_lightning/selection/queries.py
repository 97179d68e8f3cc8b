"""Which rows are most worth labeling next."""

import torch
import torch.nn.functional as F
from torch import Tensor

CANDIDATES_PER_QUERY = 10
ROUNDS = 10


def most_informative(features: Tensor, scores: Tensor, count: int) -> Tensor:
    """Cluster the least certain rows by k-means, and return the row nearest to each centre."""
    candidates = scores.topk(min(len(scores), CANDIDATES_PER_QUERY * count), largest=False).indices
    if len(candidates) <= count:
        return candidates
    points = F.normalize(features[candidates])
    centres = points[torch.linspace(0, len(points) - 1, count).long()]
    for _ in range(ROUNDS):
        centres = F.normalize((1e-3 * centres).index_add(0, (points @ centres.T).argmax(dim=1), points))
    return candidates[(points @ centres.T).argmax(dim=0).unique()]
