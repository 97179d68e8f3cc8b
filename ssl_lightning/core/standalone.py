"""A checkpoint's predictor without its method, and so without the seconds that Lightning takes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ssl_lightning.core.encoder_source import EncoderSource
from ssl_lightning.core.head_only import HeadOnly
from ssl_lightning.core.network import Network
from ssl_lightning.core.pipelines import FrozenPipeline
from ssl_lightning.core.predictor import Predictor
from ssl_lightning.core.record import Record
from ssl_lightning.core.spec import DataSpec
from ssl_lightning.core.tasks import task_of
from ssl_lightning.encoders import Encoder
from ssl_lightning.runtime.checkpoint import KEY, loading_weights_of
from ssl_lightning.selection.heads import MixedHead

BUILT_IN_METHODS = "ssl_lightning.methods."
AVERAGE = "average.network."


def can_stand_alone(checkpoint: dict[str, Any]) -> bool:
    """Whether it names no class that could build its network in another way than ours."""
    saved = checkpoint[KEY]
    is_built_in = saved["method"].startswith(BUILT_IN_METHODS) and saved["plugin_head"] is None
    names_a_class = isinstance(checkpoint["hyper_parameters"].get("encoder"), dict)
    return is_built_in and "name" in saved["encoder"] and not names_a_class


def load_predictor(checkpoint: dict[str, Any], source: object, device: torch.device) -> Predictor:
    """What ``load_from_checkpoint(source, device).predictor`` would be."""
    options = checkpoint["hyper_parameters"]
    record = Record.from_checkpoint(checkpoint[KEY])
    with torch.random.fork_rng(devices=[]):
        encoder_source = EncoderSource(None, None, options.get("image_size"))
        pipeline = encoder_source.restore(checkpoint[KEY], None)
        network = _load_network(checkpoint, source, pipeline.network_encoder)
    mixed_precision = options.get("mixed_precision", True)
    pipeline.backbone.compute_dtype = pipeline.usual_dtype(device, mixed_precision)
    pipeline.place_on(device)
    return Predictor(pipeline, network.requires_grad_(False).to(device), record.spec).eval()


def load_feature_network(
    checkpoint: dict[str, Any], source: object, device: torch.device
) -> Network:
    """The network of a frozen run, for features that are known. The encoder is not built."""
    with torch.random.fork_rng(devices=[]):
        network = _load_network(checkpoint, source, FrozenPipeline.network_encoder)
    return network.requires_grad_(False).to(device).eval()


def _load_network(
    checkpoint: dict[str, Any], source: object, new_encoder: Callable[[DataSpec], Encoder]
) -> Network:
    record = Record.from_checkpoint(checkpoint[KEY])
    weights = {
        name.removeprefix(AVERAGE): weight
        for name, weight in checkpoint["state_dict"].items()
        if name.startswith(AVERAGE)
    }
    sizes = record.num_features, task_of(record.spec).num_outputs
    head = nn.Linear(*sizes) if "head.bias" in weights else MixedHead(*sizes)
    is_head_only = "idle_weight" in weights
    network = HeadOnly(head) if is_head_only else Network(new_encoder(record.spec), head)
    with loading_weights_of(source):
        network.load_state_dict(weights)
    return network
