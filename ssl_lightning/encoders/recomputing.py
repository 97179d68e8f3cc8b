"""Batch norm and a leaky ReLU whose result is not kept for the backward pass, but computed again.

Autograd keeps both the norm's input and the activation. Keeping only the input halves the memory
of a pass, and leaves its gradients as they are.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_BYTES = 2**23  # of a layer's input; smaller passes have too little memory to save
SPARE_BYTES = 2**20
ALIGNMENT = 64


def is_worthwhile(x: Tensor, *norms: nn.Module) -> bool:
    """Whether ``x`` is a large float32 batch, on its way to ``norms`` that train."""
    if torch.compiler.is_compiling():  # which plans its memory by itself
        return False
    is_large = x.dtype == torch.float32 and x.nbytes >= MIN_BYTES
    return is_large and x.requires_grad and all(map(_is_plain_and_training, norms))


def _is_plain_and_training(norm: nn.Module) -> bool:
    """Users may replace or rest a layer, and ``swa_utils.update_bn`` unsets its momentum."""
    return type(norm) is nn.BatchNorm2d and norm.training and norm.momentum is not None


@contextmanager
def activation(x: Tensor, norm: nn.Module, slope: float) -> Iterator[Tensor]:
    """Gives ``leaky_relu(norm(x), slope)``. Layers that are called within this do not keep it."""
    activated = _NormAndActivation.apply(x, norm.weight, norm.bias, norm, slope)
    node = activated.grad_fn

    def pack(saved: Tensor) -> object:
        return node if saved.grad_fn is node else saved.detach()

    def unpack(packed: object) -> Tensor:
        return packed if isinstance(packed, Tensor) else _recomputed(packed)

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        yield activated


class _NormAndActivation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm2d, slope: float
    ) -> Tensor:
        assert norm.momentum is not None
        running: tuple[Tensor | None, Tensor | None] = None, None
        if norm.track_running_stats:
            running = norm.running_mean, norm.running_var
            norm.get_buffer("num_batches_tracked").add_(1)
        outputs = _reusable_like(x), torch.empty_like(bias), torch.empty_like(bias)
        normalised, mean, inverse_sd = torch.native_batch_norm(
            x, weight, bias, *running, True, norm.momentum, norm.eps, out=outputs
        )
        ctx.save_for_backward(x, weight, bias, mean, inverse_sd)
        ctx.eps = norm.eps
        ctx.slope = slope
        ctx.activated = None
        return F.leaky_relu_(normalised, slope)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, _, mean, inverse_sd = ctx.saved_tensors
        activated = _recomputed(ctx)
        ctx.activated = None
        # This is its last reader, unless the gradients are to be differentiated too.
        in_place = {} if torch.is_grad_enabled() else {"grad_input": activated}
        grad = torch.ops.aten.leaky_relu_backward(grad, activated, ctx.slope, True, **in_place)
        grads = torch.ops.aten.native_batch_norm_backward(
            grad, x, weight, None, None, mean, inverse_sd, True, ctx.eps, [True, True, True]
        )
        return *grads, None, None


@torch.no_grad()
def _recomputed(ctx: Any) -> Tensor:
    """The activation, from the statistics of the forward pass. All its readers share one."""
    if ctx.activated is None:
        x, weight, bias, mean, inverse_sd = ctx.saved_tensors
        variance = inverse_sd**-2  # with eps in it
        outputs = _reusable_like(x), x.new_empty(0), x.new_empty(0)
        normalised, _, _ = torch.native_batch_norm(
            x, weight, bias, mean, variance, training=False, momentum=0, eps=0, out=outputs
        )
        ctx.activated = F.leaky_relu_(normalised, ctx.slope)
    return ctx.activated


def _reusable_like(x: Tensor) -> Tensor:
    """``torch.empty_like``, in memory that later tensors of this size can take over.

    torch asks for aligned memory, and glibc puts no such block into a gap of just its size. Freed
    activations would leave gaps that nothing fills, and the process would be as large as before.
    """
    memory = torch.from_numpy(np.empty(x.nbytes + SPARE_BYTES, np.uint8))
    start = -memory.data_ptr() % ALIGNMENT // x.itemsize
    return x.new_empty(0).set_(memory.untyped_storage(), start, x.shape, x.stride())
