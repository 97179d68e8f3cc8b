"""The two ways from a stored row to the head: through a frozen encoder, or one in training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_lightning.core.batch import Outputs
from ssl_lightning.core.choice import Block, Trial
from ssl_lightning.core.data import TrainingData
from ssl_lightning.core.network import Network, train_all_but
from ssl_lightning.core.spec import DataSpec
from ssl_lightning.core.tasks import task_of
from ssl_lightning.encoders import Encoder, FeatureNormaliser, count_features
from ssl_lightning.errors import UsageError, option
from ssl_lightning.runtime import devices

FEATURE_CHUNK_ROWS = 8192
NORMALISER_ROWS = 20_000
MAX_NORMALISED_AHEAD = 40_000  # rows


class Pipeline(ABC):
    """All that depends on whether the encoder trains.

    Args:
        backbone: The encoder of decoded inputs.
        resting_layers: Layers of a user's own encoder that stay in ``eval()``.

    Attributes:
        blocks: The parts of a frozen backbone's features, for a method that reads class names.
        trial: What the backbone was chosen on, if it was compared with another.
    """

    is_frozen: ClassVar[bool]
    blocks: tuple[Block, ...] = ()
    trial: Trial | None = None

    def __init__(self, backbone: Encoder, resting_layers: Sequence[nn.Module] = ()) -> None:
        self.backbone = backbone
        self.resting_layers = resting_layers

    @property
    @abstractmethod
    def kind(self) -> str:
        """The key of its default optimiser settings."""

    @abstractmethod
    def chunk_size(self, device: torch.device) -> int:
        """The rows in a pass without gradients."""

    def usual_dtype(self, device: torch.device, mixed_precision: bool) -> torch.dtype:
        """The type that the backbone computes in, unless a Trainer asks for another."""
        has_weights = next(self.backbone.parameters(), None) is not None
        return devices.fastest_dtype(device) if mixed_precision and has_weights else torch.float32

    def place_on(self, device: torch.device) -> None:  # noqa: B027
        """Move an encoder that Lightning does not know of to ``device``."""

    @abstractmethod
    def start_encoder(self, data: TrainingData, is_new: bool) -> int:
        """Get the encoder ready to train on ``data``, and return the width of the head's input."""

    @abstractmethod
    def network_encoder(self, spec: DataSpec) -> Encoder:
        """The part of the network below the head."""

    def start_network(  # noqa: B027
        self, network: Network, data: TrainingData, labeled: Tensor, whiten: bool
    ) -> None:
        """Set the first weights of a new network from ``labeled`` rows and the pool."""

    @abstractmethod
    def batch_inputs(self, network: Network, data: TrainingData) -> Callable[[Tensor], Tensor]:
        """Maps ``(B,)`` rows to what a training batch holds of them."""

    @abstractmethod
    def input_encoder(self, network: Network) -> Encoder:
        """The encoder that turns decoded inputs into features for ``network``."""

    @abstractmethod
    def from_features(self, network: Network, features: Tensor) -> Outputs:
        """The outputs for ``(B, D)`` features of :meth:`input_encoder`."""


class FrozenPipeline(Pipeline):
    """Each row is encoded once. The network is a normaliser and a head on those features.

    The backbone stays outside the module tree, and so out of the optimiser, the average and DDP.
    """

    is_frozen = True

    @property
    def kind(self) -> str:
        return "features"

    def chunk_size(self, device: torch.device) -> int:
        if device.type == "cpu":
            return 1024  # few enough to stay in its cache
        return FEATURE_CHUNK_ROWS

    def place_on(self, device: torch.device) -> None:
        self.backbone.requires_grad_(False).eval().to(device)

    def start_encoder(self, data: TrainingData, is_new: bool) -> int:
        return self.network_encoder(data.spec).num_outputs

    @staticmethod
    def network_encoder(spec: DataSpec) -> FeatureNormaliser:
        return FeatureNormaliser(spec.row_shape[0], task_of(spec).num_outputs)

    @torch.no_grad()
    def start_network(
        self, network: Network, data: TrainingData, labeled: Tensor, whiten: bool
    ) -> None:
        normaliser = network.encoder
        assert isinstance(normaliser, FeatureNormaliser)
        sample = _sample_inputs(data, labeled, NORMALISER_ROWS)
        if whiten and data.spec.pool_size:
            known = labeled[torch.randperm(len(labeled))[:NORMALISER_ROWS]]
            normaliser.fit(sample, (data.inputs(known).cpu(), data.targets[known]))
        else:
            normaliser.fit(sample)
        if isinstance(network.head, nn.Linear):
            _start_at_class_means(network.head, normaliser, data, labeled)

    def batch_inputs(self, network: Network, data: TrainingData) -> Callable[[Tensor], Tensor]:
        # Views of the normalised features are cheaper, and blind to an encoder's scale.
        normalised = partial(_normalised_inputs, network, data)
        stored_rows = len(data.targets) * (2 if data.has_paraphrases else 1)
        if stored_rows > MAX_NORMALISED_AHEAD:
            return normalised
        chunks = torch.arange(stored_rows).split(FEATURE_CHUNK_ROWS)
        table = torch.cat([normalised(chunk) for chunk in chunks])
        return lambda rows: table.index_select(0, rows.to(table.device, non_blocking=True))

    def input_encoder(self, network: Network) -> Encoder:
        return self.backbone

    def from_features(self, network: Network, features: Tensor) -> Outputs:
        return network(features)


class FineTuningPipeline(Pipeline):
    """Rows are stored decoded, and the backbone is the network's own encoder."""

    is_frozen = False

    @property
    def kind(self) -> str:
        return self.backbone.kind

    def chunk_size(self, device: torch.device) -> int:
        if device.type == "cpu":
            return 64  # few enough to stay in its cache
        return 256 if self.backbone.pretrained else 2048

    def start_encoder(self, data: TrainingData, is_new: bool) -> int:
        labeled = data.splits["labeled"]
        if is_new and self.backbone.sample_rows:
            self.backbone.start_from(_sample_inputs(data, labeled, self.backbone.sample_rows))
        num_features = count_features(self.backbone.cpu(), data.inputs(labeled[:2]).cpu())
        train_all_but(self.backbone, self.resting_layers)
        return num_features

    def network_encoder(self, spec: DataSpec) -> Encoder:
        return self.backbone

    def batch_inputs(self, network: Network, data: TrainingData) -> Callable[[Tensor], Tensor]:
        return data.inputs

    def input_encoder(self, network: Network) -> Encoder:
        return network.encoder

    def from_features(self, network: Network, features: Tensor) -> Outputs:
        return Outputs(features, network.head(features))


def check_mixable(method: str, pipeline: Pipeline, spec: DataSpec) -> None:
    """Refuse a ``method`` that does arithmetic on inputs, unless they are pixels or floats."""
    if pipeline.is_frozen or spec.modality == "image":
        return
    row_dtype = getattr(torch, pipeline.backbone.preprocessing.row_dtype or "float32")
    if spec.modality != "tensor" or not row_dtype.is_floating_point:
        kind = "integers" if spec.modality == "tensor" else spec.modality
        raise UsageError(
            f"{method} cannot mix {kind}. Pass {option('model.freeze', True)}, or use FreeMatch."
        )


def _sample_inputs(data: TrainingData, labeled: Tensor, count: int) -> Tensor:
    """The inputs of at most ``count`` random rows of those that training reads, on the CPU."""
    rows = torch.cat([labeled, data.splits["unlabeled"]]).unique()
    return data.inputs(rows[torch.randperm(len(rows))[:count]]).cpu()


def _normalised_inputs(network: Network, data: TrainingData, rows: Tensor) -> Tensor:
    device = next(network.buffers()).device
    return network.encoder(data.inputs(rows).to(device))


def _start_at_class_means(
    head: nn.Linear, normaliser: Encoder, data: TrainingData, labeled: Tensor
) -> None:
    """Few labels never undo a random start. In regression the head starts at the mean."""
    sums = torch.zeros_like(head.weight)
    if data.spec.classes is not None:
        for rows in labeled.split(NORMALISER_ROWS):
            sums.index_add_(0, data.targets[rows], normaliser(data.inputs(rows).cpu()))
    head.weight.copy_(F.normalize(sums))
    head.bias.zero_()
