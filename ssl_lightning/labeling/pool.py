"""A run's pool with its model: from the method and its DataModule, or quickly without them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ssl_lightning.core import standalone
from ssl_lightning.core.batch import Outputs
from ssl_lightning.core.head_only import HeadOnly
from ssl_lightning.core.pipelines import FEATURE_CHUNK_ROWS
from ssl_lightning.core.record import Record
from ssl_lightning.datamodules.listed_rows import ListedRows
from ssl_lightning.datamodules.run_split import recorded_splits
from ssl_lightning.datamodules.source_rows import SourceRows
from ssl_lightning.datamodules.storage.decoding import cached_features
from ssl_lightning.errors import UsageError
from ssl_lightning.runtime.checkpoint import KEY, read_checkpoint
from ssl_lightning.runtime.devices import best_device
from ssl_lightning.runtime.run_folder import RunFolder, read_json

if TYPE_CHECKING:
    from ssl_lightning.datamodules.base import SSLDataModule
    from ssl_lightning.module import SSLModule

SOURCE_DATAMODULE = "ssl_lightning.datamodules.SourceDataModule"


@dataclass(frozen=True)
class Pool:
    """All that ``label`` reads of a model and of its data.

    Attributes:
        data: Every row, as the model was trained.
        rows: ``(N,)``, those to label.
        splits: The rows of each split.
        record: The model's.
        outputs_of: Maps ``(B,)`` rows to the model's outputs.
        is_calibrated: Whether the softmax of its logits is its chance of being right.
    """

    data: ListedRows
    rows: np.ndarray
    splits: Mapping[str, Tensor]
    record: Record
    outputs_of: Callable[[Tensor], Outputs]
    is_calibrated: bool


def prepared_pool(model: "SSLModule", data: "SSLDataModule") -> Pool:
    """That of ``data``, which is prepared as ``model`` was trained."""
    outputs_of = partial(model.predictor.on_rows, data.prepared)
    rows = data.rows_to_label()
    return Pool(data, rows, data.splits, model.record, outputs_of, model.is_calibrated)


def cached_pool(run: RunFolder) -> Pool | None:
    """The same, without the seconds that Lightning and the encoder take.

    None unless the run is of a built-in method, on an unchanged source whose features are all
    cached. The other way then deals with it, and words any fault.
    """
    with suppress(UsageError, KeyError, TypeError):  # of a damaged config.yaml, too
        return _cached_pool(run)
    return None


def _cached_pool(run: RunFolder) -> Pool | None:
    saved_data = run.read_config()["data"]
    feature_key = read_json(run.training).get("feature_key")
    if saved_data["class_path"] != SOURCE_DATAMODULE or feature_key is None:
        return None
    checkpoint = read_checkpoint(run.checkpoint())
    record = Record.from_checkpoint(checkpoint[KEY])
    if not standalone.can_stand_alone(checkpoint) or not (record.split and record.spec.classes):
        return None

    data = SourceRows.from_saved(saved_data["init_args"])
    data.seed = record.spec.seed
    data.reading = record.spec.reading
    data.read_rows()
    splits = recorded_splits(data, record.split)
    features = cached_features(feature_key, data.digests)
    if splits is None or features is None:
        return None

    device = best_device()
    network = standalone.load_feature_network(checkpoint, run.checkpoint(), device)

    @torch.no_grad()
    def outputs_of(rows: Tensor) -> Outputs:
        parts = [network(features[chunk].to(device)) for chunk in rows.split(FEATURE_CHUNK_ROWS)]
        return Outputs(*map(torch.cat, zip(*parts, strict=True)))

    tensors = {name: torch.from_numpy(rows) for name, rows in splits.items()}
    is_calibrated = isinstance(network, HeadOnly)
    return Pool(data, data.rows_of(labeled=False), tensors, record, outputs_of, is_calibrated)
