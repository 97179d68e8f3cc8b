"""Signs that an audit's labels belong to other rows.

Such labels would be accepted as true, so nothing else can tell.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from ssl_lightning.core.batch import NO_LABEL

SHIFTS = (1, -1, 2, -2, 3, -3)
RISK = 0.001


class _Stretch(NamedTuple):
    """Labels ``start`` to ``end``, which agree ``gain`` times more if moved by ``shift``."""

    gain: int
    shift: int
    start: int
    end: int


def gross_disagreement(
    true: np.ndarray, predicted: np.ndarray, test_accuracy: float | None, risk: float = RISK
) -> str | None:
    """What looks wrong with an audit's labels, if anything.

    Args:
        true: ``(N,)`` class ids in the order of the sheet; ``NO_LABEL`` for an unknown class.
        predicted: ``(N,)``, the model's.
        test_accuracy: The least that the model is expected to reach, if that is known.
        risk: The chance of a false alarm, for each of the two signs.
    """
    if shift := _shift(true, predicted, risk):
        return shift
    is_known = true != NO_LABEL  # the model is not expected to know a class that it has never seen
    true = true[is_known]
    predicted = predicted[is_known]
    if not len(true):
        return None
    classes = max(true.max(), predicted.max()) + 1
    true_counts = np.bincount(true, minlength=classes)
    predicted_counts = np.bincount(predicted, minlength=classes)
    chance = true_counts @ predicted_counts / len(true) ** 2
    agreeing = int((true == predicted).sum())
    nearer_to_chance = (chance + max(chance, test_accuracy or 0)) / 2
    if bdtr(agreeing, len(true), nearer_to_chance) >= risk:
        return None
    return (
        f"its labels disagree with the model on {1 - agreeing / len(true):.0%} of the rows, far "
        f"more than expected (shuffled labels would on {1 - chance:.0%}), so they may be shifted "
        "or sorted, or two classes swapped"
    )


def _shift(true: np.ndarray, predicted: np.ndarray, risk: float) -> str | None:
    """Where labels agree with the predictions of nearby rows better than in any shuffle.

    This is a permutation test. An honest audit is in a random order, so it is like its shuffles
    however good the model is.
    """
    rng = np.random.default_rng(0)
    shuffles = round(2 / risk)  # there are two searches
    for to_the_end in (True, False):  # there are fewer such stretches, so a shorter one stands out
        gain = _best_stretch(true, predicted, to_the_end).gain
        orders = (rng.permutation(len(true)) for _ in range(shuffles))
        shuffled = (_best_stretch(true[order], predicted[order], to_the_end) for order in orders)
        if all(stretch.gain < gain for stretch in shuffled):
            _, shift, start, end = _best_stretch(true, predicted, to_the_end=False)
            last = min(end + max(shift, 0), len(true))
            return (
                f"in about its data rows {start + 1:,} to {last:,}, the labels seem shifted: "
                f"they stand {abs(shift)} row(s) too {'low' if shift > 0 else 'high'}"
            )
    return None


def _best_stretch(true: np.ndarray, predicted: np.ndarray, to_the_end: bool) -> _Stretch:
    """The one shift of one stretch of labels that adds the most agreements."""
    moved = true.take(np.add.outer(SHIFTS, np.arange(len(true))), mode="wrap")
    totals = np.zeros((len(SHIFTS), len(true) + 1), int)
    totals[:, 1:] = ((moved == predicted).astype(int) - (true == predicted)).cumsum(axis=1)
    # Of the best stretch that ends at each label.
    gains = totals - np.minimum.accumulate(totals, axis=1)
    if to_the_end:
        gains[:, :-1] = -1
    which, end = divmod(int(gains.argmax()), len(true) + 1)
    start = end - int(totals[which, end::-1].argmin())
    return _Stretch(int(gains[which, end]), SHIFTS[which], start, end)
