"""A checkpoint answers without its method exactly as it does with it."""

import subprocess
import sys
from pathlib import Path

import pytest
import serving
import torch
from kit import Blobs, Stripes, trainer

import ssl_lightning as ssl
from ssl_lightning import methods
from ssl_lightning.core.standalone import can_stand_alone, load_predictor
from ssl_lightning.runtime.checkpoint import read_checkpoint


class Doubling(ssl.Supervised):
    def build_head(self, num_features, num_outputs):
        head = super().build_head(num_features, num_outputs)
        head.register_forward_hook(lambda layer, inputs, logits: 2 * logits)
        return head


def saved(model, data):
    fitter = trainer(2)
    fitter.fit(model, data)
    fitter.save_checkpoint("model.ckpt")
    return read_checkpoint("model.ckpt")


@pytest.mark.parametrize("name", methods.__all__)
def test_every_method_stands_alone(name):
    if name in ("HeadEnsemble", "NeighborMatch"):
        data, options = Blobs(), {}
        inputs = torch.randn(5, 40)
    else:
        data, options = Stripes(), {"encoder": "wrn-10-1", "image_size": 8}
        inputs = torch.randint(256, (5, 3, 8, 8), dtype=torch.uint8)
    checkpoint = saved(getattr(ssl, name)(**options), data)
    assert can_stand_alone(checkpoint)
    predictor = load_predictor(checkpoint, "model.ckpt", torch.device("cpu"))
    expected = ssl.SSLModule.load_from_checkpoint("model.ckpt").eval().predictor(inputs)
    torch.testing.assert_close(predictor(inputs), expected, rtol=0, atol=0)


@pytest.mark.parametrize("model", [Doubling(), ssl.FixMatch(bam=True)])
def test_another_head_is_built_by_its_method(model):
    saved(model, Blobs())
    inputs = torch.randn(5, 40)
    probabilities = torch.from_numpy(ssl.Run.open("model.ckpt").predict_proba(inputs))
    torch.testing.assert_close(probabilities, model.eval()(inputs).softmax(dim=1))


def test_the_predict_command_imports_no_lightning(encoders):
    run, _ = serving.small_run("text", encoders)
    run.save("saved")
    Path("new.csv").write_text("text\npurr milk\n")
    command = ["-X", "importtime", "-m", "ssl_lightning", "predict", "saved"]
    done = subprocess.run(
        [sys.executable, *command, "--data.source=new.csv"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "torch" in imported
    assert not imported & {"lightning", "torchmetrics", "sklearn"}
