"""Building an encoder from its name, and again, offline, from its description in a checkpoint."""

import re
from pathlib import Path

import torch
from torch import nn

from ssl_lightning.core.modality import Modality
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.encoders.audio import OwnAudioEncoder
from ssl_lightning.encoders.base import Description, Encoder, ModuleEncoder
from ssl_lightning.encoders.columns import given_features, small_network
from ssl_lightning.encoders.defaults import DEFAULT_IMAGE_SIZES, FEATURES, FROM_SCRATCH
from ssl_lightning.encoders.image import AirbenchEncoder, WideResNetEncoder
from ssl_lightning.encoders.image_timm import TimmEncoder, timm_name
from ssl_lightning.encoders.joined import JoinedEncoder
from ssl_lightning.errors import UsageError, command, option
from ssl_lightning.runtime.migrations import image_size_of

OWN_IMAGE_SIDE = 64
WITH_LAYERS = re.compile(r"(?P<model>.+)@(?P<layers>\d{1,3}(,\d{1,3})*)")


def load_encoder(
    source: nn.Module | str,
    modality: Modality,
    image_size: int | None,
    description: Description | None = None,
) -> Encoder:
    """The encoder that ``source`` stands for.

    Args:
        source: A module, a hub name, a folder, or the name of a built-in encoder. ``a+b`` joins
            image encoders, and ``a@6,12`` pools these layers of a text or audio model.
        modality: What the data is. An encoder of anything else is refused.
        image_size: Another side than the encoder's own.
        description: That of an earlier load. Given it, only the architecture is built, offline.

    Example:
        >>> encoder = load_encoder("wrn-10-1", "image", image_size=None)
        >>> encoder(torch.zeros(2, 3, 32, 32, dtype=torch.uint8)).shape
        torch.Size([2, 64])
    """
    if isinstance(source, Encoder):
        return source
    if isinstance(source, nn.Module):
        return _wrap(source, modality, image_size)
    if modality == "tensor" or source == FEATURES or FROM_SCRATCH.fullmatch(source):
        encoder = _built_in(source, modality, image_size)
    elif _is_joined(source, description):
        encoder = _joined(source, modality, image_size, description)
    else:
        encoder = _pretrained(source, modality, image_size, description)
    encoder.description["name"] = source
    return encoder


def _wrap(module: nn.Module, modality: Modality, image_size: int | None) -> Encoder:
    if modality == "text":
        raise UsageError(
            "Your own nn.Module has no tokenizer. Name a transformers model, or give token tensors."
        )
    if modality == "audio":
        return OwnAudioEncoder(module, Preprocessing())
    side = image_size or OWN_IMAGE_SIDE
    return ModuleEncoder(module, Preprocessing(resize=side, crop=side), image_size)


def _built_in(name: str, modality: Modality, image_size: int | None) -> Encoder:
    if modality == "tensor" and name == FEATURES:
        return given_features()
    if shape := FROM_SCRATCH.fullmatch(name):
        if modality == "tensor" and shape["columns"]:
            return small_network(int(shape["columns"]))
        if modality == "image" and shape["depth"]:
            stride = int(shape["stride"] or 1)
            return WideResNetEncoder(int(shape["depth"]), int(shape["widen"]), stride, image_size)
        if modality == "image" and shape["width"]:
            return AirbenchEncoder(int(shape["width"]), image_size)
    hint = " If these are images, leave out Normalize." if modality == "tensor" else ""
    raise UsageError(
        f"The encoder {name} does not take {modality} data. "
        f"Choose another {option('model.encoder')}.{hint}"
    )


def _is_joined(name: str, description: Description | None) -> bool:
    if description is not None:
        return "parts" in description
    return "+" in name and not Path(name).exists()  # a folder's own name may hold a plus


def _joined(
    name: str, modality: Modality, image_size: int | None, description: Description | None
) -> Encoder:
    if modality != "image":
        raise UsageError(
            f"There is no folder {name}, and only image encoders can be joined with a plus. "
            f"Give {option('model.encoder')} one name."
        )
    if description is None:
        parts = [load_encoder(part.strip(), modality, image_size) for part in name.split("+")]
    else:
        saved = description["parts"]
        parts = [load_encoder(part["name"], modality, image_size, part) for part in saved]
    if not all(part.pretrained for part in parts):
        raise UsageError(f"Cannot join {name}: only pretrained encoders can be joined. Name one.")
    return JoinedEncoder(parts)


def _pretrained(
    name: str, modality: Modality, image_size: int | None, description: Description | None
) -> Encoder:
    try:
        if description is None:
            return _fetch(name, modality, image_size or DEFAULT_IMAGE_SIZES.get(name))
        return _rebuild(description, modality, image_size or image_size_of(description))
    except UsageError:
        raise
    except Exception as error:  # hundreds of architectures, and each fails in its own way
        raise UsageError(_refusal(name, modality, error)) from error


def _fetch(name: str, modality: Modality, size: int | None) -> Encoder:
    name, layers = _split_off_layers(name)
    encoder: Encoder
    if modality == "image" and (name_in_timm := timm_name(name)):
        encoder = TimmEncoder(name_in_timm, size)
    else:
        from ssl_lightning.encoders.published import load_published  # importing takes seconds

        encoder = load_published(name, modality, size)
    if layers:
        encoder.pool_layers(layers)
        encoder.description["layers"] = layers
    if modality == "image":  # a later default must not change it, and it names cached features
        encoder.description["size"] = size
    with torch.no_grad():  # a model that needs other inputs is refused here, by name
        encoder.eval()(encoder.example())
    return encoder


def _split_off_layers(name: str) -> tuple[str, list[int]]:
    match = WITH_LAYERS.fullmatch(name)
    if match is None or Path(name).exists():
        return name, []
    return match["model"], [int(number) for number in match["layers"].split(",")]


def _rebuild(description: Description, modality: Modality, size: int | None) -> Encoder:
    encoder: Encoder
    if "timm" in description:
        encoder = TimmEncoder(description["name"], size, description["timm"])
    else:
        from ssl_lightning.encoders.published import rebuild_published

        encoder = rebuild_published(description, modality, size)
    if "layers" in description:
        encoder.pool_layers(description["layers"])
    encoder.description = dict(description)
    return encoder


def _refusal(name: str, modality: Modality, error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return (
            f"The encoder {name!r} needs code of its own, which is never run. "
            f"Choose another {option('model.encoder')}."
        )
    explanation = str(error).strip() or type(error).__name__
    cause = explanation.splitlines()[0].rstrip(".")
    from_scratch = f" Images can also train from scratch: {option('model.encoder', 'wrn-16-1')}."
    return (
        f"Cannot load the {modality} encoder {name!r}: {cause}. Check the name, or choose another. "
        f"Without a network, give {option('model.encoder')} a local folder, "
        f"or run {command('prepare')} beforehand.{from_scratch if modality == 'image' else ''}"
    )
