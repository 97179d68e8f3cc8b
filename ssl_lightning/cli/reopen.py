"""A finished run's model and data, without a Trainer."""

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from ssl_lightning import hardware
from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.errors import UsageError
from ssl_lightning.module import SSLModule
from ssl_lightning.run_folder import RunFolder


def reopen(run: RunFolder) -> tuple[SSLModule, SSLDataModule]:
    """The model on the best device, and its data, split as it was in training."""
    device = hardware.best_device()
    model, data = SSLModule.load_from_checkpoint(run.checkpoint(), device).eval(), _datamodule(run)
    data.seed, data.prints_overview = model.spec.seed, False
    data.setup()
    model.bind(data, device, model.spec.held_out)
    if data.spec.fingerprint != model.spec.fingerprint:
        raise UsageError(f"The data of {run.path} has changed since it was trained. Restore it, or fit a new run.")
    return model, data


def _datamodule(run: RunFolder) -> SSLDataModule:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(SSLDataModule, "data")
    try:
        settings = parser.parse_object({"data": yaml.safe_load(run.config.read_text(encoding="utf-8"))["data"]})
    except ArgumentError as error:
        raise UsageError(f"Cannot rebuild the data of {run.path}: {error}. Put your own code on PYTHONPATH.") from error
    return parser.instantiate(settings).data
