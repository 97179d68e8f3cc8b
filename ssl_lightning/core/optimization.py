"""The optimiser, its schedule, and the settings that each kind of encoder starts from."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor, nn

from ssl_lightning.core.muon import Muon
from ssl_lightning.core.spec import DataSpec
from ssl_lightning.encoders import Encoder

if TYPE_CHECKING:  # a checkpoint's settings are read without Lightning
    from lightning.pytorch import Trainer
    from lightning.pytorch.utilities.types import OptimizerLRScheduler

OptimizerName = Literal["sgd", "adamw", "muon"]
Schedule = Literal["fixmatch", "linear"]
PLACEHOLDER = "placeholder"  # the name of the one parameter of a model that is not built


@dataclass(frozen=True)
class Optimization:
    """An optimiser and its schedule; ``SharedOptions`` explains each field."""

    optimizer: OptimizerName
    lr: float
    weight_decay: float
    layer_decay: float = 1.0
    head_lr_factor: float = 1.0
    warmup: float = 0.03
    schedule: Schedule = "fixmatch"


# A new head on a pretrained encoder has much further to go than the encoder, in a short run.
DEFAULTS = {
    "features": Optimization("adamw", 1e-2, 1e-2),
    "wide_resnet": Optimization("sgd", 0.03, 5e-4),
    "airbench": Optimization("muon", 4e-3, 0.25, schedule="linear"),
    "module": Optimization("adamw", 2e-3, 1e-2),
    "image": Optimization("adamw", 5e-5, 5e-4, layer_decay=0.75, head_lr_factor=40, warmup=0.1),
    "text": Optimization("adamw", 1e-4, 5e-4, layer_decay=0.65, head_lr_factor=50, warmup=0.1),
    "audio": Optimization("adamw", 1e-4, 2e-5, layer_decay=0.85, head_lr_factor=50, warmup=0.1),
}


def default_settings(kind: str, num_outputs: int) -> Optimization:
    """The optimiser that suits a pipeline of this ``kind``."""
    settings = DEFAULTS[kind]
    if kind != "features":
        return settings
    # Adam overfits the classes that are seldom in a batch.
    return replace(settings, lr=settings.lr * min(1, 100 / num_outputs))


def default_steps(kind: str, spec: DataSpec) -> int:
    """A run length that suits the encoder and the amount of data."""
    if kind == "features":
        return min(max(300, spec.labeled_size // 16), 10_000)
    if kind in ("wide_resnet", "airbench", "module"):
        return min(max(300, (spec.labeled_size + spec.pool_size) // 2), 25_000)
    return min(max(200, spec.labeled_size // 2), 10_000)


def layer_depths(encoder: nn.Module) -> dict[nn.Parameter, int]:
    """For each weight, the blocks above it; a block is an item of an outermost layer list."""
    blocks: list[list[nn.Parameter]] = [[]]

    def visit(module: nn.Module) -> None:
        blocks[-1] += module.parameters(recurse=False)
        for child in module.children():
            if isinstance(child, nn.ModuleList | nn.Sequential):
                blocks.extend(filter(None, ([*item.parameters()] for item in child)))
            else:
                visit(child)

    visit(encoder)
    return {weight: above for above, block in enumerate(reversed(blocks)) for weight in block}


def configure(
    parameters: Iterable[nn.Parameter], encoder: Encoder, settings: Optimization, trainer: "Trainer"
) -> "OptimizerLRScheduler":
    """The optimiser and its schedule, as ``configure_optimizers`` returns them."""
    # Lightning refuses to clip for a fused optimiser under its own mixed precision.
    fused = not (trainer.gradient_clip_val and trainer.precision != "32-true")
    optimizer = build_optimizer(parameters, encoder, settings, fused)
    steps = trainer.max_steps
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: lr_factor(step, steps, settings.warmup, settings.schedule)
    )
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def build_optimizer(
    parameters: Iterable[nn.Parameter], encoder: Encoder, settings: Optimization, fused: bool
) -> torch.optim.Optimizer:
    """An optimiser with layer-wise rates in ``encoder``, and no decay on biases and norms."""
    groups = _parameter_groups(parameters, encoder, settings)
    if settings.optimizer == "muon":
        return Muon(groups, fused=fused)
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(groups, fused=fused)
    optimizer = torch.optim.SGD(groups, momentum=0.9, nesterov=True, fused=fused)
    for group in optimizer.param_groups:
        for weight in group["params"]:  # a skipped first step would leave these uninitialised
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return optimizer


def _parameter_groups(
    parameters: Iterable[nn.Parameter], encoder: Encoder, settings: Optimization
) -> list[dict[str, object]]:
    depths = layer_depths(encoder)
    matrix_layers = (nn.Linear, nn.Conv1d, nn.Conv2d)
    matrices = {layer.weight for layer in encoder.modules() if isinstance(layer, matrix_layers)}
    grouped = defaultdict(list)
    for weight in parameters:
        if not weight.requires_grad:
            continue
        is_in_encoder = weight in depths
        factor = (
            settings.layer_decay ** depths[weight] if is_in_encoder else settings.head_lr_factor
        )
        decay = settings.weight_decay if weight.ndim > 1 else 0.0
        orthogonal = settings.optimizer == "muon" and weight in matrices
        grouped[settings.lr * factor, decay, orthogonal].append(weight)
    return [
        {"params": weights, "lr": lr, "weight_decay": decay, "orthogonal": orthogonal}
        for (lr, decay, orthogonal), weights in grouped.items()
    ]


def placeholder() -> nn.Parameter:
    """An empty weight, so that LightningCLI can make an optimiser before there is a network."""
    return nn.Parameter(torch.empty(0))


def replace_placeholder(optimizer: torch.optim.Optimizer, module: nn.Module) -> None:
    """Give an optimiser that was made on the :func:`placeholder` the weights of ``module``."""
    for group in optimizer.param_groups:
        if [weight.numel() for weight in group["params"]] == [0]:
            optimizer.state.pop(group["params"][0], None)
            group["params"] = [weight for weight in module.parameters() if weight.requires_grad]


def lr_factor(step: int, steps: int, warmup: float, schedule: Schedule = "fixmatch") -> float:
    """Linear warm-up, then FixMatch's ``cos(7 pi / 16 * progress)`` or a straight line to zero."""
    warmup_steps = int(warmup * steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    progress = (step - warmup_steps) / (steps - warmup_steps)
    return 1 - progress if schedule == "linear" else math.cos(7 * math.pi / 16 * progress)


def skip_step_if_not_finite(optimizer: torch.optim.Optimizer) -> Tensor:
    """Make a fused optimiser skip this step if a gradient is not finite; nothing is read back."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    found = ~torch.stack(torch._foreach_norm(gradients)).sum().isfinite()
    if skips_by_itself(optimizer):
        optimizer.found_inf = found.float()  # type: ignore[attr-defined]
    return found


def skips_by_itself(optimizer: torch.optim.Optimizer) -> bool:
    """Whether it heeds ``found_inf``, as torch's fused optimisers do."""
    return getattr(optimizer, "_step_supports_amp_scaling", False)


class NotFinite(Exception):
    """Leaves the step of any other optimiser, before it has changed anything."""
