import math

import pytest
import torch
import torch.nn.functional as F
from kit import blobs
from torch.testing import assert_close

from ssl_lightning.selection.memory import NO_SLOT, Memory
from ssl_lightning.selection.reward import MemoryRewarder, PaperRewarder, similarity, spread_over_bins


def test_similarity_of_classes():
    one_hot = torch.eye(2)
    others = torch.tensor([[1.0, 0], [0, 1], [0.5, 0.5]])
    assert_close(similarity(one_hot[:1], others), torch.tensor([1, 0.5, 0.5 + math.sqrt(0.5) / 2]))


def test_similarity_of_values_falls_as_a_gaussian_of_their_distance():
    distances = torch.linspace(0, 1, 21)
    found = similarity(spread_over_bins(torch.tensor([0.1])), spread_over_bins(0.1 + distances))
    assert_close(found, 0.5 + torch.exp(-distances.square() / (4 * 0.25**2)) / 2, atol=1e-3, rtol=0)
    assert (found.diff() < 0).all()


def remembering(labels_of=lambda labels: F.one_hot(labels).float()):
    features, labels = blobs(60, spread=0.3)
    rewarder = MemoryRewarder(40, 3, 60, of_classes=True)
    rewarder.memory.write(torch.arange(60), features, labels_of(labels), torch.zeros(60))
    rewarder.refit()
    return rewarder, features, labels


def test_neighbours_outvote_the_student_by_seven_to_three():
    rewarder, features, labels = remembering()
    true, wrong = F.one_hot(labels).float(), F.one_hot((labels + 1) % 3).float()
    beliefs = rewarder.read(features, wrong, torch.arange(60))
    assert_close(rewarder(beliefs, true), torch.full((60,), 0.5 + 0.7 / 2))
    assert_close(rewarder(beliefs, wrong), torch.full((60,), 0.5 + 0.3 / 2))


def test_an_empty_memory_leaves_the_students_opinion():
    opinions = torch.tensor([[0.9, 0.1], [0.2, 0.8]])
    beliefs = MemoryRewarder(4, 2, 20, of_classes=True).read(torch.eye(2, 4), opinions, torch.arange(2))
    assert_close(F.normalize(beliefs, p=1), opinions)


def test_no_row_attends_to_its_own_slot():
    rewarder, features, _ = remembering()
    own = torch.arange(60)
    assert torch.equal(rewarder.memory.search(features, torch.full((60,), NO_SLOT))[0][:, 0], own)
    assert (rewarder.memory.search(features, own)[0] != own[:, None]).all()


@pytest.mark.parametrize("paper", [False, True])
def test_a_reward_does_not_depend_on_batch_mates(paper):
    rewarder, features, labels = remembering()
    rewarder, vectors = PaperRewarder(40, 3) if paper else rewarder, F.one_hot(labels).float()

    def rewards(rows):
        return rewarder(rewarder.read(features[rows], vectors[rows], rows), vectors[rows])

    assert_close(rewards(torch.tensor([7])), rewards(torch.arange(60))[7:8])


def test_the_last_row_wins_a_shared_slot_and_a_non_finite_one_is_not_stored():
    memory = Memory(3, 2, 1)
    features = torch.tensor([[1.0, 0], [0, 2], [torch.nan, 0]])
    memory.write(torch.tensor([0, 0, 1]), features, torch.tensor([[1.0], [2], [3]]), torch.zeros(3))
    memory.refit()
    assert (memory.labels[:, 0].tolist(), memory.filled.tolist()) == ([2, 0, 0], [1, 0, 0])
    assert all(value.isfinite().all() for value in memory.state_dict().values())


@pytest.mark.parametrize(("sizes", "ratio"), [((21, 18, 21), 22 / 19), ((58, 1, 1), 1.0)])
def test_the_tilt_evens_out_similar_classes_and_leaves_a_real_skew(sizes, ratio):
    rewarder, _, _ = remembering(lambda _: torch.eye(3).repeat_interleave(torch.tensor(sizes), dim=0))
    assert rewarder.tilt[1] / rewarder.tilt[0] == pytest.approx(ratio, abs=0.02)


def test_weights_fall_with_the_eighth_power_below_the_class_mean():
    rewarder = MemoryRewarder(4, 2, 20, of_classes=True)
    rewarder.mean_merit = torch.tensor([0.8, 0.4])
    merits, labels = torch.tensor([0.9, 0.72, 0.4, 0.4]), F.one_hot(torch.tensor([0, 0, 0, 1])).float()
    assert_close(rewarder.weigh(merits / 2 + 0.5, labels), torch.tensor([1, 0.9**8, 0, 1]))
