"""The one forward without gradients: for validation, plug-ins, predict, label and export."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from ssl_lightning import distributed
from ssl_lightning.core.batch import Outputs
from ssl_lightning.core.data import TrainingData
from ssl_lightning.core.inputs import conform
from ssl_lightning.core.network import Network, evaluation_mode
from ssl_lightning.core.pipelines import Pipeline
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.core.spec import DataSpec
from ssl_lightning.core.tasks import task_of
from ssl_lightning.runtime.compiling import Pass


class Predictor(nn.Module):
    """A network in evaluation mode, with the encoder and the preprocessing in front of it.

    Inputs come in three forms. *Decoded* inputs are pixels, token ids or waveforms. *Features* are
    what ``encoder`` makes of them. *Stored* inputs are what a DataModule keeps: features if the
    encoder is frozen, and decoded inputs if it trains.

    Args:
        pipeline: Frozen or fine-tuning.
        network: The weight average, or the network in training.
        spec: Of the data that it was trained on.

    Attributes:
        encoder: Maps decoded inputs to ``(B, D)`` features.
        compiled_encoder: A faster form of the network's encoder, while training on a GPU lasts.
    """

    def __init__(self, pipeline: Pipeline, network: Network, spec: DataSpec) -> None:
        super().__init__()
        self.encoder = pipeline.input_encoder(network)
        self.network = network
        self.spec = spec
        self.task = task_of(spec)
        self.compiled_encoder: Pass | None = None
        self._pipeline = pipeline

    @property
    def preprocessing(self) -> Preprocessing:
        """How files and texts become decoded inputs."""
        return self._pipeline.backbone.preprocessing

    @property
    def device(self) -> torch.device:
        """Of the network."""
        return next(iter(self.network.head.state_dict().values())).device

    def forward(self, inputs: Tensor) -> Outputs:
        """The outputs for decoded inputs. Pixels are uint8, or floats in [0, 1]."""
        inputs = conform(inputs, self.spec.modality, self.preprocessing)
        self.move_encoder_to(inputs.device)
        return self.from_features(self.encoder(inputs))

    def move_encoder_to(self, device: torch.device) -> None:
        """Bring a frozen encoder along, which Lightning does not move."""
        weight = next(self.encoder.parameters(), None)
        if weight is None or weight.device != device:
            self._pipeline.place_on(device)

    def from_features(self, features: Tensor) -> Outputs:
        """The outputs for ``(B, D)`` features of ``encoder``."""
        return self._pipeline.from_features(self.network, features)

    def answers(self, logits: Tensor) -> Tensor:
        """``(B, C)`` class probabilities, or ``(B,)`` values in the target's units."""
        return self.task.predict(logits) if self.spec.classes is None else logits.softmax(dim=1)

    @torch.no_grad()
    def on_stored(self, inputs: Tensor, encode: Pass | None = None) -> Outputs:
        """The outputs for stored inputs. ``encode`` stands in for the network's encoder."""
        chunks = inputs.split(self._pipeline.chunk_size(inputs.device))
        with evaluation_mode(self.network):
            parts = [self.network(chunk, encode) for chunk in chunks]
        if len(parts) == 1:
            return parts[0]
        return Outputs(*map(torch.cat, zip(*parts, strict=True)))

    def on_chunk(self, inputs: Tensor) -> Outputs:
        """:meth:`on_stored`, at its fastest for the chunks of :meth:`map_rows`."""
        return self.on_stored(inputs, self.compiled_encoder)

    def on_rows(self, data: TrainingData, rows: Tensor) -> Outputs:
        """The outputs for ``(B,)`` rows, without augmentation. All ranks must call it."""
        joined = self.map_rows(data, rows, lambda inputs: torch.cat(self.on_chunk(inputs), dim=1))
        num_outputs = self.task.num_outputs
        return Outputs(*joined.split([joined.shape[1] - num_outputs, num_outputs], dim=1))

    @torch.no_grad()
    def map_rows(
        self,
        data: TrainingData,
        rows: Tensor,
        function: Callable[[Tensor], Tensor],
        view: Literal["weak", "strong"] | None = None,
    ) -> Tensor:
        """``function`` of the stored inputs of ``rows``, or of a ``view`` of them.

        The rows are shared out over the ranks, and the results gathered on all.
        """
        self.share_statistics()
        device = self.device
        share = distributed.shard(rows)
        computed = share if len(share) else rows[:1]  # an idle rank still needs the result's shape
        chunks = computed.split(self._pipeline.chunk_size(device))
        if view is None:
            inputs = (data.inputs(chunk).to(device) for chunk in chunks)
        else:
            inputs = (data.view_of(view, chunk, device) for chunk in chunks)
        results = torch.cat([*map(function, inputs)])
        return distributed.gather(results[: len(share)], len(rows))

    def share_statistics(self) -> None:
        """Give all ranks the first one's batch-norm statistics, which a checkpoint keeps."""
        distributed.copy_from_first_rank(self.network.statistics())
