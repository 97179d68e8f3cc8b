"""What a model gets of a DataModule: its rows, and only the labels that it may learn from."""

from functools import partial
from typing import TYPE_CHECKING

import torch

from ssl_lightning.core.batch import NO_LABEL, Views
from ssl_lightning.core.data import TrainingData, learned_rows
from ssl_lightning.core.spec import DataSpec
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.datamodules.run_split import record_split
from ssl_lightning.datamodules.splits import fold_numbers

if TYPE_CHECKING:
    from ssl_lightning.datamodules.base import SSLDataModule


def training_data(
    data: "SSLDataModule", views: Views, batch_sizes: tuple[int, int], held_out: bool
) -> TrainingData:
    """The stored rows of ``data`` under its present splits.

    Args:
        data: Its rows are stored.
        views: Makes the weak and the strong views.
        batch_sizes: The labeled and the unlabeled rows in a batch.
        held_out: Whether cal and th were asked for.
    """
    visible = torch.full_like(data.targets, torch.nan if data.is_regression else NO_LABEL)
    learned = learned_rows(data.splits)
    visible[learned] = data.targets[learned]
    strata = data.strata if data.is_regression else visible.numpy()
    guessed = [row for row, origin in data.origins.items() if origin == Origin.GUESSED]
    return TrainingData(
        spec=_spec(data, held_out),
        splits=dict(data.splits),
        targets=visible,
        guessed_rows=torch.tensor(guessed, dtype=torch.long),
        units=data.units,
        inputs=data.store.take,
        fold_numbers=partial(fold_numbers, strata=strata, units=data.units, seed=data.seed),
        views=views,
        read_view=data.view_reader(),
        labeled_batch=batch_sizes[0],
        unlabeled_batch=batch_sizes[1],
        has_paraphrases=bool(data.listing.paraphrases),
        split_record=record_split(data),
        balances_labels=data.balances_labels,
    )


def _spec(data: "SSLDataModule", held_out: bool) -> DataSpec:
    labeled = data.splits["labeled"]
    values = data.targets[labeled].float() if len(labeled) else torch.zeros(1)
    first_row = torch.cat([labeled, data.splits["unlabeled"]])[:1]
    return DataSpec(
        modality=data.modality,
        classes=data.classes,
        target_mean=values.mean().item(),
        target_std=values.std(correction=0).item() or 1.0,
        row_shape=[*data.store.take(first_row).shape[1:]],
        pool_size=len(data.splits["unlabeled"]),
        labeled_size=len(labeled),
        seed=data.seed,
        held_out=held_out,
        fingerprint=data.fingerprint({name: rows.numpy() for name, rows in data.splits.items()}),
        columns=data.listing.options,
        reading=data.reading,
        sample_rate=data.listing.sample_rate,
    )
