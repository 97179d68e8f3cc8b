import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import class_folders, command, summary
from scipy.stats import binomtest

from ssl_lightning.report.scores import balanced_accuracy, paired_interval, wilson_interval
from ssl_lightning.report.text import verdict

MARKUP = "<img src=x onerror=document.title='ran'>"


@given(st.integers(1, 500), st.floats(0, 1))
def test_accuracy_interval_is_wilsons(rows, share):
    hits = int(share * rows)
    assert wilson_interval(hits, rows) == pytest.approx(binomtest(hits, rows).proportion_ci(method="wilson"), abs=1e-6)


def test_balanced_accuracy_is_the_mean_recall():
    assert balanced_accuracy(np.array([True] * 9 + [False]), np.array([0] * 9 + [2]))[0] == 0.5


@pytest.mark.parametrize(
    ("gained", "lost", "answer"), [(2, 0, "cannot tell"), (20, 3, "yes"), (3, 20, "no, they did harm")]
)
def test_verdict_agrees_with_the_sign_test(gained, lost, answer):
    right = np.array([True] * gained + [False] * lost + [True] * 100)
    baseline = np.array([False] * gained + [True] * lost + [True] * 100)
    assert verdict({"gain": 0, "gain_interval": paired_interval(right, baseline)}) == answer
    assert (binomtest(gained, gained + lost).pvalue < 0.05) == (answer != "cannot tell")


def test_runs_on_the_same_test_rows_are_compared_in_pairs():
    for name in ("Supervised", "FixMatch"):
        command(f"fit --data=kit.Blobs --data.spread=5 --model={name} --trainer.max_steps=10 --out={name}")
    command("report Supervised FixMatch")
    gain = summary("FixMatch")["test_accuracy"] - summary("Supervised")["test_accuracy"]
    assert f"{100 * gain:+.1f} points" in Path("report.html").read_text()


@pytest.mark.parametrize(("weak_pass", "differs"), [("eval", True), ("joint", False)])
def test_the_summary_and_the_report_say_how_to_get_the_papers_form(weak_pass, differs):
    method = f"--model=FixMatch --model.encoder=wrn-10-1 --model.weak_pass={weak_pass}"
    command(f"fit --data=kit.Stripes {method} --trainer.callbacks+=PabLO --trainer.max_steps=2 --out=run")
    said, page = summary("run")["differs_from_paper"], html.unescape(Path("run/report.html").read_text())
    assert [*said] == ["FixMatch"] * differs + ["PabLO"]
    assert ("weak_pass=joint" in page) == differs
    assert "paper" in said["PabLO"][-1] and said["PabLO"][-1] in page


def test_regression_has_its_own_plots():
    command("fit --data=kit.Blobs --data.task=regression --trainer.max_steps=10 --out=run")
    page = Path("run/report.html").read_text()
    assert "Predicted minus true value" in page and "Confusions" not in page


def rendered(page):
    """The page's DOM after a real browser has loaded it."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --user-data-dir=profile --dump-dom"
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    arguments = [browser, *flags.split(), *as_root, Path(page).resolve().as_uri()]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=120, check=True).stdout


def test_the_page_is_self_contained_and_users_names_stay_text_in_a_browser(encoders):
    class_folders("data")
    Path("data/cat").rename(f"data/{MARKUP}")
    Path("data/unlabeled/cat008.png").rename(f"data/unlabeled/{MARKUP}.png")
    command(f"fit --data.source=data --model.encoder={encoders['vit']} --trainer.max_steps=20 --out=run")
    dom = rendered("run/report.html")
    assert "<title>run - ssl-lightning</title>" in dom and html.escape(MARKUP, quote=False) in dom
    sources = re.findall(r'<\w+ [^>]*(?:src|href)="?([^" ]{1,11})', dom)
    assert len(sources) >= 20 and set(sources) == {"data:image/"}
    assert dom.index(f"{100 * summary('run')['test_accuracy']:.1f}%") < dom.index("<svg")
    for heading in ("Did unlabeled data help?", "Labels spent", "against coverage", "Recall", "Confusions", "Rejected"):
        assert heading in dom
