"""Wide ResNet (Zagoruyko and Komodakis, 2016, arXiv:1605.07146), with FixMatch's leaky ReLU."""

from torch import Tensor, nn

from ssl_lightning.encoders import recomputing
from ssl_lightning.errors import UsageError

LEAKY_SLOPE = 0.1


def _norm_and_activation(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.LeakyReLU(LEAKY_SLOPE, inplace=True)]


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions with pre-activation. A 1x1 shortcut adapts the width, if it changes."""

    def __init__(self, width_in: int, width: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(*_norm_and_activation(width_in))
        self.residual = nn.Sequential(
            nn.Conv2d(width_in, width, 3, stride, padding=1, bias=False),
            *_norm_and_activation(width),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
        )
        self.shortcut: nn.Conv2d | None = None
        if width_in != width:
            self.shortcut = nn.Conv2d(width_in, width, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map ``(B, width_in, H, W)`` to ``(B, width, H / stride, W / stride)``."""
        if x.is_cpu and recomputing.is_worthwhile(x, self.activate[0], self.residual[1]):
            return self._forward_in_less_memory(x)
        activated = self.activate(x)
        residual = self.residual(activated)
        skipped = x if self.shortcut is None else self.shortcut(activated)
        return residual.add_(skipped)

    def _forward_in_less_memory(self, x: Tensor) -> Tensor:
        first_norm, _ = self.activate
        first_convolution, second_norm, _, second_convolution = self.residual
        with recomputing.activation(x, first_norm, LEAKY_SLOPE) as activated:
            hidden = first_convolution(activated)
            skipped = x if self.shortcut is None else self.shortcut(activated)
        with recomputing.activation(hidden, second_norm, LEAKY_SLOPE) as activated:
            return second_convolution(activated).add_(skipped)


class WideResNet(nn.Sequential):
    """Maps normalised ``(B, 3, H, W)`` images to ``(B, 64 * widen)`` features.

    Args:
        depth: The number of layers: 10, 16, 22, 28 and so on.
        widen: The paper's widening factor ``k``.
        stride: That of the first convolution; 2 makes the network four times cheaper.

    Example:
        >>> import torch
        >>> WideResNet(depth=10, widen=2)(torch.zeros(4, 3, 32, 32)).shape
        torch.Size([4, 128])
    """

    def __init__(self, depth: int = 28, widen: int = 2, stride: int = 1) -> None:
        blocks_per_stage, leftover = divmod(depth - 4, 6)
        if blocks_per_stage < 1 or leftover or widen < 1:
            raise UsageError(
                f"There is no wrn-{depth}-{widen}: the depth is 10, 16, 22, 28 and so on. "
                "Try wrn-28-2."
            )
        width_in = 16
        layers: list[nn.Module] = [nn.Conv2d(3, width_in, 3, stride, padding=1, bias=False)]
        for stage, width in enumerate([16 * widen, 32 * widen, 64 * widen]):
            for block in range(blocks_per_stage):
                downsamples = stage > 0 and block == 0
                layers.append(ResidualBlock(width_in, width, stride=2 if downsamples else 1))
                width_in = width
        layers += [*_norm_and_activation(width_in), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        super().__init__(*layers)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=LEAKY_SLOPE, mode="fan_out")
