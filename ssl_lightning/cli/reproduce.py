"""``ssl-lightning reproduce``."""

import csv
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from ssl_lightning.errors import UsageError, require
from ssl_lightning.runs.reproduce import results as records
from ssl_lightning.runs.reproduce.queue import choose_rows, jobs_of, most_wanted_first
from ssl_lightning.runs.reproduce.runner import Runner
from ssl_lightning.runtime.files import deliver

DEFAULT_SEEDS = 3
LOCAL_OPTIONS = (
    "--data.source",
    "--data.num_workers",
    "--trainer.accelerator",
    "--checkpoint_seconds",
)
FIT_PREFIXES = ("--data", "--model", "--trainer", "--checkpoint_seconds")


def reproduce(
    fit_options: Sequence[str] = (),
    only: str = "",
    seeds: int | None = None,
    jobs: int = 1,
    minutes: float = math.inf,
    method: Sequence[str] = (),
    index: int | None = None,
    again: bool = False,
    table: bool = False,
    output: str | None = None,
    root: str = "runs/reproduce",
    results: str | None = None,
    commit: str | None = None,
) -> None:
    """Run the most wanted jobs that have no result, and print the table; see ``--help``."""
    for name, value in {"--seeds": seeds, "--jobs": jobs, "--minutes": minutes}.items():
        require(value is None or value > 0, name, value, "above 0")
    require(output is None or output.lower().endswith(".csv"), "--output", output, "a .csv file")
    local_options, overrides = _sort_options(fit_options)
    own_results = Path(results or Path(root) / "results").expanduser()
    folders = [own_results] if again else [records.SHIPPED, own_results]
    rows = choose_rows(only, method)
    every_job = jobs_of(rows, seeds or DEFAULT_SEEDS, overrides)
    queue = every_job
    if index is not None:
        require(0 <= index < len(queue), "--index", index, f"from 0 to {len(queue) - 1}")
        queue = [queue[index]]

    failures = 0
    if not table:
        done = records.read_results(folders, overrides)
        waiting = most_wanted_first([job for job in queue if (job.row.name, job.seed) not in done])
        if not waiting:
            print(
                "These jobs all have a result. --again ignores those that ship; "
                "a new --root ignores your own."
            )
        runner = Runner(
            Path(root).expanduser(),
            own_results,
            jobs,
            local_options,
            commit or records.current_commit(),
        )
        failures = runner.run(waiting, 60 * minutes)

    done = records.read_results(folders, overrides)
    counted = [run for run in done.values() if seeds is None or run["seed"] < seeds]
    lines = records.table(rows, counted)
    if overrides:  # a variant must not pass for a reproduction
        lines = [line | {"published": ""} for line in lines]
    if output:
        _write_csv(Path(output).expanduser(), lines)
    elif shown := [line for line in lines if table or line["mean"]]:
        print(records.as_markdown(shown))
    left = sum((job.row.name, job.seed) not in done for job in every_job)
    changed = f", with {' '.join(overrides)}" if overrides else ""
    print(f"{len(every_job)} jobs, one for each row and seed{changed}; {left} have no result yet.")
    if failures:
        sys.exit(f"{failures} failed just now.")


def _sort_options(words: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """As ``--name=value``: the options that say where a run happens, and those that change it."""
    options: list[str] = []
    for word in words:
        if options and "=" not in options[-1] and not word.startswith("--"):
            options[-1] += f"={word}"
        elif word.startswith(FIT_PREFIXES):
            options.append(word)
        else:
            raise UsageError(
                f"reproduce has no option {word}. Besides those in "
                "`ssl-lightning reproduce --help`, "
                "it passes --data, --model and --trainer options on to every fit."
            )
    local = tuple(option for option in options if option.partition("=")[0] in LOCAL_OPTIONS)
    return local, tuple(option for option in options if option not in local)


def _write_csv(path: Path, lines: Sequence[dict[str, str]]) -> None:
    with deliver(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, records.COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(lines)
    print(f"Wrote {path}.")
