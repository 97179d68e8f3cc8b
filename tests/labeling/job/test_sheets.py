import json
from pathlib import Path

import pandas as pd
import pytest
from jobs import answer_until, filled, texts, topic

from ssl_lightning import UsageError, annotate

TODO = Path("job/todo.csv")
ROWS = texts(200)


@pytest.fixture
def job(encoders):
    pd.DataFrame({"text": ROWS}).to_csv("texts.csv", index=False)
    job = annotate("job", "texts.csv", encoder=str(encoders["bert"]))
    job.exchange_sheets()
    return job


def given_labels(job):
    table = job.table()
    return table["label"][table["source"] == "human"].to_dict()


def true_labels(sheet):
    return {int(row_id): topic(text) for row_id, text in sheet[["id", "text"]].to_numpy()}


SAVES = {
    "semicolons": lambda sheet: sheet.to_csv(TODO, sep=";", index=False, encoding="utf-8-sig"),
    "tabs": lambda sheet: sheet.to_csv("job/todo.tsv", sep="\t", index=False),
    "workbook": lambda sheet: sheet.to_excel("job/todo.xlsx", index=False),
    "sorted": lambda sheet: sheet.sort_values("label").to_csv(TODO),
    "float ids": lambda sheet: sheet.assign(id=sheet["id"] + ".0").to_csv(TODO, index=False),
    "no text": lambda sheet: sheet[["label", "id"]].to_csv(TODO, index=False),
}


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
def test_a_sheet_is_read_as_people_save_it(job, save):
    assert [*pd.read_csv(TODO).columns] == ["id", "label", "text"]
    sheet = filled()
    save(sheet)
    job.exchange_sheets()
    assert given_labels(job) == true_labels(sheet)
    assert set(filled()["id"]).isdisjoint(sheet["id"])
    assert len([*Path("job/earlier").iterdir()]) == 1


def test_an_untouched_sheet_stays_and_a_half_filled_one_comes_back_with_the_rest(job):
    sheet = filled()
    job.exchange_sheets()
    assert filled().equals(sheet)

    half = sheet.assign(label=sheet["label"].where(sheet.index < 12, ""))
    half.loc[[3, 5], "label"] = ["?", ""]
    half.to_csv(TODO, index=False)
    job.exchange_sheets()
    assert given_labels(job) == true_labels(sheet[:12].drop([3, 5]))
    assert filled()["id"].tolist() == sheet["id"][12:].tolist() and job.status().round == 1


def test_a_row_inserted_in_the_source_meanwhile_moves_no_label(job):
    sheet = filled()
    sheet[["id", "label"]].to_csv(TODO, index=False)
    pd.DataFrame({"text": ["purr", *ROWS]}).to_csv("texts.csv", index=False)
    job = annotate("job")
    job.exchange_sheets()
    assert given_labels(job) == {row + 1: label for row, label in true_labels(sheet).items()}


def test_a_probable_slip_is_asked_again_and_believed_the_second_time(job, caplog):
    sheet = filled()
    sheet.loc[4, "label"] = "dogs"
    sheet.to_csv(TODO, index=False)
    job.exchange_sheets()
    assert "'dogs' (did you mean 'dog'?)" in caplog.text and "dogs" not in job.classes

    again = filled()
    assert again["id"][0] == sheet["id"][4]
    again.loc[0, "label"] = "dogs"
    again.to_csv(TODO, index=False)
    job.exchange_sheets()
    assert "dogs" in job.classes


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda sheet: sheet.assign(id=sheet["id"].sort_values().to_numpy()), "shifted or sorted"),
        (lambda sheet: pd.concat([sheet, pd.DataFrame({"label": ["cat"]})]), "past the last row"),
        (lambda sheet: pd.concat([sheet, sheet[:1].assign(label="fox")]), "is both"),
        (lambda sheet: sheet.assign(label=["NA", *sheet["label"][1:]]), "missing"),
    ],
)
def test_a_spoiled_sheet_is_refused_whole_and_left_in_place(job, spoil, message):
    spoil(filled()).to_csv(TODO, index=False)
    saved = TODO.read_bytes()
    with pytest.raises(UsageError, match=message):
        job.exchange_sheets()
    assert TODO.read_bytes() == saved and not given_labels(job)


def test_shifted_labels_are_refused_unless_trusted(job, monkeypatch):
    monkeypatch.setattr("ssl_lightning.labeling.job.intake.FALSE_ALARM_RISK", 0.01)  # quicker
    answer_until(job, "auditing", lambda question: topic(job.content(question.row)))
    labeled = job.status().human_labels
    sheet = filled(job.exchange_sheets())
    sheet.assign(label=sheet["label"].shift(1, fill_value="cat")).to_csv(TODO, index=False)
    with pytest.raises(UsageError, match=r"1 row.s. too low.*trust_sheet=True"):
        job.exchange_sheets()
    assert job.status().human_labels == labeled
    job.exchange_sheets(trust_sheet=True)
    assert job.status().human_labels == labeled + len(sheet)


def test_a_doubted_label_can_be_changed_in_its_own_sheet(job):
    job.answer({row: topic(ROWS[row]) for row in range(1, 80)} | {0: topic(ROWS[0])})
    job.answer({80: "cat" if topic(ROWS[80]) == "dog" else "dog"})
    job.run(lambda question: topic(ROWS[question.row]))
    assert job.exchange_sheets() is None and not TODO.exists()
    sheet = pd.read_csv("job/second_look.csv")
    assert sheet["id"].tolist() == [80]
    sheet.assign(label=sheet["suggestion"]).to_csv("job/second_look.csv", index=False)
    job.exchange_sheets()
    assert pd.read_csv("job/labels.csv")["label"][80] == topic(ROWS[80])


def annotation(*choices, was_cancelled=False):
    part = {"from_name": "label", "to_name": "text", "type": "choices"}
    return {"result": [part | {"value": {"choices": choices}}], "was_cancelled": was_cancelled}


def test_label_studio_tasks_go_out_and_come_back(job):
    job.answer({0: "<cat> & co"})
    job.write_label_studio("tasks.json")
    assert '<Choice value="&lt;cat&gt; &amp; co" />' in Path("tasks.xml").read_text()
    tasks = json.loads(Path("tasks.json").read_text())
    rows = [int(task["data"]["row_id"]) for task in tasks]
    assert [task["data"]["text"] for task in tasks] == [ROWS[row] for row in rows]

    tasks[0]["annotations"] = [annotation("fox", was_cancelled=True), annotation("cat")]
    tasks[1]["annotations"] = [annotation("fox", was_cancelled=True)]
    tasks[2]["predictions"] = [annotation("fox")]
    foreign = {"id": 9, "data": {"text": ROWS[rows[3]]}, "annotations": [annotation("dog")]}
    Path("export.json").write_text(json.dumps([*tasks, foreign]))
    Path("short.json").write_text(json.dumps([tasks[4]["data"] | {"id": 1, "label": "dog"}]))
    job.read_answers("export.json")
    job.read_answers("short.json")
    assert given_labels(job) == {0: "<cat> & co", rows[0]: "cat", rows[3]: "dog", rows[4]: "dog"}
    assert [question.row for question in job.next_rows(2)] == [rows[2], rows[5]]


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ([annotation("cat"), annotation("dog")], "is both"),
        ([annotation("cat", "dog")], "one class"),
        (["cat"], "not as Label Studio exports it"),
    ],
)
def test_an_ambiguous_export_is_refused(job, annotations, message):
    task = {"data": {"row_id": "3", "text": ROWS[3]}, "annotations": annotations}
    Path("export.json").write_text(json.dumps([task]))
    with pytest.raises(UsageError, match=message):
        job.read_answers("export.json")


def test_the_tasks_of_a_finished_job_are_its_table(job):
    answer_until(job, "done", lambda question: topic(job.content(question.row)))
    job.write_label_studio("tasks.json")
    tasks = json.loads(Path("tasks.json").read_text())
    for task, row in zip(tasks, job.table().itertuples(), strict=True):
        (given,) = task["annotations" if row.source == "human" else "predictions"]
        assert given["result"][0]["value"]["choices"] == [row.label]


def test_the_tasks_of_an_audit_carry_no_prediction(job):
    answer_until(job, "auditing", lambda question: topic(job.content(question.row)))
    job.write_label_studio("tasks.json")
    assert {key for task in json.loads(Path("tasks.json").read_text()) for key in task} == {"data"}
