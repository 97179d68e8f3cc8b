import numpy as np
import pytest
import torch
import torch.nn.functional as F
from clusters import blobs, noise
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from ssl_lightning.runtime import devices
from ssl_lightning.selection.heads import products
from ssl_lightning.selection.heads.lbfgs import minimise
from ssl_lightning.selection.heads.linear import (
    Members,
    discriminant,
    discriminant_of_members,
    logistic_regression,
)
from ssl_lightning.selection.heads.self_training import surest_of_each_class


def test_lbfgs_solves_each_quadratic_whatever_its_first_step() -> None:
    curvatures, lowest = torch.logspace(0, 2, 6), noise(3, 6)

    def objective(points):
        gradients = curvatures * (points - lowest)
        return (gradients * (points - lowest)).sum(dim=1, keepdim=True) / 2, gradients

    found = minimise(objective, torch.zeros(3, 6), 60, torch.tensor([[1e-3], [1.0], [100.0]]))
    torch.testing.assert_close(found, lowest, atol=1e-3, rtol=0)


def test_each_logistic_regression_of_a_batch_is_scikit_learns() -> None:
    features, classes = blobs(60, width=6, gap=1.5)
    features = F.normalize(features)
    row_weights = noise(2, 60).abs()
    members = Members(classes.expand(2, -1), row_weights)
    start = torch.zeros(2, 3, 6)
    fitted = logistic_regression(features, members, 0.1, start[0], start, steps=30)
    for weights, counts in zip(fitted, row_weights, strict=True):
        reference = LogisticRegression(C=10, fit_intercept=False, tol=1e-8)
        reference.fit(features.double(), classes, sample_weight=counts)
        np.testing.assert_allclose(weights, reference.coef_, atol=0.05)


def test_the_discriminant_is_scikit_learns() -> None:
    features, classes = blobs(60, width=6, gap=1.5)
    weights, biases = discriminant(features, F.one_hot(classes).T.float(), shrinkage=0.3)
    reference = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3).fit(features, classes)
    probs = (weights @ features.T + biases).T.softmax(dim=1)
    np.testing.assert_allclose(probs, reference.predict_proba(features), atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_large_fits_are_scikit_learns_in_either_precision(dtype: torch.dtype, monkeypatch) -> None:
    monkeypatch.setattr(devices, "fastest_dtype", lambda _: dtype)
    monkeypatch.setattr(products, "MIN_MULTIPLICATIONS", 0)
    features, classes = blobs(300, width=20, gap=2)
    features = F.normalize(features)
    is_read = torch.arange(300) < 240
    members = Members(classes[None], is_read[None].float())
    start = torch.zeros(1, 3, 20)
    logistic = logistic_regression(features, members, 0.1, start[0], start, steps=30)[0]
    weights, biases = discriminant_of_members(features, members, 3, shrinkage=0.3)
    references = [
        (features @ logistic.T, LogisticRegression(C=10, fit_intercept=False, tol=1e-8)),
        (features @ weights[0].T + biases[0].T, LinearDiscriminantAnalysis("lsqr", 0.3)),
    ]
    for logits, reference in references:
        expected = reference.fit(features[is_read], classes[is_read]).predict_proba(features)
        np.testing.assert_allclose(logits.softmax(dim=1), expected, atol=0.03)


def test_each_class_takes_the_rows_with_the_widest_margins() -> None:
    first = torch.tensor([9.0, 1, 4, 2, 3, -1, -5])  # the second class scores 0 throughout
    scores = torch.stack([first, torch.zeros(7)])[None]
    is_candidate = (torch.arange(7) > 0)[None]
    taken = surest_of_each_class(scores, is_candidate, share=0.5)
    # Half of the four candidates of class 0, and half of the two of class 1.
    assert taken[0].tolist() == [[0, 0, 1, 0, 1, 0, 0], [0, 0, 0, 0, 0, 0, 1]]
