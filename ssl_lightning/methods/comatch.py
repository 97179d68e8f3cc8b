"""CoMatch (Li et al., 2021, arXiv:2011.11183)."""

from typing import Unpack

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_lightning.core.batch import PseudoLabels, one_hot
from ssl_lightning.core.options import ModuleOptions
from ssl_lightning.core.step import Step
from ssl_lightning.distributed import gather, gather_with_gradients, mean_over_ranks
from ssl_lightning.errors import require
from ssl_lightning.methods.fixmatch import FixMatch
from ssl_lightning.selection.state import Queue, RunningMean

EMBEDDING_WIDTH = 64
BANK_ROWS = 2560
TEMPERATURE = 0.2
BANK_SHARE = 0.1  # of a pseudo-label: the paper's 1 - alpha
LINK_THRESHOLD = 0.8


class CoMatch(FixMatch):
    """Smooths soft pseudo-labels over a memory bank, and makes embeddings follow their graph.

    From Li et al., 2021, arXiv:2011.11183.

    Args:
        threshold: The confidence that a smoothed pseudo-label needs, the paper's tau.
        contrast_weight: The weight of the contrastive loss.
    """

    gradient_views = ("strong", "strong2")
    compiles_by_default = False

    def __init__(
        self, threshold: float = 0.95, contrast_weight: float = 1, **options: Unpack[ModuleOptions]
    ) -> None:
        super().__init__(threshold, **options)
        require(contrast_weight >= 0, "contrast_weight", contrast_weight, "at least 0")
        self.contrast_weight = contrast_weight

    def build_state(self) -> None:
        classes = self.task.num_outputs
        self.class_probs = RunningMean(torch.full((classes,), 1 / classes), self.momentum)
        self.bank = Queue(BANK_ROWS, EMBEDDING_WIDTH + classes)
        if self.spec.pool_size:  # DDP would wait for the gradients of unused layers
            hidden = nn.Linear(self.num_features, self.num_features)
            output = nn.Linear(self.num_features, EMBEDDING_WIDTH)
            self.projection = nn.Sequential(hidden, nn.LeakyReLU(0.1), output)

    def propose(self, step: Step) -> PseudoLabels:
        self.class_probs(mean_over_ranks(step["weak"].probs.mean(dim=0)))
        embeddings, probs = self.bank.rows.tensor_split([EMBEDDING_WIDTH], dim=1)
        affinity = (self._embed(step, "weak") @ embeddings.T / TEMPERATURE).softmax(dim=1)
        neighbours = F.normalize(affinity @ probs, p=1)  # which leaves out the bank's empty rows
        target = F.normalize(self._aligned(step).lerp(neighbours, BANK_SHARE), p=1)
        return PseudoLabels(target, (target.amax(dim=1) >= self.threshold).float())

    def regularise(self, step: Step, pseudo: PseudoLabels) -> Tensor:
        targets = gather(pseudo.target)
        agreement = (targets @ targets.T).fill_diagonal_(1)
        graph = F.normalize(agreement * (agreement >= LINK_THRESHOLD), p=1)
        first = gather_with_gradients(self._embed(step, "strong"))
        second = gather_with_gradients(self._embed(step, "strong2"))
        return self.contrast_weight * F.cross_entropy(first @ second.T / TEMPERATURE, graph)

    def update_state(self, step: Step, pseudo: PseudoLabels) -> None:
        labels = one_hot(step.batch.targets, self.task.num_outputs)
        self.bank.push(gather(torch.cat([self._embed(step, "labeled"), labels], dim=1)))
        self.bank.push(gather(torch.cat([self._embed(step, "weak"), self._aligned(step)], dim=1)))

    def _embed(self, step: Step, view: str) -> Tensor:
        return F.normalize(self.projection(step[view].features))

    def _aligned(self, step: Step) -> Tensor:
        return F.normalize(step["weak"].probs / self.class_probs.value.clamp(min=1e-12), p=1)
