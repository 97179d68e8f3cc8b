"""Only labels of rows that nobody chose for being hard or easy can say how good a model is."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit import command, prepare, read_csv, summary

from ssl_lightning.datamodules import SourceDataModule
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.encoders import load_encoder

WORDS = ["purr", "whisker", "milk", "meow", "bark", "bone", "leash", "woof"]
NAMES = ["cat", "dog"]


def write_source(labeled, **more):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, 14)) for _ in range(200)]
    labels = [NAMES[row % 2] if row < labeled else "" for row in range(200)]
    pd.DataFrame({"text": texts, "label": labels, **more}).to_csv("rows.csv", index=False)


def write_sheet(name, rows, **more):
    pd.DataFrame({"id": rows, "label": [NAMES[row % 2] for row in rows], **more}).to_csv(
        name, index=False
    )
    return name


def bound(encoders, sheet, frozen=True, **settings):
    data = SourceDataModule("rows.csv", labels=sheet, id="", **settings)
    data.setup()
    prepare(data, load_encoder(str(encoders["bert"]), "text", None).eval(), frozen, held_out=False)
    return data


def rows_in(split, sets):
    return sorted(row for each in sets for row in each.splits[split].tolist())


def test_rows_of_next_csv_are_trained_on_and_never_tested(encoders):
    write_source(labeled=20)
    line = f"fit --data.source=rows.csv --model.encoder={encoders['bert']} --trainer.max_steps=2"
    command(f"{line} --out=first")
    command("label first --audit_size=10")
    pd.DataFrame(
        [row | {"label": NAMES[int(row["id"]) % 2]} for row in read_csv("first/next.csv")]
    ).to_csv("round two.csv", index=False)
    command(f"{line} --out=second", "--data.labels=round two.csv")
    assert summary("second")["labels_used"]["labeled"] > 80
    assert sorted(json.loads(Path("second/results.json").read_text())["test"]["rows"]) == [
        *range(20)
    ]
    assert not summary("second")["is_lower_bound"]


def test_fine_tuning_draws_its_test_rows_from_the_other_labels(encoders):
    write_source(labeled=60)
    data = bound(encoders, write_sheet("next.csv", range(100, 200)), frozen=False)
    assert len(data.splits["test"]) == 12 and data.splits["test"].max() < 60


def test_a_picked_row_never_trains_the_model_that_is_tested_on_its_group(encoders):
    write_source(labeled=20, patient=np.arange(200) % 10)
    folds = [*bound(encoders, write_sheet("next.csv", range(100, 200)), group="patient").folds()]
    assert rows_in("test", folds) == [*range(20)]
    for fold in folds:
        assert not {row % 10 for row in rows_in("test", [fold])} & {
            row % 10 for row in rows_in("labeled", [fold])
        }


def test_a_models_own_guesses_neither_test_it_nor_carry_test_labels_into_a_fold(encoders):
    write_source(labeled=20)
    data = bound(
        encoders, write_sheet("labels.csv", range(100, 200), confidence=0.99, accepted="true")
    )
    assert len(data.splits["labeled"]) == 120
    assert (
        rows_in("test", data.folds()) == [*range(20)] and max(rows_in("labeled", data.folds())) < 20
    )


def test_audited_rows_are_a_random_sample(encoders):
    write_source(labeled=20)
    data = bound(
        encoders, write_sheet("audit.csv", range(100, 130), key=[f"a1-{row}" for row in range(30)])
    )
    tested = rows_in("test", data.folds())
    assert len(tested) == 50 and (data.origin_of(np.array(tested)) == Origin.SAMPLE).all()


@pytest.mark.parametrize(("labeled", "name"), [(4, "next.csv"), (20, "mine.csv")])
def test_a_figure_that_rests_on_rows_that_may_have_been_picked_is_called_a_lower_bound(
    encoders, capsys, labeled, name
):
    write_source(labeled)
    options = (
        f"--data.labels={write_sheet(name, range(100, 130))} --model=Supervised "
        "--trainer.max_steps=1"
    )
    source = "--data.source=rows.csv --data.id="
    command(f"fit {source} --model.encoder={encoders['bert']} {options} --out=run")
    assert (summary("run")["test_rows"], summary("run")["is_lower_bound"]) == (labeled + 30, True)
    assert (
        "lower bound" in capsys.readouterr().out
        and "lower bound" in Path("run/report.html").read_text()
    )
    command("label run")
    assert "rows: at least" in capsys.readouterr().out


@pytest.mark.parametrize(
    "marks",
    [
        {"confidence": 1.0},
        {"confidence": "100%"},
        {"confidence": 1, "accepted": True},
        {"accepted": True},
    ],
)
def test_a_guess_is_not_tested_however_sure_it_is(encoders, marks):
    write_source(labeled=20)
    data = bound(encoders, write_sheet("labels.csv", range(100, 200), **marks))
    assert rows_in("test", data.folds()) == [*range(20)]


@pytest.mark.parametrize(
    "confidence", [[None] * 20 + [1.0] * 30, [None] * 20 + [0.9] * 29 + ["sure"]]
)
def test_guesses_in_the_source_are_not_tested(encoders, confidence):
    write_source(labeled=50, id=range(200), confidence=confidence + [None] * 150)
    assert rows_in("test", bound(encoders, None).folds()) == [*range(20)]


@pytest.mark.parametrize("ratings", [["high", "low"] * 100, [1, 3, 4, 5] * 50])
def test_a_labelers_own_rating_marks_no_guess(encoders, ratings):
    write_source(labeled=20, id=range(200), confidence=ratings)
    assert rows_in("test", bound(encoders, None).folds()) == [*range(20)]


def test_guesses_for_rows_of_a_test_table_are_not_tested(encoders):
    write_source(labeled=40)
    rows = pd.read_csv("rows.csv")
    Path("data").mkdir()
    rows[:20].to_csv("data/train.csv", index=False)
    rows[20:60].to_csv("data/test.csv", index=False)
    data = SourceDataModule(
        "data", id="", labels=write_sheet("guesses.csv", range(40, 60), confidence=0.9)
    )
    data.setup()
    prepare(data, load_encoder(str(encoders["bert"]), "text", None).eval(), True, held_out=False)
    assert rows_in("test", [data]) == [*range(20, 40)]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_run_on_predictions_alone_has_no_test_figure(encoders, capsys, task):
    write_source(labeled=0, id=range(200), known=np.arange(200) % 2)
    line = (
        f"fit --data.task={task} --model.encoder={encoders['bert']} --model=Supervised "
        "--trainer.max_steps=1"
    )
    command(f"{line} --data.source=rows.csv --data.target=known --out=first")
    command("predict first --data.source=rows.csv --output=guesses.csv")
    target = "value" if task == "regression" else "label"
    guesses = pd.read_csv("guesses.csv")
    guesses.assign(**{target: guesses["known"]}).to_csv(
        "guesses.csv", index=False
    )  # one step may learn one class
    command(f"{line} --data.source=guesses.csv --data.target={target} --out=second")
    assert not json.loads(Path("second/results.json").read_text())["test"]["rows"]
    assert "200 labels are a model's guesses" in capsys.readouterr().out
