import gc
import os
import weakref
from functools import partial

import pytest
import torch
from kit import blobs

import ssl_lightning as ssl
from ssl_lightning.callbacks import SemiReward
from ssl_lightning.runs import evaluation
from ssl_lightning.runtime import forking

pytestmark = pytest.mark.skipif(not forking._can_fork(), reason="tasks run in this process")


@pytest.fixture(autouse=True)
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def test_results_keep_their_order_and_come_from_two_processes_of_one_thread():
    def task(number):
        return number, os.getpid(), torch.get_num_threads()

    results = forking.results_of([partial(task, number) for number in range(5)])
    numbers, processes, threads = zip(*results, strict=True)
    assert numbers == (0, 1, 2, 3, 4)
    assert len({*processes, os.getpid()}) == 3
    assert set(threads) == {1}


def test_a_worker_leaves_its_parents_garbage_alone():
    class Session:
        pass

    def is_alive_after_collecting():
        gc.collect()
        return garbage() is not None

    gc.collect()
    session = Session()
    session.cycle = session
    garbage = weakref.ref(session)
    gc.collect()  # makes it old, so that only a full collection would find it
    del session
    assert list(forking.results_of([is_alive_after_collecting] * 2)) == [True, True]
    assert gc.isenabled()
    assert not is_alive_after_collecting()


def test_a_refusal_arrives_as_it_was_raised():
    def refuse():
        raise ssl.UsageError("Label more rows.")

    with pytest.raises(ssl.UsageError, match=r"^Label more rows\.$"):
        list(forking.results_of([refuse, refuse]))


def test_cross_validation_gives_the_same_side_by_side_as_in_turn(monkeypatch):
    found = []

    def both_ways(*arguments):
        for count in (2, 1):
            torch.set_num_threads(count)
            found.append(test(*arguments))
        return dict(found[-1])

    test = evaluation._test_by_side_runs
    monkeypatch.setattr(evaluation, "_test_by_side_runs", both_ways)
    features, labels = blobs(90, spread=3.0)
    labels[30:] = -1
    options = {"max_steps": 3, "seed": 5, "verbose": False}
    ssl.fit(features, labels, model=ssl.FreeMatch(), callbacks=[SemiReward(paper=True)], **options)
    assert sorted(found[0]["rows"].tolist()) == [*range(30)]
    assert "labels_only" in found[0]
    torch.testing.assert_close(*found)
