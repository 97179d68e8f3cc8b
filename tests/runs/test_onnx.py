"""The ONNX file, fed as the manual says, answers as ``predict`` does."""

from pathlib import Path

import numpy as np
import pytest
import serving
import soundfile
import torch
from kit import blobs
from numpy.testing import assert_allclose
from torch import nn

import ssl_lightning as ssl

MANUAL = serving.manual()


def exported(run):
    run.export("model.onnx")
    assert [file.name for file in Path().glob("model*")] == ["model.onnx"]
    assert ssl.__path__[0].encode() not in Path("model.onnx").read_bytes()
    answer, classes, steps = MANUAL.load_onnx("model.onnx")
    assert classes == run.classes
    return answer, steps


def assert_close(answers, expected):
    assert np.ptp(expected, axis=0).max() > 1e-3, "a constant would agree with anything"
    assert_allclose(answers, expected, atol=2e-4, rtol=1e-3)


def test_images(encoders):
    run, files = serving.small_run("image", encoders)
    answer, steps = exported(run)
    batch = np.concatenate([MANUAL.image_input(file, steps) for file in files])
    expected = run.predict_proba(files)
    assert_close(answer(batch), expected)
    assert_allclose(answer(batch[:1]), expected[:1], atol=2e-4)


def test_texts_of_any_length(encoders):
    run, _ = serving.small_run("text", encoders)
    answer, steps = exported(run)
    texts = ["", "purr", "bark meow bone", "woof milk " * 99]
    expected = run.predict_proba(texts)
    assert_close(answer(MANUAL.text_input(texts, steps)), expected)
    assert_close(np.concatenate([answer(MANUAL.text_input([t], steps)) for t in texts]), expected)


def padded(clips):
    longest = max(map(len, clips))
    rows = [np.pad(clip, (0, longest - len(clip)), constant_values=np.nan) for clip in clips]
    return np.stack(rows).astype(np.float32)


def test_the_manual_does_not_let_channels_cancel():
    tone = 0.5 * np.sin(np.arange(8000) / 5)
    soundfile.write("opposite.wav", np.stack([tone, -tone], axis=1), 16_000)
    wave = MANUAL.audio_input("opposite.wav", {"sample_rate": 16_000, "pad_to_multiple": 1})
    assert_allclose(wave, tone[None], atol=1e-4)


def test_clips_of_any_length(encoders):
    run, files = serving.small_run("audio", encoders)
    run.model.backbone.window = 12_000  # as with 30 s, in less time
    answer, steps = exported(run)
    answers = [answer(MANUAL.audio_input(file, steps)) for file in files]
    assert_close(np.concatenate(answers), run.predict_proba(files))
    rng = np.random.default_rng(0)
    clips = [np.sin(np.arange(n) / rng.uniform(1, 9)) / 2 for n in (1, 12_000, 12_001, 29_000)]
    clips = [clip + rng.normal(0, 0.02, len(clip)) for clip in clips]
    assert_close(answer(padded(clips)), run.predict_proba(clips))


def test_a_users_own_audio_module_sees_its_windows():
    clips = [np.sin(np.arange(90 + row) / (1 + row % 2)) for row in range(10)]
    encoder = nn.Linear(99, 8)
    run = ssl.fit(clips, [0, 1] * 5, modality="audio", encoder=encoder, **serving.QUICK)
    clips.append(np.cos(np.arange(250)))
    assert_close(exported(run)[0](padded(clips)), run.predict_proba(clips))


def test_a_regression_on_columns_gives_values_in_their_units():
    inputs, labels = blobs(30, width=4)
    inputs = inputs * torch.tensor([1, 10, 100, 1000])
    run = ssl.fit(inputs, 100 + 10.0 * labels, task="regression", **serving.QUICK)
    assert_close(exported(run)[0](inputs.numpy()), run.predict(inputs)["value"].to_numpy())


class Bessel(nn.Linear):
    def forward(self, inputs):
        return torch.special.bessel_j0(super().forward(inputs))


def test_what_onnx_cannot_express_is_refused():
    run = ssl.fit(*blobs(30), encoder=Bessel(40, 4), freeze=True, **serving.QUICK)
    with pytest.raises(ssl.UsageError, match=r"model\.pt2"):
        run.export("model.onnx")
    assert not Path("model.onnx").exists()
