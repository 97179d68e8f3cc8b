"""SemiReward (Li et al., ICLR 2024, arXiv:2310.03013)."""

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn

from ssl_lightning import distributed
from ssl_lightning.callbacks.plugin import Plugin, Stateful
from ssl_lightning.callbacks.semireward_default import (
    DEPARTURES,
    FrozenWitnesses,
    TrainingWitnesses,
    Witnesses,
)
from ssl_lightning.core.batch import Batch, PseudoLabels
from ssl_lightning.core.optimization import skip_step_if_not_finite
from ssl_lightning.core.step import Step, StepOutputs
from ssl_lightning.errors import require
from ssl_lightning.module import SSLModule
from ssl_lightning.runtime.seeds import StepStream, reseed
from ssl_lightning.selection.reward import (
    Generator,
    PaperRewarder,
    WitnessRewarder,
    check_rewarder,
    label_size,
    label_vectors,
    similarity,
)

PAPER_FIRST_STAGE = 0.1
PAPER_LR = 5e-4
SAMPLE_EVERY = 10  # the paper's 10% of the kept rows


class SemiReward(Plugin):
    """Selects pseudo-labels by the reward of a small network, which learns beside the student.

    The default rewarder learns how far to trust several *witnesses* of a row's label: three linear
    heads, and the student and its average where the encoder trains. It learns from labeled rows on
    which they can err. docs/semireward.md has the formulas.

    Args:
        paper: Use the paper's rewarder, training and rule.
        first_stage: The share of the steps in which the rewarder only learns.
        lr: Adam's learning rate for the rewarder and the generator.
        memory: The most pool rows that the default's linear heads learn from.
        rewarder: Your own network in the place of the paper's, under the paper's training and
            rule. It maps ``(B, D)`` features and ``(B, L)`` label vectors to ``(B,)`` rewards in
            [0, 1]. ``L`` is the number of classes, or 32 in regression. Lazy layers such as
            ``nn.LazyLinear`` find both sizes themselves.

    Example:
        >>> trainer = Trainer(max_steps=300, callbacks=[SemiReward(paper=True)])
    """

    order = 1
    rewarder: nn.Module
    witnesses: Witnesses | None  # the default form's
    _is_fitted: bool

    def __init__(
        self,
        paper: bool = False,
        first_stage: float = PAPER_FIRST_STAGE,
        lr: float = PAPER_LR,
        memory: int = 2048,
        rewarder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        require(0 <= first_stage <= 1, "first_stage", first_stage, "a share of the steps, like 0.1")
        require(lr > 0, "lr", lr, "above 0")
        require(memory > 1, "memory", memory, "a number of rows, such as 2048")
        is_module = isinstance(rewarder, nn.Module | None)
        require(is_module, "rewarder", rewarder, "an instance of nn.Module")
        self.paper = paper
        self.first_stage = first_stage
        self.lr = lr
        self.memory = memory
        self.own_rewarder = rewarder
        self.hears_witnesses = not paper and rewarder is None

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: SSLModule, batch: Batch, batch_idx: int
    ) -> None:
        """Enter stage 2 when it is due. The default form also learns here, at its refits."""
        self.selects.fill_(pl_module.progress >= self.first_stage)
        witnesses = self.witnesses
        if witnesses is None or not len(batch.rows):
            return
        if not self._is_fitted or witnesses.is_outdated(batch.number):
            keys = pl_module.seed, batch.number, pl_module.global_rank, StepStream.SEMIREWARD
            reseed(pl_module.device, *keys)
            lesson = witnesses.refit()
            for _ in range(witnesses.updates_per_refit):
                self.learn(*lesson)
            self._is_fitted = True

    # The paper's rule and training.

    def refine(self, module: SSLModule, step: Step, pseudo: PseudoLabels) -> PseudoLabels:
        """Tensor work alone, the same in both stages, so that a CUDA graph can replay it."""
        if self.witnesses is None:
            chosen = self._keep_above_mean(step, pseudo)
        else:
            chosen = self.witnesses.weigh(step, pseudo)
        target = torch.where(self.selects, chosen.target, pseudo.target)
        return PseudoLabels(target, torch.where(self.selects, chosen.weight, pseudo.weight))

    def _keep_above_mean(self, step: Step, pseudo: PseudoLabels) -> PseudoLabels:
        features = step[self.module.target_view].features
        rewards = self.rewarder(features, label_vectors(pseudo.target, self.module.task))
        is_kept = rewards >= distributed.mean_over_ranks(rewards.nanmean())
        return PseudoLabels(pseudo.target, pseudo.weight * is_kept)

    def on_train_batch_end(
        self,
        trainer: Trainer,
        pl_module: SSLModule,
        outputs: StepOutputs,
        batch: Batch,
        batch_idx: int,
    ) -> None:
        """The paper's training: on the labeled batch, and in stage 2 on some kept rows too."""
        step = outputs["step"]
        pseudo = outputs["pseudo"]
        if self.hears_witnesses or pseudo is None:
            return
        # Rows come in random order. Their place in the global batch picks the same ones on any
        # number of ranks.
        first = -distributed.rank() * len(batch.rows) % SAMPLE_EVERY
        sample = slice(first, None, SAMPLE_EVERY)
        sampled_features = step[pl_module.target_view].features[sample]
        features = torch.cat([step["labeled"].features, sampled_features]).detach()
        targets = torch.cat([batch.targets, pseudo.labels[sample]]).detach()
        is_kept = (pseudo.weight[sample] > 0) & self.selects
        counts = torch.cat([torch.ones_like(batch.targets, dtype=torch.bool), is_kept])
        labels = label_vectors(targets, pl_module.task)
        self.learn(features, features, labels, counts / len(batch.targets))

    def learn(self, inputs: Tensor, features: Tensor, labels: Tensor, weights: Tensor) -> None:
        """One step of the rewarder on ``L_R``, then one of the generator on ``L_G``.

        Args:
            inputs: What the rewarder reads of each of ``N`` rows.
            features: ``(N, D)``, which the generator reads.
            labels: ``(N, L)`` true label vectors.
            weights: ``(N,)`` shares of the losses.
        """
        generated = self.generator(features)
        rewards = self.rewarder.train()(inputs, generated.detach())
        loss = weights @ (rewards - similarity(labels, generated.detach())).square()
        if isinstance(self.rewarder, WitnessRewarder):  # one label a row teaches too little
            loss = loss + self.rewarder.log_loss(inputs, labels, (weights > 0).float())
        self._descend("rewarder", self.rewarder, loss)
        rewards = self.rewarder.eval()(inputs, generated)
        self._descend("generator", self.generator, weights @ (rewards - 1).square())

    def _descend(self, name: str, network: nn.Module, loss: Tensor) -> None:
        """One Adam step of one network; the other one, and the student, get no gradient."""
        weights = _trainable(network)
        if not weights or not loss.requires_grad:
            return
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        shared = distributed.mean_over_ranks(flat).split([weight.numel() for weight in weights])
        for weight, gradient in zip(weights, shared, strict=True):
            weight.grad = gradient.view_as(weight)
        skip_step_if_not_finite(self._adams[name])
        self._adams[name].step()

    # Setting up.

    def attach(self, module: SSLModule) -> None:
        module.require_pseudo_labels("SemiReward", of_classes=False)
        module.plugins.add_refiner(self)

    def build(self, module: SSLModule) -> dict[str, Stateful]:
        size = label_size(module.task)
        self.selects = torch.tensor(False, device=module.device)  # whether stage 2 has begun
        self.witnesses = None
        self._is_fitted = "heads" in self._saved
        if self.hears_witnesses:
            kind = FrozenWitnesses if module.pipeline.is_frozen else TrainingWitnesses
            self.witnesses = kind(module, self.memory)
            self.rewarder = self.witnesses.rewarder
        elif self.own_rewarder is None:
            self.rewarder = PaperRewarder(module.num_features, size)
        else:
            self.rewarder = self.own_rewarder.to(module.device)
            check_rewarder(self.rewarder, module.num_features, size, module.device)
            distributed.copy_from_first_rank(self.rewarder.parameters())
        self.generator = Generator(module.num_features, size)
        parts = {} if self.witnesses is None else self.witnesses.parts
        networks = {"rewarder": self.rewarder, "generator": self.generator}
        state: dict[str, Stateful] = {}
        for name, part in (networks | parts).items():
            state[name] = part.to(module.device).eval()
        self._adams = {}
        for name, network in networks.items():
            if weights := _trainable(network):  # a user's rewarder may be a fixed rule
                self._adams[name] = torch.optim.Adam(weights, self.lr, fused=True)
                state[f"{name}_adam"] = self._adams[name]
        return state

    def departures(self) -> list[str]:
        """How this differs from the paper, and last how to get the paper's form."""
        found = [*DEPARTURES] if self.hears_witnesses else []
        settings = ["paper=true"]
        if self.own_rewarder is not None:
            name = type(self.own_rewarder).__name__
            found.append(f"SemiReward's rewarder is your own {name}, not the paper's.")
            settings.append("rewarder=null")
        if self.first_stage != PAPER_FIRST_STAGE:
            found.append(
                f"SemiReward's first stage is {self.first_stage:g} of the steps, "
                f"not {PAPER_FIRST_STAGE:g}."
            )
            settings.append(f"first_stage={PAPER_FIRST_STAGE:g}")
        if self.lr != PAPER_LR:
            found.append(f"SemiReward's learning rate is {self.lr:g}, not {PAPER_LR:g}.")
            settings.append(f"lr={PAPER_LR:g}")
        if found:
            found.append(f"For the paper's form, give SemiReward {', '.join(settings)}.")
        return found


def _trainable(network: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in network.parameters() if weight.requires_grad]
