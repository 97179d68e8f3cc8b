"""PabLO: Improving Semi-Supervised Learning with Pseudolabeling Optimization.

The paper is by Vishwakarma et al.
"""

from typing import Literal

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from ssl_lightning import distributed
from ssl_lightning.callbacks.pablo_departures import departures
from ssl_lightning.callbacks.pablo_reuse import LabelReuse
from ssl_lightning.callbacks.plugin import Buffers, Plugin, Stateful
from ssl_lightning.callbacks.teachers import CrossFittedTeacher, NetworkTeacher
from ssl_lightning.core.batch import NO_LABEL, Batch, Outputs, PseudoLabels
from ssl_lightning.core.lifecycle import data_source
from ssl_lightning.core.sampling import Sampling
from ssl_lightning.core.step import Step
from ssl_lightning.core.trainer_options import is_logged
from ssl_lightning.errors import UsageError, option, require
from ssl_lightning.module import SSLModule
from ssl_lightning.runtime.seeds import StepStream, reseed
from ssl_lightning.selection.confidence import (
    CONFIDENCE_FUNCTIONS,
    OwnConfidence,
    SoftmaxConfidence,
)
from ssl_lightning.selection.state import PoolTable, class_counts
from ssl_lightning.selection.thresholds import (
    AUTHORS_C1,
    MIN_ROWS,
    Scored,
    coverage_thresholds,
    estimate_thresholds,
)

ROWS_PER_CLASSWISE_THRESHOLD = 100  # with fewer th rows a class, such thresholds miss max_error
MIN_COVERAGE_FROM_SCRATCH = 0.7  # a new network has no rows within max_error, and so would stall
AUTHORS_INTERVAL = 100
AUTHORS_STEPS_PER_EPOCH = 25  # g gets one more epoch for each
DEFAULT_C1 = 0.15
MIN_REFITS = 10


class PabLO(Plugin):
    """Pseudo-labels the pool with a confidence function ``g`` and thresholds ``t``.

    Every ``F`` steps it fits ``g`` on cal, estimates ``t`` on th, and labels the pool into a table,
    which batches then read. docs/pablo.md has the formulas.

    Args:
        max_error: The error allowed among accepted pseudo-labels, the paper's epsilon.
        every: Steps between refits, the paper's F. By default 100, or a tenth of a short run.
        confidence: "paper" gives the paper's g and class-wise rule; "softmax" estimates thresholds
            alone. Your own module maps ``(B, C + D)`` logits and features to ``(B,)`` log-odds of
            being right, or to ``(B, C)`` logits.
        classwise: A threshold for each class, or one for all. By default, class-wise from 100 th
            rows a class.
        accumulate: A rejected row keeps its old label. This makes each refit score the whole pool.
        c1: The safety factor in the threshold rule: 0.15, or its authors' 0.25 with the paper's g.
        max_epochs: The epochs of your own g, and the cap on the paper's ``step / 25`` epochs.
        min_coverage: Accept at least this share, times the accuracy on th, even beyond
            ``max_error``. By default 0.7 for an encoder that starts from scratch with the
            "corrected" g, and otherwise 0.
        reuse_labels: Let the model learn from cal and th too. By default on own data, and not on a
            benchmark's.
        reuse_after: The share of the steps for which an encoder in training is kept from the
            labels that it reuses.

    Example:
        >>> trainer = Trainer(max_steps=25_000, callbacks=[PabLO(max_error=0.02)])
    """

    reads_weak_view = False
    teacher: NetworkTeacher | CrossFittedTeacher

    def __init__(
        self,
        max_error: float = 0.05,
        every: int | None = None,
        confidence: Literal["corrected", "paper", "softmax"] | nn.Module = "corrected",
        classwise: bool | None = None,
        accumulate: bool = False,
        c1: float | None = None,
        max_epochs: int = 100,
        min_coverage: float | None = None,
        reuse_labels: bool | None = None,
        reuse_after: float = 0.5,
    ) -> None:
        super().__init__()
        names = [*CONFIDENCE_FUNCTIONS]
        is_known = isinstance(confidence, nn.Module) or confidence in names
        require(is_known, "confidence", confidence, f"one of {names}, or an instance of nn.Module")
        require(0 < max_error < 1, "max_error", max_error, "between 0 and 1, such as 0.05")
        require(every is None or every > 0, "every", every, "at least 1")
        require(0 <= (min_coverage or 0) <= 1, "min_coverage", min_coverage, "from 0 to 1")
        require(0 < reuse_after < 1, "reuse_after", reuse_after, "a share of the steps, like 0.5")
        self.max_error = max_error
        self.every = every
        self.confidence = confidence
        self.classwise = classwise
        self.accumulate = accumulate
        default_c1 = AUTHORS_C1 if confidence == "paper" else DEFAULT_C1
        self.c1 = default_c1 if c1 is None else c1
        self.max_epochs = max_epochs
        self.min_coverage = min_coverage
        self.reuse_labels = reuse_labels
        self.reuse_after = reuse_after
        # What the settings come to. The model and the data decide those that were left open.
        self.reuses = bool(reuse_labels)
        self.cross_fits = False
        self.is_classwise = classwise is not False
        self.floor = min_coverage or 0.0
        self.reuse: LabelReuse | None = None

    # The paper's three steps.

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: SSLModule, batch: Batch, batch_idx: int
    ) -> None:
        batches_between = self.interval * trainer.accumulate_grad_batches
        is_due = batch.number > 0 and batch.number % batches_between == 0
        is_last_chance = self.reuse is not None and self.reuse.is_due(batch.number)
        if len(batch.rows) and (is_due or is_last_chance):
            keys = pl_module.seed, batch.number, pl_module.global_rank, StepStream.PABLO
            reseed(pl_module.device, *keys)
            self.refit(pl_module)
            self.label_pool(pl_module, self._positions_to_label(batch.number, batches_between))
            if self.reuse is not None and is_last_chance:
                self.reuse.fold_in()
        if is_logged(trainer, batch):
            pl_module.log("th_error", self.fitted.th_error, batch_size=1)

    @torch.no_grad()
    def refit(self, module: SSLModule) -> None:
        """Steps 1 and 2 of the paper: a fresh ``g`` on cal, then thresholds on th."""
        self.teacher.update()
        if self._has_folded_in:
            return
        if self.fits_g:
            self._fit_g(module)
        classes = module.task.num_outputs
        outputs, true = self.teacher.unseen("th")
        predicted, scores = self.g(outputs)
        self._th = Scored(scores, predicted, true)
        thresholds = estimate_thresholds(
            *self._th, classes, self.max_error, self.c1, self.is_classwise, self.reuses
        )
        if self.floor and not self.reuses:
            thresholds = thresholds.minimum(coverage_thresholds(*self._th, classes, self.floor))
        self._set_thresholds(thresholds)

    @torch.no_grad()
    def label_pool(self, module: SSLModule, positions: Tensor) -> None:
        """Step 3: write the labels of the weak views at these pool positions into the table."""
        classes = module.task.num_outputs
        totals = torch.zeros(2, classes, device=module.device)  # of the softmax and of the labels
        # A g that can no longer be refitted would fall behind the features.
        g = SoftmaxConfidence(module.num_features, classes) if self._has_folded_in else self.g

        def score(outputs: Outputs) -> Tensor:
            labels, scores = g(outputs)
            totals.add_(torch.stack([outputs.probs.sum(dim=0), class_counts(labels, classes)]))
            return torch.stack([labels, scores], dim=1)

        labels, scores = self.teacher.map_pool(positions, score).unbind(dim=1)
        labels = labels.long()
        if self.reuse is not None:
            self._follow_the_pool(self.reuse, scores, labels)
        accepted = torch.where(scores >= self.fitted.thresholds[labels], labels, NO_LABEL)
        self.table.write(positions.to(module.device), accepted, self.accumulate)
        totals = distributed.mean_over_ranks(totals)
        if totals.isfinite().all():
            module.observe_pool(*totals / totals[1].sum())

    def propose(self, step: Step) -> PseudoLabels:
        """The batch's entries in the table."""
        labels = self.table(step.batch.rows)
        return PseudoLabels(labels.clamp(min=0), (labels != NO_LABEL).float())

    def class_thresholds(self) -> Tensor:
        """The paper's ``(C,)`` thresholds ``t``, on the scores of ``g``."""
        return self.fitted.thresholds

    def _fit_g(self, module: SSLModule) -> None:
        epochs = self.max_epochs
        if not isinstance(self.g, OwnConfidence):  # which goes back to its first weights by itself
            self.g.load_state_dict(self._new_g(module).state_dict())
            epochs = min(module.global_step // AUTHORS_STEPS_PER_EPOCH, epochs)
        self.g.fit(*self.teacher.unseen("cal"), max(1, epochs))
        distributed.copy_from_first_rank([*self.g.parameters(), *self.g.buffers()])

    def _follow_the_pool(self, reuse: LabelReuse, scores: Tensor, labels: Tensor) -> None:
        within_error = self.fitted.thresholds
        if not reuse.has_folded_in:
            reuse.measure(self._th, labels, scores >= within_error[labels])
        self._set_thresholds(reuse.thresholds(scores, labels, within_error, self.floor))

    def _set_thresholds(self, thresholds: Tensor) -> None:
        distributed.copy_from_first_rank([thresholds])
        self.fitted.thresholds.copy_(thresholds)
        if self._has_folded_in:
            self.fitted.th_error.fill_(torch.nan)
            return
        scores, predicted, true = self._th
        accepted = scores >= thresholds[predicted]
        self.fitted.th_error.copy_((accepted & (predicted != true)).sum() / accepted.sum())

    def _positions_to_label(self, number: int, batches_between: int) -> Tensor:
        """Without accumulation, only the rows drawn before the next refit are ever read."""
        if self.accumulate:
            return self.teacher.positions
        module = self.module
        until_refit = batches_between - number % batches_between
        until_end = module.steps * module.trainer.accumulate_grad_batches - number
        return module.batches.pool_positions(number, min(until_refit, until_end)).unique()

    def sampling(self) -> Sampling:
        """The whole pool and the labeled split, unless labels are reused."""
        if self.reuse is None:
            return Sampling()
        return self.reuse.sampling(self.teacher.positions, spares_cal=self.fits_g)

    @property
    def fits_g(self) -> bool:
        """A model that learns from cal itself leaves the "corrected" g nothing to correct."""
        if self.confidence == "corrected":
            return not self.reuses
        return self.confidence != "softmax"

    @property
    def _has_folded_in(self) -> bool:
        """Whether batches hold th rows by now, so that no label is left to measure the error."""
        return self.reuse is not None and self.reuse.has_folded_in

    # Setting up.

    def attach(self, module: SSLModule) -> None:
        module.require_pseudo_labels("PabLO")
        by_default = data_source(module.trainer).reuse_labels_by_default
        self.reuses = by_default if self.reuse_labels is None else self.reuse_labels
        module.plugins.set_proposer(self)
        module.plugins.request_held_out(reuse=self.reuses)

    def build(self, module: SSLModule) -> dict[str, Stateful]:
        self._reuse_as_the_run_began(module)
        classes = module.task.num_outputs
        self.cross_fits = self.reuses and module.pipeline.is_frozen
        if self.cross_fits:
            self.teacher = CrossFittedTeacher(module, spares_cal=self.fits_g)
        else:
            self.teacher = NetworkTeacher(module, averaged=self.reuses)
        self._check_sizes(module)
        self.is_classwise = bool(self.classwise)
        if self.classwise is None:
            has_enough_rows = self.teacher.th_size >= ROWS_PER_CLASSWISE_THRESHOLD * classes
            self.is_classwise = has_enough_rows or self.confidence == "paper"
        self.interval = self.every or self._default_interval(module)
        self.g = self._new_g(module)
        self.table = PoolTable(module.spec.pool_size)
        self.fitted = Buffers(
            thresholds=torch.full((classes,), torch.inf),
            th_error=torch.tensor(torch.nan),
            floor=torch.tensor(self._default_floor(module)),  # so that a run keeps its default
        ).to(module.device)
        state: dict[str, Stateful] = {"g": self.g, "table": self.table, "fitted": self.fitted}
        self.reuse = LabelReuse(module) if self.reuses else None
        if self.reuse is not None:
            state["measured"] = self.reuse.measured
        if isinstance(self.teacher, CrossFittedTeacher):
            state["heads"] = self.teacher.heads
        return state

    def on_fit_start(self, trainer: Trainer, pl_module: SSLModule) -> None:
        super().on_fit_start(trainer, pl_module)
        floor = self.fitted.floor if self.min_coverage is None else torch.tensor(self.min_coverage)
        self.floor = float(floor)
        if self.reuse is not None:
            self.reuse.schedule(self.reuse_after)

    def _reuse_as_the_run_began(self, module: SSLModule) -> None:
        began = module.record.reuses_held_out
        if self.reuse_labels not in (None, began):
            raise UsageError(
                f"The model was trained with reuse_labels={began}. Pass that, or start a new run."
            )
        self.reuses = began

    def _check_sizes(self, module: SSLModule) -> None:
        cal = len(module.data.splits["cal"])
        th = self.teacher.th_size
        if module.spec.pool_size and (th <= MIN_ROWS or (self.fits_g and not cal)):
            raise UsageError(
                f"PabLO needs cal rows and more than {MIN_ROWS} th rows, but has {cal} and {th}. "
                f"Raise {option('data.num_cal')} and {option('data.num_th')}, or leave PabLO out."
            )

    def _default_interval(self, module: SSLModule) -> int:
        tenth = max(1, module.steps // MIN_REFITS)
        if self.cross_fits:  # the heads do not follow the model, so more rounds only cost time
            return tenth
        if module.pipeline.is_frozen or self.reuses:
            return min(AUTHORS_INTERVAL, tenth)
        return AUTHORS_INTERVAL

    def _default_floor(self, module: SSLModule) -> float:
        from_scratch = not (module.pipeline.is_frozen or module.backbone.pretrained)
        return MIN_COVERAGE_FROM_SCRATCH if from_scratch and self.confidence == "corrected" else 0.0

    def _new_g(self, module: SSLModule) -> SoftmaxConfidence:
        sizes = module.num_features, module.task.num_outputs
        if isinstance(self.confidence, nn.Module):
            return OwnConfidence(*sizes, self.confidence).to(module.device)
        name = self.confidence if self.fits_g else "softmax"
        return CONFIDENCE_FUNCTIONS[name](*sizes).to(module.device)

    # What the report says.

    def decided_options(self) -> dict[str, object]:
        return {
            "every": self.interval,
            "classwise": self.is_classwise,
            "c1": self.c1,
            "min_coverage": round(self.floor, 6),  # it has been through float32
            "reuse_labels": self.reuses,
        }

    def departures(self) -> list[str]:
        """How this differs from the paper, and last how to get the paper's form.

        Settings that were left to the model and the data count from the start of training.
        """
        return departures(self)
