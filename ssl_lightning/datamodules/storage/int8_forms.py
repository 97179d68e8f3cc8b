"""The 8-bit forms of frozen encoders: kept while they live, and calibrated once on a machine."""

import logging
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from ssl_lightning.datamodules.storage.cache import SharedFile
from ssl_lightning.datamodules.storage.identity import encoder_identity
from ssl_lightning.datamodules.storage.keys import digest
from ssl_lightning.encoders import Encoder
from ssl_lightning.encoders.int8 import ConversionError, Int8Encoder, int8_version

MODEL_LIBRARIES = ("timm", "transformers")  # a new release may call its blocks in another way

log = logging.getLogger(__name__)

_forms: WeakKeyDictionary[Encoder, dict[torch.dtype, Int8Encoder | None]] = WeakKeyDictionary()


def converted(encoder: Encoder) -> Int8Encoder:
    """Convert a frozen ``encoder``, or raise. The result lives as long as the encoder does."""
    forms = _forms.setdefault(encoder, {})
    form = forms.get(encoder.compute_dtype) or _from_cached_state(encoder)
    forms[encoder.compute_dtype] = form
    return form


def converted_if_possible(encoder: Encoder) -> Int8Encoder | None:
    """For a run that began in 8 bits: a new release of its model's library must not end it."""
    forms = _forms.setdefault(encoder, {})
    if encoder.compute_dtype not in forms:
        try:
            converted(encoder)
        except ConversionError as cause:
            log.warning("The encoder now runs in floating point, not in 8 bits: %s.", cause)
            forms[encoder.compute_dtype] = None
    return forms[encoder.compute_dtype]


def forget(encoder: Encoder) -> None:
    """Drop the 8-bit form of an encoder whose weights or inputs may have changed."""
    _forms.pop(encoder, None)


def _from_cached_state(encoder: Encoder) -> Int8Encoder:
    """Calibrating takes longer than encoding twenty photos."""
    if "name" not in encoder.description:
        return Int8Encoder(encoder)
    new_form: Int8Encoder | None = None

    def write(path: Path) -> None:
        nonlocal new_form
        new_form = Int8Encoder(encoder)
        arrays: dict[str, Any] = {name: part.numpy() for name, part in new_form.state().items()}
        np.savez(path, **arrays)

    def read(path: Path) -> dict[str, torch.Tensor]:
        with np.load(path) as arrays:
            return {name: torch.from_numpy(array) for name, array in arrays.items()}

    versions = int8_version(), *map(version, MODEL_LIBRARIES)
    key = digest(encoder_identity(encoder), repr(encoder.preprocessing), *versions)
    state = SharedFile(f"{key.hex()}.npz", write).read(read)
    return new_form or Int8Encoder(encoder, state)
