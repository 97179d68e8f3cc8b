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
            distance of the batch's rows from their mean. Its authors' 8 on CIFAR-10 is 0.14.
        entropy_weight: The weight of the softmax's entropy, which the paper's VAT + EntMin adds.
        whiten_images: Measure both lengths on ZCA-whitened images, as the authors do on CIFAR-10.
            On plain pixels the change goes to fine patterns that no photo has.
    """

    gradient_views = ()
    compiles_by_default = False
    has_pseudo_labels = False

    def __init__(
        self,
        radius: float = 0.05,
        entropy_weight: float = 0.0,
        whiten_images: bool = True,
        **options: Unpack[ModuleOptions],
    ) -> None:
        super().__init__(**options)
        require(radius > 0, "radius", radius, "above 0")
        require(entropy_weight >= 0, "entropy_weight", entropy_weight, "at least 0")
        self.radius = radius
        self.entropy_weight = entropy_weight
        self.whiten_images = whiten_images

    def build_state(self) -> None:
        self.require_mixable_inputs()

    def propose(self, step: Step) -> PseudoLabels:
        # In training mode like the other two passes, so that only the change sets them apart.
        probs = step.forward(step.inputs("weak")).probs
        return PseudoLabels(probs, torch.ones_like(probs[:, 0]))

    def unlabeled_loss(self, step: Step, pseudo: PseudoLabels) -> Tensor:
        inputs = step.inputs("weak")
        are_images = self.spec.modality == "image" and not self.pipeline.is_frozen
        ball = (WhitenedBall if are_images and self.whiten_images else Ball)(inputs, self.radius)
        probe = (PROBE_SHARE * ball.random_change()).requires_grad_()
        (gradient,) = torch.autograd.grad(_divergence(step, inputs + probe, pseudo), probe)
        return _divergence(step, inputs + ball.steepest_change(gradient), pseudo)

    def regularise(self, step: Step, pseudo: PseudoLabels) -> Tensor | float:
        if not self.entropy_weight:
            return 0.0
        clean = step.forward(step.inputs("weak"), update_statistics=False)
        return self.entropy_weight * F.cross_entropy(clean.logits, clean.probs)


class Ball:
    """The changes of ``(B, ...)`` inputs whose length is ``radius`` times the rows' spread."""

    def __init__(self, inputs: Tensor, radius: float) -> None:
        self._inputs = inputs
        self._epsilon = radius * inputs.var(dim=0, correction=0).sum().sqrt()

    def random_change(self) -> Tensor:
        """One for each row."""
        return self.steepest_change(torch.randn_like(self._inputs))

    def steepest_change(self, gradient: Tensor) -> Tensor:
        """For each row, the one that goes furthest along its ``gradient``."""
        return self._epsilon * _unit_rows(gradient)


class WhitenedBall:
    """A :class:`Ball` around whitened ``(B, C, H, W)`` images, with its changes given in pixels.

    The pixels' covariance ``S`` is taken to be the same at every place in an image. It is then one
    ``(C, C)`` matrix for each spatial frequency, which a single batch is enough to estimate.
    """

    def __init__(self, images: Tensor, radius: float) -> None:
        self._radius = radius
        self._epsilon = radius * images[0].numel() ** 0.5  # each whitened value has variance 1
        self._centred = images - images.mean(dim=0)
        spectra = torch.fft.rfft2(self._centred, norm="ortho")
        self._covariances = (spectra[:, :, None] * spectra[:, None].conj()).mean(dim=0)

    def random_change(self) -> Tensor:
        """A random blend of the centred images, which has their covariance."""
        count = len(self._centred)
        shares = torch.randn(count, count, device=self._centred.device) / count**0.5
        return self._radius * torch.tensordot(shares, self._centred, dims=1)

    def steepest_change(self, gradient: Tensor) -> Tensor:
        """``epsilon * S g / sqrt(g' S g)`` for each row's gradient ``g``."""
        gradient = _unit_rows(gradient)
        spectra = (self._covariances * torch.fft.rfft2(gradient)[:, None]).sum(dim=2)
        change = torch.fft.irfft2(spectra, gradient.shape[2:])
        squared_lengths = (gradient * change).sum(dim=(1, 2, 3), keepdim=True)
        return self._epsilon * change * squared_lengths.clamp(min=1e-12).rsqrt()


def _divergence(step: Step, inputs: Tensor, pseudo: PseudoLabels) -> Tensor:
    """The mean of ``KL(clean softmax || softmax on inputs)``."""
    logits = step.forward(inputs, update_statistics=False).logits
    return F.kl_div(logits.log_softmax(dim=1), pseudo.target, reduction="batchmean")


def _unit_rows(rows: Tensor) -> Tensor:
    """Each row at length 1. The gradients of confident rows are tiny, so the floor is too."""
    return F.normalize(rows.flatten(1), eps=1e-20).view_as(rows)
