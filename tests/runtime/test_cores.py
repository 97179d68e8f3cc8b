import threading
from collections.abc import Iterator

import pytest
import torch

from ssl_lightning.runtime.cores import map_over_cores, one_thread_an_operation


@pytest.fixture
def two_threads() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("two_threads")
def test_threads_that_are_set_aside_work_on_items_at_once_and_come_back() -> None:
    both = threading.Barrier(2, timeout=60)

    def meet(item: str) -> tuple[str, int]:
        both.wait()
        return item, torch.get_num_threads()

    with one_thread_an_operation(), one_thread_an_operation():
        assert map_over_cores(meet, "ab") == [("a", 1), ("b", 1)]
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 2


@pytest.mark.usefixtures("two_threads")
def test_the_threads_come_back_after_an_error() -> None:
    with pytest.raises(ZeroDivisionError), one_thread_an_operation():
        map_over_cores(lambda item: 1 / item, [1, 0])
    assert torch.get_num_threads() == 2
