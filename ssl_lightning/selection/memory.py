"""The keys and values that SemiReward's default rewarder attends to."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NEIGHBORS = 8
RIDGE = 4.0  # whitening damps only the axes that are this many times wider than the average one
HUB_PENALTY = 0.5  # a row that is close to many others would otherwise vote everywhere
NO_SLOT = -1


class Memory(nn.Module):
    """The latest features and label vectors of pool rows. No method reads from the device."""

    features: Tensor
    keys: Tensor
    labels: Tensor
    crowding: Tensor  # a row's mean cosine with its own neighbours
    filled: Tensor
    centre: Tensor
    whitening: Tensor

    def __init__(self, size: int, num_features: int, label_size: int) -> None:
        super().__init__()
        self.size = size
        for name, shape in {"features": [num_features], "keys": [num_features], "labels": [label_size]}.items():
            self.register_buffer(name, torch.zeros(size, *shape))
        self.register_buffer("crowding", torch.zeros(size))
        self.register_buffer("filled", torch.zeros(size))
        self.register_buffer("centre", torch.zeros(num_features))
        self.register_buffer("whitening", torch.eye(num_features))

    def embed(self, features: Tensor) -> Tensor:
        return F.normalize((F.normalize(features) - self.centre) @ self.whitening)

    def search(self, features: Tensor, own_slots: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's nearest slots other than its own, and its cosines with them less their hub penalties."""
        never = -100.0  # finite, so that an empty memory gives no NaN
        handicap = torch.where(self.filled > 0, -HUB_PENALTY * self.crowding, never)
        scores = torch.addmm(handicap, self.embed(features), self.keys.T)
        scores.scatter_add_(1, own_slots.clamp(min=0)[:, None], never * (own_slots != NO_SLOT)[:, None])
        scores, slots = scores.topk(min(NEIGHBORS, self.size))
        return slots, scores

    def crowding_of(self, slots: Tensor, scores: Tensor) -> Tensor:
        return (scores + HUB_PENALTY * self.crowding[slots]).relu().mean(dim=1)

    def write(self, slots: Tensor, features: Tensor, labels: Tensor, crowding: Tensor) -> None:
        """Store these rows, except any that are not finite."""
        # Of rows that share a slot the last one wins, on every rank and device.
        positions = torch.arange(len(slots), device=slots.device)
        last = slots.new_zeros(self.size).scatter_reduce_(0, slots, positions, "amax")[slots]
        features, labels, crowding = F.normalize(features[last]), labels[last], crowding[last]
        sound = (features.sum(dim=1) + labels.sum(dim=1) + crowding).isfinite()
        for stored, new in (self.features, features), (self.keys, self.embed(features)), (self.labels, labels):
            stored.index_copy_(0, slots, torch.where(sound[:, None], new, stored.index_select(0, slots)))
        self.crowding[slots] = torch.where(sound, crowding, self.crowding[slots])
        self.filled[slots] = torch.maximum(sound, self.filled[slots])

    def refit(self) -> None:
        """Centre and whiten anew, for the features that are stored now."""
        self.centre = self.features.sum(dim=0) / self.filled.sum().clamp(min=1)
        centred = (self.features - self.centre) * self.filled[:, None]
        scatter, identity = centred.T @ centred, torch.eye(len(self.centre), device=centred.device)
        root = torch.linalg.cholesky_ex(scatter / (scatter.diag().mean() + 1e-12) + RIDGE * identity, upper=True).L
        self.whitening = torch.linalg.solve_triangular(root, identity, upper=True).contiguous()
        self.keys = self.embed(self.features)
