import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness

import ssl_lightning
from ssl_lightning.runs.report import write_report
from ssl_lightning.runs.report.projection import project

ROWS = 500
TRUE = np.arange(ROWS) % 2
POINTS = (8 * np.eye(2)[TRUE] + np.random.default_rng(0).normal(size=(ROWS, 2))).astype(np.float32)


def fit_on(labels):
    """The first rows have these labels, and the rest are the pool."""
    targets = np.concatenate([labels, np.full(ROWS - len(labels), -1)])
    return ssl_lightning.fit(POINTS, targets, encoder="features", out="run", verbose=False)


def first_advice():
    return re.search("<li><strong>(.*?)</strong>", Path("run/report.html").read_text())[1]


def test_the_map_keeps_neighbours_better_than_the_principal_axes():
    digits = load_digits().data[:500]
    points = project(digits, np.random.default_rng(0))
    assert (
        trustworthiness(digits, points)
        > 0.9
        > trustworthiness(digits, PCA(2).fit_transform(digits))
    )


@given(
    arrays(
        np.float32,
        array_shapes(min_dims=2, max_dims=2),
        elements=st.floats(-(2**60), 2**60, width=32),
    )
)
def test_any_features_land_on_the_map(features):
    points = project(features, np.random.default_rng(0))
    assert points.shape == (len(features), 2) and ((points >= 0) & (points <= 1)).all()


def test_a_flipped_label_is_suspect_and_the_map_marks_the_labeled_rows():
    labels = TRUE[:100].copy()
    labels[7] = 0
    fit_on(labels)
    page = Path("run/report.html").read_text()
    assert page.index("What to do next") < page.index("Test accuracy")
    assert "Check 1 suspect label." in page and '<td>7<td class="left">0<td class="left">1' in page
    groups = re.findall(r'<g class="(\w+)" fill.*?<title>(\d)</title>(.*?)</g>', page, re.S)
    counts = {(kind, name): dots.count("<circle") for kind, name, dots in groups}
    labeled = {("labeled", "0"): 51, ("labeled", "1"): 49}
    assert counts == labeled | {("unlabeled", "0"): 200, ("unlabeled", "1"): 200}


def test_a_model_that_has_learned_nothing_is_not_recommended():
    fit_on(np.arange(40) // 2 % 2)  # half of each blob
    assert first_advice().startswith("Label more rows before")


@pytest.mark.usefixtures("seeded_audits")
def test_the_certificate_is_that_of_the_last_audit_of_this_model():
    run = fit_on(TRUE[:40])
    assert first_advice().startswith("Certify labels")
    sheet = run.label(audit_size=120).audit
    sheet["label"] = TRUE[sheet["id"].astype(int)]
    assert "Certificate" not in Path("run/report.html").read_text()
    run.label(max_error=0.001, audit=sheet)
    assert "certifies none" in Path("run/report.html").read_text()
    run.label(max_error=0.1, audit=sheet)
    assert "at most 10% of the 460 accepted rows" in Path("run/report.html").read_text()
    assert first_advice() == "Use the labels."

    with Path("run/best.ckpt").open("ab") as checkpoint:
        checkpoint.write(b"another model")
    assert "Certificate" not in write_report(["run"]).read_text()
    Path("run/certificate.json").write_text(json.dumps({}))
    with pytest.raises(ssl_lightning.UsageError, match="damaged"):
        write_report(["run"])
