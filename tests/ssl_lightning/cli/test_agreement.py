import numpy as np
import pytest

from ssl_lightning.cli.agreement import gross_disagreement


def audit(accuracy, shares=(0.25, 0.25, 0.25, 0.25), rows=200, seed=0):
    rng = np.random.default_rng(seed)
    true, noise = rng.choice(len(shares), (2, rows), p=shares)
    return true, np.where(rng.random(rows) < accuracy, true, noise)


@pytest.mark.parametrize(("shift", "start"), [(1, 0), (-1, 0), (2, 0), (1, 150)])
def test_a_shift_is_found_without_test_figures_even_if_it_starts_late(shift, start):
    true, predicted = audit(0.9)
    true[start:] = np.roll(true[start:], shift)
    assert f"{abs(shift)} row(s) too {'low' if shift > 0 else 'high'}" in gross_disagreement(true, predicted, None)


def test_sorted_labels_and_swapped_classes_are_found():
    true, predicted = audit(0.9, (0.5, 0.5))
    assert "disagree" in gross_disagreement(np.sort(true), predicted, 0.85)
    assert "disagree" in gross_disagreement(1 - true, predicted, None)


@pytest.mark.parametrize(("accuracy", "tested"), [(0.0, None), (0.0, 0.2), (0.6, 0.9), (0.95, 0.9)])
@pytest.mark.parametrize("shares", [(0.25, 0.25, 0.25, 0.25), (0.9, 0.1)])
def test_honest_audits_pass_whether_the_model_is_good_or_useless(accuracy, tested, shares):
    stopped = [gross_disagreement(*audit(accuracy, shares, seed=seed), tested) for seed in range(100)]
    assert sum(map(bool, stopped)) <= 1
