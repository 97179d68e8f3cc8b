"""What an exported model takes, and the steps that make such an input."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import Dim

from ssl_lightning.core.batch import NO_TOKEN
from ssl_lightning.core.predictor import Predictor
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.datamodules.readers.pixels import NEAR_WHITE, draft_side
from ssl_lightning.encoders import Encoder
from ssl_lightning.encoders.audio import AudioEncoder, SpectrogramEncoder
from ssl_lightning.encoders.text import tokenizer_for
from ssl_lightning.errors import UsageError, command

NEVER_WHITE = 256  # as a grey level


class Signature(NamedTuple):
    """The input of an exported model."""

    example: Tensor
    free_dimensions: dict[int, Any]  # besides the rows
    steps: dict[str, Any]  # how to make such an input


def signature_of(predictor: Predictor) -> Signature:
    """The input that ``predictor`` was trained on."""
    settings = predictor.preprocessing
    modality = predictor.spec.modality
    if modality == "image":
        return _image_signature(settings)
    if modality == "text":
        return _text_signature(settings)
    if modality == "audio":
        return _audio_signature(predictor.encoder)
    shape = settings.row_shape or predictor.spec.row_shape
    dtype = settings.row_dtype or "float32"
    steps = {
        "input": f"{dtype}, in the units of training, {_batch_of(shape)}",
        "shape": shape,
        "dtype": dtype,
    }
    return Signature(torch.zeros(2, *shape, dtype=getattr(torch, dtype)), {}, steps)


def metadata_of(predictor: Predictor, steps: dict[str, Any]) -> dict[str, Any]:
    """All that a server must know besides the weights, as plain JSON values."""
    spec = predictor.spec
    return {"classes": spec.classes, "modality": spec.modality, "preprocessing": steps}


def _batch_of(shape: list[int]) -> str:
    return f"(B, {', '.join(map(str, shape))})"


def _image_signature(settings: Preprocessing) -> Signature:
    shape = settings.image_shape
    channels, height, width = shape
    is_released = settings.version == 1
    steps = {
        "input": f"uint8 {'grey' if channels == 1 else 'RGB'} pixels, {_batch_of(shape)}",
        "shape": shape,
        "resize": settings.resize_to,
        "crop": height if height == width else [height, width],
        "interpolation": settings.interpolation,
        "jpeg_draft": draft_side(settings.resize_to),
        "pixel_ranges": {"integer": [0, 65535]} if is_released else settings.pixel_ranges,
        "black_background_from": NEVER_WHITE if is_released else NEAR_WHITE,
    }
    return Signature(torch.zeros(2, *shape, dtype=torch.uint8), {}, steps)


def _text_signature(settings: Preprocessing) -> Signature:
    steps = {
        "input": "int64 token ids, (B, L)",
        "tokenizer": tokenizer_for(settings).to_str(),
        "max_characters": settings.max_characters,
        "max_tokens": settings.max_tokens,
        "pad_with": NO_TOKEN,
    }
    return Signature(torch.tensor([[1, 1, 1, 1], [1, 1, 1, NO_TOKEN]]), {1: Dim.DYNAMIC}, steps)


def _audio_signature(encoder: Encoder) -> Signature:
    settings = encoder.preprocessing
    if isinstance(encoder, SpectrogramEncoder):
        raise UsageError(
            "This audio encoder's feature extractor runs in NumPy, so it cannot be exported. "
            f"Use {command('predict')}."
        )
    if isinstance(encoder, AudioEncoder):
        block = encoder.block
        window = encoder.window
        shape = [2 * block]
        free = {1: block * Dim("blocks", max=window // block)}
    else:  # a user's own module has seen one length
        shape = settings.row_shape or [settings.clip_samples or settings.sample_rate]
        block = window = shape[-1]
        free = {}
    steps = {
        "input": f"float32 mono in [-1, 1], {'(B, T)' if free else _batch_of(shape)}",
        "sample_rate": settings.sample_rate,
        "resampler": "torchaudio" if settings.version == 1 else "ffmpeg",
        "pad_to_multiple": block,
        "max_samples": window,
    }
    return Signature(torch.zeros(2, *shape), free, steps)
