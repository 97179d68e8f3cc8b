"""NeighborMatch, this library's own method for frozen features."""

from functools import cached_property

import torch
from torch import Tensor

from ssl_lightning import distributed
from ssl_lightning.core.batch import Batch, PseudoLabels
from ssl_lightning.core.sampling import Sampling
from ssl_lightning.core.step import Step
from ssl_lightning.errors import UsageError
from ssl_lightning.module import SSLModule
from ssl_lightning.selection.neighbors import NeighborGraph, balance, graph_sample, smooth
from ssl_lightning.selection.state import PoolTable, class_counts

REFRESHES = 15
MAX_ROW_WEIGHT = 0.3  # in labeled rows
MAX_CLASS_WEIGHT = 10.0  # in an average class's labels


class NeighborMatch(SSLModule):
    """Self-training whose pseudo-labels are propagated over a nearest-neighbour graph.

    Fifteen times in a run, the head's softmax is smoothed over the graph with the labeled rows
    clamped, aligned to a class prior, and stored as a table of labels and weights. It has no paper;
    docs/methods.md has its formulas.
    """

    whitens_features = True
    propose_is_optional = True
    class_scale: Tensor  # (C,), on the weights of each class's pseudo-labels
    shift: Tensor  # (C,), a logit adjustment in training

    def build_state(self) -> None:
        if not self.pipeline.is_frozen:
            raise UsageError(
                "NeighborMatch works on a frozen encoder's features. "
                "To train the encoder, use FreeMatch."
            )
        self.labels = PoolTable(self.spec.pool_size)
        self.weights = PoolTable(self.spec.pool_size, 0.0)
        self.register_buffer("class_scale", torch.ones(self.task.num_outputs))
        self.register_buffer("shift", torch.zeros(self.task.num_outputs))

    def on_fit_start(self) -> None:
        vars(self).pop("_graph", None)
        generator = torch.Generator().manual_seed(self.seed)
        self._labeled = graph_sample(self.data.splits["labeled"], generator)
        self.positions = graph_sample(torch.arange(self.spec.pool_size), generator)
        super().on_fit_start()

    def sampling(self) -> Sampling:
        return Sampling(pool_positions=self.positions)

    @torch.no_grad()
    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        interval = max(1, self.steps // REFRESHES) * self.trainer.accumulate_grad_batches
        is_due = batch.number >= 2 * interval and batch.number % interval == 0
        if is_due and len(batch.rows) and self.plugins.proposer is None:
            self._refresh_table()

    def propose(self, step: Step) -> PseudoLabels:
        positions = step.batch.rows
        return PseudoLabels(self.labels(positions).clamp(min=0), self.weights(positions))

    def labeled_loss(self, step: Step) -> Tensor:
        return self.task.loss(step["labeled"].logits + self.shift, step.batch.targets).mean()

    def unlabeled_loss(self, step: Step, pseudo: PseudoLabels) -> Tensor:
        losses = self.task.loss(step["strong"].logits + self.shift, pseudo.target)
        return (pseudo.weight * self.class_scale[pseudo.labels] * losses).mean()

    @cached_property
    def _graph(self) -> tuple[NeighborGraph, Tensor]:
        """The graph over the labeled rows and then the pool rows, and the latter's features."""
        rows = torch.cat([self._labeled, self.data.splits["unlabeled"][self.positions]])
        features = self.student_predictor.on_rows(self.data, rows).features.contiguous()
        return NeighborGraph(features), features[len(self._labeled) :]

    def _refresh_table(self) -> None:
        graph, pool_features = self._graph
        probs = self.network.head(pool_features).softmax(dim=1)
        targets = self.data.targets[self._labeled].to(self.device)
        label, weight = balance(smooth(probs, targets, graph), len(targets))
        self._limit_classes(label, weight)
        label = label.float()
        distributed.copy_from_first_rank([label, weight])
        positions = self.positions.to(self.device)
        self.labels.write(positions, label.long())
        self.weights.write(positions, weight)

    def _limit_classes(self, label: Tensor, weight: Tensor) -> None:
        """However large the pool, and however skewed, no class drowns out the labels."""
        classes = self.task.num_outputs
        labels_used = self.spec.labeled_size
        totals = class_counts(label, classes, weight)
        row_weight = (MAX_CLASS_WEIGHT * labels_used / classes / totals).clamp(max=MAX_ROW_WEIGHT)
        self.class_scale.copy_(row_weight * len(label) / labels_used)
        # The training logits carry the log of each class's total weight, so the head is balanced.
        self.shift.copy_((row_weight * totals / labels_used + 1 / classes).log())
