"""The coordinates in which heads are fitted. They follow from the rows, and not from any label."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.selection.heads.inputs import Features
from ssl_lightning.selection.heads.network import CONSTANT, Basis
from ssl_lightning.selection.heads.products import lower_scatter, product, rounded
from ssl_lightning.selection.neighbors import NeighborGraph

MAX_AXES = 255  # a matrix of 256 columns fits a CPU's cache badly, and takes twice as long
WHITENED_AXES = 32  # the largest axes would decide all neighbours alone
FEW_COLUMNS = 16  # with about this many or fewer, a row's length is much of what it says
BANDWIDTH_NEIGHBOR = 10
KERNEL_JITTER = 1e-2
DISTILLING_RIDGE = 0.1
SAME_PLACE = 1e-5  # a squared distance that is only rounding


class Space(NamedTuple):
    """Coordinates that are linear in a :class:`Basis`'s scaled features, and perhaps its kernel."""

    inputs: Tensor  # (N, d); the first column is the constant
    to_basis: Callable[[Tensor], Tensor]  # (..., d) weights to (..., 1 + D) or (..., 1 + D + K)


class Linear(NamedTuple):
    """One head, fitted ``F`` times."""

    space: Space
    weights: Tensor  # (F, C, d)

    def scores(self, rows: Tensor | slice = slice(None)) -> Tensor:
        """``(F, C, N)``."""
        return self.weights @ self.space.inputs[rows].T


class Spaces:
    """The labeled rows and then the pool, in each of the spaces that a head may ask for.

    Args:
        blocks: The features of each of the joined encoders.
        landmarks: Positions among all rows.
        keeps_lengths: Leave rows at their lengths, so that a linear target stays linear.
        rng: For the principal axes.
    """

    def __init__(
        self,
        blocks: Sequence[Features],
        landmarks: Tensor,
        keeps_lengths: bool,
        rng: np.random.Generator,
    ) -> None:
        rows = torch.cat([torch.cat([block.labeled, block.pool]) for block in blocks], dim=1)
        self.basis = _fit_basis(rows, [block.width for block in blocks], keeps_lengths)
        self.places = self.basis.place(rows)
        self.scaled = self.places[:, :-1]
        self.basis.landmarks = self.places[landmarks]
        self.landmarks = landmarks
        self.num_rows, self.width = rows.shape
        self._seed = rng.integers(2**63)  # threads may ask for the axes at the same time

    @cached_property
    def full(self) -> Space:
        """The scaled features."""
        return Space(_with_constant(self.scaled), lambda weights: weights)

    @cached_property
    def principal(self) -> Space:
        """The largest principal components."""
        axes = self.axes

        def to_basis(weights: Tensor) -> Tensor:
            return torch.cat([weights[..., :1], weights[..., 1:] @ axes.T], dim=-1)

        return Space(_with_constant(self.scaled @ axes), to_basis)

    @cached_property
    def whitened(self) -> Space:
        """The principal components, with the largest ones damped."""
        knee = self.variances[min(WHITENED_AXES, len(self.variances) // 2)]
        return self.reweighted(1 / (self.variances + knee + 1e-6))

    def reweighted(self, factors: Tensor) -> Space:
        """The principal components with their variances times ``factors``, at the same total."""
        total = (self.variances * factors).sum().clamp(min=1e-12)
        gains = F.pad((factors / total).sqrt(), (1, 0), value=1.0)
        principal = self.principal
        return Space(principal.inputs * gains, lambda weights: principal.to_basis(weights * gains))

    @cached_property
    def kernel(self) -> Space:
        """Nyström features of a Gaussian kernel (Williams and Seeger, 2001)."""
        distances = self.basis.distances(self.places)
        self.basis.bandwidth = _bandwidth(distances[self.landmarks])
        similarities = self.basis.kernel(distances)
        jitter = KERNEL_JITTER * torch.eye(len(self.landmarks))
        root = torch.linalg.cholesky_ex((similarities[self.landmarks] + jitter).double()).L.float()
        inputs = torch.linalg.solve_triangular(root.T, similarities, upper=True, left=False)

        width = self.width  # a closure on self would keep all spaces until a garbage collection

        def to_basis(weights: Tensor) -> Tensor:
            bias, rest = weights[..., :1], weights[..., 1:]
            on_landmarks = torch.linalg.solve_triangular(root, rest, upper=False, left=False)
            return torch.cat([F.pad(bias, (0, width)), on_landmarks], dim=-1)

        return Space(_with_constant(inputs), to_basis)

    @cached_property
    def joint(self) -> Space:
        """The whitened and the kernel's coordinates together."""
        linear, kernel = self.whitened, self.kernel
        cut = linear.inputs.shape[1]

        def to_basis(weights: Tensor) -> Tensor:
            return padded_sum(
                [linear.to_basis(weights[..., :cut]), kernel.to_basis(weights[..., cut:])]
            )

        return Space(torch.cat([linear.inputs, kernel.inputs], dim=1), to_basis)

    @cached_property
    def graph(self) -> NeighborGraph:
        """Each row's nearest neighbours in the whitened space."""
        height = (FEW_COLUMNS / self.width) ** 0.5  # keeps lengths apart on the sphere
        return NeighborGraph(F.normalize(F.pad(self.whitened.inputs[:, 1:], (0, 1), value=height)))

    def distil(self, scores: Tensor) -> Tensor:
        """Weights in ``joint`` whose outputs are nearest to ``(F, C, N)`` scores of the rows."""
        moments = (scores @ self.joint.inputs).flatten(0, 1).double()
        weights = torch.cholesky_solve(moments.T, self._joint_root).T
        return weights.float().unflatten(0, scores.shape[:2])

    @cached_property
    def _joint_root(self) -> Tensor:
        scatter = lower_scatter(self.joint.inputs).double()
        return torch.linalg.cholesky_ex(scatter + DISTILLING_RIDGE * torch.eye(len(scatter))).L

    @cached_property
    def axes(self) -> Tensor:
        """``(D, d)`` principal axes, largest first."""
        rank = min(MAX_AXES, self.num_rows, self.width)
        if self.width <= 2 * rank:
            return _eigenvectors(self.scaled)[:, :rank]
        # Among many more columns, find their span first (Halko et al., 2011, arXiv:0909.4061).
        rows = rounded(self.scaled, rank).contiguous()
        rng = np.random.default_rng(self._seed)
        span = torch.from_numpy(rng.standard_normal((self.width, rank), dtype=np.float32))
        for _ in range(3):
            span = torch.linalg.qr(product(product(span.T, rows.T), rows).T).Q
        return span @ _eigenvectors(product(span.T, rows.T).T)

    @cached_property
    def variances(self) -> Tensor:
        """``(d,)`` along the ``axes``."""
        return self.principal.inputs[:, 1:].square().mean(dim=0)


def padded_sum(weights: Sequence[Tensor]) -> Tensor:
    """The sum of weights in the basis, of which only some may have the kernel's columns."""
    width = max(each.shape[-1] for each in weights)
    return torch.stack([F.pad(each, (0, width - each.shape[-1])) for each in weights]).sum(dim=0)


def _with_constant(inputs: Tensor) -> Tensor:
    return F.pad(inputs, (1, 0), value=CONSTANT)


def _eigenvectors(rows: Tensor) -> Tensor:
    """Of the scatter of ``rows``, largest first."""
    return torch.linalg.eigh(lower_scatter(rows).double()).eigenvectors.flip(1).float()


def _fit_basis(rows: Tensor, widths: list[int], keeps_lengths: bool) -> Basis:
    basis = Basis(rows.shape[1])
    basis.mean = rows.mean(dim=0)
    basis.blocks = torch.block_diag(*(torch.ones(width, 1) for width in widths))
    lengths = ((rows - basis.mean).square().mean(dim=0) @ basis.blocks).sqrt()
    basis.gain = basis.blocks @ torch.where(lengths > 0, 1 / lengths, 1.0)
    basis.softening = FEW_COLUMNS / torch.tensor(widths)
    basis.power = torch.tensor(0.0 if keeps_lengths else 0.5)
    return basis


def _bandwidth(distances: Tensor) -> Tensor:
    """The usual squared distance from a landmark to its tenth nearest one, copies apart."""
    farthest = distances.max()
    if farthest < SAME_PLACE:
        return torch.tensor(1.0)
    apart = torch.where(distances < SAME_PLACE, farthest, distances)
    return apart.kthvalue(min(BANDWIDTH_NEIGHBOR, len(apart))).values.median()
