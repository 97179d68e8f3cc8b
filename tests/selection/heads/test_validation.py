"""The choice of the encoder, and the cross-validation that nests it."""

import torch
from clusters import blobs, noise

from ssl_lightning.selection.heads import Features, Labels, choose_features, cross_validate

OFFERS = [(0,), (1,), (0, 1)]


def without_pool(*features: torch.Tensor) -> list[Features]:
    return [Features(each, each[:0]) for each in features]


def test_a_dearer_encoder_is_chosen_only_where_it_pays() -> None:
    good, classes = blobs(30, gap=8)
    poor = blobs(30, gap=1, seed=1).features
    labels = Labels(classes, 3)
    assert choose_features(without_pool(poor, good), labels, OFFERS) == (1,)
    assert choose_features(without_pool(good, good), labels, OFFERS) == (0,)


def test_an_expected_gain_settles_a_tie_and_yields_to_the_labels() -> None:
    good, classes = blobs(30, gap=8)
    poor = blobs(30, gap=1, seed=1).features
    labels = Labels(classes, 3)
    assert choose_features(without_pool(good, good), labels, OFFERS[:2], [0, 0.2]) == (1,)
    assert choose_features(without_pool(good, poor), labels, OFFERS[:2], [0, 0.05]) == (0,)


def test_values_choose_the_encoder_that_explains_them() -> None:
    useless, useful = noise(40, 4), noise(40, 4, seed=1)
    labels = Labels(100 * useful[:, 0], None)
    assert choose_features(without_pool(useless, useful), labels, OFFERS[:2]) == (1,)


def test_without_labels_the_encoder_that_reads_names_is_chosen() -> None:
    none = torch.empty(0, 4)
    candidates = [Features(none, none), Features(none, none, torch.eye(2, 4))]
    assert choose_features(candidates, Labels(torch.empty(0), 2), OFFERS) == (1,)


def test_a_folds_labels_have_no_say_in_its_predictions() -> None:
    rows = blobs(120, gap=2.5)
    other = blobs(120, gap=2.5, seed=1).features
    candidates = [*rows.split(24)[0], Features(other[:24], other[24:])]
    folds = torch.arange(24) % 4
    honest = rows.classes[:24]
    wrong = torch.where(folds == 0, (honest + 1) % 3, honest)
    results = [
        cross_validate(candidates, Labels(targets, 3), folds, OFFERS[:2])
        for targets in (honest, wrong)
    ]
    first, second = (each.outputs[each.rows.argsort()] for each in results)
    torch.testing.assert_close(first[folds == 0], second[folds == 0], atol=1e-2, rtol=0)
    assert not torch.allclose(first[folds == 1], second[folds == 1], atol=1e-2)


def test_copies_with_coin_flip_labels_score_at_chance() -> None:
    features = noise(60, 30).repeat(3, 1)
    targets = (noise(60, seed=1) > 0).long().repeat(3)
    result = cross_validate(without_pool(features), Labels(targets, 2, torch.arange(60).repeat(3)))
    assert len(result.rows) == 180
    assert (result.outputs.argmax(dim=1) == targets[result.rows]).float().mean() < 0.65


def test_the_labels_only_figure_shows_what_the_pool_gave() -> None:
    rows = blobs(900, width=300, gap=3.5)
    blocks, labels = rows.split(24)
    result = cross_validate(blocks, labels)
    with_pool, alone = (
        (outputs.argmax(dim=1) == labels.targets[result.rows]).sum() for outputs in result[1:]
    )
    assert with_pool >= max(21, alone + 3)  # of 24


def test_many_coin_flip_labels_score_at_chance() -> None:
    features, targets = noise(600, 30), (noise(400, seed=1) > 0).long()
    result = cross_validate([Features(features[:400], features[400:])], Labels(targets, 2))
    assert len(result.rows) == 400
    accuracy = (result.outputs.argmax(dim=1) == targets[result.rows]).float().mean()
    assert accuracy < 0.5 + 2 * (0.25 / 400) ** 0.5
