import logging
from pathlib import Path

import pandas as pd
import pytest
from jobs import filled, points, texts

from ssl_lightning import UsageError, annotate

TODO = Path("job/todo.csv")
FEATURES, TRUTH = points(200)


@pytest.fixture(autouse=True)
def _notes(caplog):
    caplog.set_level(logging.INFO, "ssl_lightning")


@pytest.fixture
def job(encoders):
    pd.DataFrame({"text": texts(60)}).to_csv("texts.csv", index=False)
    job = annotate("job", "texts.csv", encoder=str(encoders["bert"]))
    job.exchange_sheets()
    return job


@pytest.fixture
def finished():
    job = annotate("job", FEATURES, max_error=0.2)
    while job.status().state != "done":
        sheet = pd.read_csv(job.exchange_sheets())
        job.answer(dict(zip(sheet["id"], TRUTH[sheet["id"]], strict=True)))
    return job


def given_labels(job):
    return job.table().query("source == 'human'")["label"].to_dict()


def test_a_csv_export_of_label_studio_is_read_by_the_jobs_ids_not_the_tasks_numbers():
    job = annotate("job", FEATURES)
    export = {"annotation_id": [1, 2], "id": [1, 2], "label": ["ant", "bee"], "row_id": [70, 30]}
    pd.DataFrame(export).to_csv("export.csv", index=False)
    job.read_answers("export.csv")
    assert given_labels(job) == {70: "ant", 30: "bee"}


def test_an_old_sheet_undoes_no_correction_unless_trusted(caplog):
    job = annotate("job", FEATURES)
    Path("old.csv").write_text("id,label\n5,ant\n6,bee\n")
    job.read_answers("old.csv")
    job.answer({5: "bee"})
    job.read_answers("old.csv")
    assert given_labels(job) == {5: "bee", 6: "bee"} and "the id '5'" in caplog.text
    job.read_answers("old.csv", trust_sheet=True)
    assert given_labels(job) == {5: "ant", 6: "bee"} and "Took 1 correction from" in caplog.text


def test_skips_and_new_classes_are_named(job, caplog):
    labels = ["cat", "", "??", "dog", "?", "dog"]
    filled()[:6].assign(label=labels).to_csv(TODO, index=False)
    job.exchange_sheets()
    assert "Took 3 new labels, 3 skips from" in caplog.text
    assert "'dog' (2), 'cat' (1)" in caplog.text and job.classes == ["cat", "dog"]


def test_only_a_sheet_that_was_never_saved_is_called_unfilled(job, caplog):
    filled()[:5].to_excel("job/todo.xlsx", index=False)
    job.exchange_sheets()
    assert "not filled in" not in caplog.text
    job.exchange_sheets()
    assert "todo.csv is not filled in" in caplog.text


@pytest.mark.parametrize("saving", [{}, {"sep": ";", "decimal": ","}])
def test_corrections_in_the_finished_table_can_be_handed_in(finished, caplog, saving):
    before = given_labels(finished)
    table = pd.read_csv("job/labels.csv")
    rows = table.drop_duplicates("source")["id"].tolist()  # a person's row, and the model's
    table.loc[rows, "label"] = "moth"
    table[::-1].to_csv("job/labels.csv", index=False, **saving)

    job = annotate("job", FEATURES)
    assert "give it to `read_answers`" in caplog.text
    job.read_answers("job/earlier/labels-1.csv")
    assert given_labels(job) == before | dict.fromkeys(rows, "moth")


def test_a_finished_table_is_read_by_the_ids_that_it_was_written_with(finished):
    pd.read_csv("job/labels.csv").to_csv("before.csv", index=False)
    job = annotate("job", FEATURES[::-1].copy())
    labels = given_labels(job)
    with pytest.raises(UsageError, match="not this job's present table"):
        job.read_answers("before.csv")
    job.read_answers("job/labels.csv")
    assert given_labels(job) == labels


def test_a_job_without_classes_or_whose_data_has_moved_names_the_cure(job):
    with pytest.raises(UsageError, match=r"knows none yet.*classes"):
        job.write_label_studio("tasks.json")
    Path("texts.csv").rename("moved.csv")
    with pytest.raises(UsageError, match=r"no longer at .*texts\.csv.*new place"):
        annotate("job")
    annotate("job", "moved.csv", classes=["cat", "dog"]).write_label_studio("tasks.json")
    assert '<Choice value="dog" />' in Path("tasks.xml").read_text()


def test_only_the_sheet_of_second_looks_settles_a_doubted_label():
    slip = "bee" if TRUTH[0] == "ant" else "ant"
    job = annotate("job", FEATURES, targets=[slip, *TRUTH[1:80], *[None] * 120])
    job.run(lambda question: TRUTH[question.row])
    job.read_answers("job/labels.csv")
    assert [question.row for question in job.second_looks()] == [0]
    job.exchange_sheets()
    job.read_answers("job/second_look.csv")
    assert not job.second_looks()


def test_row_numbers_that_the_job_never_handed_out_must_show_how_they_count(job):
    asked = pd.read_csv(TODO)["id"]
    others = sorted(set(range(1, 60)) - set(asked))[:3]
    pd.DataFrame({"id": others, "label": "cat"}).to_csv("mine.csv", index=False)
    with pytest.raises(UsageError, match=r"from 0 or from 1.*trust_sheet"):
        job.read_answers("mine.csv")
    assert not given_labels(job)
    job.read_answers("mine.csv", trust_sheet=True)
    assert [*given_labels(job)] == others

    pd.DataFrame({"id": asked[asked > 0][:2], "label": "dog"}).to_csv("ours.csv", index=False)
    job.read_answers("ours.csv")
    assert len(given_labels(job)) == 5
