"""Training again on cached features, for cross-validation and the baseline."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.plugins.environments import LightningEnvironment

from ssl_lightning.callbacks import Plugin
from ssl_lightning.callbacks.checkpoints import val_score
from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.methods import Supervised
from ssl_lightning.module import SSLModule
from ssl_lightning.runtime import caller
from ssl_lightning.runtime.arguments import arguments_of

# What the labels-only baseline takes over from the run's method.
_BASELINE_OPTIONS = (
    "optimizer",
    "lr",
    "weight_decay",
    "head_lr_factor",
    "warmup",
    "schedule",
    "ema_decay",
    "mixed_precision",
)
# What a side run takes over from the run's Trainer.
_TRAINER_OPTIONS = (
    "min_steps",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "limit_val_batches",
    "val_check_interval",
    "log_every_n_steps",
)

Part = TypeVar("Part", SSLModule, Plugin)


@dataclass(frozen=True)
class SideRuns:
    """A run's method and rules from before it trained, for training it again on other splits.

    Attributes:
        model: The untrained method.
        plugins: Its plug-ins, likewise.
        trainer_options: The main Trainer's, where they bear on what is learned.
        stoppers: The main Trainer's early stopping.
        verbose: Whether progress is shown.
    """

    model: SSLModule
    plugins: list[Plugin]
    trainer_options: dict[str, Any]
    stoppers: list[EarlyStopping]
    verbose: bool

    @classmethod
    def like(
        cls, model: SSLModule, callbacks: Sequence[Callback], trainer: Trainer, verbose: bool
    ) -> Self:
        """Call this before ``trainer`` fits ``model``."""
        plugins = [callback for callback in callbacks if isinstance(callback, Plugin)]
        return cls(
            model=_untrained(model, is_used=model.is_built),
            plugins=[_untrained(plugin, is_used=hasattr(plugin, "module")) for plugin in plugins],
            trainer_options={name: getattr(trainer, name, None) for name in _TRAINER_OPTIONS},
            stoppers=[_restarted(stopper) for stopper in trainer.early_stopping_callbacks],
            verbose=verbose,
        )

    def labels_only(self) -> Self:
        """The same, for ``Supervised`` under this method's optimiser."""
        options: dict[str, Any] = dict(self.model.options)
        baseline = Supervised(**{name: options[name] for name in _BASELINE_OPTIONS})
        return replace(self, model=baseline, plugins=[])

    def train(self, main: SSLModule, data: SSLDataModule) -> SSLModule:
        """A new model on the frozen encoder of ``main``, at its best validation on ``data``."""
        model, plugins, stoppers = copy.deepcopy((self.model, self.plugins, self.stoppers))
        model.encoder_source.share(main.pipeline)
        options = dict(self.trainer_options)
        if not stoppers:  # nothing reads what is logged, and logging is slow
            options["log_every_n_steps"] = main.steps
        trainer = Trainer(
            accelerator=main.device.type,
            devices=1,
            max_steps=main.steps,
            callbacks=[*plugins, *stoppers, _KeepBest()],
            plugins=[LightningEnvironment()],
            num_sanity_val_steps=0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
        with caller.seeded(main.seed):
            trainer.fit(model, data)
        return model.to(main.device)


def _untrained(part: Part, is_used: bool) -> Part:
    if is_used:
        return type(part)(**copy.deepcopy(arguments_of(part)))
    return copy.deepcopy(part)


def _restarted(stopper: EarlyStopping) -> EarlyStopping:
    other = copy.copy(stopper)
    worst = torch.tensor(math.inf if stopper.mode == "min" else -math.inf)
    other.load_state_dict(
        {"wait_count": 0, "stopped_epoch": 0, "best_score": worst, "patience": stopper.patience}
    )
    other.strict = False  # the baseline does not log all that a method does
    other.verbose = False
    return other


class _KeepBest(Callback):
    """What best.ckpt is to the main run, in memory."""

    def __init__(self) -> None:
        self._score = -math.inf
        self._weights: dict[str, Any] | None = None

    def on_validation_end(self, trainer: Trainer, pl_module: SSLModule) -> None:
        score = val_score(trainer, pl_module)
        if score >= self._score:
            self._score = score
            self._weights = copy.deepcopy(pl_module.state_dict())

    def on_fit_end(self, trainer: Trainer, pl_module: SSLModule) -> None:
        if self._weights is not None:
            pl_module.load_state_dict(self._weights)
