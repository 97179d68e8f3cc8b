"""Which of a folder's tables hold its splits."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ssl_lightning.datamodules.readers.cells import LOADERS, table_suffix
from ssl_lightning.datamodules.readers.folder_labels import PART_NAMES, POOL_NAMES, is_derived
from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.errors import UsageError

_SPLIT_NAMES = [*PART_NAMES, *POOL_NAMES]  # in the order in which they are read
_SPLIT_NAMES.insert(_SPLIT_NAMES.index("test"), "dev")
# Hub repositories keep their shards at the top or in data/.
_SPLIT_TABLE = re.compile(rf"(?:data/)?({'|'.join(_SPLIT_NAMES)})(?![a-z])([^/]*)", re.I)
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?$|(?<![v\d])\d+$")


class SplitTable(NamedTuple):
    """A table that is named after a split, such as ``data/train-00001-of-00004.parquet``."""

    name: str  # relative to the folder
    split: str  # the word that the name starts with
    rest: str  # what lies between that and the suffix
    suffix: str

    @property
    def part(self) -> str | None:
        """``"train"``, ``"val"`` or ``"test"``; None for a table of the pool."""
        return "val" if self.split == "dev" else PART_NAMES.get(self.split)


def find_split_tables(names: list[str]) -> list[SplitTable]:
    """The tables among ``names`` that are called after a split, in the order of reading."""
    tables = []
    for name in names:
        match = _SPLIT_TABLE.fullmatch(name)
        if not match or not (suffix := table_suffix(name)):
            continue
        split = match[1].lower()
        tables.append(SplitTable(name, split, match[2].lower().removesuffix(suffix), suffix))
    return sorted(tables, key=lambda table: (_SPLIT_NAMES.index(table.split), table.name))


def preferred_formats(tables: list[SplitTable]) -> list[SplitTable]:
    """A split that is there in several formats is read once, in the preferred one."""
    suffixes: dict[str, str] = {}
    for table in sorted(tables, key=lambda table: list(LOADERS).index(table.suffix)):
        suffixes.setdefault(table.split, table.suffix)
    return [table for table in tables if table.suffix == suffixes[table.split]]


def refuse_rivals(folder: Path, tables: list[SplitTable]) -> None:
    """A split is one table, or numbered shards. A copy or a model's output would add labels."""
    if derived := [table.name for table in tables if is_derived(table.rest)]:
        raise UsageError(
            f"{folder}: {name_some(derived)} is named like a split, but also like a copy or a "
            "model's output. Move it out of the folder or, if it holds the real labels, give it a "
            "plain name such as train.csv or test.csv."
        )
    by_part = defaultdict(list)
    for table in tables:
        if table.part is not None:
            by_part[table.part].append(table)
    for part, rivals in by_part.items():
        stems = {(table.split, _SHARD_NUMBER.sub("", table.rest).strip("-_. ")) for table in rivals}
        read = preferred_formats(rivals)
        are_shards = all(_SHARD_NUMBER.search(table.rest) for table in read)
        if len(stems) > 1 or (len(read) > 1 and not are_shards):
            names = name_some([table.name for table in rivals])
            raise UsageError(
                f"{folder}: each of {names} could be the {part} table. Keep one in the folder or, "
                f"if they are parts of one table, name them {part}-1, {part}-2 and so on."
            )
