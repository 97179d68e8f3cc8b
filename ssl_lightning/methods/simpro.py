"""SimPro (Du et al., 2024, arXiv:2402.13505)."""

from typing import Unpack

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.core.batch import PseudoLabels, one_hot
from ssl_lightning.core.options import ModuleOptions
from ssl_lightning.core.step import Step
from ssl_lightning.distributed import gather, mean_over_ranks
from ssl_lightning.errors import require
from ssl_lightning.methods.fixmatch import FixMatch
from ssl_lightning.selection.state import RunningMean


class SimPro(FixMatch):
    """For long tails: estimates the pool's class shares by EM, and trains a balanced classifier.

    From Du et al., 2024, arXiv:2402.13505. The logits stand for ``log P(x | y)``. Pseudo-labels add
    the log of the pool's shares to them, and the losses add that of the shares in training.

    Args:
        threshold: The confidence that a pseudo-label needs.
        adjustment: The factor on those logs, the paper's tau. Its authors use 2 on CIFAR-10.
    """

    ignores_rejected_rows = True
    compiles_by_default = False
    label_counts: Tensor  # (C,), in all labeled batches so far, however those are sampled

    def __init__(
        self, threshold: float = 0.95, adjustment: float = 1.0, **options: Unpack[ModuleOptions]
    ) -> None:
        super().__init__(threshold, **options)
        require(adjustment >= 0, "adjustment", adjustment, "at least 0")
        self.adjustment = adjustment

    def build_state(self) -> None:
        classes = self.task.num_outputs
        momentum = self.momentum ** (1 / 3)  # a memory of an eighth of the run, as the authors have
        self.register_buffer("label_counts", torch.ones(classes))
        self.pool_shares = RunningMean(torch.full((classes,), 1 / classes), momentum)  # pi_u
        self.accepted = RunningMean(torch.zeros(classes), momentum)  # as shares of a batch

    def propose(self, step: Step) -> PseudoLabels:
        posterior = self._adjusted(step["weak"].logits, self.pool_shares.value).softmax(dim=1)
        return PseudoLabels(posterior, (posterior.amax(dim=1) >= self.threshold).float())

    def labeled_loss(self, step: Step) -> Tensor:
        self.label_counts += gather(one_hot(step.batch.targets, len(self.label_counts))).sum(dim=0)
        logits = self._adjusted(step["labeled"].logits, self._training_shares())
        return self.task.loss(logits, step.batch.targets).mean()

    def unlabeled_loss(self, step: Step, pseudo: PseudoLabels) -> Tensor:
        logits = self._adjusted(step["strong"].logits, self._training_shares())
        return (pseudo.weight * self.task.loss(logits, pseudo.target)).mean()

    def update_state(self, step: Step, pseudo: PseudoLabels) -> None:
        self.pool_shares(mean_over_ranks(pseudo.target.mean(dim=0)))
        self.accepted(mean_over_ranks((pseudo.weight[:, None] * pseudo.target).mean(dim=0)))

    def _training_shares(self) -> Tensor:
        """The paper's phi: the weight that each class has in the two losses together."""
        labeled = F.normalize(self.label_counts, p=1, dim=0)
        return labeled + self.unlabeled_weight * self.accepted.value

    def _adjusted(self, logits: Tensor, shares: Tensor) -> Tensor:
        """A softmax ignores the scale of ``shares``, so they need not sum to 1."""
        return logits + self.adjustment * shares.clamp(min=1e-12).log()
