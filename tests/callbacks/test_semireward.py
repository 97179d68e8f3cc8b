import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from kit import Blobs, Net, Recorder, blobs, command, fit, launch, summary, trainer
from rewarders import Bilinear
from torch import nn
from torch.testing import assert_close

import ssl_lightning as ssl
from ssl_lightning.callbacks import PabLO, SemiReward
from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.runtime.checkpoint import read_checkpoint

both_forms = pytest.mark.parametrize("paper", [False, True])


class Watched(SemiReward):
    """Keeps each step's pseudo-labels as they came in and as they went out."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.changes = []

    def refine(self, module, step, pseudo):
        self.changes.append((pseudo, super().refine(module, step, pseudo)))
        return self.changes[-1][1]


@both_forms
def test_each_loss_reaches_only_its_own_network(paper):
    def weights(plugin):
        networks = {
            "rewarder": plugin.rewarder,
            "generator": plugin.generator,
            "student": model.network,
        }
        return {
            name: torch.cat([p.flatten() for p in net.parameters()])
            for name, net in networks.items()
        }

    class Checked(SemiReward):
        def _descend(self, name, network, loss):
            student = [*model.network.parameters()]
            assert torch.autograd.grad(loss, student, retain_graph=True, allow_unused=True) == (
                None,
            ) * len(student)
            before = weights(self)
            super()._descend(name, network, loss)
            moved.append(
                [key for key, value in weights(self).items() if not torch.equal(value, before[key])]
            )

    moved, model = [], ssl.PseudoLabel(encoder=Net())
    fit(model, Blobs(), 4, Checked(paper))
    assert moved == [["rewarder"], ["generator"]] * (
        4 if paper else 10
    )  # each step, or ten times in a refit


def test_the_papers_rewarder_scores_true_labels_above_wrong_ones_after_200_steps():
    model, plugin = ssl.FixMatch(encoder=Net()), SemiReward(paper=True, first_stage=1)
    fit(model, Blobs(spread=0.5, labeled_batch=24), 200, plugin, accelerator="cpu")
    inputs, labels = blobs(60, spread=0.5, seed=7)
    features = model.student_predictor.on_stored(inputs).features
    true, *wrong = (
        plugin.rewarder(features, F.one_hot((labels + shift) % 3).float()) for shift in range(3)
    )
    assert true.mean() > torch.cat(wrong).mean()
    assert plugin.generator(features).std(dim=0).max() > 0.01


def test_the_rewarder_distrusts_a_head_that_follows_clusters_which_are_not_classes():
    generator = torch.Generator().manual_seed(0)
    inputs, labels = blobs(600, spread=0.5)
    speakers = (
        3 * torch.randn(3, 40, generator=generator)[torch.randint(3, (600,), generator=generator)]
    )
    inputs, plugin, recorder = inputs + speakers, SemiReward(), Recorder()
    data = TensorDataModule(inputs[:24], labels[:24], unlabeled=inputs[24:])
    fit(ssl.FixMatch(), data, 10, plugin, recorder, accelerator="cpu")
    assert plugin.rewarder.trust.argmin() == 2
    last = recorder.outputs[-1]
    truth = labels[data.splits["unlabeled"][last["step"].batch.rows]]
    assert (last["pseudo"].target == truth).float().mean() > 0.95


def test_the_rewarder_distrusts_a_student_that_errs():
    class Scrambles(Recorder):
        def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
            with torch.no_grad():
                pl_module.network.head.weight.normal_()

    plugin = SemiReward()
    fit(ssl.FixMatch(encoder=Net()), Blobs(spread=1.0), 50, Scrambles(), plugin, accelerator="cpu")
    student = plugin.rewarder.trust[3]
    assert student < 0.05 * plugin.rewarder.trust.sum()


@both_forms
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_only_the_second_stage_changes_pseudo_labels(paper, task):
    plugin = Watched(paper=paper, first_stage=0.5)
    fit(ssl.PseudoLabel(0.0, encoder=Net()), Blobs(task=task), 30, plugin)
    assert_close(*zip(*plugin.changes[:15], strict=True), rtol=0, atol=0)
    assert 0.2 < torch.cat([after.weight for _, after in plugin.changes[15:]]).mean() < 1
    if paper or task == "regression":
        assert all(torch.equal(before.target, after.target) for before, after in plugin.changes)


def test_the_reward_replaces_the_methods_choice():
    data, recorder = Blobs(spread=1.0), Recorder()
    fit(ssl.FixMatch(2.0), data, 40, SemiReward(), recorder, accelerator="cpu")
    last = recorder.outputs[-1]
    assert last["pseudo"].weight.mean() > 0.5
    assert torch.equal(last["pseudo"].target, data.pool_truth[last["step"].batch.rows])


def test_under_pablo_the_reward_only_lowers_weights():
    plugin = Watched()
    fit(ssl.FixMatch(), Blobs(spread=3.0), 20, PabLO(0.3, every=5), plugin)
    for before, after in plugin.changes:
        assert_close(after.target, before.target)
        assert (after.weight <= before.weight).all()
    assert plugin.changes[-1][1].weight.any()


def test_a_pool_larger_than_the_memory():
    plugin = SemiReward(memory=16)
    fitted = fit(
        ssl.FixMatch(encoder=Net(), lr=0.02), Blobs(spread=1.0, unlabeled_batch=48), 20, plugin
    )
    assert plugin.witnesses.recent.filled.tolist() == [True] * 16
    assert fitted.callback_metrics["val_accuracy"] > 0.9


@pytest.mark.parametrize(
    "setting", [{"first_stage": 10}, {"lr": 0}, {"memory": 1}, {"rewarder": Bilinear}]
)
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(ssl.UsageError, match=next(iter(setting))):
        SemiReward(**setting)


def test_one_label_a_class_and_a_class_without_any():
    inputs, labels = blobs(120, spread=0.5)
    plugin, recorder = SemiReward(), Recorder()
    data = TensorDataModule(inputs[:3], torch.tensor([0, 1, 3]), unlabeled=inputs[3:])
    fit(ssl.FixMatch(), data, 10, plugin, recorder, accelerator="cpu")
    last = recorder.outputs[-1]
    truth = torch.tensor([0, 1, 3])[labels[data.splits["unlabeled"][last["step"].batch.rows]]]
    assert torch.equal(last["pseudo"].target, truth)
    assert_close(
        plugin.rewarder.trust.detach(), torch.full((3,), 2 / 3), atol=1e-3, rtol=0
    )  # nothing to learn from


class Rule(nn.Module):
    """A rewarder without weights."""

    def __init__(self, rule):
        super().__init__()
        self.rule = rule

    def forward(self, features, labels):
        return self.rule(features, labels)


def test_an_own_rewarder_keeps_the_rows_that_reach_the_batchs_mean():
    plugin = Watched(first_stage=0, rewarder=Rule(lambda features, labels: labels[:, 1]))
    fit(ssl.FixMatch(0.0), Blobs(unlabeled_batch=48), 3, plugin)
    for before, after in plugin.changes:
        assert torch.equal(after.weight > 0, before.target == 1)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_an_own_rewarder_learns(task):
    own = Bilinear()
    fit(ssl.PseudoLabel(encoder=Net()), Blobs(task=task), 3, SemiReward(rewarder=own))
    assert own.of_labels.in_features == (3 if task == "classification" else 32)
    assert own.offset != 0


@pytest.mark.parametrize(
    ("rewarder", "message"),
    [
        (
            Rule(lambda features, labels: labels[:, :1]),
            r"shape \(3,\).*returned the shape \(3, 1\)",
        ),
        (Rule(lambda features, labels: (features, labels)), "returned tuple"),
        (Rule(lambda features, labels: 1 + labels[:, 0]), "sigmoid"),
        (nn.Bilinear(7, 3, 1), r"shapes \(3, 16\) and \(3, 3\).*Bilinear failed"),
        (nn.Linear(16, 1), "Linear failed"),
    ],
)
def test_a_rewarder_that_breaks_the_contract_is_refused_before_step_one(rewarder, message):
    refusing = trainer(2, SemiReward(rewarder=rewarder))
    with pytest.raises(ssl.UsageError, match=message):
        refusing.fit(ssl.FixMatch(encoder=Net()), Blobs())
    assert refusing.global_step == 0


@pytest.mark.parametrize(
    ("option", "ranks"),
    [("rewarder=rewarders.Bilinear", 1), ("rewarder=rewarders.Bilinear", 2), ("paper=true", 1)],
)
def test_the_other_rewarders_resume_exactly_from_the_command_line(option, ranks):
    line = (
        "fit --data=kit.Blobs --model=FreeMatch --model.encoder=kit.Net --trainer.max_steps=20 "
        "--trainer.callbacks+=kit.Interrupt --trainer.callbacks+=SemiReward "
        f"--trainer.callbacks.{option}"
    ).split()
    launch([*line, "--out=straight"], ranks)
    launch(
        [*line, "--out=resumed"],
        ranks,
        expect=143,
        INTERRUPT="1 0 SIGTERM" if ranks > 1 else "7 0 SIGTERM",
    )
    launch([*line, "--out=resumed"], ranks)
    saved = [read_checkpoint(f"{run}/last.ckpt") for run in ("straight", "resumed")]
    assert_close(
        *([one["state_dict"], one["callbacks"]["SemiReward"]["rewarder"]] for one in saved),
        rtol=0,
        atol=0,
    )


def test_a_format_1_run_goes_on_with_a_new_rewarder():
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format1", "run")
    assert "memory.keys" in torch.load("run/last.ckpt")["callbacks"]["SemiReward"]["rewarder"]
    command("fit --config=run/config.yaml --out=run")
    state = read_checkpoint("run/last.ckpt")["callbacks"]["SemiReward"]
    assert summary("run")["steps"] == 20
    assert (
        state["rewarder_adam"]["state"][0]["step"] == 20
    )  # ten updates on resuming at step 7, and ten at step 10


@pytest.mark.parametrize(
    ("settings", "subjects"),
    [
        ({"paper": True, "memory": 64}, []),
        (
            {},
            [
                "linear heads",
                "held out",
                "replaces",
                "mean reward of its class",
                "SemiReward paper=true.",
            ],
        ),
        (
            {"paper": True, "lr": 0.01, "first_stage": 0.5},
            ["0.5 of the steps", "0.01", "first_stage=0.1, lr=0.0005"],
        ),
        ({"rewarder": Bilinear()}, ["your own Bilinear", "paper=true, rewarder=null"]),
    ],
)
def test_departures_name_each_difference_and_then_the_papers_settings(settings, subjects):
    sentences = SemiReward(**settings).departures()
    assert all(subject in sentence for subject, sentence in zip(subjects, sentences, strict=True))
