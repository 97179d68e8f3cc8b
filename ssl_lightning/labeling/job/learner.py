"""The model of a job: the mixture of heads, on features that are computed once."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ssl_lightning.core.batch import NO_LABEL
from ssl_lightning.core.choice import Block, has_class_vectors, split_features
from ssl_lightning.labeling.job.values import Answers, Guesses
from ssl_lightning.runtime.seeds import Stream, random_stream
from ssl_lightning.selection.heads import MAX_POOL_ROWS, Labels, fit_heads

KEPT_GUESSES = 3
CHUNK_ROWS = 512  # so that their kernel values stay in the processor's cache


class HeadLearner:
    """Fits :func:`fit_heads` to a job's answers.

    Args:
        features: ``(N, D)``, of the job's rows.
        read_names: Gives the features' blocks of columns, with those of some class names.
        declared: The ids of the classes that were named beforehand.
        units: ``(N,)``. Copies, and the rows of a group, share a number.
        seed: Of the folds.
    """

    def __init__(
        self,
        features: Tensor,
        read_names: Callable[[Sequence[str]], Sequence[Block]] = lambda names: (),
        declared: Sequence[int] = (),
        units: np.ndarray | None = None,
        seed: int = 0,
    ) -> None:
        self.features = features.float()
        self.read_names = read_names
        self.declared = np.array(declared, int)
        self.units = np.arange(len(features)) if units is None else units
        self.seed = seed

    @torch.no_grad()
    def fit(self, answers: Answers) -> Guesses | None:
        """Guesses for every row; None if there is neither a label nor a name to learn from."""
        rows = np.flatnonzero(answers.is_labeled)
        given = answers.labels[rows]
        trained_on = np.where(answers.is_labeled, answers.labels, NO_LABEL)
        class_ids = np.union1d(given, self.declared)
        blocks = self.read_names([answers.classes[class_id] for class_id in class_ids])
        learnable = class_ids if has_class_vectors(blocks) else np.unique(given)
        if len(learnable) < 2:
            return _one_class(trained_on, given) if len(given) else None

        pool = np.flatnonzero(answers.is_open)
        pool = random_stream(self.seed, Stream.POOL_SAMPLE).permutation(pool)[:MAX_POOL_ROWS]
        features = split_features(blocks, self.features[rows], self.features[np.sort(pool)])
        targets = torch.from_numpy(np.searchsorted(class_ids, given))
        labels = Labels(targets, len(class_ids), torch.from_numpy(self.units[rows]))
        fitted = fit_heads(features, labels, self.seed)

        parts = [_best_of(fitted.head(chunk)) for chunk in self.features.split(CHUNK_ROWS)]
        probs, places = (torch.cat(each) for each in zip(*parts, strict=True))
        held_out = torch.from_numpy(rows)[fitted.held_out]
        probs[held_out], places[held_out] = _best_of(fitted.out_of_fold)
        return Guesses(class_ids[places.numpy()], probs.numpy(), trained_on)


def _best_of(logits: Tensor) -> tuple[Tensor, Tensor]:
    best = logits.softmax(dim=1).topk(min(KEPT_GUESSES, logits.shape[1]), dim=1)
    return best.values, best.indices


def _one_class(trained_on: np.ndarray, given: np.ndarray) -> Guesses:
    """Every label so far is the same. The confidence is Laplace's rule of succession."""
    shape = (len(trained_on), 1)
    confidence = (len(given) + 1) / (len(given) + 2)
    return Guesses(np.full(shape, given[0]), np.full(shape, confidence), trained_on)
