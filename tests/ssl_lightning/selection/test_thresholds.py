import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from ssl_lightning.selection.thresholds import coverage_thresholds, estimate_thresholds, smallest_threshold

ROWS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2), st.integers(0, 7).map(lambda x: x == 0)), max_size=120)


def search(rows, max_error, c1):
    for threshold in sorted({score for score, _, _ in rows}):
        above = [wrong for score, _, wrong in rows if score >= threshold]
        error = sum(above) / len(above)
        if len(above) > 10 and error + c1 * math.sqrt(error * (1 - error)) <= max_error:
            return threshold
    return math.inf


@given(ROWS, st.sampled_from([0.051, 0.171, 0.313]), st.sampled_from([0, 0.25]), st.booleans())
def test_thresholds_equal_a_brute_force_search(rows, max_error, c1, classwise):
    scores, predicted, wrong = torch.tensor(rows, dtype=torch.long).view(-1, 3).T
    found = estimate_thresholds(scores.float(), predicted, predicted + wrong, 3, max_error, c1, classwise)
    members = [[row for row in rows if row[1] == label or not classwise] for label in range(3)]
    assert found.tolist() == [search(own, max_error, c1) for own in members]


@given(ROWS, st.sampled_from([0, 0.25, 0.5, 1]))
def test_coverage_thresholds_are_the_largest_that_fill_each_quota(rows, share):
    scores, predicted, wrong = torch.tensor(rows, dtype=torch.long).view(-1, 3).T
    true = (predicted + wrong) % 3
    found = coverage_thresholds(scores.float(), predicted, true, 3, share)
    for label, threshold in enumerate(found.tolist()):
        own = [score for score, guess, _ in rows if guess == label]
        quota = min(len(own), share * sum(not row[2] for row in rows) * true.tolist().count(label) // max(1, len(rows)))
        assert threshold == max(t for t in [*own, math.inf] if sum(score >= t for score in own) >= quota)


def test_ten_rows_are_too_few_and_eleven_enough():
    assert smallest_threshold(torch.arange(10.0), torch.zeros(10, dtype=torch.bool), 0.05) == math.inf
    assert smallest_threshold(torch.arange(11.0), torch.zeros(11, dtype=torch.bool), 0.05) == 0
