"""Nested cross-validation: no label has a say in the encoder, mix or temperature that it tests."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ssl_lightning.runtime.cores import map_over_cores
from ssl_lightning.runtime.seeds import Stream, random_stream
from ssl_lightning.selection.heads.choosing import (
    TRIAL_ROWS,
    Offer,
    choose_features,
    choose_without,
)
from ssl_lightning.selection.heads.committee import Committee, LeftOut, solving
from ssl_lightning.selection.heads.fitting import MAX_LABELED_ROWS, check_inputs
from ssl_lightning.selection.heads.inputs import Features, Labels
from ssl_lightning.selection.heads.sampling import NO_FOLD, draw_folds, sample


class CrossValidated(NamedTuple):
    """Outputs for ``J`` labeled rows, each from a fit that knew nothing of its fold's labels."""

    rows: Tensor  # (J,) positions among the labeled rows
    outputs: Tensor  # (J, C) calibrated logits, or (J, 1) values
    labels_only: Tensor  # the same from the heads that draw no pseudo-label


@solving()
def cross_validate(
    candidates: Sequence[Features],
    labels: Labels,
    folds: Tensor | None = None,
    offers: Sequence[Offer] | None = None,
    expected_gains: Sequence[float] | None = None,
    seed: int = 0,
    committees: Mapping[Offer, Committee] | None = None,
) -> CrossValidated:
    """Repeat :func:`choose_features` and :func:`fit_heads` without each fold, and predict it.

    The other folds are each fold's inner ones, so five folds take 15 fits and not 30. From 200
    labels on they take five: a fold's mix is then chosen on the other folds' predictions, by heads
    that have seen its labels. Beyond 600, one choice of the offer serves all folds.

    Args:
        candidates: Each encoder's features. A fold that chooses one with an empty pool does
            without a pool, which errs on the low side.
        labels: Of their labeled rows.
        folds: ``(L,)`` each row's fold, or -1 for a row that is never tested. By default, five.
        offers: As for :func:`choose_features`. By default, all candidates are joined.
        expected_gains: As for :func:`choose_features`.
        seed: Of the folds and the samples.
        committees: Any that exist for these labels and ``folds``, whose fits are then reused.
    """
    check_inputs(candidates, labels)
    rng = random_stream(seed, Stream.HEAD_FOLDS)
    kept = sample(len(labels), MAX_LABELED_ROWS, rng)
    candidates, labels = [each.take(kept) for each in candidates], labels.take(kept)
    folds = draw_folds(labels, rng) if folds is None else folds.cpu()[kept]
    offers = offers or [tuple(range(len(candidates)))]
    outer = [frozenset([fold]) for fold in folds[folds != NO_FOLD].unique().tolist()]
    if len(offers) == 1 or not outer:
        choices = [offers[0]] * len(outer)
    elif len(labels) > TRIAL_ROWS:
        choices = [choose_features(candidates, labels, offers, expected_gains, seed)] * len(outer)
    else:
        choices = choose_without(candidates, labels, folds, outer, offers, expected_gains, seed)
    no_outputs = torch.empty(0, labels.num_classes or 1)
    parts = [CrossValidated(kept[:0], no_outputs, no_outputs)]
    for offer in dict.fromkeys(choices):
        committee = (committees or {}).get(offer)
        if committee is None:
            committee = Committee([candidates[index] for index in offer], labels, folds, seed)
        tested = [fold for fold, choice in zip(outer, choices, strict=True) if choice == offer]
        committee.fit([*tested, *committee.inner_fits(tested)])
        parts += map_over_cores(partial(_predict_fold, committee), tested)
    rows, outputs, labels_only = map(torch.cat, zip(*parts, strict=True))
    return CrossValidated(kept[rows], outputs, labels_only)


def _predict_fold(committee: Committee, left_out: LeftOut) -> CrossValidated:
    (fold,) = left_out
    rows = committee.is_testable(fold, left_out).nonzero()[:, 0]
    evidence = committee.evidence(left_out)[1]
    mixes = [committee.mix(evidence), committee.mix(evidence, reads_pool=False)]
    return CrossValidated(rows, *committee.predict(left_out, mixes, rows))
