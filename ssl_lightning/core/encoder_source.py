"""From a method's ``encoder``, ``freeze`` and ``image_size`` to its pipeline."""

import copy
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from ssl_lightning.core.choice import Block, Trial
from ssl_lightning.core.data import DataSource
from ssl_lightning.core.network import layers_in_eval
from ssl_lightning.core.pipelines import FineTuningPipeline, FrozenPipeline, Pipeline
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.encoders import Encoder, load_encoder
from ssl_lightning.encoders.candidates import DEFAULT_BUDGET
from ssl_lightning.encoders.defaults import FEATURES
from ssl_lightning.errors import UsageError, option
from ssl_lightning.runtime.checkpoint import IN_BEST
from ssl_lightning.runtime.seeds import SetUpStream, reseed


class EncoderSource:
    """Loads the encoder that a method was given: for new data, or from a checkpoint."""

    def __init__(
        self, encoder: nn.Module | str | None, freeze: bool | None, image_size: int | None
    ) -> None:
        self._encoder = encoder
        self._freeze = freeze
        self._image_size = image_size
        self._shared: Pipeline | None = None
        self._resting_layers: list[nn.Module] | None = None
        self._first_weights: dict[str, Tensor] | None = None

    def share(self, pipeline: Pipeline) -> None:
        """Load nothing, and use another model's frozen encoder."""
        self._shared = pipeline

    def load(self, source: DataSource, seed: int, can_train: bool = True) -> Pipeline:
        """The pipeline of a new model for this data.

        A method that cannot train the small network of a few columns gets the columns themselves.
        """
        if self._shared is not None:
            return self._shared
        if self._image_size and source.modality != "image":
            raise UsageError(f"image_size has no meaning for {source.modality} data. Leave it out.")
        self._note_resting_layers()
        encoder = source.default_encoder() if self._encoder is None else self._encoder
        if self._encoder is None and source.modality == "tensor" and not can_train:
            encoder = FEATURES
        reseed(torch.device("cpu"), seed, SetUpStream.ENCODER)
        backbone = load_encoder(encoder, source.modality, self._image_size)
        backbone.prepare_for(source.adapt(backbone))
        if self._freeze is None:
            return self._pipeline(backbone, source.freeze_by_default and backbone.pretrained)
        return self._pipeline(backbone, self._freeze)

    def choose(
        self,
        pipeline: Pipeline,
        source: DataSource,
        budget: float | None,
        device: torch.device,
        may_quantise: bool,
    ) -> None:
        """Give a new, frozen ``pipeline`` the class names, and a stronger encoder if that pays."""
        if self._shared is not None or not pipeline.is_frozen:
            return
        minutes = DEFAULT_BUDGET if budget is None else budget
        is_free = self._encoder is None and self._image_size is None
        allowed = minutes if is_free else None
        choice = source.choose_encoder(pipeline.backbone, allowed, device, may_quantise)
        pipeline.backbone, pipeline.blocks, pipeline.trial = choice

    def restore(self, saved: dict[str, Any], present: Pipeline | None) -> Pipeline:
        """The pipeline that :func:`describe` has saved: ``present``, if that is the same."""
        pipeline = self._restore_encoder(saved, present)
        # The first checkpoints of format 2 have neither.
        pipeline.blocks = tuple(Block(*block) for block in saved.get("blocks", ()))
        trial = saved.get("trial")
        pipeline.trial = Trial.from_checkpoint(trial) if trial else None
        return pipeline

    def _restore_encoder(self, saved: dict[str, Any], present: Pipeline | None) -> Pipeline:
        weights = saved["frozen_weights"]
        is_frozen = weights is not None
        if self._freeze not in (None, is_frozen):
            raise UsageError(
                f"The checkpoint was trained with {option('model.freeze', is_frozen)}. "
                "Pass that, or start a new run."
            )
        if present is not None and _is_as_saved(present, saved):
            return present
        if weights == IN_BEST:
            raise UsageError(
                "This run keeps its frozen encoder in best.ckpt. Use that, or put it beside this."
            )
        encoder = saved["encoder"].get("name", self._encoder)
        if encoder is None:
            raise UsageError(
                "This model has your own nn.Module as its encoder. Pass a new one as encoder=... ."
            )
        self._note_resting_layers()
        modality = saved["data"]["modality"]
        backbone = load_encoder(encoder, modality, self._image_size, saved["encoder"])
        backbone.prepare_for(Preprocessing(**saved["preprocessing"]))
        if is_frozen:
            backbone.load_state_dict(weights)
            backbone.requires_grad_(False).eval()
        return self._pipeline(backbone, is_frozen)

    def keep_first_weights(self) -> None:
        """Let :meth:`undo_training` take back what a trial run does to a user's own encoder."""
        if isinstance(self._encoder, nn.Module):
            self._first_weights = copy.deepcopy(self._encoder.state_dict())

    def undo_training(self) -> None:
        """Put back the weights that :meth:`keep_first_weights` kept, if it did."""
        if isinstance(self._encoder, nn.Module) and self._first_weights is not None:
            self._encoder.load_state_dict(self._first_weights)
        self._first_weights = None

    def _note_resting_layers(self) -> None:
        """Once, before we change the mode of a user's own module."""
        is_own = isinstance(self._encoder, nn.Module) and not isinstance(self._encoder, Encoder)
        if is_own and self._resting_layers is None:
            assert isinstance(self._encoder, nn.Module)
            self._resting_layers = layers_in_eval(self._encoder)

    def _pipeline(self, backbone: Encoder, is_frozen: bool) -> Pipeline:
        kind = FrozenPipeline if is_frozen else FineTuningPipeline
        return kind(backbone, self._resting_layers or ())


def describe(pipeline: Pipeline) -> dict[str, Any]:
    """What a checkpoint needs in order to rebuild ``pipeline`` without a download."""
    backbone = pipeline.backbone
    return {
        "encoder": backbone.description,
        "preprocessing": asdict(backbone.preprocessing),
        "frozen_weights": backbone.state_dict() if pipeline.is_frozen else None,
        "blocks": [tuple(block) for block in pipeline.blocks],
        "trial": pipeline.trial and pipeline.trial.to_checkpoint(),
    }


def _is_as_saved(pipeline: Pipeline, saved: dict[str, Any]) -> bool:
    backbone = pipeline.backbone
    weights = saved["frozen_weights"]
    if backbone.description != saved["encoder"] or pipeline.is_frozen != (weights is not None):
        return False
    if backbone.preprocessing != Preprocessing(**saved["preprocessing"]):
        return False
    if not isinstance(weights, dict):
        return True
    own = backbone.state_dict()
    return own.keys() == weights.keys() and all(
        torch.equal(own[name].cpu(), weights[name].cpu()) for name in own
    )
