"""What every method has and no paper changes: its options, its parts and Lightning's hooks."""

# Only SSLModule derives from this class, so the hooks that hand `self` on declare it as one.
# mypy: disable-error-code="misc"

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from ssl_lightning.core import evaluation, lifecycle, optimization, saving
from ssl_lightning.core.data import TrainingData
from ssl_lightning.core.encoder_source import EncoderSource
from ssl_lightning.core.inputs import require_tensor
from ssl_lightning.core.network import Network, WeightAverage
from ssl_lightning.core.options import ModuleOptions, WeakPass, check_options
from ssl_lightning.core.pipelines import Pipeline
from ssl_lightning.core.plugins import Plugins, Refiners
from ssl_lightning.core.predictor import Predictor
from ssl_lightning.core.record import Record
from ssl_lightning.core.sampling import Batches
from ssl_lightning.core.spec import DataSpec
from ssl_lightning.core.stepper import Stepper, ramp_at
from ssl_lightning.core.tasks import Task
from ssl_lightning.core.trainer_options import leave_out_epochs, restore_validation
from ssl_lightning.encoders import Encoder
from ssl_lightning.runtime import checkpoint as checkpoints
from ssl_lightning.runtime.arguments import KeepsArguments

if TYPE_CHECKING:
    from ssl_lightning.module import SSLModule


class ModuleBase(LightningModule, KeepsArguments):
    """The base of :class:`SSLModule`, which has the training step and all that a method changes."""

    # What it is built with; core/lifecycle.py has the order.
    pipeline: Pipeline
    record: Record
    spec: DataSpec
    task: Task
    seed: int
    steps: int
    num_features: int
    momentum: float  # the resolved ema_decay, for running statistics
    network: Network
    average: WeightAverage
    predictor: Predictor  # on the average: the model that is evaluated and delivered
    student_predictor: Predictor  # on the network in training
    scores: evaluation.Scores
    skipped_steps: Tensor
    last_skipped_step: Tensor

    # What it has while it trains.
    batches: Batches
    stepper: Stepper

    def __init__(
        self,
        encoder: nn.Module | str | None = None,
        freeze: bool | None = None,
        image_size: int | None = None,
        optimizer: optimization.OptimizerName | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        layer_decay: float | None = None,
        head_lr_factor: float | None = None,
        warmup: float | None = None,
        ema_decay: float | None = None,
        unlabeled_weight: float = 1.0,
        margin_weight: float = 0.0,
        bam: bool = False,
        mixed_precision: bool = True,
        skip_rejected: bool = True,
        compile_step: bool | None = None,
        schedule: optimization.Schedule | None = None,
        weak_pass: WeakPass | None = None,
        encoder_budget: float | None = None,
    ) -> None:
        arguments = locals()
        super().__init__()
        self.options: ModuleOptions = checkpoints.plain(
            {name: arguments[name] for name in ModuleOptions.__annotations__}
        )
        check_options(self.options)
        self.save_hyperparameters(ignore=["encoder"] if isinstance(encoder, nn.Module) else [])
        self.hparams.update(checkpoints.plain(dict(self.hparams)))
        self.unlabeled_weight = unlabeled_weight
        self.encoder_source = EncoderSource(encoder, freeze, image_size)
        self.plugins = Plugins()
        self.has_learned = False  # by training, or from loaded weights
        self._data: TrainingData | None = None
        self.register_parameter(optimization.PLACEHOLDER, optimization.placeholder())
        self.register_buffer("skipped_steps", torch.zeros(()))
        self.register_buffer("last_skipped_step", torch.zeros(()))

    # What a method or a plug-in may read.

    @property
    def data(self: "SSLModule") -> TrainingData:
        """The Trainer's data, with no labels but those of labeled, cal and th."""
        if self._data is None:
            source = lifecycle.data_source(self.trainer)
            self._data = lifecycle.prepare_data(self, source, self.trainer.strategy.root_device)
        return self._data

    @property
    def progress(self) -> float:
        """The share of the steps that are done."""
        return self.global_step / self.steps

    @property
    def ramp(self) -> Tensor | float:
        """The older methods' weight on ``L_u``: it reaches 1 after 40% of the steps."""
        graph = self.stepper.graph if "stepper" in vars(self) else None
        return ramp_at(self.progress) if graph is None else graph.ramp

    @property
    def backbone(self) -> Encoder:
        """The encoder of decoded inputs, frozen or not."""
        return self.pipeline.backbone

    @property
    def refiners(self) -> Refiners:
        """The plug-ins that change the pseudo-labels, by their order."""
        return self.plugins.refiners

    @property
    def is_built(self) -> bool:
        """Whether it has met data or a checkpoint, and so has a network."""
        return "network" in self._modules

    # Evaluation.

    def forward(self: "SSLModule", inputs: Tensor) -> Tensor:
        """The weight average's ``(B, C)`` logits for token ids, waveforms or pixels."""
        lifecycle.require_built(self)
        require_tensor(inputs)
        if "stepper" in vars(self):
            self.stepper.refuse_loss_on_average()
        return self.predictor(inputs).logits

    def validation_step(
        self: "SSLModule", batch: evaluation.LoaderBatch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._score(batch, dataloader_idx)

    def test_step(
        self: "SSLModule", batch: evaluation.LoaderBatch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._score(batch, dataloader_idx)

    def _score(self: "SSLModule", batch: evaluation.LoaderBatch, loader: int) -> None:
        lifecycle.require_built(self)
        logits = evaluation.logits_of(self.predictor, batch)
        self.scores.update(logits, evaluation.targets_of(self.predictor, batch), loader)

    def on_validation_epoch_end(self) -> None:
        self.log_dict(self.scores.finish("val"), prog_bar=True, add_dataloader_idx=False)

    def on_test_epoch_end(self) -> None:
        self.log_dict(self.scores.finish("test"), prog_bar=True, add_dataloader_idx=False)

    def predict_step(
        self: "SSLModule", batch: evaluation.LoaderBatch, batch_idx: int, dataloader_idx: int = 0
    ) -> Tensor:
        """``(B, C)`` class probabilities, or ``(B,)`` values in regression."""
        lifecycle.require_built(self)
        return self.predictor.answers(evaluation.logits_of(self.predictor, batch))

    # Lightning's other hooks, each handed on.

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self: "SSLModule", trainer: Trainer | None) -> None:
        """Lightning's earliest call: the Trainer's options are still the user's."""
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        self.plugins = Plugins()
        if trainer is not None and trainer.state.fn == "fit":
            leave_out_epochs(trainer)
            if self.is_built and not self.has_learned:
                lifecycle.forget(self)

    def configure_callbacks(self: "SSLModule") -> list[Callback]:
        from ssl_lightning.callbacks.implied import implied_callbacks  # they import this module

        return implied_callbacks(self)

    def setup(self: "SSLModule", stage: str) -> None:
        self._data = lifecycle.set_up(self, self.trainer, to_train=stage == "fit")

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return optimization.configure(
            self.parameters(), self.network.encoder, self.record.settings, self.trainer
        )

    def on_fit_start(self: "SSLModule") -> None:
        sampling = (self.plugins.proposer or self).sampling()
        inputs = self.pipeline.batch_inputs(self.network, self.data)
        self.batches = Batches(self.data, sampling, self.seed, inputs)

    def on_train_start(self: "SSLModule") -> None:
        self.has_learned = self.has_learned or not self.trainer.fast_dev_run  # type: ignore[attr-defined]
        self.stepper = Stepper(self)

    def optimizer_zero_grad(self, *args: Any, **kwargs: Any) -> None:
        if self.stepper.graph is None:
            super().optimizer_zero_grad(*args, **kwargs)

    def backward(self, *args: Any, **kwargs: Any) -> None:
        if self.stepper.graph is None:
            super().backward(*args, **kwargs)
            self.stepper.update_state()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.stepper.check_gradients(optimizer)

    def optimizer_step(  # type: ignore[override]
        self,
        epoch: int,
        batch_idx: int,
        optimizer: torch.optim.Optimizer,
        optimizer_closure: Callable[[], object],
    ) -> None:
        step = partial(super().optimizer_step, epoch, batch_idx, optimizer, optimizer_closure)
        self.stepper.step_optimizer(optimizer_closure, step)

    def teardown(self: "SSLModule", stage: str) -> None:
        self._data = None
        lifecycle.tear_down(self)
        if stage == "fit":
            restore_validation(self.trainer)
            saving.send_record_from_worker(self)

    def on_save_checkpoint(self: "SSLModule", checkpoint: saving.Checkpoint) -> None:
        saving.add_record(self, checkpoint)

    def on_load_checkpoint(self: "SSLModule", checkpoint: saving.Checkpoint) -> None:
        saving.rebuild(self, checkpoint)
        self._data = lifecycle.follow_checkpoint(self)

    def load_state_dict(
        self: "SSLModule", state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        state_dict = saving.take_record_from_worker(self, state_dict)
        self.has_learned = self.is_built
        return super().load_state_dict(state_dict, strict, assign)
