"""The CSV files that commands hand to the user."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.readers.spreadsheet import write_csv
from ssl_lightning.files import deliver


def result_table(listing: Listing, rows: np.ndarray, columns: Mapping[str, Any]) -> pd.DataFrame:
    """``id``, then ``columns``, then the source table's own columns, renamed where they clash."""
    table = pd.DataFrame({"id": np.array(listing.ids, object)[rows], **columns})
    if listing.columns is None:
        return table
    own = listing.columns.iloc[rows].reset_index(drop=True)
    ours, names = set(table.columns), []
    for name in own.columns:
        if name.strip().lower() in ours:
            while name.strip().lower() in ours or name in own.columns or name in names:
                name = f"source_{name}"
        names.append(name)
    return pd.concat([table, own.set_axis(names, axis="columns")], axis="columns")


def save_table(path: Path, table: pd.DataFrame, for_editing: bool = False) -> None:
    # Excel garbles accents unless the file starts with a byte-order mark, which trips up scripts.
    needs_mark = for_editing and not table.map(str.isascii).all(axis=None)
    flags = {name: np.where(table[name], "true", "false") for name in table.select_dtypes(bool)}
    write_csv(path, table.assign(**flags), "utf-8-sig" if needs_mark else "utf-8", deliver)
