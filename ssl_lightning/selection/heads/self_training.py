"""Self-training for a batch of ``F`` fits: round by round, each class takes in its surest rows."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ssl_lightning.selection.heads.linear import Members
from ssl_lightning.selection.heads.sampling import class_sizes, rank_in_class

LAST_COVERAGE = 0.8  # the share of each class's rows that the last round takes
MIN_WORTH = 12.0  # in labels: what a class's pseudo-labels may weigh, however few its labels are
NEVER = -1e9  # a score below all others, which unlike -inf can be multiplied by 0

Scores = list[Tensor]  # (F, C, n) for each chunk of the N rows


class Supervision(NamedTuple):
    """What each fit is told."""

    labels: Members  # all classes of a fit weigh the same
    is_possible: Tensor  # (F, C, 1) whether the class may be predicted

    @property
    def is_unlabeled(self) -> Tensor:
        """``(F, N)``."""
        return self.labels.weights == 0

    @property
    def labels_per_class(self) -> Tensor:
        """``(F, 1)``."""
        num_classes = self.is_possible.sum(dim=1).clamp(min=1)
        return self.labels.weights.sum(dim=1, keepdim=True) / num_classes


def self_train(
    refit: Callable[[Members, Tensor], Tensor],
    score: Callable[[Tensor], Scores],
    weights: Tensor,
    supervision: Supervision,
    rounds: int,
    worth: float,
) -> Tensor:
    """Refit ``weights`` on the labels and on ever more pseudo-labels.

    Args:
        refit: From the rows that count and the last weights to new weights.
        score: From weights to scores, which may be overwritten.
        weights: Those of the labels alone.
        supervision: The labels.
        rounds: How often pseudo-labels are drawn anew.
        worth: A class's pseudo-labels together weigh at most this many times its labels.
    """
    labels, is_unlabeled = supervision.labels, supervision.is_unlabeled
    class_worth = (worth * supervision.labels_per_class).clamp(min=MIN_WORTH)
    for done in range(1, rounds + 1):
        scores = score(weights)
        _remove_class_biases(scores, supervision)
        taken = _surest(scores, is_unlabeled, LAST_COVERAGE * done / rounds)
        row_weights = (class_worth / taken.class_weights(weights.shape[1])).clamp(max=1)
        members = Members(
            torch.where(is_unlabeled, taken.classes, labels.classes),
            labels.weights + taken.weights * row_weights.gather(1, taken.classes),
        )
        weights = refit(members, weights)
    return weights


def surest_of_each_class(scores: Tensor, is_candidate: Tensor, share: float) -> Tensor:
    """One-hot best classes for the ``share`` of each class's rows with the widest margins.

    Args:
        scores: ``(F, C, N)``.
        is_candidate: ``(F, N)``. Other rows are neither taken nor counted.
        share: From 0 to 1.

    Returns:
        ``(F, C, N)``, with zeros for the rows that are not taken.
    """
    taken = _surest([scores.clone()], is_candidate, share)
    return taken.one_hot(scores.shape[1])


def _surest(scores: Scores, is_candidate: Tensor, share: float) -> Members:
    """As :func:`surest_of_each_class`. It overwrites ``scores``."""
    num_classes = scores[0].shape[1]
    guesses, margins = (
        torch.cat(parts, dim=1) for parts in zip(*map(_margins, scores), strict=True)
    )
    groups = guesses.masked_fill(~is_candidate, num_classes)
    quotas = share * class_sizes(groups, num_classes + 1).gather(1, groups)
    is_taken = is_candidate & (rank_in_class(groups, margins, num_classes + 1) + 1 <= quotas)
    return Members(guesses, is_taken.to(margins.dtype))


def _margins(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's best class, and its lead over the second. It overwrites ``scores``."""
    best, guesses = _best_classes(scores)
    return guesses, best - scores.scatter_(1, guesses[:, None], -torch.inf).amax(dim=1)


def _best_classes(scores: Tensor) -> tuple[Tensor, Tensor]:
    """``scores.max(dim=1)``, from operations that a CPU vectorises."""
    best = scores.amax(dim=1, keepdim=True)
    is_best = torch.eq(scores, best, out=torch.empty_like(scores, dtype=torch.float32))
    from_last = torch.arange(scores.shape[1] - 1, -1, -1.0, device=scores.device)[:, None]
    return best[:, 0], (from_last[0] - is_best.mul_(from_last).amax(dim=1)).long()


def _remove_class_biases(scores: Scores, supervision: Supervision) -> None:
    """Take each class's mean off its scores; left in, it would swallow its neighbours.

    The rows of a class that is larger than chance explains count for less. Otherwise a class
    that truly fills the pool would be taken for a bias, and its rows dealt out to the others.
    """
    is_possible = supervision.is_possible
    if not is_possible.all():
        for part in scores:
            part += NEVER * ~is_possible
    guesses = torch.cat([_best_classes(part)[1] for part in scores], dim=1)
    num_classes, num_rows = is_possible.shape[1], guesses.shape[1]
    log_sizes = (class_sizes(guesses, num_classes) + 1.0).log()
    usual = log_sizes.masked_fill(~is_possible[..., 0], torch.nan).nanmedian(dim=1).values
    gaps = log_sizes - usual[:, None]
    chance_variance = 1 / supervision.labels_per_class.clamp(min=1) + num_classes / num_rows
    real_gaps = gaps * gaps**4 / (gaps**4 + chance_variance**2)
    row_weights = (-real_gaps).gather(1, guesses).softmax(dim=1)
    by_chunk = row_weights[:, None].split([part.shape[2] for part in scores], dim=2)
    sums = [weights @ part.mT for weights, part in zip(by_chunk, scores, strict=True)]
    biases = torch.stack(sums).sum(dim=0).mT * is_possible
    for part in scores:
        part -= biases
