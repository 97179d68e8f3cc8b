"""One call of ``fit``, from Python or the command line: it starts a run, or goes on with one."""

import logging
import signal
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import torch.distributed as dist
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from ssl_lightning.callbacks import History, Plugin, RunCheckpoints, Watchdog
from ssl_lightning.callbacks.preemption import exiting_on_signals
from ssl_lightning.core import lifecycle
from ssl_lightning.core.saving import resume_from
from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.errors import UsageError, command, option
from ssl_lightning.methods import HeadEnsemble
from ssl_lightning.module import SSLModule
from ssl_lightning.runs import settings
from ssl_lightning.runs.defaults import default_method
from ssl_lightning.runs.describing import Config, Incomplete, is_plain, options_of, public_path
from ssl_lightning.runs.record import RunRecord, TrainingFacts
from ssl_lightning.runs.reopen import method_of_checkpoint, saved_method
from ssl_lightning.runs.report.text import describe
from ssl_lightning.runs.run import Run
from ssl_lightning.runs.side_training import SideRuns
from ssl_lightning.runs.trainers import new_trainer
from ssl_lightning.runtime import caller, seeds
from ssl_lightning.runtime.arguments import arguments_of, defaults_of
from ssl_lightning.runtime.checkpoint import IN_BEST, KEY, read_checkpoint
from ssl_lightning.runtime.run_folder import RunFolder, TemporaryFolder

_logger = logging.getLogger(__name__)

Part = TypeVar("Part")


@dataclass
class Request:
    """What the user asks for.

    Attributes:
        model: A plain ``SSLModule`` stands for the default method, with these options.
        data: Not yet read.
        callbacks: The user's own.
        trainer_options: The Trainer's other arguments.
        given: All of this as plain values, in the form of config.yaml, and without defaults.
        folder: Where the run is, or is to be.
        ckpt_path: A checkpoint from elsewhere to go on from.
    """

    model: SSLModule
    data: SSLDataModule
    callbacks: list[Callback]
    trainer_options: dict[str, Any]
    given: Config
    folder: RunFolder = field(default_factory=TemporaryFolder)
    ckpt_path: str | None = None


class Job:
    """A request, checked against the run that its folder holds.

    Attributes:
        datamodule: The run's data.
        callbacks: The user's own.
        history: Records metrics.csv, and times the steps.
    """

    def __init__(self, request: Request) -> None:
        self.folder = request.folder
        self.datamodule = request.data
        self.callbacks = [*request.callbacks]
        self.history = History(self.folder.metrics)
        self._model = request.model
        self._trainer_options = dict(request.trainer_options)
        self._ckpt_path = request.ckpt_path
        self._given = request.given
        self._chosen = set(settings.stated(request.given))
        self._seed: int | None = request.given.get("seed_everything")
        self._inherited: dict[str, Any] = {}
        self._saved = self.folder.read_config() if self.folder.config.exists() else None
        if type(request.model) is SSLModule:
            self._chosen.discard(settings.METHOD)
        if self._saved is not None:
            self._follow(self._saved)
        elif self._ckpt_path is not None and type(request.model) is SSLModule:
            self._use_method(method_of_checkpoint(self._ckpt_path))

    @property
    def model(self) -> SSLModule:
        """The method. Choosing the default one may read the data."""
        if type(self._model) is SSLModule:
            options = arguments_of(self._model)
            self._use_method(default_method(self.datamodule, options, self.callbacks))
        return self._model

    @cached_property
    def trainer(self) -> Trainer:
        """With the callbacks that fill the run folder."""
        seconds = self._given.get("checkpoint_seconds", settings.CHECKPOINT_SECONDS)
        saver = RunCheckpoints(self.folder.path, seconds)
        watchdog = Watchdog()
        facts = TrainingFacts(self.folder, self.callbacks, self.history, watchdog, saver)
        ours = [self._record, self.history, watchdog, saver, facts]
        return new_trainer(self._trainer_options, [*self.callbacks, *ours], self.folder.path)

    @cached_property
    def _record(self) -> RunRecord:
        has_moved = self._saved is not None and settings.has_moved(self._saved, self._given)
        return RunRecord(self.folder, self._given, self._chosen, self.callbacks, has_moved)

    def _use_method(self, method: type[SSLModule]) -> None:
        # It may lack options that were given at their defaults, such as lr=None.
        options, defaults = arguments_of(self._model), defaults_of(SSLModule)
        for name in options.keys() - defaults_of(method).keys():
            if options[name] != defaults.get(name):
                origin = self._ckpt_path if self._saved is None else self.folder.path
                raise UsageError(
                    f"{origin} holds a run of {method.__name__}, which has no "
                    f"{option(f'model.{name}')}. Leave it out, or start a new run."
                )
            del options[name]
            self._given["model"]["init_args"].pop(name, None)
        self._model = method(**options)
        self._given["model"]["class_path"] = public_path(method)

    def _follow(self, saved: Config) -> None:
        """Refuse other settings than the run's, and take over what it left to the defaults."""
        if type(self._model) is SSLModule and settings.METHOD in saved["defaulted"]:
            self._use_method(saved_method(self.folder))
        model = self.model
        inherited = self._inherited = settings.inherited_settings(self.folder, saved, self._given)
        self._chosen = settings.chosen_keys(saved)
        self._seed = inherited.get("seed_everything", self._seed)

        trainer_defaults = options_of(Trainer) | settings.TRAINER_DEFAULTS
        for name, value in _section(inherited, "trainer").items():
            if name in trainer_defaults and value != trainer_defaults[name]:
                self._trainer_options[name] = self._given["trainer"][name] = value
        given = self._given
        self._model = _with_old_defaults(model, _section(inherited, "model"), given["model"])
        of_data = _section(inherited, "data")
        self.datamodule = _with_old_defaults(self.datamodule, of_data, given["data"])
        self.datamodule.seed = of_data.get("seed", self.datamodule.seed)
        for index, callback in enumerate(self.callbacks):
            values = _section(inherited, f"trainer.callbacks.{index}")
            description = given["trainer"]["callbacks"][index]
            self.callbacks[index] = _with_old_defaults(callback, values, description)

    def fit(
        self, evaluate: bool = True, verbose: bool = True, on_all_ranks: bool = False
    ) -> Run | None:
        """Train to the end or to a pause.

        Args:
            evaluate: Test the model and write its report now, and not when they are asked for.
            verbose: False says nothing but warnings.
            on_all_ranks: Give the other ranks a temporary copy of the run, in the place of None.
        """
        if self._trainer_options.get("limit_test_batches") is not None:
            limit = option("trainer.limit_test_batches")
            raise UsageError(f"fit tests on every test row. Give {limit} to `test`.")
        with caller.left_as_it_was(verbose):
            claim = self.folder.claim() if self.trainer.is_global_zero else nullcontext()
            try:
                with exiting_on_signals(self.trainer), claim:
                    return self._fit(evaluate, verbose, on_all_ranks)
            except MisconfigurationException as error:
                raise UsageError(str(error)) from error
            except SIGTERMException:  # outside the training loop; Lightning would exit with 0
                raise SystemExit(128 + signal.SIGTERM) from None

    def _fit(self, evaluate: bool, verbose: bool, on_all_ranks: bool) -> Run | None:
        is_first_rank = self.trainer.is_global_zero
        if is_first_rank and self._saved is None and self.folder.config.exists():
            raise UsageError(f"Another job has just used {self.folder.path}. Try again.")
        model = self.model
        self._apply_precision()
        side_runs = SideRuns.like(model, self.callbacks, self.trainer, verbose)
        if isinstance(model, HeadEnsemble):
            model.keeps_fits = evaluate
        self._pin_plugin_options()
        self._name_own_encoder()
        checkpoint = self._resume()
        with caller.seeded(self._run_seed()):
            self.trainer.fit(model, self.datamodule, ckpt_path=checkpoint, weights_only=True)
        folder = self._leave_process_group(on_all_ranks)
        if folder is None:
            return None
        device = self.trainer.strategy.root_device
        run = Run.after_fit(folder, model, device, self.datamodule, side_runs)
        if evaluate and is_first_rank and run.is_finished:
            self._evaluate(run)
            _logger.info("\n%s", describe(run.summary))
            if not folder.is_temporary:
                _logger.info("The run is in %s; open %s there.", folder.path, folder.report.name)
        return run

    def _evaluate(self, run: Run) -> None:
        try:
            run.evaluate()
        except SystemExit:  # from a signal
            if not self.folder.is_temporary:
                again = f"The same {command('fit')} with the same {option('out')}"
                _logger.info("\nThe model is trained and saved. %s goes on to test it.", again)
            raise

    def prepare(self) -> None:
        """Fetch and cache the encoder and the data, as :meth:`fit` will need them."""
        with caller.left_as_it_was(), exiting_on_signals(self.trainer):
            device = self.trainer.strategy.root_device
            self._apply_precision()
            data = self.datamodule
            data.setup()
            lifecycle.load_pipeline(
                self.model, data, self._run_seed(), device, self.trainer.precision
            )
            lifecycle.prepare_data(self.model, data, device, to_train=True)

    def _run_seed(self) -> int:
        return seeds.callers_seed(self.datamodule.seed) if self._seed is None else self._seed

    def _apply_precision(self) -> None:
        """Before the model is copied for side runs, whose Trainers are given no precision."""
        if str(self._trainer_options.get("precision")).startswith("32"):
            self.model.options["mixed_precision"] = self.model.hparams["mixed_precision"] = False

    def _pin_plugin_options(self) -> None:
        """Side runs decide these for their own splits, but the run keeps what it began with."""
        for index, callback in enumerate(self.callbacks):
            if isinstance(callback, Plugin):
                callback.keep_options(_section(self._inherited, f"trainer.callbacks.{index}"))

    def _name_own_encoder(self) -> None:
        """With its class path and all its arguments, a checkpoint can rebuild it."""
        encoder = self._given["model"]["init_args"].get("encoder")
        if isinstance(encoder, dict) and not isinstance(encoder, Incomplete):
            described = settings.filled_in(self._given)["model"]["init_args"]["encoder"]
            self.model.hparams["encoder"] = described

    def _resume(self) -> str | None:
        """The checkpoint to go on from. Lightning would read it only after the data."""
        path = str(self.folder.last) if self.folder.last.exists() else self._ckpt_path
        if path is not None:
            checkpoint = read_checkpoint(path)
            self.datamodule.reading = checkpoint[KEY]["data"]["reading"]
            if checkpoint[KEY]["frozen_weights"] != IN_BEST:  # else that file is lost: load anew
                resume_from(self.model, checkpoint)
        return path

    def _leave_process_group(self, on_all_ranks: bool) -> RunFolder | None:
        """This rank's run folder. From here on each process is by itself."""
        folder = self.folder if self.trainer.is_global_zero else None
        if not (dist.is_available() and dist.is_initialized()):
            return folder
        if on_all_ranks:
            files = [folder.read_files() if folder else None]
            dist.broadcast_object_list(files)
            folder = folder or TemporaryFolder(files[0])
        dist.destroy_process_group()
        return folder


def _section(inherited: dict[str, Any], name: str) -> dict[str, Any]:
    """The plain values of one object, by the name of its argument."""
    split = {key.rpartition("."): value for key, value in inherited.items() if is_plain(value)}
    return {argument: value for (owner, _, argument), value in split.items() if owner == name}


def _with_old_defaults(part: Part, inherited: dict[str, Any], description: Config) -> Part:
    """``part``, built again if one of its defaults has changed since the run began.

    A default of None is decided during set-up, and the checkpoint keeps that decision.
    """
    in_effect = options_of(type(part))
    if isinstance(part, SSLModule):  # a subclass may fill in its base's arguments
        in_effect = {name: part.hparams.get(name, value) for name, value in in_effect.items()}
    changed = {
        name: value
        for name, value in inherited.items()
        if in_effect.get(name) is not None and value != in_effect[name]
    }
    if not changed or isinstance(description, Incomplete):
        return part
    description.setdefault("init_args", {}).update(changed)
    return type(part)(**arguments_of(part) | changed)
