"""Whose predictions PabLO judges: the network's, or on frozen features cross-fitted heads'."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ssl_lightning import distributed
from ssl_lightning.core.batch import Outputs
from ssl_lightning.module import SSLModule
from ssl_lightning.selection.cross_fitting import FOLDS, CrossFittedHeads, FoldedRows
from ssl_lightning.selection.neighbors import graph_sample

ALL_GUESSED_AT = 0.8  # the share of the run after which the cross-fitted heads learn from every row


class Unseen(NamedTuple):
    """The teacher's outputs for labeled rows that it has not learned from, and their classes."""

    outputs: Outputs
    targets: Tensor


class NetworkTeacher:
    """The network in training, or its average.

    Attributes:
        positions: The pool positions that it can label.
        th_size: The number of rows that thresholds are estimated on.
    """

    def __init__(self, module: SSLModule, averaged: bool) -> None:
        self._data = module.data
        self._predictor = module.predictor if averaged else module.student_predictor
        self.positions = torch.arange(module.spec.pool_size)
        self.th_size = len(self._data.splits["th"])

    def update(self) -> None:
        """Nothing to do before a refit: it follows training by itself."""

    def unseen(self, split: str) -> Unseen:
        """For the rows of "cal" or "th"."""
        rows = self._data.splits[split]
        outputs = self._predictor.on_rows(self._data, rows)
        return Unseen(outputs, self._data.targets[rows].to(outputs.logits.device))

    def map_pool(self, positions: Tensor, function: Callable[[Outputs], Tensor]) -> Tensor:
        """``function`` of the outputs for the weak views at these pool positions."""

        def of_inputs(inputs: Tensor) -> Tensor:
            return function(self._predictor.on_chunk(inputs))

        rows = self._data.splits["unlabeled"][positions]
        return self._predictor.map_rows(self._data, rows, of_inputs, view="weak")


class CrossFittedTeacher:
    """Heads that score each labeled row without having seen it, so the model can train on all.

    It has the attributes and methods of :class:`NetworkTeacher`.

    Args:
        module: One with a frozen encoder.
        spares_cal: Keep ``cal`` for a confidence function. All other labels serve as ``th``.
    """

    def __init__(self, module: SSLModule, spares_cal: bool) -> None:
        self._module = module
        self._data = data = module.data
        generator = torch.Generator().manual_seed(module.seed)
        self.positions = graph_sample(torch.arange(module.spec.pool_size), generator)
        self._labeled = graph_sample(data.all_labeled_rows(), generator)
        is_cal = torch.isin(self._labeled, data.splits["cal"]) & spares_cal
        self._members = {"cal": is_cal.to(module.device), "th": ~is_cal.to(module.device)}
        self.th_size = int((~is_cal).sum())
        self.heads = CrossFittedHeads(len(self._labeled) + len(self.positions)).to(module.device)

    @cached_property
    def _rows(self) -> FoldedRows:
        module = self._module
        data = self._data
        rows = torch.cat([self._labeled, data.splits["unlabeled"][self.positions]])
        features = module.student_predictor.on_rows(data, rows).features.contiguous()
        targets = data.targets[self._labeled].to(module.device)
        folds = data.fold_numbers(self._labeled, FOLDS).to(module.device)
        return FoldedRows(features, targets, folds, module.task.num_outputs)

    def update(self) -> None:
        """One more round of self-training."""
        next_share = min(1.0, self._module.progress / ALL_GUESSED_AT)
        self._logits = self.heads(self._rows, next_share=next_share)
        distributed.copy_from_first_rank([*self._logits, *self.heads.buffers()])

    def unseen(self, split: str) -> Unseen:
        """For the rows of "cal" or "th", each by the head that has not seen it."""
        members = self._members[split]
        features = self._rows.features[: len(members)]
        outputs = Outputs(features[members], self._logits.labeled[members])
        return Unseen(outputs, self._rows.targets[members])

    def map_pool(self, positions: Tensor, function: Callable[[Outputs], Tensor]) -> Tensor:
        """``function`` of the outputs at these pool positions."""
        places = torch.searchsorted(self.positions, positions).to(self._module.device)
        features = self._rows.features[len(self._labeled) + places]
        return function(Outputs(features, self._logits.pool[places]))
