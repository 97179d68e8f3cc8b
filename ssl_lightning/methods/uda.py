"""UDA (Xie et al., 2020, arXiv:1904.12848)."""

from typing import Literal, Unpack

from torch import Tensor

from ssl_lightning.core.batch import PseudoLabels
from ssl_lightning.core.options import ModuleOptions
from ssl_lightning.core.step import Step
from ssl_lightning.distributed import mean_over_ranks
from ssl_lightning.errors import require
from ssl_lightning.methods.fixmatch import FixMatch

ANNEALING_SCALE = 5


class UDA(FixMatch):
    """Trains the strong view towards the weak view's sharpened softmax, where that is confident.

    From Xie et al., 2020, arXiv:1904.12848.

    Args:
        threshold: The confidence that a row needs before sharpening, the paper's beta.
        temperature: Of the sharpened softmax, the paper's tau.
        annealing: The schedule of training signal annealing, which leaves out the labeled rows
            whose class has a probability above a ceiling that rises from ``1 / C`` to 1.
    """

    ignores_rejected_rows = True
    compiles_by_default = False

    def __init__(
        self,
        threshold: float = 0.8,
        temperature: float = 0.4,
        annealing: Literal["log", "linear", "exp"] | None = None,
        **options: Unpack[ModuleOptions],
    ) -> None:
        super().__init__(threshold, **options)
        require(temperature > 0, "temperature", temperature, "above 0")
        schedules = ("log", "linear", "exp", None)
        require(annealing in schedules, "annealing", annealing, f"one of {schedules}")
        self.temperature = temperature
        self.annealing = annealing

    def propose(self, step: Step) -> PseudoLabels:
        sharpened = (step["weak"].logits / self.temperature).softmax(dim=1)
        return PseudoLabels(sharpened, super().propose(step).weight)

    def labeled_loss(self, step: Step) -> Tensor:
        if self.annealing is None:
            return super().labeled_loss(step)
        losses = self.task.loss(step["labeled"].logits, step.batch.targets)
        true_class_probs = (-losses).exp()
        is_kept = true_class_probs <= self._ceiling(step.progress)
        return (is_kept * losses).sum() / mean_over_ranks(is_kept.float().sum()).clamp(min=1e-6)

    def _ceiling(self, progress: Tensor) -> Tensor:
        """The paper's eta."""
        rise = progress
        if self.annealing == "log":
            rise = 1 - (-ANNEALING_SCALE * progress).exp()
        elif self.annealing == "exp":
            rise = (ANNEALING_SCALE * (progress - 1)).exp()
        chance = 1 / self.task.num_outputs
        return chance + (1 - chance) * rise
