"""Heads on fixed features, fitted so that every label both teaches and tests."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_lightning.core.batch import NO_LABEL
from ssl_lightning.selection.confidence import log_odds
from ssl_lightning.selection.heads.linear import Members, discriminant_of_members
from ssl_lightning.selection.neighbors import NeighborGraph, diffuse
from ssl_lightning.selection.thresholds import quota_thresholds

FOLDS = 10
SHRINKAGES = (0.15, 0.7)  # a small one removes what varies inside a class; a large needs fewer rows
NUM_HEADS = len(SHRINKAGES) + 2  # those, their mean over neighbours, and that of the labels alone
MAX_GUESS_WEIGHT = 6.0  # all guessed rows together weigh at most this many times the labels
FIRST_MIX_WEIGHT = 0.5


class Discriminants(NamedTuple):
    """Linear discriminant analysis with equal priors, ``S`` times."""

    directions: Tensor  # (S, C, D)
    biases: Tensor  # (S, C, 1)

    def logits(self, features: Tensor) -> Tensor:
        """``(S, N, C)`` for ``(N, D)`` features."""
        # One product, with the rows along the last axis: few classes are too short to vectorise.
        scores = self.biases.flatten(0, 1).addmm(self.directions.flatten(0, 1), features.T)
        return scores.unflatten(0, self.directions.shape[:2]).mT


def fit_discriminants(
    features: Tensor, labels: Tensor, weights: Tensor, num_classes: int
) -> Discriminants:
    """One for each of ``SHRINKAGES``, from ``(N, D)`` features. ``NO_LABEL`` teaches nothing."""
    members = Members(labels.clamp(min=0)[None], (weights * (labels != NO_LABEL))[None])
    shrinkages = features.new_tensor(SHRINKAGES)[:, None, None]
    directions, biases = discriminant_of_members(features, members, num_classes, shrinkages)
    return Discriminants(directions[0], biases[0])


@torch.enable_grad()
def fit_mix(heads: Tensor, targets: Tensor, log_prior: Tensor) -> Tensor:
    """Positive ``(H,)`` weights for the ``(H, N, C)`` logits of several heads.

    They minimise the cross-entropy of the ``(N,)`` targets, and are pulled gently together.
    """
    log_weights = heads.new_zeros(len(heads), requires_grad=True)
    optimizer = torch.optim.LBFGS([log_weights], max_iter=15, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = torch.tensordot(log_weights.exp(), heads, dims=1) + log_prior
        level = log_weights.mean()
        penalty = 0.25 * (log_weights - level).square().sum() + 0.1 * level.square()
        total = F.cross_entropy(logits, targets) + penalty / len(targets)
        total.backward()
        return total

    optimizer.step(loss)
    return log_weights.detach().exp()


class CrossFitted(NamedTuple):
    """The logits of one round."""

    labeled: Tensor  # (L, C), each from the fold that left it out
    pool: Tensor  # (M, C), the mean of all folds


class FoldedRows:
    """The rows that :class:`CrossFittedHeads` read, and all that follows from them alone.

    Args:
        features: ``(N, D)``: the labeled rows, and then the pool.
        targets: The classes of the labeled rows.
        folds: For each labeled row, the fold that leaves it out, below ``FOLDS``.
        num_classes: ``C``.
    """

    def __init__(self, features: Tensor, targets: Tensor, folds: Tensor, num_classes: int) -> None:
        self.features = features
        self.targets = targets
        self.folds = folds
        self.num_classes = num_classes
        self.prior = targets.bincount(minlength=num_classes) / len(targets)
        self.graph = NeighborGraph(_whitened(features, num_classes))
        self._known = [targets.masked_fill(folds == fold, NO_LABEL) for fold in range(FOLDS)]
        labeled = features[: len(targets)]
        self._of_labels_alone = [
            fit_discriminants(labeled, known, torch.ones_like(labeled[:, 0]), num_classes)
            for known in self._known
        ]

    def heads(self, fold: int, guesses: Tensor) -> Tensor:
        """``(NUM_HEADS, N, C)`` logits from the other folds' labels and ``(N,)`` ``guesses``."""
        known = F.pad(self._known[fold], (0, len(guesses) - len(self.targets)), value=NO_LABEL)
        is_known = known != NO_LABEL
        num_guesses = (guesses != NO_LABEL).sum()
        guess_weight = (MAX_GUESS_WEIGHT * len(self.targets) / num_guesses).clamp(max=1)
        weights = torch.where(is_known, 1.0, guess_weight)
        labels = torch.where(is_known, known, guesses)
        fitted = fit_discriminants(self.features, labels, weights, self.num_classes)
        both = Discriminants(*map(torch.cat, zip(fitted, self._of_labels_alone[fold], strict=True)))
        self_trained, labels_only = self._standard_logits(both).chunk(2)
        smoothed = diffuse(self_trained.mean(dim=0).contiguous(), self.graph)
        return torch.stack([*self_trained, smoothed, labels_only.mean(dim=0)])

    def _standard_logits(self, heads: Discriminants) -> Tensor:
        """Each head at the same scale, so that one mix suits all folds and rounds."""
        centred = Discriminants(*(part - part.mean(dim=1, keepdim=True) for part in heads))
        logits = centred.logits(self.features)
        spreads = logits.square().mean(dim=(1, 2), keepdim=True).sqrt()
        return logits / spreads.clamp(min=1e-12)


class CrossFittedHeads(nn.Module):
    """Self-trains a mix of closed-form heads once for each fold of the labels, a round a call.

    Every fold keeps its own guesses. With shared ones, a label would reach the heads that it tests.

    Args:
        num_rows: The labeled rows and the pool rows together.
    """

    guesses: Tensor  # (FOLDS, N)
    mix: Tensor  # (NUM_HEADS,)

    def __init__(self, num_rows: int) -> None:
        super().__init__()
        self.register_buffer("guesses", torch.full((FOLDS, num_rows), NO_LABEL))
        self.register_buffer("mix", torch.full((NUM_HEADS,), FIRST_MIX_WEIGHT))

    @torch.no_grad()
    def forward(self, rows: FoldedRows, next_share: float) -> CrossFitted:
        """Fit this round's heads, and guess the surest ``next_share`` of the rows for the next."""
        count = len(rows.targets)
        log_prior = rows.prior.clamp(min=1e-12).log()
        unseen = rows.features.new_zeros(NUM_HEADS, count, rows.num_classes)
        pool = rows.features.new_zeros(len(rows.features) - count, rows.num_classes)
        for fold in range(FOLDS):
            heads = rows.heads(fold, self.guesses[fold])
            left_out = rows.folds == fold
            unseen[:, left_out] = heads[:, :count][:, left_out]
            logits = torch.tensordot(self.mix, heads, dims=1) + log_prior
            pool += logits[count:] / FOLDS
            self.guesses[fold] = _surest(logits, next_share * rows.prior)
        labeled = torch.tensordot(self.mix, unseen, dims=1) + log_prior
        self.mix.copy_(fit_mix(unseen, rows.targets, log_prior))
        return CrossFitted(labeled, pool)


def _surest(logits: Tensor, shares: Tensor) -> Tensor:
    """The labels of each class's surest rows, up to its share of all; ``NO_LABEL`` elsewhere."""
    labels = logits.argmax(dim=1)
    scores = log_odds(logits, labels)
    thresholds = quota_thresholds(scores, labels, shares)
    return labels.masked_fill(scores < thresholds[labels], NO_LABEL)


def _whitened(features: Tensor, num_classes: int) -> Tensor:
    """Unit rows with the largest axes, two a class, damped: those would decide all neighbours."""
    variances, axes = torch.linalg.eigh(features.T @ features / len(features))
    variances = variances.clamp(min=0)
    knee = variances.flip(0)[min(2 * num_classes, min(features.shape) // 2)]
    return F.normalize(features @ axes * (variances + knee + 1e-8).rsqrt())
