import pytest
import torch
import torch.nn.functional as F
from kit import blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.testing import assert_close

from ssl_lightning.core.batch import NO_LABEL
from ssl_lightning.selection import cross_fitting
from ssl_lightning.selection.cross_fitting import (
    FOLDS,
    CrossFittedHeads,
    FoldedRows,
    fit_discriminants,
    fit_mix,
)


def discriminant_logits(features, *supervision):
    return fit_discriminants(features, *supervision).logits(features)


def test_the_discriminant_is_scikit_learns():
    features, labels = blobs(90, width=8, spread=2.0)
    found = discriminant_logits(
        features, labels.masked_fill(torch.arange(90) >= 60, NO_LABEL), torch.ones(90), 3
    )
    for logits, shrinkage in zip(found, cross_fitting.SHRINKAGES, strict=True):
        reference = LinearDiscriminantAnalysis("lsqr", shrinkage).fit(features[:60], labels[:60])
        assert_close(
            logits.softmax(dim=1),
            torch.tensor(reference.predict_proba(features)).float(),
            atol=1e-4,
            rtol=0,
        )


def test_a_weight_of_two_counts_a_row_twice():
    features, labels = blobs(30, width=8)
    twice = torch.cat([torch.arange(30), torch.arange(7)])
    weighted = discriminant_logits(features, labels, twice.bincount().float(), 3)
    repeated = discriminant_logits(features[twice], labels[twice], torch.ones(37), 3)
    assert_close(weighted, repeated[:, :30], atol=1e-4, rtol=1e-4)


def test_the_mix_finds_the_weights_that_made_the_labels():
    heads, weights, log_prior = (
        torch.randn(2, 20_000, 3),
        torch.tensor([2.0, 0.5]),
        torch.tensor([0.0, -1.0, -2.0]),
    )
    targets = (
        (torch.tensordot(weights, heads, dims=1) + log_prior).softmax(dim=1).multinomial(1)[:, 0]
    )
    assert_close(fit_mix(heads, targets, log_prior), weights, atol=0.06, rtol=0)


def test_no_label_reaches_the_heads_that_score_its_row(monkeypatch):
    monkeypatch.setattr(
        cross_fitting, "fit_mix", lambda heads, *_: torch.ones(len(heads))
    )  # four numbers, shared
    features, labels = blobs(200, spread=3.0)
    folds = torch.arange(60) % FOLDS
    swapped = labels[:60].clone()
    swapped[[0, 10]] = labels[[10, 0]]  # both of fold 0, and of different classes
    results = []
    for targets in (labels[:60], swapped):
        heads, rows = CrossFittedHeads(200), FoldedRows(features, targets, folds, 3)
        results.append([heads(rows, share).labeled for share in (0.3, 0.6, 1.0)][-1])
    assert_close(results[0][folds == 0], results[1][folds == 0], rtol=0, atol=0)
    assert not torch.allclose(results[0][folds == 1], results[1][folds == 1])


def test_self_training_beats_its_first_round():
    features, labels = blobs(900, spread=2.5)
    heads, rows = (
        CrossFittedHeads(900),
        FoldedRows(features, labels[:15], torch.arange(15) % FOLDS, 3),
    )
    accuracies = [
        (heads(rows, done / 8).pool.argmax(dim=1) == labels[15:]).float().mean()
        for done in range(1, 9)
    ]
    assert accuracies[-1] > accuracies[0] + 0.05


@pytest.mark.parametrize(
    "features", [torch.zeros(40, 5), F.normalize(torch.arange(40.0)[:, None] - 9.5)]
)
def test_features_without_spread_and_a_class_without_labels_give_finite_logits(features):
    heads, rows = (
        CrossFittedHeads(40),
        FoldedRows(features, 2 * (torch.arange(20) // 10), torch.arange(20) % FOLDS, 3),
    )
    for share in (0.5, 1.0):
        logits = torch.cat(heads(rows, share))
        assert logits.isfinite().all() and (logits.argmax(dim=1) != 1).all()
