"""Linear heads that give SemiReward's rewarder predictions other than the student's.

Every head is fitted ``FOLDS + 1`` times in one batch: once without each fold of the labeled rows,
which shows where it errs, and once on all of them, for use. Nothing here waits for a GPU.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_lightning.core.batch import one_hot
from ssl_lightning.selection.heads.linear import (
    Members,
    discriminant,
    discriminant_of_members,
    solve_symmetric,
)
from ssl_lightning.selection.heads.self_training import surest_of_each_class
from ssl_lightning.selection.state import class_counts

FOLDS = 4
UNSEEN_CLASS_SCORE = -10.0  # in standard deviations of a head's scores


class Discriminant(NamedTuple):
    """The settings of one linear discriminant."""

    shrinkage: float  # of the within-class covariance towards a sphere; at 1, only the means count
    rounds: int = 0  # of self-training on the pool
    coverage: float = 0.0  # the share of each class's pool rows that the last round takes
    pool_weight: float = 0.0  # those rows together weigh at most this many times the labeled ones


DISCRIMINANTS = (
    # For pools whose clusters are not the classes.
    Discriminant(shrinkage=0.5),
    # Discounts what varies inside a class: the speaker, the background.
    Discriminant(shrinkage=0.1, rounds=6, coverage=0.8, pool_weight=2),
    # Follows the pool's clusters.
    Discriminant(shrinkage=0.8, rounds=10, coverage=0.9, pool_weight=30),
)
RIDGES = (0.1, 1.0, 10.0)  # in mean squared lengths of a row


class Rows(NamedTuple):
    """What the heads are fitted on."""

    labeled: Tensor  # (N, D) features; a class's rows are adjacent, to fall in different folds
    targets: Tensor  # (N,) class ids, or standardised values
    probes: Tensor  # (N, D) the labeled rows as they are to be scored when held out
    pool: Tensor  # (M, D)
    in_pool: Tensor  # (M,) False where ``pool`` holds no row


class Heads(nn.Module):
    """``H`` linear maps from features to class scores or to values.

    Args:
        count: ``H``.
        num_features: ``D``.
        num_outputs: ``O``: the number of classes, or 1 for values.
    """

    centre: Tensor
    weights: Tensor
    biases: Tensor

    def __init__(self, count: int, num_features: int, num_outputs: int) -> None:
        super().__init__()
        self.count = count
        self.num_outputs = num_outputs
        self.register_buffer("centre", torch.zeros(num_features))
        self.register_buffer("weights", torch.zeros(count, num_features, num_outputs))
        self.register_buffer("biases", torch.zeros(count, num_outputs))

    def embed(self, features: Tensor) -> Tensor:
        """The ``(B, D)`` features as the linear maps take them."""
        return features - self.centre

    def forward(self, features: Tensor) -> Tensor:
        """Map ``(B, D)`` features to ``(B, H, O)`` outputs."""
        # As one wide product: a batch of narrow ones takes several times as long on a CPU.
        return torch.einsum("bd,hdo->bho", self.embed(features), self.weights) + self.biases

    def can_hold_out(self, targets: Tensor) -> Tensor:
        """For each labeled row, whether heads that are fitted without it could get it right."""
        return torch.ones_like(targets, dtype=torch.bool)

    @torch.no_grad()
    def fit(self, rows: Rows) -> Tensor:
        """Fit anew, and return the probes' ``(N, H, O)`` out-of-fold outputs."""
        indices = torch.arange(len(rows.targets), device=rows.targets.device)
        folds = torch.where(self.can_hold_out(rows.targets), indices % FOLDS, -1)
        fits = torch.arange(FOLDS + 1, device=folds.device)
        known = folds != fits[:, None]  # (fits, N); the last fit knows all
        weights, biases = self._solve(rows, known)  # (H, fits, D, O) and (H, fits, 1, O)
        self.weights.copy_(weights[:, -1])
        self.biases.copy_(biases[:, -1, 0])
        outputs = self.embed(rows.probes) @ weights + biases  # (H, fits, N, O)
        return outputs[:, folds, indices].transpose(0, 1)

    def _solve(self, rows: Rows, known: Tensor) -> tuple[Tensor, Tensor]:
        """Set the centre, and return the weights and biases of every head in every fit."""
        raise NotImplementedError


class ValueHeads(Heads):
    """Ridge regressions of several strengths."""

    def __init__(self, num_features: int) -> None:
        super().__init__(len(RIDGES), num_features, 1)

    def _solve(self, rows: Rows, known: Tensor) -> tuple[Tensor, Tensor]:
        self.centre.copy_(rows.labeled.mean(dim=0))
        inputs = self.embed(rows.labeled)
        chosen = (inputs * known[..., None]).mT
        scatter = chosen @ inputs
        moments = chosen @ rows.targets[:, None]
        mean_squared_length = inputs.square().sum(dim=1).mean() + 1e-12
        sphere = mean_squared_length * torch.eye(len(self.centre), device=inputs.device)
        solutions = [solve_symmetric(scatter + ridge * sphere, moments) for ridge in RIDGES]
        weights = torch.stack(solutions)
        return weights, torch.zeros_like(weights[:, :, :1])


class ClassHeads(Heads):
    """The ``DISCRIMINANTS``. Each head's scores have a standard deviation of 1."""

    def __init__(self, num_features: int, num_classes: int) -> None:
        super().__init__(len(DISCRIMINANTS), num_features, num_classes)

    def embed(self, features: Tensor) -> Tensor:
        """The ``(B, D)`` features, centred and of length 1."""
        return F.normalize(features - self.centre)

    def can_hold_out(self, targets: Tensor) -> Tensor:
        """For each labeled row, whether its class has another."""
        return class_counts(targets, self.num_outputs)[targets] > 1

    def _solve(self, rows: Rows, known: Tensor) -> tuple[Tensor, Tensor]:
        features = torch.cat([rows.labeled, rows.pool])
        present = torch.cat([known[-1], rows.in_pool])
        shares = present / present.sum()
        self.centre.copy_(shares @ features)
        inputs = self.embed(features)
        known = F.pad(known, (0, len(rows.pool)))
        targets = F.pad(rows.targets, (0, len(rows.pool)))
        labels = one_hot(targets, self.num_outputs) * known[..., None]
        seen = labels.any(dim=1, keepdim=True)
        all_weights = []
        all_biases = []
        for settings in DISCRIMINANTS:
            weights, biases = self_train(inputs, labels, present & ~known, settings)
            weights = weights - weights.mean(dim=2, keepdim=True)
            biases = biases - biases.mean(dim=2, keepdim=True)
            variance = (inputs @ weights + biases).square().mean(dim=2) @ shares
            spread = variance.sqrt().clamp(min=1e-12)[:, None, None]
            all_weights.append(weights / spread * seen)
            all_biases.append(torch.where(seen, biases / spread, UNSEEN_CLASS_SCORE))
        return torch.stack(all_weights), torch.stack(all_biases)


def self_train(
    inputs: Tensor, labels: Tensor, unlabeled: Tensor, settings: Discriminant
) -> tuple[Tensor, Tensor]:
    """A :func:`discriminant` in which each round gives every class more of its surest rows.

    Args:
        inputs: ``(N, D)``.
        labels: ``(fits, N, C)``, one-hot; zeros for a row without a label.
        unlabeled: ``(fits, N)``, the mask of the rows that may be taken.
        settings: The shrinkage, and how many rows are taken.
    """
    classes = labels.shape[2]
    unseen = ~labels.any(dim=1, keepdim=True)
    weight_per_class = settings.pool_weight * labels[-1].sum() / classes
    shares = (unlabeled / unlabeled.sum(dim=1, keepdim=True).clamp(min=1))[:, None]
    weights, biases = _discriminant(inputs, labels.mT, settings.shrinkage)
    for done in range(1, settings.rounds + 1):
        scores = weights @ inputs.T
        # Each class's scores are centred over the pool, or one would swallow its neighbours.
        scores = (scores - scores @ shares.mT).masked_fill(unseen.mT, -torch.inf)
        taken = surest_of_each_class(scores, unlabeled, settings.coverage * done / settings.rounds)
        row_weight = (weight_per_class / taken.sum(dim=2, keepdim=True)).clamp(max=1)
        weights, biases = _discriminant(inputs, labels.mT + taken * row_weight, settings.shrinkage)
    return weights.mT, biases.mT


def _discriminant(inputs: Tensor, memberships: Tensor, shrinkage: float) -> tuple[Tensor, Tensor]:
    """A CPU leaves out each fit's unused rows. A GPU would have to be waited for to find them."""
    if not inputs.is_cpu:
        return discriminant(inputs, memberships, shrinkage)
    members = Members(memberships.argmax(dim=1), memberships.sum(dim=1))
    return discriminant_of_members(inputs, members, memberships.shape[1], shrinkage)
