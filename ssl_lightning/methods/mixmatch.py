"""MixMatch (Berthelot et al., 2019, arXiv:1905.02249)."""

from typing import Unpack

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Beta

from ssl_lightning.core.batch import PseudoLabels, one_hot
from ssl_lightning.core.options import SharedOptions
from ssl_lightning.core.step import Step
from ssl_lightning.errors import require
from ssl_lightning.module import SSLModule

VIEWS = ("weak", "weak2")  # the paper's K = 2
RAMP_STEPS = 16_000  # the paper's; the full weight on a young network makes its softmax uniform


class MixMatch(SSLModule):
    """Guesses soft labels from two weak views, and trains on MixUp of all rows.

    From Berthelot et al., 2019, arXiv:1905.02249, algorithm 1.

    Args:
        temperature: Of the sharpening, the paper's T.
        alpha: A row's share of its mix is the larger side of a draw from Beta(alpha, alpha).
        unlabeled_weight: The weight of the squared error at the end of the ramp.
    """

    gradient_views = ()
    compiles_by_default = False

    def __init__(
        self,
        temperature: float = 0.5,
        alpha: float = 0.75,
        unlabeled_weight: float = 75.0,
        **options: Unpack[SharedOptions],
    ) -> None:
        super().__init__(unlabeled_weight=unlabeled_weight, **options)
        require(temperature > 0, "temperature", temperature, "above 0")
        require(alpha > 0, "alpha", alpha, "above 0")
        self.temperature = temperature
        self.alpha = alpha

    def build_state(self) -> None:
        self.require_mixable_inputs()

    def propose(self, step: Step) -> PseudoLabels:
        guesses = [step.forward(step.inputs(view), update_statistics=False).probs for view in VIEWS]
        sharpened = (torch.stack(guesses).mean(dim=0).log() / self.temperature).softmax(dim=1)
        return PseudoLabels(sharpened, torch.ones_like(sharpened[:, 0]))

    def labeled_loss(self, step: Step) -> Tensor:
        if step.pseudo is None:
            return super().labeled_loss(step)
        logits, mixed = step.once(self._mix)
        losses = mixed.weight * self.task.loss(logits, mixed.target)
        return losses[: len(step.batch.targets)].mean()

    def unlabeled_loss(self, step: Step, pseudo: PseudoLabels) -> Tensor:
        logits, mixed = step.once(self._mix)
        losses = mixed.weight * (logits.softmax(dim=1) - mixed.target).square().mean(dim=1)
        ramp = (step.progress * self.steps / RAMP_STEPS).clamp(max=1)
        return ramp * losses[len(step.batch.targets) :].mean()

    def _mix(self, step: Step) -> tuple[Tensor, PseudoLabels]:
        """The logits and targets of the labeled rows, then of both views, each mixed with any."""
        assert step.pseudo is not None
        inputs = torch.cat([step.inputs(view) for view in ("labeled", *VIEWS)])
        # A target carries its weight, so a row that a plug-in rejects lends no label to a mix.
        guessed = step.pseudo.weight[:, None] * step.pseudo.target
        targets = torch.cat([one_hot(step.batch.targets, guessed.shape[1]), guessed, guessed])
        alpha = torch.full_like(targets[:, 0], self.alpha)
        draws = Beta(alpha, alpha, validate_args=False).sample()
        partner_share = torch.minimum(draws, 1 - draws)
        partners = torch.rand_like(draws).argsort()
        one_for_each_row = (-1,) + (1,) * (inputs.ndim - 1)
        inputs = inputs.lerp(inputs[partners], partner_share.view(one_for_each_row).to(inputs))
        targets = targets.lerp(targets[partners], partner_share[:, None])
        mixed = PseudoLabels(F.normalize(targets, p=1), targets.sum(dim=1))
        return step.forward(inputs).logits, mixed
