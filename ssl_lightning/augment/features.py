"""Views of cached features and of plain tensors."""

import torch
from torch import Tensor

from ssl_lightning.core.batch import Views
from ssl_lightning.errors import UsageError, require


class FeatureViews(Views):
    """Weak: a frozen encoder's features. Strong, and for labeled samples: those with dropout.

    Args:
        dropout: The share of features that the strong view zeroes, in steps of 1/256.
    """

    def __init__(self, dropout: float = 0.5) -> None:
        require(0 <= dropout < 1, "dropout", dropout, "at least 0 and below 1")
        self.dropout = dropout

    def labeled(self, inputs: Tensor) -> Tensor:
        """The strong view."""
        return self.strong(inputs)

    def strong(self, inputs: Tensor) -> Tensor:
        """Inverted dropout of ``(B, D)`` features."""
        dropped_levels = int(256 * self.dropout)  # of the 256 that a byte has
        mask = _random_bytes(inputs).to(inputs.dtype).ge_(dropped_levels)
        return mask.mul_(inputs).mul_(256 / (256 - dropped_levels))


def _random_bytes(like: Tensor) -> Tensor:
    """Eight from each draw: a float for each feature would take a third of a step on a CPU."""
    words = torch.randint(-(2**63), 2**63 - 1, (like.numel() // 8 + 1,), device=like.device)
    return words.view(torch.uint8)[: like.numel()].view(like.shape)


class TensorViews(Views):
    """Gaussian noise for float inputs of any shape, scaled to each column's spread in the batch.

    Args:
        weak_noise: The weak view's noise, as a share of the standardised sample's root mean square.
        strong_noise: The same for the strong view.
    """

    def __init__(self, weak_noise: float = 0.03, strong_noise: float = 0.3) -> None:
        self.weak_noise = weak_noise
        self.strong_noise = strong_noise

    def weak(self, inputs: Tensor) -> Tensor:
        """The ``(B, ...)`` inputs with a little noise."""
        return _add_noise(inputs, self.weak_noise)

    def strong(self, inputs: Tensor) -> Tensor:
        """The ``(B, ...)`` inputs with more noise."""
        return _add_noise(inputs, self.strong_noise)


def _add_noise(inputs: Tensor, share: float) -> Tensor:
    if not inputs.is_floating_point():
        raise UsageError(
            "Noise cannot be added to integers. Give floats, or views=... that suit your tokens."
        )
    spreads, means = torch.std_mean(inputs, dim=0, correction=0)
    standardised = torch.where(spreads > 0, (inputs - means) / spreads, 0)
    sample_dims = tuple(range(1, inputs.ndim))
    root_mean_square = standardised.square().mean(dim=sample_dims, keepdim=True).sqrt()
    return inputs + share * root_mean_square * spreads * torch.randn_like(inputs)
