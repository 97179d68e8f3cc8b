"""The callbacks that write down how a run was set up, and how its training ended."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict

import pandas as pd
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from ssl_lightning.callbacks import History, Plugin, RunCheckpoints, SemiReward, Watchdog
from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.datamodules.readers.spreadsheet import write_csv
from ssl_lightning.datamodules.saved_rows import SavedRows
from ssl_lightning.errors import UsageError
from ssl_lightning.module import SSLModule
from ssl_lightning.runs import reopen, settings
from ssl_lightning.runs.departures import departures
from ssl_lightning.runs.describing import Config, describe, is_plain, options_of, public_path
from ssl_lightning.runtime import devices
from ssl_lightning.runtime.files import write_text
from ssl_lightning.runtime.run_folder import RunFolder, read_json, write_json


class RunRecord(Callback):
    """Writes config.yaml and the splits, once nothing can refuse the run any more.

    Args:
        run: The folder.
        given: The settings of this call.
        chosen: The names of those that the run's user gave.
        callbacks: The user's own, in the order of ``given``.
        has_moved: The data is no longer where config.yaml says.
    """

    def __init__(
        self,
        run: RunFolder,
        given: Config,
        chosen: Collection[str],
        callbacks: Sequence[Callback],
        has_moved: bool,
    ) -> None:
        self._run = run
        self._given = given
        self._chosen = chosen
        self._callbacks = callbacks
        self._has_moved = has_moved

    def on_fit_start(self, trainer: Trainer, pl_module: SSLModule) -> None:
        # By now the checkpoint has found the data unchanged. A finished run gets no further.
        if trainer.is_global_zero and self._has_moved:
            self._write_config(trainer, pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: SSLModule) -> None:
        if not trainer.is_global_zero:
            return
        run = self._run
        data = _datamodule(trainer)
        self._write_config(trainer, pl_module)
        if trainer.global_step == 0:  # an earlier job may have left these, and no checkpoint
            run.splits.unlink(missing_ok=True)
            if not isinstance(data, SavedRows):
                run.rows.unlink(missing_ok=True)
        if not run.is_temporary:
            reopen.keep_rows(run, data)
        if not run.splits.exists():
            ids = data.listing.ids
            lines = [
                (ids[row], name) for name, rows in data.splits.items() for row in rows.tolist()
            ]
            write_csv(run.splits, pd.DataFrame(lines, columns=["id", "split"]))
        if trainer.loggers:
            loggers = [{"class": type(one).__name__, "id": one.version} for one in trainer.loggers]
            write_json(run.logger_ids, loggers)

    def _write_config(self, trainer: Trainer, model: SSLModule) -> None:
        config = self._resolved(trainer, model)
        data_options = config["data"]["init_args"]
        if data_options.get("source") == str(self._run.rows.resolve()):
            data_options["source"] = self._run.rows.name
        write_text(self._run.config, settings.as_yaml(config, self._chosen))

    def _resolved(self, trainer: Trainer, model: SSLModule) -> Config:
        """The given settings and the defaults, with what set-up has made of those left open."""
        config = settings.filled_in(self._given)
        config["seed_everything"] = self._given.get("seed_everything", model.seed)
        stated = settings.stated(self._given)

        def decide(key: str, options: Config, values: Config) -> None:
            for name, value in values.items():
                is_open = name in options and is_plain(options[name])
                if is_open and f"{key}.{name}" not in stated and is_plain(value):
                    options[name] = describe(value)

        lengths = {
            "max_steps": model.steps,
            "val_check_interval": getattr(trainer, "val_check_interval", None),
        }
        decide("trainer", config["trainer"], lengths)
        for key, part in {"model": model, "data": _datamodule(trainer)}.items():
            if config[key]["class_path"] == public_path(type(part)):  # even one from a notebook
                config[key]["init_args"] = options_of(type(part)) | config[key]["init_args"]
        decide("model", config["model"]["init_args"], _decided_for_method(model))
        decide("data", config["data"]["init_args"], _decided_for_data(_datamodule(trainer)))
        for index, callback in enumerate(self._callbacks):
            if isinstance(callback, Plugin):
                options = config["trainer"]["callbacks"][index]["init_args"]
                decide(f"trainer.callbacks.{index}", options, callback.decided_options())
        return config


def _decided_for_method(model: SSLModule) -> Config:
    of_encoder = {
        "encoder": model.backbone.description.get("name"),
        "freeze": model.pipeline.is_frozen,
    }
    return dict(model.hparams) | asdict(model.record.settings) | of_encoder


def _decided_for_data(data: SSLDataModule) -> Config:
    return {
        "seed": data.seed,
        "labeled_batch": data.prepared.labeled_batch,
        "unlabeled_batch": data.prepared.unlabeled_batch,
    }


class TrainingFacts(Callback):
    """Writes training.json at the end: what the summary needs that only the Trainer knows.

    The results can then be computed later, or outside the processes that trained.
    """

    def __init__(
        self,
        run: RunFolder,
        callbacks: Sequence[Callback],
        history: History,
        watchdog: Watchdog,
        saver: RunCheckpoints,
    ) -> None:
        self._run = run
        self._plugins = [callback for callback in callbacks if isinstance(callback, Plugin)]
        self._history = history
        self._watchdog = watchdog
        self._saver = saver

    def on_fit_end(self, trainer: Trainer, pl_module: SSLModule) -> None:
        if not trainer.is_global_zero or self._saver.is_paused or self._is_written(trainer):
            return
        thresholds = _thresholds_in_use(pl_module)
        data = getattr(trainer, "datamodule", None)
        facts = {
            "method": " + ".join(type(part).__name__ for part in (pl_module, *self._plugins)),
            "steps": trainer.global_step,
            "rows_digest": pl_module.data.split_record.rows,
            "feature_key": getattr(data, "feature_key", None),
            "device": devices.device_name(trainer.strategy.root_device),
            "seconds": self._history.seconds,
            "seconds_per_step": self._history.seconds_per_step,
            "differs_from_paper": departures(pl_module, self._plugins),
            "warnings": [*self._watchdog.warnings.values()],
            "thresholds": None if thresholds is None else _finite_or_none(thresholds),
        }
        write_json(self._run.training, facts, indent=2)

    def _is_written(self, trainer: Trainer) -> bool:
        try:
            return bool(read_json(self._run.training)["steps"] == trainer.global_step)
        except UsageError:
            return False


def _thresholds_in_use(model: SSLModule) -> Tensor | None:
    """None where something else chooses the pseudo-labels, whatever the method's thresholds say."""
    if model.spec.classes is None:
        return None
    if model.plugins.proposer is not None:
        return model.plugins.proposer.class_thresholds()
    refiners = model.plugins.refiners.values()
    if any(isinstance(refiner, SemiReward) and refiner.hears_witnesses for refiner in refiners):
        return None
    return model.class_thresholds()


def _finite_or_none(values: Tensor) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _datamodule(trainer: Trainer) -> SSLDataModule:
    return trainer.datamodule  # type: ignore[attr-defined]
