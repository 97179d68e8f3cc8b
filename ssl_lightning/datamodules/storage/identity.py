"""What a frozen encoder's features depend on, besides the inputs. It names them in the cache."""

import json
from collections.abc import Callable, Iterator
from types import CodeType

import torch
import xxhash
from torch import Tensor, nn

from ssl_lightning.datamodules.storage.keys import digest
from ssl_lightning.encoders import Encoder


def encoder_identity(encoder: Encoder, trial_features: Callable[[], Tensor] | None = None) -> bytes:
    """A digest that changes whenever the encoder's features could.

    A named encoder is its weights and its description. A user's own is also its code, and what that
    returns.

    Args:
        encoder: The frozen encoder.
        trial_features: Computes its features of a few inputs. Needed only for a user's own.
    """
    tensors = [*encoder.parameters(), *encoder.buffers()]
    described = {key: value for key, value in encoder.description.items() if key != "name"}
    parts: list[str | bytes] = [
        repr(encoder),
        str(encoder.compute_dtype),
        json.dumps(described, sort_keys=True),
    ]
    if "name" not in encoder.description:
        assert trial_features is not None
        parts += [part for module in encoder.modules() for part in _behaviour(module)]
        tensors.append(trial_features())  # shows what no code does: globals, closures, hooks
    return digest(*parts, *map(_tensor_digest, tensors))


def _tensor_digest(tensor: Tensor) -> bytes:
    """By XXH3: with SHA-256, the weights took half of a run whose features were cached."""
    flat = tensor.detach().cpu().contiguous().view(-1)
    return xxhash.xxh3_128_digest(flat.view(torch.uint8).numpy().data)  # NumPy has no bfloat16


def _behaviour(module: nn.Module) -> Iterator[str | bytes]:
    """The module's plain settings, and the code of its methods and of functions that it holds."""
    classes = [
        kind
        for kind in type(module).__mro__
        if not kind.__module__.startswith(("torch.", "builtins"))
    ]
    for owner in (module, *classes):
        for name, value in vars(owner).items():
            if isinstance(value, int | float | str) and not name.startswith("_"):
                yield f"{name}={value!r}"
            elif isinstance(code := getattr(value, "__code__", None), CodeType):
                yield from _instructions(code)


def _instructions(code: CodeType) -> Iterator[str | bytes]:
    yield code.co_code
    yield repr(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
        elif isinstance(constant, frozenset):  # its order differs between processes
            yield repr(sorted(map(repr, constant)))
        else:
            yield repr(constant)
