"""What a finished data set costs a person, whether its bound holds, and how long a round takes.

python -m benchmarks.annotation [cost] [validity] [speed]
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.semi_supervised import SelfTrainingClassifier

from benchmarks import default_features
from benchmarks.common import print_machine, print_table, seconds, seconds_once
from benchmarks.data import listing
from ssl_lightning import AnnotationJob, annotate
from ssl_lightning.core.choice import Block
from ssl_lightning.labeling.job.learner import HeadLearner
from ssl_lightning.labeling.job.progress import most_need_a_person
from ssl_lightning.labeling.job.rounds import GROWTH, Rounds
from ssl_lightning.labeling.job.simulation import Outcome, simulate
from ssl_lightning.labeling.job.values import Answers, Guesses, Promise
from ssl_lightning.runtime.logs import only_warnings
from ssl_lightning.selection.heads import MAX_POOL_ROWS

ROWS = {
    "ag_news": 4_000,
    "eurosat": 1_500,
    "digits": 1_500,
    "clinc150": 6_000,
    "trashnet": 1_500,
    "infant_cry": 457,
}
SEEDS = range(4, 10)  # an unlucky audit doubles a cost, so a mean needs several
JOBS = 200
SYNTHETIC_ROWS = 1_000
TIMED_SHAPES = [(300, 384, 10), (100_000, 384, 10), (100_000, 1_536, 10), (100_000, 1_536, 150)]


def real_job(name: str, seed: int, promise: Promise) -> tuple[Outcome, np.ndarray]:
    """A job on a sample of a data set, from neither labels nor class names; and the truth."""
    data = default_features.load(name)
    classes = tuple(sorted({label or "" for label in listing(name).labels}))
    rows = np.random.default_rng(seed).permutation(len(data.targets))[: ROWS[name]]

    def read_names(names: Sequence[str]) -> list[Block]:
        """The names that the person has typed so far."""
        ids = [classes.index(each) for each in names]
        return [
            Block(width, None if vectors is None or not ids else vectors[ids])
            for width, vectors in data.stronger.blocks
        ]

    truth = data.targets[rows].numpy()
    learner = HeadLearner(data.stronger.values[rows], read_names, seed=seed)
    return simulate(Rounds(promise, learner, seed), classes, truth), truth


def cost_row(name: str, promise: Promise) -> list[object]:
    """Means over the seeds, in percent of the rows; the error and the rounds are the worst."""
    jobs = [real_job(name, seed, promise) for seed in SEEDS]
    shares = [100 * outcome.is_human.mean() for outcome, _ in jobs]
    warnings = [
        int(answers.is_labeled.sum())
        for outcome, _ in jobs
        for current, answers in outcome.rounds
        if most_need_a_person(current, answers)
    ]
    return [
        name,
        ROWS[name],
        np.mean(shares),
        min(shares),
        max(shares),
        max(100 * (outcome.table != truth).mean() for outcome, truth in jobs),
        max(len(outcome.rounds) for outcome, _ in jobs),
        min(warnings, default="never"),
    ]


class NearestMean:
    """A cheap learner for synthetic pools. It is sure of itself, whatever the noise."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        self.features = torch.from_numpy(points)

    def fit(self, answers: Answers) -> Guesses | None:
        """The softmax of Gaussian classes with a variance of 1."""
        classes = np.unique(answers.labels[answers.is_labeled])
        if not len(classes):
            return None
        means = np.stack([self.points[answers.labels == each].mean(axis=0) for each in classes])
        probs = softmax(self.points @ means.T - (means**2).sum(axis=1) / 2, axis=1)
        best = np.argsort(-probs, axis=1)[:, :3]
        return Guesses(classes[best], np.take_along_axis(probs, best, axis=1), answers.labels)


Pool = Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray]]


def clusters(rng: np.random.Generator, truth: np.ndarray, gap: float) -> np.ndarray:
    """A point for each row, around the corner of its class."""
    return rng.normal(size=(len(truth), 8)) + gap * np.eye(8)[truth]


def at_the_boundary(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Clear clusters, of which 6.5% have another label that no model can foresee."""
    truth = rng.integers(0, 3, SYNTHETIC_ROWS)
    points = clusters(rng, truth, gap=8)
    truth[:65] = (truth[:65] + 1) % 3
    return points, truth


def skewed(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Overlapping classes, the largest with 80% of the rows."""
    truth = rng.choice(4, SYNTHETIC_ROWS, p=[0.8, 0.12, 0.06, 0.02])
    return clusters(rng, truth, gap=3), truth


def unknown_classes(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Five rare classes, with 8% of the rows, lie within the three common ones."""
    truth = rng.choice(8, SYNTHETIC_ROWS, p=[0.92 / 3] * 3 + [0.016] * 5)
    return clusters(rng, truth % 3, gap=8) + 3 * np.eye(8)[truth] * (truth > 2)[:, None], truth


def validity_row(pool: Pool, promise: Promise, jobs: int) -> list[object]:
    """How many whole jobs broke their promise."""
    broken, shares, errors = 0, [], []
    for seed in range(jobs):
        points, truth = pool(np.random.default_rng(seed))
        outcome = simulate(Rounds(promise, NearestMean(points), seed), tuple("abcdefgh"), truth)
        is_wrong = outcome.table != truth
        groups = outcome.table * promise.each_class
        broken += any(is_wrong[groups == each].mean() > promise.max_error for each in {*groups})
        shares.append(100 * outcome.is_human.mean())
        errors.append(100 * is_wrong.mean())
    bound = "each class" if promise.each_class else "all rows"
    return [pool.__name__.replace("_", " "), bound, jobs, broken, np.mean(errors), np.mean(shares)]


def synthetic_rows(count: int, width: int, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """``(N, D)`` features in overlapping clusters, and their class ids."""
    rng = np.random.default_rng(0)
    truth = np.arange(count) % num_classes
    centres = 3.5 / width**0.5 * rng.standard_normal((num_classes, width), np.float32)
    return centres[truth] + rng.standard_normal((count, width), np.float32), truth


def plain_round(folder: Path, self_trains: bool) -> None:
    """A round as a scikit-learn script. It self-trains on as many rows as the job's heads do."""
    features = np.load(folder / "features.npy")
    sheet = pd.read_csv(folder / "answers.csv")
    labels = np.full(len(features), -1)
    labels[sheet["id"]] = sheet["label"]
    pool = np.flatnonzero(labels < 0)
    model = LogisticRegression(max_iter=1000)
    rows = sheet["id"].to_numpy()
    if self_trains:
        model = SelfTrainingClassifier(model)
        rows = np.concatenate([rows, pool[:MAX_POOL_ROWS]])
    confidences = model.fit(features[rows], labels[rows]).predict_proba(features).max(axis=1)
    doubtful = pool[confidences[pool].argsort()[: round(GROWTH * len(sheet))]]
    pd.DataFrame({"id": doubtful, "label": ""}).to_csv(folder / "todo.csv", index=False)


def job_round(folder: Path) -> AnnotationJob:
    """What ``annotate --sheet`` does, from opening the job to writing its report."""
    job = annotate(folder / "job", np.load(folder / "features.npy"))
    job.read_answers(folder / "answers.csv")
    job.exchange_sheets()
    job.report()
    return job


def speed_row(count: int, width: int, num_classes: int) -> list[object]:
    """A job's second round, with a tenth of the rows labeled but at most 1,000; and two scripts."""
    points, truth = synthetic_rows(count, width, num_classes)
    with tempfile.TemporaryDirectory() as name, only_warnings():
        folder = Path(name)
        np.save(folder / "features.npy", points)
        first = annotate(folder / "job", points)
        first.report()  # so that the timed call imports nothing
        asked = [question.row for question in first.next_rows(None)]
        rows = np.union1d(asked, np.arange(min(count // 10, 1_000)))
        pd.DataFrame({"id": rows, "label": truth[rows]}).to_csv(folder / "answers.csv", index=False)
        ours = seconds_once(lambda: job_round(folder))
        job = annotate(folder / "job", points)
        assert job.status().round == 2
        one_answer = seconds(lambda: job.answer({job.next_rows()[0].row: 0}))
        self_training = seconds_once(lambda: plain_round(folder, self_trains=True))
        logistic = seconds_once(lambda: plain_round(folder, self_trains=False))
    figures = [ours, self_training, self_training / ours, logistic, logistic / ours]
    return [count, width, num_classes, *(f"{each:.2f}" for each in figures), 1000 * one_answer]


if __name__ == "__main__":
    parts = sys.argv[1:] or ["cost", "validity", "speed"]
    overall = Promise()
    by_class = replace(overall, each_class=True)
    print_machine()
    if "cost" in parts:
        header = ["Data", "Rows", "By a person (%)", "Least", "Most", "Worst error (%)", "Rounds"]
        header.append("Labels before a warning")
        print_table(header, (cost_row(name, overall) for name in ROWS))
        print_table(header, [cost_row("digits", by_class)])
    if "validity" in parts:
        cases = [(pool, overall, JOBS) for pool in (at_the_boundary, skewed, unknown_classes)]
        cases.append((at_the_boundary, by_class, JOBS // 2))
        header = ["Pool", "Bound", "Jobs", "Broken", "Mean error (%)", "By a person (%)"]
        print_table(header, (validity_row(*case) for case in cases))
    if "speed" in parts:
        header = ["Rows", "Features", "Classes", "Round (s)", "Self-training (s)", "/ round"]
        header += ["Logistic regression (s)", "/ round", "Answer (ms)"]
        print_table(header, (speed_row(*shape) for shape in TIMED_SHAPES))
