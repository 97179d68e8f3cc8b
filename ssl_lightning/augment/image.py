"""FixMatch's image views (Sohn et al., 2020, arXiv:2001.07685)."""

from collections.abc import Callable

import torch
from torch import Tensor

from ssl_lightning.augment import image_ops
from ssl_lightning.core.batch import Views
from ssl_lightning.errors import require


class ImageViews(Views):
    """Weak: a shift and a flip. Strong: those, random RandAugment operations, and Cutout.

    Args:
        flip: Mirror half the images. Turn it off for digits and writing.
        warp: Include rotation, shear and translation. Turn it and ``flip`` off for angles.
        shift: The largest shift, as a share of the side.
        operations: How many operations the strong view applies.

    Example:
        >>> images = torch.zeros(4, 3, 32, 32, dtype=torch.uint8)
        >>> ImageViews(flip=False).strong(images).shape
        torch.Size([4, 3, 32, 32])
    """

    def __init__(
        self, flip: bool = True, warp: bool = True, shift: float = 0.125, operations: int = 3
    ) -> None:
        require(0 <= shift < 1, "shift", shift, "a share of the side, such as 0.125")
        require(operations >= 0, "operations", operations, "at least 0")
        self.flip = flip
        self.warp = warp
        self.shift = shift
        self.operations = operations

    def weak(self, inputs: Tensor) -> Tensor:
        """Shift and flip uint8 ``(B, C, H, W)`` images."""
        return image_ops.shift_and_flip(inputs, self.shift, self.flip)

    def strong(self, inputs: Tensor) -> Tensor:
        """Distort uint8 ``(B, C, H, W)`` images, each by operations of its own."""
        images = self.weak(inputs)
        for _ in range(self.operations):
            images = self._random_operation(images)
        return image_ops.cutout(images)

    def _random_operation(self, images: Tensor) -> Tensor:
        # The choices are the colour operations, then the identity, then the warps.
        first_warp = len(image_ops.COLOR_OPS) + 1
        num_choices = first_warp + len(image_ops.WARPS) if self.warp else first_warp
        choice = torch.randint(num_choices, (len(images),), device=images.device)
        strength = torch.rand(len(images), device=images.device)
        results = images
        for index, operation in enumerate(image_ops.COLOR_OPS):
            results = _apply(operation, choice == index, results, images, strength)
        if self.warp:
            kind = choice - first_warp
            results = _apply(image_ops.warp, kind >= 0, results, images, strength, kind)
        return results


def _apply(
    operation: Callable[..., Tensor], chosen: Tensor, results: Tensor, *arguments: Tensor
) -> Tensor:
    """``results``, with the ``chosen`` images replaced by those of ``operation(*arguments)``."""
    if results.device.type != "cpu":  # picking images would wait for the device
        return torch.where(chosen.view(-1, 1, 1, 1), operation(*arguments), results)
    indices = chosen.nonzero()[:, 0]
    if len(indices):
        picked = [argument.index_select(0, indices) for argument in arguments]
        results.index_copy_(0, indices, operation(*picked))
    return results
