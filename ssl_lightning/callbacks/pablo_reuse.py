"""Letting PabLO's model learn from cal and th too, which the paper does not."""

import torch
from torch import Tensor

from ssl_lightning.callbacks.plugin import Buffers
from ssl_lightning.core.sampling import Sampling
from ssl_lightning.module import SSLModule
from ssl_lightning.selection.state import class_counts
from ssl_lightning.selection.thresholds import Scored, quota_thresholds


class LabelReuse:
    """When cal and th join the labeled batches, and how thresholds are set before and after.

    On frozen features they join at once, since cross-fitted heads measure the error. An encoder in
    training *folds them in* part of the way through, and from then on no error can be measured.

    Args:
        module: One whose training is about to start.

    Attributes:
        measured: What was last measured on th.
    """

    def __init__(self, module: SSLModule) -> None:
        classes = module.task.num_outputs
        self.measured = Buffers(
            accuracy=torch.zeros(()),
            shares=torch.zeros(classes),  # of the pool, that each class took within max_error
            is_final=torch.tensor(False),
        ).to(module.device)
        labels = module.data.targets[module.data.all_labeled_rows()].to(module.device)
        self._class_prior = class_counts(labels, classes) / len(labels)
        self._module = module
        self._fold_in_batch = 0  # also once that is done

    @property
    def has_folded_in(self) -> bool:
        """Whether an encoder in training gets th rows by now."""
        return not self._module.pipeline.is_frozen and bool(self.measured.is_final)

    def schedule(self, share_of_steps: float) -> None:
        """Fold in after this share of the run. Call it once a checkpoint's state is loaded."""
        module = self._module
        if not (module.pipeline.is_frozen or self.has_folded_in):
            step = max(1, int(share_of_steps * module.steps))
            self._fold_in_batch = step * module.trainer.accumulate_grad_batches

    def is_due(self, batch_number: int) -> bool:
        """Whether this batch is the first with th rows, and so the last chance to measure."""
        return 0 < self._fold_in_batch <= batch_number

    def fold_in(self) -> None:
        """Keep what has been measured, for the rest of the run."""
        self.measured.is_final.fill_(True)
        self._fold_in_batch = 0

    def sampling(self, pool_positions: Tensor, spares_cal: bool) -> Sampling:
        """Batches from these positions. With ``spares_cal``, cal joins as late as th does."""
        first_cal_batch = self._fold_in_batch if spares_cal else 0
        return Sampling(pool_positions, {"cal": first_cal_batch, "th": self._fold_in_batch})

    def measure(self, th: Scored, labels: Tensor, is_within_error: Tensor) -> None:
        """Note the accuracy on th, and the share that each class takes of ``(N,)`` pool labels."""
        self.measured.accuracy.copy_((th.predicted == th.true).float().mean())
        accepted = class_counts(labels, len(self._class_prior), is_within_error)
        self.measured.shares.copy_(accepted / len(labels))

    def thresholds(
        self, scores: Tensor, labels: Tensor, within_error: Tensor, floor: float
    ) -> Tensor:
        """``(C,)`` thresholds from the pool's ``(N,)`` scores and labels.

        Each class gets its ``floor``, or more if that is ``within_error``. Once th is folded in, it
        keeps the share that it last had: a threshold would let in ever more rows as the network
        grows surer of itself.
        """
        least_shares = floor * self.measured.accuracy * self._class_prior
        if self.has_folded_in:
            return quota_thresholds(scores, labels, least_shares.maximum(self.measured.shares))
        return within_error.minimum(quota_thresholds(scores, labels, least_shares))
