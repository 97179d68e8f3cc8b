"""Views of cached features and of plain tensors."""

import torch
from torch import Tensor

from ssl_lightning.batch import Views


class FeatureViews(Views):
    """Weak: a frozen encoder's features. Strong, and for labeled rows: those with dropout.

    Args:
        dropout: The share of features that the strong view zeroes, in steps of 1/256.
    """

    def __init__(self, dropout: float = 0.5) -> None:
        self.dropout = dropout

    def labeled(self, inputs: Tensor) -> Tensor:
        return self.strong(inputs)

    def strong(self, inputs: Tensor) -> Tensor:
        dropped = int(256 * self.dropout)
        kept = _random_bytes(inputs).to(inputs.dtype).ge_(dropped)
        return kept.mul_(inputs).mul_(256 / (256 - dropped))


def _random_bytes(like: Tensor) -> Tensor:
    """Eight from each draw: a float for each feature would take a third of a step on a CPU."""
    words = torch.randint(-(2**63), 2**63 - 1, (like.numel() // 8 + 1,), device=like.device)
    return words.view(torch.uint8)[: like.numel()].view(like.shape)


class TensorViews(Views):
    """Gaussian noise, for float inputs of any shape.

    Args:
        weak_noise: The weak view's noise, as a share of the row's own root mean square.
        strong_noise: The same for the strong view.
    """

    def __init__(self, weak_noise: float = 0.03, strong_noise: float = 0.3) -> None:
        self.weak_noise, self.strong_noise = weak_noise, strong_noise

    def weak(self, inputs: Tensor) -> Tensor:
        return _add_noise(inputs, self.weak_noise)

    def strong(self, inputs: Tensor) -> Tensor:
        return _add_noise(inputs, self.strong_noise)


def _add_noise(inputs: Tensor, share: float) -> Tensor:
    scale = inputs.square().mean(dim=tuple(range(1, inputs.ndim)), keepdim=True).sqrt()
    return inputs + share * scale * torch.randn_like(inputs)
