"""RCF-MNIST as C-Mixup defines it (Yao et al., 2022): tell the angle of a turned, coloured garment."""

import gzip
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.datasets import FashionMNIST

from ssl_lightning.augment import ImageViews, Views
from ssl_lightning.datamodules.benchmark import BenchmarkDataModule, from_parts
from ssl_lightning.datamodules.readers.listing import Listing

SIDE, HEADER_BYTES = 28, 16
CORRELATED_SHARE = 0.8


class RecolouredViews(ImageViews):
    """No flips or turns, and a random share of red and blue: few labels would teach the colour, not the angle."""

    def __init__(self) -> None:
        super().__init__(flip=False, warp=False, shift=0.08)

    def weak(self, inputs: Tensor) -> Tensor:
        blue = torch.rand(len(inputs), 1, 1, 1, device=inputs.device)
        grey = super().weak(inputs).sum(dim=1, keepdim=True).clamp(max=255)
        return (grey * torch.cat([1 - blue, 0 * blue, blue], dim=1)).to(torch.uint8)


class RCFMNISTDataModule(BenchmarkDataModule):
    """600 labels, in degrees. Colour follows the angle in 80% of training rows, and opposes it at test."""

    is_regression, val_source = True, ("test", 0.6)
    encoder, native_size = "wrn-16-1-s2", SIDE

    def download(self, folder: Path) -> None:
        FashionMNIST(folder, download=True)

    def read_official(self, folder: Path) -> Listing:
        folder = next(folder.glob("FashionMNIST/raw"), folder)
        rng, parts = np.random.default_rng(0), {}  # the data set is the same for every seed
        for part, prefix in {"train": "train", "test": "t10k"}.items():
            raw = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
            grey = np.frombuffer(raw, np.uint8, offset=HEADER_BYTES).reshape(-1, 1, SIDE, SIDE)
            turn, chance, other = rng.random((3, len(grey)), np.float32)
            blue = np.where(chance < CORRELATED_SHARE, turn, other) if part == "train" else 1 - turn
            colour = np.stack([1 - blue, 0 * blue, blue], axis=1)[:, :, None, None]
            parts[part] = ((_rotate(grey, 2 * np.pi * turn) * colour).round().astype(np.uint8), 360 * turn)
        return from_parts("image", parts)

    def default_num_labeled(self) -> int:
        return 600

    def default_views(self) -> Views:
        return RecolouredViews()


def _rotate(images: np.ndarray, radians: np.ndarray) -> np.ndarray:
    """Turn each image anticlockwise."""
    cos, sin = np.cos(radians), np.sin(radians)
    matrices = torch.from_numpy(np.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], axis=1)).view(-1, 2, 3)
    grid = F.affine_grid(matrices, [*images.shape], align_corners=False)
    return F.grid_sample(torch.tensor(images).float(), grid, align_corners=False).numpy()
