"""CSV files that are safe to open in a spreadsheet."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import pandas as pd

from ssl_lightning.datamodules.readers.labels import PLAIN_NUMBER
from ssl_lightning.runtime.files import atomic

# Text that has apostrophes before such a start gets one more, which keeps escaping reversible.
_FORMULA_START = re.compile(r"'*([\t\r]|\s*[=+\-@])")


def _needs_apostrophe(cell: str) -> bool:
    return bool(_FORMULA_START.match(cell)) and not PLAIN_NUMBER.fullmatch(cell)


def escape(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _needs_apostrophe(cell) else cell


def _escape_column(column: pd.Series) -> pd.Series:
    cells = [
        escape(cell) if isinstance(cell, str) and not cell[:1].isalnum() else cell  # a shortcut
        for cell in column.tolist()
    ]
    return pd.Series(cells, column.index, dtype=object)


def unescape(cell: str) -> str:
    """The text that :func:`write_csv` was given for this cell."""
    return cell[1:] if cell.startswith("'") and _needs_apostrophe(cell[1:]) else cell


def write_csv(
    path: str | Path,
    frame: pd.DataFrame,
    encoding: str = "utf-8",
    publish: Callable[[Path], AbstractContextManager[Path]] = atomic,
    separator: str = ",",
) -> None:
    """Write ``frame`` without its index. The file appears whole or not at all.

    Args:
        path: The file.
        frame: Its cells and column names are escaped.
        encoding: ``"utf-8-sig"`` for a file that Excel is to open.
        publish: Gives the name to write to, and renames that; see ``runtime.files``.
        separator: Between cells.
    """
    safe = frame.astype(object).apply(_escape_column).rename(columns=escape)
    with publish(Path(path)) as partial:
        # With CRLF as the line end, cells that hold either character are quoted.
        safe.to_csv(
            partial,
            sep=separator,
            index=False,
            encoding=encoding,
            lineterminator="\r\n",
            errors="backslashreplace",
        )
