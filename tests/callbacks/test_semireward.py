import pytest
import torch
from kit import Blobs, Net, Recorder, blobs, fit
from torch.testing import assert_close

import ssl_lightning as ssl
from ssl_lightning.callbacks import PabLO, SemiReward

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
        networks = {"rewarder": plugin.rewarder, "generator": plugin.generator, "student": model.network}
        return {name: torch.cat([p.flatten() for p in net.parameters()]) for name, net in networks.items()}

    class Checked(SemiReward):
        def _descend(self, name, loss):
            student = [*model.network.parameters()]
            assert torch.autograd.grad(loss, student, retain_graph=True, allow_unused=True) == (None,) * len(student)
            before = weights(self)
            super()._descend(name, loss)
            moved.append([key for key, value in weights(self).items() if not torch.equal(value, before[key])])

    moved, model = [], ssl.PseudoLabel(encoder=Net())
    fit(model, Blobs(), 4, Checked(paper))
    assert moved == [["rewarder"], ["generator"]] * 4


@both_forms
def test_after_200_first_stage_steps_true_labels_score_above_wrong_ones(paper):
    model, plugin = ssl.FixMatch(encoder=Net()), SemiReward(paper, first_stage=1)
    fit(model, Blobs(spread=0.5, labeled_batch=24), 200, plugin, accelerator="cpu")
    inputs, labels = blobs(60, spread=0.5, seed=7)
    outputs = model.look(inputs)
    true, *wrong = (plugin.reward(outputs, (labels + shift) % 3, torch.arange(60)) for shift in range(3))
    assert true.mean() > torch.cat(wrong).mean()
    if not paper:  # the paper's rewarder sees only the labels that its generator proposes
        assert (true > torch.maximum(*wrong)).all()
        assert torch.equal(plugin.generator(outputs.features).argmax(dim=1), labels)
    assert plugin.generator(outputs.features).std(dim=0).max() > 0.01


@both_forms
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_only_the_second_stage_changes_pseudo_labels(paper, task):
    plugin = Watched(paper=paper, first_stage=0.5)
    fit(ssl.PseudoLabel(0.0, encoder=Net()), Blobs(task=task), 30, plugin)
    assert all(before is after for before, after in plugin.changes[:15])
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
    fitted = fit(ssl.FixMatch(), Blobs(spread=1.0, unlabeled_batch=48), 20, plugin)
    assert plugin.rewarder.memory.filled.tolist() == [1] * 16
    assert fitted.callback_metrics["val_accuracy"] > 0.9


@pytest.mark.parametrize("setting", [{"first_stage": 10}, {"lr": 0}, {"memory": 1}])
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(ssl.UsageError, match=next(iter(setting))):
        SemiReward(**setting)
