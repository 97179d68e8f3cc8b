"""The heads for classes. Each is fitted for a batch of ``F`` sets of known labels at once."""

from collections.abc import Callable
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.selection.heads.linear import (
    Members,
    discriminant_of_members,
    logistic_regression,
)
from ssl_lightning.selection.heads.network import CONSTANT
from ssl_lightning.selection.heads.products import chunk_rows, product, rounded
from ssl_lightning.selection.heads.self_training import Scores, Supervision, self_train
from ssl_lightning.selection.heads.spaces import Linear, Space, Spaces
from ssl_lightning.selection.neighbors import NeighborGraph, diffuse

RIDGE = 0.1  # scikit-learn's C=10
WHITENED_RIDGE = 2 * RIDGE
FIRST_STEPS = 30
REFIT_STEPS = 3  # a round starts from the last one's weights
LOGISTIC_ROUNDS = 4
SMOOTHED_ROUNDS = 2
DISCRIMINANT_ROUNDS = 6
LOGISTIC_WORTH = 3  # what a class's pseudo-labels may weigh, in units of its labels
DISCRIMINANT_WORTH = 6
SHARPNESS = 3.0  # about the factor that calibrates standardised scores
MIN_PROB = 1e-3
PROPAGATION_ROUNDS = 200
NAMES_STRENGTH = 0.3  # of standardised scores, as logits: names are a start, and often a poor one
NAMES_SHARE = 0.1
IMPOSSIBLE_SCORE = -5.0  # in standard deviations
SPREAD_ROWS = 1_000

_NO_CENTRE = torch.zeros(())


class Classifiers:
    """Fits heads, whose scores are balanced between classes and have a standard deviation of 1.

    Args:
        spaces: The rows.
        targets: ``(L,)`` classes of the first rows.
        is_known: ``(F, L)``, the labels that each fit may read.
        num_classes: ``C``.
        names: ``(C, D)`` weights that score the scaled features by the class names.
    """

    def __init__(
        self,
        spaces: Spaces,
        targets: Tensor,
        is_known: Tensor,
        num_classes: int,
        names: Tensor | None,
    ) -> None:
        self.spaces = spaces
        self.names = names
        self.num_classes = num_classes
        known = Members(targets.expand_as(is_known), is_known.float())
        sizes = known.class_weights(num_classes)
        is_seen = sizes > 0
        mean_size = sizes.sum(dim=1, keepdim=True) / is_seen.sum(dim=1, keepdim=True).clamp(min=1)
        row_weights = is_known * (mean_size / sizes.clamp(min=1))[:, targets]
        pool = (0, spaces.num_rows - len(targets))
        self.labels = Members(F.pad(known.classes, pool), F.pad(row_weights, pool))
        self.by_labels = Supervision(self.labels, is_seen[..., None])
        self.by_names = Supervision(self.labels, torch.ones_like(is_seen[..., None]))

    def logistic(self, space: Space, ridge: float = RIDGE) -> Linear:
        """Logistic regression on the labels."""
        return self._standardised(space, self._logistic(space, ridge), self.by_labels)

    def discriminant(self, shrinkage: float) -> Linear:
        """Linear discriminant analysis on the labels."""
        weights = self._discriminant(self.labels, shrinkage)
        return self._standardised(self.spaces.principal, weights, self.by_labels)

    def self_trained_logistic(self) -> Linear:
        """Logistic regression on the labels and its own pseudo-labels."""
        space = self.spaces.principal
        weights = self._self_trained_logistic(space, RIDGE, self.by_labels)
        return self._standardised(space, weights, self.by_labels)

    def self_trained_whitened(self) -> Linear:
        """The same, with the largest components damped."""
        return self._standardised(self.spaces.whitened, self._whitened_weights, self.by_labels)

    def self_trained_discriminant(self, shrinkage: float) -> Linear:
        """Linear discriminant analysis on the labels and its own pseudo-labels."""
        space = self.spaces.principal
        weights = self_train(
            lambda members, _: self._discriminant(members, shrinkage),
            self._scorer(space),
            self._discriminant(self.labels, shrinkage),
            self.by_labels,
            DISCRIMINANT_ROUNDS,
            DISCRIMINANT_WORTH,
        )
        return self._standardised(space, weights, self.by_labels)

    def smoothed_logistic(self) -> Linear:
        """The whitened head, trained on its probabilities averaged over neighbours; distilled."""
        graph = self.spaces.graph  # first, while another core fits the whitened head
        space = self.spaces.whitened
        score = self._scorer(space)

        def smoothed(weights: Tensor) -> Tensor:
            sharp = SHARPNESS * self._standardised(space, weights, self.by_labels).weights
            probs = self._with_labels(torch.cat(score(sharp), dim=2).softmax(dim=1))
            return (_over_graph(probs, graph, diffuse) + MIN_PROB).log_()

        weights = self_train(
            _logistic_refit(space, WHITENED_RIDGE, _NO_CENTRE),
            lambda weights: [smoothed(weights)],
            self._whitened_weights,
            self.by_labels,
            SMOOTHED_ROUNDS,
            LOGISTIC_WORTH,
        )
        return self._distilled(smoothed(weights))

    def label_propagation(self) -> Linear:
        """The labels alone, spread over the graph (Zhu and Ghahramani, 2002), distilled."""
        labels = self._one_hot_labels
        is_free = self.by_labels.is_unlabeled[:, None].expand_as(labels).flatten(0, 1).T.float()

        def propagate(sources: Tensor, graph: NeighborGraph) -> Tensor:
            spread = sources
            for _ in range(PROPAGATION_ROUNDS):
                spread = torch.addcmul(sources, is_free, graph(spread))
            return spread

        spread = _over_graph(labels, self.spaces.graph, propagate)
        return self._distilled((F.normalize(spread + 1e-20, p=1, eps=1e-30) + MIN_PROB).log())

    def named(self) -> Linear:
        """The similarity to each class's name. It reads no label."""
        assert self.names is not None
        weights = F.pad(self.names @ self.spaces.axes, (1, 0))
        weights = weights.expand(len(self.labels.weights), -1, -1)
        return self._standardised(self.spaces.principal, weights, self.by_names)

    def named_logistic(self) -> Linear:
        """Self-trained logistic regression whose prior is centred on the names."""
        space = self.spaces.principal
        centre = NAMES_STRENGTH * self.named().weights[0]
        weights = self._self_trained_logistic(space, RIDGE, self.by_names, centre)
        return self._standardised(space, weights, self.by_names)

    def named_discriminant(self, shrinkage: float) -> Linear:
        """Self-trained discriminant analysis, whose pseudo-labels the names help to choose."""
        space, names = self.spaces.principal, self.named().weights

        def refit(members: Members, _: Tensor) -> Tensor:
            fitted = Supervision(members, members.class_weights(self.num_classes)[..., None] > 0)
            weights = self._discriminant(members, shrinkage)
            weights = self._standardised(space, weights, fitted).weights
            return torch.where(fitted.is_possible, weights.lerp(names, NAMES_SHARE), names)

        weights = self_train(
            refit,
            self._scorer(space),
            refit(self.labels, names),
            self.by_names,
            DISCRIMINANT_ROUNDS,
            DISCRIMINANT_WORTH,
        )
        return self._standardised(space, weights, self.by_names)

    @cached_property
    def _whitened_weights(self) -> Tensor:
        return self._self_trained_logistic(self.spaces.whitened, WHITENED_RIDGE, self.by_labels)

    @cached_property
    def _one_hot_labels(self) -> Tensor:
        return self.labels.one_hot(self.num_classes).sign_()

    def _scorer(self, space: Space) -> Callable[[Tensor], Scores]:
        """From weights to scores that are exact enough to draw pseudo-labels."""
        num_outputs = len(self.labels.weights) * self.num_classes
        chunks = rounded(space.inputs, num_outputs).split(chunk_rows(num_outputs))
        return lambda weights: [product(weights, part.T) for part in chunks]

    def _logistic(self, space: Space, ridge: float, centre: Tensor = _NO_CENTRE) -> Tensor:
        shape = (len(self.labels.weights), self.num_classes, space.inputs.shape[1])
        start = centre.expand(shape).contiguous()
        return logistic_regression(space.inputs, self.labels, ridge, centre, start, FIRST_STEPS)

    def _self_trained_logistic(
        self, space: Space, ridge: float, supervision: Supervision, centre: Tensor = _NO_CENTRE
    ) -> Tensor:
        return self_train(
            _logistic_refit(space, ridge, centre),
            self._scorer(space),
            self._logistic(space, ridge, centre),
            supervision,
            LOGISTIC_ROUNDS,
            LOGISTIC_WORTH,
        )

    def _discriminant(self, members: Members, shrinkage: float) -> Tensor:
        inputs = self.spaces.principal.inputs[:, 1:]
        weights, biases = discriminant_of_members(inputs, members, self.num_classes, shrinkage)
        return torch.cat([biases / CONSTANT, weights], dim=2)

    def _with_labels(self, probs: Tensor) -> Tensor:
        is_unlabeled = self.by_labels.is_unlabeled[:, None].float()
        return torch.addcmul(self._one_hot_labels, probs, is_unlabeled)

    def _distilled(self, scores: Tensor) -> Linear:
        weights = self.spaces.distil(scores - scores.mean(dim=1, keepdim=True))
        return self._standardised(self.spaces.joint, weights, self.by_labels)

    def _standardised(self, space: Space, weights: Tensor, supervision: Supervision) -> Linear:
        """The head with a mean score of 0 over the possible classes, and a spread of 1."""
        is_possible = supervision.is_possible
        count = is_possible.sum(dim=1, keepdim=True).clamp(min=1)
        mean = (weights * is_possible).sum(dim=1, keepdim=True) / count
        weights = (weights - mean) * is_possible
        some_rows = slice(None, None, 1 + len(space.inputs) // SPREAD_ROWS)
        inputs = rounded(space.inputs[some_rows], len(weights) * self.num_classes)
        squares = product(weights, inputs.T).square_().mean(dim=2, keepdim=True)
        weights = weights / (squares.sum(dim=1, keepdim=True) / count).sqrt().clamp(min=1e-4)
        weights[..., :1] += ~is_possible * IMPOSSIBLE_SCORE / CONSTANT
        return Linear(space, weights)


def _logistic_refit(
    space: Space, ridge: float, centre: Tensor
) -> Callable[[Members, Tensor], Tensor]:
    def refit(members: Members, last: Tensor) -> Tensor:
        return logistic_regression(space.inputs, members, ridge, centre, last, REFIT_STEPS)

    return refit


def _over_graph(
    values: Tensor, graph: NeighborGraph, spread: Callable[[Tensor, NeighborGraph], Tensor]
) -> Tensor:
    """``spread`` of ``(F, C, N)`` values, which it gets as ``(N, F * C)``."""
    by_row = values.flatten(0, 1).T.contiguous()
    return spread(by_row, graph).T.reshape(values.shape)
