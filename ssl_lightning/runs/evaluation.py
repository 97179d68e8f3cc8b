"""A finished model's predictions for rows that it has not learned from."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssl_lightning.core.data import LEARNED_SPLITS
from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.datamodules.own import OwnDataModule
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.methods import HeadEnsemble
from ssl_lightning.module import SSLModule
from ssl_lightning.runs.side_training import SideRuns
from ssl_lightning.runtime.forking import results_of
from ssl_lightning.runtime.progress import progress_bar
from ssl_lightning.selection.heads import NO_FOLD

Columns = dict[str, Tensor]  # each is (N,)


class Evaluation(NamedTuple):
    """The tested rows.

    Attributes:
        columns: ``rows`` of the listing, with their ``true`` and ``predicted`` targets, the
            ``confidence``, their ``units``, and perhaps the prediction with ``labels_only``.
        is_cross_validated: Whether side runs predicted them, fold by fold.
    """

    columns: Columns
    is_cross_validated: bool


def evaluate(model: SSLModule, data: SSLDataModule, side_runs: SideRuns) -> Evaluation:
    """Predict the test rows, or else cross-validate. On cached features, add the baseline."""
    folds: list[SSLDataModule] = []
    if (
        model.pipeline.is_frozen
        and isinstance(data, OwnDataModule)
        and not len(data.splits["test"])
    ):
        folds = [*data.folds()]
    if isinstance(model, HeadEnsemble):
        columns = _cross_validate_heads(model, data, folds) if folds else _test_heads(model, data)
    else:
        columns = _test_by_side_runs(model, data, folds, side_runs)
    rows = columns["rows"]
    columns["true"] = data.targets[rows]
    columns["units"] = torch.from_numpy(data.units[rows.numpy()])
    return Evaluation(columns, bool(folds))


def logits_of(model: SSLModule, data: SSLDataModule, rows: Tensor) -> Tensor:
    """``(N, C)`` logits on the CPU, for ``(N,)`` rows of the listing."""
    if not len(rows):
        return torch.empty(0, model.task.num_outputs)
    return model.predictor.on_rows(data.prepared, rows).logits.cpu()


def predict_rows(model: SSLModule, data: SSLDataModule, rows: Tensor) -> Columns:
    """The columns ``rows``, ``predicted`` and ``confidence``."""
    return columns_of(model, rows, logits_of(model, data, rows))


def columns_of(model: SSLModule, rows: Tensor, logits: Tensor) -> Columns:
    """As :func:`predict_rows`, from the ``(N, C)`` logits of ``rows``."""
    confidence = logits.softmax(dim=1).amax(dim=1)
    return {"rows": rows, "predicted": model.task.predict(logits), "confidence": confidence}


def _cross_validate_heads(
    model: HeadEnsemble, data: SSLDataModule, folds: Sequence[SSLDataModule]
) -> Columns:
    """All folds at once, with the labels-only heads beside them. It takes no Trainer."""
    tested = torch.cat([fold.splits["test"] for fold in folds])
    labeled, numbers = data.splits["labeled"], None
    if (data.origin_of(labeled.numpy()) >= Origin.PICKED).any():  # these need folds of their own
        labeled = torch.cat([tested, *(fold.splits["labeled"] for fold in folds)]).unique()
        numbers = torch.full_like(labeled, NO_FOLD)
        for number, fold in enumerate(folds):  # a fold also leaves out the copies of its test rows
            numbers[~torch.isin(labeled, fold.splits["labeled"])] = number
    result = model.cross_validate(data.prepared, labeled, numbers)
    is_tested = torch.isin(labeled[result.rows], tested)
    columns = columns_of(model, labeled[result.rows][is_tested], result.outputs[is_tested])
    if model.spec.pool_size:
        columns["labels_only"] = model.task.predict(result.labels_only[is_tested])
    return columns


def _test_heads(model: HeadEnsemble, data: SSLDataModule) -> Columns:
    rows = data.splits["test"]
    columns = predict_rows(model, data, rows)
    labeled = data.splits["labeled"]
    if model.spec.pool_size and len(rows) and len(labeled):
        head = model.labels_only_head(data.prepared).to(model.device)
        logits = model.predictor.map_rows(data.prepared, rows, head)
        columns["labels_only"] = model.task.predict(logits.cpu())
    return columns


def _test_by_side_runs(
    model: SSLModule, data: SSLDataModule, folds: Sequence[SSLDataModule], side_runs: SideRuns
) -> Columns:
    """A new model for each fold, if there are any, and on features each split's baseline."""
    runs = [(side_runs, fold) for fold in folds]
    used_pool = model.uses_pool and model.spec.pool_size > 0
    if model.pipeline.is_frozen and used_pool and (folds or len(data.splits["test"])):
        runs += [(side_runs.labels_only(), _with_all_labels(split)) for split in folds or [data]]
    tasks = [partial(_train_and_predict, model, *run) for run in runs]
    hidden = {} if folds else {"disable": True}
    bar = progress_bar(
        "Cross-validating", "runs", iterable=results_of(tasks), total=len(tasks), **hidden
    )
    parts = [*bar]
    of_method, of_baseline = parts[: len(folds)], parts[len(folds) :]
    columns = _joined(of_method) if folds else predict_rows(model, data, data.splits["test"])
    if of_baseline:
        columns["labels_only"] = _joined(of_baseline)["predicted"]
    return columns


def _train_and_predict(
    main: SSLModule, side_runs: SideRuns, data: SSLDataModule
) -> dict[str, np.ndarray]:
    """Train a new model on ``data``, and predict its test rows."""
    columns = predict_rows(side_runs.train(main, data), data, data.splits["test"])
    return {name: column.numpy() for name, column in columns.items()}


def _joined(parts: Sequence[dict[str, np.ndarray]]) -> Columns:
    return {name: torch.tensor(np.concatenate([part[name] for part in parts])) for name in parts[0]}


def _with_all_labels(data: SSLDataModule) -> SSLDataModule:
    """The same split, with the labels that a plug-in read given to training."""
    splits = {name: rows.numpy() for name, rows in data.splits.items()}
    labeled = np.concatenate([splits.pop(name) for name in LEARNED_SPLITS])
    return data.with_splits(splits | {"labeled": labeled})
