"""What surrounds a step's losses while training lasts: its passes, the optimiser, the average."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ssl_lightning import distributed
from ssl_lightning.core import capture, optimization, promises
from ssl_lightning.core.batch import Batch, PseudoLabels
from ssl_lightning.core.method_checks import check_method, describe
from ssl_lightning.core.network import layers_in_eval, train_all_but
from ssl_lightning.core.passes import Passes, stays_eager
from ssl_lightning.core.step import Step, StepResult
from ssl_lightning.errors import UsageError
from ssl_lightning.runtime.seeds import StepStream, reseed

if TYPE_CHECKING:
    from ssl_lightning.module import SSLModule

RAMP_SHARE = 0.4  # of the steps

Term = TypeVar("Term", bound=Tensor | float)


def ramp_at(progress: float) -> float:
    """Rises from 0 to 1 over the first 40% of the steps."""
    return min(1.0, progress / RAMP_SHARE)


class Stepper:
    """Takes the steps of one ``fit``: eagerly under Lightning, or each as one CUDA graph.

    Args:
        module: One whose training is starting.

    Attributes:
        passes: The views and the forward passes.
        graph: The captured step. It takes the backward pass and the optimiser's step too.
    """

    def __init__(self, module: "SSLModule") -> None:
        check_method(module)
        self._module = module
        self._weak_pass = module.record.settings.weak_pass
        self._is_skipped = torch.tensor(False)
        self._is_computing_losses = False
        self._latest_step: Step | None = None
        self._updates_state = promises.updates_state(module)
        skip_rejected = module.options["skip_rejected"]
        self._may_skip_rows = skip_rejected and promises.ignores_rejected_rows(module)
        self._start_networks()
        self.graph: capture.CapturedStep | None = None
        if self._can_capture():
            optimizer = module.trainer.optimizers[0]
            self.graph = capture.CapturedStep(self._whole_step, optimizer, module.device)
        self.passes = self._new_passes()

    def take_step(self, batch: Batch) -> StepResult:
        """The losses of ``batch``, under its own random draws."""
        module = self._module
        reseed(module.device, module.seed, batch.number, module.global_rank, StepStream.VIEWS)
        with torch.autocast(module.device.type, enabled=False):  # only the encoder runs in 16 bits
            if self.graph is None:
                return self._compute_losses(batch)
            average_weight = module.average.weight_at(module.global_step)
            return self.graph(batch, module.progress, ramp_at(module.progress), average_weight)

    def settle_pseudo_labels(self, step: Step) -> PseudoLabels | None:
        """Propose and refine them. Then draw the shared pass's views, of the rows that need one."""
        module = self._module
        if not self._uses_pool(step.batch):
            return None
        with torch.no_grad():
            step.pseudo = module.plugins.refine(module, step, module.plugins.propose(module, step))
        skips_rows = self._may_skip_rows and self.passes.can_skip_rows
        step.draw_gradient_views(step.pseudo.weight if skips_rows else None)
        return step.pseudo

    def checked(self, term: Term, hook: str) -> Term:
        """``term``, unless it is a loss that trains nothing. Zero may stand for no loss."""
        is_scalar = term.numel() == 1 if isinstance(term, Tensor) else isinstance(term, int | float)
        if not is_scalar:
            raise UsageError(
                f"{type(self._module).__name__}.{hook} returned {describe(term)}. Return a "
                "scalar, such as the mean of the rows' losses."
            )
        if isinstance(term, Tensor) and term.requires_grad:
            return term
        may_read = self.graph is None or self._module.global_step == 0  # a graph reads nothing
        if may_read and (term > 0 or term < 0):  # NaN only skips the step
            raise UsageError(
                f"{type(self._module).__name__}.{hook} returned a loss without a gradient, which "
                "would train nothing. List the views that it reads in `gradient_views`, or use "
                "step.forward(inputs)."
            )
        return term

    def refuse_loss_on_average(self) -> None:
        """Within a loss, ``self(x)`` looks as if it trained the network."""
        if self._is_computing_losses and torch.is_grad_enabled():
            raise UsageError(
                "self(x) is the weight average, which gets no gradient. For a loss, use "
                "step.forward(x). For a target, call self(x) under torch.no_grad()."
            )

    def update_state(self) -> None:
        """After the backward pass, when a change in place can no longer spoil a gradient."""
        step, self._latest_step = self._latest_step, None
        if self._updates_state and step is not None and step.pseudo is not None:
            with torch.no_grad(), torch.autocast(self._module.device.type, enabled=False):
                self._module.update_state(step, step.pseudo)

    def check_gradients(self, optimizer: torch.optim.Optimizer) -> None:
        """Have the optimiser skip this step if a gradient is not finite."""
        self._is_skipped = optimization.skip_step_if_not_finite(optimizer)
        has_scaler = self._module.trainer.scaler is not None  # which skips by itself
        if not (optimization.skips_by_itself(optimizer) or has_scaler) and self._is_skipped:
            raise optimization.NotFinite

    def step_optimizer(self, closure: Callable[[], object], step: Callable[[], None]) -> None:
        """Finish a step. ``closure`` computes the losses; ``step`` runs it and the optimiser."""
        module = self._module
        if self.graph is not None:
            closure()
        else:
            with suppress(optimization.NotFinite):
                step()
            module.average.update(module.average.weight_at(module.global_step), self._is_skipped)
        module.skipped_steps.add_(self._is_skipped)
        module.last_skipped_step.masked_fill_(self._is_skipped, module.global_step + 1)
        if self.graph is not None and self.graph.failed:
            self.graph = None
            self.passes = self._new_passes()
        if module.global_step + 1 >= module.steps:
            module.trainer.should_stop = True  # which makes Lightning validate the last step

    def _uses_pool(self, batch: Batch) -> bool:
        return len(batch.rows) > 0 and self._module.uses_pool

    def _compute_losses(self, batch: Batch) -> StepResult:
        step = self._open(batch)
        self._is_computing_losses = True
        try:
            result = self._module.compute_losses(step)
        finally:
            self._is_computing_losses = False
        step.pseudo = result.pseudo
        step.finish()
        self._latest_step = step
        return result

    def _open(self, batch: Batch) -> Step:
        module = self._module
        views = module.gradient_views if self._uses_pool(batch) else ()
        if views and self._weak_pass == "joint" and "weak" not in views:
            views = (*views, "weak")
        progress = module.progress if self.graph is None else self.graph.progress
        step = Step(batch, views, self.passes, progress)
        if self._weak_pass == "batch":
            step.run_shared_pass()  # which leaves its statistics for the weak view
        return step

    def _whole_step(self, batch: Batch, average_weight: Tensor) -> StepResult:
        """All that Lightning would do around the losses, for a CUDA graph to hold."""
        module = self._module
        optimizer = module.trainer.optimizers[0]
        optimizer.zero_grad()
        result = self._compute_losses(batch)
        result.losses["loss"].backward()
        self.update_state()
        self._is_skipped = optimization.skip_step_if_not_finite(optimizer)
        optimizer.step()
        module.average.update(average_weight, self._is_skipped)
        return result

    def _start_networks(self) -> None:
        module = self._module
        network = module.network
        resting = layers_in_eval(network) if network.encoder.training else []
        train_all_but(module, [*resting, *module.pipeline.resting_layers])
        module.average.follow(network)
        if self._weak_pass == "batch":
            network.keep_only_latest_statistics()
        wrapper = module.trainer.strategy.model
        sums_in_any_order = module.device.type == "cpu" and distributed.world_size() > 2
        if isinstance(wrapper, DistributedDataParallel) and sums_in_any_order:
            wrapper.register_comm_hook(None, distributed.average_in_any_order)

    def _can_capture(self) -> bool:
        module = self._module
        has_fixed_shapes = module.spec.modality == "image" and not module.pipeline.is_frozen
        if stays_eager(module) or not has_fixed_shapes:
            return False
        parts = [module, module.data.views, *module.network.modules()]
        return capture.can_capture(module.trainer, parts)

    def _new_passes(self) -> Passes:
        # A graph cannot hold other graphs, and graphs reuse the gradients that accumulation keeps.
        own_graphs = self.graph is None and self._module.trainer.accumulate_grad_batches == 1
        return Passes(self._module, own_graphs)
