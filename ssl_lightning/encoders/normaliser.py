"""The fixed map between a frozen encoder's features and the head."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.encoders.base import Encoder

MAX_AXES = 256
LENGTH = 10.0  # lets a linear head reach confident predictions in a few hundred steps
REGRESSION_LENGTH = 3.0


class FeatureNormaliser(Encoder):
    """Centres features, keeps their principal axes, optionally damps the largest, and fixes their length."""

    kind = "features"
    mean: Tensor
    projection: Tensor

    def __init__(self, num_inputs: int, num_classes: int) -> None:
        super().__init__()
        self.num_classes, self.num_outputs = num_classes, min(num_inputs, max(MAX_AXES, num_classes))
        self.register_buffer("mean", torch.zeros(num_inputs))
        self.register_buffer("projection", torch.zeros(num_inputs, self.num_outputs))

    def fit(self, features: Tensor, whiten: bool) -> None:
        self.mean.copy_(features.mean(dim=0))
        rank = min(self.num_outputs, len(features) - 1)
        _, sizes, axes = torch.svd_lowrank(F.normalize(features - self.mean), rank, niter=2)
        # Axes larger than the one that comes after the classes' own are whitened; smaller ones keep their ratios.
        knee = sizes[min(self.num_classes, rank // 2)]
        gains = (sizes.square() + knee.square() + 1e-8) ** (-0.5 if whiten else 0)
        # Adam and dropout act on single coordinates, so the result is turned off the principal axes.
        rotation = torch.linalg.qr(torch.randn(self.num_outputs, rank)).Q.T
        projection = axes * gains @ rotation
        self.projection.copy_(projection / ((features - self.mean) @ projection).norm(dim=1).mean().clamp(min=1e-12))

    def encode(self, inputs: Tensor) -> Tensor:
        projected = (inputs - self.mean) @ self.projection
        # In regression, how far a row lies from the mean is part of the answer.
        return LENGTH * F.normalize(projected) if self.num_classes > 1 else REGRESSION_LENGTH * projected
