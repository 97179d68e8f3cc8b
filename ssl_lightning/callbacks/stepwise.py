"""Making Lightning's own parts work in training that has only steps."""

from contextlib import ExitStack

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from ssl_lightning.core.batch import Batch
from ssl_lightning.core.optimization import replace_placeholder
from ssl_lightning.core.step import StepOutputs
from ssl_lightning.core.trainer_options import callbacks_of
from ssl_lightning.errors import UsageError
from ssl_lightning.module import SSLModule
from ssl_lightning.runtime.cores import one_thread_an_operation
from ssl_lightning.runtime.seeds import GeneratorStates

MAX_TINY_MULTIPLICATIONS = 2**23  # in a forward pass: the default batch of features, 64 classes


class Stepwise(Callback):
    """What every Trainer of an ``SSLModule`` gets. It changes nothing within a step.

    - The caller's random generators are given back as they were.
    - A small head on frozen features trains on one thread, with its plug-ins' refits.
    - An optimiser that was made before the network gets its weights, and schedulers count steps.
    - Without validation, ``ModelCheckpoint`` and ``EarlyStopping`` still act at its interval.
    """

    def __init__(self) -> None:
        self._generators: GeneratorStates | None = None
        self._watchers: list[EarlyStopping | ModelCheckpoint] = []
        self._thread_limit = ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._generators = GeneratorStates(trainer.strategy.root_device)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._give_generators_back()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._give_generators_back()
        self._thread_limit.close()

    def on_train_start(self, trainer: Trainer, pl_module: SSLModule) -> None:
        if _has_tiny_steps(pl_module):
            self._thread_limit.enter_context(one_thread_an_operation())

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._thread_limit.close()

    def _give_generators_back(self) -> None:
        if self._generators:
            self._generators.restore()
        self._generators = None

    def on_fit_start(self, trainer: Trainer, pl_module: SSLModule) -> None:
        for optimizer in trainer.optimizers:
            replace_placeholder(optimizer, pl_module)
        _count_schedules_in_steps(trainer)
        self._watchers = []
        if trainer.limit_val_batches:
            return
        for callback in callbacks_of(trainer):
            if isinstance(callback, EarlyStopping | ModelCheckpoint):
                self._watchers.append(callback)
                if trainer.ckpt_path is None:
                    _refuse_val_metric(callback)

    def on_train_batch_end(
        self,
        trainer: Trainer,
        pl_module: SSLModule,
        outputs: StepOutputs,
        batch: Batch,
        batch_idx: int,
    ) -> None:
        if not self._watchers:
            return
        interval = trainer.val_check_batch
        if trainer.should_stop or (interval and (batch.number + 1) % interval == 0):
            for watcher in self._watchers:
                if watcher.monitor is None or watcher.monitor in trainer.callback_metrics:
                    watcher.on_validation_end(trainer, pl_module)


def _has_tiny_steps(module: SSLModule) -> bool:
    if module.device.type != "cpu" or not (module.pipeline.is_frozen and module.learns_by_steps):
        return False
    rows = module.data.labeled_batch + module.data.unlabeled_batch
    weights = sum(weight.numel() for weight in module.parameters() if weight.requires_grad)
    return rows * weights <= MAX_TINY_MULTIPLICATIONS


def _count_schedules_in_steps(trainer: Trainer) -> None:
    """A scheduler that waits for the end of an epoch would never act."""
    for config in trainer.lr_scheduler_configs:
        if config.interval == "epoch":
            config.interval = "step"
            if config.reduce_on_plateau:  # it has something new to read after each validation
                config.frequency = int(getattr(trainer, "val_check_interval", None) or 1)


def _refuse_val_metric(watcher: EarlyStopping | ModelCheckpoint) -> None:
    if (watcher.monitor or "").startswith("val_") and getattr(watcher, "strict", True):
        raise UsageError(
            f"{type(watcher).__name__} watches {watcher.monitor}, but this run has no validation. "
            "Give the data val rows, or leave the callback out."
        )
