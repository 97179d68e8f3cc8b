"""Choosing among encoders from the labeled rows alone."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ssl_lightning.runtime.seeds import Stream, random_stream
from ssl_lightning.selection.heads.committee import NOTHING, Committee, LeftOut, solving
from ssl_lightning.selection.heads.inputs import Features, Labels
from ssl_lightning.selection.heads.sampling import balanced_sample, draw_folds

Offer = tuple[int, ...]  # the positions of the candidates that it joins

TRIAL_ROWS = 600
TRIAL_ROWS_PER_CLASS = 4
GAIN_SPREAD = 0.06  # how far the gain on one data set usually is from the expected one
MIN_ROW_SPREAD = 0.15  # a few rows that agree do not show that all would
SHARED_TRAINING = 3.0  # folds share labels, so the mean varies this much more than rows suggest
WORTHWHILE_GAIN = 0.01


def choose_features(
    candidates: Sequence[Features],
    labels: Labels,
    offers: Sequence[Offer],
    expected_gains: Sequence[float] | None = None,
    seed: int = 0,
) -> Offer:
    """The cheapest offer that no dearer one is expected to beat by a point.

    Each offer is cross-validated without a pool. Its gain over the first offer is measured row by
    row, and pulled towards ``expected_gains`` as far as its standard error calls for.

    Args:
        candidates: Each encoder's features. The pools are not read.
        labels: Of their labeled rows; there may be none.
        offers: Cheapest first.
        expected_gains: Each offer's usual gain over the first, as a share of balanced accuracy, or
            of the values' variance. By default 0, so that only the labels can speak for an offer.
        seed: Of the folds.
    """
    rng = random_stream(seed, Stream.HEAD_FOLDS)
    limit = max(TRIAL_ROWS, TRIAL_ROWS_PER_CLASS * (labels.num_classes or 0))
    rows = balanced_sample(labels, limit, rng)
    tried, labels = [each.take(rows) for each in candidates], labels.take(rows)
    folds = draw_folds(labels, rng)
    return choose_without(tried, labels, folds, [NOTHING], offers, expected_gains, seed)[0]


@solving()
def choose_without(
    candidates: Sequence[Features],
    labels: Labels,
    folds: Tensor,
    outer: Sequence[LeftOut],
    offers: Sequence[Offer],
    expected_gains: Sequence[float] | None,
    seed: int,
) -> list[Offer]:
    """As :func:`choose_features`, once without each of the ``outer`` sets of the ``folds``."""
    expected = torch.tensor([*(expected_gains or [0.0] * len(offers))], dtype=torch.float)
    gains = expected.repeat(len(outer), 1)
    if len(labels) and len(offers) > 1:
        merits = []
        for offer in offers:
            blocks = [replace(candidates[i], pool=candidates[i].pool[:0]) for i in offer]
            committee = Committee(blocks, labels, folds, seed)
            committee.fit(committee.inner_fits(outer))
            merits.append(torch.stack([_merits(committee, left_out) for left_out in outer]))
        for choice, index in itertools.product(range(len(outer)), range(1, len(offers))):
            row_gains = merits[index][choice] - merits[0][choice]
            gains[choice, index] = _posterior_gain(row_gains, labels, float(expected[index]))
    if labels.num_classes and not labels.class_counts().all():
        has_names = [any(candidates[i].class_vectors is not None for i in each) for each in offers]
        gains += 10 * torch.tensor(has_names)  # only names can find a class without labels
    is_near_best = gains > gains.amax(dim=1, keepdim=True) - WORTHWHILE_GAIN
    return [offers[int(flags.nonzero()[0])] for flags in is_near_best]


def _merits(committee: Committee, left_out: LeftOut) -> Tensor:
    """For each row, ``(L,)``, how well it is predicted when held out; NaN where it is not."""
    rows, evidence = committee.evidence(left_out)
    outputs = committee.mix(evidence)(evidence.scores, evidence.familiarity)
    merits = torch.full((len(committee.labels),), torch.nan)
    if committee.num_classes is not None:
        # The right class's probability has the mean of a hit, nearly, and far less noise.
        merits[rows] = outputs.softmax(dim=1).gather(1, evidence.targets[:, None])[:, 0]
    elif len(rows):
        variance = evidence.targets.var(correction=0).clamp(min=1e-30)
        merits[rows] = -(outputs[:, 0] - evidence.targets).square() / variance
    return merits


def _posterior_gain(gains: Tensor, labels: Labels, expected: float) -> float:
    """The mean of a normal posterior. Every class weighs the same, and a unit counts once."""
    is_tested = ~gains.isnan()
    if not is_tested.any():
        return expected
    gains, labels = gains[is_tested], labels.take(is_tested)
    weights = torch.ones(len(gains))
    if labels.num_classes:
        weights = 1 / labels.class_counts()[labels.targets.long()]
    weights = weights / weights.sum()
    mean = weights @ gains
    units = labels.unit_ids.unique(return_inverse=True)[1]
    variance = units.bincount(weights * (gains - mean)).square().sum()
    variance = SHARED_TRAINING * variance.clamp(min=MIN_ROW_SPREAD**2 * weights.square().sum())
    return float(expected + (mean - expected) * GAIN_SPREAD**2 / (GAIN_SPREAD**2 + variance))
