"""PabLO's threshold estimator (Vishwakarma et al.). It works on any score."""

import torch
from torch import Tensor

MIN_ROWS = 10


def smallest_threshold(
    scores: Tensor, wrong: Tensor, max_error: float, c1: float = 0.25, min_rows: int = MIN_ROWS
) -> Tensor:
    """The smallest ``t`` whose rows with ``scores >= t`` have ``E + c1 * sqrt(E (1 - E)) <= max_error``.

    More than ``min_rows`` rows must reach ``t``; if no ``t`` qualifies, the result is infinite.
    The rule has no sample-size term, so it steers training and guarantees nothing.
    """
    scores, order = scores.nan_to_num(-torch.inf, torch.inf, -torch.inf).sort(descending=True)
    rows = torch.arange(1, len(scores) + 1, device=scores.device)
    error = wrong[order].cumsum(0) / rows
    ends_a_tie = (scores != scores.roll(-1)) | (rows == len(scores))
    allowed = (error + c1 * (error * (1 - error)).sqrt() <= max_error) & (rows > min_rows) & ends_a_tie
    return torch.cat([scores.masked_fill(~allowed, torch.inf), scores.new_full((1,), torch.inf)]).min()


def estimate_thresholds(
    scores: Tensor,
    predicted: Tensor,
    true: Tensor,
    num_classes: int,
    max_error: float,
    c1: float = 0.25,
    classwise: bool = True,
) -> Tensor:
    """One threshold for each predicted class, ``(C,)``: its own, or one shared by all."""
    wrong = predicted != true
    if not classwise:
        return smallest_threshold(scores, wrong, max_error, c1).repeat(num_classes)
    members = (predicted == label for label in range(num_classes))
    return torch.stack([smallest_threshold(scores[rows], wrong[rows], max_error, c1) for rows in members])


def coverage_thresholds(scores: Tensor, predicted: Tensor, true: Tensor, num_classes: int, share: float) -> Tensor:
    """The largest thresholds, ``(C,)``, at which each class accepts ``share * accuracy * its true rows``, if it can.

    Not in the paper. Counting true rows keeps a class that the model favours from taking over.
    """
    right, sizes = int((predicted == true).sum()), true.bincount(minlength=num_classes).tolist()
    thresholds = scores.new_full((num_classes,), torch.inf)
    for label, size in enumerate(sizes):
        quota = int(share * right * size / len(true)) if size else 0
        own = scores[(predicted == label) & ~scores.isnan()]
        if quota and len(own):
            thresholds[label] = own.topk(min(quota, len(own))).values[-1]
    return thresholds
