"""The options that every method takes, and the settings that they come to in a run."""

from dataclasses import asdict, dataclass
from typing import Literal, TypedDict

from torch import nn

from ssl_lightning.core.optimization import Optimization, OptimizerName, Schedule
from ssl_lightning.errors import require

WeakPass = Literal["eval", "batch", "joint", "average"]


class SharedOptions(TypedDict, total=False):
    """The options of every method. Those left at None are chosen to suit the encoder and the data.

    Args:
        encoder: ``wrn-28-2`` and the like, a timm or transformers name, a local folder, or an
            ``nn.Module``.
        freeze: Encode each row once and train only the head. On by default for a pretrained
            encoder on own data.
        image_size: The side of the square that the encoder sees.
        optimizer: Nesterov SGD, AdamW, or Muon for the encoder's matrices with AdamW for the rest.
        lr: The peak learning rate.
        weight_decay: Biases and norms get none.
        layer_decay: Each block of the encoder learns this much slower than the one above it.
        head_lr_factor: The head learns this much faster than the encoder's top block.
        warmup: The share of the steps over which the learning rate rises.
        ema_decay: The share that the weight average, and a method's running statistics, keep at
            each step. By default ``1 - 25 / steps``, between 0.5 and 0.999.
        margin_weight: Add the plug-in ``MarginRegularisation`` at this weight; 0 by default.
        bam: Add the plug-in ``BaM``; off by default.
        mixed_precision: Run the encoder in bfloat16 where the hardware has it; on by default.
        skip_rejected: On a CPU, leave rejected rows out of the pass with gradients; on by default.
        compile_step: Use ``torch.compile``. On by default for long image runs on CUDA. False also
            turns off capturing the step as one CUDA graph. Methods that have not been tested on a
            GPU do neither unless this is True.
        schedule: After the warm-up, FixMatch's cosine, or a straight line to zero.
        weak_pass: How the weak view is scored. "eval", with running batch-norm statistics;
            "batch", with those of this step's pass with gradients; "joint", inside that pass, as
            published; or "average", by the weight average. By default "joint" for a Wide ResNet
            of 28 layers or more, unless PabLO proposes, and otherwise "eval".
        encoder_budget: The default method takes a stronger encoder only if its estimated time for
            all rows is at most this many minutes; 10 by default. 0 keeps the default encoder.
    """

    encoder: nn.Module | str | None
    freeze: bool | None
    image_size: int | None
    optimizer: OptimizerName | None
    lr: float | None
    weight_decay: float | None
    layer_decay: float | None
    head_lr_factor: float | None
    warmup: float | None
    ema_decay: float | None
    margin_weight: float
    bam: bool
    mixed_precision: bool
    skip_rejected: bool
    compile_step: bool | None
    schedule: Schedule | None
    weak_pass: WeakPass | None
    encoder_budget: float | None


class ModuleOptions(SharedOptions, total=False):
    """:class:`SharedOptions`, for a method that has no default of its own for this one.

    Args:
        unlabeled_weight: The weight of the unlabeled loss; 1 by default.
    """

    unlabeled_weight: float


@dataclass(frozen=True, kw_only=True)
class Settings(Optimization):
    """What a run trains with, once every default is filled in. A resumed run keeps them."""

    ema_decay: float
    weak_pass: WeakPass


def check_options(options: ModuleOptions) -> None:
    """Refuse values that are out of range."""
    if (budget := options.get("encoder_budget")) is not None:
        require(budget >= 0, "encoder_budget", budget, "at least 0, in minutes")
    if (lr := options.get("lr")) is not None:
        require(lr > 0, "lr", lr, "above 0")
    if (decay := options.get("ema_decay")) is not None:
        require(0 <= decay < 1, "ema_decay", decay, "at least 0 and below 1")
    if (warmup := options.get("warmup")) is not None:
        require(0 <= warmup < 1, "warmup", warmup, "a share of the steps, below 1")
    if (side := options.get("image_size")) is not None:
        require(side >= 8, "image_size", side, "at least 8")


def default_ema_decay(steps: int) -> float:
    """The published 0.999 at 25,000 steps, and less for a shorter run."""
    return min(0.999, max(0.5, 1 - 25 / steps))


def with_options(defaults: Settings, options: ModuleOptions) -> Settings:
    """``defaults``, but for the options that were given."""
    values = asdict(defaults)
    for name, value in options.items():
        if name in values and value is not None:
            values[name] = value
    return Settings(**values)
