"""What SemiReward adds to its base methods, beside controls that show where a gain comes from.

``python -m benchmarks.semireward frozen`` and ``... finetune`` print the tables of docs/semireward.md. The controls
also serve any other run: ``ssl-lightning fit ... --trainer.callbacks+=benchmarks.semireward.RandomMask``.
"""

import argparse
import functools
import logging
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch import Tensor

from ssl_lightning import methods
from ssl_lightning.batch import PseudoLabels
from ssl_lightning.callbacks import SemiReward
from ssl_lightning.datamodules import AGNewsDataModule, SSLDataModule, TensorDataModule
from ssl_lightning.datamodules.base import Splits
from ssl_lightning.module import SSLModule
from ssl_lightning.step import Step


class NoLearning(SemiReward):
    """The witnesses are fitted as usual, but the rewarder keeps its first, equal trust in them."""

    def learn(self, inputs: Tensor, features: Tensor, labels: Tensor, weights: Tensor) -> None:
        pass


class RandomMask(SemiReward):
    """The base method's labels, under SemiReward's weights given to the wrong rows."""

    keeps_rewarded_labels = False

    def refine(self, module: SSLModule, step: Step, pseudo: PseudoLabels) -> PseudoLabels:
        rewarded = super().refine(module, step, pseudo)
        shuffled = rewarded.weight.roll(1)  # a batch's rows come in random order
        target = rewarded.target if self.keeps_rewarded_labels else pseudo.target
        return PseudoLabels(target, torch.where(self.selects, shuffled, pseudo.weight))


class LabelsOnly(RandomMask):
    """The rewarder's labels under the same random mask, which leaves out only its choice of rows."""

    keeps_rewarded_labels = True


PLUGINS: dict[str, Callable[[], SemiReward]] = {
    "SemiReward": SemiReward,
    "NoLearning": NoLearning,
    "RandomMask": RandomMask,
    "LabelsOnly": LabelsOnly,
    "paper": functools.partial(SemiReward, paper=True),
}
TUNED_ON = ("ag_news", "eurosat", "digits", "clinc150", "magnetic_tile", "emodb")
FROZEN_STEPS, MAX_POOL = 300, 4_000
FINETUNE_STEPS, FINETUNE_ENCODER = 200, "sentence-transformers/all-MiniLM-L6-v2"


class FewLabels(TensorDataModule):
    """A third of the rows are the test set, for every seed. The seed draws the labels and the pool."""

    prints_overview = False

    def __init__(self, name: str, per_class: int, seed: int) -> None:
        from benchmarks.data import features

        super().__init__(*features(name), seed=seed, labeled_batch=32, unlabeled_batch=128)
        self.per_class = per_class

    def split(self, held_out: bool) -> Splits:
        targets = self.targets.numpy()
        order = torch.randperm(len(targets), generator=torch.Generator().manual_seed(0)).numpy()
        test, rest = np.split(order, [len(order) // 3])
        rest = np.random.default_rng(self.seed).permutation(rest)
        labeled = np.concatenate([rest[targets[rest] == label][: self.per_class] for label in np.unique(targets)])
        return {"labeled": labeled, "unlabeled": rest[~np.isin(rest, labeled)][:MAX_POOL], "test": test}


class Scores(NamedTuple):
    """On the test rows after the last step, in percent."""

    balanced_accuracy: float
    accuracy: float


def train_and_test(model: SSLModule, data: SSLDataModule, steps: int, plugin: str | None) -> Scores:
    quiet: Any = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    callbacks: Any = [PLUGINS[plugin]()] if plugin else []
    trainer = Trainer(max_steps=steps, devices=1, limit_val_batches=0, callbacks=callbacks, **quiet)
    trainer.fit(model, data)
    scores = trainer.test(model, data, verbose=False)[0]
    return Scores(100 * scores["test_balanced_accuracy"], 100 * scores["test_accuracy"])
