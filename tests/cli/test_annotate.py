import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from jobs import filled, points, texts, topic
from kit import class_folders, command

from ssl_lightning import Run, UsageError, annotate
from ssl_lightning.datamodules import SourceDataModule
from ssl_lightning.datamodules.readers.sheets import Origin


def state():
    return json.loads(Path("job/status.json").read_text())["state"]


def test_sheets_lead_from_class_names_to_a_table_and_a_model(encoders, capsys):
    rows = texts(200)
    pd.DataFrame({"body": rows, "number": range(5, 5 + len(rows))}).to_csv("t.csv", index=False)
    start = "annotate job --sheet --data.source t.csv --data.input body --max_error 0.1"
    command(start, "--data.classes", "[dog, cat, no]", "--model.encoder", encoders["bert"])
    assert "todo.csv" in capsys.readouterr().out
    assert annotate("job").classes == ["dog", "cat", "no"]
    while state() != "done":
        filled().to_csv("job/todo.csv", index=False)
        command("annotate job --sheet")
    assert "at most 10% of all 200 rows are wrong" in capsys.readouterr().out
    table = pd.read_csv("job/labels.csv")
    assert (table["label"] != [*map(topic, rows)]).mean() <= 0.1

    data = SourceDataModule("t.csv", input="body", id="", labels="job/labels.csv")
    data.read()
    guessed = [row for row, origin in data.origins.items() if origin == Origin.GUESSED]
    assert guessed == table.index[table["source"] == "model"].tolist()
    command("annotate job --train run")
    printed = capsys.readouterr().out
    assert "lower bound" in printed and "next.csv" not in printed and "--data.labels" not in printed
    assert [*Run.open("run").predict(rows[:20])["label"]] == [*map(topic, rows[:20])]


def test_a_later_call_needs_neither_the_encoder_nor_lightning(encoders):
    pd.DataFrame({"text": texts(200)}).to_csv("t.csv", index=False)
    start = "annotate job --sheet --data.source t.csv --data.classes [dog,cat] --model.encoder"
    command(start, encoders["bert"])
    filled().to_csv("job/todo.csv", index=False)
    shutil.copytree("job", "twin")
    Path("twin/encoder.pt").write_text("damaged")
    command("annotate twin --sheet")

    line = [sys.executable, "-X", "importtime", "-m", "ssl_lightning", "annotate", "job", "--sheet"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"lightning", "torchmetrics", "transformers", "sklearn", "scipy.stats"}
    assert Path("job/todo.csv").read_text() == Path("twin/todo.csv").read_text()
    shutil.rmtree("cache")
    assert annotate("job").status() == annotate("twin").status()


def test_report_writes_a_jobs_report_or_names_it(encoders):
    annotate("job", class_folders("photos", labeled=0, pool=2), encoder=str(encoders["vit"]))
    command("report job")
    assert "Go on labeling" in Path("job/report.html").read_text()
    annotate("in_memory", points(9)[0]).report()
    with pytest.raises(UsageError, match=r"latest report is in_memory.report\.html"):
        command("report in_memory")
    with pytest.raises(UsageError, match="Name it alone"):
        command("report job in_memory")


def test_class_folders_link_or_copy_under_safe_names(encoders):
    photos = class_folders("photos", labeled=0, pool=4)
    before = {path: path.read_bytes() for path in photos.rglob("*.png")}
    job = annotate("job", photos, encoder=str(encoders["vit"]))
    with pytest.raises(UsageError, match="still learning"):
        command("annotate job --class_folders out")
    job.run(lambda question: "../cat" if "cat" in question.id else "CON")

    command("annotate job --class_folders links --label_studio tasks.json")
    command("annotate job --class_folders copies --copy")
    for name in ("links", "copies"):
        files = sorted(Path(name).glob("*/*"))
        assert {(file.parent.name, file.name[:3]) for file in files} == {
            ("_cat", "cat"),
            ("CON_", "dog"),
        }
        assert [file.is_symlink() for file in files] == [name == "links"] * 8
        assert all(file.read_bytes() == before[photos / "unlabeled" / file.name] for file in files)
    assert {path: path.read_bytes() for path in photos.rglob("*.png")} == before
    task = json.loads(Path("tasks.json").read_text())[0]
    assert task["data"]["image"] == "/data/local-files/?d=unlabeled/cat000.png"
    for folder, message in (("links", "left as it is"), ("photos/out", "lies inside")):
        with pytest.raises(UsageError, match=message):
            command("annotate job --class_folders", folder)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("job --sheet", "Pass --data.source"),
        ("job --sheet --source photos", "Did you mean --data.source"),
        ("photos/job --sheet --data.source photos", "lies inside"),
        ("photos --sheet --data.source photos", "the data's own folder"),
        ("job --sheet --data.source photos --copy", "Add --class_folders"),
    ],
)
def test_wrong_commands_name_their_cure(line, message):
    class_folders("photos", labeled=0, pool=1)
    with pytest.raises(UsageError, match=message):
        command(f"annotate {line}")


def test_a_dash_for_an_underscore_is_not_passed_on_to_the_data(capsys):
    with pytest.raises(SystemExit):
        command("annotate job --max-error 0.1")
    assert "Did you mean --max_error?" in capsys.readouterr().err
