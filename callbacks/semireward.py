"""SemiReward (Li et al., ICLR 2024, arXiv:2310.03013)."""

from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from ssl_lightning import distributed
from ssl_lightning.batch import Batch, Outputs, PseudoLabels
from ssl_lightning.callbacks.plugin import Plugin
from ssl_lightning.errors import require
from ssl_lightning.module import SSLModule
from ssl_lightning.optimization import skip_step_if_not_finite
from ssl_lightning.selection.memory import NO_SLOT
from ssl_lightning.selection.reward import BINS, Generator, MemoryRewarder, PaperRewarder, similarity, spread_over_bins
from ssl_lightning.step import Step
from ssl_lightning.tasks import Regression

SAMPLE_EVERY = 10  # the paper's 10% of the kept rows
REFIT_EVERY = 10  # batches


class SemiReward(Plugin):
    """Selects pseudo-labels by the reward of a small network, which learns beside the student.

    Args:
        paper: Use the paper's rewarder and rule, in place of the one that attends to a memory of the pool.
        first_stage: The share of the steps in which the rewarder only learns.
        lr: Adam's learning rate for the rewarder and the generator.
        memory: The most pool rows that the rewarder remembers.
    """

    order = 1
    rewarder: PaperRewarder | MemoryRewarder

    def __init__(self, paper: bool = False, first_stage: float = 0.1, lr: float = 5e-4, memory: int = 2048) -> None:
        super().__init__()
        require(0 <= first_stage <= 1, "first_stage", first_stage, "a share of the steps, such as 0.1")
        require(lr > 0, "lr", lr, "above 0")
        require(memory > 1, "memory", memory, "a number of rows, such as 2048")
        self.paper, self.first_stage, self.lr, self.memory = paper, first_stage, lr, memory

    def attach(self, module: SSLModule) -> None:
        module.require_pseudo_labels("SemiReward", of_classes=False)
        module.refiners[self.order] = self

    def build(self, module: SSLModule) -> dict[str, Any]:
        self.task, self.of_classes = module.task, not isinstance(module.task, Regression)
        self.view = module.target_view
        self.slots = min(self.memory, module.spec.pool_size)
        sizes = module.num_features, self.task.num_outputs if self.of_classes else BINS
        self.rewarder = PaperRewarder(*sizes) if self.paper else MemoryRewarder(*sizes, self.slots, self.of_classes)
        self.generator = Generator(*sizes)
        networks = {"rewarder": self.rewarder.to(module.device), "generator": self.generator.to(module.device)}
        adams = {
            f"{name}_adam": torch.optim.Adam(net.parameters(), self.lr, fused=True) for name, net in networks.items()
        }
        return networks | adams

    def label_vectors(self, targets: Tensor) -> Tensor:
        if isinstance(self.task, Regression):
            return spread_over_bins(self.task.standardise(targets))
        return torch.zeros(len(targets), self.task.num_outputs, device=targets.device).scatter_(1, targets[:, None], 1)

    def opinions(self, outputs: Outputs) -> Tensor:
        """The student's outputs as label vectors."""
        return outputs.probs if self.of_classes else spread_over_bins(outputs.logits[:, 0])

    @torch.no_grad()
    def reward(self, outputs: Outputs, targets: Tensor, rows: Tensor) -> Tensor:
        """The rewards for giving ``targets`` to the pool rows at the positions ``rows``."""
        reading = self.rewarder.read(outputs.features, self.opinions(outputs), rows % self.slots)
        return self.rewarder(reading, self.label_vectors(targets))

    def refine(self, module: SSLModule, step: Step, pseudo: PseudoLabels) -> PseudoLabels:
        rewarder, outputs, (target, weight) = self.rewarder, step[self.view], pseudo
        selects = module.progress >= self.first_stage
        if isinstance(rewarder, PaperRewarder):
            if not selects:
                return pseudo
            rewards = self.reward(outputs, target, step.batch.rows)
            return PseudoLabels(target, weight * (rewards >= distributed.mean_over_ranks(rewards.nanmean())))
        beliefs = rewarder.read_and_store(outputs.features, self.opinions(outputs), step.batch.rows % self.slots)
        if step.batch.number % REFIT_EVERY == 0:
            rewarder.refit()
        if not selects:
            return pseudo
        if self.of_classes and module.proposer is None:  # PabLO's labels keep their error bound
            target, weight = rewarder.merits(beliefs).argmax(dim=1), torch.ones_like(weight)
        labels = self.label_vectors(target)
        return PseudoLabels(target, weight * rewarder.weigh(rewarder(beliefs, labels), labels))

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if outputs["pseudo"] is not None:
            selects = batch.number // trainer.accumulate_grad_batches / pl_module.steps >= self.first_stage
            self.learn(outputs["step"], outputs["pseudo"] if selects else None)

    def learn(self, step: Step, pseudo: PseudoLabels | None) -> None:
        """Train the rewarder and then the generator, on the labeled rows and a sample of the kept ones."""
        batch, ones = step.batch, torch.ones(len(step.batch.targets), device=step.batch.targets.device)
        parts = [*step["labeled"], batch.targets, ones, NO_SLOT * ones.long()]
        if pseudo is not None:
            # Rows come in random order. Their place in the global batch picks the same ones on any number of ranks.
            sample = slice(-distributed.rank() * len(batch.rows) % SAMPLE_EVERY, None, SAMPLE_EVERY)
            pool = [*step[self.view], pseudo.target, pseudo.weight > 0, batch.rows % self.slots]
            parts = [torch.cat([part, more[sample]]) for part, more in zip(parts, pool, strict=True)]
        features, logits, targets, kept, slots = (part.detach() for part in parts)
        reading = self.rewarder.read(features, self.opinions(Outputs(features, logits)), slots)
        guesses, weights = self.generator(features), kept / len(ones)
        error = self.rewarder(reading, guesses.detach()) - similarity(self.label_vectors(targets), guesses.detach())
        self._descend("rewarder", weights @ error.square())
        self._descend("generator", weights @ (self.rewarder(reading.detach(), guesses) - 1).square())

    def _descend(self, name: str, loss: Tensor) -> None:
        """One Adam step of one network; the other one, and the student, get no gradient."""
        weights, adam = [*self.state[name].parameters()], self.state[f"{name}_adam"]
        gradients = torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, weights)])
        shared = distributed.mean_over_ranks(gradients).split([weight.numel() for weight in weights])
        for weight, gradient in zip(weights, shared, strict=True):
            weight.grad = gradient.view_as(weight)
        skip_step_if_not_finite(adam)
        adam.step()
