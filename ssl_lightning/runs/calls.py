"""``ssl_lightning.predict``, ``label`` and ``export``: one call, from a run's path."""

from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from ssl_lightning.errors import UsageError
from ssl_lightning.runs.exporting import check_destination
from ssl_lightning.runs.serving import Serving
from ssl_lightning.runs.tables import check_output
from ssl_lightning.runtime.run_folder import RunFolder


def predict(
    run: str | Path,
    source: Any,
    output: str | Path | None = None,
    input: str | None = None,
    id: str | None = None,
    skip_unreadable: bool = False,
    top_k: int = 1,
) -> pd.DataFrame:
    """Open ``run``, a run folder or a checkpoint, and call :meth:`Run.predict` on ``source``.

    Here a string is always a path: that of a folder, a table or one file.
    """
    if isinstance(source, str):
        if not source.strip():  # as a Path, it would be the working folder
            raise UsageError("'': no such file or folder. Give the path of a folder or a table.")
        source = Path(source)
    if output is not None:  # before the model is loaded
        check_output(output, [source] if isinstance(source, Path) else [])
    return Serving.open(run).predict(
        source, output, top_k=top_k, input=input, id=id, skip_unreadable=skip_unreadable
    )


def export(run: str | Path, output: str | Path, encoder: nn.Module | None = None) -> None:
    """Write a run's model as :meth:`Run.export` does.

    Args:
        run: A run folder or a checkpoint.
        output: The ``.onnx`` or ``.pt2`` file.
        encoder: A new instance of your own encoder, if it was given from Python.
    """
    check_destination(output)
    Serving.open(run, encoder).export(output)


def label(
    run: str | Path,
    max_error: float = 0.05,
    confidence: float = 0.9,
    audit: str | Path | pd.DataFrame | None = None,
    audit_size: int | None = None,
    output: str | Path | None = None,
    source: str | Path | None = None,
    unlabeled: str | Path | None = None,
    labels: list[str] | None = None,
    trust_audit: bool = False,
) -> pd.DataFrame:
    """Call :meth:`Run.label` on the run folder ``run``, and return its ``table``."""
    from ssl_lightning.labeling.label import LabelOptions, label_pool  # the others do without
    from ssl_lightning.labeling.pool import cached_pool

    folder = RunFolder.existing(run)
    places = source, unlabeled, labels
    options = LabelOptions(max_error, confidence, audit, audit_size, output, trust_audit)
    if all(place is None for place in places) and (pool := cached_pool(folder)):
        return label_pool(folder, pool, options).table

    from ssl_lightning.runs.run import Run  # it imports Lightning

    labeled = Run(folder).label(
        max_error, confidence, audit, audit_size, output, *places, trust_audit
    )
    return labeled.table
