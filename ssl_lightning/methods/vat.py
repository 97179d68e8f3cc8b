"""Virtual adversarial training (Miyato et al., 2018, arXiv:1704.03976)."""

from typing import Unpack

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.core.batch import PseudoLabels
from ssl_lightning.core.options import ModuleOptions
from ssl_lightning.core.step import Step
from ssl_lightning.errors import require
from ssl_lightning.module import SSLModule

PROBE_SHARE = 0.1  # of the radius; the paper's xi of 1e-6 would be rounded away in 16 bits


class VAT(SSLModule):
    """Keeps the softmax the same under the small change of the input that moves it most.

    From Miyato et al., 2018, arXiv:1704.03976, with one power iteration.

    Args:
        radius: The length of that change, the paper's epsilon, as a share of the root mean square
            distance of the batch's rows from their mean. On standardised 32-pixel images, 0.1 is
            an epsilon of about 5.5.
        entropy_weight: The weight of the softmax's entropy, which the paper's VAT + EntMin adds.
    """

    gradient_views = ()
    compiles_by_default = False
    has_pseudo_labels = False

    def __init__(
        self, radius: float = 0.1, entropy_weight: float = 0.0, **options: Unpack[ModuleOptions]
    ) -> None:
        super().__init__(**options)
        require(radius > 0, "radius", radius, "above 0")
        require(entropy_weight >= 0, "entropy_weight", entropy_weight, "at least 0")
        self.radius = radius
        self.entropy_weight = entropy_weight

    def build_state(self) -> None:
        self.require_mixable_inputs()

    def propose(self, step: Step) -> PseudoLabels:
        # In training mode like the other two passes, so that only the change sets them apart.
        probs = step.forward(step.inputs("weak")).probs
        return PseudoLabels(probs, torch.ones_like(probs[:, 0]))

    def unlabeled_loss(self, step: Step, pseudo: PseudoLabels) -> Tensor:
        inputs = step.inputs("weak")
        epsilon = self.radius * inputs.var(dim=0, correction=0).sum().sqrt()
        probe = (PROBE_SHARE * epsilon * _unit_rows(torch.randn_like(inputs))).requires_grad_()
        (direction,) = torch.autograd.grad(_divergence(step, inputs + probe, pseudo), probe)
        return _divergence(step, inputs + epsilon * _unit_rows(direction), pseudo)

    def regularise(self, step: Step, pseudo: PseudoLabels) -> Tensor | float:
        if not self.entropy_weight:
            return 0.0
        clean = step.forward(step.inputs("weak"), update_statistics=False)
        return self.entropy_weight * F.cross_entropy(clean.logits, clean.probs)


def _divergence(step: Step, inputs: Tensor, pseudo: PseudoLabels) -> Tensor:
    """The mean of ``KL(clean softmax || softmax on inputs)``."""
    logits = step.forward(inputs, update_statistics=False).logits
    return F.kl_div(logits.log_softmax(dim=1), pseudo.target, reduction="batchmean")


def _unit_rows(rows: Tensor) -> Tensor:
    """Each row at length 1. The gradients of confident rows are tiny, so the floor is too."""
    return F.normalize(rows.flatten(1), eps=1e-20).view_as(rows)
