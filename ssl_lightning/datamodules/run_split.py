"""Giving a trained model its own splits, and never scoring it on the rows that it learned from."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import torch

from ssl_lightning.core.data import LEARNED_SPLITS, learned_rows
from ssl_lightning.core.spec import SplitRecord, TrainedOn
from ssl_lightning.datamodules.listed_rows import ListedRows
from ssl_lightning.datamodules.splits import SPLITS, Splits, apart_from
from ssl_lightning.datamodules.storage.keys import digest
from ssl_lightning.errors import UsageError

if TYPE_CHECKING:
    from ssl_lightning.datamodules.base import SSLDataModule


def record_split(data: "SSLDataModule") -> SplitRecord:
    """The present splits of ``data``, as a checkpoint keeps them."""
    membership = torch.zeros(len(data.targets), dtype=torch.uint8)
    for bit, name in enumerate(SPLITS):
        membership[data.splits[name]] |= 1 << bit
    learned = _short_digests(data)[learned_rows(data.splits).numpy()]
    settings = repr(data.split_settings())
    return SplitRecord(_rows_digest(data), settings, membership, torch.from_numpy(learned))


def splits_of_run(data: "SSLDataModule", run: TrainedOn, to_train: bool) -> Splits | None:
    """The run's own splits. None if ``data`` has other rows or, ``to_train``, asks for others."""
    if run.split is None:
        return _drawn_again(data, run, to_train)
    if to_train and run.split.settings != repr(data.split_settings()):
        return None
    return recorded_splits(data, run.split)


def recorded_splits(data: ListedRows, record: SplitRecord) -> Splits | None:
    """The splits that :func:`record_split` has kept; None if ``data`` has other rows."""
    if record.rows != _rows_digest(data):
        return None
    membership = record.membership.cpu().numpy()
    return {name: np.flatnonzero(membership & (1 << bit)) for bit, name in enumerate(SPLITS)}


def without_learned_val_rows(splits: Splits) -> Splits:
    """A benchmark's val holds cal and th, and must not once the model learns from those."""
    learned = np.concatenate([splits[name] for name in LEARNED_SPLITS if name in splits])
    return splits | {"val": np.setdiff1d(splits.get("val", learned), learned)}


def refuse_training_rows(data: "SSLDataModule", run: TrainedOn, split: str) -> None:
    """Data other than the run's own may be scored only on new rows that the user has set aside."""
    if splits_of_run(data, run, to_train=False) is not None:
        return
    rows = data.splits[split].numpy()
    if np.isin(rows, data.rows_of("train")).any():
        raise UsageError(
            f"The data has changed since the model was trained, so a new draw of {split} rows "
            f"would hold rows that it was trained on. Restore the data, give it a {split} set of "
            "new rows, or fit a new run."
        )
    if run.split is None:
        return
    learned = np.flatnonzero(np.isin(_short_digests(data), run.split.learned.cpu().numpy()))
    if leaked := np.setdiff1d(rows, apart_from(rows, learned, data.units)).tolist():
        raise UsageError(
            f"The model was trained on {len(leaked):,} of the {len(rows):,} {split} rows, or on "
            f"copies of them, such as {data.listing.ids[leaked[0]]}. Take those out of the "
            f"{split} set, or fit a new run."
        )


def _drawn_again(data: "SSLDataModule", run: TrainedOn, to_train: bool) -> Splits | None:
    """For a run without a record of its splits: the draw of its seed, if its fingerprint agrees."""
    earlier = data.without_near_copies()
    earlier.origins = {}
    held_out = data.split_settings()["held_out"]
    if not to_train:
        earlier.seed = run.spec.seed
        held_out = run.spec.held_out
    with suppress(UsageError):
        splits = earlier.split(bool(held_out))
        if data.fingerprint(splits) == run.spec.fingerprint:
            return splits
    return None


def _rows_digest(data: ListedRows) -> str:
    """Of all that there is to split."""
    parts = [data.rows_of(part) for part in ("train", "val", "test")]
    return digest(data.fingerprint({}), repr([*map(len, parts)]), *parts).hex()


def _short_digests(data: "SSLDataModule") -> np.ndarray:
    return np.ascontiguousarray(data.digests).view("<i8")[::2]
