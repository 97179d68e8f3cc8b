"""The typed values that cross folders."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from ssl_lightning.modality import Modality

# Rows of unequal length share a tensor: token ids are padded with -1, waveforms with NaN.
NO_TOKEN = -1
NO_SAMPLE = float("nan")
NO_LABEL = -1


class Batch(NamedTuple):
    """One rank's rows for one training step. It holds no label of a pool row."""

    number: int  # counts batches, so it runs ahead of the step under gradient accumulation
    labeled: Tensor
    targets: Tensor
    unlabeled: Tensor
    rows: Tensor  # each unlabeled row's position in the pool
    paraphrases: Tensor | None = None


class EvalBatch(NamedTuple):
    """Rows to score. Inputs past the last target only keep a rank without rows in step."""

    inputs: Tensor
    targets: Tensor


class Outputs(NamedTuple):
    """The network's ``(B, D)`` features and ``(B, C)`` logits for one view, in float32."""

    features: Tensor
    logits: Tensor

    @property
    def probs(self) -> Tensor:
        return self.logits.softmax(dim=1)


class PseudoLabels(NamedTuple):
    """A class id or a value for each unlabeled row, and the weight of its loss; 0 rejects it."""

    target: Tensor
    weight: Tensor


@dataclass(frozen=True)
class Preprocessing:
    """How a file or a text becomes the tensor that an encoder takes."""

    resize: int = 32  # the shorter side, if the centre is cropped
    crop: int = 32  # the side of the square that is stored
    interpolation: str = "bicubic"
    sample_rate: int = 16_000
    tokenizer: str = ""  # the contents of a tokenizer.json
    max_tokens: int = 512
    whole_image: bool = True  # squeeze all of it into the square
    pixel_ranges: dict[str, list[float]] = field(default_factory=dict)  # black and white in files of over 8 bits
    clip_samples: int | None = None  # the one length that a user's own audio module sees
    row_shape: list[int] | None = None  # of the arrays that the model was trained on
    row_dtype: str | None = None
    column_means: list[float] | None = None
    column_spreads: list[float] | None = None
    version: int = 2  # 1: the decoders of 0.1.0

    @classmethod
    def restore(cls, saved: dict[str, Any], spec: "DataSpec", frozen: bool) -> "Preprocessing":
        """From a checkpoint. One of 0.1.0 may state a size that its arrays did not have."""
        if "version" in saved:
            return cls(**saved)
        settings = cls(**saved, whole_image=False, version=1)
        if frozen or spec.modality == "text" or spec.row_shape == settings.image_shape:
            return settings
        return replace(settings, row_shape=spec.row_shape)

    @property
    def image_shape(self) -> list[int]:
        return self.row_shape or [3, self.crop, self.crop]

    @property
    def resize_to(self) -> int | list[int]:
        """As torchvision's ``Resize`` takes it: a height and a width, or the shorter side."""
        return self.image_shape[1:] if self.whole_image or self.row_shape else max(self.resize, self.crop)

    @property
    def max_characters(self) -> int:
        """A generous bound, so that the rest of a long text is never tokenized."""
        return 50 * self.max_tokens


@dataclass(frozen=True)
class DataSpec:
    """What a trained model remembers about its data."""

    modality: Modality
    classes: list[str] | None  # None: regression
    target_mean: float
    target_std: float
    row_shape: list[int]  # of one stored row, which is a feature vector when the encoder is frozen
    pool_size: int
    labeled_size: int
    seed: int
    held_out: bool  # whether cal and th were drawn
    fingerprint: str
    columns: dict[str, str]  # the table columns that were read, by option
    reading: int = 1  # the version of the rules by which its files and labels were read; 0.1.0 did not record it


class SplitRecord(NamedTuple):
    """How a model's data was split, as its checkpoint keeps it."""

    rows: str  # a digest of the rows, with their labels and parts
    settings: str  # those that asked for this split
    membership: Tensor  # for each row, one bit for each split
    learned: Tensor  # a short digest of each row whose label training read


class TrainedOn(NamedTuple):
    """What a model knows of its data. A checkpoint of the first release has no record of its split."""

    spec: DataSpec
    split: SplitRecord | None


class Views:
    """Makes the weak and the strong view of a batch. This base class changes nothing.

    Images come as uint8 ``(B, C, H, W)``. Return uint8, or floats in [0, 1], and leave normalising to the encoder.
    """

    def weak(self, inputs: Tensor) -> Tensor:
        return inputs

    def labeled(self, inputs: Tensor) -> Tensor:
        """The view of the labeled rows."""
        return self.weak(inputs)

    def strong(self, inputs: Tensor) -> Tensor:
        return inputs


class TrainingData(Protocol):
    """What the module and its plug-ins use of a DataModule."""

    seed: int
    batch_seed: int
    spec: DataSpec
    views: Views
    splits: dict[str, Tensor]
    targets: Tensor
    freeze_by_default: bool
    reuse_labels_by_default: bool

    @property
    def modality(self) -> Modality: ...

    @property
    def is_regression(self) -> bool: ...

    def default_encoder(self) -> str: ...

    def adapt(self, encoder: Any) -> Preprocessing: ...

    def bind(
        self, encoder: Any, frozen: bool, held_out: bool, reused: bool = False, run: TrainedOn | None = None
    ) -> None: ...

    def split_record(self) -> SplitRecord: ...

    def use_split_of(self, run: TrainedOn) -> bool: ...

    def refuse_training_rows(self, run: TrainedOn, split: str) -> None: ...

    def all_labeled_rows(self) -> Tensor: ...

    def train_also_on(self, first_batches: dict[str, int]) -> None: ...

    def fold_numbers(self, rows: Tensor, folds: int) -> Tensor: ...

    def inputs(self, rows: Tensor) -> Tensor: ...

    def map_batches(self, function: Callable[[Tensor], Tensor]) -> None: ...

    def draw_only(self, positions: Tensor) -> None: ...

    def pool_rows(self, first_batch: int, batches: int) -> Tensor: ...
