import pytest
import torch
from kit import Blobs, Net, fit
from lightning.pytorch.callbacks import LambdaCallback

import ssl_lightning as ssl
from ssl_lightning.callbacks import stepwise


@pytest.fixture(autouse=True)
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def counts_in_steps(model, *callbacks):
    counts = set()
    note = LambdaCallback(on_before_backward=lambda *_: counts.add(torch.get_num_threads()))
    fit(model, Blobs(), 2, note, *callbacks, accelerator="cpu")
    return counts


def test_steps_on_features_take_one_thread_and_give_the_others_back():
    assert counts_in_steps(ssl.FixMatch(freeze=True)) == {1}
    assert torch.get_num_threads() == 2


def test_an_encoder_in_training_and_a_large_head_keep_all_threads(monkeypatch):
    assert counts_in_steps(ssl.FixMatch(encoder=Net())) == {2}
    monkeypatch.setattr(stepwise, "MAX_TINY_MULTIPLICATIONS", 10)
    assert counts_in_steps(ssl.FixMatch(freeze=True)) == {2}


def test_the_threads_are_given_back_after_an_error():
    with pytest.raises(ZeroDivisionError):
        counts_in_steps(
            ssl.FixMatch(freeze=True), LambdaCallback(on_after_backward=lambda *_: 1 / 0)
        )
    assert torch.get_num_threads() == 2
