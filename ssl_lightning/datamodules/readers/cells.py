"""Table files as cells of text: CSV, TSV, xlsx, JSON, JSON Lines and Parquet."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ssl_lightning.datamodules.readers.delimited import load_delimited
from ssl_lightning.datamodules.readers.grids import Table
from ssl_lightning.datamodules.readers.json_records import load_json
from ssl_lightning.datamodules.readers.labels import name_key
from ssl_lightning.datamodules.readers.parquet import load_parquet
from ssl_lightning.datamodules.readers.workbooks import load_workbook
from ssl_lightning.errors import UsageError

Loader = Callable[[Path, set[str]], Table]
# In order of preference, for a folder that holds its splits in several formats.
LOADERS: dict[str, Loader] = {
    ".parquet": load_parquet,
    **dict.fromkeys((".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz"), load_json),
    **dict.fromkeys((".csv", ".tsv", ".csv.gz", ".tsv.gz"), load_delimited),
    **dict.fromkeys((".xlsx", ".xlsm"), load_workbook),
    **dict.fromkeys((".json", ".json.gz"), load_json),
}


def table_suffix(name: str) -> str:
    """The ending of a file's name that says which kind of table it is; empty for other files."""
    return next((suffix for suffix in LOADERS if name.lower().endswith(suffix)), "")


def load_table(
    path: Path, expected_names: Iterable[str], loaders: Mapping[str, Loader] = LOADERS
) -> Table:
    """Read a table in any of the formats.

    Args:
        path: The file.
        expected_names: Names that its columns may have. They tell the header from a title above.
        loaders: What reads each kind of file.
    """
    if not path.is_file():
        raise UsageError(f"{path}: no such file. Check the path.")
    suffix = ".csv" if path.suffix.lower() in ("", ".txt") else table_suffix(path.name)
    if not suffix:
        raise UsageError(
            f"{path}: cannot read this format. "
            "Save it as .csv, .tsv, .xlsx, .json, .jsonl or .parquet"
        )
    expected = {name_key(name) for name in expected_names}
    return loaders[suffix](path, expected)
