"""last.ckpt and best.ckpt."""

import shutil
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from ssl_lightning.batch import Batch
from ssl_lightning.callbacks.preemption import Preemption
from ssl_lightning.files import atomic

VALIDATIONS = 10


class RunCheckpoints(Callback):
    """Saves after each validation, on a timer, on a stop signal and at the end. List it last.

    Args:
        folder: Where the checkpoints go.
        every_seconds: The longest stretch of training that a crash can lose.
    """

    def __init__(self, folder: str | Path, every_seconds: float = 600) -> None:
        self.last, self.best = Path(folder) / "last.ckpt", Path(folder) / "best.ckpt"
        self.every_seconds = every_seconds
        self.best_score: float | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        if isinstance(trainer.val_check_interval, float):  # a share of an epoch, and there are none
            steps = pl_module.steps * trainer.val_check_interval
            steps = max(100, steps / VALIDATIONS) if trainer.val_check_interval == 1 else steps
            trainer.val_check_interval = max(1, min(int(steps), pl_module.steps)) * trainer.accumulate_grad_batches
        self._validates = bool(len(pl_module.data.splits["val"]) and trainer.limit_val_batches)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._preemption = Preemption(trainer, self.every_seconds)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, batch_idx: int) -> None:
        batches = batch.number + 1
        self._at_boundary = batches % trainer.accumulate_grad_batches == 0
        if not self._at_boundary:
            return
        wanted = self._preemption.wants_checkpoint() or trainer.should_stop
        # A resumed run would skip this step's validation, so the checkpoint waits for it.
        validates_next = trainer.should_stop or batches % (trainer.val_check_batch or batches + 1) == 0
        if wanted and not (self._validates and validates_next):
            self._save_last(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:
            return
        score = float(trainer.callback_metrics[f"val_{pl_module.task.monitor}"])
        score = score if pl_module.task.higher_is_better else -score
        if self.best_score is None or score >= self.best_score:
            self.best_score = score
            trainer.save_checkpoint(self.best)
        if self._at_boundary:
            self._save_last(trainer)

    def _save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.last)
        self._preemption.saved_at = time.monotonic()
        self._preemption.exit_if_asked()

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero and (self.best_score is None or not self.best.exists()) and self.last.exists():
            with atomic(self.best) as partial:
                shutil.copyfile(self.last, partial)

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score = state_dict["best_score"]
