"""The audit: a uniform sample of the pool, which the user labels.

A *row* is an index into the data's listing, a *position* is an index into the pool, and a *place*
is an index into the sample.
"""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from ssl_lightning.datamodules.readers.classes import check_same_coding
from ssl_lightning.datamodules.readers.label_cells import is_mark, read_label
from ssl_lightning.datamodules.readers.labels import label_key
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.datamodules.readers.sheets import (
    Entry,
    RowFinder,
    content_column,
    content_of,
    read_sheet,
)
from ssl_lightning.errors import UsageError, command, option
from ssl_lightning.labeling.sheet import find_slips, labeling_sheet, name_slips
from ssl_lightning.runs.tables import save_sheet
from ssl_lightning.runtime import migrations
from ssl_lightning.runtime.files import file_digest
from ssl_lightning.runtime.run_folder import RunFolder, read_json, write_json
from ssl_lightning.selection.certificate import coin_of

_FRAME_NAME = "The audit"  # in messages, for one that is no file
_MAX_SHOWN_MARKS = 5


@dataclass
class Draw:
    """One shuffle of a pool, as audit.json keeps it.

    Attributes:
        seed: In hex: the digest of the run's checkpoint at the time.
        data: The fingerprint of the run's data.
        sizes: Of the sheets that were handed out from its start; the newest is last.
    """

    seed: str
    data: str
    sizes: list[int]

    @property
    def code(self) -> str:
        """What the keys of its sheets start with. The letter keeps that from being a number."""
        return f"a{self.seed[:8]}"


class Filled(NamedTuple):
    """The labeled rows of an audit, in the order of its sheet.

    Attributes:
        name: What messages call the sheet.
        positions: ``(N,)``, in the pool.
        labels: Each spelled as the run's class, if it is one.
        in_sample: ``(N,)`` false past the end of an audit that was made smaller. Such rows certify
            nothing.
        coin: Breaks the ties of its tests.
    """

    name: str
    positions: np.ndarray
    labels: list[str]
    in_sample: np.ndarray
    coin: float


class _Sample(NamedTuple):
    code: str
    sizes: list[int]  # of its sheets
    positions: np.ndarray  # of the longest


class Audit:
    """A run's audit. The sample is the start of one shuffle of the pool.

    A resumed run keeps its shuffle. Its training reads nothing of the audit, so the sample is as
    random for the later model as it was for the earlier one.

    Args:
        run: Keeps the draw and the sheet.
        listing: Of the run's data.
        pool: The rows to label.
        fingerprint: Of the run's data.
    """

    def __init__(
        self, run: RunFolder, listing: Listing, pool: np.ndarray, fingerprint: str
    ) -> None:
        self.listing = listing
        self.pool = pool
        self._run = run
        saved = read_json(run.audit_record) if run.audit_record.exists() else {}
        self._record = migrations.upgrade_audit_record(saved)
        if self._record.get("draw", {}).get("data") == fingerprint:
            self._draw = Draw(**self._record["draw"])
        else:
            self._draw = Draw(file_digest(run.checkpoint()).hex(), fingerprint, [])
            if size := self._record["unseeded"].get(self._draw.code):
                self._draw.sizes = [size]
        generator = np.random.default_rng([*bytes.fromhex(self._draw.seed)])
        self._shuffle = generator.permutation(len(pool))

    @property
    def longest_sample(self) -> np.ndarray:
        """The positions in the pool that any sheet has asked for, as drawn."""
        return self._shuffle[: max(self._draw.sizes, default=0)]

    @property
    def issued_sizes(self) -> list[int]:
        """Of every sheet that someone may be filling in; the newest is last."""
        return self._draw.sizes

    def sheet(self, positions: np.ndarray) -> pd.DataFrame:
        """The :func:`labeling_sheet` of these positions in the pool."""
        return labeling_sheet(self.listing, self.pool[positions])

    def blank_sheet(self, size: int) -> pd.DataFrame:
        """The audit of this size, with the key of each place."""
        keys = [f"{self._draw.code}-{place}" for place in range(size)]
        return self.sheet(self._shuffle[:size]).assign(key=keys)

    def issue(self, size: int) -> None:
        """Write audit.csv, and remember that a sheet of this size is out."""
        save_sheet(self._run.audit, self.blank_sheet(size))
        self._draw.sizes = [other for other in self._draw.sizes if other != size] + [size]
        write_json(self._run.audit_record, self._record | {"draw": asdict(self._draw)})

    def read(
        self,
        sheet: str | os.PathLike[str] | pd.DataFrame,
        classes: list[str],
        missing: Iterable[str] = (),
    ) -> Filled:
        """Check that ``sheet`` is this run's audit and is whole, and return its labels.

        Args:
            sheet: A file or a data frame.
            classes: The run's.
            missing: The marks that mean unlabeled in the run's data.
        """
        if isinstance(sheet, pd.DataFrame):
            name, entries = _FRAME_NAME, _entries_of_frame(sheet, self.listing)
        else:
            name, entries = os.fspath(sheet), read_sheet(os.fspath(sheet), self.listing)
        sample = self._sample_of(entries)
        if not sample.sizes:
            raise UsageError(_not_this_audit(name))
        drawn = self.listing.take(self.pool[sample.positions])
        cells = _cells_by_place(name, entries, drawn, sample.code)
        labels = _labels(name, cells, classes, {label_key(mark) for mark in missing})
        size = min(size for size in sample.sizes if size > max(labels, default=0))
        if any(place not in labels for place in range(size)):
            size = min(size, sample.sizes[-1])  # the user may have asked for a smaller audit since
        _refuse_blanks(name, drawn.ids[:size], cells, labels)
        places = np.array([*labels])
        coin = coin_of(sample.positions[:size])
        return Filled(name, sample.positions[places], [*labels.values()], places < size, coin)

    def _sample_of(self, entries: list[Entry]) -> _Sample:
        """The sample that a filled sheet belongs to; without sizes if there is none."""
        code = entries[0].key.partition("-")[0] if entries else ""
        size = self._record["unseeded"].get(code)
        if code == self._draw.code or size is None:
            return _Sample(self._draw.code, self._draw.sizes, self.longest_sample)
        # Without the draw's seed, only the sheet itself still says which rows were drawn.
        finder = RowFinder(self.listing.take(self.pool))
        found = {entry.key: finder.with_id(entry.id) for entry in entries}
        positions = [found.get(f"{code}-{place}") for place in range(size)]
        if len({*positions} - {None}) != size:
            return _Sample(code, [], np.empty(0, int))
        return _Sample(code, [size], np.array(positions, int))


def _entries_of_frame(frame: pd.DataFrame, listing: Listing) -> list[Entry]:
    """By way of a file, so that a frame and a file are read by the same rules."""
    if frame.index.name == "id" and "id" not in frame.columns:
        frame = frame.reset_index()
    texts = frame.astype(object).where(frame.notna(), "").map(str).rename(columns=str)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "audit.csv"
        save_sheet(path, texts)
        try:
            return read_sheet(path, listing)
        except UsageError as error:
            raise UsageError(str(error).replace(str(path), _FRAME_NAME)) from None


def _not_this_audit(name: str) -> str:
    return (
        f"{name} is not this run's audit. Fill in the audit.csv that {command('label')} writes for "
        f"it. To train on the labels in this file instead, give it to `fit` as "
        f"{option('data.labels')}."
    )


def _cells_by_place(name: str, entries: list[Entry], drawn: Listing, code: str) -> dict[int, str]:
    """The label cell of each entry, by its place in the sample ``drawn``."""
    finder = RowFinder(drawn)
    place_of_key = {f"{code}-{place}": place for place in range(len(drawn))}
    cells: dict[int, str] = {}
    for entry in entries:
        # The key still finds a row whose id a spreadsheet has turned into a date.
        by_id = finder.with_id(entry.id)
        place = place_of_key.get(entry.key.lower()) if entry.key else by_id
        if place is None or (
            by_id not in (None, place) and label_key(drawn.ids[place]) != label_key(entry.id)
        ):
            raise UsageError(f"{_not_this_audit(name)} Its row {entry.id!r} was not drawn.")
        if place in cells:
            raise UsageError(f"{name} has the row {entry.id!r} twice. Keep one.")
        if entry.content and entry.content != content_of(drawn, place):
            _refuse_another_rows_content(name, entry, place, finder)
        cells[place] = entry.label
    return cells


def _refuse_another_rows_content(name: str, entry: Entry, place: int, finder: RowFinder) -> None:
    places = finder.with_content(entry.content)
    if places and place not in places:
        raise UsageError(
            f"{name}: the row {entry.id!r} shows the {content_column(finder.listing)} of the row "
            f"{finder.listing.ids[places[0]]!r}, so some columns were shifted or sorted without "
            "the others. Put each id and key back beside its label."
        )


def _refuse_blanks(
    name: str, ids: list[str], cells: dict[int, str], labels: dict[int, str]
) -> None:
    blank = [row_id for place, row_id in enumerate(ids) if place not in labels]
    if not blank:
        return
    marks = {repr(cell) for place, cell in cells.items() if place not in labels and cell.strip()}
    faults = " or ".join(["blank", "missing", *sorted(marks)[:_MAX_SHOWN_MARKS]])
    raise UsageError(
        f"{name}: {len(blank):,} of the {len(ids):,} audit rows are {faults} "
        f"({name_some(blank)}). Leaving out hard rows would void the guarantee, so label them all; "
        "write 'other' where no class fits."
    )


def _labels(
    name: str, cells: dict[int, str], classes: list[str], missing: set[str]
) -> dict[int, str]:
    """The filled cells, each class spelled as in the run. A mark such as ``?`` fills nothing."""
    by_key = {label_key(one): one for one in classes}
    by_spelling = {one.strip(): one for one in classes}  # first: classes may share a key
    meanings: dict[str, str] = {}
    for cell in sorted({*cells.values()}):
        label = read_label(cell, name, missing)
        if known := by_spelling.get(cell.strip()) or by_key.get(label_key(label or "")):
            meanings[cell] = known
        elif label is not None and not is_mark(label):
            meanings[cell] = label.strip()
    check_same_coding({*meanings.values()}, classes, name)
    if slips := find_slips(meanings.values(), classes):
        raise UsageError(
            f"{name}: these labels are no class of the run, but are close to one: "
            f"{name_slips(slips)}. Correct them, or write 'other' where no class fits."
        )
    return {place: meanings[cell] for place, cell in cells.items() if cell in meanings}
