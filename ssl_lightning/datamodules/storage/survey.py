"""The part of the preprocessing that depends on the data. It is settled once, and kept in a run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ssl_lightning.core.outliers import is_usual
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.datamodules.python_data.items import refuse_raw_samples
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.readers.media import decode_audio, deep_span, is_deep
from ssl_lightning.datamodules.readers.pixels import display_range
from ssl_lightning.datamodules.storage.cache import RowCache, row_digests
from ssl_lightning.datamodules.storage.chunks import prefetch
from ssl_lightning.datamodules.storage.decoding import VERSION
from ssl_lightning.datamodules.storage.keys import distinct
from ssl_lightning.encoders import Encoder
from ssl_lightning.encoders.audio import OwnAudioEncoder
from ssl_lightning.encoders.columns import ColumnEncoder
from ssl_lightning.errors import UsageError
from ssl_lightning.runtime.files import cache_folder

SAMPLED_IMAGES = 256
SAMPLED_CLIPS = 32
SAMPLED_ROWS = 20_000
KINDS = ("integer", "float")
STRAY_SPANS = 4  # an image this many usual spans away is in other units
MAX_OWN_CLIP_SECONDS = 10  # the length that the views crop to
MAX_SPREAD_RATIO = 4  # of the columns' largest standard deviation to their smallest
MIN_EMBEDDING_WIDTH = 128
MAX_EMBEDDING_RATIO = 50  # of an embedding's largest standard deviation to its median


def survey(listing: Listing, encoder: Encoder, native_size: int | None) -> Preprocessing:
    """The encoder's own preprocessing, completed from the training rows.

    Args:
        listing: The data.
        encoder: The encoder that will see it.
        native_size: The side of a benchmark's images, which are never stored any larger.
    """
    if listing.modality == "text":
        return encoder.preprocessing
    inputs: Any = listing.inputs
    rows = np.flatnonzero([part in ("train", "extra") for part in listing.parts])
    if listing.modality == "image":
        return _for_images(inputs, rows, encoder, native_size)
    if listing.modality == "audio":
        return _for_clips(_sample(inputs, rows, SAMPLED_CLIPS), encoder)
    count = SAMPLED_ROWS if isinstance(encoder, ColumnEncoder) else 1
    has_label = np.array([label is not None for label in _sample(listing.labels, rows, count)])
    return _for_tensors(np.stack(_sample(inputs, rows, count)), has_label, encoder)


def _sample(inputs: Sequence[Any], rows: np.ndarray, count: int) -> list[Any]:
    shuffled = np.random.default_rng(0).permutation(rows)  # the same for every seed
    return [inputs[row] for row in shuffled[:count]]


def _for_images(
    inputs: Sequence[Any], rows: np.ndarray, encoder: Encoder, native_size: int | None
) -> Preprocessing:
    settings = encoder.preprocessing
    if isinstance(inputs[0], np.ndarray):
        one_shape = isinstance(inputs, np.ndarray) or len({array.shape for array in inputs}) == 1
        if not one_shape:
            return settings
        side = min(inputs[0].shape[1:])
        return replace(settings, resize=side, crop=side, row_shape=list(inputs[0].shape))
    if native_size and (encoder.side is None or native_size < encoder.side):
        settings = replace(settings, resize=native_size, crop=native_size)
    if any(map(is_deep, _sample(inputs, rows, SAMPLED_IMAGES))):
        settings = replace(settings, pixel_ranges=_pixel_ranges([inputs[row] for row in rows]))
    return settings


def _pixel_ranges(files: Sequence[str | bytes]) -> dict[str, list[float]]:
    """One black and one white for all images of over 8 bits, so that a brighter one stays so."""
    spans = _spans(files)
    ranges = {}
    for number, kind in enumerate(KINDS):
        lows, highs = spans[spans[:, 0] == number, 1:].T
        if not len(lows):
            continue
        usual_low = np.percentile(lows, 5, method="nearest")
        usual_high = np.percentile(highs, 95, method="nearest")
        margin = STRAY_SPANS * abs(usual_high - usual_low) or np.inf
        low = lows[lows >= usual_low - margin].min()
        high = highs[highs <= usual_high + margin].max()
        ranges[kind] = display_range(low, high)
    return ranges


def _spans(files: Sequence[str | bytes]) -> np.ndarray:
    """For each distinct image: its index in ``KINDS``, its low and its high; NaN for 8 bits."""

    def measure(row: int) -> Sequence[float]:
        with suppress(UsageError):  # decoding will name the file
            if span := deep_span(files[row]):
                kind, low, high = span
                return KINDS.index(kind), low, high
        return [np.nan] * 3

    digests = row_digests(files, are_paths=True)
    distinct_rows, _ = distinct(digests)
    keys = digests[distinct_rows]
    cache = RowCache(cache_folder("spans", required=False) / VERSION)
    found, cached = cache.read(keys)
    measured = list(prefetch(measure, distinct_rows[~found], torch.get_num_threads()))
    new = np.array(measured, float).reshape(-1, 3)
    cache.add(keys[~found], new)
    return np.concatenate([cached[found].reshape(-1, 3), new])


def _for_clips(clips: Sequence[str | bytes | np.ndarray], encoder: Encoder) -> Preprocessing:
    settings = encoder.preprocessing
    if not isinstance(encoder, OwnAudioEncoder):
        for clip in clips:
            if isinstance(clip, np.ndarray):
                refuse_raw_samples(clip)
        return settings
    shapes = set()
    for clip in clips:
        with suppress(UsageError):  # decoding will name the file
            if not isinstance(clip, np.ndarray):
                clip = decode_audio(clip, settings.sample_rate)
            shapes.add(clip.shape)
    longest = max(shapes, default=(1,))
    max_samples = MAX_OWN_CLIP_SECONDS * settings.sample_rate
    has_one_long_length = len(shapes) == 1 and longest[0] > max_samples
    if len(longest) > 1 or has_one_long_length:  # the module is built for this very shape
        return replace(settings, row_shape=list(longest))
    return replace(settings, clip_samples=min(longest[0], max_samples))


def _for_tensors(sample: np.ndarray, has_label: np.ndarray, encoder: Encoder) -> Preprocessing:
    has_columns = isinstance(encoder, ColumnEncoder)
    keeps_integers = sample.dtype.kind == "i" and not has_columns  # they may be token ids
    settings = replace(
        encoder.preprocessing,
        row_shape=[*sample.shape[1:]],
        row_dtype="int64" if keeps_integers else "float32",
    )
    if not has_columns:
        return settings
    columns = sample.reshape(len(sample), -1)
    counts = _cells_that_set_the_scale(columns, has_label) if encoder.pretrained else True
    spreads = columns.std(axis=0, dtype=np.float64, where=counts)
    varies = columns.min(axis=0) < columns.max(axis=0)
    if encoder.pretrained and _share_a_unit(spreads[varies]):
        return settings
    means = columns.mean(axis=0, dtype=np.float64, where=counts)
    spreads = np.where(varies, spreads, 1)
    return replace(settings, column_means=means.tolist(), column_spreads=spreads.tolist())


def _cells_that_set_the_scale(columns: np.ndarray, has_label: np.ndarray) -> np.ndarray | bool:
    """All but the pool's stray values. Labeled rows are trained on, so theirs must end up small."""
    if columns.shape[1] >= MIN_EMBEDDING_WIDTH:  # an embedding has none, and medians are slow
        return True
    distances = np.abs(columns - np.median(columns, axis=0))
    return is_usual(distances) | has_label[:, None]


def _share_a_unit(spreads: np.ndarray) -> bool:
    """Whether columns with these standard deviations are on one scale already.

    In an embedding, a column that hardly varies means little; standardising would amplify it.
    """
    if len(spreads) >= MIN_EMBEDDING_WIDTH:
        return spreads.max() <= MAX_EMBEDDING_RATIO * np.median(spreads)
    return not len(spreads) or spreads.max() <= MAX_SPREAD_RATIO * spreads.min()
