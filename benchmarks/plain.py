"""Each command as a user would script it, with sentence-transformers and scikit-learn.

python -m benchmarks.plain COMMAND MODALITY ENCODER...

It imports nothing of ours, and only what its command needs. It runs in a folder that
benchmarks.interfaces has filled, and prints the seconds of its work after the imports.
"""

import pickle
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import SelfTrainingClassifier

FOLDS = 5
ROUND_ROWS = 30
UNLABELED = -1


class Script:
    """Self-training on the features of the ``encoders``, which it keeps in files."""

    def __init__(self, modality: str, encoders: list[str]) -> None:
        self.modality = modality
        self.encoders = encoders
        self.import_seconds = 0.0

    def library(self):
        """Imported on demand, which a caller from Python pays only once."""
        start = time.perf_counter()
        is_text = self.modality == "text"
        module = import_module("sentence_transformers" if is_text else "benchmarks.plain_encoders")
        transformers = import_module("transformers")
        transformers.AutoProcessor, transformers.AutoImageProcessor, transformers.BertModel  # noqa: B018
        self.import_seconds += time.perf_counter() - start
        return module

    def encode(self, items: list[str]) -> np.ndarray:
        library = self.library()
        if self.modality == "text":
            return library.SentenceTransformer(self.encoders[0]).encode(items)
        models = (library.load(name, self.modality) for name in self.encoders)
        return np.hstack([normalize(library.encode(*model, items).cpu()) for model in models])

    def rows_of(self, part: str) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """The table, its features and its class ids."""
        table = pd.read_csv(f"data/{part}.csv")
        saved = Path(f"{part}.npy")
        if not saved.exists():
            np.save(saved, self.encode(table["input"].tolist()))
        return table, np.load(saved), pd.factorize(table["label"], sort=True)[0]

    def train(self) -> None:
        _, features, classes = self.rows_of("train")
        Path("head.pickle").write_bytes(pickle.dumps(self_trained(features, classes)))

    def fit(self) -> None:
        """Train, and score the result beside the labels alone."""
        self.train()
        _, features, classes = self.rows_of("train")
        labeled = np.flatnonzero(classes != UNLABELED)
        if Path("data/test.csv").exists():
            labels_alone(features, classes)
            return self.test()
        for _, held in KFold(FOLDS, shuffle=True, random_state=0).split(labeled):
            rows = labeled[held]
            others = np.delete(features, rows, axis=0), np.delete(classes, rows)
            for head in (self_trained(*others), labels_alone(*others)):
                print(head.score(features[rows], classes[rows]))

    def test(self) -> None:
        _, features, classes = self.rows_of("test")
        print((scores(features)["label"] == classes).mean())

    def predict(self) -> None:
        table = pd.read_csv("new.csv")[["input"]]
        table.join(scores(self.encode(table["input"].tolist()))).to_csv("plain.csv")

    def label(self) -> None:
        """Accept rows above a fixed confidence, which guarantees nothing."""
        table, features, _ = self.rows_of("train")
        table = table[["input"]].join(scores(features))
        table.eval("accepted = confidence > 0.95").to_csv("plain.csv")

    def annotate(self) -> None:
        """One round of active learning: refit, and ask for the most doubtful rows."""
        self.train()
        table, features, classes = self.rows_of("train")
        table = table[["input"]].join(scores(features))[classes == UNLABELED]
        table.nsmallest(ROUND_ROWS, "confidence").to_csv("plain.csv")

    def export(self) -> None:
        """Only the encoder, to ONNX, and without a trial."""
        start = time.perf_counter()
        import onnxscript  # noqa: F401
        import torch

        from benchmarks import plain_encoders

        self.import_seconds += time.perf_counter() - start
        model, prepare = plain_encoders.load(self.encoders[0], self.modality)
        arguments = dict(prepare(pd.read_csv("new.csv")["input"].tolist()[:2]))
        free = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
        shapes = dict.fromkeys(arguments, free)
        torch.onnx.export(model.eval(), (), "plain.onnx", kwargs=arguments, dynamic_shapes=shapes)


def self_trained(features: np.ndarray, classes: np.ndarray) -> SelfTrainingClassifier:
    return SelfTrainingClassifier(LogisticRegression(C=10, max_iter=500)).fit(features, classes)


def labels_alone(features: np.ndarray, classes: np.ndarray) -> LogisticRegression:
    is_labeled = classes != UNLABELED
    return LogisticRegression(C=10, max_iter=500).fit(features[is_labeled], classes[is_labeled])


def scores(features: np.ndarray) -> pd.DataFrame:
    """The saved head's labels and confidences."""
    probabilities = pickle.loads(Path("head.pickle").read_bytes()).predict_proba(features)
    best = {"label": probabilities.argmax(axis=1), "confidence": probabilities.max(axis=1)}
    return pd.DataFrame(best)


if __name__ == "__main__":
    _, command, modality, *encoders = sys.argv
    script = Script(modality, encoders)
    start = time.perf_counter()
    getattr(script, command)()
    print(time.perf_counter() - start - script.import_seconds)
