"""Turning raw inputs into pixels, token ids or waveforms, or into an encoder's features.

A *row* is an index into the inputs.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from ssl_lightning.core.inputs import conform
from ssl_lightning.core.modality import Modality
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.datamodules.python_data.items import wave_file
from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.datamodules.readers.media import audio_seconds, decode_audio, decode_image
from ssl_lightning.datamodules.storage import int8_forms
from ssl_lightning.datamodules.storage.chunks import Chunk, plan_chunks, prefetch
from ssl_lightning.datamodules.storage.stores import TensorStore, stack
from ssl_lightning.encoders import Encoder, int8
from ssl_lightning.encoders.columns import ColumnEncoder
from ssl_lightning.encoders.text import tokenizer_for
from ssl_lightning.errors import UsageError

CHUNK_ROWS = {"image": 32, "audio": 32, "text": 512, "tensor": 512}
ARRAY_PASS_ROWS = 8192
KEPT_TOKENIZERS = 8


class Decoder:
    """Inputs as they were listed. None of them is cached, or read in a thread.

    Args:
        inputs: Paths, encoded files, texts or arrays.
        modality: What they are.
        preprocessing: How they become tensors.

    Attributes:
        faults: Why a row cannot be decoded, for those that were tried so far.
    """

    def __init__(
        self, inputs: Sequence[Any] | np.ndarray, modality: Modality, preprocessing: Preprocessing
    ) -> None:
        self.inputs = inputs
        self.modality = modality
        self.preprocessing = preprocessing
        self.faults: dict[int, str] = {}
        self._new_blanks: set[int] = set()
        if modality == "text":
            self._tokenizer = _kept_tokenizer(preprocessing.tokenizer, preprocessing.max_tokens)

    def decode(self, rows: Iterable[int]) -> dict[int, np.ndarray]:
        """The array of each of the ``rows``. One that cannot be decoded goes to ``faults``."""
        if self.modality == "text":
            return self._tokenize(list(rows))
        decoded = {}
        for row in rows:
            item = self.inputs[row]
            if isinstance(item, np.ndarray) and self._has_channels(item):
                item = wave_file(item, self.preprocessing.sample_rate)
            if isinstance(item, np.ndarray):
                decoded[row] = self._conform(item[None])[0].numpy()
                continue
            try:
                decoded[row] = decode_file(item, self.modality, self.preprocessing)
            except UsageError as error:
                self.faults[row] = str(error)
            else:
                if _is_blank(decoded[row]):
                    self._new_blanks.add(row)
        return decoded

    def _has_channels(self, array: np.ndarray) -> bool:
        """Whether this is a waveform with channels, and the encoder takes mono."""
        return self.modality == "audio" and array.ndim > 1 and not self.preprocessing.row_shape

    def _tokenize(self, rows: list[int]) -> dict[int, np.ndarray]:
        max_characters = self.preprocessing.max_characters
        texts = [self.inputs[row][:max_characters] for row in rows]
        encodings = self._tokenizer.encode_batch_fast(texts)
        token_ids = [np.array(encoding.ids or [0], np.int32) for encoding in encodings]
        return dict(zip(rows, token_ids, strict=True))

    def _conform(self, arrays: np.ndarray) -> torch.Tensor:
        return conform(torch.from_numpy(arrays), self.modality, self.preprocessing)

    @torch.no_grad()
    def encode(self, encoder: Encoder) -> TensorStore:
        """The ``(N, D)`` features of all rows; zeros for one that cannot be decoded."""
        if isinstance(self.inputs, np.ndarray):
            return TensorStore(self._encode_array(encoder, self._conform(self.inputs)))
        rows = np.arange(len(self.inputs))
        return TensorStore(self._encode_rows(functools.partial(self._apply, encoder), rows))

    def _encode_array(self, encoder: Encoder, inputs: torch.Tensor) -> torch.Tensor:
        if _passes_through(encoder, inputs):
            return inputs.flatten(1)
        size = CHUNK_ROWS[self.modality] if encoder.state_dict() else ARRAY_PASS_ROWS
        return torch.cat([self._apply(encoder, part) for part in inputs.split(size)])

    @torch.no_grad()
    def encode_exactly(self, encoder: Encoder, rows: np.ndarray) -> torch.Tensor:
        """The features of the sorted ``rows`` in float32, as an export computes them."""
        return self._encode_rows(encoder.encode_batch, rows)

    def _encode_rows(
        self, encode: Callable[[torch.Tensor], torch.Tensor], rows: np.ndarray
    ) -> torch.Tensor:
        features = torch.zeros(len(rows), 0)
        for chunk in self._plan(rows):
            if arrays := self.decode(chunk.rows):
                new = encode(stack(list(arrays.values())))
                if not features.shape[1]:
                    features = new.new_zeros(len(rows), new.shape[1])
                features[rows.searchsorted(list(arrays))] = new
        return features

    def uses_int8(self, encoder: Encoder) -> bool:
        """Whether the run encodes in 8 bits, and ``encoder`` is where that can be done."""
        return self.preprocessing.runtime == "int8" and can_run_int8(encoder)

    def _apply(self, encoder: Encoder, inputs: torch.Tensor) -> torch.Tensor:
        """The ``(B, D)`` features of decoded ``inputs``, on the CPU."""
        if self.uses_int8(encoder) and (in_8_bits := self._convert(encoder)):
            return in_8_bits(inputs)
        return encoder(inputs.to(device_of(encoder))).cpu()

    def _convert(self, encoder: Encoder) -> int8.Int8Encoder | None:
        return int8_forms.converted_if_possible(encoder)

    def notes(self, ids: Sequence[str]) -> list[str]:
        """Name, by their ``ids``, the files that decoded to one colour or to silence."""
        return self._blank_note(sorted(self._new_blanks), ids)

    def _blank_note(self, rows: list[int], ids: Sequence[str]) -> list[str]:
        if not rows:
            return []
        names = [ids[row] for row in rows]
        state = "blank" if self.modality == "image" else "silent"
        return [
            f"{len(names):,} inputs are {state}: {name_some(names)}. "
            "Check that they were saved as you meant."
        ]

    def _plan(
        self, rows: np.ndarray, scale: int = 1, by_length: bool = True, workers: int = 0
    ) -> list[Chunk]:
        """``rows`` in chunks of ``scale`` times the usual size, like lengths together if asked."""
        seconds = self._seconds(rows, workers)
        if by_length:
            is_text = self.modality == "text"
            lengths = [len(self.inputs[row]) for row in rows] if is_text else seconds
            order = np.argsort(lengths, kind="stable")
            rows = rows[order]
            seconds = seconds[order]
        return plan_chunks(rows, seconds, scale * CHUNK_ROWS[self.modality])

    def _seconds(self, rows: np.ndarray, workers: int) -> np.ndarray:
        """The duration of each row; zeros for anything but sound."""
        if self.modality != "audio":
            return np.zeros(len(rows))

        def duration(row: int) -> float:
            clip = self.inputs[row]
            if isinstance(clip, np.ndarray):
                return clip.size / self.preprocessing.sample_rate
            return audio_seconds(clip)

        return np.array(list(prefetch(duration, rows, workers)), float)


@functools.lru_cache(KEPT_TOKENIZERS)
def _kept_tokenizer(contents: str, max_tokens: int) -> Any:
    """Building one takes longer than encoding a text."""
    return tokenizer_for(Preprocessing(tokenizer=contents, max_tokens=max_tokens))


def decode_file(item: str | bytes, modality: Modality, settings: Preprocessing) -> np.ndarray:
    """A path or an encoded file as the model takes it: ``(C, H, W)`` pixels, or a waveform."""
    as_released = settings.version == 1
    if modality == "audio":
        return decode_audio(item, settings.sample_rate, as_released)
    pixels = decode_image(
        item,
        settings.resize_to,
        settings.crop,
        settings.interpolation,
        settings.pixel_ranges,
        grey=settings.image_shape[0] == 1,
        as_released=as_released,
    )
    return pixels.transpose(2, 0, 1)


def _passes_through(encoder: Encoder, inputs: torch.Tensor) -> bool:
    """Whether the ``inputs`` are their own features, so that gigabytes need not be copied."""
    if not isinstance(encoder, ColumnEncoder) or not encoder.pretrained:
        return False
    if encoder.preprocessing.column_means is not None or inputs.dtype != torch.float32:
        return False
    return bool(inputs.sum().isfinite())  # the encoder reads NaN as 0


def _is_blank(decoded: np.ndarray) -> bool:
    if decoded.ndim == 1:
        return not decoded.any()
    values = decoded.transpose(1, 2, 0).tobytes()
    first_pixel = values[: len(decoded)]
    return values == first_pixel * decoded[0].size


def device_of(encoder: Encoder) -> torch.device:
    """Where its weights are; the CPU if it has none."""
    tensors = itertools.chain(encoder.parameters(), encoder.buffers())
    return next(tensors, torch.empty(0)).device


def can_run_int8(encoder: Encoder) -> bool:
    """Whether ``encoder`` is on a CPU that has the 8-bit kernels."""
    return device_of(encoder).type == "cpu" and int8.is_supported()
