"""Which heads are mixed, and how much each is trusted before cross-validation."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from ssl_lightning.selection.heads.classifiers import RIDGE, Classifiers
from ssl_lightning.selection.heads.regressors import Regressors
from ssl_lightning.selection.heads.spaces import FEW_COLUMNS, Linear

MANY_CLASSES = 100  # beyond it, the dearest heads cost minutes and gained nothing

Fitter = TypeVar("Fitter", Classifiers, Regressors)


class Situation(NamedTuple):
    """What there is to learn from."""

    num_classes: int
    width: int
    has_pool: bool
    has_names: bool
    has_label_of_each_class: bool


class Head(NamedTuple, Generic[Fitter]):
    """One entry of the catalogue."""

    name: str
    fit: Callable[[Fitter], Linear]
    log_prior: float
    reads_pool: bool = False


def classifier_heads(situation: Situation) -> list[Head[Classifiers]]:
    """The heads for classes. The first is the one to fall back on where the labels say little."""
    named = _named_heads() if situation.has_names else []
    if situation.has_names and not situation.has_label_of_each_class:
        # The other heads cannot predict a class without labels, and no fold would show it.
        return [head for head in named if situation.has_pool or head.name != "named discriminant"]
    heads: list[Head[Classifiers]] = [
        Head("logistic", lambda fit: fit.logistic(fit.spaces.full), 0.0),
        Head("discriminant", lambda fit: fit.discriminant(0.5), 0.5),
        Head("self-trained logistic", Classifiers.self_trained_logistic, 0.0, True),
        *named,
        Head("self-trained discriminant", lambda fit: fit.self_trained_discriminant(0.2), 1, True),
    ]
    if situation.num_classes <= MANY_CLASSES:
        heads += [
            Head("loose logistic", lambda fit: fit.logistic(fit.spaces.full, RIDGE / 30), 0.0),
            Head("kernel logistic", lambda fit: fit.logistic(fit.spaces.kernel), 0.0),
            Head("self-trained whitened logistic", Classifiers.self_trained_whitened, 1.0, True),
            Head("graph-smoothed logistic", Classifiers.smoothed_logistic, 0.5, True),
        ]
        if situation.width <= FEW_COLUMNS:  # among many columns, its long paths cross classes
            heads.append(Head("label propagation", Classifiers.label_propagation, 1.0, True))
    return [head for head in heads if situation.has_pool or not head.reads_pool]


def regressor_heads(situation: Situation) -> list[Head[Regressors]]:
    """The heads for values. The first is the one to fall back on where the labels say little."""
    heads: list[Head[Regressors]] = [
        Head("ridge", lambda fit: fit.ridge(fit.spaces.full, 1.0), 1.0),
        Head("strong ridge", lambda fit: fit.ridge(fit.spaces.full, 5.0), 0.0),
        Head("weak ridge", lambda fit: fit.ridge(fit.spaces.full, 0.2), 0.5),
        Head("least squares", lambda fit: fit.ridge(fit.spaces.full, 0.005), 0.0),
        Head("kernel ridge", lambda fit: fit.ridge(fit.spaces.kernel, 0.1), 0.0),
        Head("principal ridge", Regressors.principal_ridge, 0.0, True),
        Head("whitened ridge", lambda fit: fit.ridge(fit.spaces.whitened, 0.3), 0.0, True),
        Head("graph-smoothed ridge", Regressors.smoothed_ridge, 0.0, True),
    ]
    return [head for head in heads if situation.has_pool or not head.reads_pool]


def _named_heads() -> list[Head[Classifiers]]:
    return [
        Head("class names", Classifiers.named, 0.0),
        Head("named logistic", Classifiers.named_logistic, 1.0, True),
        Head("named discriminant", lambda fit: fit.named_discriminant(0.4), 1.0, True),
    ]
