"""Test figures with 95% intervals."""

from typing import Any

import numpy as np

Z = 1.959964
Interval = tuple[float, float]


def wilson_interval(hits: float, rows: float) -> Interval:
    centre = (hits + Z**2 / 2) / (rows + Z**2)
    reach = Z * np.sqrt(hits * (rows - hits) / rows + Z**2 / 4) / (rows + Z**2)
    return float(max(0, centre - reach)), float(min(1, centre + reach))


def mean_interval(values: np.ndarray) -> Interval:
    reach = Z * values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else abs(values[0])
    return float(values.mean() - reach), float(values.mean() + reach)


def paired_interval(right: np.ndarray, baseline_right: np.ndarray) -> Interval:
    """Of the gain in accuracy. Half a row in each of the four cells keeps it honest on few rows."""
    rows = len(right) + 2
    gained, lost = (right & ~baseline_right).sum() + 0.5, (baseline_right & ~right).sum() + 0.5
    centre, reach = (gained - lost) / rows, Z * np.sqrt(gained + lost - (gained - lost) ** 2 / rows) / rows
    return float(centre - reach), float(centre + reach)


def balanced_accuracy(right: np.ndarray, true: np.ndarray) -> tuple[float, Interval]:
    """Mean recall over the classes present, and Wilson's interval at its effective sample size."""
    classes = np.unique(true, return_inverse=True)[1]
    rows = np.bincount(classes)
    value, effective_rows = (float((np.bincount(classes, right) / rows).mean()), len(rows) ** 2 / (1 / rows).sum())
    return value, wilson_interval(value * effective_rows, effective_rows)


def score_test_rows(test: dict[str, np.ndarray], is_regression: bool) -> dict[str, Any]:
    """The test part of summary.json. A gain is always positive when the unlabeled rows helped."""
    true, predicted, baseline = test["true"], test["predicted"], test.get("labels_only")
    scores: dict[str, Any] = {"test_rows": len(true), "test_mae" if is_regression else "test_accuracy": None}
    if not len(true):
        return scores
    if is_regression:
        errors = np.abs(predicted - true).astype(float)
        scores |= {"test_mae": errors.mean(), "test_mae_interval": mean_interval(errors)}
        scores["test_rmse"] = np.sqrt(np.square(errors).mean())
        if baseline is not None:
            gains = np.abs(baseline - true) - errors
            scores |= {"labels_only_mae": (errors + gains).mean(), "gain": gains.mean()}
            scores["gain_interval"] = mean_interval(gains)
        return scores
    right = predicted == true
    scores |= {"test_accuracy": right.mean(), "test_accuracy_interval": wilson_interval(right.sum(), len(right))}
    scores["test_balanced_accuracy"], scores["test_balanced_accuracy_interval"] = balanced_accuracy(right, true)
    if baseline is not None:
        baseline_right = baseline == true
        scores |= {"labels_only_accuracy": baseline_right.mean(), "gain": right.mean() - baseline_right.mean()}
        scores["gain_interval"] = paired_interval(right, baseline_right)
    return scores
