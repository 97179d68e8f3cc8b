"""Reading which rows of a benchmark keep their labels."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ssl_lightning.datamodules.readers.cells import load_table
from ssl_lightning.datamodules.readers.labels import name_key
from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.errors import UsageError, option, require

LabeledIds = list[int | str] | str | Path | None


def as_path_or_list(given: object) -> Path | list[int | str] | None:
    """The argument ``labeled_ids``. Ids may also come in an array, a tensor or a set."""
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if hasattr(given, "tolist"):
        given = given.tolist()
    require(isinstance(given, Iterable), "labeled_ids", given, "a file, or a list of ids")
    assert isinstance(given, Iterable)
    items = sorted(given, key=str) if isinstance(given, set | frozenset) else given
    values = [item.tolist() if hasattr(item, "tolist") else item for item in items]
    return [value if type(value) is int else str(value) for value in values]


def read_labeled_rows(source: Path | list[int | str], ids: Sequence[str]) -> np.ndarray:
    """The sorted rows that a list or a file names.

    Args:
        source: The ids; or a file with a list of them, or a table with the column ``id``. If it
            has the column ``split`` too, as a run's splits.csv does, only the lines that say
            "labeled" count. A run folder stands for that file.
        ids: Of every row of the listing.
    """
    if isinstance(source, Path):
        path = source / "splits.csv" if source.is_dir() else source
        origin = str(path)
        given = _named_ids(path)
    else:
        origin = option("data.labeled_ids")
        given = [str(name) for name in source]
    row_of = {name: row for row, name in enumerate(ids)}
    named = [name if name in row_of else _as_integer(name) for name in given]
    if unknown := [name for name in named if name not in row_of]:
        raise UsageError(
            f"{origin} names {len(unknown):,} ids that the data lacks: {name_some(unknown)}. "
            f"Its ids look like {ids[0]!r}; a run's splits.csv lists them."
        )
    if not named:
        raise UsageError(
            f"{origin} names no labeled row. List the ids, in a file one on each line."
        )
    return np.unique([row_of[name] for name in named])


def _as_integer(name: str) -> str:
    """``7`` for ``7.0``, or for ``7.000e+00`` as ``numpy.savetxt`` writes it."""
    try:
        number = float(name)
    except ValueError:
        return name
    return str(int(number)) if number.is_integer() else name


def _named_ids(path: Path) -> list[str]:
    frame = load_table(path, ("id", "split")).frame
    columns = {name_key(name): frame[name].str.strip() for name in frame.columns}
    if "id" in columns and "split" in columns:
        return [*columns["id"][columns["split"] == "labeled"]]
    if "id" in columns:
        return [*columns["id"]]
    if len(columns) == 1:  # a bare list, whose first line was taken for a header
        return [frame.columns[0], *frame.iloc[:, 0].str.strip()]
    raise UsageError(f"{path} has no column `id`. Add that heading, or keep only the ids.")
