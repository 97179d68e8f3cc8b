"""Signs that an audit's labels belong to other rows. They would be accepted as true, so nothing else can tell."""

import numpy as np
from scipy.stats import binom

from ssl_lightning.batch import NO_LABEL

SHIFTS = (1, -1, 2, -2, 3, -3)
SHIFT_SIGMAS = 4.0  # labels that have nothing to do with the model pass this in under one audit of a thousand
RISK = 0.001


def gross_disagreement(true: np.ndarray, predicted: np.ndarray, test_accuracy: float | None) -> str | None:
    """What looks wrong with these audit labels, if anything. Both arrays are in the order of the file."""
    for shift in SHIFTS:
        if (start := _shifted_from(true, predicted, shift)) is not None:
            where = f"{abs(shift)} row(s) too {'low' if shift > 0 else 'high'}"
            return f"from about its data row {start + 1:,} on, the labels seem shifted: they stand {where}"
    # The model is not expected to know a class that it has never seen.
    true, predicted = true[true != NO_LABEL], predicted[true != NO_LABEL]
    if not len(true):
        return None
    classes = max(true.max(), predicted.max()) + 1
    chance = np.bincount(true, minlength=classes) @ np.bincount(predicted, minlength=classes) / len(true) ** 2
    agreeing = int((true == predicted).sum())
    nearer_to_chance = (chance + max(chance, test_accuracy or 0)) / 2
    if binom.cdf(agreeing, len(true), nearer_to_chance) >= RISK:
        return None
    return (
        f"its labels disagree with the model on {1 - agreeing / len(true):.0%} of the rows, far more than expected "
        f"(shuffled labels would on {1 - chance:.0%}), so they may be shifted or sorted, or two classes swapped"
    )


def _shifted_from(true: np.ndarray, predicted: np.ndarray, shift: int) -> int | None:
    """The row from which the labels agree far better with the predictions ``shift`` rows above.

    Two sign tests over the rows from each one to the end: against no shift, and against the opposite shift.
    """
    agrees = {by: (np.roll(true, -by) == predicted).astype(int) for by in (shift, 0, -shift)}
    gains = np.stack([agrees[shift] - agrees[0], agrees[shift] - agrees[-shift]])[:, ::-1]
    totals = gains.cumsum(axis=1)
    sigmas = totals / np.sqrt(np.abs(gains).cumsum(axis=1).clip(min=1))
    return int(totals[0, ::-1].argmax()) if sigmas.min(axis=0).max() >= SHIFT_SIGMAS else None
