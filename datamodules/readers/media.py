"""Decoders for one image, recording or text file. All are thread-safe."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ssl_lightning.errors import UsageError
from ssl_lightning.modality import Modality

MAX_IMAGE_PIXELS = 250_000_000
MAX_CLIP_SECONDS = 3_600
MAX_TEXT_CHARACTERS = 1_000_000

# Pillow's own limit is below the 200 megapixels of phone cameras.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_IMAGE_PIXELS)

# Formats that we cannot decode are here too, so that their files are named rather than passed over.
_SUFFIXES: dict[Modality, str] = {
    "image": "jpg jpeg jpe jfif mpo png apng bmp gif tif tiff webp avif ppm pgm pbm pnm jp2 tga ico psd "
    "heic heif jxl svg dcm dng cr2 cr3 nef arw orf raf rw2",
    "audio": "wav wave flac ogg oga opus mp3 aif aiff aifc au caf w64 sph m4a aac wma amr 3gp weba",
    "text": "txt",
}
_MODALITIES = {suffix: modality for modality, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def modality_of(file_name: str) -> Modality | None:
    """The kind of input that a file's extension stands for."""
    _, dot, suffix = file_name.rpartition(".")
    return _MODALITIES.get(suffix.lower()) if dot else None


def read_text(path: str | Path) -> str:
    """The text of a UTF-8 file, with any kind of line end as a line feed."""
    fix = 'Save it again as UTF-8 (in Excel: Save As, "CSV UTF-8").'
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8 text. {fix}") from error
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Check the path and its permissions.") from error
    if "\0" in text:
        raise UsageError(f"{path}: holds NUL bytes, so it is not UTF-8 text. {fix}")
    return text


def decode_image(item: str | bytes, resize: int, crop: int, interpolation: str = "bicubic") -> np.ndarray:
    """Upright RGB pixels, uint8 ``(crop, crop, 3)``: the centre, once the shorter side is ``resize``."""
    resample = Image.Resampling[interpolation.upper()]
    resize = max(resize, crop)
    with _opened(item, formats="JPEG, PNG, WebP, TIFF, BMP or GIF") as file, Image.open(file) as opened:
        if opened.width * opened.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        opened.draft(None, (2 * resize, 2 * resize))  # JPEG decodes faster at 1/2, 1/4 or 1/8 scale
        ImageOps.exif_transpose(opened, in_place=True)
        image = _to_rgb(opened)
        # Resampling only the crop's own area keeps a long, thin image from growing without bound.
        (left, right), (top, bottom) = (_centre(side, min(image.size), resize, crop) for side in image.size)
        return np.array(image.resize((crop, crop), resample, box=(left, top, right, bottom)))


def decode_audio(item: str | bytes, sample_rate: int) -> np.ndarray:
    """The mean of a recording's channels at ``sample_rate``, float32 ``(samples,)``."""
    import soundfile

    with _opened(item, formats="WAV, FLAC, Ogg or MP3") as file, soundfile.SoundFile(file) as sound:
        native_rate = sound.samplerate
        if sound.frames > MAX_CLIP_SECONDS * native_rate:
            raise UsageError(
                f"lasts {sound.frames / native_rate:,.0f} s, over the limit of {MAX_CLIP_SECONDS:,} s. "
                "Cut it into shorter clips."
            )
        blocks = []  # mixed down one by one, so that many channels cost no more memory than one
        while len(block := sound.read(1 << 20, dtype="float32", always_2d=True)):
            blocks.append(block.mean(axis=1))
        if not blocks:
            raise UsageError("holds no sound. Replace or remove it.")
        wave = np.concatenate(blocks)
        if not np.isfinite(wave).all():
            raise UsageError("holds samples that are NaN or infinite. Export it again.")
    if native_rate == sample_rate:
        return wave

    import torch
    from torchaudio.functional import resample

    # The filter bank grows with the product of both terms: gigabytes for an odd rate such as 44,101 Hz.
    ratio = Fraction(native_rate, sample_rate).limit_denominator(1000) or Fraction(1, 1000)
    return resample(torch.from_numpy(wave), ratio.numerator, ratio.denominator).numpy()


@contextmanager
def _opened(item: str | bytes, formats: str) -> Iterator[BinaryIO]:
    """Open a path or encoded bytes, and turn any failure to decode them into one message."""
    name = item if isinstance(item, str) else "embedded file"
    if not item:
        raise UsageError("The input cell is empty. Fill it in or delete the row.")
    try:
        with io.BytesIO(item) if isinstance(item, bytes) else Path(item).open("rb") as file:
            if not file.read(1):
                raise UsageError("the file is empty. Replace or remove it.")
            file.seek(0)
            yield file
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    except FileNotFoundError as error:
        raise UsageError(f"{name}: no such file. Check the path and its letter case.") from error
    except (PermissionError, IsADirectoryError) as error:
        raise UsageError(f"{name}: {error.strerror}. Check the path and its permissions.") from error
    except Image.DecompressionBombError as error:
        raise UsageError(f"{name}: over the limit of {MAX_IMAGE_PIXELS:,} pixels. Scale it down.") from error
    except Exception as error:  # decoders report damage with many exception types
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "format not recognised" if unknown else str(getattr(error, "error_string", error))
        raise UsageError(
            f"{name}: damaged, or in a format that cannot be read ({cause.rstrip('.')}). Save it again as {formats}."
        ) from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these deep greys at 255
        pixels = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0).clip(min=0)
        # 32-bit files do not state their range, so take the smallest usual one that holds the pixels.
        ranges = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
        peak = float(pixels.max())
        white = next((top for top in ranges if peak <= top), peak)
        image = Image.fromarray((pixels * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _centre(side: int, shorter_side: int, resize: int, crop: int) -> tuple[float, float]:
    """Where the crop starts and ends along one side of the original, rounded as torchvision does."""
    resized = side * resize // shorter_side
    start = round((resized - crop) / 2)
    return start * side / resized, (start + crop) * side / resized
