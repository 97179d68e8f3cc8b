"""SemiReward's default form, whose rewarder weighs witnesses. It is not in the paper."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ssl_lightning import distributed
from ssl_lightning.callbacks.plugin import Buffers
from ssl_lightning.core.batch import Outputs, PseudoLabels
from ssl_lightning.core.step import Step
from ssl_lightning.core.tasks import Regression
from ssl_lightning.module import SSLModule
from ssl_lightning.selection.memory import Memory
from ssl_lightning.selection.reward import (
    RewardWeighting,
    WitnessRewarder,
    label_size,
    label_vectors,
)
from ssl_lightning.selection.witnesses import FOLDS, ClassHeads, Rows, ValueHeads

REFITS = 20  # while the encoder trains
MIN_STEPS_BETWEEN_REFITS = 10
MAX_STEPS_BETWEEN_REFITS = 100

DEPARTURES = (
    "SemiReward's rewarder weighs the opinions of three linear heads, and of the student and its "
    "average if the encoder trains, where the paper's is an attention network on the row's "
    "features.",
    "It learns at refits, from labeled rows that are held out or strongly augmented and with an "
    "added log loss, where the paper's learns at every step from the labeled batch and some "
    "pseudo-labels.",
    "For classes, unless PabLO proposes the labels, the best-rewarded class replaces the method's "
    "label and threshold, where the paper only drops pseudo-labels.",
    "A pseudo-label's weight falls smoothly below the mean reward of its class, where the paper "
    "drops those below the batch's mean.",
)


class Lesson(NamedTuple):
    """``N`` labeled rows for the rewarder and the generator, as ``SemiReward.learn`` takes them."""

    opinions: Tensor  # (N, W, O), the witnesses' outputs where they can err
    features: Tensor
    labels: Tensor
    weights: Tensor


class Witnesses(ABC):
    """Those who give their opinion of a row's label, and the rewarder that weighs the opinions.

    Args:
        module: One whose training is about to start.
        memory: The most pool rows that the linear heads learn from.

    Attributes:
        parts: What a checkpoint keeps, besides the rewarder.
    """

    num_networks: ClassVar[int]  # that are witnesses, beside the linear heads
    max_labeled_rows: ClassVar[int]
    updates_per_refit: ClassVar[int]

    def __init__(self, module: SSLModule, memory: int) -> None:
        self.module = module
        self.memory = memory
        self.of_classes = module.spec.classes is not None
        size = label_size(module.task)
        width = module.num_features
        self.heads = ClassHeads(width, size) if self.of_classes else ValueHeads(width)
        self.scale = RewardWeighting(size)
        self.rewarder = WitnessRewarder(self.heads.count + self.num_networks, self.of_classes)
        self.parts: dict[str, nn.Module] = {"heads": self.heads, "scale": self.scale}

    def weigh(self, step: Step, pseudo: PseudoLabels) -> PseudoLabels:
        """The best-rewarded classes, or else the proposed labels, at their rewards' weights."""
        expected_labels = self.rewarder.expected_labels(self._opinions(step))
        if self.of_classes:
            rewards, classes = expected_labels.max(dim=1)
            self.scale.update(rewards, classes)
            if self.module.plugins.proposer is None:  # PabLO's labels keep their error bound
                return PseudoLabels(classes, self.scale(rewards, classes))
        labels = label_vectors(pseudo.target, self.module.task)
        rewards = (expected_labels * labels).sum(dim=1)
        bins = labels.argmax(dim=1)
        if not self.of_classes:
            self.scale.update(rewards, bins)
        return PseudoLabels(pseudo.target, pseudo.weight * self.scale(rewards, bins))

    def refit(self) -> Lesson:
        """Fit the heads anew, and hear all witnesses on labeled rows where they can err."""
        module = self.module
        task = module.task
        rows = self._labeled_rows()
        targets = module.data.targets[rows].to(module.device)
        values = task.standardise(targets) if isinstance(task, Regression) else targets
        features = module.predictor.on_rows(module.data, rows).features
        opinions = self._fit(rows, features, values)
        distributed.copy_from_first_rank(self.heads.buffers())
        counts = self.heads.can_hold_out(values).float()
        weights = counts / counts.sum().clamp(min=1)
        return Lesson(opinions, features, label_vectors(targets, task), weights)

    @abstractmethod
    def is_outdated(self, batch_number: int) -> bool:
        """Whether fitted heads need a refit before this batch."""

    @abstractmethod
    def _opinions(self, step: Step) -> Tensor:
        """``(B, W, O)`` for the batch's pool rows."""

    @abstractmethod
    def _fit(self, rows: Tensor, features: Tensor, values: Tensor) -> Tensor:
        """Fit the heads on these labeled rows, and return the ``(N, W, O)`` opinions of them."""

    def _labeled_rows(self) -> Tensor:
        """The same sample at every refit, class by class."""
        module = self.module
        rows = _shuffled(module.data.splits["labeled"], module.seed)
        if not self.of_classes:
            return rows[: self.max_labeled_rows]
        classes, order = module.data.targets[rows].sort(stable=True)
        place_in_class = torch.arange(len(rows)) - torch.searchsorted(classes, classes)
        most_of_a_class = max(FOLDS, self.max_labeled_rows // module.task.num_outputs)
        return rows[order][place_in_class < most_of_a_class]


class FrozenWitnesses(Witnesses):
    """The linear heads alone, fitted once.

    The student is no witness here: no view of labeled rows makes it err as it does on the pool.
    """

    num_networks = 0
    max_labeled_rows = 16_384  # they cost nothing to read
    updates_per_refit = 60

    def is_outdated(self, batch_number: int) -> bool:
        return False

    def _opinions(self, step: Step) -> Tensor:
        return self.heads(step[self.module.target_view].features)

    def _fit(self, rows: Tensor, features: Tensor, values: Tensor) -> Tensor:
        module = self.module
        pool_rows = _shuffled(module.data.splits["unlabeled"], module.seed)[: self.memory]
        pool = module.student_predictor.on_rows(module.data, pool_rows).features
        in_pool = torch.ones(len(pool), dtype=torch.bool, device=module.device)
        return self.heads.fit(Rows(features, values, features, pool, in_pool))


class TrainingWitnesses(Witnesses):
    """For an encoder in training: heads on the average's features, the student and the average."""

    num_networks = 2
    max_labeled_rows = 1_024
    updates_per_refit = 10

    def __init__(self, module: SSLModule, memory: int) -> None:
        super().__init__(module, memory)
        self.recent = Memory(min(memory, module.spec.pool_size), module.num_features)
        self.networks = Buffers(spreads=torch.ones(2, 1))  # of the student's logits and average's
        self.parts |= {"recent": self.recent, "networks": self.networks}

    def is_outdated(self, batch_number: int) -> bool:
        steps = max(self.module.steps // REFITS, MIN_STEPS_BETWEEN_REFITS)
        batches = min(steps, MAX_STEPS_BETWEEN_REFITS) * self.module.trainer.accumulate_grad_batches
        return batch_number % batches == 0

    def _opinions(self, step: Step) -> Tensor:
        """The rows' features also enter the memory."""
        average = step["teacher"]
        self.recent.write(distributed.gather(step.batch.rows), distributed.gather(average.features))
        logits = torch.stack([step["weak"].logits, average.logits], dim=1)
        return torch.cat([self.heads(average.features), logits / self.networks.spreads], dim=1)

    def _fit(self, rows: Tensor, features: Tensor, values: Tensor) -> Tensor:
        strong_features, logits = self._strong_outputs(rows)
        recent = self.recent
        heads = self.heads.fit(
            Rows(features, values, strong_features, recent.features, recent.filled)
        )
        if self.of_classes:
            spreads = logits.var(dim=2, correction=0).mean(dim=0).sqrt()
            self.networks.spreads.copy_(spreads[:, None] + 1e-12)
        return torch.cat([heads, logits / self.networks.spreads], dim=1)

    def _strong_outputs(self, rows: Tensor) -> Outputs:
        """For strong views: the average's features, and the ``(N, 2, O)`` logits of both."""
        module = self.module

        def outputs(views: Tensor) -> Tensor:
            average = module.predictor.on_chunk(views)
            student = module.student_predictor.on_chunk(views)
            return torch.cat([average.features, student.logits, average.logits], dim=1)

        joined = module.student_predictor.map_rows(module.data, rows, outputs, view="strong")
        features, logits = joined.tensor_split([module.num_features], dim=1)
        return Outputs(features, logits.unflatten(1, (2, -1)))


def _shuffled(rows: Tensor, seed: int) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))]
