"""SemiReward's networks (Li et al., ICLR 2024, arXiv:2310.03013).

A *label vector* has ``L`` entries: one for each class or, in regression, for each bin of values.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_lightning import distributed
from ssl_lightning.core.batch import one_hot
from ssl_lightning.core.tasks import Regression, Task
from ssl_lightning.errors import UsageError
from ssl_lightning.selection.state import RunningMean, class_counts

WIDTH = 128
TOKENS = 4  # attention over a single key would ignore its query
BINS = 32
BIN_RANGE = 3.0  # in standard deviations of the target
BIN_SPREAD = 0.25  # likewise
FIRST_TRUST = 2.0  # in all witnesses together
TRUST_SPEED = 200.0  # the paper's learning rate suits many weights and steps; the trusts get few
EQUAL_TRUST_PRIOR = 0.1
SMOOTHING = 0.02  # keeps the trust finite when no held-out sample is wrong
RECENT_BATCHES = 20
STEEPNESS = 8
MIN_WEIGHT = 0.05


def similarity(a: Tensor, b: Tensor) -> Tensor:
    """The paper's ``S``: ``cos / 2 + 1 / 2`` of label vectors."""
    return F.cosine_similarity(a, b, dim=-1) / 2 + 0.5


def bin_centres(device: torch.device | None = None) -> Tensor:
    """The ``(BINS,)`` standardised values that the bins stand for."""
    return torch.linspace(-BIN_RANGE, BIN_RANGE, BINS, device=device)


def spread_over_bins(standardised: Tensor) -> Tensor:
    """``(...)`` values as ``(..., BINS)`` unit label vectors, so that ``S`` falls with distance."""
    values = standardised.clamp(-BIN_RANGE, BIN_RANGE)
    distances = values[..., None] - bin_centres(values.device)
    log_density = -(distances / BIN_SPREAD).square() / 2
    return F.normalize(log_density.clamp(min=-20).exp(), dim=-1)


def label_size(task: Task) -> int:
    """``L``."""
    return BINS if isinstance(task, Regression) else task.num_outputs


def label_vectors(targets: Tensor, task: Task) -> Tensor:
    """``(B, L)`` for ``(B,)`` targets: one-hot classes, or values spread over neighbouring bins."""
    if isinstance(task, Regression):
        return spread_over_bins(task.standardise(targets))
    return one_hot(targets, task.num_outputs)


class PaperRewarder(nn.Module):
    """``R(x, y) = sigmoid(MLP(CrossAttention(Emb(f(x)), Emb(y))))``, for each sample on its own.

    Args:
        num_features: ``D``.
        label_size: ``L``.
    """

    def __init__(self, num_features: int, label_size: int) -> None:
        super().__init__()
        self.embed_features = nn.Sequential(
            nn.Linear(num_features, TOKENS * WIDTH),
            nn.Unflatten(1, (TOKENS, WIDTH)),
            nn.LayerNorm(WIDTH),
        )
        self.embed_label = nn.Sequential(nn.Linear(label_size, WIDTH), nn.LayerNorm(WIDTH))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        """``(B, D)`` features and ``(B, L)`` label vectors give ``(B,)`` rewards in (0, 1)."""
        tokens = self.embed_features(features)  # (B, TOKENS, WIDTH)
        query = self.embed_label(labels)[:, None]
        attention = ((tokens * query).sum(dim=2, keepdim=True) / WIDTH**0.5).softmax(dim=1)
        attended = (attention * tokens).sum(dim=1)
        return self.mlp(attended + query[:, 0])[:, 0].sigmoid()


@torch.no_grad()
def check_rewarder(
    rewarder: nn.Module, num_features: int, label_size: int, device: torch.device
) -> None:
    """Try a user's rewarder once, which also gives its lazy layers their sizes."""
    rows = 3
    features = torch.randn(rows, num_features, device=device)
    labels = torch.randn(rows, label_size, device=device).softmax(dim=1)
    contract = (
        f"SemiReward calls rewarder(features, labels) with the shapes {tuple(features.shape)} and "
        f"{tuple(labels.shape)}, and needs rewards in [0, 1] of the shape ({rows},), one for each "
        f"row. Your {type(rewarder).__name__}"
    )
    try:
        rewards = rewarder.eval()(features, labels)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise UsageError(f"{contract} failed: {error}") from error
    if not isinstance(rewards, Tensor):
        raise UsageError(f"{contract} returned {type(rewards).__name__}.")
    if rewards.shape != (rows,):
        raise UsageError(f"{contract} returned the shape {tuple(rewards.shape)}.")
    if not ((rewards >= 0) & (rewards <= 1)).all():
        raise UsageError(f"{contract} returned {rewards.tolist()}. End it with a sigmoid.")


class WitnessRewarder(nn.Module):
    """``R(x, y)``: the expected ``S(y, true label)`` under a product of experts, the *witnesses*.

    Not in the paper. Each class, or bin, has the probability ``softmax(sum_w trust_w * score_w)``,
    and the trusts are what it learns. Its methods take the witnesses' ``predictions``: either
    ``(B, W, C)`` class scores, or ``(B, W, 1)`` standardised values.

    Args:
        num_witnesses: ``W``.
        of_classes: False for regression.
    """

    bin_vectors: Tensor

    def __init__(self, num_witnesses: int, of_classes: bool) -> None:
        super().__init__()
        self.of_classes = of_classes
        self.preferences = nn.Parameter(torch.zeros(num_witnesses))
        self.sharpness = nn.Parameter(torch.zeros(()))
        self.register_buffer("bin_vectors", spread_over_bins(bin_centres()), persistent=False)

    @property
    def trust(self) -> Tensor:
        """``(W,)`` positive weights, equal at first."""
        total = FIRST_TRUST * (TRUST_SPEED * self.sharpness).exp()
        return total * (TRUST_SPEED * self.preferences).softmax(dim=0)

    def logits(self, predictions: Tensor) -> Tensor:
        """The ``(B, L)`` logits of the true class or bin."""
        scores = predictions
        if not self.of_classes:  # a value is the centre of a Gaussian, whose precision is the trust
            values = predictions.clamp(-BIN_RANGE, BIN_RANGE)
            scores = -(values - bin_centres(values.device)).square() / 2
        return (self.trust[:, None] * scores).sum(dim=1)

    def expected_labels(self, predictions: Tensor) -> Tensor:
        """The expected true ``(B, L)`` label vectors; for classes, their probabilities."""
        probs = self.logits(predictions).softmax(dim=1)
        return probs if self.of_classes else probs @ self.bin_vectors

    def forward(self, predictions: Tensor, labels: Tensor) -> Tensor:
        """The ``(B,)`` rewards of ``(B, L)`` label vectors."""
        cosines = (self.expected_labels(predictions) * F.normalize(labels)).sum(dim=1)
        return cosines / 2 + 0.5

    def log_loss(self, predictions: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """The mean cross-entropy of true ``(B, L)`` label vectors, with ``(B,)`` weights.

        A prior pulls towards equal trust, which matters only while there are few samples.
        """
        targets = F.normalize(labels, p=1)
        logits = self.logits(predictions)
        losses = F.cross_entropy(logits, targets, reduction="none", label_smoothing=SMOOTHING)
        prior = EQUAL_TRUST_PRIOR * (TRUST_SPEED * self.preferences).square().sum()
        return (weights @ losses + prior) / weights.sum().clamp(min=1)


class RewardWeighting(nn.Module):
    """Weighs a pseudo-label by its reward, against the recent mean of its class or bin.

    Rewards come as the ``(B,)`` expected cosines ``2R - 1``, with their ``(B,)`` classes or bins.

    Args:
        label_size: ``L``.
    """

    def __init__(self, label_size: int) -> None:
        super().__init__()
        self.label_size = label_size
        # For each class, the sum of its cosines and the number of its samples.
        self.sums = RunningMean(torch.zeros(2, label_size), 1 - 1 / RECENT_BATCHES)

    def update(self, cosines: Tensor, labels: Tensor) -> None:
        """Take in the batch of every rank."""
        totals = class_counts(labels, self.label_size, cosines)
        counts = class_counts(labels, self.label_size)
        per_rank = distributed.mean_over_ranks(torch.stack([totals, counts]))
        self.sums(RECENT_BATCHES * distributed.world_size() * per_rank)

    def forward(self, cosines: Tensor, labels: Tensor) -> Tensor:
        """``(B,)`` weights: 1 from the mean upwards, and falling steeply below it."""
        totals, counts = self.sums.value
        overall = totals.sum() / counts.sum()  # counts as one more sample of every class
        means = (totals + overall) / (counts + 1)
        weights = (cosines / means[labels]).clamp(max=1) ** STEEPNESS
        return torch.where(weights > MIN_WEIGHT, weights, 0)


class Generator(nn.Sequential):
    """The paper's ``G(f(x))``: maps ``(B, D)`` features to ``(B, L)`` fake label vectors."""

    def __init__(self, num_features: int, label_size: int) -> None:
        super().__init__(
            nn.Linear(num_features, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, label_size),
            nn.Softmax(dim=1),
        )
