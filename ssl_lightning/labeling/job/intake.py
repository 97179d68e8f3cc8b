"""Taking in labels that were given elsewhere: in a spreadsheet, or in Label Studio."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ssl_lightning.core.batch import NO_LABEL
from ssl_lightning.datamodules.readers.classes import check_same_coding
from ssl_lightning.datamodules.readers.label_cells import read_labels
from ssl_lightning.datamodules.readers.labels import label_key, merge_labels
from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.datamodules.readers.rules import Rules
from ssl_lightning.datamodules.readers.sheet_ids import refuse_unclear_numbering
from ssl_lightning.datamodules.readers.sheets import Entry, RowFinder, content_column, content_of
from ssl_lightning.errors import UsageError, counted, switch
from ssl_lightning.labeling.agreement import gross_disagreement
from ssl_lightning.labeling.job.history import History
from ssl_lightning.labeling.job.session import Session
from ssl_lightning.labeling.job.snapshot import Snapshot
from ssl_lightning.labeling.job.source import ABSENT
from ssl_lightning.labeling.job_files import SECOND_LOOK
from ssl_lightning.labeling.sheet import OTHER, find_slips, name_slips

log = logging.getLogger(__name__)

SKIP = "?"
MAX_TRAILING_SKIPS = 3  # more blanks at the end of a sheet are work that is not done yet
FALSE_ALARM_RISK = 1e-4  # for one sheet; a job has up to thirty

Said = dict[int, str | None]  # in the order of the file; None for a skip


def take_in(
    session: Session,
    path: Path,
    entries: Sequence[Entry],
    is_trusted: bool,
    has_present_ids: bool = False,
) -> None:
    """Record what is new in a filled sheet and say what that was, or refuse all of it.

    Args:
        session: The job.
        path: The file, for messages.
        entries: Its rows.
        is_trusted: Take labels that look shifted or out of date.
        has_present_ids: Its ids are those of the source as it is, not those of the last sheet.
    """
    with session.now() as now:
        history = session.folder.history
        rows = _rows_of(now, {} if has_present_ids else history.sheet, path, entries)
        if not (is_trusted or has_present_ids):
            _refuse_unclear_numbering(now, history, path, rows, entries)
        cells = _cells(now, path, rows, entries)
        said = _read_cells(now, path, cells)
        # Any other file repeats a doubted label without the person having looked again.
        looked_again = set(now.suspects.tolist()) if path.stem == Path(SECOND_LOOK).stem else set()
        news = {row for row, label in said.items() if _is_news(now, row, label)}
        news |= {row for row in looked_again if said.get(row)}
        said = {row: label for row, label in said.items() if row in news}
        if not is_trusted:
            said = _without_replaced(now, history, path, said)
            _refuse_gross_disagreement(now, path, said)
        slips = _slips(now, said, history.doubted_names)
        held = [row for row, label in said.items() if label in slips]
        if held:
            session.folder.record({"doubted_names": [*map(label_key, slips)], "ask_again": held})
            said |= dict.fromkeys(held)
            log.warning(
                "%s: one row each has the new label %s. They are asked again: correct the label "
                "or, if it is a new class, write it once more.",
                path,
                name_slips(slips),
            )
        if said:
            session.record_answers(now, said)
    _tell_taken(now, path, {row: said[row] for row in said if row not in held})


def _tell_taken(before: Snapshot, path: Path, said: Said) -> None:
    labels = {row: label for row, label in said.items() if label}
    changed = [row for row, label in labels.items() if _changes_label(before, row, label)]
    counts = {
        "new label": sum(before.answers.is_open[row] for row in labels),
        "correction": len(changed),
        "skip": len(said) - len(labels),
    }
    counts["confirmation"] = len(said) - sum(counts.values())
    parts = [counted(count, kind) for kind, count in counts.items() if count]
    log.info("Took %s from %s.", ", ".join(parts) or "nothing new", path)
    if changed:
        log.info("Corrected the ids %s.", name_some([*map(before.rows.id_of, changed)]))
    known = {*map(label_key, before.classes), OTHER}
    new = Counter(label for label in labels.values() if label_key(label) not in known)
    if new:
        names = [f"{name!r} ({count:,})" for name, count in new.most_common()]
        log.info("New classes, with their rows: %s.", name_some(names))


def _rows_of(
    now: Snapshot, issued: Mapping[str, int], path: Path, entries: Sequence[Entry]
) -> list[int]:
    """Each entry's row: the one that went out under its id, even if the source has changed."""
    listing = now.rows.listing
    finder = RowFinder(listing)
    row_at = now.rows.rows_by_place()
    issued_rows = set(issued.values())
    rows, unknown = [], []
    for entry in entries:
        row = issued.get(entry.id, issued.get(label_key(entry.id)))
        place = ABSENT if row is None else now.rows.places[row]
        shown = []
        if entry.content and (place == ABSENT or entry.content != content_of(listing, place)):
            shown = [row_at.get(other) for other in finder.with_content(entry.content)]
        if row is not None and row not in shown and issued_rows.intersection(shown):
            raise UsageError(
                f"{path}: the id {entry.id!r} stands beside the {content_column(listing)} of "
                "another row, so some columns were shifted or sorted without the others. Put "
                "each id back beside its label."
            )
        if row is None or (shown and row not in shown):
            found = finder.find(entry)
            row = None if found is None else row_at.get(found)
        if row is None and entry.label.strip():
            unknown.append(repr(entry.id))
        rows.append(ABSENT if row is None else row)
    if unknown:
        raise UsageError(
            f"{path}: the job has no row with the id {name_some(unknown)}. If the labels have "
            "slipped past the last row, move them back; otherwise correct or delete those rows."
        )
    return rows


def _refuse_unclear_numbering(
    now: Snapshot, history: History, path: Path, rows: list[int], entries: Sequence[Entry]
) -> None:
    """An id that the job has not handed out may have been counted from 1."""
    was_asked = now.answers.is_labeled & ~now.rows.has_source_label
    was_asked[[*history.sheet.values(), *now.waiting]] = True
    unasked = [
        entry
        for row, entry in zip(rows, entries, strict=True)
        if entry.label.strip() and row != ABSENT and not was_asked[row]
    ]
    refuse_unclear_numbering(now.rows.listing, path, [*entries], unasked, switch("trust_sheet"))


def _cells(now: Snapshot, path: Path, rows: list[int], entries: Sequence[Entry]) -> dict[int, str]:
    """Each row's cell, without a model's guesses or the blanks that end a half-filled sheet."""
    cells: dict[int, str] = {}
    gone = []
    for row, entry in zip(rows, entries, strict=True):
        label = entry.label.strip()
        if row == ABSENT or entry.is_guess:
            continue
        if not now.answers.is_present[row]:
            gone += [entry.id] if label else []
        elif label and cells.get(row) and label_key(cells[row]) != label_key(label):
            raise UsageError(
                f"{path}: the id {entry.id!r} is both {cells[row]!r} and {label!r}. Keep one."
            )
        else:
            cells[row] = cells.get(row) or label
    if gone:
        log.warning("%s: %s changed in the source since, or left it.", path, name_some(gone))
    filled = np.flatnonzero([bool(cell) for cell in cells.values()])
    if not len(filled):
        return {}
    if len(cells) - 1 - filled[-1] <= MAX_TRAILING_SKIPS:
        return cells
    return dict([*cells.items()][: filled[-1] + 1])


def _read_cells(now: Snapshot, path: Path, cells: dict[int, str]) -> Said:
    skips = {cell for cell in cells.values() if set(cell) == {SKIP}}.difference(now.classes)
    texts = [None if cell in skips else cell for cell in cells.values()]
    rules = Rules(now.rows.data.missing)
    columns, _ = read_labels({str(path): texts}, rules, now.classes, sparse=True)
    labels, _ = merge_labels(columns[str(path)])
    check_same_coding({label for label in labels if label}, now.classes, path)
    return dict(zip(cells, labels, strict=True))


def _is_news(now: Snapshot, row: int, label: str | None) -> bool:
    """A label counts if the row has none or another, and a skip only while the row is asked."""
    if label is None:
        return row in now.waiting
    return now.answers.is_open[row] or _changes_label(now, row, label)


def _changes_label(now: Snapshot, row: int, label: str) -> bool:
    present = now.answers.labels[row]
    return present != NO_LABEL and label_key(now.answers.classes[present]) != label_key(label)


def _without_replaced(now: Snapshot, history: History, path: Path, said: Said) -> Said:
    """An old sheet, or an export that repeats earlier rounds, must not undo corrections."""
    stale = {row for row, label in said.items() if label and history.was_replaced(row, label)}
    if stale:
        log.warning(
            "%s: left out the label of the id %s, which has been corrected since it was first "
            "given. To go back to it, hand it in with %s.",
            path,
            name_some([repr(now.rows.id_of(row)) for row in sorted(stale)]),
            switch("trust_sheet"),
        )
    return {row: label for row, label in said.items() if row not in stale}


def _refuse_gross_disagreement(now: Snapshot, path: Path, said: Said) -> None:
    guesses = now.round.guesses
    if guesses is None:
        return
    is_fresh = now.answers.is_open[: len(guesses.best)]
    rows = [row for row, label in said.items() if label and row < len(is_fresh) and is_fresh[row]]
    if not rows:
        return
    taught = np.setdiff1d(guesses.trained_on, NO_LABEL).tolist()
    class_ids = {label_key(now.answers.classes[class_id]): class_id for class_id in taught}
    true = np.array([class_ids.get(label_key(said[row] or ""), NO_LABEL) for row in rows])
    accuracy = float(guesses.probs[rows, 0].mean()) if now.is_auditing else None
    if fault := gross_disagreement(true, guesses.best[rows], accuracy, FALSE_ALARM_RISK):
        raise UsageError(
            f"{path}: {fault}. Nothing was taken in. Correct the labels or, if they are right, "
            f"pass {switch('trust_sheet')}."
        )


def _slips(now: Snapshot, said: Said, doubted_before: set[str]) -> dict[str, str]:
    """New labels of one row that are close to a class, each with that class."""
    counts = Counter(label for label in said.values() if label)
    settled = [*now.classes, *(label for label, count in counts.items() if count > 1)]
    return find_slips((name for name in counts if label_key(name) not in doubted_before), settled)
