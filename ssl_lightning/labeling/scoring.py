"""The score by which ``label`` ranks the pool. It reads no audit label."""

from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssl_lightning.core.batch import Outputs
from ssl_lightning.datamodules.storage.cache import SharedFile, read_array
from ssl_lightning.datamodules.storage.keys import digest
from ssl_lightning.labeling.pool import Pool
from ssl_lightning.labeling.smoothing import Anchors, anchor_count
from ssl_lightning.runtime.files import file_digest
from ssl_lightning.runtime.seeds import Stream
from ssl_lightning.selection.confidence import CorrectedConfidence, log_odds, ranking_quality

VERSION = "1"  # of the cached scores; raise it when the ranking changes
BLOCK_ROWS = 2_048
PROBE_ROWS = 8


class Scored(NamedTuple):
    """A model's labels of ``N`` rows.

    Attributes:
        labels: ``(N,)`` class ids.
        scores: ``(N,)``, their log-odds once the logits are smoothed over neighbouring rows. A row
            among others of another class, or of none that is known, then ranks low.
        confidences: ``(N,)``. A calibrated model's are its own, as in ``predict``. Any other's
            follow from the scores.
    """

    labels: np.ndarray
    scores: np.ndarray
    confidences: np.ndarray


def cached_scores(checkpoint: Path, pool: Pool) -> Scored:
    """:func:`score_rows`, once for both calls: the one that asks for an audit, and the next."""
    rows = torch.from_numpy(pool.rows)
    # A checkpoint holds neither the code of a user's own module nor later changes in memory.
    probe = pool.outputs_of(rows[:PROBE_ROWS]).logits.float().cpu().numpy()
    key = digest(VERSION, file_digest(checkpoint), pool.record.spec.fingerprint, pool.rows, probe)

    def write(path: Path) -> None:
        scored = score_rows(pool, rows)
        with path.open("wb") as file:
            np.savez(file, **scored._asdict())

    def read(path: Path) -> Scored:
        return Scored(*(read_array(path, name) for name in Scored._fields))

    return SharedFile(f"{key.hex()}.bin", write).read(read)


@torch.no_grad()
def score_rows(pool: Pool, rows: Tensor) -> Scored:
    """Label and score the ``(N,)`` ``rows`` of the pool's data."""
    logits_of = _best_logits(pool)
    labels = torch.empty(len(rows), dtype=torch.long)
    scores = torch.empty(len(rows))
    own_scores = torch.empty(len(rows))
    shuffled = torch.from_numpy(pool.data.rng(Stream.SCORING_BLOCKS).permutation(len(rows)))
    num_anchors = anchor_count(len(pool.record.spec.classes or ()))
    other_blocks = shuffled[num_anchors:].split(BLOCK_ROWS) if len(rows) > num_anchors else ()
    anchors = None
    for block in (shuffled[:num_anchors], *other_blocks):
        outputs = pool.outputs_of(rows[block])
        to_smooth = Outputs(outputs.features, logits_of(outputs))
        if anchors is None:
            anchors = Anchors(to_smooth)
            smoothed = anchors.logits
        else:
            smoothed = anchors.smooth(to_smooth)
        predicted = outputs.logits.argmax(dim=1)
        labels[block] = predicted.cpu()
        scores[block] = log_odds(smoothed, predicted).cpu()
        own_scores[block] = log_odds(outputs.logits, predicted).cpu()
    confidences = (own_scores if pool.is_calibrated else scores).double().sigmoid()
    return Scored(labels.numpy(), scores.numpy(), confidences.numpy())


def _best_logits(pool: Pool) -> Callable[[Outputs], Tensor]:
    """The model's own, or those of a ``g`` fitted on cal if they rank the th rows better."""
    cal = pool.splits["cal"]
    th = pool.splits["th"]
    own: Callable[[Outputs], Tensor] = attrgetter("logits")
    # Rows that the model has learned from show none of its errors.
    if not len(cal) or not len(th) or pool.record.reuses_held_out:
        return own
    # PabLO's own g was fitted to the network in training, not to the final average.
    on_cal = pool.outputs_of(cal)
    device = on_cal.logits.device
    g = CorrectedConfidence(on_cal.features.shape[1], on_cal.logits.shape[1]).to(device)
    g.fit(on_cal, pool.data.targets[cal].to(device))
    outputs = pool.outputs_of(th)
    predicted = outputs.logits.argmax(dim=1)
    right = predicted == pool.data.targets[th].to(device)

    def quality(logits_of: Callable[[Outputs], Tensor]) -> float:
        return float(ranking_quality(log_odds(logits_of(outputs), predicted), right))

    return max([own, g.correct], key=quality)
