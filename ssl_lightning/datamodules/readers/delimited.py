"""CSV and TSV files, whatever their separator and their quoting."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

from ssl_lightning.datamodules.readers.grids import Grid, Table, find_header, non_empty, table_from
from ssl_lightning.datamodules.readers.limits import RaisedLimit
from ssl_lightning.datamodules.readers.text_files import read_text
from ssl_lightning.errors import UsageError

MAX_CELL_CHARACTERS = 2**31 - 1  # csv's default stops at 128 KiB; this fits a C long on Windows
SAMPLED_CHARACTERS = 200_000
SAMPLED_ROWS = 1000
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?(?=\n)')  # Excel's way to name the separator
_long_cells = RaisedLimit(lambda: csv.field_size_limit(MAX_CELL_CHARACTERS), csv.field_size_limit)


def load_delimited(path: Path, expected: set[str], quotes_first: bool = False) -> Table:
    """Read a delimited file with the separator that fits it best.

    Args:
        path: The file.
        expected: The keys of the names that its columns may have.
        quotes_first: In a TSV, take quotes as quoting wherever that parses.
    """
    text = read_text(path)
    is_tsv = path.name.lower().endswith((".tsv", ".tsv.gz"))
    candidates = "\t,;|" if is_tsv else ",;\t|"
    if hint := _SEPARATOR_HINT.match(text):
        candidates = hint[1]
        text = text[hint.end() :]
    with _long_cells:
        separator, header = _best_separator(text, candidates, expected)
        if separator == "\t" and '"' in text and not quotes_first:
            plain = _split_at_tabs(text)
            if _quotes_are_text(plain, expected):
                return table_from(path, plain, expected, separator)
        is_padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
        grid = _parse(path, text, separator, is_padded)
    return table_from(path, grid, expected, separator)


def _best_separator(text: str, candidates: str, expected: set[str]) -> tuple[str, list[str]]:
    """The separator, and the header under it.

    The best gives the most expected names; then the most columns; then the most rows that wide.
    """
    fits = {}
    headers = {}
    for separator in candidates:
        reader = csv.reader(io.StringIO(text[:SAMPLED_CHARACTERS]), delimiter=separator)
        grid = non_empty(islice(reader, SAMPLED_ROWS))
        position, matches = find_header(grid, expected)
        header = grid[position][1] if grid else []
        num_whole_rows = sum(len(cells) == len(header) for _, cells in grid)
        fits[separator] = (matches, len(header), num_whole_rows)
        headers[separator] = header
    best = max(candidates, key=fits.__getitem__)
    return best, headers[best]


def _parse(path: Path, text: str, separator: str, is_padded: bool) -> Grid:
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_padded, strict=True)
    records: list[list[str]] = []
    try:
        records.extend(reader)
    except csv.Error as error:
        if separator == "\t":
            return _split_at_tabs(text)
        raise UsageError(
            f"{path}: row {len(records) + 1} has a misplaced or unclosed quote ({error}). "
            'Write a quote inside a quoted cell as "", or save the file again from a spreadsheet.'
        ) from error
    return non_empty(records)


def _split_at_tabs(text: str) -> Grid:
    return non_empty(line.split("\t") for line in text.split("\n"))


def _quotes_are_text(lines: Grid, expected: set[str]) -> bool:
    """Whether a TSV has no quoting: each line is a whole row, and some quote is out of place."""
    start = find_header(lines, expected).position
    rows = [cells for _, cells in lines[start:]]
    width = len(rows[0])
    if width < 2 or any(len(cells) != width for cells in rows):
        return False
    return any('"' in cell and not _QUOTED.fullmatch(cell) for cells in rows for cell in cells)
