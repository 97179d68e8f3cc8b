import csv
import json
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import kit
import pandas as pd
import pytest
import torch
from jobs import texts, topic
from kit import command, read_csv, summary

from ssl_lightning import Run, UsageError, label
from ssl_lightning.labeling import scoring
from ssl_lightning.labeling.pool import cached_pool
from ssl_lightning.runtime.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("seeded_audits")


def fill(run, to="filled.csv", change=lambda rows: rows, **dialect):
    truth = kit.Blobs(pool=600).pool_truth
    rows = [
        row | {"label": str(int(truth[int(row["id"].split("/")[1])]))}
        for row in read_csv(f"{run}/audit.csv")
    ]
    with Path(to).open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, [*rows[0]], **dialect)
        writer.writeheader()
        writer.writerows(change(rows))
    return to


@pytest.fixture
def run():
    command("fit --data=kit.Blobs --data.pool=600 --data.spread=3 --trainer.max_steps=40 --out=run")
    command("label run")
    return "run"


def test_without_an_audit_nothing_is_accepted(capsys, run):
    rows = read_csv("labels.csv")
    assert [*rows[0]] == ["id", "label", "confidence", "accepted"]
    assert (len(rows), {row["accepted"] for row in rows}) == (600, {"false"})
    audit = read_csv("run/audit.csv")
    assert (len({row["id"] for row in audit}), {row["label"] for row in audit}) == (300, {""})
    assert not {row["id"] for row in audit} & {row["id"] for row in read_csv("run/next.csv")}
    assert "250 audited rows: about" in capsys.readouterr().out


def test_an_audit_certifies_the_most_confident_rows(run):
    table = label(run, max_error=0.1, audit=fill(run))
    table["right"] = table["label"] == [str(int(true)) for true in kit.Blobs(pool=600).pool_truth]
    audited = table["id"].isin([row["id"] for row in read_csv("filled.csv")])
    assert table[audited]["right"].all() and table[audited]["accepted"].all()
    by_model = table[~audited].groupby("accepted")["confidence"]
    assert by_model.median()[True] > by_model.median()[False]  # the ranking is smoothed
    assert (
        table[table["accepted"]]["right"].mean() >= 0.9 > table[~table["accepted"]]["right"].mean()
    )


def test_an_audit_that_a_spreadsheet_sorted_and_mangled_gives_the_same_result(run):
    def mangle(rows):
        return [
            row | {"id": row["id"].replace("unlabeled/", "1.0E+"), "label": f" {row['label']} "}
            for row in rows[::-1]
        ]

    clean = label(run, 0.1, audit=fill(run))
    assert label(run, 0.1, audit=fill(run, "excel.csv", mangle, delimiter=";")).equals(clean)


def test_the_pool_is_scored_once_unless_the_model_changes(run, monkeypatch):
    calls = []
    score_rows = scoring.score_rows
    monkeypatch.setattr(scoring, "score_rows", lambda *args: calls.append(1) or score_rows(*args))
    opened = Run.open(run)
    table = opened.label(0.1, audit=fill(run)).table
    assert not calls
    for cached in Path("cache/rows").glob("*.bin"):
        cached.write_text("damaged")
    assert opened.label(0.1, audit="filled.csv").table.equals(table) and len(calls) == 1
    opened.model.predictor.network.register_forward_hook(
        lambda network, inputs, outputs: outputs._replace(logits=outputs.logits.roll(1, 1))
    )
    before = [row["label"] for row in read_csv("labels.csv")]
    assert opened.label().table["label"].tolist() == [str((int(name) + 1) % 3) for name in before]


def test_unknown_classes_count_as_errors(run, caplog):
    table = label(
        run,
        0.1,
        audit=fill(run, change=lambda rows: [row | {"label": "=other"} for row in rows]),
        output="labels.csv",
    )
    assert table["accepted"].sum() == 300
    assert {row["label"] for row in read_csv("labels.csv") if row["accepted"] == "true"} == {
        "'=other"
    }
    assert "count as errors: =other" in "\n".join(caplog.messages)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [rows[0] | {"label": ""}, *rows[1:]], "1 of the 300 audit rows are blank"),
        (lambda rows: rows[:-2], "2 of the 300"),
        (lambda rows: [*rows, rows[0]], "twice"),
    ],
)
def test_an_incomplete_audit_is_refused(run, change, message):
    with pytest.raises(UsageError, match=message):
        label(run, audit=fill(run, change=change))


def test_another_runs_audit_is_refused(run):
    command(
        "fit --data=kit.Blobs --data.pool=600 --trainer.max_steps=2 --trainer.callbacks+=PabLO "
        "--out=other"
    )
    command("label other --output=other.csv")
    with pytest.raises(UsageError, match="not this run's audit"):
        label(run, audit=fill("other"))


def test_no_edited_file_is_overwritten(run):
    for name in ("run/audit.csv", "run/next.csv", "run/report.html"):
        Path(name).write_text("id,label\nmy,work\n")
    command("label run")
    Path("labels.csv").write_text("id,label\nmy,work\n")
    for line in (
        "label run",
        "label run --audit_size=50 --output=new.csv",
        "report run",
    ):
        with pytest.raises(UsageError, match="left as it is"):
            command(line)
    for name in ("run/audit.csv", "run/next.csv", "run/report.html", "labels.csv"):
        assert Path(name).read_text() == "id,label\nmy,work\n"


@pytest.mark.parametrize(
    ("old", "new", "is_replaced"),
    [
        (",0.9", ",0.1", True),
        (",0,", ",1,", False),
        ("false", "true", False),
        ("e\n", "e,?\n", False),
    ],
)
def test_a_table_without_its_receipt_is_replaced_only_if_no_work_is_in_it(
    run, old, new, is_replaced
):
    Path("copy.csv").write_text(Path("labels.csv").read_text().replace(old, new, 1))
    with nullcontext() if is_replaced else pytest.raises(UsageError, match="left as it is"):
        command("label run --output=copy.csv")
    assert (Path("copy.csv").read_text() == Path("labels.csv").read_text()) == is_replaced


def test_new_labels_are_laid_over_the_source_without_encoding_again(encoders, capsys):
    kit.class_folders("data")
    line = f"fit --data.source=data --model.encoder={encoders['vit']} --trainer.max_steps=3"
    command(f"{line} --out=first")
    command("label first")
    rows = read_csv("first/next.csv")[:3]
    assert all(Path(row["path"]).is_file() for row in rows)
    Path("new.csv").write_text(
        "\n".join(
            ["id,label", *(f"{row['id']},{Path(row['id']).name[:3].upper()}" for row in rows)]
        )
    )
    capsys.readouterr()
    command(f"{line} --data.labels=new.csv --out=second")
    assert (summary("second")["labels_used"]["labeled"], summary("second")["unlabeled_rows"]) == (
        19,
        17,
    )
    assert "Encoding" not in capsys.readouterr().err


def relabel(labels_of):
    return lambda rows: [
        row | {"label": new}
        for row, new in zip(rows, labels_of([r["label"] for r in rows]), strict=True)
    ]


def test_a_shifted_audit_stops_unless_it_is_trusted_and_floats_are_the_same_classes(run):
    shifted = fill(run, "shifted.csv", relabel(lambda labels: [labels[0], *labels[:-1]]))
    with pytest.raises(UsageError, match=r"1 row\(s\) too low.*trust_audit=True"):
        label(run, audit=shifted)
    assert label(run, audit=shifted, trust_audit=True)["accepted"].sum() == 300
    floats = fill(run, "floats.csv", relabel(lambda labels: [f"{name}.0" for name in labels]))
    assert label(run, 0.1, audit=floats).equals(label(run, 0.1, audit=fill(run)))


def test_certified_labels_and_the_audit_are_not_overwritten(run):
    command(f"label run --audit={fill(run)}")
    certified = Path("labels.csv").read_bytes()
    with pytest.raises(UsageError, match="holds certified labels"):
        command("label run")
    with pytest.raises(UsageError, match="also an input"):
        command("label run --output=run/audit.csv")
    assert Path("labels.csv").read_bytes() == certified


def test_a_filled_audit_outlives_other_sizes_and_further_training(run):
    first = fill(run, "first.csv")
    expected = label(run, 0.1, audit=first)
    label(run, audit_size=50)
    assert label(run, 0.1, audit=first).equals(expected)
    assert label(run, 0.0001, audit=fill(run))["accepted"].sum() == 50
    sheet = pd.read_csv(first, dtype=str)
    sheet.assign(label=sheet["label"][:70]).to_csv("begun.csv", index=False)
    assert label(run, 0.0001, audit="begun.csv")["accepted"].sum() == 70

    checkpoint = torch.load("run/best.ckpt")
    torch.save(checkpoint | {"global_step": 41}, "run/best.ckpt")
    label(run)
    assert label(run, 0.1, audit=first).equals(expected)

    code = read_csv(first)[0]["key"].partition("-")[0]
    Path("run/audit.json").write_text(json.dumps({code: 300}))  # all that 0.1.0 recorded
    assert label(run, 0.1, audit=first).equals(expected)


@pytest.fixture
def photos(encoders):
    kit.class_folders("data", pool=6)
    command(
        f"fit --data.source=data --model.encoder={encoders['vit']} --trainer.max_steps=3 --out=run"
    )
    command("label run")
    sheet = pd.read_csv("run/audit.csv")
    return sheet.assign(label=[Path(row_id).name[:3] for row_id in sheet["id"]])


def test_an_audit_is_taken_after_the_data_has_moved(photos):
    photos.to_csv("run/audit.csv", index=False)
    Path("data").rename("moved")
    with pytest.raises(UsageError, match=r"new place with --data\.source"):
        command("label run --audit=run/audit.csv")
    command("label run --audit=run/audit.csv --data.source=moved")
    assert {row["id"] for row in read_csv("labels.csv") if row["accepted"] == "true"} >= {
        *photos["id"]
    }


@pytest.mark.parametrize("method", ["HeadEnsemble", "FixMatch --trainer.callbacks+=PabLO"])
def test_the_cached_pool_gives_what_the_method_and_its_data_do(encoders, method):
    rows = texts(260)
    labels = [topic(text) if row < 100 else "NA" for row, text in enumerate(rows)]
    pd.DataFrame({"text": rows, "topic": labels}).to_csv("t.csv", index=False)
    data = "--data.source=t.csv --data.target=topic --data.missing=NA --data.seed=3"
    model = f"--model={method} --model.encoder={encoders['bert']} --trainer.max_steps=2"
    command(f"fit {data} {model} --out=run")
    assert cached_pool(RunFolder("run")) is not None
    quick = label("run")
    shutil.rmtree("cache")
    assert cached_pool(RunFolder("run")) is None
    next_rows = Path("run/next.csv").read_text()
    assert Run.open("run").label().table.equals(quick)
    assert Path("run/next.csv").read_text() == next_rows

    pd.DataFrame({"text": rows, "topic": ["NA", *labels[1:]]}).to_csv("t.csv", index=False)
    with pytest.raises(UsageError, match="has changed"):
        label("run")


def test_the_command_imports_neither_lightning_nor_the_encoder(encoders):
    kit.class_folders("data", pool=6)
    command(f"fit --data.source=data --model.encoder={encoders['vit']} --out=run")
    line = [sys.executable, "-X", "importtime", "-m", "ssl_lightning", "label", "run"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported and len(read_csv("labels.csv")) == 12
    assert not imported & {"lightning", "torchmetrics", "transformers", "sklearn", "scipy.stats"}


def test_marks_slips_and_half_sorted_audits_are_refused(photos):
    for column, cells, message in [
        (
            "label",
            ["?", *photos["label"][1:]],
            r"1 of the 6 audit rows are blank or missing or '\?'",
        ),
        ("label", ["dgo", *photos["label"][1:]], r"'dgo' \(did you mean 'dog'\?\)"),
        ("label", [0, 1] * 3, "none of the labels"),
        ("path", [*photos["path"][::-1]], "shows the path of the row"),
    ]:
        photos.assign(**{column: cells}).to_csv("filled.csv", index=False)
        with pytest.raises(UsageError, match=message):
            label("run", audit="filled.csv")


def test_following_the_advice_for_a_second_round_keeps_the_first(encoders, capsys):
    kit.class_folders("data")
    line = f"fit --data.source=data --model.encoder={encoders['vit']} --trainer.max_steps=3"
    advice = []
    for number in range(3):
        command(f"{line} --out=round{number}", *advice)
        assert summary(f"round{number}")["labels_used"]["labeled"] == 16 + 2 * number
        command(f"label round{number}")
        advice = shlex.split(
            capsys.readouterr().out.rpartition("fit again with")[2].splitlines()[0]
        )
        sheet = pd.read_csv(f"round{number}/next.csv")[:2]
        sheet.assign(label=[Path(row_id).name[:3] for row_id in sheet["id"]]).to_csv(
            advice[-1], index=False
        )


def test_the_counts_show_the_audit_even_if_it_certifies_nothing(run, caplog):
    guesses = {row["id"]: row["label"] for row in read_csv("labels.csv")}
    audited = read_csv(fill(run))
    caplog.clear()
    label(run, 0.0001, audit="filled.csv")
    printed = "\n".join(caplog.messages)
    for name in "012":
        labels = [row["label"] for row in audited if guesses[row["id"]] == name]
        counts = [
            [*guesses.values()].count(name),
            len(labels),
            len(labels) - labels.count(name),
            len(labels),
        ]
        assert [name, *map(str, counts)] in [line.split() for line in printed.splitlines()]
    errors = sum(guesses[row["id"]] != row["label"] for row in audited)
    assert f"wrong on {errors} of your 300 rows" in printed and "No other row" in printed


def test_the_forecast_has_the_sheets_size_and_counts_the_audited_rows(run, caplog):
    caplog.clear()
    label(run, 0.0001, audit_size=60)
    printed = "\n".join(caplog.messages)
    assert "60 audited rows: about 10% of the pool (audit.csv)" in printed
    assert "600 audited rows: about 100% of the pool" in printed
