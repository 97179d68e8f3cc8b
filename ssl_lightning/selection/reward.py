"""SemiReward's two networks and their losses (Li et al., ICLR 2024, arXiv:2310.03013)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 128
TOKENS = 4  # attention over a single key would ignore its query
BINS, BIN_RANGE, BIN_SPREAD = 32, 3.0, 0.25  # in standard deviations of the target


def similarity(a: Tensor, b: Tensor) -> Tensor:
    """The paper's ``S``: ``cos / 2 + 1 / 2`` of label vectors."""
    return F.cosine_similarity(a, b, dim=-1) / 2 + 0.5


def spread_over_bins(standardised: Tensor) -> Tensor:
    """A value as a label vector, so that ``S`` falls smoothly with distance."""
    centres = torch.linspace(-BIN_RANGE, BIN_RANGE, BINS, device=standardised.device)
    distance = standardised.clamp(-BIN_RANGE, BIN_RANGE)[..., None] - centres
    return (-(distance / BIN_SPREAD).square() / 2).softmax(dim=-1)


class Rewarder(nn.Module):
    """``R(x, y) = sigmoid(MLP(CrossAttention(Emb(f(x)), Emb(y))))``, row by row."""

    def __init__(self, num_features: int, label_size: int) -> None:
        super().__init__()
        self.embed_features = nn.Sequential(
            nn.Linear(num_features, TOKENS * WIDTH), nn.Unflatten(1, (TOKENS, WIDTH)), nn.LayerNorm(WIDTH)
        )
        self.embed_label = nn.Sequential(nn.Linear(label_size, WIDTH), nn.LayerNorm(WIDTH))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        """``(B, D)`` features and ``(B, L)`` label vectors give ``(B,)`` rewards in (0, 1)."""
        tokens, query = self.embed_features(features), self.embed_label(labels)[:, None]
        attention = ((tokens * query).sum(dim=2, keepdim=True) / WIDTH**0.5).softmax(dim=1)
        return self.mlp((attention * tokens).sum(dim=1) + query[:, 0])[:, 0].sigmoid()


class Generator(nn.Sequential):
    """``G(f(x))``: a differentiable label vector."""

    def __init__(self, num_features: int, label_size: int) -> None:
        super().__init__(nn.Linear(num_features, WIDTH), nn.ReLU(), nn.Linear(WIDTH, label_size), nn.Softmax(dim=1))
