"""Warnings, each with a next step, when training goes wrong."""

import logging
from typing import Any

from lightning.pytorch import Callback, Trainer

from ssl_lightning.core.batch import Batch
from ssl_lightning.core.step import StepOutputs
from ssl_lightning.core.trainer_options import is_logged
from ssl_lightning.errors import option
from ssl_lightning.module import SSLModule

MIN_PATIENCE = 10  # steps
MAX_PATIENCE = 1_000
COLLAPSED_SHARE = 0.97
MIN_ROWS = 8

log = logging.getLogger(__name__)


class Watchdog(Callback):
    """Looks at the logged batches for a lasting zero coverage, a collapse, and skipped steps.

    Attributes:
        warnings: The message for each symptom that lasts.
    """

    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}
        self.last_healthy = {"coverage": 0, "collapse": 0}

    def on_train_batch_end(
        self,
        trainer: Trainer,
        pl_module: SSLModule,
        outputs: StepOutputs,
        batch: Batch,
        batch_idx: int,
    ) -> None:
        if not (trainer.is_global_zero and is_logged(trainer, batch)):
            return
        self._check_skipped_steps(pl_module)
        self._check_coverage(pl_module)
        if pl_module.spec.classes is not None and "step" in outputs:
            self._check_collapse(pl_module, outputs, pl_module.spec.classes)

    def _check_skipped_steps(self, module: SSLModule) -> None:
        if module.skipped_steps > 0:
            self._warn(
                "not_finite",
                f"The loss or its gradient was not finite at step {int(module.last_skipped_step)}; "
                f"{int(module.skipped_steps)} such steps were skipped, and left the weights alone. "
                f"If this goes on, lower {option('model.lr')} or pass "
                f"{option('trainer.precision', 32)}.",
            )

    def _check_coverage(self, module: SSLModule) -> None:
        coverage = float(module.trainer.callback_metrics.get("coverage", 1))
        if self._lasts(module, "coverage", coverage == 0):
            self._warn(
                "coverage",
                f"No pseudo-label has been accepted since step {self.last_healthy['coverage']}, so "
                f"the unlabeled rows are not being used. {_way_to_accept_more(module)}",
            )

    def _check_collapse(self, module: SSLModule, outputs: StepOutputs, classes: list[str]) -> None:
        predicted = outputs["step"]["labeled"].logits.argmax(dim=1)
        pseudo = outputs["pseudo"]
        if pseudo and module.has_pseudo_labels and (pseudo.weight > 0).sum() >= MIN_ROWS:
            predicted = pseudo.labels[pseudo.weight > 0]
        count, commonest = predicted.bincount().max(dim=0)
        is_collapsed = bool(count >= COLLAPSED_SHARE * max(len(predicted), MIN_ROWS))
        if self._lasts(module, "collapse", is_collapsed):
            self._warn(
                "collapse",
                f"Predictions have collapsed to the one class {classes[commonest]!r} since step "
                f"{self.last_healthy['collapse']}. Label more rows of the other classes, lower "
                f"{option('model.unlabeled_weight')} or {option('model.lr')}, and compare with "
                f"{option('model', 'Supervised')}.",
            )

    def _lasts(self, module: SSLModule, symptom: str, is_present: bool) -> bool:
        if not is_present:
            self.last_healthy[symptom] = module.global_step
            self.warnings.pop(symptom, None)  # the report shows only what lasted to the end
        patience = min(MAX_PATIENCE, max(MIN_PATIENCE, module.steps / 2))
        return module.global_step - self.last_healthy[symptom] >= patience

    def _warn(self, symptom: str, message: str) -> None:
        if symptom not in self.warnings:
            log.warning("Warning: %s", message)
        self.warnings[symptom] = message

    def state_dict(self) -> dict[str, Any]:
        return {"warnings": self.warnings, "last_healthy": self.last_healthy}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


def _way_to_accept_more(module: SSLModule) -> str:
    if module.plugins.proposer is not None:  # which the method's threshold has no say in
        return "Label more rows or, with PabLO, raise its max_error or its min_coverage."
    if hasattr(module, "threshold"):
        adaptive = option("model", "FreeMatch")
        return f"Lower {option('model.threshold')}, train longer, or use {adaptive}."
    return "Label more rows, or train longer."
