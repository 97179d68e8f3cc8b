"""PabLO's confidence functions ``g``: scores for "the model's label of this sample is right"."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_lightning.core.batch import Outputs
from ssl_lightning.errors import UsageError
from ssl_lightning.runtime.compiling import replayed


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """``log(p / (1 - p))`` of ``(B,)`` labels under ``(B, C)`` logits.

    It ranks samples as the softmax does, without the ties where that rounds to 1.

    Example:
        >>> log_odds(torch.tensor([[30.0, 0.0], [40.0, 0.0]]), torch.tensor([0, 0]))
        tensor([30., 40.])
    """
    others = logits.scatter(1, labels[:, None], -torch.inf)
    return logits.gather(1, labels[:, None])[:, 0] - others.logsumexp(dim=1)


def pablo_objective(
    scores: Tensor, thresholds: Tensor, wrong: Tensor, alpha: float, penalty: float
) -> Tensor:
    """The paper's P1: ``-coverage + penalty * error`` of the softly accepted samples.

    Args:
        scores: ``(B,)``, from ``g``.
        thresholds: ``(B,)``, that of each sample's predicted class.
        wrong: ``(B,)``, whether the model's label is wrong.
        alpha: The steepness of the sigmoid that stands in for a step.
        penalty: The weight of the error.
    """
    accepted = torch.sigmoid(alpha * (scores - thresholds))
    coverage = accepted.mean()
    wrongly_accepted = (accepted * wrong).sum()
    return -coverage + penalty * wrongly_accepted / accepted.sum().clamp(min=1e-12)


def _logits_and_features(outputs: Outputs) -> Tensor:
    return torch.cat([outputs.logits, outputs.features], dim=1)


class SoftmaxConfidence(nn.Module):
    """The model's own confidence, which has nothing to fit; and the base of every other ``g``.

    Args:
        num_features: ``D``, the width of the model's features.
        num_classes: ``C``.
    """

    def __init__(self, num_features: int, num_classes: int) -> None:
        super().__init__()

    def forward(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """The model's ``(B,)`` labels, and their ``(B,)`` scores."""
        labels = outputs.logits.argmax(dim=1)
        return labels, log_odds(outputs.logits, labels)

    def fit(self, cal: Outputs, targets: Tensor, epochs: int = 100) -> None:
        """Learn from the model's outputs on the ``cal`` split, and its ``(N,)`` true classes."""


class PaperConfidence(SoftmaxConfidence):
    """PabLO's ``g`` with its authors' settings: a two-layer network fitted to P1 by SGD."""

    ALPHA = 0.1
    PENALTY = 100.0
    BATCH_SIZE = 64

    def __init__(self, num_features: int, num_classes: int) -> None:
        super().__init__(num_features, num_classes)
        width = num_features + num_classes
        self.layers = nn.Sequential(
            nn.Linear(width, 2 * width), nn.Tanh(), nn.Linear(2 * width, num_classes)
        )
        self.thresholds = nn.Parameter(torch.zeros(num_classes))  # fitted with g, then discarded

    def forward(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """The model's ``(B,)`` labels, and the probabilities that the network gives them."""
        labels = outputs.logits.argmax(dim=1)
        scores = self.layers(_logits_and_features(outputs)).softmax(dim=1)
        return labels, scores.gather(1, labels[:, None])[:, 0]

    @torch.enable_grad()
    def fit(self, cal: Outputs, targets: Tensor, epochs: int = 100) -> None:
        """Minimise P1 on ``cal``, starting from the present weights."""
        optimizer = torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9, weight_decay=0.01)
        order = torch.empty_like(targets)

        def epoch() -> None:
            for batch in order.split(self.BATCH_SIZE):
                labels, scores = self(Outputs(cal.features[batch], cal.logits[batch]))
                thresholds = self.thresholds.gather(0, labels)
                wrong = labels != targets[batch]
                optimizer.zero_grad()
                pablo_objective(scores, thresholds, wrong, self.ALPHA, self.PENALTY).backward()
                optimizer.step()

        run_epoch = replayed(epoch, targets.device)
        for _ in range(epochs):
            torch.randperm(len(order), out=order)
            run_epoch()


class CorrectedConfidence(SoftmaxConfidence):
    """The model's logits, rescaled, plus a linear correction that is fitted by cross-entropy.

    Not in the paper. It starts as the softmax, so a small ``cal`` split cannot make it much worse.
    """

    STEPS = 40
    LR = 0.1
    RIDGE = 2.0
    mean: Tensor
    scale: Tensor

    def __init__(self, num_features: int, num_classes: int) -> None:
        super().__init__(num_features, num_classes)
        self.log_sharpness = nn.Parameter(torch.zeros(()))
        self.weight = nn.Parameter(torch.zeros(num_classes, num_features))
        self.bias = nn.Parameter(torch.zeros(num_classes))
        self.register_buffer("mean", torch.zeros(num_features))
        self.register_buffer("scale", torch.ones(()))

    def correct(self, outputs: Outputs) -> Tensor:
        """The corrected ``(B, C)`` logits."""
        correction = F.linear((outputs.features - self.mean) / self.scale, self.weight, self.bias)
        return outputs.logits * self.log_sharpness.exp() + correction

    def forward(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """The model's ``(B,)`` labels, and their log-odds under the corrected logits."""
        labels = outputs.logits.argmax(dim=1)
        return labels, log_odds(self.correct(outputs), labels)

    @torch.enable_grad()
    def fit(self, cal: Outputs, targets: Tensor, epochs: int = 100) -> None:
        """Take ``STEPS`` Adam steps on all of ``cal``, whatever ``epochs`` is."""
        self.mean.copy_(cal.features.mean(dim=0))
        mean_length = (cal.features - self.mean).norm(dim=1).mean()
        self.scale.copy_(mean_length.clamp(min=1e-6) / 4)
        optimizer = torch.optim.Adam(self.parameters(), lr=self.LR, fused=True)
        for _ in range(self.STEPS):
            squared_norm = self.weight.square().sum() + self.bias.square().sum()
            ridge = self.RIDGE * squared_norm / len(targets)
            loss = F.cross_entropy(self.correct(cal), targets) + ridge
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


class OwnConfidence(SoftmaxConfidence):
    """A user's network as ``g``. Each fit starts from the weights that it came with.

    Args:
        num_features: ``D``.
        num_classes: ``C``.
        network: Maps ``(B, C + D)``, the logits and then the features, to the log-odds that the
            model's label is right, ``(B,)`` or ``(B, 1)``; or to ``(B, C)`` logits of the true
            class. It may have lazy layers.
    """

    LR = 0.01
    WEIGHT_DECAY = 0.01

    def __init__(self, num_features: int, num_classes: int, network: nn.Module) -> None:
        super().__init__(num_features, num_classes)
        self.network = network.cpu().eval()
        self._check_shapes(num_features, num_classes)
        # A submodule, and so in the checkpoint: a new process would draw other weights.
        self.start = copy.deepcopy(network).requires_grad_(False)

    @torch.no_grad()
    def _check_shapes(self, num_features: int, num_classes: int) -> None:
        rows = num_classes + 1  # so that a transposed output cannot pass
        width = num_classes + num_features
        contract = (
            f"PabLO's confidence module must map a tensor of shape (B, {width}), "
            f"{num_classes} logits and then {num_features} features, "
            f"to one of shape (B,), (B, 1) or (B, {num_classes})."
        )
        name = type(self.network).__name__
        try:
            output = self.network(torch.ones(rows, width))
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise UsageError(
                f"{contract} {name} failed on it ({error}). nn.LazyLinear finds its own width."
            ) from error
        found = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if found not in [(rows,), (rows, 1), (rows, num_classes)]:
            raise UsageError(
                f"{contract} For B = {rows}, {name} gave {found}. Change its last layer."
            )
        if output.isnan().any():
            raise UsageError(f"{contract} {name} gave NaN, which would reject every row.")

    def _scores(self, outputs: Outputs) -> Tensor:
        """``(B, 1)`` or ``(B, C)``."""
        scores = self.network(_logits_and_features(outputs))
        return scores.reshape(len(outputs.logits), -1)

    def forward(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """The model's ``(B,)`` labels, and their log-odds according to the network."""
        labels = outputs.logits.argmax(dim=1)
        scores = self._scores(outputs).float()
        if scores.shape[1] == 1:
            return labels, scores[:, 0]
        return labels, log_odds(scores, labels)

    @torch.enable_grad()
    def fit(self, cal: Outputs, targets: Tensor, epochs: int = 100) -> None:
        """One Adam step on all of ``cal`` for each epoch."""
        self.network.load_state_dict(self.start.state_dict())
        weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        if not weights:
            return
        optimizer = torch.optim.Adam(weights, lr=self.LR, weight_decay=self.WEIGHT_DECAY)
        is_right = (cal.logits.argmax(dim=1) == targets).float()
        self.network.train()
        for _ in range(epochs):
            scores = self._scores(cal)
            if scores.shape[1] == 1:
                loss = F.binary_cross_entropy_with_logits(scores[:, 0], is_right)
            else:
                loss = F.cross_entropy(scores, targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        self.network.eval()


CONFIDENCE_FUNCTIONS = {
    "corrected": CorrectedConfidence,
    "paper": PaperConfidence,
    "softmax": SoftmaxConfidence,
}


def ranking_quality(scores: Tensor, right: Tensor) -> float:
    """The AUROC of ``(N,)`` scores for "this label is right"; a half if all are, or none."""
    from torchmetrics.functional.classification import binary_auroc  # slow, and `label` seldom asks

    if right.all() or not right.any():
        return 0.5
    # torchmetrics would pass the scores through a sigmoid, where large log-odds tie at 1.
    _, ranks = scores.unique(return_inverse=True)
    return float(binary_auroc(ranks / len(scores), right))
