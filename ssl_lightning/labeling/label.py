"""``Run.label``: labels for the pool, with a certified error among the accepted ones.

A *row* is an index into the data's listing, and a *position* is an index into the pool.
"""

import logging
import math
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ssl_lightning.core.batch import NO_LABEL
from ssl_lightning.errors import UsageError, command, option, require, switch
from ssl_lightning.labeling import forecast
from ssl_lightning.labeling.agreement import gross_disagreement
from ssl_lightning.labeling.audit import Audit, Filled
from ssl_lightning.labeling.audited import Audited, class_counts, describe_audit
from ssl_lightning.labeling.next_rows import list_next_rows
from ssl_lightning.labeling.output import checked_output, restore_receipt
from ssl_lightning.labeling.pool import Pool
from ssl_lightning.labeling.scoring import Scored, cached_scores
from ssl_lightning.runs.report import write_report
from ssl_lightning.runs.report.certificate import AuditOutcome
from ssl_lightning.runs.tables import result_table, save_table
from ssl_lightning.runtime.files import holds_users_work
from ssl_lightning.runtime.run_folder import RunFolder
from ssl_lightning.selection.certificate import certified_count, check_guarantee

DEFAULT_AUDIT_SIZE = 1_000
CONFIDENCE_DIGITS = 6

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    """What :meth:`Run.label` found.

    Attributes:
        table: ``id,label,confidence,accepted`` for each unlabeled row, then a table's own columns.
            Rows from memory keep their index in pandas, or have their position as the index.
        counts: For each class that the model predicts, the rows that are ``predicted``,
            ``audited`` and ``accepted``, and the ``model's errors`` on the audit. Once rows are
            certified, also ``certified``, ``of those audited`` and ``errors in those``.
        audit: The sheet to fill in, with an empty ``label`` column; or the one that was handed
            in, with the model's ``predicted`` label beside each.
        audit_path: Where that sheet is in the run folder. None for a temporary run.
        forecast: Before an audit, the share of the pool that would be accepted, by the audit's
            size. It is empty for a run without test figures.
        next_rows: The rows whose labels would help a new run most, if they were listed.
    """

    table: pd.DataFrame
    counts: pd.DataFrame
    audit: pd.DataFrame
    audit_path: Path | None
    forecast: dict[int, float]
    next_rows: pd.DataFrame | None

    @property
    def accepted(self) -> pd.DataFrame:
        """The accepted rows of ``table``."""
        return self.table[self.table["accepted"]]

    def __repr__(self) -> str:
        return f"Labels: {len(self.accepted):,} of {len(self.table):,} accepted\n{self.counts}"


@dataclass(frozen=True)
class LabelOptions:
    """The arguments of :meth:`Run.label`, which explains them."""

    max_error: float
    confidence: float
    audit: str | os.PathLike[str] | pd.DataFrame | None
    audit_size: int | None
    output: str | os.PathLike[str] | None
    trust_audit: bool

    def __post_init__(self) -> None:
        check_guarantee(self.max_error, self.confidence)
        size = self.audit_size
        require(size is None or size > 0, "audit_size", size, "at least 1")
        if not isinstance(self.audit, str | os.PathLike | pd.DataFrame | None):
            kind = type(self.audit).__name__
            raise UsageError(f"audit is a {kind}, but must be the filled sheet: a file or a frame.")


def label_pool(run: RunFolder, pool: Pool, options: LabelOptions) -> Labels:
    """Label the pool of ``run``, and hand out an audit or take it in."""
    data = pool.data
    classes = pool.record.spec.classes
    if classes is None or not len(pool.rows):
        reason = "is a regression" if classes is None else "has no unlabeled rows"
        raise UsageError(
            f"The run {reason}, so there is nothing to certify. Use {command('predict')}."
        )
    score_pool = partial(cached_scores, run.checkpoint(), pool)
    output = None
    if options.output is not None:
        restore_receipt(options.output, lambda: _guesses(pool, classes, score_pool()))
        output = checked_output(options.output, run, data, options.audit)
    scored = score_pool()
    table = _guesses(pool, classes, scored)
    audit = Audit(run, data.listing, pool.rows, pool.record.spec.fingerprint)

    if options.audit is None:
        sheet, expected = _offer_audit(run, audit, options)
        counts = class_counts(classes, scored.labels, None)
    else:
        filled = audit.read(options.audit, classes, getattr(data, "missing", None) or ())
        audited = _certify(run, filled, classes, scored, options)
        guessed = table["label"].to_numpy()[filled.positions]
        sheet = audit.sheet(filled.positions).assign(label=filled.labels, predicted=guessed)
        expected = {}
        counts = class_counts(classes, scored.labels, audited)
        table["accepted"] = audited.accepted
        table.loc[filled.positions, "label"] = filled.labels
        table.loc[filled.positions, "confidence"] = 1.0
        _logger.info(counts.to_string())
        _logger.info(describe_audit(audited, classes, options.max_error, options.confidence))
        _keep_certificate(run, audited, options)
    next_rows = list_next_rows(run, pool, scored.scores, audit)

    if output is not None:
        save_table(output, table)
        _logger.info("Wrote %s rows to %s.", f"{len(table):,}", output)
    if data.listing.index is not None:
        table.index = pd.Index([data.listing.index[row] for row in pool.rows])
    audit_path = None if run.is_temporary else run.audit
    return Labels(table, counts, sheet, audit_path, expected, next_rows)


def _guesses(pool: Pool, classes: list[str], scored: Scored) -> pd.DataFrame:
    """The table before an audit, in which nothing is accepted."""
    columns = {
        "label": np.array(classes, object)[scored.labels],
        "confidence": scored.confidences.round(CONFIDENCE_DIGITS),
        "accepted": False,
    }
    return result_table(pool.data.listing, pool.rows, columns)


def _offer_audit(
    run: RunFolder, audit: Audit, options: LabelOptions
) -> tuple[pd.DataFrame, dict[int, float]]:
    """Hand out a sheet, unless someone has begun to fill in the last one. Returns its forecast."""
    pool_size = len(audit.pool)
    usual_size = min(DEFAULT_AUDIT_SIZE, math.ceil(pool_size / 2))
    size = min(options.audit_size or (audit.issued_sizes or [usual_size])[-1], pool_size)
    if options.audit_size is not None or not holds_users_work(run.audit):
        audit.issue(size)
    expected = forecast.expected_shares(run, pool_size, size, options.max_error, options.confidence)
    if run.is_temporary:
        advice = "Fill in the labels of the result's `audit`, then pass that frame as `audit`."
    else:
        advice = f"Fill in the labels in {run.audit}, then add {option('audit', str(run.audit))}."
    _logger.info("Nothing is accepted yet. %s", advice)
    return audit.blank_sheet(size), expected


def _certify(
    run: RunFolder, filled: Filled, classes: list[str], scored: Scored, options: LabelOptions
) -> Audited:
    class_ids = {name: index for index, name in enumerate(classes)}
    true = np.array([class_ids.get(name, NO_LABEL) for name in filled.labels])
    guessed = scored.labels[filled.positions]
    least_accuracy = forecast.least_accuracy(run)
    if not options.trust_audit and (fault := gross_disagreement(true, guessed, least_accuracy)):
        raise UsageError(
            f"{filled.name}: {fault}. Check that each label stands beside its row. "
            f"If they all do, add {switch('trust_audit')}."
        )
    if not filled.in_sample.all():
        _logger.info(
            "The audit was cut to %s rows. Your other labels are kept, but certify nothing.",
            f"{filled.in_sample.sum():,}",
        )
    wrong = true != guessed
    pool_size = len(scored.scores)
    ranks = np.empty(pool_size, int)
    ranks[np.argsort(-scored.scores, kind="stable")] = np.arange(pool_size)
    sampled_ranks = ranks[filled.positions[filled.in_sample]]
    sampled_wrong = wrong[filled.in_sample]
    count = certified_count(
        pool_size,
        sampled_ranks,
        sampled_wrong,
        options.max_error,
        options.confidence,
        filled.coin,
    )
    return Audited(filled, wrong, ranks < count)


def _keep_certificate(run: RunFolder, audited: Audited, options: LabelOptions) -> None:
    outcome = AuditOutcome(
        float(options.max_error),
        float(options.confidence),
        pool_rows=len(audited.accepted),
        accepted=int(audited.accepted.sum()),
        audited=len(audited.wrong),
        audit_errors=int(audited.wrong.sum()),
    )
    outcome.save(run)
    if run.has_results() and not holds_users_work(run.report):
        write_report([run.path], quiet=True)
