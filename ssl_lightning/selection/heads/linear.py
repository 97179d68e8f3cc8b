"""Linear models, each for a batch of ``F`` fits on the same ``N`` rows."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.selection.heads.lbfgs import minimise
from ssl_lightning.selection.heads.products import chunk_rows, product, rounded

MIN_VARIANCE = 1e-3  # with one label a class, nothing varies inside a class
MIN_PROB = 1e-26  # below it come denormal numbers, which are slow on a CPU
USUAL_DOUBT = 0.3  # 1 - p of a row's class, which with its weight gives the loss's curvature


class Members(NamedTuple):
    """The class for which each row counts in each fit, and how much."""

    classes: Tensor  # (F, N)
    weights: Tensor  # (F, N); 0 for a row that the fit does not read

    def class_weights(self, num_classes: int) -> Tensor:
        """``(F, C)``."""
        totals = self.weights.new_zeros(len(self.weights), num_classes)
        return totals.scatter_add_(1, self.classes, self.weights)

    def one_hot(self, num_classes: int) -> Tensor:
        """``(F, C, N)`` weights."""
        fits, count = self.weights.shape
        zeros = self.weights.new_zeros(fits, num_classes, count)
        return zeros.scatter_(1, self.classes[:, None], self.weights[:, None])


def logistic_regression(
    inputs: Tensor, members: Members, ridge: float, centre: Tensor, start: Tensor, steps: int
) -> Tensor:
    """Minimise the weighted sum of cross-entropies, plus ``ridge / 2 * |weights - centre|²``.

    Args:
        inputs: ``(N, D)`` rows of about length 1.
        members: Of those rows.
        ridge: ``1 / C`` in scikit-learn's terms.
        centre: ``(C, D)``, the mean of the weights' prior.
        start: ``(F, C, D)`` weights.
        steps: Of L-BFGS, at most.

    Returns:
        ``(F, C, D)`` weights.
    """
    rows = members.weights.amax(dim=0).nonzero()[:, 0]
    num_outputs = len(start) * start.shape[1]
    chunks = [
        (
            rounded(inputs.index_select(0, part), num_outputs),
            members.classes.index_select(1, part)[:, None],
            members.weights.index_select(1, part)[:, None],
        )
        for part in rows.split(chunk_rows(num_outputs))
    ]

    def objective(flat: Tensor) -> tuple[Tensor, Tensor]:
        weights = flat.view(start.shape)
        offset = weights - centre
        loss = ridge / 2 * offset.square().sum((1, 2))
        gradient = offset.mul_(ridge)
        for part, classes, row_weights in chunks:
            probs = product(weights, part.T).softmax(dim=1).clamp_(min=MIN_PROB)
            right = probs.gather(1, classes)
            loss -= (row_weights * right.log()).sum((1, 2))
            residuals = probs.scatter_(1, classes, right - 1).mul_(row_weights)
            gradient += product(residuals, part)
        return loss[:, None], gradient.flatten(1)

    squares = torch.stack([product(weights, part * part) for part, _, weights in chunks]).sum(dim=0)
    rates = 1 / (ridge + USUAL_DOUBT * squares / start.shape[1])
    solved = minimise(objective, start.flatten(1), steps, rates.expand_as(start).flatten(1))
    return solved.view(start.shape)


def discriminant(
    inputs: Tensor, memberships: Tensor, shrinkage: float | Tensor
) -> tuple[Tensor, Tensor]:
    """Linear discriminant analysis with equal priors.

    Dividing by the within-class covariance removes what varies inside a class, such as the
    speaker or the background.

    Args:
        inputs: ``(N, D)`` rows of about length 1.
        memberships: ``(..., C, N)``, the weight with which each row counts for each class.
        shrinkage: How far that covariance is moved towards a sphere of the same trace. Several,
            as ``(S, 1, 1)``, give a batch of fits.

    Returns:
        ``(..., C, D)`` weights and ``(..., C, 1)`` biases.
    """
    row_weights = memberships.sum(dim=-2, keepdim=True)
    sizes = memberships.sum(dim=-1, keepdim=True)
    means = memberships @ inputs / sizes.clamp(min=1e-6)
    scatter = (inputs.T * row_weights) @ inputs - (means * sizes).mT @ means
    within = scatter / sizes.sum(dim=-2, keepdim=True).clamp(min=1e-6)
    return _from_moments(means, within, shrinkage)


def discriminant_of_members(
    inputs: Tensor, members: Members, num_classes: int, shrinkage: float | Tensor
) -> tuple[Tensor, Tensor]:
    """As :func:`discriminant`, for a CPU: each fit reads only its own rows, of one class each."""
    fits = []
    for classes, row_weights, sizes in zip(
        *members, members.class_weights(num_classes).clamp(min=1e-6), strict=True
    ):
        rows = row_weights.nonzero()[:, 0]
        taken = inputs.index_select(0, rows)
        classes, row_weights = classes[rows], row_weights[rows]
        means = _class_sums(taken, classes, row_weights, num_classes) / sizes[:, None]
        # Centred first: the difference of two rounded scatters would be mostly rounding.
        taken -= means.index_select(0, classes)
        taken *= (row_weights / sizes.sum()).sqrt()[:, None]
        deviations = rounded(taken, num_outputs=inputs.shape[1])
        fits.append(_from_moments(means, product(deviations.T, deviations), shrinkage))
    weights, biases = zip(*fits, strict=True)
    return torch.stack(weights), torch.stack(biases)


def _class_sums(rows: Tensor, classes: Tensor, row_weights: Tensor, num_classes: int) -> Tensor:
    sorted_classes, order = classes.sort()
    starts = torch.searchsorted(sorted_classes, torch.arange(num_classes, device=rows.device))
    return F.embedding_bag(order, rows, starts, mode="sum", per_sample_weights=row_weights[order])


def _from_moments(
    means: Tensor, within: Tensor, shrinkage: float | Tensor
) -> tuple[Tensor, Tensor]:
    trace = within.diagonal(dim1=-2, dim2=-1).sum(dim=-1).clamp(min=MIN_VARIANCE)
    sphere = shrinkage * trace[..., None, None] / within.shape[-1]
    shrunk = (1 - shrinkage) * within
    shrunk.diagonal(dim1=-2, dim2=-1).add_(sphere[..., 0])
    weights = solve_symmetric(shrunk, means.mT).mT
    return weights, -(weights * means).sum(dim=-1, keepdim=True) / 2


def solve_symmetric(matrices: Tensor, right: Tensor) -> Tensor:
    """``torch.linalg.solve`` for positive definite matrices, without its wait for a GPU."""
    root = torch.linalg.cholesky_ex(matrices).L
    half = torch.linalg.solve_triangular(root, right, upper=False)
    return torch.linalg.solve_triangular(root.mT, half, upper=True)
