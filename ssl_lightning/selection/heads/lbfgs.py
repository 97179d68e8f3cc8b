"""L-BFGS for many independent problems at once.

``torch.optim.LBFGS`` solves one at a time, and its overhead is several times the arithmetic of a
head. Solving their sum instead would let one fold's labels steer another fold's line search.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

HISTORY = 5
BACKTRACK = 0.25
# A problem is solved once a step promises less than this: of its value, and for each unknown.
TOLERANCE = 1e-4

Objective = Callable[[Tensor], tuple[Tensor, Tensor]]


class _Update(NamedTuple):
    step: Tensor
    gradient_change: Tensor
    inverse_curvature: Tensor  # 0 for a problem that refused the step


def minimise(objective: Objective, start: Tensor, steps: int, rates: Tensor) -> Tensor:
    """Minimise ``F`` smooth, convex, positive functions (Nocedal and Wright, algorithm 7.5).

    Args:
        objective: Maps ``(F, P)`` points to their ``(F, 1)`` values and ``(F, P)`` gradients.
        start: ``(F, P)``.
        steps: The most tries of the objective. A try that does not lower it is taken back.
        rates: ``(F, P)``, a guess at the inverse of the Hessian's diagonal.

    Returns:
        The best ``(F, P)`` points.
    """
    point = start
    value, gradient = objective(point)
    length, rate_factor = torch.ones_like(value), torch.ones_like(value)
    history: deque[_Update] = deque(maxlen=HISTORY)
    for _ in range(steps):
        direction = _newton_direction(gradient, history, rate_factor * rates)
        slope = _dot(direction, gradient).clamp(min=1e-30)
        length = length.minimum(2 * value / slope)  # a parabola this steep would end below 0
        is_open = length * slope > TOLERANCE * value.clamp(max=start.shape[1])
        if not is_open.any():
            break
        length = torch.where(is_open, length, 0.0)
        step = direction.mul_(-length)
        new_value, new_gradient = objective(point + step)
        is_better = is_open & (new_value < value)
        step *= is_better.float()
        change = (new_gradient - gradient).mul_(is_better.float())
        curvature = _dot(step, change)
        is_curved = curvature > 1e-12
        history.append(_Update(step, change, torch.where(is_curved, 1 / curvature, 0.0)))
        rate_factor = torch.where(is_curved, curvature / _dot(change, rates * change), rate_factor)
        length = torch.where(is_better, 1.0, BACKTRACK * length)
        value = torch.where(is_better, new_value, value)
        point, gradient = point + step, gradient + change
    return point


def _newton_direction(gradient: Tensor, history: Sequence[_Update], rates: Tensor) -> Tensor:
    """The two-loop recursion."""
    direction = gradient.clone()
    shares = []
    for update in reversed(history):
        shares.append(update.inverse_curvature * _dot(update.step, direction))
        direction.addcmul_(shares[-1], update.gradient_change, value=-1)
    direction *= rates
    for update, share in zip(history, reversed(shares), strict=True):
        correction = update.inverse_curvature * _dot(update.gradient_change, direction)
        direction.addcmul_(share - correction, update.step)
    return direction


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(dim=1, keepdim=True)
