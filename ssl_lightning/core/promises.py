"""The shortcuts that a step may take, each only where the code that it would affect allows it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ssl_lightning.module import SSLModule

LOSSES = ("labeled_loss", "unlabeled_loss", "regularise", "compute_losses")


def ignores_rejected_rows(module: "SSLModule") -> bool:
    """Whether no loss, of the method or of a plug-in, reads the outputs of a row of weight 0."""
    terms = module.plugins.loss_terms
    terms_do = all(_promises(term, "ignores_rejected_rows", ("loss",)) for term in terms)
    return terms_do and _promises(module, "ignores_rejected_rows", LOSSES)


def propose_is_optional(module: "SSLModule") -> bool:
    """Whether the method loses nothing if ``propose`` is left out while a plug-in proposes."""
    return _promises(module, "propose_is_optional", ("propose", "update_state", *LOSSES))


def updates_state(module: "SSLModule") -> bool:
    """Whether anything overrides the empty ``update_state``."""
    return module._overrides("update_state") or "update_state" in vars(module)


def _promises(part: object, flag: str, hooks: tuple[str, ...]) -> bool:
    """A class's ``flag`` covers its own ``hooks`` and its parents', but no later override."""
    for owner in (part, *type(part).__mro__):
        if flag in vars(owner):
            return bool(vars(owner)[flag])
        if any(hook in vars(owner) for hook in hooks):
            return False
    return False
