"""The tensors that pass between the data, a method and its plug-ins."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

# Rows of unequal length share a tensor: token ids are padded with -1, waveforms with NaN.
NO_TOKEN = -1
NO_SAMPLE = float("nan")
NO_LABEL = -1


class Draws(Protocol):
    """The views of one batch, for data that draws them sample by sample."""

    def next(self, kind: str) -> Tensor:
        """A new draw of "labeled", "labeled_strong", "weak" or "strong"."""

    def only(self, kept: Tensor) -> "Draws":
        """The same, for the pool rows at these places in the batch."""


class Batch(NamedTuple):
    """One rank's rows for one training step. It holds no label of a pool row.

    Attributes:
        number: Counts batches, so it runs ahead of the step under gradient accumulation.
        labeled: ``(L, ...)`` stored inputs, before any view.
        targets: ``(L,)`` class ids or values.
        unlabeled: ``(B, ...)`` stored inputs from the pool.
        rows: ``(B,)`` their positions in the pool, which index a ``PoolTable``. The rows of the
            listing are ``data.splits["unlabeled"][rows]``.
        paraphrases: ``(B, ...)`` rewordings, from which the strong view starts.
        draws: Takes the place of the data's batched views.
    """

    number: int
    labeled: Tensor
    targets: Tensor
    unlabeled: Tensor
    rows: Tensor
    paraphrases: Tensor | None = None
    draws: Draws | None = None


class EvalBatch(NamedTuple):
    """Stored rows to score. Inputs past the last target only keep a rank without rows in step."""

    inputs: Tensor
    targets: Tensor


class Outputs(NamedTuple):
    """The network's ``(B, D)`` features and ``(B, C)`` logits for one view, in float32."""

    features: Tensor
    logits: Tensor

    @property
    def probs(self) -> Tensor:
        """The ``(B, C)`` softmax."""
        return self.logits.softmax(dim=1)


class PseudoLabels(NamedTuple):
    """What the unlabeled rows of a batch are trained towards.

    Attributes:
        target: ``(B,)`` class ids or values, or ``(B, C)`` class probabilities: soft targets.
        weight: ``(B,)`` weights of their losses; 0 rejects a row.

    Example:
        >>> PseudoLabels(torch.tensor([[0.2, 0.8]]), torch.ones(1)).labels
        tensor([1])
    """

    target: Tensor
    weight: Tensor

    @property
    def is_soft(self) -> bool:
        """Whether ``target`` holds class probabilities."""
        return self.target.ndim == 2

    @property
    def labels(self) -> Tensor:
        """``(B,)`` class ids or values. A soft target gives its likeliest class."""
        return self.target.argmax(dim=1) if self.is_soft else self.target

    def probs(self, num_classes: int) -> Tensor:
        """``(B, C)`` class probabilities. A class id gives a one-hot row."""
        return self.target if self.is_soft else one_hot(self.target, num_classes)


def one_hot(labels: Tensor, num_classes: int) -> Tensor:
    """``(..., C)`` floats for ``(...)`` class ids. Unlike torch's, it never reads them back."""
    return (labels[..., None] == torch.arange(num_classes, device=labels.device)).float()


class Views:
    """Makes the weak and the strong view of a batch. This base class changes nothing.

    Images come as uint8 ``(B, C, H, W)``. Return uint8, or floats in [0, 1], and leave normalising
    to the encoder.
    """

    def weak(self, inputs: Tensor) -> Tensor:
        """The view that pseudo-labels come from."""
        return inputs

    def labeled(self, inputs: Tensor) -> Tensor:
        """The view of the labeled rows."""
        return self.weak(inputs)

    def strong(self, inputs: Tensor) -> Tensor:
        """The view that is trained towards the pseudo-labels."""
        return inputs
