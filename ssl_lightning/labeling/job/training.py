"""A model from a job's finished table."""

from collections.abc import Mapping

import numpy as np

from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.datamodules.tensors import TensorDataModule
from ssl_lightning.labeling.job.modules import open_module
from ssl_lightning.labeling.job.session import Session
from ssl_lightning.labeling.job.snapshot import Snapshot
from ssl_lightning.labeling.job_files import TABLE
from ssl_lightning.runs.fit import fit
from ssl_lightning.runs.run import Run


def fit_on_table(session: Session, options: Mapping[str, object]) -> Run:
    """A run that learns from every row, and is tested on the person's labels alone."""
    now = session.snapshot()
    settings = session.folder.history.data
    if settings:
        listing = now.rows.listing
        more: dict[str, object] = {"labels": session.folder.path / TABLE}
        more["classes"] = [*dict.fromkeys([*now.classes, *now.table()["label"], *_own(now)])]
        if listing.columns is not None:
            more["id"] = listing.options.get("id", "")  # or the table's ids are row numbers
        data, _ = open_module(None, more, settings)
    else:
        data = _in_memory(now)
    # Its features are in the cache already.
    has_encoder = "model" not in options and now.rows.listing.modality != "tensor"
    defaults = {"encoder": now.rows.encoded.name} if has_encoder else {}
    return fit(data, **{**defaults, **options})  # type: ignore[arg-type]


def _own(now: Snapshot) -> list[str]:
    """The source's labels, some of which the table may have replaced everywhere."""
    return [label for label in now.rows.listing.labels if label is not None]


def _in_memory(now: Snapshot) -> SSLDataModule:
    listing = now.rows.listing
    inputs = [listing.inputs[place] for place in now.rows.places[now.table_rows]]
    labels = now.table()["label"].tolist()
    data = TensorDataModule(inputs, labels, modality=listing.modality, classes=sorted({*labels}))
    was_asked = np.flatnonzero(~now.rows.has_source_label[now.table_rows])
    guessed = np.flatnonzero(now.answers.is_open[now.table_rows])
    data.origins = dict.fromkeys(was_asked.tolist(), Origin.UNKNOWN)
    data.origins |= dict.fromkeys(guessed.tolist(), Origin.GUESSED)
    return data
