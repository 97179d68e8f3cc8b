"""SemiReward (Li et al., ICLR 2024, arXiv:2310.03013)."""

from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer
from torch import Tensor, nn

from ssl_lightning import distributed
from ssl_lightning.batch import Batch, PseudoLabels
from ssl_lightning.callbacks.plugin import Plugin
from ssl_lightning.errors import require
from ssl_lightning.module import SSLModule
from ssl_lightning.optimization import skip_step_if_not_finite
from ssl_lightning.selection.reward import BINS, Generator, Rewarder, similarity, spread_over_bins
from ssl_lightning.step import Step
from ssl_lightning.tasks import Regression

KEPT_SAMPLE = 0.1


class SemiReward(Plugin):
    """Selects pseudo-labels by the reward of a small network, which learns beside the student.

    Args:
        paper: Use the paper's exact form.
        first_stage: The share of the steps in which the rewarder only learns.
        lr: Adam's learning rate for the rewarder and the generator.
    """

    order = 1

    def __init__(self, paper: bool = False, first_stage: float = 0.1, lr: float = 5e-4) -> None:
        super().__init__()
        require(0 <= first_stage <= 1, "first_stage", first_stage, "a share of the steps, such as 0.1")
        self.paper, self.first_stage, self.lr = paper, first_stage, lr

    def attach(self, module: SSLModule) -> None:
        module.require_pseudo_labels("SemiReward", of_classes=False)
        module.refiners[self.order] = self

    def build(self, module: SSLModule) -> dict[str, Any]:
        self.task = module.task
        label_size = BINS if isinstance(self.task, Regression) else self.task.num_outputs
        self.rewarder = Rewarder(module.num_features, label_size).to(module.device)
        self.generator = Generator(module.num_features, label_size).to(module.device)
        networks: dict[str, nn.Module] = {"rewarder": self.rewarder, "generator": self.generator}
        adams = {
            f"{name}_adam": torch.optim.Adam(net.parameters(), self.lr, fused=True) for name, net in networks.items()
        }
        return networks | adams

    def label_vectors(self, targets: Tensor) -> Tensor:
        if isinstance(self.task, Regression):
            return spread_over_bins(self.task.standardise(targets))
        return F.one_hot(targets, self.task.num_outputs).float()

    def refine(self, module: SSLModule, step: Step, pseudo: PseudoLabels) -> PseudoLabels:
        if module.progress < self.first_stage:
            return pseudo
        rewards = self.rewarder(step["weak"].features, self.label_vectors(pseudo.target))
        return PseudoLabels(pseudo.target, pseudo.weight * (rewards >= distributed.mean_over_ranks(rewards.mean())))

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, batch_idx: int) -> None:
        step, pseudo = outputs["step"], outputs["pseudo"]
        features, labels = step["labeled"].features.detach(), self.label_vectors(batch.targets)
        weights = torch.ones(len(labels), device=labels.device)
        if pseudo is not None and batch.number >= self.first_stage * pl_module.steps * trainer.accumulate_grad_batches:
            count = max(1, int(KEPT_SAMPLE * len(batch.rows)))  # rows come in random order
            features = torch.cat([features, step["weak"].features[:count].detach()])
            labels = torch.cat([labels, self.label_vectors(pseudo.target[:count])])
            weights = torch.cat([weights, (pseudo.weight[:count] > 0).float()])
        weights = weights / weights.sum()
        guesses = self.generator(features)
        error = self.rewarder(features, guesses.detach()) - similarity(labels, guesses.detach())
        self._descend("rewarder", (weights * error.square()).sum())
        self._descend("generator", (weights * (self.rewarder(features, guesses) - 1).square()).sum())

    def _descend(self, name: str, loss: Tensor) -> None:
        """One Adam step of one network; the other one, and the student, get no gradient."""
        weights, adam = [*self.state[name].parameters()], self.state[f"{name}_adam"]
        gradients = torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, weights)])
        shared = distributed.mean_over_ranks(gradients).split([weight.numel() for weight in weights])
        for weight, gradient in zip(weights, shared, strict=True):
            weight.grad = gradient.view_as(weight)
        skip_step_if_not_finite(adam)
        adam.step()
