"""The default method's time and memory on synthetic features, beside scikit-learn's.

python -m benchmarks.default_scale [ROWS,CLASSES,LABELS_PER_CLASS ...]
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.semi_supervised import SelfTrainingClassifier

import ssl_lightning
from benchmarks.common import print_machine, print_table, seconds_once
from benchmarks.scale import peak_memory
from ssl_lightning.runtime.logs import only_warnings

WIDTH = 384
CASES = ("300,3,10", "5000,10,10", "5000,150,10", "100000,10,10", "1000000,10,10", "20000,2000,4")
WARM_UP = "100,2,10"
MAX_BASELINE_SCORES = 10**6  # beyond it, scikit-learn takes minutes
HEADER = (
    "Rows",
    "Classes",
    "`SSLClassifier.fit`, s",
    "Self-training, s",
    "`fit`, s",
    "Self-training, cross-validated, s",
    "`label`, s",
    "Peak memory, GB",
)


def blobs(case: str) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian features, and targets that are -1 for all but the first rows."""
    rows, num_classes, per_class = map(int, case.split(","))
    rng = np.random.default_rng(0)
    classes = np.arange(rows) % num_classes
    values = rng.standard_normal((rows, WIDTH), np.float32)
    values += 0.3 * rng.standard_normal((num_classes, WIDTH), np.float32)[classes]
    return values, np.where(np.arange(rows) < num_classes * per_class, classes, -1)


def self_training(values: np.ndarray, targets: np.ndarray) -> SelfTrainingClassifier:
    """What ``SSLClassifier`` stands in for."""
    return SelfTrainingClassifier(LogisticRegression(C=10)).fit(values, targets)


def cross_validated_self_training(values: np.ndarray, targets: np.ndarray) -> None:
    """What ``fit`` stands in for: the model, its score, and the score of the labels alone."""
    self_training(values, targets)
    labeled = np.flatnonzero(targets >= 0)
    for known, tested in KFold(5, shuffle=True, random_state=0).split(labeled):
        known, tested = labeled[known], labeled[tested]
        hidden = targets.copy()
        hidden[tested] = -1
        labels_only = LogisticRegression(C=10).fit(values[known], targets[known])
        for model in (self_training(values, hidden), labels_only):
            model.score(values[tested], targets[tested])


def measure(case: str) -> list[str]:
    """One row of the table. A small fit has done the imports before."""
    ssl_lightning.fit(*blobs(WARM_UP), verbose=False)
    estimator = ssl_lightning.SSLClassifier
    values, targets = blobs(case)
    runs = []
    fitting = seconds_once(lambda: runs.append(ssl_lightning.fit(values, targets, verbose=False)))
    with only_warnings():
        labeling = seconds_once(runs.pop().label)
    peak = peak_memory()
    estimating = seconds_once(lambda: estimator().fit(values, targets))

    rows, num_classes = len(values), targets.max() + 1
    single = validated = None
    if rows * num_classes <= MAX_BASELINE_SCORES:
        warnings.simplefilter("ignore")
        single = seconds_once(lambda: self_training(values, targets))
        validated = seconds_once(lambda: cross_validated_self_training(values, targets))
    figures = (estimating, single, fitting, validated, labeling, peak)
    cells = ["" if figure is None else f"{figure:.2f}" for figure in figures]
    return [f"{rows:,}", f"{num_classes:,}", *cells]


if __name__ == "__main__":
    print_machine()
    # A process for each case, so that each has its own peak.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        print_table([*HEADER], processes.map(measure, sys.argv[1:] or CASES))
