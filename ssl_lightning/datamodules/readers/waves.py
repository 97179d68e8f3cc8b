"""From a recording in any format that FFmpeg reads to one channel at one rate."""

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from ssl_lightning.errors import UsageError

if TYPE_CHECKING:
    from av.container import InputContainer

MAX_CLIP_SECONDS = 3_600
BLOCK_SAMPLES = 2**16
OPPOSITE_CORRELATION = -0.5
# FFmpeg searches 32 packets of a 16-bit WAV for a compressed stream, for longer than it decodes.
WAV_PROBE_PACKETS = 2


def stated_seconds(file: BinaryIO) -> float:
    """The length that the header gives, which may be an estimate; infinite if it gives none."""
    with _container(file) as container:
        return container.duration / 1e6 if container.duration else math.inf


def mono_wave(file: BinaryIO, sample_rate: int) -> np.ndarray:
    """The mean of the channels at ``sample_rate``, float32 ``(samples,)``.

    A channel that opposes the loudest is inverted first, or the two would cancel.
    """
    wave, products = _mix(file, sample_rate)
    levels = np.sqrt(products.diagonal())
    loudest = levels.argmax()
    opposes = products[loudest] < OPPOSITE_CORRELATION * levels[loudest] * levels
    if not opposes.any():
        return wave
    del wave  # an hour takes 230 MB
    signs = np.where(opposes == opposes[0], 1, -1).astype(np.float32)
    return _mix(file, sample_rate, signs)[0]


def _mix(
    file: BinaryIO, sample_rate: int, signs: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the channels times their ``signs``, and the channels' Gram matrix."""
    samples = bytearray()  # grows in place, where joining blocks would hold the clip twice
    products = np.zeros((1, 1))  # broadcasts to the number of channels
    for block in _blocks(file, sample_rate):
        if not np.isfinite(block).all():
            raise UsageError("holds samples that are NaN or infinite. Export it again.")
        channels = np.ascontiguousarray(block.T)
        products = products + (channels @ channels.T).astype(np.float64)
        if signs is not None:
            channels = channels * signs[:, None]
        samples += channels.mean(axis=0).tobytes()
        if len(samples) > MAX_CLIP_SECONDS * sample_rate * block.itemsize:
            raise UsageError(
                f"lasts over the limit of {MAX_CLIP_SECONDS:,} s. Cut it into shorter clips."
            )
    if not samples:
        raise UsageError("holds no sound. Replace or remove it.")
    return np.frombuffer(samples, np.float32), products


def _blocks(file: BinaryIO, sample_rate: int) -> Iterator[np.ndarray]:
    """The first sound track as float32 ``(samples, channels)``, resampled as it is read."""
    import av

    with _container(file) as container:
        if not container.streams.audio:
            raise ValueError("no sound track")
        resampler = av.AudioResampler("flt", rate=sample_rate, frame_size=BLOCK_SAMPLES)
        frames = itertools.chain(container.decode(audio=0), [None])  # None empties the resampler
        for frame in frames:
            for block in resampler.resample(frame):
                yield block.to_ndarray().reshape(block.samples, -1)


def _container(file: BinaryIO) -> "InputContainer":
    import av

    # Without protocols, a playlist that poses as a recording cannot open other files or addresses.
    options = {"protocol_whitelist": "none"}
    file.seek(0)
    if file.read(4) == b"RIFF":
        options["max_probe_packets"] = str(WAV_PROBE_PACKETS)
    file.seek(0)
    return av.open(file, "r", options=options)
