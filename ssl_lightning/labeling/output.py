"""Where the table of ``label`` may go."""

import csv
import os
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from ssl_lightning.datamodules.listed_rows import ListedRows
from ssl_lightning.datamodules.readers.spreadsheet import unescape
from ssl_lightning.runs.tables import check_output
from ssl_lightning.runtime.files import file_digest, holds_users_work, receipt_of, write_text
from ssl_lightning.runtime.run_folder import RunFolder


def checked_output(
    output: str | os.PathLike[str], run: RunFolder, data: ListedRows, audit: object
) -> Path:
    """The output is none of the files that the run reads, or that a person fills in for it."""
    sources = [getattr(data, name, None) for name in ("source", "unlabeled")]
    inputs = [audit, *sources, *getattr(data, "label_files", []), run.audit, run.next_rows]
    paths = [os.fspath(one) for one in inputs if isinstance(one, str | os.PathLike)]
    return check_output(os.fspath(output), paths, certifies=audit is not None)


def restore_receipt(output: str | os.PathLike[str], guesses: Callable[[], pd.DataFrame]) -> None:
    """Let a CSV file that has lost its receipt be replaced, if it holds only the model's guesses.

    Args:
        output: The file.
        guesses: Gives the table of a call without an audit.
    """
    path = Path(output).expanduser()
    if path.suffix.lower() == ".csv" and holds_users_work(path) and _repeats(path, guesses):
        write_text(receipt_of(path), f"{file_digest(path).hex()}\n")


def _repeats(path: Path, guesses: Callable[[], pd.DataFrame]) -> bool:
    """Whether every cell is the same. Confidences may be other numbers: versions differ in them."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *lines = ([*map(unescape, line)] for line in csv.reader(file))
        found = pd.DataFrame(lines, columns=header)
        pd.to_numeric(found.pop("confidence"))
    except (OSError, ValueError, TypeError, KeyError, csv.Error):
        return False
    expected = guesses().drop(columns="confidence").assign(accepted="false")
    return [*found] == [*expected] and found.values.tolist() == expected.values.tolist()
