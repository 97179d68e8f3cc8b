"""The small JSON file that each finished run leaves, and the table of those files."""

import csv
import statistics
import subprocess
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from ssl_lightning.errors import UsageError, option
from ssl_lightning.runs.reproduce.row import Job, Row
from ssl_lightning.runtime.run_folder import RunFolder, read_json

SHIPPED = Path(__file__).parent / "results"
FORMAT = 1
COLUMNS = ("row", "labels", "published", "mean", "sd", "seeds", "commit", "device")
LOCAL_SETTINGS = ("source", "default_root_dir")  # paths, which are nobody else's business

Result = dict[str, Any]


def current_commit() -> str:
    """The commit of the checkout that this code runs from or, if it is installed, its version."""
    checkout = Path(__file__).parents[3]
    if not (checkout / ".git").exists():
        return f"v{version('ssl-lightning')}"
    describe = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--exclude=*"]
    try:
        return subprocess.run(describe, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError) as error:  # as in many a container
        raise UsageError(
            f"git cannot tell the commit of {checkout}, which each result records. "
            f"Name it with {option('commit')}."
        ) from error


def result_of(
    job: Job, run: RunFolder, commit: str, jobs_at_once: int, wall_seconds: float | None
) -> Result:
    """What a finished run measured. Accuracies are in percent; errors in the target's units.

    Args:
        job: What was run.
        run: Its folder.
        commit: Of the code that ran.
        jobs_at_once: How many shared the device.
        wall_seconds: From start to end; None if the run was resumed.
    """
    summary = read_json(run.summary)
    is_regression = summary["task"] == "regression"
    metric = "mae" if is_regression else "accuracy"
    scale = 1 if is_regression else 100
    best = min if is_regression else max
    with run.metrics.open(encoding="utf-8") as file:
        validated = [line for line in csv.DictReader(file) if line.get(f"val_{metric}")]
    curve = {line["step"]: round(scale * float(line[f"val_{metric}"]), 2) for line in validated}
    labels_used = summary["labels_used"]
    return {
        "format": FORMAT,
        "row": job.row.name,
        "seed": job.seed,
        "overrides": [*job.overrides],
        "metric": metric,
        "test": round(scale * summary[f"test_{metric}"], 3),
        "val": best(curve.values(), default=None),
        "labels": sum(labels_used[split] for split in ("labeled", "cal", "th")),
        "splits": labels_used | {"pool": summary["unlabeled_rows"], "test": summary["test_rows"]},
        "steps": summary["steps"],
        "training_seconds": round(summary["seconds"], 1),
        "seconds_per_step": summary["seconds_per_step"] and round(summary["seconds_per_step"], 5),
        "wall_seconds": wall_seconds and round(wall_seconds, 1),
        "jobs_at_once": jobs_at_once,
        "commit": commit,
        "device": summary["device"],
        "torch": version("torch"),
        "warnings": summary["warnings"],
        "val_curve": curve,
        "settings": _given(yaml.safe_load(run.config.read_text(encoding="utf-8"))),
    }


def _given(settings: Any) -> Any:
    """Without paths, and without the list of the settings that were left to their defaults."""
    if isinstance(settings, list):
        return [*map(_given, settings)]
    if not isinstance(settings, dict):
        return settings
    return {
        key: _given(value)
        for key, value in settings.items()
        if value is not None and key not in (*LOCAL_SETTINGS, "defaulted")
    }


def read_results(
    folders: Sequence[Path], overrides: Sequence[str] = ()
) -> dict[tuple[str, int], Result]:
    """The results with these ``overrides``, by row and seed. A later folder's replace earlier."""
    found = {}
    paths = [path for folder in folders for path in sorted(folder.glob("*.json"))]
    for path in paths:
        try:
            result = read_json(path)
            if result["overrides"] == [*overrides]:
                found[result["row"], result["seed"]] = result
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(
                f"{path} is not the result of a run ({error!r}). Move it out of that folder."
            ) from error
    return found


def table(
    rows: Sequence[Row], results: Sequence[Result], score: str = "test"
) -> list[dict[str, str]]:
    """A line of ``COLUMNS`` for each row. One that was never run has 0 seeds and no figures."""
    lines = []
    for row in rows:
        runs = [result for result in results if result["row"] == row.name]
        scores = [run[score] for run in runs]
        lines.append(
            {
                "row": row.name,
                "labels": _distinct(runs, "labels"),
                "published": f"{row.published:.2f}" if row.published else "",
                "mean": f"{statistics.mean(scores):.2f}" if scores else "",
                "sd": f"{statistics.stdev(scores):.2f}" if len(scores) > 1 else "",
                "seeds": str(len(runs)),
                "commit": _distinct(runs, "commit"),
                "device": _distinct(runs, "device"),
            }
        )
    return lines


def _distinct(runs: Sequence[Result], key: str) -> str:
    return "; ".join(sorted({str(run[key]) for run in runs}))


def as_markdown(lines: Sequence[dict[str, str]]) -> str:
    """A Markdown table of these lines, with their keys as its header."""
    header = list(lines[0])
    rule = ["---"] * len(header)
    body = [list(line.values()) for line in lines]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *body])
