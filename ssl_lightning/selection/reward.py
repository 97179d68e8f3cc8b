"""SemiReward's networks (Li et al., ICLR 2024, arXiv:2310.03013)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_lightning import distributed
from ssl_lightning.selection.memory import Memory
from ssl_lightning.selection.state import class_counts

WIDTH = 128
TOKENS = 4  # attention over a single key would ignore its query
BINS, BIN_RANGE, BIN_SPREAD = 32, 3.0, 0.25  # in standard deviations of the target
SHARPNESS = 10.0  # of the attention, before any learning
NEIGHBOR_SHARE = 0.7  # fixed: on labeled rows, which it has memorised, the student would always look best
REAL_SKEW = 0.5  # in logs: a class further than this from the typical size is taken to differ in truth
STEEPNESS, MIN_WEIGHT = 8, 0.05


def similarity(a: Tensor, b: Tensor) -> Tensor:
    """The paper's ``S``: ``cos / 2 + 1 / 2`` of label vectors."""
    return F.cosine_similarity(a, b, dim=-1) / 2 + 0.5


def spread_over_bins(standardised: Tensor) -> Tensor:
    """A value as a label vector of length 1, so that ``S`` falls smoothly with distance."""
    centres = torch.linspace(-BIN_RANGE, BIN_RANGE, BINS, device=standardised.device)
    distance = standardised.clamp(-BIN_RANGE, BIN_RANGE)[..., None] - centres
    return F.normalize((-(distance / BIN_SPREAD).square() / 2).clamp(min=-20).exp(), dim=-1)


class PaperRewarder(nn.Module):
    """``R(x, y) = sigmoid(MLP(CrossAttention(Emb(f(x)), Emb(y))))``, row by row."""

    def __init__(self, num_features: int, label_size: int) -> None:
        super().__init__()
        self.embed_features = nn.Sequential(
            nn.Linear(num_features, TOKENS * WIDTH), nn.Unflatten(1, (TOKENS, WIDTH)), nn.LayerNorm(WIDTH)
        )
        self.embed_label = nn.Sequential(nn.Linear(label_size, WIDTH), nn.LayerNorm(WIDTH))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def read(self, features: Tensor, opinions: Tensor, slots: Tensor) -> Tensor:
        """What :meth:`forward` needs to know about the rows."""
        return features

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        """``(B, D)`` features and ``(B, L)`` label vectors give ``(B,)`` rewards in (0, 1)."""
        tokens, query = self.embed_features(features), self.embed_label(labels)[:, None]
        attention = ((tokens * query).sum(dim=2, keepdim=True) / WIDTH**0.5).softmax(dim=1)
        return self.mlp((attention * tokens).sum(dim=1) + query[:, 0])[:, 0].sigmoid()


class MemoryRewarder(nn.Module):
    """``R(x, y)``: the expected ``S(y, true label)``, by cross-attention from the row to a memory of the pool.

    A row's *belief* is a mixture of label vectors: its neighbours' stored beliefs, and the student's opinion.
    Storing it in turn spreads labels along the pool's clusters, which the student cannot see in one row.
    """

    tilt: Tensor
    mean_merit: Tensor

    def __init__(self, num_features: int, label_size: int, memory_size: int, of_classes: bool) -> None:
        super().__init__()
        self.memory, self.of_classes = Memory(memory_size, num_features, label_size), of_classes
        # Learns whom to attend to, from a neighbour's closeness, crowding and certainty.
        trust = nn.Linear(16, 1, bias=False)
        nn.init.zeros_(trust.weight)
        self.mlp = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), trust)
        self.register_buffer("tilt", torch.ones(label_size))
        self.register_buffer("mean_merit", torch.ones(label_size))

    def _attend(self, opinions: Tensor, slots: Tensor, scores: Tensor) -> Tensor:
        memory = self.memory
        cues = torch.stack([scores.clamp(min=-1), memory.crowding[slots], memory.labels.norm(dim=1)[slots]], dim=2)
        attention = (SHARPNESS * scores + self.mlp(cues)[..., 0]).softmax(dim=1)
        votes = F.embedding_bag(slots, memory.labels, mode="sum", per_sample_weights=attention)
        return opinions + NEIGHBOR_SHARE * (votes - opinions * (attention * memory.filled[slots]).sum(1, keepdim=True))

    def read(self, features: Tensor, opinions: Tensor, slots: Tensor) -> Tensor:
        """The rows' ``(B, L)`` beliefs. ``opinions`` are the student's label vectors; no row sees its own slot."""
        return self._attend(opinions, *self.memory.search(features, slots))

    @torch.no_grad()
    def read_and_store(self, features: Tensor, opinions: Tensor, slots: Tensor) -> Tensor:
        """:meth:`read`, after which the rows of all ranks enter the memory."""
        found = self.memory.search(features, slots)
        beliefs = self._attend(opinions, *found)
        news = torch.column_stack([slots, self.memory.crowding_of(*found), features, beliefs])
        all_slots, crowding, *rows = distributed.gather(news).split([1, 1, features.shape[1], beliefs.shape[1]], dim=1)
        self.memory.write(all_slots[:, 0].long(), rows[0], rows[1], crowding[:, 0])
        return beliefs

    def merits(self, beliefs: Tensor) -> Tensor:
        """``2R - 1`` for each class or bin. The tilt stops a class from swallowing one of about its size."""
        return F.normalize(beliefs * self.tilt, p=1) if self.of_classes else beliefs

    def forward(self, beliefs: Tensor, labels: Tensor) -> Tensor:
        return (self.merits(beliefs) * F.normalize(labels)).sum(dim=1) / 2 + 0.5

    def weigh(self, rewards: Tensor, labels: Tensor) -> Tensor:
        """1 from the mean reward of the label's class upwards, and falling steeply below it."""
        weights = ((2 * rewards - 1) / self.mean_merit[labels.argmax(dim=1)]).clamp(max=1) ** STEEPNESS
        return torch.where(weights > MIN_WEIGHT, weights, 0)

    @torch.no_grad()
    def refit(self) -> None:
        """Renew the statistics that come from the memory."""
        memory, classes = self.memory, len(self.tilt)
        memory.refit()
        log_sizes = memory.labels.sum(dim=0).log1p()
        gap = log_sizes - log_sizes.mean()
        self.tilt = (-gap * (-(gap / REAL_SKEW).square()).exp()).exp()
        best, label = self.merits(memory.labels).max(dim=1)
        if not self.of_classes:  # the merit of a value's own label vector
            best = memory.labels.norm(dim=1)
        overall = best.sum() / memory.filled.sum().clamp(min=1)  # counts as one row of every class
        totals, counts = (class_counts(label, classes, weight) for weight in (best, memory.filled))
        self.mean_merit = (totals + overall) / (counts + 1)


class Generator(nn.Sequential):
    """``G(f(x))``: a differentiable label vector."""

    def __init__(self, num_features: int, label_size: int) -> None:
        super().__init__(nn.Linear(num_features, WIDTH), nn.ReLU(), nn.Linear(WIDTH, label_size), nn.Softmax(dim=1))
