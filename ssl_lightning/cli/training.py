"""``fit``, ``validate``, ``test`` and ``prepare``: a LightningCLI around a run folder."""

import copy
import logging
import signal
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml
from jsonargparse import ArgumentError
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from ssl_lightning import datamodules, hardware
from ssl_lightning.callbacks import History, Plugin, RunCheckpoints, StepProgressBar, Watchdog
from ssl_lightning.checkpoint import SafeCheckpointIO
from ssl_lightning.cli import recipe_names
from ssl_lightning.cli.config import condense, default_method, differences, expand_recipe, make_paths_absolute, suggest
from ssl_lightning.cli.results import write_results
from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.datamodules.readers.spreadsheet import write_csv
from ssl_lightning.errors import UsageError
from ssl_lightning.files import write_text
from ssl_lightning.module import SSLModule
from ssl_lightning.report.text import describe
from ssl_lightning.run_folder import RunFolder, read_json, write_json

TRAINER_DEFAULTS = {
    "devices": 1,
    "logger": False,
    "max_epochs": -1,
    "check_val_every_n_epoch": None,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 10,
    "enable_model_summary": False,
}
HELP = (
    "Give --data.source a folder or a table, or pick a --recipe. For the data's other options, see "
    "--data.help SourceDataModule; for a method's, --model.help FixMatch; for a plug-in's, "
    "--trainer.callbacks.help PabLO."
)
LOGGER_ID_ARGUMENTS = ("id", "run_id", "experiment_key", "version")


class CLI(LightningCLI):
    """Parses a command line and builds the module, the data and the Trainer."""

    model: SSLModule
    datamodule: SSLDataModule

    def __init__(self, command: str, arguments: list[str]) -> None:
        self.command, self._arguments = command, expand_recipe(arguments)
        for name in datamodules.__all__:  # a class is found by its short name once it is imported
            getattr(datamodules, name)
        super().__init__(
            SSLModule,
            SSLDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={
                "prog": f"ssl-lightning {command}",
                "exit_on_error": False,
                "allow_abbrev": False,
                "description": HELP,
            },
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--recipe", help=f"Settings to start from: {', '.join(recipe_names())}.")
        parser.add_argument("--out", type=str | None, help="The run folder; by default a new one under runs/.")
        parser.add_argument("--ckpt_path", type=str | None, help="The checkpoint to go on from, or to score.")
        parser.add_argument("--checkpoint_seconds", type=float, default=600.0, help="Time between checkpoints.")
        parser.set_defaults(
            {
                "model": {"class_path": "ssl_lightning.SSLModule"},
                "data": {"class_path": "ssl_lightning.datamodules.SourceDataModule"},
            }
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        settings = [word for word in self._arguments if not word.startswith("--print_config")]
        self.config = parser.parse_args(settings)
        method = [f"--model={default_method(self.config)}"] * self.config.model.class_path.endswith(".SSLModule")
        if method or settings != self._arguments:
            self.config = parser.parse_args([*self._arguments, *method])
        make_paths_absolute(self.config)
        if str(self.config.trainer.precision).startswith("32"):
            self.config.model.init_args.mixed_precision = False
        self.run = RunFolder(self.config.out) if self.config.out else RunFolder.new()

    def before_instantiate_classes(self) -> None:
        saved = self.config.clone()
        saved.out = saved.ckpt_path = None  # so that it can be the --config of a new run
        self.config_text = self.parser.dump(saved, skip_none=False)
        if self.command == "fit" and self.run.logger_ids.exists():  # a requeued job logs to the same run
            for logger, run_id in zip(
                _as_list(self.config.trainer.logger), read_json(self.run.logger_ids), strict=False
            ):
                key = next((name for name in LOGGER_ID_ARGUMENTS if name in logger.init_args), None)
                if key and logger.init_args[key] is None and logger.class_path.endswith(run_id["class"]):
                    logger.init_args[key] = run_id["id"]

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings = self.config_init.trainer
        callbacks, plugins = _as_list(settings.callbacks), _as_list(settings.plugins)
        if settings.enable_progress_bar is not False and not _any_of(callbacks, ProgressBar):
            callbacks.append(StepProgressBar())
        if self.command == "fit":
            self.history, self.watchdog = History(self.run.metrics), Watchdog()
            saver = RunCheckpoints(self.run.path, self.config.checkpoint_seconds)
            callbacks += [RunRecord(self.run, self.config_text), self.history, self.watchdog, saver]
        if not _any_of(plugins, CheckpointIO):
            plugins.append(SafeCheckpointIO())
        return super().instantiate_trainer(
            callbacks=callbacks,
            plugins=plugins,
            accelerator=hardware.best_device().type if settings.accelerator == "auto" else settings.accelerator,
            enable_checkpointing=settings.enable_checkpointing or _any_of(callbacks, Checkpoint),
            default_root_dir=settings.default_root_dir or self.run.path,
        )

    def fit(self) -> None:
        trainer, run, model = self.trainer, self.run, self.model
        plugins = [
            callback for callback in _as_list(self.config_init.trainer.callbacks) if isinstance(callback, Plugin)
        ]
        encoder = yaml.safe_load(self.config_text)["model"].get("init_args", {}).get("encoder")
        untrained = copy.deepcopy((model, plugins))
        if isinstance(encoder, dict):
            model.hparams["encoder"] = encoder  # a class path, from which a checkpoint can rebuild it
        with run.claim() if trainer.is_global_zero else nullcontext():
            self._refuse_other_config()
            resume_from = run.last if run.last.exists() else self.config.ckpt_path
            trainer.fit(model, self.datamodule, ckpt_path=resume_from, weights_only=True)
            is_first_rank = trainer.is_global_zero
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                torch.distributed.destroy_process_group()
            if not is_first_rank:
                return
            if not run.summary.exists() or read_json(run.summary)["steps"] != trainer.global_step:
                write_results(run, trainer, plugins, untrained, self.history, self.watchdog)
            print(f"\n{describe(read_json(run.summary))}\nThe run is in {run.path}; open {run.report.name} there.")

    def _refuse_other_config(self) -> None:
        if not self.run.config.exists():
            return
        # Parsing it again fills in the defaults of settings that are newer than the run.
        saved = self.parser.dump(self.parser.parse_args(["--config", str(self.run.config)]), skip_none=False)
        if changed := differences(yaml.safe_load(saved), yaml.safe_load(self.config_text)):
            raise UsageError(
                f"{self.run.path} holds a run with other settings ({'; '.join(changed[:5])}). "
                "Repeat its command to resume it, or choose another --out."
            )

    def score(self) -> None:
        if not self.config.ckpt_path:
            raise UsageError(f"Nothing to score. Run `ssl-lightning {self.command} RUN`, or pass --ckpt_path.")
        model = SSLModule.load_from_checkpoint(self.config.ckpt_path)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Total length of")
            if getattr(self.trainer, self.command)(model, self.datamodule):
                return
        part, summary = (
            "test" if self.command == "test" else "val",
            RunFolder(Path(self.config.ckpt_path).parent).summary,
        )
        if part == "val" or not summary.exists():
            raise UsageError(f"The data has no {part} rows. Add a {part}/ folder to it, and fit again.")
        print(f"The data has no test rows, so this is what fit measured.\n{describe(read_json(summary))}")

    def prepare(self) -> None:
        device = self.trainer.strategy.root_device
        self.datamodule.setup()
        self.model.load_backbone(self.datamodule, device, self.trainer.precision)
        self.model.bind(self.datamodule, device)
        print("The data and the encoder are cached. On nodes without a network, set HF_HUB_OFFLINE=1.")


class RunRecord(Callback):
    """Writes the config and the splits once nothing can refuse the run any more."""

    def __init__(self, run: RunFolder, config_text: str) -> None:
        self.run, self.config_text = run, config_text

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not trainer.is_global_zero:
            return
        if not self.run.config.exists():
            write_text(self.run.config, self.config_text)
        if not self.run.splits.exists():
            data = pl_module.data
            rows = [(data.listing.ids[row], name) for name, rows in data.splits.items() for row in rows.tolist()]
            write_csv(self.run.splits, pd.DataFrame(rows, columns=["id", "split"]))
        if trainer.loggers:
            write_json(self.run.logger_ids, [{"class": type(x).__name__, "id": x.version} for x in trainer.loggers])


def _as_list(value: Any) -> list[Any]:
    return [*value] if isinstance(value, list) else [] if value in (None, False, True) else [value]


def _any_of(items: list[Any], kind: type) -> bool:
    return any(isinstance(item, kind) for item in items)


def quieten_lightning() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")  # Lightning's use of a deprecated torch name


def build(command: str, arguments: list[str]) -> CLI:
    """Parse ``arguments``; those of ``validate`` and ``test`` may start with a run folder."""
    quieten_lightning()
    if command != "fit" and arguments and not arguments[0].startswith("-"):
        run = RunFolder.existing(arguments[0])
        one_process = {"accelerator": "auto", "devices": 1, "num_nodes": 1, "strategy": "auto", "logger": "false"}
        overrides = [f"--trainer.{name}={value}" for name, value in one_process.items()]
        arguments = [f"--config={run.config}", f"--ckpt_path={run.checkpoint()}", *overrides, *arguments[1:]]
    try:
        return CLI(command, arguments)
    except ArgumentError as error:
        message = condense(str(error))
        hint = suggest(message, arguments) or f" See `ssl-lightning {command} --help`."
        raise UsageError(f"{message.rstrip('.')}.{hint}") from error
    except ValueError as error:  # jsonargparse wraps what a callback's constructor raises
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, UsageError):
            cause = cause.__cause__
        raise cause or UsageError(str(error)) from None


def run(command: str, arguments: list[str]) -> None:
    cli = build(command, arguments)
    try:
        {"fit": cli.fit, "prepare": cli.prepare}.get(command, cli.score)()
    except SIGTERMException:  # outside the main training loop; Lightning would exit with 0
        raise SystemExit(128 + signal.SIGTERM) from None


def open_run(path: str | Path) -> tuple[SSLModule, SSLDataModule]:
    """A run's model on the best device, and its data, split as it was in training."""
    cli, device = build("test", [str(path), "--seed_everything=false"]), hardware.best_device()
    model, data = SSLModule.load_from_checkpoint(cli.config.ckpt_path, device).eval(), cli.datamodule
    data.seed, data.prints_overview = model.spec.seed, False
    data.setup()
    model.bind(data, device, model.spec.held_out)
    if data.spec.fingerprint != model.spec.fingerprint:
        raise UsageError(f"The data of {path} has changed since it was trained. Restore it, or fit a new run.")
    return model, data
