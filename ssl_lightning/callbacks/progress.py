"""One progress bar over the whole run."""

import math
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar

from ssl_lightning.core.batch import Batch
from ssl_lightning.core.trainer_options import is_logged
from ssl_lightning.runtime.progress import progress_bar

SHOWN = ("loss", "train_accuracy", "coverage", "pseudo_label_accuracy", "val_accuracy", "val_mae")


class StepProgressBar(ProgressBar):
    """Shows the steps done, the time left, coverage and accuracy."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True

    def enable(self) -> None:
        """Show the bar from the next ``fit`` on."""
        self.enabled = True

    def disable(self) -> None:
        """Hide it, as Lightning asks of every rank but the first."""
        self.enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        span = {"total": pl_module.steps, "initial": trainer.global_step}
        is_shown = self.enabled and pl_module.learns_by_steps
        self.bar = progress_bar("Training", "steps", disable=not is_shown, **span)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        if self.enabled:
            if is_logged(trainer, batch):
                self._show_metrics(trainer)
            self.bar.update(trainer.global_step - self.bar.n)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._show_metrics(trainer)

    def _show_metrics(self, trainer: Trainer) -> None:
        values = {name: float(trainer.callback_metrics.get(name, math.nan)) for name in SHOWN}
        shown = {name: f"{value:.3f}" for name, value in values.items() if not math.isnan(value)}
        self.bar.set_postfix(shown, refresh=False)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        if hasattr(self, "bar"):  # left open, it would be drawn once more below the error
            self.bar.close()
