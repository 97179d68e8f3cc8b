"""What a model asks of a DataModule, and the one value that it gets back.

A *row* is an index into the DataModule's listing. A *position* is an index into the pool, which is
``splits["unlabeled"]``.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from ssl_lightning.core.batch import Views
from ssl_lightning.core.choice import Choice
from ssl_lightning.core.inputs import as_pixels
from ssl_lightning.core.modality import Modality
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.core.spec import DataSpec, SplitRecord, TrainedOn
from ssl_lightning.encoders import Encoder

LEARNED_SPLITS = ("labeled", "cal", "th")


@dataclass(frozen=True)
class DataRequest:
    """The rows and splits that one model needs.

    Attributes:
        encoder: Rows are decoded by its preprocessing.
        frozen: Store the encoder's features in the place of the rows.
        device: Where the stored rows stay, if they fit.
        held_out: Draw cal and th.
        reuses_held_out: The model learns from cal and th, so val must not hold them.
        run: What a trained model knows of its data. If these are its rows, it gets its own splits.
        to_train: False if the model only scores rows.
        learns_by_steps: False if the batches do not matter to it.
        may_quantise: A new run may compute a frozen encoder's features in 8 bits.
        reads_class_names: The model can learn a class from its name alone.
    """

    encoder: Encoder
    frozen: bool
    device: torch.device
    held_out: bool = False
    reuses_held_out: bool = False
    run: TrainedOn | None = None
    to_train: bool = True
    learns_by_steps: bool = True
    may_quantise: bool = False
    reads_class_names: bool = False


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The data as a method or a plug-in sees it: ``module.data``.

    Attributes:
        spec: Its classes and sizes.
        splits: The sorted rows of labeled, unlabeled, cal, th, val and test.
        targets: ``(N,)`` class ids or values for the rows of labeled, cal and th. All other rows
            have ``NO_LABEL``, or NaN in regression, even where the DataModule knows better.
        guessed_rows: Those whose labels are an earlier model's, and so can test nothing.
        units: ``(N,)`` numbers that copies of a row, and the rows of a group, share.
        inputs: Maps ``(B,)`` rows to their stored inputs, which are features if the encoder is
            frozen.
        fold_numbers: Maps ``(B,)`` labeled rows and a number of folds to each row's fold. Classes
            are spread evenly, and no unit is cut.
        views: Makes the weak and the strong views.
        read_view: Maps "weak" or "strong" and ``(B,)`` rows to that view, for data that draws
            its views sample by sample.
        labeled_batch: Labeled rows in a batch, over all ranks.
        unlabeled_batch: Pool rows in a batch, over all ranks.
        has_paraphrases: Whether row ``N + i`` is stored too, as a rewording of row ``i``.
        split_record: The splits, for a checkpoint.
        balances_labels: Whether labeled batches have about equal classes.
    """

    spec: DataSpec
    splits: Mapping[str, Tensor]
    targets: Tensor
    guessed_rows: Tensor
    units: np.ndarray
    inputs: Callable[[Tensor], Tensor]
    fold_numbers: Callable[[Tensor, int], Tensor]
    views: Views
    read_view: Callable[[str, Tensor], Tensor] | None
    labeled_batch: int
    unlabeled_batch: int
    has_paraphrases: bool
    split_record: SplitRecord
    balances_labels: bool = True

    def all_labeled_rows(self) -> Tensor:
        """The sorted rows of labeled, cal and th."""
        return learned_rows(self.splits)

    def view_of(
        self, kind: Literal["weak", "strong"], rows: Tensor, device: torch.device
    ) -> Tensor:
        """A new draw of a view of ``(B,)`` rows, outside a step."""
        if self.read_view is not None:
            return self.read_view(kind, rows).to(device)
        inputs = self.inputs(rows).to(device)
        view = self.views.weak(inputs) if kind == "weak" else self.views.strong(inputs)
        return as_pixels(view, "The results of a view") if inputs.dtype == torch.uint8 else view


class DataSource(Protocol):
    """What a module uses of a DataModule."""

    seed: int
    is_regression: bool
    freeze_by_default: bool
    reuse_labels_by_default: bool

    @property
    def modality(self) -> Modality:
        """The kind of input."""

    def default_encoder(self) -> str:
        """The encoder for a method that names none."""

    def adapt(self, encoder: Encoder) -> Preprocessing:
        """The preprocessing for this encoder on these rows."""

    def choose_encoder(
        self, default: Encoder, budget: float | None, device: torch.device, may_quantise: bool
    ) -> Choice:
        """``default`` or a stronger encoder, with the class names in its features."""

    def prepare(self, request: DataRequest) -> TrainingData:
        """Store the rows and draw the splits."""

    def hidden_targets(self, positions: Tensor) -> Tensor:
        """The true labels at these pool positions, for diagnostics alone."""


def learned_rows(splits: Mapping[str, Tensor]) -> Tensor:
    """The sorted rows whose labels training may read."""
    return torch.cat([splits[name] for name in LEARNED_SPLITS]).unique()
