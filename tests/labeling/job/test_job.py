import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jobs import answer_until, points, texts, topic

from ssl_lightning import UsageError, annotate
from ssl_lightning.labeling.job.learner import HeadLearner
from ssl_lightning.labeling.job.source import match_rows

FEATURES, TRUTH = points(400)


def person(question):
    return TRUTH[int(question.id)]


def job_at(state, count=300, **options):
    return answer_until(annotate("job", FEATURES[:count], **options), state, person)


def saved_status():
    return json.loads(Path("job/status.json").read_text())


def test_a_job_ends_with_a_table_of_every_row():
    asked = []
    table = annotate("job", FEATURES).run(lambda each: asked.append(each.id) or person(each))

    saved = pd.read_csv("job/labels.csv", dtype={"id": str})
    assert [*saved.columns] == ["id", "label", "source", "confidence"]
    assert saved["id"].tolist() == [*map(str, range(400))]
    assert saved["label"].tolist() == table["label"].tolist() == TRUTH.tolist()
    assert sorted(saved["id"][saved["source"] == "human"]) == sorted(asked)
    assert (saved_status()["state"], saved_status()["human_labels"]) == ("done", len(asked))
    assert len(asked) < 130


def test_the_labels_of_the_source_count_and_spare_the_first_rounds():
    job = annotate("job", FEATURES, targets=[*TRUTH[:60], *[None] * 340])
    assert (job.status().state, job.status().human_labels) == ("auditing", 60)
    assert min(int(question.id) for question in job.next_rows(None)) >= 60


def test_an_audit_shows_no_guess_in_any_way():
    job = job_at("auditing")
    questions = job.next_rows(200)
    assert all(question.is_audit and not question.guesses for question in questions)
    assert job.grid(9) == job.second_looks() == []
    job.confirm({questions[0].row: "ant"})
    assert job.question(questions[0].row).label is None


def test_a_grid_holds_rows_of_one_guess():
    rng = np.random.default_rng(0)
    job = annotate("job", FEATURES + 3 * rng.normal(size=FEATURES.shape))
    job.answer({question.row: person(question) for question in job.next_rows(None)})
    grid = job.grid(6)
    assert len(grid) > 1 and len({question.guesses[0].label for question in grid}) == 1
    job.confirm({question.row: question.guesses[0].label for question in grid})
    assert job.status().human_labels == 30 + len(grid)


def test_answers_can_be_corrected_and_taken_back_in_any_order():
    job = annotate("job", FEATURES)
    first, second = (question.row for question in job.next_rows(2))
    slip = job.answer({first: "antt"})
    job.answer({second: "Bee"})
    job.answer({second: "other"})
    job.skip(second)  # as from a stale tab
    assert (job.classes, job.question(second).label) == (["antt", "other"], "other")

    assert job.undo(slip) == [first] and job.undo(slip) == []
    assert job.undo() == job.undo() == [second]
    job.answer({first: " bee "})
    assert annotate("job", FEATURES).classes == ["Bee"]


def test_an_undo_reopens_a_finished_job_and_its_audit_goes_on():
    job = job_at("done")
    audited = job.findings().certificate[0].audited
    rows = job.undo()
    assert saved_status()["state"] == "auditing" and not Path("job/labels.csv").exists()
    job.answer({row: person(job.question(row)) for row in rows})
    assert saved_status()["state"] == "done" and job.findings().certificate[0].audited == audited


def test_an_edited_table_is_kept():
    job_at("done")
    Path("job/labels.csv").write_text("my notes")
    annotate("job", FEATURES[:300])
    assert Path("job/earlier/labels-1.csv").read_text() == "my notes"
    assert len(pd.read_csv("job/labels.csv")) == 300


def test_a_wrong_label_is_offered_for_a_second_look_once():
    labels = [*TRUTH[:90], *[None] * 210]
    labels[7] = "bee" if TRUTH[7] == "ant" else "ant"
    job = job_at("done", targets=labels)
    (suspect,) = job.second_looks()
    assert (suspect.id, suspect.label, suspect.guesses[0].label) == ("7", labels[7], TRUTH[7])
    job.answer({suspect.row: suspect.label})
    assert job.second_looks() == []


def test_added_rows_of_a_new_class_are_not_certified_by_the_old_audit():
    job_at("done")
    features = np.concatenate([FEATURES[:300], FEATURES[300:] * 0.2 + 9 * np.eye(8, dtype="f")[7]])
    truth = np.array([*TRUTH[:300], *["moth"] * 100])
    job = annotate("job", features)
    assert job.status().state != "done" and not Path("job/labels.csv").exists()
    table = job.run(lambda question: truth[int(question.id)])
    assert (table["label"] != truth).mean() <= 0.05


def test_deleted_rows_reopen_a_job_only_if_the_rest_could_break_the_bound():
    (group,) = job_at("done", max_error=0.1).findings().certificate
    by_model = np.flatnonzero(pd.read_csv("job/labels.csv")["source"] == "model")
    # The deleted rows may be right ones, so the others must be able to hold every error.
    to_spare = 300 - 10 * group.bound
    for count, is_done in ((to_spare, True), (to_spare + 1, False)):
        job = annotate("job", np.delete(FEATURES[:300], by_model[:count], axis=0))
        assert (job.status().state == "done") == is_done
    assert annotate("job", FEATURES[:300]).status().rows == 300


def test_a_stricter_promise_reopens_the_job_and_is_remembered():
    job_at("done")
    assert annotate("job", FEATURES[:300], max_error=0.02).status().state != "done"
    assert annotate("job", FEATURES[:300], each_class=True).status().max_error == 0.02
    job = job_at("done")
    assert sorted(group.name for group in job.findings().certificate) == ["ant", "bee", "fly"]


def test_a_pool_of_one_class_is_certified_too():
    table = annotate("job", FEATURES).run(lambda question: "fine")
    assert set(table["label"]) == {"fine"} and (table["source"] == "model").sum() > 150


def test_a_person_who_skips_everything_is_told_so():
    with pytest.raises(UsageError, match="skipped"):
        annotate("job", FEATURES[:5]).run(lambda question: None)


def test_a_kill_in_the_middle_of_a_line_loses_no_earlier_answer():
    job = annotate("job", FEATURES)
    job.answer({3: "ant"})
    with Path("job/journal.jsonl").open("a") as journal:
        journal.write('{"answers": [{"id": "4", "ro')
    annotate("job", FEATURES).answer({5: "bee"})
    assert [job.question(row).label for row in (3, 4, 5)] == ["ant", None, "bee"]


def test_a_lost_round_keeps_the_labels_and_the_count_of_audits(caplog):
    labeled = job_at("auditing").status().human_labels
    next(Path("job").glob("round-*.npz")).write_bytes(b"damaged")
    assert job_at("auditing").status().human_labels == labeled
    assert json.loads(Path("job/journal.jsonl").read_text().splitlines()[-1])["audits"] == 2
    assert "is lost" in caplog.text


def test_threads_of_two_openings_lose_no_answer():
    jobs = [annotate("job", FEATURES, background=True), annotate("job", FEATURES)]
    with ThreadPoolExecutor(4) as threads:
        [*threads.map(lambda row: jobs[row % 2].answer({row: TRUTH[row]}), range(60))]
    jobs[0].close()
    assert jobs[0].table()["label"][:60].tolist() == TRUTH[:60].tolist()
    assert jobs[1].status().human_labels == saved_status()["human_labels"] == 60


def test_rows_keep_coming_during_a_refit_and_its_failure_reaches_the_caller(monkeypatch):
    may_end = threading.Event()

    def failing_fit(self, answers):
        may_end.wait(30)
        raise MemoryError

    with annotate("job", FEATURES, background=True) as job:
        job.close()
        with monkeypatch.context() as patch:
            patch.setattr(HeadLearner, "fit", failing_fit)
            job.answer({question.row: person(question) for question in job.next_rows(None)})
            assert job.status().is_refitting and len(job.next_rows(5)) == 5
            may_end.set()
            job.close()
        with pytest.raises(MemoryError):
            job.next_rows()
        job.next_rows()
    assert job.status().round == 2


def test_labels_stay_with_their_texts_when_the_source_is_edited_and_moved(encoders, caplog):
    rows = texts(40)
    pd.DataFrame({"text": rows}).to_csv("old.csv", index=False)
    job = annotate("job", "old.csv", encoder=str(encoders["bert"]))
    job.answer({row: topic(rows[row]) for row in range(10)})

    edited = ["purr", *rows[:0:-1]]
    pd.DataFrame({"text": edited}).to_csv("new.csv", index=False)
    Path("old.csv").unlink()
    table = annotate("job", "new.csv").table()
    assert table["label"][table["source"] == "human"].to_dict() == {
        place: topic(text) for place, text in enumerate(edited) if text in rows[:10]
    }
    assert "1 labeled rows were changed or removed" in caplog.text
    assert job.status().rows == 40 and job.question(1).id == str(edited.index(rows[1]))
    shutil.move("job", "moved")
    assert annotate("moved").status().human_labels == 9


@given(st.lists(st.sampled_from("abcd"), max_size=8), st.lists(st.sampled_from("abcd"), max_size=8))
def test_rows_are_matched_one_to_one_by_content(before, after):
    known, listed = ([(str(i), each) for i, each in enumerate(rows)] for rows in (before, after))
    places, new = match_rows(known, listed)
    assert sorted([*places[places >= 0], *new]) == [*range(len(after))]
    assert all(after[place] == before[row] for row, place in enumerate(places) if place >= 0)
    assert len(new) == sum(max(after.count(each) - before.count(each), 0) for each in "abcd")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 5}, "between 0 and 1"),
        ({"confidence": 1}, "between 0 and 1"),
        ({"task": "regression"}, "classes, not values"),
        ({"clases": ["a", "b"]}, "Did you mean `classes`"),
        ({"data": None}, "needs data"),
    ],
)
def test_a_wrong_start_is_refused_and_leaves_nothing(options, message):
    with pytest.raises(UsageError, match=message):
        annotate("job", **{"data": FEATURES} | options)
    assert not Path("job").exists()


def test_wrong_calls_are_refused():
    job = annotate("job", FEATURES[:50])
    calls = {
        "no row 50": lambda: job.answer({0: "ant", 50: "ant"}),
        "no row -1": lambda: job.content(-1),
        "a class name": lambda: job.answer({0: " "}),
        "labels are a list": lambda: job.answer(["ant"]),
        "labels are a str": lambda: job.confirm("ant"),
        "still learning": job.fit,
        "data in memory": lambda: annotate("job"),
        "none of this job's rows": lambda: annotate("job", FEATURES[50:]),
        "is a file": lambda: annotate("job/status.json", FEATURES),
    }
    for message, call in calls.items():
        with pytest.raises(UsageError, match=message):
            call()
    assert job.status().human_labels == 0


def test_a_finished_job_in_memory_trains_a_model():
    run = job_at("done").fit(verbose=False)
    assert run.summary["is_lower_bound"]  # its rows were picked for being doubtful
    assert [*run.predict(FEATURES[300:])["label"]] == TRUTH[300:].tolist()
