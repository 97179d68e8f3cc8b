"""Encoders of uint8 ``(B, C, H, W)`` images."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_lightning.batch import Preprocessing
from ssl_lightning.encoders.airbench import AirbenchNet
from ssl_lightning.encoders.base import Encoder
from ssl_lightning.encoders.wide_resnet import WideResNet
from ssl_lightning.errors import UsageError

PIL_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


class ImageEncoder(Encoder):
    """Normalises pixels for ``model``; a pretrained one also gets them at its own size."""

    kind, pretrained = "image", True
    mean: Tensor
    std: Tensor

    def __init__(
        self, model: nn.Module, preprocessing: Preprocessing, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__(preprocessing)
        self.model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.size = preprocessing.crop
        self.register_buffer("mean", 255 * torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(-1, 1, 1), persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        pixels = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        if self.pretrained and pixels.shape[2:] != (self.size, self.size):
            pixels = F.interpolate(pixels, self.size, mode="bicubic", antialias=pixels.shape[2] > self.size)
        return pixels

    def encode(self, inputs: Tensor) -> Tensor:
        return self.model(self.normalise(inputs))


class ScratchEncoder(ImageEncoder):
    """One of our own networks, with random weights."""

    pretrained = False

    def __init__(self, model: nn.Module, size: int | None) -> None:
        preprocessing = Preprocessing(resize=size or 32, crop=size or 32)
        super().__init__(model, preprocessing, mean=[0.47] * 3, std=[0.25] * 3)


class WideResNetEncoder(ScratchEncoder):
    kind = "wide_resnet"

    def __init__(self, depth: int, widen: int, stride: int, size: int | None) -> None:
        super().__init__(WideResNet(depth, widen, stride), size)


class AirbenchEncoder(ScratchEncoder):
    kind = "airbench"
    sample_rows = 512
    model: AirbenchNet

    def __init__(self, width: int, size: int | None) -> None:
        super().__init__(AirbenchNet(width), size)

    def start_from(self, sample: Tensor) -> None:
        self.model.stem.fit(self.normalise(sample))


def _preprocessing(own_size: int, crop_share: float, interpolation: str, size: int | None) -> Preprocessing:
    """The model's own resize and crop; at another ``size`` the whole shorter side is kept."""
    return Preprocessing(size or round(own_size / crop_share), size or own_size, interpolation)


class TimmEncoder(ImageEncoder):
    def __init__(self, name: str, size: int | None, config: dict[str, Any] | None = None) -> None:
        """Load ``name``; given the ``config`` of an earlier load, build the architecture only."""
        import timm

        if config is not None and not timm.is_model(config["architecture"]):
            raise UsageError(f"timm has no architecture {config['architecture']!r}. Upgrade timm.")
        model: Any = timm.create_model(
            name if config is None else config["architecture"], config is None, num_classes=0
        )
        if size and hasattr(model, "set_input_size"):
            model.set_input_size(img_size=(size, size))
        own = config or {"architecture": model.pretrained_cfg["architecture"]} | timm.data.resolve_data_config(
            model=model
        )
        preprocessing = _preprocessing(own["input_size"][1], own["crop_pct"], own["interpolation"], size)
        super().__init__(model, preprocessing, own["mean"], own["std"])
        self.description = {"timm": own}


class TransformersImageEncoder(ImageEncoder):
    def __init__(self, model: Any, processor: Any, size: int | None) -> None:
        resize = processor.size.get("shortest_edge") or processor.size["height"]
        crop = processor.crop_size["height"] if getattr(processor, "do_center_crop", False) else resize
        share = getattr(processor, "crop_pct", None) or crop / resize
        preprocessing = _preprocessing(crop, share, PIL_FILTERS.get(int(processor.resample), "bicubic"), size)
        model = getattr(model, "vision_model", model)
        super().__init__(model, preprocessing, processor.image_mean, processor.image_std)
        resizable = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if size and resizable else {}
        if getattr(model, "pooler", None) is not None and [*model.pooler.parameters()]:
            model.pooler = None  # classification checkpoints leave its weights random

    def encode(self, inputs: Tensor) -> Tensor:
        outputs = self.model(pixel_values=self.normalise(inputs), output_hidden_states=True, **self.options)
        if outputs.last_hidden_state.ndim == 4:
            return outputs.last_hidden_state.mean(dim=(2, 3))
        # The class token knows objects; the patches of earlier blocks know textures.
        layers, blocks = outputs.hidden_states, len(outputs.hidden_states) - 1
        norm = getattr(self.model, "layernorm", None) or (lambda hidden: F.layer_norm(hidden, hidden.shape[2:]))
        tokens = [norm(layers[round(blocks * third / 3)]) for third in (1, 2, 3)]
        return torch.cat([*(hidden[:, 1:].mean(dim=1) for hidden in tokens), tokens[-1][:, 0]], dim=1)
