"""Everything in which classification and regression differ."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.core.spec import DataSpec

if TYPE_CHECKING:  # importing it takes two seconds, and predicting needs no metric
    from torchmetrics import MetricCollection


class Task(ABC):
    """What the ``(B, num_outputs)`` logits and the ``(B,)`` targets mean.

    Attributes:
        monitor: The metric that checkpoints are chosen by.
    """

    name: ClassVar[str]
    monitor: ClassVar[str]
    higher_is_better: ClassVar[bool]
    num_outputs: int

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The ``(B,)`` loss of each row."""

    @abstractmethod
    def activate(self, logits: Tensor) -> Tensor:
        """The output that consistency losses compare."""

    @abstractmethod
    def predict(self, logits: Tensor) -> Tensor:
        """``(B,)`` class ids or values."""

    @abstractmethod
    def metrics(self) -> "MetricCollection":
        """New metrics, which take predictions and targets."""

    @abstractmethod
    def scores(self, metrics: "MetricCollection") -> dict[str, Tensor]:
        """What is logged of :meth:`metrics`."""

    @abstractmethod
    def row_quality(self, predictions: Tensor, targets: Tensor) -> Tensor:
        """For each row, the quantity whose mean is the monitored metric."""

    @abstractmethod
    def is_known(self, targets: Tensor) -> Tensor:
        """For each row, whether it has a label."""


class Classification(Task):
    """Targets are class ids."""

    name = "classification"
    monitor = "accuracy"
    higher_is_better = True

    def __init__(self, classes: list[str]) -> None:
        self.classes = classes
        self.num_outputs = len(classes)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets, reduction="none")

    def activate(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def predict(self, logits: Tensor) -> Tensor:
        return logits.argmax(dim=1)

    def metrics(self) -> "MetricCollection":
        from torchmetrics import MetricCollection
        from torchmetrics.classification import MulticlassConfusionMatrix

        counts = MulticlassConfusionMatrix(self.num_outputs, validate_args=False)
        return MetricCollection({"confusion": counts})

    def scores(self, metrics: "MetricCollection") -> dict[str, Tensor]:
        counts = metrics.compute()["confusion"]
        hits = counts.diag()
        rows = counts.sum(dim=1)
        # torchmetrics' macro average would also count classes that are predicted but have no rows.
        return {"accuracy": hits.sum() / rows.sum(), "balanced_accuracy": (hits / rows).nanmean()}

    def row_quality(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return (predictions == targets).float()

    def is_known(self, targets: Tensor) -> Tensor:
        return targets >= 0


class Regression(Task):
    """Targets and metrics are in the user's units; the network's output is standardised."""

    name = "regression"
    monitor = "mae"
    higher_is_better = False
    num_outputs = 1

    def __init__(self, mean: float, std: float) -> None:
        self.mean = mean
        self.std = std

    def standardise(self, targets: Tensor) -> Tensor:
        """From the user's units to the network's."""
        return ((targets - self.mean) / self.std).float()

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits[:, 0] - self.standardise(targets)).abs()

    def activate(self, logits: Tensor) -> Tensor:
        return logits

    def predict(self, logits: Tensor) -> Tensor:
        return logits[:, 0] * self.std + self.mean

    def metrics(self) -> "MetricCollection":
        from torchmetrics import MeanAbsoluteError, MeanSquaredError, MetricCollection

        errors = {"mae": MeanAbsoluteError(), "rmse": MeanSquaredError(squared=False)}
        return MetricCollection(errors, compute_groups=False)  # type: ignore[arg-type]

    def scores(self, metrics: "MetricCollection") -> dict[str, Tensor]:
        return metrics.compute()

    def row_quality(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return (predictions - targets).abs()

    def is_known(self, targets: Tensor) -> Tensor:
        return torch.isfinite(targets)


def task_of(spec: DataSpec) -> Task:
    """The task of this data."""
    if spec.classes is None:
        return Regression(spec.target_mean, spec.target_std)
    return Classification(spec.classes)
