"""next.csv: the rows whose labels would help a new run most."""

import logging
import os

import numpy as np
import pandas as pd
import torch

from ssl_lightning.datamodules.readers.sheets import PICKED_COLUMN, PICKED_MARK
from ssl_lightning.datamodules.source_rows import SourceRows
from ssl_lightning.errors import option, repeated_option
from ssl_lightning.labeling.audit import Audit
from ssl_lightning.labeling.pool import Pool
from ssl_lightning.runs.tables import save_sheet
from ssl_lightning.runtime.files import holds_users_work
from ssl_lightning.runtime.run_folder import RunFolder
from ssl_lightning.runtime.seeds import Stream
from ssl_lightning.selection.queries import most_informative

NEXT_ROWS = 100
NEXT_CANDIDATES = 10_000
MAX_NEXT_CLASSES = 20  # with about one listed row a class, random rows did as well

_logger = logging.getLogger(__name__)


def list_next_rows(
    run: RunFolder, pool: Pool, scores: np.ndarray, audit: Audit
) -> pd.DataFrame | None:
    """Write and return the sheet: a typical but doubtful row from each cluster of the pool.

    Args:
        run: A next.csv that someone has begun to fill in is kept, and then nothing is listed.
        pool: Gives the features to cluster.
        scores: The model's confidence at each position of the pool.
        audit: Its rows are left out.
    """
    data = pool.data
    free = np.delete(np.arange(len(pool.rows)), audit.longest_sample)
    if holds_users_work(run.next_rows) or not len(free):
        return None
    if len(data.classes or ()) > MAX_NEXT_CLASSES:
        return None
    positions = data.rng(Stream.NEXT_ROWS).permutation(free)[:NEXT_CANDIDATES]
    outputs = pool.outputs_of(torch.from_numpy(pool.rows[positions]))
    chosen = most_informative(
        outputs.features.cpu(), torch.from_numpy(scores[positions]), NEXT_ROWS
    )
    sheet = audit.sheet(positions[chosen.numpy()]).assign(**{PICKED_COLUMN: PICKED_MARK})
    if os.access(run.path, os.W_OK):  # certifying a read-only run needs no list
        save_sheet(run.next_rows, sheet)
        if isinstance(data, SourceRows) and not run.is_temporary:
            files = [str(file) for file in (*data.label_files, run.next_rows)]
            _logger.info(
                "For a better model, label the rows in %s, and in a new %s fit again with %s",
                run.next_rows,
                option("out"),
                repeated_option("data.labels", files),
            )
    return sheet
