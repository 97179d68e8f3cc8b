"""Arrays are stored at their own size, so only the encoder knows the side that it sees."""

import torch
from kit import prepare

from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.encoders import load_encoder
from ssl_lightning.encoders.defaults import DEFAULT_IMAGE_SIZES

PIXELS = torch.randint(256, (4, 3, 8, 8), generator=torch.Generator().manual_seed(0)).byte()


def test_a_saved_encoder_keeps_its_side_when_the_default_changes(encoders, monkeypatch):
    name = encoders["vit"]
    monkeypatch.setitem(DEFAULT_IMAGE_SIZES, name, 24)
    saved = load_encoder(name, "image", None).description
    monkeypatch.setitem(DEFAULT_IMAGE_SIZES, name, 32)
    assert load_encoder(name, "image", None, saved).side == 24


def test_another_side_does_not_get_the_cached_features_of_the_first(encoders):
    for side in (24, 32):
        encoder = load_encoder(encoders["vit"], "image", side).eval()
        data = prepare(TensorDataModule(PIXELS, [0, 1, 0, 1]), encoder, frozen=True)
        torch.testing.assert_close(data.inputs(torch.arange(4)), encoder(PIXELS))
