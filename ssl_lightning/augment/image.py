"""FixMatch's image views (Sohn et al., 2020, arXiv:2001.07685)."""

from collections.abc import Callable

import torch
from torch import Tensor

from ssl_lightning.augment import image_ops
from ssl_lightning.batch import Views


class ImageViews(Views):
    """Weak: a shift and a flip. Strong: those, random RandAugment operations, and Cutout.

    Args:
        flip: Mirror half the images. Turn it off for digits and writing.
        warp: Include rotation, shear and translation. Turn it and ``flip`` off for angles.
        shift: The largest shift, as a share of the side.
        operations: How many operations the strong view applies.
    """

    def __init__(self, flip: bool = True, warp: bool = True, shift: float = 0.125, operations: int = 3) -> None:
        self.flip, self.warp, self.shift, self.operations = flip, warp, shift, operations

    def weak(self, inputs: Tensor) -> Tensor:
        return image_ops.shift_and_flip(inputs, self.shift, self.flip)

    def strong(self, inputs: Tensor) -> Tensor:
        images = self.weak(inputs)
        colors = len(image_ops.COLOR_OPS)
        first_warp = colors + 1  # the choice in between is the identity
        for _ in range(self.operations):
            choices = first_warp + self.warp * len(image_ops.WARPS)
            choice = torch.randint(choices, (len(images),), device=images.device)
            strength = torch.rand(len(images), device=images.device)
            for index, operation in enumerate(image_ops.COLOR_OPS):
                images = _apply(operation, choice == index, images, strength)
            if self.warp:
                images = _apply(image_ops.warp, choice >= first_warp, images, strength, choice - first_warp)
        return image_ops.cutout(images)


def _apply(operation: Callable[..., Tensor], chosen: Tensor, images: Tensor, *settings: Tensor) -> Tensor:
    if images.device.type != "cpu":  # picking rows would wait for the device
        return torch.where(chosen.view(-1, 1, 1, 1), operation(images, *settings), images)
    rows = chosen.nonzero()[:, 0]
    if len(rows):
        images.index_copy_(0, rows, operation(*(x.index_select(0, rows) for x in (images, *settings))))
    return images
