"""How much each head counts, and the temperature of their sum, from out-of-fold predictions."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

EVIDENCE = 4.0  # log odds for each unit of loss, times the square root of the rows
FALLBACK_LOG_ODDS = 5.0  # for the first head, where no head beats chance
CLEAR_SKILL = 0.3  # the share of chance's loss to remove, for the first head to lose those odds
LABEL_SMOOTHING = 0.02  # so that one wrong label cannot decide
UNTESTED_SCALE = 1.4  # for standardised scores where no label can be held out
STEEP_SCALE = 3.0  # few labels that are all right do not show that a larger one is safe
STEEP_SCALE_SPREAD = 0.4  # of its log
MAX_SHORTFALL = 8.0  # of the standardised score of a class with one label
HANDFUL = 6  # labels
COARSE_SCALES = torch.logspace(-0.7, 1.2, 14)
FINE_SCALES = torch.logspace(-1.5, 1.7, 65)
CACHED_NUMBERS = 2**18  # about what a core's cache holds


class Evidence(NamedTuple):
    """``H`` heads' outputs for ``J`` rows whose labels they did not see."""

    scores: Tensor  # (H, J, C)
    targets: Tensor  # (J,)
    familiarity: Tensor  # (J, 1)


class Mix(NamedTuple):
    """Outputs are ``scale * sum(shares * scores) + bias``, times the familiarity."""

    shares: Tensor  # (H,)
    scale: float
    bias: Tensor  # (C,)

    def __call__(self, scores: Tensor, familiarity: Tensor) -> Tensor:
        """Map ``(H, J, C)`` scores to ``(J, C)`` outputs."""
        return (self.scale * torch.tensordot(self.shares, scores, dims=1) + self.bias) * familiarity


def mix_classifiers(evidence: Evidence, log_priors: Tensor, class_counts: Tensor) -> Mix:
    """Weigh the heads by their cross-entropy, each at its best temperature, and calibrate the sum.

    Args:
        evidence: Balanced, standardised scores.
        log_priors: ``(H,)``.
        class_counts: ``(C,)`` of the labels. Their shares are the prior of the probabilities.
    """
    bias = ((class_counts + 1) / (class_counts + 1).max()).log()
    scores, targets, _ = evidence
    if not len(targets):
        return Mix(log_priors.softmax(dim=0), UNTESTED_SCALE, bias)

    offsets = _rare_class_offsets(evidence, class_counts)
    scores = scores + offsets[:, None]
    losses = torch.full((len(scores),), torch.inf)
    for head in log_priors.isfinite().nonzero()[:, 0]:
        losses[head] = _losses(scores[head], bias, targets, COARSE_SCALES).min()
    chance_loss = _losses(scores[0], bias, targets, torch.zeros(1))[0]
    shares = _shares(losses, chance_loss, log_priors, len(targets))
    scale = _calibrated_scale(evidence._replace(scores=scores), shares, bias)
    scale = max(scale, _least_scale(class_counts))
    return Mix(shares, scale, bias + scale * shares @ offsets)


def mix_regressors(evidence: Evidence, log_priors: Tensor) -> Mix:
    """Weigh the heads by the log-likelihood of Gaussian errors."""
    scores, targets, _ = evidence
    if len(targets) < 2:
        return Mix(log_priors.softmax(dim=0), 1.0, torch.zeros(1))
    errors = (scores[..., 0] - targets).square().mean(dim=1)
    losses = errors.clamp(min=1e-30).log() / 2
    shares = (log_priors - EVIDENCE * len(targets) ** 0.5 * losses).softmax(dim=0)
    return Mix(shares, 1.0, torch.zeros(1))


def _rare_class_offsets(evidence: Evidence, class_counts: Tensor) -> Tensor:
    """``(H, C)`` to add to the heads' scores, so that they do not count the class shares too.

    A head knows a class with ``n`` labels less well, and scores it lower on new rows, by about
    a constant over ``n``. The constant is fitted to the held-out scores. Equal classes get 0.
    """
    scores, targets, _ = evidence
    tested = targets.bincount(minlength=len(class_counts))
    is_tested = tested > 0
    rarity = 1 / class_counts.clamp(min=1)
    rarity = (rarity - rarity[is_tested].mean()) * is_tested
    row_weights = 1 / (tested[targets] * is_tested.sum())  # every class weighs the same
    shortfalls = -(row_weights @ scores) @ rarity / rarity.square().sum().clamp(min=1e-12)
    return shortfalls.clamp(0, MAX_SHORTFALL)[:, None] * rarity


def _least_scale(class_counts: Tensor) -> float:
    """A handful of labels outside the largest class cannot show that the features say nothing.

    If they seemed to, the class shares would outweigh every score, and all rows get one class.
    """
    largest = class_counts.max()
    others = class_counts.sum() - largest
    log_odds = ((largest + 1) / (others + 1)).log()
    return min(UNTESTED_SCALE, float(log_odds * HANDFUL / (HANDFUL + others)))


def _log_probs(scores: Tensor, bias: Tensor, scales: Tensor) -> Iterator[Tensor]:
    """``(S, C, J)`` from ``(J, C)`` scores and biases, for some ``S`` of the scales at a time."""
    bias, scores = bias.expand_as(scores).T.contiguous(), scores.T.contiguous()
    for some in scales.split(max(1, CACHED_NUMBERS // scores.numel())):
        yield torch.addcmul(bias, some[:, None, None], scores).log_softmax(dim=1)


def _of_targets(log_probs: Tensor, targets: Tensor) -> Tensor:
    """``(S, J)`` from ``(S, C, J)``."""
    return log_probs.gather(1, targets.expand(len(log_probs), 1, -1))[:, 0]


def _losses(scores: Tensor, bias: Tensor, targets: Tensor, scales: Tensor) -> Tensor:
    """The smoothed cross-entropy of ``(J, C)`` scores at each of the scales."""
    losses = [
        -_of_targets(log_probs, targets).lerp(log_probs.mean(dim=1), LABEL_SMOOTHING).mean(dim=1)
        for log_probs in _log_probs(scores, bias, scales)
    ]
    return torch.cat(losses)


def _shares(losses: Tensor, chance_loss: Tensor, log_priors: Tensor, num_rows: int) -> Tensor:
    """Exponential weights. Where nothing is learned, self-training follows clusters at random."""
    log_odds = log_priors - EVIDENCE * num_rows**0.5 * losses
    skill = 1 - losses.min() / chance_loss.clamp(min=1e-6)
    log_odds[0] += FALLBACK_LOG_ODDS * (1 - skill / CLEAR_SKILL).clamp(0, 1)
    return log_odds.softmax(dim=0)


def _calibrated_scale(evidence: Evidence, shares: Tensor, bias: Tensor) -> float:
    """The scale that gives the posterior mean of the mean confidence, under a flat prior on that.

    The likeliest scale (Guo et al., 2017, arXiv:1706.04599) is infinite when a few rows are all
    right. This one then gives about what Laplace's rule of succession does. The prior falls off
    at steep scales, which would hardly raise the mean, and make even strange rows look sure.
    """
    scores = torch.tensordot(shares, evidence.scores, dims=1) * evidence.familiarity
    is_uneven = bias.any()
    bias = bias * evidence.familiarity
    log_likelihoods, confidences = [], []
    for log_probs in _log_probs(scores, bias, FINE_SCALES):
        log_likelihoods.append(_of_targets(log_probs, evidence.targets).sum(dim=1))
        if is_uneven:  # with the bias, the confidence would first fall as the scale rises
            log_probs = (log_probs - bias.T).log_softmax(dim=1)
        confidences.append(log_probs.amax(dim=1).double().exp().mean(dim=1))
    rising = torch.cat(confidences).cummax(dim=0).values + 1e-9 * torch.arange(len(FINE_SCALES))
    steepness = (FINE_SCALES / STEEP_SCALE).log().clamp(min=0) / STEEP_SCALE_SPREAD
    log_prior = torch.gradient(rising)[0].log() - steepness.square() / 2
    posterior = (torch.cat(log_likelihoods) + log_prior).softmax(dim=0)
    return float(FINE_SCALES[(rising - posterior @ rising).abs().argmin()])
