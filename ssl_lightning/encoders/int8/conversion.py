"""Replacing the blocks of an encoder by their 8-bit forms."""

import copy
import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ssl_lightning.encoders.base import Encoder
from ssl_lightning.encoders.int8.anatomy import Anatomy, find_stacks
from ssl_lightning.encoders.int8.blocks import Block, Style
from ssl_lightning.encoders.int8.calibration import recording
from ssl_lightning.encoders.int8.kernels import Span

STYLE_TOLERANCE = 1e-3
STYLES = [
    Style(norms_first, gelu, returns_tuple)
    for norms_first in (True, False)
    for gelu in ("none", "tanh")
    for returns_tuple in (True, False)
]

Stack = dict[nn.Module, Anatomy]
Call = tuple[tuple[Any, ...], dict[str, Any]]


class ConversionError(Exception):
    """The encoder is not made of blocks that have an 8-bit form."""


class Calibration(NamedTuple):
    """What converting an encoder takes besides its weights. Finding it takes a pass in floats.

    Attributes:
        spans: ``(3, K)``, the :class:`Span` of each quantised layer's inputs, end to end.
        styles: ``(S,)``, each stack's index in ``STYLES``.
    """

    spans: Tensor
    styles: Tensor


def calibrate(encoder: Encoder, batches: list[Tensor]) -> tuple[Calibration, Tensor]:
    """The calibration of ``encoder`` on the ``batches``, and its own features of them."""
    twin, stacks = _twin_of(encoder)
    calls: dict[nn.Module, Call] = {}

    def keep_call(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        calls.setdefault(block, (args, kwargs))

    firsts = [next(iter(stack.items())) for stack in stacks]
    for block, _ in firsts:
        block.register_forward_pre_hook(keep_call, with_kwargs=True)
    layers = _quantised_layers(stacks)
    with recording(layers) as spans:
        features = torch.cat([twin(inputs) for inputs in batches])
    if len(spans) < len(layers):
        raise ConversionError("its blocks do not call their own layers")
    styles = [_style_of(block, anatomy, calls[block]) for block, anatomy in firsts]
    joined_spans = torch.cat([torch.stack(spans[layer]) for layer in layers], dim=1)
    return Calibration(joined_spans, torch.tensor([*map(STYLES.index, styles)])), features


def convert(encoder: Encoder, calibration: Calibration, dtype: torch.dtype) -> Encoder:
    """A copy of ``encoder`` with 8-bit blocks. Products that are not quantised are in ``dtype``."""
    twin, stacks = _twin_of(encoder)
    layers = _quantised_layers(stacks)
    parts = calibration.spans.split([layer.in_features for layer in layers], dim=1)
    spans: dict[nn.Module, Span] = {
        layer: Span(*part) for layer, part in zip(layers, parts, strict=True)
    }
    for stack, style in zip(stacks, calibration.styles.tolist(), strict=True):
        for number, (block, anatomy) in enumerate(stack.items()):
            # In 8 bits, the first block of DINOv2 alone errs as much as the other eleven.
            is_delicate = number == 0 and encoder.kind == "image"
            block.forward = Block(anatomy, STYLES[style], dtype, None if is_delicate else spans)
    return twin


def _twin_of(encoder: Encoder) -> tuple[Encoder, list[Stack]]:
    """A copy that shares the weights of ``encoder``, and its stacks of blocks."""
    tensors = itertools.chain(encoder.parameters(), encoder.buffers())
    twin = copy.deepcopy(encoder, {id(tensor): tensor for tensor in tensors}).eval()
    stacks = find_stacks(twin)
    if not stacks:
        raise ConversionError("it has no transformer blocks of a usual kind")
    return twin, stacks


def _quantised_layers(stacks: list[Stack]) -> list[nn.Linear]:
    """A block's projections share their inputs, so the first stands for all."""
    anatomies = [anatomy for stack in stacks for anatomy in stack.values()]
    return [layer for a in anatomies for layer in (a.projections[0], a.expand, a.contract)]


def _style_of(block: nn.Module, anatomy: Anatomy, call: Call) -> Style:
    """The wiring under which our block, in float32, gives what ``block`` does."""
    args, kwargs = call
    if not args or not isinstance(args[0], Tensor) or args[0].ndim != 3:
        raise ConversionError("its blocks take something else than a sequence")
    args = tuple(map(_as_float32, args))
    kwargs = {name: _as_float32(value) for name, value in kwargs.items()}
    returned = block.forward(*args, **kwargs)
    returns_tuple = isinstance(returned, tuple)
    expected = returned[0] if returns_tuple else returned
    errors = {}
    for style in (style for style in STYLES if style.returns_tuple == returns_tuple):
        ours = Block(anatomy, style, torch.float32).outputs(*args, **kwargs)
        errors[style] = ((ours - expected).norm() / (expected - args[0]).norm()).item()
    best = min(errors, key=errors.__getitem__)
    if not errors[best] < STYLE_TOLERANCE:
        raise ConversionError("its blocks do more than plain attention and a GELU network")
    return best


def _as_float32(value: Any) -> Any:
    """Of a batch, the first row is enough to try a block on."""
    if not isinstance(value, Tensor):
        return value
    return (value.float() if value.is_floating_point() else value)[:1]
