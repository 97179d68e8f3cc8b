"""What a run's test rows say about an audit that is yet to come."""

import logging

import numpy as np
from scipy.special import betaincinv

from ssl_lightning.runtime.run_folder import RunFolder, read_json
from ssl_lightning.selection.certificate import expected_coverage

AUDIT_SIZES = (100, 250, 500, 1_000, 2_000)

_logger = logging.getLogger(__name__)


def expected_shares(
    run: RunFolder, pool_size: int, issued_size: int, max_error: float, confidence: float
) -> dict[int, float]:
    """By the size of an audit, the share of the pool that it would get accepted. It is logged too.

    Args:
        run: Its test rows stand in for the pool. Without any, nothing is returned.
        pool_size: The rows to label.
        issued_size: Of the sheet that was handed out, which is forecast beside the usual sizes.
        max_error: The share of wrong labels allowed among the accepted rows.
        confidence: The chance that this bound holds.
    """
    wrong = _errors_by_confidence(run)
    if not len(wrong):
        return {}
    sizes = sorted({min(size, pool_size) for size in (*AUDIT_SIZES, issued_size)})
    shares = {
        size: float(expected_coverage(wrong, pool_size, size, max_error, confidence))
        for size in sizes
    }
    is_lower_bound = run.summary.exists() and read_json(run.summary).get("is_lower_bound")
    lines = [
        f"Estimated from {len(wrong):,} test rows, accepted at {100 * max_error:g}% error, "
        "audited rows included:"
    ]
    estimate = "at least" if is_lower_bound else "about"
    sheet = "this audit" if run.is_temporary else run.audit.name
    for size, share in shares.items():
        mark = f" ({sheet})" if size == issued_size else ""
        lines.append(f"  {size:>5,} audited rows: {estimate} {share:.0%} of the pool{mark}")
    if is_lower_bound:
        lines.append(
            "These are lower bounds: rows that were picked for being doubtful are harder than the "
            "pool."
        )
    _logger.info("\n".join(lines))
    return shares


def least_accuracy(run: RunFolder) -> float | None:
    """The lower end of Clopper and Pearson's 95% interval for the run's test accuracy."""
    wrong = _errors_by_confidence(run)
    if not len(wrong):
        return None
    right = int((~wrong).sum())
    return float(betaincinv(right, len(wrong) - right + 1, 0.025)) if right else 0.0


def _errors_by_confidence(run: RunFolder) -> np.ndarray:
    """Whether each test row was predicted wrongly, from the most confident one down."""
    if not run.results.exists():
        return np.empty(0, bool)
    test = read_json(run.results)["test"]
    wrong = np.not_equal(test["true"], test["predicted"])
    return wrong[np.argsort(test["confidence"])[::-1]]
