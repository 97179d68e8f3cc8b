"""The fixed map between a frozen encoder's features and the head."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.encoders.base import Encoder

MAX_AXES = 256
LENGTH = 10.0  # lets a linear head reach confident predictions in a few hundred steps
REGRESSION_LENGTH = 3.0
# Within these, all axes of the scatter matrix take less time than an estimate of the largest.
MAX_EXACT_WIDTH = 768
MIN_EXACT_ROWS = 1_500


class FeatureNormaliser(Encoder):
    """Centres features, projects them on their principal axes, and fixes their length.

    Args:
        num_inputs: The width ``D`` of the encoder's features.
        num_classes: The number of classes; 1 for regression.
    """

    kind = "features"
    mean: Tensor
    projection: Tensor

    def __init__(self, num_inputs: int, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.num_outputs = min(num_inputs, max(MAX_AXES, num_classes))
        self.register_buffer("mean", torch.zeros(num_inputs))
        self.register_buffer("projection", torch.zeros(num_inputs, self.num_outputs))

    def fit(self, features: Tensor, labeled: tuple[Tensor, Tensor] | None = None) -> None:
        """Find the mean and the axes of ``(N, D)`` features.

        Args:
            features: A sample of the training data.
            labeled: ``(L, D)`` features and their ``(L,)`` classes. Given these, the map suits a
                neighbour search: classes weigh the same, and the largest axes are whitened.
        """
        if labeled is None:
            weights = torch.ones(len(features))
        else:
            weights = self._inverse_class_sizes(features, *labeled)
        self.mean.copy_(weights @ features / weights.sum())
        centred = features - self.mean

        rank = min(self.num_outputs, len(features) - 1)
        directions = F.normalize(centred) * weights.sqrt()[:, None]
        singular_values, axes = _principal_axes(directions, rank)
        if labeled is not None:
            # Axes above the knee, two for each class, are whitened; the rest keep their ratios.
            knee = singular_values[min(2 * self.num_classes, rank // 2)]
            axes = axes * (singular_values.square() + knee.square() + 1e-8) ** -0.5

        # Adam and dropout act on single coordinates, so turn the result off the principal axes.
        rotation = torch.linalg.qr(torch.randn(self.num_outputs, rank)).Q.T
        projection = axes @ rotation
        mean_length = (centred @ projection).norm(dim=1).mean()
        self.projection.copy_(projection / mean_length.clamp(min=1e-12))

    def _inverse_class_sizes(self, features: Tensor, labeled: Tensor, classes: Tensor) -> Tensor:
        """One over the size of each sample's class, as the nearest class mean guesses it.

        Without these weights, a class that fills the pool would be centred away.
        """
        centre = features.mean(dim=0)
        class_sums = torch.zeros(self.num_classes, len(centre))
        class_sums.index_add_(0, classes, F.normalize(labeled - centre))
        guesses = ((features - centre) @ F.normalize(class_sums).T).argmax(dim=1)
        return 1 / guesses.bincount()[guesses]

    def encode(self, inputs: Tensor) -> Tensor:
        """Map ``(B, D)`` features to ``(B, num_outputs)``."""
        projected = (inputs - self.mean) @ self.projection
        if self.num_classes > 1:
            return LENGTH * F.normalize(projected)
        return REGRESSION_LENGTH * projected  # the distance from the mean is part of the answer


def _principal_axes(rows: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The ``(rank,)`` largest singular values of ``(N, D)`` rows, and their ``(D, rank)`` axes."""
    if rows.shape[1] > MAX_EXACT_WIDTH or len(rows) < MIN_EXACT_ROWS:
        _, singular_values, axes = torch.svd_lowrank(rows, rank, niter=2)
        return singular_values, axes
    variances, axes = torch.linalg.eigh(rows.T @ rows)
    return variances.flip(0)[:rank].clamp(min=0).sqrt(), axes.flip(1)[:, :rank]
