"""Mean Teacher (Tarvainen and Valpola, 2017, arXiv:1703.01780)."""

from typing import Any

from ssl_lightning.methods.pimodel import PiModel


class MeanTeacher(PiModel):
    """The Pi-model, with targets from the averaged model.

    Args:
        unlabeled_weight: The weight of the squared error at the end of the ramp.
    """

    gradient_views = ("student",)
    target_view = "teacher"

    def __init__(self, unlabeled_weight: float = 50.0, **kwargs: Any) -> None:
        super().__init__(unlabeled_weight=unlabeled_weight, **kwargs)
