"""The network that is trained, and the moving average of it that is evaluated."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ssl_lightning.batch import Outputs
from ssl_lightning.encoders import Encoder


class Network(nn.Module):
    """An encoder, which may run in 16 bits, under a float32 head."""

    def __init__(self, encoder: Encoder, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, inputs: Tensor, encode: Callable[[Tensor], Tensor] | None = None) -> Outputs:
        """``encode`` stands in for the encoder; it is its compiled form, or does nothing if it has run."""
        features = (encode or self.encoder)(inputs)
        return Outputs(features, self.head(features))

    def statistics(self) -> list[Tensor]:
        """The running statistics of the normalisation layers."""
        return [buffer for name, buffer in self.named_buffers() if name.endswith(("running_mean", "running_var"))]

    def keep_only_latest_statistics(self) -> None:
        """Let evaluation mode use the last batch's statistics. Running means lag behind weights that move fast."""
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm):
                layer.momentum = 1.0


class WeightAverage(nn.Module):
    """Exponential moving average of a network's weights and batch-norm statistics.

    The decay warms up as ``(1 + step) / (10 + step)``, so the random start is soon forgotten.
    """

    def __init__(self, network: Network, decay: float) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False).eval()
        self.decay = decay
        self._tensors: list[list[Any]] = []

    def train(self, mode: bool = True) -> "WeightAverage":
        return self  # the average is only ever evaluated

    def follow(self, source: Network) -> None:
        """List the tensors once, on their final device; walking the modules costs a GPU step."""
        networks = self.network, source
        self._tensors = [[*net.parameters()] for net in networks] + [net.statistics() for net in networks]
        self._good_statistics = torch.cat(source.statistics()) if source.statistics() else None

    def weight_at(self, step: int) -> float:
        """The source's share in the update of this step."""
        return 1 - min(self.decay, (1 + step) / (10 + step))

    @torch.no_grad()
    def update(self, weight: Tensor | float, skipped: Tensor) -> None:
        """Follow the source. After a ``skipped`` step, its batch-norm statistics are put back first."""
        weights, new_weights, statistics, new_statistics = self._tensors
        if self._good_statistics is not None:
            flat = torch.cat(new_statistics)
            self._good_statistics.copy_(torch.where(flat.isfinite().all() & ~skipped, flat, self._good_statistics))
            torch._foreach_copy_(new_statistics, self._good_statistics.split([*map(len, new_statistics)]))
        averages, sources = weights + statistics, new_weights + new_statistics
        if isinstance(weight, Tensor):  # the fused lerp takes only a plain number
            changes = torch._foreach_sub(sources, averages)
            torch._foreach_mul_(changes, weight)
            torch._foreach_add_(averages, changes)
        else:
            torch._foreach_lerp_(averages, sources, weight)
