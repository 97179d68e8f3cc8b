"""Drawing rows: folds, and samples in which rare classes keep their rows."""

import numpy as np
import torch
from torch import Tensor

from ssl_lightning.selection.heads.inputs import Labels

FOLDS = 5
NO_FOLD = -1  # a row that always trains


def draw_folds(labels: Labels, rng: np.random.Generator) -> Tensor:
    """Each row's fold, ``(L,)``. Whole units are dealt out in turn, class by class or by value.

    A class's only unit gets ``NO_FOLD``: heads that never saw its class cannot be tested on it.
    """
    _, first_rows, units = np.unique(labels.unit_ids, return_index=True, return_inverse=True)
    targets = labels.targets.cpu().numpy()
    order = rng.permutation(len(first_rows))
    order = order[targets[first_rows[order]].argsort(kind="stable")]
    unit_folds = np.empty(len(order), dtype=np.int64)
    unit_folds[order] = np.arange(len(order)) % FOLDS
    strata = np.zeros_like(units) if labels.num_classes is None else targets.astype(np.int64)
    stratum_of_pair, unit_of_pair = np.unique(np.stack([strata, units]), axis=1)
    is_only_unit = np.bincount(stratum_of_pair)[stratum_of_pair] == 1
    unit_folds[unit_of_pair[is_only_unit]] = NO_FOLD
    return torch.from_numpy(unit_folds[units])


def sample(count: int, limit: int, rng: np.random.Generator) -> Tensor:
    """At most ``limit`` of ``count`` positions, in order."""
    return torch.from_numpy(np.sort(rng.choice(count, min(count, limit), replace=False)))


def balanced_sample(labels: Labels, limit: int, rng: np.random.Generator) -> Tensor:
    """At most ``limit`` positions of labeled rows, in order. The largest classes lose rows."""
    if labels.num_classes is None or len(labels) <= limit:
        return sample(len(labels), limit, rng)
    priorities = torch.from_numpy(rng.random(len(labels)))
    ranks = rank_in_class(labels.targets.cpu(), priorities, labels.num_classes)
    return (ranks + priorities).argsort()[:limit].sort().values


def rank_in_class(classes: Tensor, scores: Tensor, num_classes: int) -> Tensor:
    """For ``(..., N)`` rows, how many of the same class come first by falling ``scores``."""
    order = _argsort(4 * classes - scores.double().atan())  # an angle spans less than 4
    sizes = class_sizes(classes, num_classes)
    starts = (sizes.cumsum(dim=-1) - sizes).gather(-1, classes)
    places = torch.arange(classes.shape[-1], device=classes.device).expand_as(order)
    return torch.empty_like(order).scatter_(-1, order, places) - starts


def class_sizes(classes: Tensor, num_classes: int) -> Tensor:
    """``bincount`` along the last dimension: ``(..., N)`` to ``(..., C)``."""
    sizes = classes.new_zeros(*classes.shape[:-1], num_classes)
    return sizes.scatter_add_(-1, classes, torch.ones_like(classes))


def _argsort(keys: Tensor) -> Tensor:
    """Along the last dimension. NumPy's takes a fifth of the time of torch's on a CPU."""
    return torch.from_numpy(keys.detach().numpy().argsort()) if keys.is_cpu else keys.argsort()
