"""A module into a checkpoint, and back."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher

from ssl_lightning.core import lifecycle
from ssl_lightning.core.encoder_source import describe
from ssl_lightning.core.record import Record
from ssl_lightning.errors import UsageError
from ssl_lightning.runtime import checkpoint as checkpoints
from ssl_lightning.runtime import rebuilding
from ssl_lightning.runtime.checkpoint import KEY

if TYPE_CHECKING:
    from ssl_lightning.module import SSLModule

Checkpoint = dict[str, Any]
M = TypeVar("M", bound="SSLModule")


def add_record(module: "SSLModule", checkpoint: Checkpoint) -> None:
    """Put into ``checkpoint`` all that rebuilding ``module`` takes, as plain values."""
    checkpoint[KEY] = {
        "format": checkpoints.FORMAT,
        "method": rebuilding.class_path(type(module)),
        **module.record.to_checkpoint(),
        **describe(module.pipeline),
    }
    if "hyper_parameters" in checkpoint:
        checkpoint["hyper_parameters"] = dict(checkpoint["hyper_parameters"])
    checkpoint.update(checkpoints.plain(checkpoint))


def rebuild(module: "SSLModule", checkpoint: Checkpoint) -> None:
    """Build ``module`` as ``checkpoint`` describes it, ready for its weights."""
    checkpoints.upgrade(checkpoint)
    saved = checkpoint[KEY]
    present = module.pipeline if module.is_built else None
    module.pipeline = module.encoder_source.restore(saved, present)
    lifecycle.build(module, Record.from_checkpoint(saved))


def resume_from(module: "SSLModule", checkpoint: Checkpoint) -> None:
    """Make a new ``module`` the checkpoint's, before ``trainer.fit(..., ckpt_path=)``.

    Its data is then read and encoded as the run did at once, and not first as for a new run.
    """
    with torch.random.fork_rng(devices=[]):
        rebuild(module, checkpoint)
    module.has_learned = True


def send_record_from_worker(module: "SSLModule") -> None:
    """From a worker of ``ddp_spawn`` only the state dict goes back, to a model never built."""
    if isinstance(module.trainer.strategy.launcher, _MultiProcessingLauncher):
        module.register_state_dict_post_hook(lambda module, state, *_: add_record(module, state))


def take_record_from_worker(module: "SSLModule", state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Build ``module`` from the record in ``state``, if there is one, and return the rest."""
    if KEY not in state:
        return state
    rebuild(module, {KEY: state[KEY]})
    weights = copy.copy(state)
    del weights[KEY]  # type: ignore[attr-defined]
    return weights


def load(
    asked: type[M],
    base: type["SSLModule"],
    source: checkpoints.Source,
    map_location: object,
    strict: bool | None,
    weights_only: bool | None,
    overrides: dict[str, Any],
) -> M:
    """See ``SSLModule.load_from_checkpoint``."""
    if overrides.pop("hparams_file", None) is not None:
        raise UsageError("The checkpoint holds the settings. To change one, name it: lr=0.01.")
    device = torch.device("cpu")
    if isinstance(map_location, str | int | torch.device):
        device = torch.device(map_location)
    checkpoint = checkpoints.read_checkpoint(source, weights_only is not False)
    with torch.random.fork_rng(devices=[]):
        module = rebuilding.new_method(checkpoint, source, asked, base, overrides)
        module.on_load_checkpoint(checkpoint)
    strict = module.strict_loading if strict is None else strict
    with checkpoints.loading_weights_of(source):
        module.load_state_dict(checkpoint["state_dict"], strict)
    lifecycle.choose_dtype(module, device)
    module.pipeline.place_on(device)
    return module.to(device)
