"""``ssl-lightning report``."""

import logging
from pathlib import Path

import ssl_lightning
from ssl_lightning.errors import UsageError
from ssl_lightning.labeling.job_files import REPORT, is_job
from ssl_lightning.runs.report import write_report

log = logging.getLogger(__name__)


def report(runs: list[str], output: str | None = None) -> None:
    """Write the report of runs, or of one annotation job."""
    jobs = [folder for folder in runs if is_job(folder)]
    if not jobs:
        write_report(runs, output)
    elif len(runs) > 1:
        raise UsageError(f"{jobs[0]} is an annotation job, not a run to compare. Name it alone.")
    else:
        _report_job(jobs[0], output)


def _report_job(folder: str, output: str | None) -> None:
    try:
        job = ssl_lightning.annotate(folder)
    except UsageError as error:  # as for data that only a program holds
        latest = Path(folder).expanduser() / REPORT
        advice = f"\nThe job's latest report is {latest}." if latest.exists() else ""
        raise UsageError(f"{error}{advice}") from error
    log.info("Wrote %s.", job.report(output))
