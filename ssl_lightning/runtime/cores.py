"""Sharing short pieces of work among a CPU's cores.

Threads that share one small operation wait for each other at its end. That gains little, and costs
many times the work itself when another process holds one of their cores.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

MAX_WORKERS = 4

Item = TypeVar("Item")
Result = TypeVar("Result")

_set_aside: ContextVar[int] = ContextVar("threads_set_aside", default=0)


@contextmanager
def one_thread_an_operation() -> Iterator[None]:
    """Within this, torch's other threads work only for :func:`map_over_cores`."""
    threads = torch.get_num_threads()
    token = _set_aside.set(_set_aside.get() + threads - 1)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        _set_aside.reset(token)


def map_over_cores(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``function`` of each item, several at once, each with a share of torch's threads."""
    own_threads = torch.get_num_threads()
    threads = own_threads + _set_aside.get()
    workers = math.gcd(threads, MAX_WORKERS)
    if workers == 1 or len(items) < workers:
        return [*map(function, items)]
    share = (threads // workers,)
    try:
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=share) as pool:
            return [*pool.map(function, items)]
    finally:
        torch.set_num_threads(own_threads)  # the workers' number would be that of any new thread
