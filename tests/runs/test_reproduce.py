import json
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import official
import pytest
from kit import WarmPopen, command, read_csv, summary

from benchmarks import tables
from ssl_lightning import UsageError
from ssl_lightning.cli.parsing import build
from ssl_lightning.runs.reproduce import queue, results, runner
from ssl_lightning.runs.reproduce.more_methods import MORE_METHODS_ROWS
from ssl_lightning.runs.reproduce.ours import OUR_ROWS
from ssl_lightning.runs.reproduce.published import PUBLISHED_ROWS
from ssl_lightning.runs.reproduce.queue import ROWS, jobs_of, most_wanted_first
from ssl_lightning.runs.reproduce.row import Job, Row

ONE_OF_EACH_KIND = {
    (row.method, row.recipe == "svhn"): row
    for row in PUBLISHED_ROWS
    if "max_error 0.1" in row.method or "," not in row.method
}
SMALL = (
    "--data.source data --data.num_labeled 4 --data.unlabeled_batch=2 --data.labeled_batch=2 "
    "--model.encoder=wrn-10-1"
)


@pytest.fixture
def warm_processes(monkeypatch):
    stand_in = SimpleNamespace(Popen=WarmPopen, TimeoutExpired=subprocess.TimeoutExpired)
    monkeypatch.setattr(runner, "subprocess", stand_in)


@pytest.mark.parametrize(
    "row", [*ONE_OF_EACH_KIND.values(), *OUR_ROWS, *MORE_METHODS_ROWS], ids=lambda row: row.name
)
def test_a_rows_command_builds_what_it_names(row):
    cli = build("fit", Job(row, 0).arguments)
    assert row in OUR_ROWS or row.method.startswith(type(cli.model).__name__)
    built = {kind.__name__ for callback in cli.trainer.callbacks for kind in type(callback).__mro__}
    assert all((name in built) == (name in row.method) for name in ("PabLO", "SemiReward"))


def test_the_baselines_come_first_and_every_job_has_a_name_of_its_own():
    jobs = most_wanted_first(jobs_of(ROWS, 3, ()))
    assert [(job.row.name, job.seed) for job in jobs[:2]] == [
        ("cifar10 FixMatch", 0),
        ("cifar10 FreeMatch", 0),
    ]
    assert len({job.stem for job in jobs}) == len(jobs)


def test_a_job_index_runs_one_seed_of_a_users_method_and_only_once():
    official.cifar10_hub(Path("data"))
    line = (
        r"reproduce --only=^cifar10\s(FixMatch|.*FlexMatch)$ --method=ssl_lightning.FlexMatch "
        "--seeds=2 --root=grid"
    )
    line += f" {SMALL} --trainer.max_steps=2 --trainer.val_check_interval=1"
    command(line, "--index=3", "--output=table.csv", "--commit=abc")
    (run,) = Path("grid").glob("*seed?")
    assert (summary(run)["method"], summary(run)["seed"]) == ("FlexMatch", 1)
    published, own = read_csv("table.csv")
    assert (published["published"], published["mean"], published["seeds"]) == (
        "",
        "",
        "0",
    )  # shortened runs only
    assert float(own["mean"]) == pytest.approx(100 * summary(run)["test_accuracy"], abs=0.006)
    assert (own["labels"], own["seeds"], own["commit"]) == ("4", "1", "abc")

    (path,) = Path("grid/results").iterdir()
    result = json.loads(path.read_text())
    assert [*result["val_curve"]] == ["1", "2"] and result["settings"]["trainer"]["max_steps"] == 2
    assert result["warnings"] == summary(run)["warnings"]
    assert str(Path.cwd()) not in path.read_text()

    written = path.stat().st_mtime_ns
    command(line, "--index=3")
    assert path.stat().st_mtime_ns == written


@pytest.mark.usefixtures("warm_processes")
def test_the_queue_stops_at_its_deadline_with_a_checkpoint_and_resumes(monkeypatch, capsys):
    official.cifar10_hub(Path("data"))
    clock = time.monotonic

    def late_once_both_train():
        return clock() + 10_000 * (len([*Path("grid").glob("*/splits.csv")]) == 2)

    line = (
        rf"reproduce --only=^cifar10\s(Fix|Free)Match$ --seeds=1 --jobs=2 --root=grid {SMALL} "
        "--trainer.max_steps=100"
    )
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", late_once_both_train)
        command(line, "--minutes=60")
    assert capsys.readouterr().out.count("Stopped") >= 1
    assert [*Path("grid").glob("*/last.ckpt")]
    command(line)
    assert "Resumed" in capsys.readouterr().out
    assert [json.loads(path.read_text())["steps"] for path in Path("grid/results").iterdir()] == [
        100,
        100,
    ]


def test_the_table_has_the_mean_and_the_sample_deviation_of_the_seeds(monkeypatch):
    monkeypatch.setattr(results, "SHIPPED", Path("shipped"))
    runs = {
        "shipped/a": (0, 10.0, []),
        "shipped/b": (1, 84.0, []),
        "runs/reproduce/results/a": (0, 90.0, []),
    }
    runs["runs/reproduce/results/short"] = (2, 5.0, ["--trainer.max_steps=2"])
    for name, (seed, score, overrides) in runs.items():
        result = dict(row="cifar10 FixMatch", seed=seed, test=score, overrides=overrides)
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(f"{name}.json").write_text(
            json.dumps(result | dict(labels=250, commit="abc", device="H100"))
        )
    command("reproduce --table --output table.csv")
    assert Path("table.csv").read_text().splitlines()[:2] == [
        "row,labels,published,mean,sd,seeds,commit,device",
        "cifar10 FixMatch,250,88.15,87.00,4.24,2,abc,H100",  # 90 and 84: sqrt(3^2 + 3^2)
    ]
    command("reproduce --table --seeds 1 --output first.csv")
    first = read_csv("first.csv")[0]
    assert (first["mean"], first["sd"], first["seeds"]) == ("90.00", "", "1")


def test_ablations_and_a_users_method_share_the_settings_of_the_papers_main_rows():
    rows = queue.choose_rows("^cifar10 (FixMatch|FreeMatch|my.Method)", ["my.Method"])
    assert rows[-1].method == "my.Method"
    assert all("--model.warmup=0" in Job(row, 0).arguments for row in rows)


def test_a_checkout_without_git_asks_for_the_commit(monkeypatch):
    Path(".git").mkdir()
    monkeypatch.setattr(results, "__file__", str(Path("a/b/c/results.py").absolute()))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match="--commit"):
        command("reproduce")


def test_the_manuals_tables_are_made_from_the_committed_results():
    texts = [page.read_text(encoding="utf-8") for page in tables.PAGES]
    assert any(map(tables.SLOT.search, texts))
    assert [*map(tables.filled_in, texts)] == texts, "Run python -m benchmarks.tables."


def test_every_shipped_result_is_a_whole_run_of_a_row():
    shipped = results.read_results([results.SHIPPED])
    assert len(shipped) == len([*results.SHIPPED.iterdir()]) > 0  # so none has overrides
    assert {name for name, _ in shipped} <= {row.name for row in ROWS}


@pytest.mark.usefixtures("warm_processes")
def test_a_run_on_a_sample_of_the_data_does_not_count_as_its_row(monkeypatch, capsys):
    official.cifar10_hub(Path("data"))
    tiny = ("--data.num_labeled=4", "--data.unlabeled_batch=2", "--trainer.max_steps=1")
    monkeypatch.setattr(queue, "ROWS", [Row("cifar10_quick", "", "tiny", tiny)])
    with pytest.raises(SystemExit, match="1 failed"):
        command("reproduce --seeds=1 --data.source=data")
    assert "40 pool rows, and the whole set 50,000" in capsys.readouterr().out
    assert not Path("runs/reproduce/results").exists()


@pytest.mark.usefixtures("warm_processes")
def test_a_failed_job_is_named_with_its_cause(capsys):
    with pytest.raises(SystemExit, match="1 failed"):
        command(r"reproduce --only=^cifar10\sFixMatch$ --seeds=1 --again --data.source=nowhere")
    assert (
        "Failed cifar10 FixMatch, seed 0: Error: Found no copy of CIFAR10"
        in capsys.readouterr().out
    )


def test_a_killed_job_is_named_with_its_signal(monkeypatch, capsys):
    killed = SimpleNamespace(poll=lambda: -9, returncode=-9)
    monkeypatch.setattr(runner, "subprocess", SimpleNamespace(Popen=lambda *_, **__: killed))
    with pytest.raises(SystemExit, match="1 failed"):
        command(r"reproduce --only=^cifar10\sFixMatch$ --seeds=1")
    assert "seed 0: Killed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--only=nothing", "No row matches"),
        ("--only=(", "regular expression"),
        ("--jobs=0", "--jobs"),
        ("--hours=9", "no option --hours"),
        ("--index=9999", "--index"),
        ("--table --output=table.xlsx", ".csv"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_runs(options, advice):
    with pytest.raises(UsageError, match=advice):
        command(f"reproduce {options}")
    assert not Path("runs").exists()
