"""AdaMatch (Berthelot et al., 2022, arXiv:2106.04732)."""

import math
from typing import Unpack

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.core.batch import PseudoLabels
from ssl_lightning.core.options import ModuleOptions
from ssl_lightning.core.step import Step
from ssl_lightning.distributed import mean_over_ranks
from ssl_lightning.errors import require
from ssl_lightning.module import SSLModule
from ssl_lightning.selection.state import RunningMean

LABELED_VIEWS = ("labeled", "labeled_strong")


class AdaMatch(SSLModule):
    """Aligns the pool's predictions to the labeled rows', whose confidence sets the threshold.

    From Berthelot et al., 2022, arXiv:2106.04732, with its random logit interpolation.

    Args:
        relative_threshold: The share of the labeled rows' mean confidence that a pseudo-label
            needs, the paper's tau.
    """

    gradient_views = ("strong", "labeled_strong")
    compiles_by_default = False

    def __init__(self, relative_threshold: float = 0.9, **options: Unpack[ModuleOptions]) -> None:
        super().__init__(**options)
        require(relative_threshold >= 0, "relative_threshold", relative_threshold, "at least 0")
        self.relative_threshold = relative_threshold

    def build_state(self) -> None:
        uniform = torch.full((self.task.num_outputs,), 1 / self.task.num_outputs)
        self.labeled_probs = RunningMean(uniform, self.momentum)
        self.pool_probs = RunningMean(uniform, self.momentum)
        self.confidence = RunningMean(1.0, momentum=0.0)  # of the latest labeled batch

    def class_thresholds(self) -> Tensor:
        return self.relative_threshold * self.confidence.value.expand(self.task.num_outputs)

    def propose(self, step: Step) -> PseudoLabels:
        labeled = step["labeled"].probs
        pool = step["weak"].probs
        self.confidence(mean_over_ranks(labeled.amax(dim=1).mean()))
        wanted = self.labeled_probs(mean_over_ranks(labeled.mean(dim=0)))
        found = self.pool_probs(mean_over_ranks(pool.mean(dim=0)))
        aligned = F.normalize(pool * wanted / found.clamp(min=1e-12), p=1)
        is_kept = (aligned >= self.class_thresholds()).any(dim=1)
        return PseudoLabels(aligned, is_kept.float())

    def labeled_loss(self, step: Step) -> Tensor:
        if step.pseudo is None:
            return super().labeled_loss(step)
        # The same rows under the batch-norm statistics of both sets, and of the labeled one alone.
        with_pool = torch.cat([step[view].logits for view in LABELED_VIEWS])
        inputs = torch.cat([step.inputs(view) for view in LABELED_VIEWS])
        alone = step.forward(inputs, update_statistics=False).logits
        weak, strong = alone.lerp(with_pool, torch.rand_like(alone)).chunk(2)
        targets = step.batch.targets
        return (self.task.loss(weak, targets) + self.task.loss(strong, targets)).mean()

    def unlabeled_loss(self, step: Step, pseudo: PseudoLabels) -> Tensor:
        warm_up = (1 - (2 * math.pi * step.progress).clamp(max=math.pi).cos()) / 2  # the paper's mu
        return warm_up * super().unlabeled_loss(step, pseudo)
