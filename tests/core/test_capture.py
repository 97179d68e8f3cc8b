"""The step as one graph: a real one on CUDA, and otherwise an emulated one."""

import pytest
import torch
from emulated_graph import EmulatedGraph
from kit import Recorder, Stripes, fit
from lightning.pytorch import Callback
from torch.testing import assert_close

import ssl_lightning as ssl
from ssl_lightning.augment import ImageViews, image_ops
from ssl_lightning.callbacks import Accumulation, PabLO, SemiReward
from ssl_lightning.core import capture
from ssl_lightning.runtime import compiling

STEPS = 12
CLOSE = dict.fromkeys(["atol", "rtol"], 5e-3 if torch.cuda.is_available() else 2e-4)


class Keeper(Recorder):
    capturable = True


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """Lists the replays."""
    if torch.cuda.is_available():
        monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    else:
        monkeypatch.setattr(capture, "Graph", EmulatedGraph)
        monkeypatch.setattr(
            ImageViews, "strong", lambda _, images: image_ops.cutout(images)
        )  # a CPU's picks rows
    replay, calls = capture.Graph.replay, []
    monkeypatch.setattr(capture.Graph, "replay", lambda graph: calls.append(replay(graph)))
    return calls


def trained(method, *callbacks, options=None, **settings):
    """The model's state after a short run, and what each step returned."""
    settings = {
        "encoder": "wrn-10-1",
        "mixed_precision": False,
        "skip_rejected": False,
        "lr": 0.003,
    } | settings
    model, keeper = method(**settings), Keeper()
    fit(model, Stripes(), STEPS, *callbacks, keeper, limit_val_batches=0, **options or {})
    return model.state_dict(), [
        (out["loss"], out["step"]["labeled"], out["pseudo"]) for out in keeper.outputs
    ]


@pytest.mark.parametrize(
    ("name", "settings", "plugins"),
    [
        ("Supervised", {}, lambda: []),
        (
            "FixMatch",
            {"threshold": 0.5, "margin_weight": 0.1, "weak_pass": "joint"},
            lambda: [Accumulation()],
        ),
        ("FixMatch", {}, lambda: [PabLO(0.4, every=3)]),
        ("FixMatch", {"threshold": 0.5}, lambda: [SemiReward(first_stage=0.5)]),
        ("FixMatch", {"threshold": 0.5}, lambda: [SemiReward(paper=True, first_stage=0.5)]),
        ("FlexMatch", {"threshold": 0.55, "weak_pass": "batch"}, lambda: []),
        (
            "FreeMatch",
            {"weak_pass": "average", "schedule": "linear"},
            lambda: [PabLO(0.4, every=3)],
        ),
        ("SoftMatch", {"optimizer": "adamw", "lr": 3e-4}, lambda: []),
        ("FreeMix", {"encoder": "airbench-8", "lr": 3e-4}, lambda: []),
        ("PseudoLabel", {"threshold": 0.5}, lambda: []),
        ("MeanTeacher", {}, lambda: []),
        ("CRMatch", {"threshold": 0.5}, lambda: []),
        ("MixMatch", {}, lambda: [PabLO(0.4, every=3)]),
        ("UDA", {"threshold": 0.5, "annealing": "log"}, lambda: [Accumulation()]),
        ("VAT", {"entropy_weight": 0.1}, lambda: []),
        ("CoMatch", {"threshold": 0.5}, lambda: []),
        ("AdaMatch", {}, lambda: []),
        ("SimPro", {"threshold": 0.5}, lambda: []),
    ],
)
def test_replayed_steps_equal_eager_ones(name, settings, plugins, replays, monkeypatch):
    monkeypatch.setattr(getattr(ssl, name), "compiles_by_default", True)
    eager = trained(getattr(ssl, name), *plugins(), compile_step=False, **settings)
    assert not replays
    replayed = trained(getattr(ssl, name), *plugins(), **settings)
    assert len(replays) == STEPS - capture.WARM_UP_STEPS
    assert_close(replayed, eager, **CLOSE)


def test_a_method_that_no_gpu_has_tested_is_captured_only_on_request(replays, monkeypatch):
    monkeypatch.setattr(compiling, "compiled", lambda function, graphs: function)
    trained(ssl.UDA)
    assert not replays
    trained(ssl.UDA, compile_step=True)
    assert replays


class Counts(ssl.FixMatch):
    def regularise(self, step, pseudo):
        return float(self.global_step) * step["strong"].logits.mean()


class Promises(ssl.FixMatch):
    capturable = True


class Inherits(Promises):
    pass


class Reads(ssl.FixMatch):
    capturable = True

    def regularise(self, step, pseudo):
        mean = step["strong"].logits.mean()
        return mean * mean.item()


@pytest.mark.parametrize(
    ("method", "callbacks", "options", "captured"),
    [
        (Promises, [], {}, True),
        (Counts, [], {}, False),
        (Inherits, [], {}, False),
        (ssl.FixMatch, [Callback()], {}, False),
        (ssl.FixMatch, [], {"gradient_clip_val": 1.0}, False),
        (ssl.FixMatch, [], {"accumulate_grad_batches": 2}, False),
    ],
)
def test_only_steps_that_a_replay_can_repeat_are_captured(
    method, callbacks, options, captured, replays
):
    trained(method, *callbacks, options=options)
    assert bool(replays) == captured


def test_a_step_that_reads_from_the_device_falls_back_by_itself(replays, caplog):
    assert_close(trained(Reads), trained(Reads, compile_step=False), **CLOSE)
    assert not replays
    assert "cannot be one CUDA graph" in caplog.text


def test_a_capture_that_fails_loses_no_step(monkeypatch, replays, caplog):
    capturing = capture.Graph.capturing

    class Fails(ssl.FixMatch):
        capturable = True

        def make_view(self, name, batch):
            if begun:
                raise RuntimeError(begun.pop())
            return super().make_view(name, batch)

    begun = []
    monkeypatch.setattr(
        capture.Graph, "capturing", lambda graph: begun.append("not allowed") or capturing(graph)
    )
    (state, steps), (eager_state, _) = (
        trained(Fails, lr=1e-5),
        trained(Fails, lr=1e-5, compile_step=False),
    )
    assert (len(steps), replays) == (STEPS, [])
    assert_close(state["network.head.weight"], eager_state["network.head.weight"], **CLOSE)
    assert "not allowed" in caplog.text
