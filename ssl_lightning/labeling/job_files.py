"""The names of the files in a job's folder. This imports no torch, so that ``report`` need not."""

from pathlib import Path

JOURNAL = "journal.jsonl"
STATUS = "status.json"
TABLE = "labels.csv"
SHEET = "todo.csv"
SECOND_LOOK = "second_look.csv"
REPORT = "report.html"
ENCODER = "encoder.pt"


def is_job(folder: str | Path) -> bool:
    """Whether a job was started in ``folder``."""
    return (Path(folder).expanduser() / JOURNAL).exists()
