"""Which modality items have, and the form in which that modality is stored."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ssl_lightning.core.modality import Modality
from ssl_lightning.datamodules.python_data.items import Item, image_file, modality_of_item
from ssl_lightning.datamodules.readers.folders import read_texts
from ssl_lightning.datamodules.readers.media import MAX_TEXT_CHARACTERS, modality_of
from ssl_lightning.errors import UsageError

MIN_IMAGE_SIDE = 5  # of an array with its channels last; a shorter first axis may be channels
_MIN_CONTRAST = 1 / 32  # eight of the 256 levels that are stored
_EXPECTED: dict[Modality, str] = {
    "text": "texts",
    "image": "paths, PIL images or arrays of pixels",
    "audio": "paths or waveforms",
    "tensor": "arrays of numbers",
}

Items = Sequence[Item] | np.ndarray  # in an array, each row is an item
Stored = str | bytes | np.ndarray  # a text or an absolute path, a file's contents, or numbers


def guess_modality(items: Items, reads_paths: bool = True) -> Modality | None:
    """What the first item that is no array holds; None if all are arrays.

    Strings are paths only if every one of them ends like a media file, and ``reads_paths``.
    """
    if isinstance(items, np.ndarray):
        return None
    first = next((item for item in items if not isinstance(item, np.ndarray)), None)
    if first is None:
        return None
    if not isinstance(first, str):
        return modality_of_item(first) or "image"  # the decoder will name a file that is none
    strings = (item for item in items if isinstance(item, str))
    if not reads_paths or not all(map(modality_of, strings)):
        return "text"
    modality = modality_of(first)
    if modality == "text" or not os.path.isfile(_absolute(first)):  # noqa: PTH113
        raise UsageError(
            f"The inputs look like file paths, such as {first!r}. To learn from the files, check "
            "that they exist and pass them as pathlib.Path; to learn from their names, pass "
            'modality="text".'
        )
    return modality


def as_stored(items: Items, modality: Modality, ids: Sequence[str]) -> list[Stored]:
    """``items`` as a listing holds them. One of another modality is refused, by its id."""
    stored: list[Stored] = []
    for row_id, item in zip(ids, items, strict=True):
        if not _suits(item, modality):
            shown = _described(item)
            raise UsageError(
                f"Row {row_id} is {shown}, but {modality} inputs must be {_EXPECTED[modality]}. "
                "Give one kind of input, and remove rows without one."
            )
        if modality == "text":
            stored.append(_text(item, row_id))
        elif isinstance(item, str | Path):
            stored.append(_absolute(item))
        else:
            stored.append(item)
    return stored


def _described(item: Item) -> str:
    """An item in words that suit each of the forms in which it may have been given."""
    if isinstance(item, np.ndarray):
        return f"an array of the shape {item.shape}" if item.ndim else "a number"
    if isinstance(item, bytes):
        words: dict[Modality | None, str] = {"image": "an image", "audio": "a recording"}
        return words.get(modality_of_item(item), "bytes")
    return f"{item!r:.60}"


def _suits(item: Item, modality: Modality) -> bool:
    if isinstance(item, np.ndarray):
        return modality == "tensor" or (modality != "text" and item.ndim > 0)
    if isinstance(item, str):
        return modality != "tensor"
    if modality in ("text", "tensor"):
        return isinstance(item, Path) and modality_of_item(item) == modality
    return modality_of_item(item) in (modality, None)


def _absolute(path: object) -> str:
    """By os.path, since pathlib raises for a string that cannot be a path."""
    return str(path) and os.path.abspath(os.path.expanduser(str(path)))  # noqa: PTH100, PTH111


def _text(item: Item, row_id: str) -> str:
    text = item if isinstance(item, str) else next(iter(read_texts([_absolute(item)])))
    if len(text) > MAX_TEXT_CHARACTERS:
        raise UsageError(
            f"The text of row {row_id} is over the limit of {MAX_TEXT_CHARACTERS:,} characters. "
            "Shorten or split it."
        )
    return text


def refuse_missing_values(array: np.ndarray) -> None:
    """Refuse NaN and infinities, which would spread to every prediction or be read as 0."""
    with np.errstate(all="ignore"):
        if np.isfinite(array.sum()):  # which takes no memory
            return
    is_finite = np.isfinite(array)
    if not is_finite.all():
        first = [int(index) for index in np.unravel_index(is_finite.argmin(), array.shape)]
        raise UsageError(
            f"The inputs hold NaN or infinite values, the first at index {first}. "
            "Fill those in, or remove their rows."
        )


def are_pixels(array: np.ndarray) -> bool:
    """Whether these are uint8, or floats in [0, 1]."""
    if array.dtype.kind == "f":
        return bool(array.size and 0 <= array.min() <= array.max() <= 1)
    return array.dtype == np.uint8


def has_channels_first(shape: Sequence[int]) -> bool:
    """Whether this is the shape of a grey or a colour image in torch."""
    return len(shape) == 3 and shape[0] in (1, 3)


def has_channels_last(shape: Sequence[int]) -> bool:
    """Whether this is the shape of a grey, RGB or RGBA image in NumPy."""
    return len(shape) == 3 and shape[2] in (1, 3, 4) and min(shape[:2]) >= MIN_IMAGE_SIDE


def look_like_images(shape: Sequence[int], values: np.ndarray) -> bool:
    """Whether samples of this ``shape`` with these ``values`` are images, unless the user says."""
    return (has_channels_first(shape) or has_channels_last(shape)) and are_pixels(values)


def as_images(batch: np.ndarray) -> np.ndarray:
    """uint8 ``(N, C, H, W)``, from that, ``(N, H, W, C)`` or ``(N, H, W)``, also in [0, 1]."""
    shape = batch.shape[1:]
    is_image = len(shape) == 2 or has_channels_first(shape) or has_channels_last(shape)
    if not is_image or not batch.size or not are_pixels(batch):
        span = f" from {batch.min():.3g} to {batch.max():.3g}" if batch.size else ""
        raise UsageError(
            "Images must have the shape (1 or 3, H, W), (H, W, channels) or (H, W), as uint8 or "
            f"as floats in [0, 1]. These have {shape}, as {batch.dtype}{span}."
        )
    if len(shape) == 2:
        batch = batch[:, None]
    elif not has_channels_first(shape):
        batch = np.moveaxis(batch, -1, 1)
    if batch.dtype != np.uint8:
        batch = (batch * 255).round()
    return np.ascontiguousarray(batch, np.uint8)


def refuse_faint_images(batch: np.ndarray) -> None:
    """Refuse floats that would all round to nearly one level."""
    if batch.dtype != np.uint8 and 0 < np.ptp(batch) < _MIN_CONTRAST:
        raise UsageError(
            f"The images' values span only {batch.min():.3g} to {batch.max():.3g}, so as pixels "
            'they would be blank. Scale them to fill [0, 1], or pass modality="tensor".'
        )


def as_image_file(pixels: np.ndarray) -> bytes:
    """One image of any size as a file, so that it is resized as a photo is."""
    channels = as_images(pixels[None])[0]
    layout = channels[0] if len(channels) == 1 else np.moveaxis(channels, 0, -1)
    return image_file(Image.fromarray(layout))
