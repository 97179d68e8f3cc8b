"""The training step that every method shares, and the hooks by which methods differ."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ssl_lightning.core import lifecycle, optimization, saving
from ssl_lightning.core.base import ModuleBase
from ssl_lightning.core.batch import Batch, PseudoLabels
from ssl_lightning.core.data import TrainingData
from ssl_lightning.core.network import Network
from ssl_lightning.core.pipelines import check_mixable
from ssl_lightning.core.sampling import Sampling
from ssl_lightning.core.spec import DataSpec
from ssl_lightning.core.step import Step, StepOutputs, StepResult
from ssl_lightning.core.tasks import task_of
from ssl_lightning.errors import UsageError
from ssl_lightning.runtime import checkpoint as checkpoints


class SSLModule(ModuleBase):
    """Minimises ``L_s + unlabeled_weight * L_u + regularisers``.

    A method overrides what its paper changes: :meth:`propose`, :meth:`unlabeled_loss`,
    :meth:`regularise`. :class:`ModuleOptions` explains the arguments.

    Example:
        >>> class Confident(SSLModule):
        ...     def propose(self, step):
        ...         confidence, label = step["weak"].probs.max(dim=1)
        ...         return PseudoLabels(label, (confidence > 0.9).float())
        >>> Confident(encoder="wrn-28-2").is_built  # that takes data, or a checkpoint
        False
    """

    # What a method says about itself.
    gradient_views: tuple[str, ...] = ("strong",)
    target_view = "weak"  # the pass that pseudo-labels come from, which plug-ins reuse
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    has_pseudo_labels: ClassVar[bool] = True
    ignores_rejected_rows: ClassVar[bool] = True  # no loss reads a row of weight 0
    propose_is_optional: ClassVar[bool] = False  # it may be left out while a plug-in proposes
    whitens_features: ClassVar[bool] = False  # helps to find neighbours, and harms a plain head
    learns_by_steps: ClassVar[bool] = True  # False: start_network does all, on features as stored
    is_calibrated: ClassVar[bool] = False  # its softmax is the chance of being right
    compiles_by_default: ClassVar[bool] = True  # False: it has not yet been tested on a GPU
    chooses_encoder: ClassVar[bool] = False  # and reads class names; see pipeline.blocks
    needs_held_out = False  # asks for cal and th rows

    # The step.

    def training_step(self, batch: Batch, batch_idx: int) -> StepOutputs:
        """Run :meth:`compute_losses` on ``batch``. Callbacks get the step and its pseudo-labels."""
        losses, step, pseudo = self.stepper.take_step(batch)
        return {"loss": losses["loss"], "losses": losses, "step": step, "pseudo": pseudo}

    def compute_losses(self, step: Step) -> StepResult:
        """Settle the pseudo-labels and sum the losses, which run the passes that they read."""
        checked = self.stepper.checked
        pseudo = self.stepper.settle_pseudo_labels(step)
        losses = {"labeled_loss": checked(self.labeled_loss(step), "labeled_loss")}
        total = losses["labeled_loss"]
        if pseudo is not None:
            losses["unlabeled_loss"] = checked(self.unlabeled_loss(step, pseudo), "unlabeled_loss")
            total = total + self.unlabeled_weight * losses["unlabeled_loss"]
            total = total + checked(self.regularise(step, pseudo), "regularise")
        for term in self.plugins.loss_terms:
            total = total + term.loss(self, step, pseudo)
        return StepResult({"loss": total, **losses}, step, pseudo)

    # What a method overrides.

    def propose(self, step: Step) -> PseudoLabels:
        """The batch's pseudo-labels, usually from ``step["weak"]``."""
        raise UsageError(
            f"{type(self).__name__} uses the pool, so it needs propose(step). To take every "
            "row's prediction, return self.accept_all(step)."
        )

    def labeled_loss(self, step: Step) -> Tensor:
        """``L_s``: the mean cross-entropy, or in regression the mean absolute error."""
        return self.task.loss(step["labeled"].logits, step.batch.targets).mean()

    def unlabeled_loss(self, step: Step, pseudo: PseudoLabels) -> Tensor:
        """``L_u``: a mean over all unlabeled rows, rejected ones included."""
        return (pseudo.weight * self.task.loss(step["strong"].logits, pseudo.target)).mean()

    def regularise(self, step: Step, pseudo: PseudoLabels) -> Tensor | float:
        """Any further terms of the loss, with their weights."""
        return 0.0

    def update_state(self, step: Step, pseudo: PseudoLabels) -> None:
        """Take in the final pseudo-labels, whoever proposed them, after the backward pass."""

    def make_view(self, name: str, batch: Batch) -> Tensor:
        """The inputs behind ``step[name]``: a new draw, for any view but "labeled"."""
        return self.stepper.passes.built_in_view(name, batch)

    def make_labeled_view(self, batch: Batch) -> Tensor:
        """The inputs behind ``step["labeled"]``."""
        return self.stepper.passes.built_in_view("labeled", batch)

    def default_steps(self, spec: DataSpec) -> int:
        """The length of a run whose Trainer sets none. ``pipeline`` is set."""
        return optimization.default_steps(self.pipeline.kind, spec)

    def default_optimization(self, spec: DataSpec) -> optimization.Optimization:
        """The optimiser and its schedule, where no option says otherwise. ``pipeline`` is set."""
        return optimization.default_settings(self.pipeline.kind, task_of(spec).num_outputs)

    def build_head(self, num_features: int, num_outputs: int) -> nn.Module:
        """The layer from ``(B, num_features)`` features to ``(B, num_outputs)`` logits."""
        return nn.Linear(num_features, num_outputs)

    def build_network(self, head: nn.Module) -> Network:
        """The encoder in training, or a normaliser of frozen features, under ``head``."""
        return Network(self.pipeline.network_encoder(self.spec), head)

    def start_network(self, data: TrainingData, labeled: Tensor) -> None:
        """Set the first weights of a new network from the ``(L,)`` rows that it learns from."""
        self.pipeline.start_network(self.network, data, labeled, self.whitens_features)

    def build_state(self) -> None:
        """Create statistics and extra layers. ``spec``, ``task`` and ``num_features`` are set."""

    def sampling(self) -> Sampling:
        """What batches draw from: the whole pool, or none of it for a method that uses none."""
        return Sampling(None if self.uses_pool else torch.empty(0, dtype=torch.long))

    def class_thresholds(self) -> Tensor | None:
        """The ``(C,)`` scores that pseudo-labels need at present, for the report."""
        return None

    def observe_pool(self, probs: Tensor, histogram: Tensor) -> None:
        """Hear of a proposer's pass over the pool: the ``(C,)`` mean softmax and class shares."""

    # What a method or a plug-in may use.

    def accept_all(self, step: Step) -> PseudoLabels:
        """Every row's prediction on ``target_view``, at weight 1."""
        target = self.task.predict(step[self.target_view].logits)
        return PseudoLabels(target, torch.ones(len(target), device=target.device))

    def require_pseudo_labels(self, user: str, of_classes: bool = True) -> None:
        """Refuse the plug-in called ``user`` where it would have nothing to work on."""
        if not self.has_pseudo_labels:
            name = type(self).__name__
            raise UsageError(f"{user} works on pseudo-labels, and {name} has none. Try FreeMatch.")
        if of_classes and lifecycle.data_source(self.trainer).is_regression:
            raise UsageError(
                f"{user} works on classes, so it has no meaning for regression. Leave it out."
            )

    def require_mixable_inputs(self) -> None:
        """Refuse token ids and padded waveforms, which cannot be blended or perturbed."""
        check_mixable(type(self).__name__, self.pipeline, self.spec)

    @property
    def uses_pool(self) -> bool:
        """Whether it has an unlabeled loss: on ``gradient_views``, or on passes of its own."""
        return bool(self.gradient_views) or self._overrides("unlabeled_loss")

    @classmethod
    def _overrides(cls, hook: str) -> bool:
        """Whether this method has its own version of the ``hook`` of this name."""
        return getattr(cls, hook) is not getattr(SSLModule, hook)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: checkpoints.Source,
        map_location: torch.device | str | int | None = None,
        *,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **overrides: Any,
    ) -> Self:
        """Rebuild the saved method, whichever class this is called on. Nothing is downloaded.

        Args:
            checkpoint_path: A path, a URL or an open file.
            map_location: The model's device; by default the CPU.
            strict: False allows weights that the model lacks, or that the checkpoint does.
            weights_only: False lets the file run code, as any pickle can.
            **overrides: Options that replace the saved ones.
        """
        arguments = checkpoint_path, map_location, strict, weights_only, overrides
        return saving.load(cls, SSLModule, *arguments)
