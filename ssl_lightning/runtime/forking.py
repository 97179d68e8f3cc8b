"""Independent pieces of single-threaded work, side by side in copies of this process."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch.utils.data import DataLoader

from ssl_lightning.errors import UsageError

Result = TypeVar("Result")


def results_of(tasks: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Each task's result, in order, from as many processes as torch may use threads.

    A task may run in a fork, so it must change nothing that is read later, and its result must
    pickle. Return arrays, not tensors, which would travel through shared memory.
    """
    workers = min(len(tasks), torch.get_num_threads())
    if workers < 2 or not _can_fork():
        yield from (task() for task in tasks)
        return
    # Unlike a plain pool's, a DataLoader's workers end with their parent, and it notices their end.
    outcomes: DataLoader[Result | UsageError] = DataLoader(
        tasks,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=_outcome,  # type: ignore[arg-type]
        num_workers=workers,
        worker_init_fn=_leave_ctrl_c_to_the_parent,
        multiprocessing_context="fork",
    )
    for outcome in outcomes:
        if isinstance(outcome, UsageError):
            raise outcome
        yield outcome


def _can_fork() -> bool:
    """A spawned process would import for longer than it works; a GPU's autograd forbids a fork."""
    may_have_children = not multiprocessing.current_process().daemon
    return sys.platform == "linux" and may_have_children and not torch.accelerator.is_available()


def _outcome(task: Callable[[], Result]) -> Result | UsageError:
    try:
        return task()
    except UsageError as error:  # the DataLoader would put a traceback into its message
        return error


def _leave_ctrl_c_to_the_parent(worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
