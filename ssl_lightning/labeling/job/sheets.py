"""A job through a spreadsheet: todo.csv goes out, and comes back filled in."""

import logging
from pathlib import Path

import numpy as np

from ssl_lightning.datamodules.readers.cells import table_suffix
from ssl_lightning.datamodules.readers.sheets import entries_of
from ssl_lightning.datamodules.readers.tables import read_table
from ssl_lightning.labeling.job import label_studio
from ssl_lightning.labeling.job.corrections import claim_corrections, is_finished_table
from ssl_lightning.labeling.job.intake import take_in
from ssl_lightning.labeling.job.session import Session
from ssl_lightning.labeling.job_files import SECOND_LOOK, SHEET
from ssl_lightning.labeling.sheet import labeling_sheet
from ssl_lightning.runs.tables import save_sheet
from ssl_lightning.runtime.files import holds_users_work

log = logging.getLogger(__name__)


def read_answers(session: Session, path: Path, is_trusted: bool) -> None:
    """Take in a table of ``id,label``, or an export of Label Studio."""
    listing = session.rows.listing
    entries = label_studio.read_export(path, listing)
    if entries is not None:
        take_in(session, path, entries, is_trusted)
        return
    table = label_studio.with_row_ids(read_table(path, ["id", "label"]))
    entries = entries_of(table, path, listing)
    is_finished = is_finished_table(table)
    with session.now() as now:
        if is_finished:
            entries = claim_corrections(now, path, table, entries, is_trusted)
        take_in(session, path, entries, is_trusted, has_present_ids=is_finished)


def read_filled_sheets(session: Session, is_trusted: bool) -> None:
    """Take in the job's own sheets, in any format that they were saved in, and file them away."""
    folder = session.folder
    with folder.locked():
        for name in (SHEET, SECOND_LOOK):
            versions = folder.path.glob(f"{Path(name).stem}.*")
            for path in sorted(versions, key=lambda path: path.lstat().st_mtime):
                if table_suffix(path.name) and holds_users_work(path):
                    read_answers(session, path, is_trusted)
                    folder.set_aside(path)
        _tell_if_unfilled(session)


def _tell_if_unfilled(session: Session) -> None:
    """Say so if todo.csv is as it went out, and none of its rows was answered elsewhere."""
    todo = session.folder.path / SHEET
    with session.now() as now:
        is_unanswered = np.isin([*session.folder.history.sheet.values()], now.waiting).all()
    if is_unanswered and todo.exists() and not holds_users_work(todo):
        log.info(
            "%s is not filled in. If you have labeled its rows, save them under that name.", todo
        )


def issue_rows(session: Session) -> np.ndarray:
    """The rows to hand out now. Their ids are recorded, since the source may renumber them."""
    with session.now() as now:
        history = session.folder.history
        again = [row for row in history.ask_again if now.answers.may_be_asked[row]]
        rows = [] if now.is_done else [*dict.fromkeys([*again, *now.waiting.tolist()])]
        sheet = {now.rows.id_of(row): row for row in rows}
        if sheet and sheet != history.sheet:
            session.folder.record({"sheet": sheet})
    return np.array(rows, int)


def write_sheets(session: Session) -> Path | None:
    """Write todo.csv and return it; or, once the job is done, the labels to look at again."""
    todo = session.folder.path / SHEET
    second_look = session.folder.path / SECOND_LOOK
    with session.now() as now:
        listing, places = now.rows.listing, now.rows.places
        for path in (todo, second_look):
            if not holds_users_work(path):
                path.unlink(missing_ok=True)
        if not now.is_done:
            save_sheet(todo, labeling_sheet(listing, places[issue_rows(session)]))
            return todo
        if questions := [now.question(row) for row in now.suspects]:
            sheet = labeling_sheet(listing, places[now.suspects])
            sheet["label"] = [question.label for question in questions]
            sheet["suggestion"] = [question.guesses[0].label for question in questions]
            save_sheet(second_look, sheet)
            log.info(
                "The model doubts %s given labels. To change any, edit %s and call again.",
                f"{len(questions):,}",
                second_look,
            )
    return None
