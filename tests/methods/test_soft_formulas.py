"""The methods with soft targets or passes of their own, against arithmetic on two classes."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.distributions import Beta
from torch.testing import assert_close

import ssl_lightning as ssl
from ssl_lightning.core.tasks import Classification
from ssl_lightning.methods.vat import WhitenedBall


class HandStep(dict):
    """A step whose views are given, and whose network is a given function."""

    def __init__(self, targets=(0,), progress=0.0, inputs=None, network=None, **probs):
        for view, rows in probs.items():
            self[view] = ssl.Outputs(torch.eye(2), torch.tensor(rows).log())
        self.batch = SimpleNamespace(targets=torch.tensor(targets))
        self.progress = torch.tensor(progress)
        self.inputs = lambda view: torch.tensor(inputs[view])
        self.forward = lambda rows, update_statistics=True: ssl.Outputs(rows, network(rows))
        self.once = lambda compute: compute(self)


def built(method, **settings):
    model = method(**settings)
    model.task, model.steps, model.num_features = Classification([*"ab"]), 16_000, 2
    model.spec = SimpleNamespace(pool_size=2, modality="tensor")
    model.pipeline = SimpleNamespace(is_frozen=True)
    model.momentum = 0.125
    model.build_state()
    return model


def entropy(target, probs):
    return -sum(share * math.log(prob) for share, prob in zip(target, probs, strict=True))


def test_uda_sharpens_the_confident_rows():
    model = built(ssl.UDA, temperature=0.5)
    step = HandStep(weak=[[0.9, 0.1], [0.3, 0.7]], strong=[[0.6, 0.4], [0.5, 0.5]])
    pseudo = model.propose(step)
    assert pseudo.weight.tolist() == [1, 0]  # though the second row's sharpened 49 / 58 is over 0.8
    expected = entropy([81 / 82, 1 / 82], [0.6, 0.4]) / 2
    assert model.unlabeled_loss(step, pseudo).item() == pytest.approx(expected)


# Half way, the ceilings are 1/2 + e^-2.5 / 2 = 0.54, 0.75, and 1 - e^-2.5 / 2 = 0.96.
@pytest.mark.parametrize(("annealing", "kept"), [("exp", 1), ("linear", 2), ("log", 3), (None, 4)])
def test_uda_anneals_the_labeled_rows_that_it_knows_well(annealing, kept):
    true = [0.52, 0.7, 0.95, 0.97]
    step = HandStep([0] * 4, 0.5, labeled=[[prob, 1 - prob] for prob in true])
    expected = -sum(map(math.log, true[:kept])) / kept
    assert built(ssl.UDA, annealing=annealing).labeled_loss(step).item() == pytest.approx(expected)


@pytest.mark.parametrize("weight", [1.0, 0.0])
def test_mixmatch_guesses_sharpens_and_mixes(weight, monkeypatch):
    monkeypatch.setattr(Beta, "sample", lambda _: torch.tensor([0.25, 0.75, 0.5]))
    monkeypatch.setattr(torch, "rand_like", lambda _: torch.tensor([0.9, 0.1, 0.5]))  # 1, 2, 0
    inputs = {"labeled": [[0.2, 0.8]], "weak": [[0.6, 0.4]], "weak2": [[0.9, 0.1]]}
    model, step = built(ssl.MixMatch), HandStep([1], 0.5, inputs, network=torch.log)
    step.pseudo = model.propose(step)._replace(weight=torch.tensor([weight]))
    assert_close(step.pseudo.target, torch.tensor([[0.9, 0.1]]))  # (0.75, 0.25), squared

    # The inputs' first columns mix to 0.3, 0.675 and 0.55. A rejected row lends no target.
    labeled = entropy([0.25 * 0.9 * weight, 0.75 + 0.25 * 0.1 * weight], [0.3, 0.7])
    assert model.labeled_loss(step).item() == pytest.approx(labeled)
    errors = (0.9 - 0.675) ** 2 + (0.45 - 0.55) ** 2 if weight else 0.5 * 0.55**2
    assert model.unlabeled_loss(step, step.pseudo).item() == pytest.approx(0.5 * errors / 2)


def test_vat_moves_along_the_normal_of_a_linear_boundary():
    def network(rows):
        return torch.stack([rows @ torch.tensor([3.0, 4.0]), torch.zeros(len(rows))], dim=1)

    # Both rows lie on the boundary, 5 from their mean. So epsilon is 0.5, and moves a logit by 2.5.
    step = HandStep(inputs={"weak": [[4.0, -3.0], [-4.0, 3.0]]}, network=network)
    model = built(ssl.VAT, radius=0.1, entropy_weight=0.5)
    pseudo = model.propose(step)
    moved = 1 / (1 + math.exp(-2.5))
    divergence = entropy([0.5, 0.5], [moved, 1 - moved]) - math.log(2)
    assert model.unlabeled_loss(step, pseudo).item() == pytest.approx(divergence, rel=1e-4)
    assert model.regularise(step, pseudo).item() == pytest.approx(0.5 * math.log(2))


def test_vat_measures_the_change_of_an_image_after_zca():
    # With every cyclic shift in the batch, the covariance is exactly the same at every place.
    generator = torch.Generator().manual_seed(0)
    originals = torch.randn(8, 2, 2, 3, generator=generator).cumsum(dim=1).cumsum(dim=3)
    shifts = [(down, right) for down in range(2) for right in range(3)]
    images = torch.cat([originals.roll(shift, dims=(2, 3)) for shift in shifts])
    variances, axes = torch.linalg.eigh(images.flatten(1).T.cov(correction=0))
    unwhiten = axes * variances.sqrt() @ axes.T
    gradient = torch.randn(images.shape, generator=generator)
    whitened_change = 0.5 * 12**0.5 * nn.functional.normalize(gradient.flatten(1) @ unwhiten)
    found = WhitenedBall(images, radius=0.5).steepest_change(1e-9 * gradient)
    assert_close(found.flatten(1), whitened_change @ unwhiten, atol=1e-4, rtol=1e-4)


def test_vat_leaves_a_batch_of_equal_images_as_it_is():
    ball = WhitenedBall(torch.ones(4, 1, 8, 8), radius=0.1)
    assert not ball.steepest_change(torch.ones(4, 1, 8, 8)).any()
    assert not ball.random_change().any()


def comatch():
    model = built(ssl.CoMatch, threshold=0.8)
    model.projection = nn.ConstantPad1d((0, 62), 0)  # row 0 and row 1 are embedded at right angles
    return model


def test_comatch_smooths_over_its_bank_of_labels_and_guesses():
    model = comatch()
    step = HandStep([0, 0], weak=[[0.8, 0.2], [0.2, 0.8]], labeled=[[0.5, 0.5]] * 2)
    first = model.propose(step)
    assert_close(first.target, step["weak"].probs)  # the classes are even, and the bank is empty
    model.update_state(step, first)
    pseudo = model.propose(step)
    # Each row has its own guess and a label 0 at e^5 times the affinity of the other two entries.
    near = math.exp(5) / (math.exp(5) + 1)
    banked = torch.tensor([0.9 * near + 0.6 * (1 - near), 0.6 * near + 0.9 * (1 - near)])
    assert_close(pseudo.target[:, 0], 0.9 * torch.tensor([0.8, 0.2]) + 0.1 * banked)
    assert pseudo.weight.tolist() == [1, 0]


def test_comatch_aligns_to_the_running_mean():
    pseudo = comatch().propose(HandStep(weak=[[0.9, 0.1]] * 2))
    ratios = torch.tensor([0.9 / 0.85, 0.1 / 0.15])  # the mean is 1/8 of 0.5 and 7/8 of the batch's
    assert_close(pseudo.target[0], ratios / ratios.sum())


@pytest.mark.parametrize(("second", "link"), [([0.9, 0.1], 0.9), ([0.7, 0.3], 0)])
def test_comatch_pulls_together_the_rows_whose_labels_agree(second, link):
    step = HandStep(strong=[[0.5, 0.5]] * 2, strong2=[[0.5, 0.5]] * 2)
    pseudo = ssl.PseudoLabels(torch.tensor([[1.0, 0.0], second]), torch.ones(2))
    near = math.exp(5) / (math.exp(5) + 1)
    expected = entropy([1 / (1 + link), link / (1 + link)], [near, 1 - near])
    assert comatch().regularise(step, pseudo).item() == pytest.approx(expected, rel=1e-4)


def test_adamatch_aligns_and_takes_its_threshold_from_the_labeled_rows():
    model = built(ssl.AdaMatch)
    views = {"weak": [[0.99, 0.01], [0.81, 0.19]], "strong": [[0.6, 0.4]] * 2}
    step = HandStep([0, 1], 1 / 6, labeled=[[0.8, 0.2], [0.2, 0.8]], **views)
    pseudo = model.propose(step)
    assert_close(model.class_thresholds(), torch.full((2,), 0.9 * 0.8))
    # The labeled mean stays even and the pool's moves to 0.85, so the odds shrink by 0.15 / 0.85.
    odds = 99 * 15 / 85
    assert pseudo.weight.tolist() == [1, 0]  # 0.95 and 0.57
    warm_up = 0.25  # (1 - cos(pi / 3)) / 2
    expected = warm_up * entropy([odds / (odds + 1), 1 / (odds + 1)], [0.6, 0.4]) / 2
    assert model.unlabeled_loss(step, pseudo).item() == pytest.approx(expected, rel=1e-5)


def test_adamatch_interpolates_the_labeled_logits_of_two_passes(monkeypatch):
    monkeypatch.setattr(torch, "rand_like", lambda like: torch.full_like(like, 0.5))
    alone = {"labeled": [[0.5, 0.5]], "labeled_strong": [[0.5, 0.5]]}
    step = HandStep([0], 0, alone, torch.log, labeled=[[0.9, 0.1]], labeled_strong=[[0.2, 0.8]])
    step.pseudo = ssl.PseudoLabels(torch.zeros(1), torch.zeros(1))
    # Half way to even odds, 9 becomes 3 and 1/4 becomes 1/2.
    expected = -math.log(3 / 4) - math.log(1 / 3)
    assert built(ssl.AdaMatch).labeled_loss(step).item() == pytest.approx(expected)


def test_simpro_estimates_both_sets_of_shares_and_adjusts_by_them():
    model = built(ssl.SimPro, threshold=0.8)  # its running means keep a half
    even = [[0.5, 0.5]] * 2
    step = HandStep([0, 0], weak=[[0.1, 0.9], [0.5, 0.5]], strong=even, labeled=even)
    pseudo = model.propose(step)
    assert pseudo.weight.tolist() == [1, 0]
    # With one to start from, the labels count (3, 1), and even logits give just those shares.
    assert model.labeled_loss(step).item() == pytest.approx(-math.log(0.75))
    model.update_state(step, pseudo)

    # The pool's shares are half way from even to (0.3, 0.7), which an even row then repeats.
    assert_close(model.propose(step).target[1], torch.tensor([0.4, 0.6]))
    # The accepted (0.1, 0.9), over two rows and halved, joins the labels' (0.75, 0.25).
    expected = entropy([0.1, 0.9], [0.775 / 1.25, 0.475 / 1.25]) / 2
    assert model.unlabeled_loss(step, pseudo).item() == pytest.approx(expected)
