"""All rows, and the order in which their runs are wanted."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ssl_lightning.errors import UsageError, option
from ssl_lightning.runs.reproduce.more_methods import MORE_METHODS_ROWS
from ssl_lightning.runs.reproduce.ours import OUR_ROWS
from ssl_lightning.runs.reproduce.published import PUBLISHED_ROWS
from ssl_lightning.runs.reproduce.row import Job, Row

ROWS = [*PUBLISHED_ROWS, *OUR_ROWS, *MORE_METHODS_ROWS]
# Patterns for "row, seed N". A job's place is that of the first one that it matches.
MOST_WANTED = (
    r"cifar10 (FixMatch|FreeMatch), seed 0",
    r"cifar10_fast 2250 FreeMatch, seed 0",
    r"cifar10 screen .*",
    r"cifar10_fast .*, seed 0",
    r"cifar10 (FixMatch|FreeMatch), seed .*",
    r"cifar10_fast .*",
    r"cifar100 (FixMatch|FreeMatch), seed .*",
    r"(cifar10_quick|rcf_mnist) .*",
    r".*, seed 0",
    r".*",
)


def choose_rows(pattern: str, own_methods: Sequence[str]) -> list[Row]:
    """The rows whose names match ``pattern``.

    Args:
        pattern: A regular expression.
        own_methods: Class paths. Each gets a row in every published setting.
    """
    first_rows: dict[tuple[str, str], Row] = {}
    for row in PUBLISHED_ROWS:
        first_rows.setdefault((row.recipe, row.setting), row)
    own = [
        replace(row, method=path, options=(f"--model={path}",), published=None)
        for path in own_methods
        for row in first_rows.values()
    ]
    try:
        rows = [row for row in [*ROWS, *own] if re.search(pattern, row.name)]
    except re.error as error:
        raise UsageError(f"{option('only')} is not a regular expression: {error}.") from error
    if not rows:
        raise UsageError(
            f"No row matches {pattern!r}. `ssl-lightning reproduce --table` lists them. "
            r"In a regular expression, a plus sign is written \+."
        )
    return rows


def jobs_of(rows: Sequence[Row], seeds: int, overrides: tuple[str, ...]) -> list[Job]:
    """A job for each row and each of the first ``seeds`` seeds that it allows."""
    jobs = []
    for row in rows:
        num_seeds = min(seeds, row.max_seeds) if row.max_seeds else seeds
        jobs += [Job(row, seed, overrides) for seed in range(num_seeds)]
    return jobs


def most_wanted_first(jobs: Sequence[Job]) -> list[Job]:
    """The jobs in the order of ``MOST_WANTED``, and then of their seeds."""
    return sorted(jobs, key=lambda job: (_priority(job), job.seed))


def _priority(job: Job) -> int:
    name = f"{job.row.name}, seed {job.seed}"
    return next(index for index, pattern in enumerate(MOST_WANTED) if re.fullmatch(pattern, name))
