"""PabLO (Vishwakarma et al., "Improving Semi-Supervised Learning with Pseudolabeling Optimization")."""

from typing import Any, Literal

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from ssl_lightning import distributed, hardware
from ssl_lightning.batch import NO_LABEL, Batch, PseudoLabels
from ssl_lightning.callbacks.plugin import Plugin, buffers
from ssl_lightning.errors import UsageError, require
from ssl_lightning.module import SSLModule
from ssl_lightning.selection.confidence import CONFIDENCE_FUNCTIONS
from ssl_lightning.selection.state import PoolTable, class_counts
from ssl_lightning.selection.thresholds import MIN_ROWS, coverage_thresholds, estimate_thresholds
from ssl_lightning.step import Step

ROWS_PER_CLASSWISE_THRESHOLD = 100  # with fewer th rows a class, class-wise thresholds miss max_error
MIN_COVERAGE_FROM_SCRATCH = 0.7  # a new network has no rows within max_error, and without any it never improves


class PabLO(Plugin):
    """Pseudo-labels the pool with a confidence function fitted on ``cal`` and thresholds from ``th``.

    Args:
        max_error: The error allowed among accepted pseudo-labels, the paper's epsilon.
        every: Steps between refits, the paper's F: 100, or a tenth of a shorter run on cached features.
        confidence: "paper" gives the paper's g and class-wise rule; "softmax" estimates thresholds alone.
        classwise: A threshold for each class, or one for all. By default, class-wise from 100 th rows a class.
        accumulate: A rejected row keeps its old label. This makes each refit score the whole pool.
        c1: The safety factor in the threshold rule: 0.15, or its authors' 0.25 with the paper's g.
        max_epochs: The cap on the paper's ``step / 25`` epochs for its g.
        min_coverage: Accept at least this share, times the accuracy on th, even beyond ``max_error``.
            By default 0.7 for an encoder that starts from scratch with the "corrected" g, and otherwise 0.
    """

    def __init__(
        self,
        max_error: float = 0.05,
        every: int | None = None,
        confidence: Literal["corrected", "paper", "softmax"] = "corrected",
        classwise: bool | None = None,
        accumulate: bool = False,
        c1: float | None = None,
        max_epochs: int = 100,
        min_coverage: float | None = None,
    ) -> None:
        super().__init__()
        require(0 < max_error < 1, "max_error", max_error, "between 0 and 1, such as 0.05")
        require(every is None or every > 0, "every", every, "at least 1")
        require(confidence in CONFIDENCE_FUNCTIONS, "confidence", confidence, f"one of {[*CONFIDENCE_FUNCTIONS]}")
        require(min_coverage is None or 0 <= min_coverage <= 1, "min_coverage", min_coverage, "from 0 to 1")
        self.max_error, self.every, self.confidence, self.classwise = max_error, every, confidence, classwise
        self.accumulate, self.max_epochs, self.min_coverage = accumulate, max_epochs, min_coverage
        self.c1 = (0.25 if confidence == "paper" else 0.15) if c1 is None else c1

    def attach(self, module: SSLModule) -> None:
        module.require_pseudo_labels("PabLO")
        module.proposer, module.needs_held_out = self, True

    def build(self, module: SSLModule) -> dict[str, Any]:
        cal, th = (len(module.data.splits[name]) for name in ("cal", "th"))
        if module.spec.pool_size and (th <= MIN_ROWS or (not cal and self.confidence != "softmax")):
            raise UsageError(
                f"PabLO needs cal rows and more than {MIN_ROWS} th rows, but has {cal} and {th}. "
                "Raise --data.num_cal and --data.num_th, or leave PabLO out."
            )
        self.interval = self.every or (min(100, max(1, module.steps // 10)) if module.freeze_encoder else 100)
        from_scratch = not (module.freeze_encoder or module.backbone.pretrained)
        usual_floor = MIN_COVERAGE_FROM_SCRATCH if from_scratch and self.confidence == "corrected" else 0.0
        floor = torch.tensor(usual_floor if self.min_coverage is None else self.min_coverage, dtype=torch.float32)
        self.g = self._new_g(module)
        self.table = PoolTable(module.spec.pool_size)
        thresholds = torch.full((module.task.num_outputs,), torch.inf)
        self.fitted: Any = buffers(thresholds=thresholds, floor=floor, th_error=torch.tensor(torch.nan))
        return {"g": self.g, "table": self.table, "fitted": self.fitted.to(module.device)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # A run from 0.1.0 has no floor, and goes on without one.
        super().load_state_dict(state_dict | {"fitted": {"floor": torch.zeros(())} | state_dict["fitted"]})

    def _new_g(self, module: SSLModule) -> Any:
        return CONFIDENCE_FUNCTIONS[self.confidence](module.num_features, module.task.num_outputs).to(module.device)

    def class_thresholds(self) -> Tensor:
        return self.fitted.thresholds

    def propose(self, step: Step) -> PseudoLabels:
        labels = self.table(step.batch.rows)
        return PseudoLabels(labels.clamp(min=0), (labels != NO_LABEL).float())

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Batch, batch_idx: int) -> None:
        batches = self.interval * trainer.accumulate_grad_batches
        if batch.number and batch.number % batches == 0 and len(batch.rows):
            hardware.reseed(pl_module.device, pl_module.data.seed, batch.number, pl_module.global_rank, 1)
            self.refit(pl_module)
            left = pl_module.steps * trainer.accumulate_grad_batches - batch.number
            # Without accumulation, only the rows drawn before the next refit are ever read.
            upcoming = pl_module.data.pool_rows(batch.number, min(batches, left)).unique()
            self.label_pool(pl_module, torch.arange(pl_module.spec.pool_size) if self.accumulate else upcoming)
        if pl_module.logs_this_batch(batch):
            pl_module.log("th_error", self.fitted.th_error, batch_size=1)

    @torch.no_grad()
    def refit(self, module: SSLModule) -> None:
        """Steps 1 and 2 of the paper: a fresh ``g`` on cal, then thresholds on th."""
        data, classes = module.data, module.task.num_outputs
        cal, th = data.splits["cal"], data.splits["th"]
        self.g.load_state_dict(self._new_g(module).state_dict())
        if self.confidence != "softmax":
            epochs = max(1, min(module.global_step // 25, self.max_epochs))
            self.g.fit(module.infer(data, cal), data.targets[cal].to(module.device), epochs)
            distributed.copy_from_first_rank(self.g.state_dict().values())
        labels, scores = self.g(module.infer(data, th))
        true = data.targets[th].to(module.device)
        enough_rows = self.confidence == "paper" or len(th) >= ROWS_PER_CLASSWISE_THRESHOLD * classes
        classwise = enough_rows if self.classwise is None else self.classwise
        thresholds = estimate_thresholds(scores, labels, true, classes, self.max_error, self.c1, classwise)
        if floor := float(self.fitted.floor):
            thresholds = thresholds.minimum(coverage_thresholds(scores, labels, true, classes, floor))
        distributed.copy_from_first_rank([thresholds])
        accepted = scores >= thresholds[labels]
        self.fitted.thresholds, self.fitted.th_error = (
            thresholds,
            (accepted & (labels != true)).sum() / accepted.sum(),
        )

    @torch.no_grad()
    def label_pool(self, module: SSLModule, positions: Tensor) -> None:
        """Step 3: write the labels of these pool rows' weak views into the table."""
        data, classes = module.data, module.task.num_outputs
        totals = torch.zeros(2, classes, device=module.device)

        def label(inputs: Tensor) -> Tensor:
            outputs = module.look(data.views.weak(inputs))
            totals.add_(torch.stack([outputs.probs.sum(dim=0), class_counts(outputs.logits.argmax(dim=1), classes)]))
            labels, scores = self.g(outputs)
            return torch.where(scores >= self.fitted.thresholds[labels], labels, NO_LABEL)

        labels = module.map_rows(data, data.splits["unlabeled"][positions], label)
        self.table.write(positions.to(module.device), labels, self.accumulate)
        totals = distributed.mean_over_ranks(totals)
        if totals.isfinite().all():
            module.observe_pool(*totals / totals[1].sum())
