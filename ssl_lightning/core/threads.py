"""One thread for steps that are too small to share out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from ssl_lightning.module import SSLModule

MAX_TINY_MULTIPLICATIONS = 2**23  # in a forward pass: the default batch of features, 64 classes


class StepThreads:
    """Has torch use one thread from now on, if the module's steps are tiny.

    Such a step is a few hundred operations of microseconds each. Threads meet after every one, so
    beside a busy process they mostly wait for the one that is not running.

    Args:
        module: One whose training is starting.
    """

    def __init__(self, module: "SSLModule") -> None:
        self._callers_count = torch.get_num_threads()
        self._is_limited = self._callers_count > 1 and _has_tiny_steps(module)
        self._use(1)

    @contextmanager
    def unlimited(self) -> Iterator[None]:
        """The caller's threads, for work on the whole pool between two steps."""
        self._use(self._callers_count)
        try:
            yield
        finally:
            self._use(1)

    def give_back(self) -> None:
        """Restore the caller's setting, for good."""
        self._use(self._callers_count)
        self._is_limited = False

    def _use(self, count: int) -> None:
        if self._is_limited:
            torch.set_num_threads(count)


def _has_tiny_steps(module: "SSLModule") -> bool:
    if module.device.type != "cpu" or not (module.pipeline.is_frozen and module.learns_by_steps):
        return False
    rows = module.data.labeled_batch + module.data.unlabeled_batch
    weights = sum(weight.numel() for weight in module.parameters() if weight.requires_grad)
    return rows * weights <= MAX_TINY_MULTIPLICATIONS
