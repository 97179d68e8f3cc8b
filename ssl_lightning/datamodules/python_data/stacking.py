"""The items of a DataModule as the inputs of its listing: one array where they share a shape."""

from typing import Any

import numpy as np

from ssl_lightning.core.modality import Modality
from ssl_lightning.datamodules.python_data import kinds
from ssl_lightning.datamodules.python_data.items import Item
from ssl_lightning.errors import UsageError
from ssl_lightning.runtime.migrations import Conventions


def joined(parts: list[list[Item] | np.ndarray]) -> kinds.Items:
    """The items of all arguments. Arrays are copied, since their owner may change them later."""
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if len(arrays) == len(parts) and len({array.shape[1:] for array in arrays}) == 1:
        whole = np.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), np.result_type(*arrays))
        return np.concatenate(arrays, out=whole)  # in C order, which a data frame's is not
    return [item for part in parts for item in part]


def stored_inputs(
    items: kinds.Items, ids: list[str], asked: Modality | None, conventions: Conventions
) -> tuple[Modality, Any]:
    """The modality, and the inputs as a list or as one array.

    Args:
        items: Of all rows.
        ids: Their names, for messages.
        asked: The modality, if the user has given one.
        conventions: Today's, or an earlier run's.
    """
    if isinstance(items, np.ndarray) and asked not in ("text", "audio"):
        return _from_array(items, asked, conventions)
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    modality = asked or kinds.guess_modality(items, conventions.finds_paths)
    if len(arrays) == len(items) and modality != "text":
        return _from_rows(arrays, asked, conventions)
    assert modality is not None
    stored = kinds.as_stored(items, modality, ids)
    if modality == "audio" and arrays:
        raise UsageError(
            "Some waveforms have no sampling rate. Give each as (samples, rate), or pass "
            "sample_rate."
        )
    return modality, [
        kinds.as_image_file(item) if isinstance(item, np.ndarray) else item for item in stored
    ]


def _from_rows(
    rows: list[np.ndarray], asked: Modality | None, conventions: Conventions
) -> tuple[Modality, Any]:
    if not rows[0].ndim:
        raise UsageError(
            "Each input is a single number. For one feature, pass inputs.reshape(-1, 1)."
        )
    if asked == "audio":
        return "audio", [row.astype(np.float32) for row in rows]
    shapes = {row.shape for row in rows}
    if len(shapes) == 1:
        return _from_array(np.stack(rows), asked, conventions)
    if not all(_is_image(row.shape, row, asked) for row in rows):
        raise UsageError(
            f"The inputs have several shapes, such as {[*shapes][:2]}. Resize or pad them "
            'to one. For waveforms, pass modality="audio".'
        )
    return "image", [kinds.as_image_file(row) for row in rows]


def _from_array(
    array: np.ndarray, asked: Modality | None, conventions: Conventions
) -> tuple[Modality, Any]:
    kinds.refuse_missing_values(array)
    if not _is_image(array.shape[1:], array, asked):
        dtype = np.int64 if array.dtype.kind == "i" else np.float32
        return "tensor", array.astype(dtype, copy=False)
    images = kinds.as_images(array)
    if conventions.checks_media:
        kinds.refuse_faint_images(array)
    has_alpha = images.shape[1] == 4
    return "image", [kinds.as_image_file(row) for row in array] if has_alpha else images


def _is_image(shape: tuple[int, ...], values: np.ndarray, asked: Modality | None) -> bool:
    if asked is not None:
        return asked == "image"
    return kinds.look_like_images(shape, values)
