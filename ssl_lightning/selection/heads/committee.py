"""All heads on one set of rows, fitted once for each set of folds that is left out."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.runtime.cores import map_over_cores, one_thread_an_operation
from ssl_lightning.runtime.seeds import Stream, random_stream
from ssl_lightning.selection.heads.catalogue import (
    Head,
    Situation,
    classifier_heads,
    regressor_heads,
)
from ssl_lightning.selection.heads.classifiers import Classifiers
from ssl_lightning.selection.heads.inputs import Features, Labels
from ssl_lightning.selection.heads.mixing import Evidence, Mix, mix_classifiers, mix_regressors
from ssl_lightning.selection.heads.network import CONSTANT, Familiarity, MixedHead
from ssl_lightning.selection.heads.products import product, rounded
from ssl_lightning.selection.heads.regressors import Regressors
from ssl_lightning.selection.heads.sampling import NO_FOLD, balanced_sample, sample
from ssl_lightning.selection.heads.spaces import SAME_PLACE, Linear, Spaces, padded_sum

MAX_POOL_ROWS = 10_000  # pseudo-labels weigh a few times the labels, so more add little
LABELED_LANDMARKS = 1_024
POOL_LANDMARKS = 256
ENOUGH_EVIDENCE = 1_500  # held-out rows; further folds are not fitted
MANY_LABELS = 200  # from here on, a mix is chosen on the same fits that cross-validation tests
EVIDENCE_SCORES = 2**20  # of one head; among thousands of classes, fewer rows have to do
MIN_EVIDENCE = 500
BATCH_SCORES = 2**21  # numbers in one batch of fits
RULED_OUT = -1e4

LeftOut = frozenset[int]
NOTHING: LeftOut = frozenset()


@contextmanager
def solving() -> Iterator[None]:
    """How a committee is used: without gradients or autocast, and with a head on each core."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False), one_thread_an_operation():
        yield


class Committee:
    """Fits the heads without any folds that are asked for, and mixes them.

    The rows of a fold that is left out join the pool, as the rows that they stand for are in it.

    Args:
        blocks: The features of each of the joined encoders.
        labels: Of their labeled rows.
        folds: ``(L,)``.
        seed: Of the samples and the principal axes.
    """

    def __init__(
        self, blocks: Sequence[Features], labels: Labels, folds: Tensor, seed: int
    ) -> None:
        rng = random_stream(seed, Stream.HEADS)
        self.labels = labels
        self.num_classes = labels.num_classes
        self.targets = labels.targets.cpu().to(torch.long if self.num_classes else torch.float)
        self.folds = folds
        pool = sample(min(len(block.pool) for block in blocks), MAX_POOL_ROWS, rng)
        blocks = [_on_cpu(block, pool) for block in blocks]
        limit = max(LABELED_LANDMARKS, 2 * (self.num_classes or 0))
        known = balanced_sample(labels, limit, rng)
        landmarks = torch.cat([known, len(labels) + sample(len(pool), POOL_LANDMARKS, rng)])
        self.spaces = Spaces(blocks, landmarks, self.num_classes is None, rng)
        self.names = _name_weights(blocks, self.spaces) if self.num_classes else None
        self.familiarity = Familiarity()
        self._familiarities = torch.ones(len(labels), 1)
        if self.num_classes and len(labels):
            self._fit_familiarity(labels.unit_ids, known)
        self._shuffled = torch.from_numpy(rng.permutation(len(labels)))
        self._is_labeled_class = labels.class_counts() > 0
        situation = Situation(
            num_classes=self.num_classes or 1,
            width=self.spaces.width,
            has_pool=len(pool) > 0 and len(labels) <= MAX_POOL_ROWS,
            has_names=self.names is not None,
            has_label_of_each_class=bool(self._is_labeled_class.all()),
        )
        catalogue = classifier_heads if self.num_classes else regressor_heads
        self.heads: Sequence[Head] = catalogue(situation)
        affordable = max(MIN_EVIDENCE, EVIDENCE_SCORES // (self.num_classes or 1))
        self._enough_evidence = min(ENOUGH_EVIDENCE, affordable)
        self._is_nested = int(labels.can_test.sum()) < MANY_LABELS
        self._fits: dict[LeftOut, list[Linear]] = {}

    def inner_fits(self, outer: Iterable[LeftOut]) -> list[LeftOut]:
        """What has to be fitted for :meth:`evidence` to leave out each of ``outer``."""
        return [inner for left_out in outer for inner in self._inner_fits(left_out).values()]

    def fit(self, wanted: Iterable[LeftOut]) -> None:
        """Fit the heads without each of these sets of folds, unless that is done already."""
        missing = [left_out for left_out in dict.fromkeys(wanted) if left_out not in self._fits]
        size = max(1, BATCH_SCORES // (self.spaces.num_rows * (self.num_classes or 1)))
        for start in range(0, len(missing), size):
            batch = missing[start : start + size]
            heads = self._fit_batch(torch.stack([self._is_known(left_out) for left_out in batch]))
            for index, left_out in enumerate(batch):
                self._fits[left_out] = [Linear(space, weights[index]) for space, weights in heads]

    def mix(self, evidence: Evidence, reads_pool: bool = True) -> Mix:
        """Weigh and calibrate all heads, or only those that draw no pseudo-label."""
        log_priors = torch.tensor([float(head.log_prior) for head in self.heads])
        if not reads_pool:
            log_priors[[head.reads_pool for head in self.heads]] = -torch.inf
        if self.num_classes is None:
            return mix_regressors(evidence, log_priors)
        # Not the counts outside the fold: those would be against each row that it tests.
        counts = self.labels.class_counts()
        if self.names is not None and not self._is_labeled_class.all():
            counts = torch.zeros_like(counts)  # labeling has only begun, and shows no shares
        return mix_classifiers(evidence, log_priors, counts)

    def evidence(self, left_out: LeftOut) -> tuple[Tensor, Evidence]:
        """The rows of the inner folds, and their scores from fits that left them out."""
        rows = [torch.empty(0, dtype=torch.long)]
        scores = [torch.empty(len(self.heads), 0, self.num_classes or 1)]
        for fold, inner in self._inner_fits(left_out).items():
            is_evidence = self.is_testable(fold, inner) & self.labels.can_test
            rows.append(self._shuffled[is_evidence[self._shuffled]][: self._enough_evidence])
            scores.append(self._scores(inner, rows[-1]))
        tested = torch.cat(rows)
        all_scores = torch.cat(scores, dim=1)
        return tested, Evidence(all_scores, self.targets[tested], self._familiarities[tested])

    def is_testable(self, fold: int, left_out: LeftOut) -> Tensor:
        """``(L,)`` marks the rows of ``fold`` whose class has a label outside ``left_out``."""
        if self.num_classes is None:
            return self.folds == fold
        counts = self.targets[self._is_known(left_out)].bincount(minlength=self.num_classes)
        return (self.folds == fold) & (counts[self.targets] > 0)

    def predict(self, left_out: LeftOut, mixes: Sequence[Mix], rows: Tensor) -> Tensor:
        """``(M, J, C)``: each mix's outputs for these labeled rows."""
        outputs = []
        for part in rows.split(self._enough_evidence):
            scores = self._scores(left_out, part)
            outputs.append(torch.stack([mix(scores, self._familiarities[part]) for mix in mixes]))
        return torch.cat(outputs, dim=1) + self._offset()

    def deliver(self, mix: Mix) -> MixedHead:
        """The heads that saw every label, as one layer."""
        heads = self._fits[NOTHING]
        weights = [
            share * head.space.to_basis(head.weights)
            for share, head in zip(mix.shares, heads, strict=True)
        ]
        head = MixedHead(self.spaces.width, self.num_classes or 1)
        head.basis = self.spaces.basis
        head.familiarity = self.familiarity
        head.weight = mix.scale * padded_sum(weights)
        head.weight[:, 0] += mix.bias / CONSTANT
        head.offset = self._offset()
        return head

    def _fit_batch(self, is_known: Tensor) -> list[Linear]:
        fitter: Classifiers | Regressors
        if self.num_classes is None:
            fitter = Regressors(self.spaces, self.targets, is_known)
        else:
            fitter = Classifiers(self.spaces, self.targets, is_known, self.num_classes, self.names)
        dearest_first = self.heads[::-1]
        return map_over_cores(lambda head: head.fit(fitter), dearest_first)[::-1]

    def _inner_fits(self, left_out: LeftOut) -> dict[int, LeftOut]:
        """The folds that give the evidence, each with what the fit that predicts it leaves out."""
        fits, count = {}, 0
        for fold in sorted(set(self.folds.unique().tolist()) - left_out - {NO_FOLD}):
            inner = left_out | {fold} if self._is_nested else frozenset([fold])
            if count < self._enough_evidence and self._is_known(inner).any():
                fits[fold] = inner
                count += int(self.labels.can_test[self.folds == fold].sum())
        return fits

    def _is_known(self, left_out: LeftOut) -> Tensor:
        return ~torch.isin(self.folds, torch.tensor([*left_out], dtype=torch.long))

    def _scores(self, left_out: LeftOut, rows: Tensor) -> Tensor:
        return torch.stack([head.scores(rows).T for head in self._fits[left_out]])

    def _offset(self) -> Tensor:
        is_possible = self._is_labeled_class | (self.names is not None)
        return torch.where(is_possible, 0.0, RULED_OUT)

    def _fit_familiarity(self, units: Tensor, known: Tensor) -> None:
        """Measure each labeled row as a new one: against the labeled landmarks of other units."""
        distances = self.spaces.basis.distances(self.spaces.places[: len(units)])[:, : len(known)]
        is_own = (units[:, None] == units[known]) | (distances < SAME_PLACE)
        nearest = distances.masked_fill_(is_own, torch.inf).amin(dim=1, keepdim=True)
        self.familiarity.fit(nearest.sqrt(), len(known), len(self.spaces.landmarks))
        self._familiarities = self.familiarity.at(nearest.sqrt().nan_to_num(posinf=0.0))


def _on_cpu(block: Features, pool: Tensor) -> Features:
    names = block.class_vectors
    return Features(
        block.labeled.detach().cpu().float(),
        block.pool[pool].detach().cpu().float(),
        None if names is None else names.detach().cpu().float(),
    )


def _name_weights(blocks: Sequence[Features], spaces: Spaces) -> Tensor | None:
    """``(C, D)`` weights by which every class's name scores the rows with the same spread."""
    named = [block.class_vectors for block in blocks if block.class_vectors is not None]
    if not named:
        return None
    parts = [
        torch.zeros(len(named[0]), block.width)
        if block.class_vectors is None
        else F.normalize(block.class_vectors)
        for block in blocks
    ]
    weights = torch.cat(parts, dim=1)
    weights = weights - weights.mean(dim=0)
    scores = product(weights, rounded(spaces.scaled[-MAX_POOL_ROWS:], len(weights)).T)
    return weights / scores.square_().mean(dim=1).sqrt().clamp(min=1e-6)[:, None]
