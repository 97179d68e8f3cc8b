"""One input, from any of the forms in which Python programs hold texts, images and sound."""

import io
import math
from collections.abc import Mapping
from numbers import Real
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from PIL import Image

from ssl_lightning.core.modality import Modality
from ssl_lightning.datamodules.readers.listing import valid_text
from ssl_lightning.datamodules.readers.media import modality_of, modality_of_bytes
from ssl_lightning.errors import UsageError

MAX_DENSE_VALUES = 2**28  # 1 GiB as float32
MIN_SAMPLE_RATE = 1_000
MAX_CHANNELS = 8
MAX_AMPLITUDE = 256  # only raw integer samples are louder

Item = str | Path | bytes | np.ndarray  # a text, a file, a file's contents, or numbers


def as_item(value: object) -> Item:
    """``value`` in a form that the decoders take.

    PIL images, and waveforms with a sampling rate, become the contents of a file. That way they
    get the same colour conversion and resampling as files do.

    Raises:
        ValueError: If it is no input. The caller knows the row, and names it.
    """
    if isinstance(value, np.ndarray):
        return _numbers(value)
    if isinstance(value, str):
        return valid_text(str(value))
    if isinstance(value, bytes):
        return value
    if is_binary_file(value):
        return _contents(value)
    if isinstance(value, PurePath):
        return Path(value)
    if isinstance(value, Image.Image):
        return image_file(value)
    if clip := waveform_and_rate(value):
        return wave_file(*clip)
    if isinstance(value, Mapping) and is_media_cell(value):
        return value.get("bytes") or Path(value["path"])
    return _numbers(value)


def is_binary_file(value: object) -> bool:
    """Whether this is an open file of bytes, as an upload is. A text file is its lines."""
    return isinstance(value, io.IOBase) and not isinstance(value, io.TextIOBase)


def is_media_cell(value: Mapping[Any, Any]) -> bool:
    """Whether this is how Hugging Face holds one image or recording, rather than a whole row."""
    return {"array", "sampling_rate"} <= value.keys() or value.keys() == {"bytes", "path"}


def modality_of_item(item: Item) -> Modality | None:
    """What ``item`` holds; None for an array, or a file of an unknown kind."""
    if isinstance(item, str):
        return "text"
    if isinstance(item, Path):
        return modality_of(item.name)
    return modality_of_bytes(item) if isinstance(item, bytes) else None


def waveform_and_rate(value: Any) -> tuple[np.ndarray, int] | None:
    """The parts of ``(samples, rate)``, ``(rate, samples)`` or a Hugging Face audio cell."""
    if hasattr(value, "get_all_samples"):  # torchcodec's decoder, which datasets 4 gives out
        samples = value.get_all_samples()
        return _numbers(samples.data), samples.sample_rate
    if isinstance(value, Mapping) and {"array", "sampling_rate"} <= value.keys():
        return _numbers(value["array"]), int(value["sampling_rate"])
    if isinstance(value, tuple | list) and len(value) == 2:
        for samples, rate in (value, value[::-1]):
            is_array = isinstance(samples, list) or getattr(samples, "ndim", 0) > 0
            if is_array and isinstance(rate, Real) and float(rate) >= MIN_SAMPLE_RATE:
                return _numbers(samples), round(float(rate))
    return None


def image_file(image: Image.Image) -> bytes:
    """The image as an uncompressed TIFF file."""
    if "transparency" in image.info and image.mode in ("P", "L", "RGB"):  # TIFF would drop it
        image = image.convert("RGBA")
    elif image.mode == "HSV":  # the one usual mode that TIFF lacks
        image = image.convert("RGB")
    file = io.BytesIO()
    image.save(file, "TIFF")
    return file.getvalue()


def wave_file(samples: np.ndarray, rate: int) -> bytes:
    """A WAV file of ``(T,)``, ``(channels, T)`` or ``(T, channels)`` floats or PCM samples."""
    if samples.ndim == 2 and len(samples) < samples.shape[1]:
        samples = samples.T
    if samples.ndim not in (1, 2) or samples[0:1].size > MAX_CHANNELS:
        raise UsageError(
            f"A waveform has the shape {samples.shape}. Give each clip as (samples,), or with at "
            f"most {MAX_CHANNELS} channels."
        )
    if samples.dtype not in (np.uint8, np.int16, np.int32):
        samples = samples.astype(np.float32)
        refuse_raw_samples(samples)

    from scipy.io import wavfile  # slow to import

    file = io.BytesIO()
    wavfile.write(file, rate, samples)
    return file.getvalue()


def refuse_raw_samples(samples: np.ndarray) -> None:
    """Refuse a waveform that is on the scale of integer samples."""
    peak = np.abs(samples).max(initial=0)
    if peak > MAX_AMPLITUDE:
        raise UsageError(
            f"The waveforms reach {peak:g}, but must be floats in [-1, 1]. "
            "Divide 16-bit samples by 32768."
        )


def dense(values: Any, name: str = "A row") -> Any:
    """Tensors and SciPy's sparse matrices as arrays; anything else as it is."""
    is_tensor = isinstance(values, torch.Tensor)
    is_sparse = values.layout != torch.strided if is_tensor else hasattr(values, "toarray")
    if is_sparse and math.prod(values.shape) > MAX_DENSE_VALUES:
        raise UsageError(
            f"{name} is a sparse matrix of the shape {tuple(values.shape)}, too large to make "
            "dense. Reduce its columns first, as scikit-learn's TruncatedSVD does, or pass the "
            "texts themselves."
        )
    if is_tensor:
        if values.dtype == torch.bfloat16:  # NumPy has no such type
            values = values.float()
        return values.detach().cpu().to_dense().numpy()
    if is_sparse:
        return values.astype(np.float32).toarray()
    return np.asarray(values) if isinstance(values, np.matrix) else values


def _contents(file: Any) -> bytes:
    if file.seekable():  # one that was just written or read stands at its end
        file.seek(0)
    return file.read()


def _numbers(value: object) -> np.ndarray:
    array = value if type(value) is np.ndarray else np.asarray(dense(value))
    if array.dtype.kind == "O" and array.ndim:
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise ValueError("not numbers")
    return array
