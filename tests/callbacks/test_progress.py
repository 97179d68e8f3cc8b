import logging

import pytest
from kit import Blobs, fit
from lightning.pytorch import Callback

from ssl_lightning import FixMatch
from ssl_lightning.callbacks.progress import StepProgressBar


class Fails(Callback):
    def on_train_batch_end(self, *_):
        raise RuntimeError("out of memory")


def test_the_bar_ends_before_an_error_is_shown(caplog, capsys):
    caplog.set_level(logging.INFO, "ssl_lightning")
    bar = StepProgressBar()
    with pytest.raises(RuntimeError, match="out of memory"):
        fit(FixMatch(), Blobs(), 5, bar, Fails(), enable_progress_bar=True)
    shown = capsys.readouterr().err
    assert "Training" in shown and shown.endswith("\n")
