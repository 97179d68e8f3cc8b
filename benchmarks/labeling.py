"""Whether the certificate holds, what it covers, whether next.csv beats random rows, and the time.

python -m benchmarks.labeling [certificate] [next] [speed]
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from scipy.stats import ttest_1samp
from sklearn.linear_model import LogisticRegression

import ssl_lightning
from benchmarks import data as data_sets
from benchmarks import default_features
from benchmarks.annotation import synthetic_rows
from benchmarks.common import fit, print_machine, print_table, seconds_once
from benchmarks.own_data import LABELS_PER_CLASS, draw
from ssl_lightning import HeadEnsemble, NeighborMatch, SSLModule
from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.labeling.next_rows import NEXT_ROWS
from ssl_lightning.labeling.pool import prepared_pool
from ssl_lightning.labeling.scoring import score_rows
from ssl_lightning.runs.evaluation import logits_of
from ssl_lightning.runtime.logs import only_warnings
from ssl_lightning.selection.certificate import certified_count, coin_of
from ssl_lightning.selection.queries import most_informative
from ssl_lightning.selection.thresholds import estimate_thresholds

NAMES = ("ag_news", "eurosat", "digits")
MAX_ERROR = 0.05
CONFIDENCE = 0.9
DRAWS = 200
SEEDS = (3, 4, 5, 6)  # of the labels; each gets an equal part of the draws
TIMED_ROWS = (300, 100_000)
TIMED_LABELS = 100


def features(name: str) -> tuple[torch.Tensor, torch.Tensor]:
    """``(N, D)`` features under the encoder that a run is expected to choose, and class ids."""
    data = default_features.load(name)
    encoded = data.stronger if data.stronger.expected_gain > 0 else data.default
    return encoded.values, data.targets


class Trained:
    """A method, trained on these rows of a data set's features and class ids."""

    def __init__(
        self,
        method: SSLModule,
        rows: tuple[torch.Tensor, torch.Tensor],
        labeled: np.ndarray,
        pool: np.ndarray,
        seed: int,
    ) -> None:
        values, classes = rows
        labels = [f"c{label}" for label in classes[labeled].tolist()]
        self.data = TensorDataModule(values[labeled], labels, values[pool], seed=seed)
        self.model = fit(method, self.data)
        self.pool_rows = torch.arange(len(labeled), len(labeled) + len(pool))
        # The data set's class for each of the model's, which may be fewer.
        self.class_ids = np.array([int(label[1:]) for label in self.data.classes])

    def accuracy(self, true: np.ndarray) -> float:
        """In percent, on the first ``len(true)`` samples of the pool."""
        logits = logits_of(self.model, self.data, self.pool_rows[: len(true)])
        return 100 * (self.class_ids[logits.argmax(1)] == true).mean()


class RankedPool(NamedTuple):
    """The model's labels of a pool, best score first."""

    predicted: np.ndarray
    wrong: np.ndarray
    log_odds: np.ndarray


Rule = Callable[[RankedPool, np.ndarray], np.ndarray]


def ranked_pool(name: str, case: str, seed: int) -> RankedPool:
    """Train on a draw of labels, and score the pool."""
    classes = features(name)[1].numpy()
    labeled, pool = draw(classes, LABELS_PER_CLASS[name], case, seed)
    if case == "skewed 10 to 1":  # class sizes fall evenly from all of a class to a tenth
        share = np.linspace(1, 0.1, classes.max() + 1)[classes[pool]]
        pool = pool[np.random.default_rng(seed).random(len(pool)) < share]
    trained = Trained(HeadEnsemble(), features(name), labeled, pool, seed)
    scored = score_rows(prepared_pool(trained.model, trained.data), trained.pool_rows)
    predicted, scores = scored.labels, scored.scores
    wrong = trained.class_ids[predicted] != classes[pool]
    order = np.argsort(-scores, kind="stable")
    return RankedPool(predicted[order], wrong[order], scores[order])


def by_certificate(pool: RankedPool, audit: np.ndarray) -> np.ndarray:
    """The mask of the samples that our certificate accepts after an audit of these ranks."""
    size = len(pool.wrong)
    count = certified_count(size, audit, pool.wrong[audit], MAX_ERROR, CONFIDENCE, coin_of(audit))
    return np.arange(size) < count


def by_paper(pool: RankedPool, audit: np.ndarray) -> np.ndarray:
    """The mask of the samples that PabLO's thresholds accept after that audit."""
    predicted, wrong, scores = (torch.from_numpy(part[audit]) for part in pool)
    true = torch.where(wrong, predicted + 1, predicted)  # any other class will do
    thresholds = estimate_thresholds(scores, predicted, true, pool.predicted.max() + 1, MAX_ERROR)
    return pool.log_odds >= thresholds.numpy()[pool.predicted]


def oracle_count(pool: RankedPool) -> int:
    """The most samples that any threshold on the scores accepts within the bound."""
    sizes = np.arange(1, len(pool.wrong) + 1)
    return int(sizes[pool.wrong.cumsum() <= MAX_ERROR * sizes].max(initial=0))


def outcome(pools: list[RankedPool], rule: Rule, audit_size: int) -> list[object]:
    """How many of ``DRAWS`` audits broke the bound, and their share of the oracle's coverage."""
    rng = np.random.default_rng(0)
    broken, accepted, oracle = 0, 0, 0
    for pool in pools * (DRAWS // len(pools)):
        mask = rule(pool, rng.choice(len(pool.wrong), audit_size, replace=False))
        broken += pool.wrong[mask].sum() > MAX_ERROR * mask.sum()
        accepted += mask.sum()
        oracle += oracle_count(pool)
    return [broken, f"{accepted / oracle:.0%}" if oracle else ""]


def certificate_row(name: str, case: str) -> list[object]:
    """Each rule's outcome on the pools of all ``SEEDS``."""
    pools = [ranked_pool(name, case, seed) for seed in SEEDS]
    rows = sum(len(pool.wrong) for pool in pools)
    return [
        name,
        case,
        rows // len(pools),
        f"{sum(map(oracle_count, pools)) / rows:.0%}",
        *outcome(pools, by_certificate, 500),
        *outcome(pools, by_certificate, 1000),
        *outcome(pools, by_paper, 1000),
    ]


def accuracies_after_a_round(name: str, seed: int) -> list[float]:
    """With 4 labels a class; with random labels added; and with those of next.csv added.

    All are tested on the first third of the pool, which neither way may pick from.
    """
    rows = data_sets.features(name)
    classes = rows[1].numpy()
    labeled, pool = draw(classes, 4, "balanced", seed)
    pool = np.random.default_rng(seed).permutation(pool)[:4500]
    num_tested = len(pool) // 3
    true = classes[pool[:num_tested]]
    first = Trained(NeighborMatch(), rows, labeled, pool, seed)
    candidates = first.pool_rows[num_tested:]
    scores = torch.from_numpy(score_rows(prepared_pool(first.model, first.data), candidates).scores)
    outputs = first.model.student_predictor.on_rows(first.data.prepared, candidates)
    listed = most_informative(outputs.features, scores, NEXT_ROWS).numpy()

    accuracies = [first.accuracy(true)]
    for chosen in (np.arange(NEXT_ROWS), listed):
        positions = num_tested + chosen
        more_labeled = np.concatenate([labeled, pool[positions]])
        second = Trained(NeighborMatch(), rows, more_labeled, np.delete(pool, positions), seed)
        accuracies.append(second.accuracy(true))
    return accuracies


def next_rows() -> Iterator[list]:
    """The rows of the table that compares next.csv with random rows."""
    all_gains: list[float] = []
    for name in NAMES:
        results = [accuracies_after_a_round(name, seed) for seed in range(5, 20)]
        gains = [listed - random for _, random, listed in results]
        all_gains += gains
        yield [name, *np.mean(results, axis=0), with_interval(gains)]
    yield ["all", "", "", "", with_interval(all_gains)]


def with_interval(gains: list[float]) -> str:
    """Their mean, and Student's 95% interval."""
    low, high = ttest_1samp(gains, 0).confidence_interval()
    return f"{np.mean(gains):+.2f} ({low:+.2f} to {high:+.2f})"


def speed_row(count: int) -> list[object]:
    """The calls before and after an audit, and a script that certifies nothing."""
    points, truth = synthetic_rows(count, width=384, num_classes=10)
    labels = np.where(np.arange(count) < TIMED_LABELS, truth, -1)
    script = LogisticRegression().fit(points[:TIMED_LABELS], truth[:TIMED_LABELS])

    def plain(output: Path) -> None:
        probs = script.predict_proba(points[TIMED_LABELS:])
        table = pd.DataFrame({"label": probs.argmax(axis=1), "confidence": probs.max(axis=1)})
        table.sort_values("confidence").to_csv(output, index_label="id")

    # An empty cache, so that the first call scores the pool.
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, SSL_LIGHTNING_CACHE=folder),
        only_warnings(),
    ):
        run = ssl_lightning.fit(points, labels, verbose=False)
        output = Path(folder, "labels.csv")
        first = seconds_once(lambda: run.label(output=output))
        audit = run.label().audit
        audit["label"] = truth[audit["id"].astype(int)]
        second = seconds_once(lambda: run.label(audit=audit, output=output))
        baseline = seconds_once(lambda: plain(Path(folder, "plain.csv")))
    figures = [first, second, baseline, baseline / first, baseline / second]
    return [count, *(f"{each:.2f}" for each in figures)]


if __name__ == "__main__":
    parts = sys.argv[1:] or ["certificate", "next", "speed"]
    if "certificate" in parts:
        header = ["Data", "Pool", "Rows", "Oracle coverage"]
        for rule in ("500 audit rows", "1,000 audit rows", "The paper's rule, 1,000 rows"):
            header += [f"{rule}: broken", "Coverage"]
        cases = ("balanced", "skewed 10 to 1", "unknown classes")
        print_table(header, (certificate_row(name, case) for case in cases for name in NAMES))
    if "next" in parts:
        header = ["Data", "4 labels a class", "+ 100 random rows", "+ next.csv"]
        print_table([*header, "Gain (95% interval)"], next_rows())
    if "speed" in parts:
        print_machine()
        header = [
            "Rows",
            "First call (s)",
            "With the audit (s)",
            "Script (s)",
            "/ first",
            "/ second",
        ]
        print_table(header, map(speed_row, TIMED_ROWS))
