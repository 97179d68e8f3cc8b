"""The audit: a uniform sample of the pool, which the user labels."""

from pathlib import Path

import numpy as np
import pandas as pd

from ssl_lightning.cli.tables import save_table
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.datamodules.readers.spreadsheet import unescape
from ssl_lightning.datamodules.readers.tables import read_table
from ssl_lightning.errors import UsageError
from ssl_lightning.files import file_digest
from ssl_lightning.run_folder import RunFolder, read_json, write_json

CELL_CHARACTERS = 30_000  # spreadsheets cut a cell at 32,767


def labeling_sheet(listing: Listing, rows: np.ndarray) -> pd.DataFrame:
    """Rows to label, without the model's guess, which would sway the labeler."""
    sheet = pd.DataFrame({"id": [listing.ids[row] for row in rows], "label": ""})
    if len(rows) and isinstance(listing.inputs[rows[0]], str):
        sheet["text" if listing.modality == "text" else "path"] = [
            listing.inputs[row][:CELL_CHARACTERS] for row in rows
        ]
    return sheet


class Audit:
    """The sample is the start of one shuffle of the pool, which the checkpoint's digest seeds."""

    def __init__(self, run: RunFolder, listing: Listing, pool: np.ndarray) -> None:
        self.listing, self.pool = listing, pool
        self.path, self._record = run.path / "audit.csv", run.path / "audit.json"
        checkpoint = file_digest(run.checkpoint())
        self.code = f"a{checkpoint.hex()[:8]}"  # the letter keeps it from being read as a number
        self._shuffle = np.random.default_rng([*checkpoint]).permutation(len(pool))

    def sample(self, size: int) -> np.ndarray:
        """Positions in the pool."""
        return self._shuffle[:size]

    def issued_size(self) -> int | None:
        return read_json(self._record).get(self.code) if self._record.exists() else None

    def write(self, size: int) -> None:
        sheet = labeling_sheet(self.listing, self.pool[self.sample(size)])
        save_table(self.path, sheet.assign(key=[f"{self.code}-{place}" for place in range(size)]), for_editing=True)
        write_json(self._record, {self.code: size})

    def read(self, path: str | Path) -> list[str]:
        """The user's labels, in the order of :meth:`sample`."""
        table, size = read_table(path, ["id", "label"]), self.issued_size()
        foreign = f"{path} is not this run's audit. Fill in the audit.csv that `ssl-lightning label` writes for it."
        if size is None:
            raise UsageError(foreign)
        ids = [self.listing.ids[row] for row in self.pool[self.sample(size)]]
        by_id = {row_id: place for place, row_id in enumerate(ids)}
        by_key = {f"{self.code}-{place}": place for place in range(size)}
        keys = next((table[name] for name in table.columns if name.strip().lower() == "key"), [""] * len(table))
        labels: dict[int, str] = {}
        for row_id, label, key in zip(table["id"], table["label"], keys, strict=True):
            # The key still finds a row whose id a spreadsheet has turned from 007 into 7, or into a date.
            place = by_key.get(key.strip()) if key.strip() else by_id.get(unescape(row_id))
            if place is None or by_id.get(unescape(row_id), place) != place:
                raise UsageError(f"{foreign} Its row {row_id!r} was not drawn.")
            if place in labels:
                raise UsageError(f"{path} has the row {row_id!r} twice. Keep one.")
            labels[place] = unescape(label).strip()
        if blank := [row_id for place, row_id in enumerate(ids) if not labels.get(place)]:
            raise UsageError(
                f"{path}: {len(blank):,} of the {size:,} audit rows are blank or missing ({name_some(blank)}). "
                "Leaving out hard rows would void the guarantee, so label them all; write 'other' where no class fits."
            )
        return [labels[place] for place in range(size)]
