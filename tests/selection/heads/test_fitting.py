import pytest
import torch
import torch.nn.functional as F
from clusters import Rows, blobs, noise, rings, speakers
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from ssl_lightning.errors import UsageError
from ssl_lightning.selection.heads import Features, Labels, MixedHead, fit_heads, fitting


def logistic_accuracy(rows: Rows, labeled: int, new: Rows) -> float:
    known, tested = (F.normalize(each.features - rows.features.mean(dim=0)) for each in (rows, new))
    model = LogisticRegression(C=10).fit(known[:labeled], rows.classes[:labeled])
    return model.score(tested, new.classes)


def test_the_pool_finds_the_clusters_that_few_labels_miss() -> None:
    rows, new = (blobs(600, width=150, seed=seed) for seed in (0, 1))
    head = fit_heads(*rows.split(9)).head
    assert logistic_accuracy(rows, 9, new) < 0.9
    assert new.accuracy(head(new.features)) > 0.97  # the best possible is 0.995


def test_the_pool_traces_shapes_that_no_line_separates() -> None:
    rows, new = rings(600), rings(400, seed=5)
    assert new.accuracy(fit_heads(*rows.split(10)).head(new.features)) > 0.97


def test_neighbours_that_share_a_speaker_do_not_mislead() -> None:
    rows, new = speakers(600), speakers(600, seed=1)
    fitted = fit_heads(*rows.split(48))
    assert new.accuracy(fitted.head(new.features)) >= logistic_accuracy(rows, 48, new)
    assert fitted.weights["graph-smoothed logistic"] < 0.1


@pytest.mark.parametrize("positives", [0.5, 0.1])
def test_probabilities_are_those_of_bayes_rule(positives: float) -> None:
    classes = (torch.arange(3000) % 10 < 10 * positives).long()
    features = noise(3000, 20)
    features[:, 0] += 2 * classes
    head = fit_heads(*Rows(features, classes).split(1500)).head
    log_odds = 2 * features[:, 0] - 2 + torch.tensor(positives).logit()
    errors = head(features).softmax(dim=1)[:, 1] - log_odds.sigmoid()
    assert errors[1500:].abs().mean() < 0.05


@pytest.mark.parametrize("seed", range(8))
def test_a_class_with_five_labels_beside_twenty_is_still_predicted(seed: int) -> None:
    classes = (torch.arange(300) % 5 == 0).long()
    features = noise(300, 40, seed=seed)
    features[:, 0] += 2 * classes  # Bayes' rule finds 62% of the rare class
    head = fit_heads(*Rows(features, classes).split(25)).head
    predicted = head(features[25:]).argmax(dim=1)
    assert predicted[classes[25:] == 1].float().mean() > 0.05
    assert predicted[classes[25:] == 0].float().mean() < 0.3


def test_labels_that_are_coin_flips_give_no_confidence() -> None:
    rows = blobs(500)
    flips = Rows(rows.features, (noise(500, seed=3) > 0).long())
    confidence = fit_heads(*flips.split(300)).head(rows.features[300:]).softmax(dim=1).amax(dim=1)
    assert confidence.mean() < 0.6


def test_a_models_own_guesses_do_not_raise_its_confidence() -> None:
    features = noise(900, 5)
    is_guessed = torch.arange(900) >= 200
    # People's labels are coin flips, while the guesses follow one column without fail.
    targets = torch.where(is_guessed, features[:, 0], noise(900, seed=3)) > 0
    labels = Labels(targets.long(), 2, is_guessed=is_guessed)
    head = fit_heads([Features(features, features[:0])], labels).head
    assert head(features).softmax(dim=1).amax(dim=1).mean() < 0.6


@pytest.mark.parametrize("width", [3, 100])
def test_rows_far_from_every_label_rank_low(width: int) -> None:
    rows = blobs(300, width=width, gap=7)
    head = fit_heads(*rows.split(30)).head
    beyond = 30 * rows.features  # on their classes' sides, where a linear head is surest
    usual, far = (head(each).softmax(dim=1).amax(dim=1) for each in (rows.features, beyond))
    assert far.max() < usual.quantile(0.1)


def test_names_alone_classify_and_the_pool_improves_on_them() -> None:
    rows = blobs(600)
    names = torch.eye(3, 40) + 0.25 * noise(3, 40, seed=2)
    block = Features(rows.features[:0], rows.features, names)
    head = fit_heads([block], Labels(rows.classes[:0], 3)).head
    assert rows.accuracy(rows.features @ names.T) < 0.93
    assert rows.accuracy(head(rows.features)) > 0.97


def test_names_find_a_class_that_has_no_label() -> None:
    rows = blobs(300)
    known = (rows.classes < 2).nonzero()[:12, 0]
    block = Features(rows.features[known], rows.features[30:], torch.eye(3, 40))
    head = fit_heads([block], Labels(rows.classes[known], 3)).head
    assert rows.accuracy(head(rows.features)) > 0.95


def test_cross_validation_switches_off_names_that_are_wrong() -> None:
    rows = blobs(300)
    block = Features(rows.features[:12], rows.features[12:], torch.eye(3, 40).roll(1, dims=0))
    fitted = fit_heads([block], Labels(rows.classes[:12], 3))
    assert fitted.weights["class names"] < 0.01
    assert rows.accuracy(fitted.head(rows.features)) > 0.97


def test_a_joined_encoders_scale_and_offset_do_not_matter() -> None:
    rows = blobs(200)
    other = noise(200, 10, seed=4)
    (block,), labels = rows.split(12)
    logits = []
    for second in (other, 1000 * other + 50):
        head = fit_heads([block, Features(second[:12], second[12:])], labels).head
        logits.append(head(torch.cat([rows.features, second], dim=1)))
    # Rounding, which depends on the CPU, can change the rows that self-training takes in.
    torch.testing.assert_close(*(each.softmax(dim=1) for each in logits), atol=0.05, rtol=0)


def test_a_linear_target_is_recovered_in_its_own_units() -> None:
    features = noise(300, 5)
    values = 1000 + features @ torch.tensor([30.0, -20, 0, 0, 10])
    head = fit_heads([Features(features[:40], features[40:])], Labels(values[:40], None)).head
    assert (head(features)[:, 0] - values).abs().max() < 0.5


def test_a_curved_target_is_followed() -> None:
    features = noise(400, 1).clamp(-2, 2)
    values = (3 * features[:, 0]).sin()
    head = fit_heads([Features(features[:200], features[200:])], Labels(values[:200], None)).head
    assert (head(features)[:, 0] - values).abs().mean() < 0.1


def test_a_sample_of_very_many_labels_keeps_their_class_shares(monkeypatch) -> None:
    monkeypatch.setattr(fitting, "MAX_LABELED_ROWS", 200)
    classes = (torch.arange(1000) % 10 == 0).long()
    features = noise(1000, 4)  # they say nothing, so the probability is the share
    head = fit_heads(*Rows(features, classes).split(1000)).head
    assert head(features).softmax(dim=1)[:, 1].median() == pytest.approx(0.1, abs=0.03)


@settings(max_examples=30)
@given(
    targets=st.lists(st.integers(0, 3), min_size=1, max_size=9),
    pool=st.sampled_from([0, 1, 12]),
    width=st.sampled_from([1, 2, 30]),
    spread=st.sampled_from([0.0, 1e-6, 1.0, 1e6]),
    num_classes=st.sampled_from([4, None]),
)
def test_any_small_input_gives_finite_outputs_among_the_labeled_classes(
    targets: list[int], pool: int, width: int, spread: float, num_classes: int | None
) -> None:
    features = spread * noise(len(targets) + pool, width)
    block = Features(features[: len(targets)], features[len(targets) :])
    head = fit_heads([block], Labels(torch.tensor(targets), num_classes)).head
    outputs = head(torch.cat([features, noise(3, width, seed=1)]))
    assert outputs.isfinite().all()
    if num_classes:
        assert set(outputs.argmax(dim=1).tolist()) <= set(targets)


def test_the_layer_of_many_classes_does_not_grow_with_their_square() -> None:
    rows = blobs(3 * 101, classes=101, width=120, gap=9)
    head = fit_heads(*rows.split(2 * 101)).head
    assert head.weight.shape == (101, 1 + 120)
    assert rows.accuracy(head(rows.features)) > 0.97


def test_one_label_a_class_is_enough() -> None:
    rows = blobs(300, gap=6)
    assert rows.accuracy(fit_heads(*rows.split(3)).head(rows.features)) > 0.97


def test_the_seed_decides_and_the_global_generator_is_left_alone() -> None:
    rows, before = blobs(100), torch.get_rng_state()
    first, second = (fit_heads(*rows.split(9), seed=3).head.weight for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), before)


def test_an_empty_head_takes_a_fitted_ones_state() -> None:
    rows = blobs(100)
    head, restored = fit_heads(*rows.split(9)).head, MixedHead(40, 3)
    restored.load_state_dict(head.state_dict())
    assert torch.equal(restored(rows.features), head(rows.features))


def test_neither_labels_nor_names_is_refused() -> None:
    with pytest.raises(UsageError, match="no labels"):
        fit_heads(*blobs(30).split(0))


@pytest.mark.parametrize(("target", "num_classes"), [(-1, 2), (2, 2), (torch.nan, None)])
def test_a_target_that_is_no_label_is_refused(target: float, num_classes: int | None) -> None:
    with pytest.raises(UsageError, match="go in the pool"):
        Labels(torch.tensor([0, target]), num_classes)
