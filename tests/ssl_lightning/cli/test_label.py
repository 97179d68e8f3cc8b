import csv
from pathlib import Path

import kit
import pytest
from kit import command, read_csv, summary

from ssl_lightning import UsageError, label


def fill(run, to="filled.csv", change=lambda rows: rows, **dialect):
    truth = kit.Blobs(pool=600).pool_truth
    rows = [row | {"label": str(int(truth[int(row["id"].split("/")[1])]))} for row in read_csv(f"{run}/audit.csv")]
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
    assert by_model.min()[True] >= by_model.max()[False]
    assert table[table["accepted"]]["right"].mean() >= 0.9 > table[~table["accepted"]]["right"].mean()


def test_an_audit_that_a_spreadsheet_sorted_and_mangled_gives_the_same_result(run):
    def mangle(rows):
        return [
            row | {"id": row["id"].replace("unlabeled/", "1.0E+"), "label": f" {row['label']} "} for row in rows[::-1]
        ]

    clean = label(run, 0.1, audit=fill(run))
    assert label(run, 0.1, audit=fill(run, "excel.csv", mangle, delimiter=";")).equals(clean)


def test_unknown_classes_count_as_errors(run, capsys):
    table = label(
        run, 0.1, audit=fill(run, change=lambda rows: [row | {"label": "=other"} for row in rows]), output="labels.csv"
    )
    assert table["accepted"].sum() == 300
    assert {row["label"] for row in read_csv("labels.csv") if row["accepted"] == "true"} == {"'=other"}
    assert "count as errors: =other" in capsys.readouterr().out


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
    command("fit --data=kit.Blobs --data.pool=600 --trainer.max_steps=2 --trainer.callbacks+=PabLO --out=other")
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
        "export run --output=labels.csv",
    ):
        with pytest.raises(UsageError, match="left as it is"):
            command(line)
    for name in ("run/audit.csv", "run/next.csv", "run/report.html", "labels.csv"):
        assert Path(name).read_text() == "id,label\nmy,work\n"


def test_new_labels_are_laid_over_the_source_without_encoding_again(encoders, capsys):
    kit.class_folders("data")
    line = f"fit --data.source=data --model.encoder={encoders['vit']} --trainer.max_steps=3"
    command(f"{line} --out=first")
    command("label first")
    rows = read_csv("first/next.csv")[:3]
    assert all(Path(row["path"]).is_file() for row in rows)
    Path("new.csv").write_text(
        "\n".join(["id,label", *(f"{row['id']},{Path(row['id']).name[:3].upper()}" for row in rows)])
    )
    capsys.readouterr()
    command(f"{line} --data.labels=new.csv --out=second")
    assert (summary("second")["labels_used"]["labeled"], summary("second")["unlabeled_rows"]) == (19, 17)
    assert "Encoding" not in capsys.readouterr().err
