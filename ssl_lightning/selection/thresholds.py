"""PabLO's threshold estimator (Vishwakarma et al.). It works on any score."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

AUTHORS_C1 = 0.25
MIN_ROWS = 10
NEWTON_STEPS = 15
SLOPE_RIDGE = 0.3  # these keep the logistic curve finite where no row is wrong
INTERCEPT_RIDGE = 0.1


class Scored(NamedTuple):
    """``(N,)`` held-out samples as a confidence function sees them."""

    scores: Tensor
    predicted: Tensor
    true: Tensor


def chances_of_error(scores: Tensor, wrong: Tensor) -> Tensor:
    """Each sample's chance of being ``wrong``, by a logistic regression on its ``(N,)`` score."""
    finite = scores[scores.isfinite()]
    if len(finite) < 2:
        return wrong.float()
    bounded = scores.clamp(finite.min(), finite.max())
    standard = (bounded - finite.mean()) / finite.std().clamp(min=1e-12)
    inputs = torch.stack([standard, torch.ones_like(standard)], dim=1)
    ridge = inputs.new_tensor([SLOPE_RIDGE, INTERCEPT_RIDGE]).diag()
    weights = inputs.new_zeros(2)
    for _ in range(NEWTON_STEPS):
        chances = (inputs @ weights).sigmoid()
        gradient = inputs.T @ (chances - wrong.float()) + ridge @ weights
        hessian = inputs.T * (chances * (1 - chances)) @ inputs + ridge
        weights = weights - torch.linalg.solve(hessian, gradient)
    return (inputs @ weights).sigmoid()


def smallest_threshold(
    scores: Tensor,
    wrong: Tensor,
    max_error: float,
    c1: float = AUTHORS_C1,
    min_rows: int = MIN_ROWS,
    smoothed: bool = False,
) -> Tensor:
    """The smallest ``t`` at which ``E + c1 * sqrt(E (1 - E)) <= max_error``; infinite if none.

    ``E`` is the error among the samples with ``scores >= t``. The rule has no sample-size term, so
    it steers training and guarantees nothing.

    Args:
        scores: ``(N,)``, of held-out samples. NaN counts as the lowest.
        wrong: ``(N,)``, whether the model's label of each is wrong.
        max_error: The paper's tolerance.
        c1: The paper's ``C1``.
        min_rows: More than this many samples must reach ``t``.
        smoothed: Their mean :func:`chances_of_error` must be within ``max_error`` too. That is not
            in the paper. It refuses a few top samples that are right by luck, which is common
            when there are only a few hundred.

    Example:
        >>> scores = torch.arange(100.0)
        >>> smallest_threshold(scores, wrong=scores < 50, max_error=0.0)
        tensor(50.)
    """
    scores = scores.nan_to_num(nan=-torch.inf, posinf=torch.inf, neginf=-torch.inf)
    scores, order = scores.sort(descending=True)
    wrong = wrong[order]
    num_accepted = torch.arange(1, len(scores) + 1, device=scores.device)
    error = wrong.cumsum(0) / num_accepted
    error_bound = error + c1 * (error * (1 - error)).sqrt()
    ends_a_tie = (scores != scores.roll(-1)) | (num_accepted == len(scores))
    qualifies = (error_bound <= max_error) & (num_accepted > min_rows) & ends_a_tie
    if smoothed:
        qualifies &= chances_of_error(scores, wrong).cumsum(0) / num_accepted <= max_error
    candidates = scores.masked_fill(~qualifies, torch.inf)
    infinity = scores.new_full((1,), torch.inf)  # there may be no scores at all
    return torch.cat([candidates, infinity]).min()


def estimate_thresholds(
    scores: Tensor,
    predicted: Tensor,
    true: Tensor,
    num_classes: int,
    max_error: float,
    c1: float = AUTHORS_C1,
    classwise: bool = True,
    smoothed: bool = False,
) -> Tensor:
    """The ``(C,)`` thresholds of :func:`smallest_threshold`, by predicted class.

    Args:
        scores: ``(N,)``, of held-out samples.
        predicted: ``(N,)``, the model's labels.
        true: ``(N,)``, the true classes.
        num_classes: ``C``.
        max_error: See :func:`smallest_threshold`.
        c1: Likewise.
        classwise: Each class gets its own; otherwise all share one.
        smoothed: See :func:`smallest_threshold`.
    """
    wrong = predicted != true
    threshold = partial(smallest_threshold, max_error=max_error, c1=c1, smoothed=smoothed)
    if not classwise:
        return threshold(scores, wrong).repeat(num_classes)
    class_masks = (predicted == label for label in range(num_classes))
    return torch.stack([threshold(scores[mask], wrong[mask]) for mask in class_masks])


def coverage_thresholds(
    scores: Tensor, predicted: Tensor, true: Tensor, num_classes: int, share: float
) -> Tensor:
    """The largest ``(C,)`` thresholds at which each class accepts ``share * accuracy * its size``.

    Not in the paper. A class's size is its number of true samples, which keeps one that the model
    favours from taking over. ``scores``, ``predicted`` and ``true`` are ``(N,)``.
    """
    num_right = int((predicted == true).sum())
    class_sizes = true.bincount(minlength=num_classes).double()
    quotas = share * num_right * class_sizes / max(1, len(true))
    return _filling(scores, predicted, quotas.long())


def quota_thresholds(scores: Tensor, predicted: Tensor, shares: Tensor) -> Tensor:
    """The largest ``(C,)`` thresholds at which each class accepts its share of all samples.

    ``scores`` and ``predicted`` are ``(N,)``, and ``shares`` is ``(C,)``. A class that is predicted
    less often than its share accepts all that it has.
    """
    return _filling(scores, predicted, (shares * len(scores)).round().long())


def _filling(scores: Tensor, predicted: Tensor, quotas: Tensor) -> Tensor:
    """The score of the last sample that each class takes, up to its quota; infinite if none."""
    is_scored = ~scores.isnan()
    scores, by_score = scores[is_scored].sort(descending=True)
    predicted, by_class = predicted[is_scored][by_score].sort(stable=True)
    scores = scores[by_class]  # class by class, best first

    class_sizes = predicted.bincount(minlength=len(quotas))
    class_starts = class_sizes.cumsum(0) - class_sizes
    num_taken = quotas.minimum(class_sizes)
    last_taken = class_starts + num_taken - 1
    takes_any = num_taken > 0
    thresholds = scores.new_full(quotas.shape, torch.inf)
    thresholds[takes_any] = scores[last_taken[takes_any]]
    return thresholds
