"""A frozen transformer encoder in 8-bit integers, on a CPU."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from ssl_lightning.core.batch import NO_TOKEN
from ssl_lightning.encoders.base import Encoder
from ssl_lightning.encoders.int8.calibration import made_up_inputs
from ssl_lightning.encoders.int8.conversion import Calibration, ConversionError, calibrate, convert
from ssl_lightning.encoders.int8.kernels import is_supported, weight_limit
from ssl_lightning.runtime.cores import map_over_cores

__all__ = ["ConversionError", "Int8Encoder", "int8_version", "is_supported"]

VERSION = 1  # raise it when the features change
PASS_TOKENS = 1536
PASS_PIXELS = 16 * 126**2
PASS_CLIPS = 16
SHORT_CLIP_SAMPLES = 48_000


class Int8Encoder:
    """Maps decoded inputs to nearly the features that ``encoder`` gives.

    No text is padded, and no scale depends on the batch, so a row has the same features whichever
    rows share its batch.

    Args:
        encoder: It is left as it is.
        state: The :meth:`state` of an earlier form of the same encoder, which spares calibrating.

    Attributes:
        errors: ``(K, D)``, its features of a few made-up inputs less the encoder's own.

    Raises:
        ConversionError: If the architecture is not supported.
    """

    def __init__(self, encoder: Encoder, state: Mapping[str, Tensor] | None = None) -> None:
        try:
            if state is None:
                self._calibrate(encoder)
            else:
                self._convert(encoder, Calibration(state["spans"], state["styles"]))
                self.errors = state["errors"]
        except ConversionError:
            raise
        except Exception as error:  # hundreds of architectures, and each fails in its own way
            raise ConversionError("its blocks are of an unusual kind") from error

    @torch.no_grad()
    def _calibrate(self, encoder: Encoder) -> None:
        batches = made_up_inputs(encoder)
        calibration, expected = calibrate(encoder, batches)
        self._convert(encoder, calibration)
        self.errors = torch.cat([self(inputs) for inputs in batches]) - expected

    @torch.no_grad()
    def _convert(self, encoder: Encoder, calibration: Calibration) -> None:
        dtype = torch.bfloat16 if encoder.compute_dtype == torch.bfloat16 else torch.float32
        self._calibration = calibration
        self._twin = convert(encoder, calibration, dtype)
        # Outside the blocks, only the convolutions over sound are worth 16 bits.
        self._twin.compute_dtype = dtype if encoder.kind == "audio" else torch.float32
        if encoder.kind == "audio" and dtype == torch.float32:
            vars(self._twin)["encode"] = partial(_never_alone, self._twin.encode)

    def state(self) -> dict[str, Tensor]:
        """All that it has measured of the encoder. No row of a user's has a part in it."""
        return self._calibration._asdict() | {"errors": self.errors}

    def __call__(self, inputs: Tensor) -> Tensor:
        """float32 ``(B, D)`` features."""
        passes = self._passes(inputs)
        features = map_over_cores(lambda rows: self._encode(inputs[rows]), passes)
        return torch.cat(features)[torch.cat(passes).argsort()]

    def _passes(self, inputs: Tensor) -> list[Tensor]:
        """The rows of each pass. Texts share one only if they are equally long."""
        rows = torch.arange(len(inputs))
        if self._twin.kind == "image":
            side = self._twin.side or inputs.shape[-1]
            return [*rows.split(math.ceil(PASS_PIXELS / side**2))]
        if self._twin.kind == "audio":
            return [*rows.split(PASS_CLIPS)]
        lengths = (inputs != NO_TOKEN).sum(dim=1)
        return [
            part
            for length in lengths.unique().tolist()
            for part in rows[lengths == length].split(math.ceil(PASS_TOKENS / length))
        ]

    @torch.no_grad()
    def _encode(self, inputs: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            if self._twin.kind == "text":
                return self._twin.encode(inputs[:, inputs[0] != NO_TOKEN])
            return self._twin(inputs)


def int8_version() -> str:
    """What 8-bit features depend on, besides the encoder and its inputs."""
    return f"int8 {VERSION}, weights up to {weight_limit()}"


def _never_alone(encode: Callable[[Tensor], Tensor], clips: Tensor) -> Tensor:
    """For one short clip, torch takes another float32 convolution, which rounds in another way."""
    if len(clips) == 1 and clips.shape[1] <= SHORT_CLIP_SAMPLES:
        return encode(clips.expand(2, -1))[:1]
    return encode(clips)
