"""Independent pieces of single-threaded work, side by side in copies of this process."""

import gc
import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from ssl_lightning.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")


def results_of(tasks: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Each task's result, in order, from as many processes as torch may use threads.

    A task may run in a fork, so it must change nothing that is read later, and its result must
    pickle. Return arrays, not tensors, which would travel through shared memory.
    """
    workers = min(len(tasks), torch.get_num_threads())
    if workers < 2 or not _can_fork():
        return (task() for task in tasks)
    return in_workers(lambda number: tasks[number](), range(len(tasks)), workers, "fork")


def in_workers(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    start_method: str | None = None,
) -> Iterator[Result]:
    """``map``, in order, with a few results made ahead in ``workers`` processes."""
    # Unlike a plain pool's, a DataLoader's workers end with their parent, and it notices their end.
    loader = DataLoader(
        _Mapped(function),
        batch_size=None,
        sampler=items,
        num_workers=workers,
        collate_fn=_unchanged,  # type: ignore[arg-type]
        worker_init_fn=_start_worker,
        multiprocessing_context=start_method,
        generator=torch.Generator(),  # or it would draw from the run's
    )
    collects_garbage = gc.isenabled()
    gc.disable()  # until each worker has set its parent's objects aside
    try:
        results = iter(loader)
    finally:
        if collects_garbage:
            gc.enable()
    for result in results:
        if isinstance(result, UsageError):
            raise result
        yield result


def _can_fork() -> bool:
    """A spawned process would import for longer than it works; a GPU's autograd forbids a fork."""
    may_have_children = not multiprocessing.current_process().daemon
    return sys.platform == "linux" and may_have_children and not torch.accelerator.is_available()


def _start_worker(number: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent
    # Freeing the parent's garbage, such as an ONNX session, may wait for threads that a fork lacks.
    gc.freeze()
    gc.enable()


class _Mapped(Dataset):
    def __init__(self, function: Callable[[Item], Result]) -> None:
        self._function = function

    def __getitem__(self, item: object) -> object:
        try:
            return self._function(item)  # type: ignore[arg-type]
        except UsageError as error:  # which torch would bury in the worker's traceback
            return error


def _unchanged(result: Result) -> Result:
    return result
