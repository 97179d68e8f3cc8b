"""How many of the best-scored pool samples can be accepted at a guaranteed error rate.

The pool is ranked by a fixed score. For each of a fixed list of sizes ``m``, the hypothesis "more
than ``max_error`` of the top ``m`` are wrong" gets an exact hypergeometric test on the audited
samples among them. The tests form a fallback procedure: a few sizes get a share of the risk, and a
size that passes hands all the risk it holds to the next. So the chance of passing any size that
breaks the bound is at most the risk.
"""

import math

import numpy as np
from scipy.special import gammaln

from ssl_lightning.errors import require

# In percent of the pool. Neighbouring sizes fail together, and every test may end the chain by
# chance, so the steps are long while the audited samples are few.
PERCENTS = np.array([15, 25, 30, 40, 45, *range(50, 101)])
# Where a share of the risk enters. Most goes to where an audit has enough samples to pass a model
# that is only just good enough. The rest is for a pool of which little can be accepted.
STARTS = {15: 0.25, 40: 0.75}
MIN_COIN = 0.2  # so that no size passes on luck alone
SIMULATED_AUDITS = 15


def check_guarantee(max_error: float, confidence: float) -> None:
    """Refuse a bound on the share of errors, or a chance that it holds, that cannot be met."""
    require(0 < max_error < 1, "max_error", max_error, "between 0 and 1, such as 0.05")
    require(0 < confidence < 1, "confidence", confidence, "between 0 and 1, such as 0.9")


def certified_count(
    pool_size: int,
    audit_ranks: np.ndarray,
    audit_wrong: np.ndarray,
    max_error: float,
    confidence: float,
    coin: float = 1.0,
) -> int:
    """The largest ``m`` that passes; 0 if none does.

    Args:
        pool_size: The number of ranked samples.
        audit_ranks: ``(A,)``, the ranks, from 0, of a uniform sample of the pool.
        audit_wrong: ``(A,)``, whether the model's label of each was wrong.
        max_error: The largest share of wrong labels among those accepted.
        confidence: The chance that the bound holds; the risk is 1 less this.
        coin: Uniform from 0 to 1, and independent of the audit. Errors come in whole numbers, so
            a test can use all of its risk only by breaking ties at random. 1 passes no tie.

    Example:
        Every fifth sample is audited, and the model is wrong on the last 30% of the pool.

        >>> ranks = np.arange(0, 5000, 5)
        >>> certified_count(5000, ranks, ranks >= 3500, max_error=0.05, confidence=0.95)
        3600
    """
    sizes = np.ceil(PERCENTS * pool_size / 100).astype(int)
    audited = np.searchsorted(np.sort(audit_ranks), sizes)
    wrong = np.searchsorted(np.sort(audit_ranks[audit_wrong]), sizes)
    fewest_breaking_errors = np.floor(max_error * sizes).astype(int) + 1
    fewer, as_many = hypergeometric_tail(wrong, sizes, fewest_breaking_errors, audited)
    p_values = fewer + max(coin, MIN_COIN) * as_many
    shares = _risk_shares(len(audit_ranks), max_error, 1 - confidence)

    accepted = 0
    risk = 0.0
    for size, p_value, share in zip(sizes, p_values, shares, strict=True):
        risk += share * (1 - confidence)
        if p_value <= risk:
            accepted = int(size)
        else:
            risk = 0.0
    return accepted


def hypergeometric_tail(
    found: np.ndarray, sizes: np.ndarray, errors: np.ndarray, drawn: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The chances that a sample has fewer errors than were ``found``, and exactly as many.

    Each of the ``(S,)`` samples is ``drawn`` from ``sizes`` items, of which ``errors`` are wrong.
    SciPy's ``hypergeom`` gives the same, but takes ten milliseconds for a large pool.
    """
    counts = np.arange(found.max() + 1)[:, None]
    ways = _log_choose(errors, counts) + _log_choose(sizes - errors, drawn - counts)
    chances = np.exp(ways - _log_choose(sizes, drawn))  # (count, S)
    return chances.sum(axis=0, where=counts < found), chances.sum(axis=0, where=counts == found)


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Minus infinity unless ``0 <= k <= n``, since the gamma function has its poles there."""
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def coin_of(sample: np.ndarray) -> float:
    """A ``coin`` from the order in which a ``sample`` was drawn, not from its members."""
    return (int(sample.argmax()) + 1) / len(sample)


def _risk_shares(audit_size: int, max_error: float, risk: float) -> np.ndarray:
    """The share of the risk that enters at each size. It depends on no audited sample.

    A start moves up to where a faultless audit would pass, since its risk would be lost otherwise.
    """
    shares = np.zeros(len(PERCENTS))
    for start, share in STARTS.items():
        needed = math.log(share * risk) / math.log(1 - max_error)
        percent = max(start, 100 * needed / max(audit_size, 1))
        place = int(np.searchsorted(PERCENTS, percent))
        shares[min(place, len(PERCENTS) - 1)] += share
    return shares


def expected_coverage(
    ranked_wrong: np.ndarray,
    pool_size: int,
    audit_size: int,
    max_error: float,
    confidence: float,
) -> float:
    """The share of a pool that would be certified or audited, as the mean of simulated audits.

    Args:
        ranked_wrong: Whether the model is wrong on each of some labeled samples, best score first.
            The pool is taken to err in the same pattern.
        pool_size: The number of samples in the pool.
        audit_size: How many of them would be audited.
        max_error: As in :func:`certified_count`.
        confidence: Likewise.
    """
    rng = np.random.default_rng(0)  # a forecast is the same for every seed
    counts = []
    for _ in range(SIMULATED_AUDITS):
        ranks = rng.choice(pool_size, audit_size, replace=False)
        wrong = ranked_wrong[ranks * len(ranked_wrong) // pool_size]
        certified = certified_count(pool_size, ranks, wrong, max_error, confidence, rng.random())
        audited_beyond = (ranks >= certified).sum()
        counts.append(certified + audited_beyond)
    return float(np.mean(counts)) / pool_size
