"""Refusing the slips in a method that would train something else, or fail far from their cause."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ssl_lightning.core.batch import PseudoLabels
from ssl_lightning.errors import UsageError

if TYPE_CHECKING:
    from ssl_lightning.module import SSLModule

OTHER_SPELLINGS = {
    "regularize": "regularise",
    "labelled_loss": "labeled_loss",
    "unlabelled_loss": "unlabeled_loss",
    "make_labelled_view": "make_labeled_view",
}


def check_method(module: "SSLModule") -> None:
    """Refuse hooks that would never run and layers that would never learn, as training starts."""
    for written, meant in OTHER_SPELLINGS.items():
        if hasattr(type(module), written) and not module._overrides(meant):
            raise UsageError(
                f"{type(module).__name__}.{written} would never be called. Name it `{meant}`."
            )
    _check_gradient_views(module)
    if not module._overrides("configure_optimizers"):
        _check_layers_are_trained(module)


def check_proposal(module: "SSLModule", pseudo: object, rows: int) -> None:
    """Refuse what ``propose`` gave for a batch of ``rows``, unless the losses can read it."""
    hook = f"{type(module).__name__}.propose"
    if not isinstance(pseudo, PseudoLabels):
        raise UsageError(f"{hook} gave {describe(pseudo)}. Return PseudoLabels(target, weight).")
    target, weight = pseudo.target, pseudo.weight
    if not isinstance(weight, Tensor) or weight.shape != (rows,):
        raise UsageError(
            f"{hook} gave {describe(weight)} as the weight. It must have the shape ({rows},): "
            "one for each unlabeled row, with 0 for a rejected one."
        )
    if module.spec.classes is None or not module.has_pseudo_labels:
        return
    classes = module.task.num_outputs
    is_tensor = isinstance(target, Tensor)
    are_ids = is_tensor and target.shape == (rows,) and target.dtype == torch.long
    are_probs = is_tensor and target.shape == (rows, classes) and target.is_floating_point()
    if not (are_ids or are_probs):
        raise UsageError(
            f"{hook} gave {describe(target)} as the target. It must hold ({rows},) class ids as "
            f"int64, or ({rows}, {classes}) probabilities as floats."
        )
    if (target < 0).any():
        cure = "To reject a row, give it any class at weight 0."
        if are_probs:
            cure = "Soft targets are probabilities: take the softmax of logits."
        raise UsageError(f"{hook} gave a target below 0. {cure}")


def describe(value: object) -> str:
    """What a hook returned, for a message."""
    if isinstance(value, Tensor):
        return f"a {value.dtype} tensor of shape {tuple(value.shape)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"


def _check_gradient_views(module: "SSLModule") -> None:
    name = f"{type(module).__name__}.gradient_views"
    views = module.gradient_views
    if isinstance(views, str):
        raise UsageError(f"{name} is a string. Write a tuple, with its comma: ({views!r},).")
    if "teacher" in views:
        raise UsageError(
            f"{name} lists 'teacher', which the weight average scores without gradients. "
            "Take it out. For a weak view with gradients, list 'student'."
        )
    reads_pool = module._overrides("propose") or module._overrides("regularise")
    if reads_pool and not module.uses_pool:
        raise UsageError(
            f"{name} is empty, so the pool would not be used. List 'strong', which the default "
            "unlabeled_loss reads, or override unlabeled_loss."
        )


def _check_layers_are_trained(module: "SSLModule") -> None:
    groups = [group for one in module.trainer.optimizers for group in one.param_groups]
    known = {weight for group in groups for weight in group["params"]}
    known.update(module.network.parameters(), module.average.parameters())
    for name, weight in module.named_parameters():
        if weight.requires_grad and weight not in known:
            raise UsageError(
                f"{type(module).__name__}.{name} was made after the optimiser, so it would never "
                "be trained. Create it in build_state."
            )
