import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.datamodules.saved_rows import SavedRows, save_rows

FRAME = pd.DataFrame(
    {"text": ["caf\xe9", 'a "b"\n', "\U0001f600"], "label": ["x", "y", None], "g": [1, None, 1]},
    index=[7, "8", 9],
)


@pytest.mark.parametrize(
    "data",
    [TensorDataModule(FRAME, group="g"), TensorDataModule(np.eye(3), [0, 1, -1])],
)
def test_saved_rows_come_back_as_they_were(data):
    data.setup()
    save_rows(data, Path("rows.pt"))
    np.testing.assert_equal(
        dataclasses.asdict(SavedRows("rows.pt").read()), dataclasses.asdict(data.listing)
    )


def test_rows_that_were_saved_as_plain_lists_are_read():
    listing = dataclasses.asdict(TensorDataModule(FRAME).read())
    torch.save({"listing": listing, "classes": ["x", "y"], "origins": {}}, "rows.pt")
    assert dataclasses.asdict(SavedRows("rows.pt").read()) == listing
