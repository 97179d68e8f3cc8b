"""The annotation job, as Python, the page and the command use it."""

import logging
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from ssl_lightning.core.modality import Modality
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.errors import UsageError
from ssl_lightning.labeling.job import label_studio, sheets
from ssl_lightning.labeling.job.class_folders import write_class_folders
from ssl_lightning.labeling.job.encoding import EncoderWish
from ssl_lightning.labeling.job.rounds import LAST_ROUND
from ssl_lightning.labeling.job.rows import Content
from ssl_lightning.labeling.job.session import Label, Session
from ssl_lightning.labeling.job.source import refuse_folder_inside
from ssl_lightning.labeling.job.views import Findings, Question, Status
from ssl_lightning.labeling.report import refresh_report, write_report

if TYPE_CHECKING:
    from ssl_lightning.runs.run import Run

log = logging.getLogger(__name__)


class AnnotationJob:
    """Labels a data set with a person, until a bound on its errors is certified.

    With probability ``confidence``, at most ``max_error`` of all rows of the finished table are
    wrong, taking the person's labels as right. Every answer is on disk before its call returns.
    Threads and processes may share a job.

    Args:
        folder: Where the job keeps its state. It remembers the other arguments, but for data in
            memory.
        data: A folder or a table, a DataModule, or rows in memory as ``fit`` takes them.
        max_error: By default 0.05.
        confidence: By default 0.9.
        each_class: Make the bound hold among the rows given each class.
        encoder: The name of a pretrained encoder. By default the strongest within the budget.
        encoder_budget: The minutes that a stronger encoder than the default may take; 10.
        background: Refit in a thread, while spare rows keep coming.
        **options: Those of the data, such as ``input``, ``classes`` or ``seed``.

    Example:
        >>> truth = np.arange(200) % 2
        >>> features = np.random.default_rng(0).normal(3 * truth[:, None], size=(200, 8))
        >>> job = annotate("jobs/points", features, max_error=0.1)
        >>> table = job.run(lambda question: truth[int(question.id)])
        >>> job.status().state, job.status().human_labels < 100
        ('done', True)
    """

    def __init__(
        self,
        folder: str | Path,
        data: object = None,
        *,
        max_error: float | None = None,
        confidence: float | None = None,
        each_class: bool | None = None,
        encoder: str | None = None,
        encoder_budget: float | None = None,
        background: bool = False,
        **options: object,
    ) -> None:
        asked = {"max_error": max_error, "confidence": confidence, "each_class": each_class}
        promise = {name: value for name, value in asked.items() if value is not None}
        wish = EncoderWish(encoder, encoder_budget)
        self._session = Session(folder, data, options, promise, wish, background)
        self._session.move_on()

    @property
    def folder(self) -> Path:
        """Where the job keeps its files."""
        return self._session.folder.path

    @property
    def modality(self) -> Modality:
        """The kind of its rows."""
        return self._session.rows.listing.modality

    @property
    def preprocessing(self) -> Preprocessing:
        """How its rows are decoded for the encoder."""
        return self._session.rows.encoded.preprocessing

    @property
    def classes(self) -> list[str]:
        """Those that were declared or have a label, in the order in which the job met them."""
        return [*self._session.snapshot().classes]

    def status(self) -> Status:
        """The stage, how much is left, and why."""
        return self._session.snapshot().status(self._session.is_refitting)

    def next_rows(self, count: int | None = 1, without: Collection[int] = ()) -> list[Question]:
        """The rows to label next. Asking reserves nothing.

        Args:
            count: At most so many; None for the rest of this round.
            without: Rows to pass over, such as those that are on screen already.

        Returns:
            Nothing if the job is done, or if spare rows have run out during a refit.
        """
        self._session.raise_failure()
        if self._session.snapshot().needs_round and not self._session.is_refitting:
            self._session.move_on()
        now = self._session.snapshot()
        rows = now.waiting if count is None else now.queue
        return [now.question(row) for row in rows[~np.isin(rows, [*without])][:count]]

    def question(self, row: int) -> Question:
        """Any one row, as :meth:`next_rows` would give it."""
        return self._session.snapshot().question(row)

    def content(self, row: int) -> Content:
        """A row's text, the path of its file, the bytes of an embedded file, or its array."""
        return self._session.rows.content(row)

    def grid(self, count: int) -> list[Question]:
        """Waiting rows that share their best guess, to :meth:`confirm`; none in an audit."""
        now = self._session.snapshot()
        return [now.question(row) for row in now.grid()[:count]]

    def second_looks(self, count: int | None = None) -> list[Question]:
        """Labeled rows that the model doubts; none in an audit. Answer to keep or change them."""
        now = self._session.snapshot()
        return [now.question(row) for row in now.suspects[:count]]

    def answer(self, labels: Mapping[int, Label]) -> int:
        """Label rows, or correct them.

        Args:
            labels: For each question's ``row``, a class. An unknown name makes a new class, and
                None skips the row.

        Returns:
            A receipt for :meth:`undo`.
        """
        _require_mapping(labels)
        with self._session.now() as now:
            receipt = self._session.record_answers(now, labels)
        self._session.move_on()
        return receipt

    def confirm(self, labels: Mapping[int, Label]) -> int:
        """As :meth:`answer`, for guesses that were shown. It leaves out rows now in an audit."""
        _require_mapping(labels)
        with self._session.now() as now:
            blind = set(now.waiting.tolist()) if now.is_auditing else set()
            seen = {row: label for row, label in labels.items() if row not in blind}
            receipt = self._session.record_answers(now, seen)
        self._session.move_on()
        return receipt

    def skip(self, row: int) -> int:
        """Leave a row to the model. In an audit it counts as an error. Returns a receipt."""
        return self.answer({row: None})

    def undo(self, receipt: int | None = None) -> list[int]:
        """Take back the answers of this receipt, or the latest. Returns their rows."""
        with self._session.now():
            receipts = self._session.folder.history.receipts
            receipt = next(reversed(receipts), 0) if receipt is None else receipt
            rows = receipts.get(receipt, [])
            if receipt in receipts:
                self._session.folder.record({"undo": receipt})
        self._session.move_on()
        return rows

    def run(self, person: Callable[[Question], Label]) -> pd.DataFrame:
        """Put every question to ``person`` until the job is done, and return the table."""
        rounds_of_skips = 0
        while (status := self.status()).state != "done":
            self._session.wait()
            for question in self.next_rows(None):
                self.answer({question.row: person(question)})
                if self._session.snapshot().is_done:
                    break
            has_gained = self.status().human_labels > status.human_labels
            rounds_of_skips = 0 if has_gained else rounds_of_skips + 1
            if rounds_of_skips > LAST_ROUND:
                raise UsageError("The job cannot be finished while these rows are skipped.")
        refresh_report(self)
        return self.table()

    def exchange_sheets(self, trust_sheet: bool = False) -> Path | None:
        """Take in the filled todo.csv, and write the next. Returns it, or None once done.

        Args:
            trust_sheet: Take labels that look shifted or out of date.
        """
        sheets.read_filled_sheets(self._session, trust_sheet)
        self._session.move_on()
        self._session.wait()
        return sheets.write_sheets(self._session)

    def read_answers(self, path: str | Path, trust_sheet: bool = False) -> None:
        """Take in a table of ``id,label``, or an export of Label Studio."""
        sheets.read_answers(self._session, Path(path).expanduser(), trust_sheet)
        self._session.move_on()

    def write_label_studio(self, path: str | Path) -> None:
        """Write this round's rows, or once done all rows, as Label Studio's tasks.

        The labeling configuration goes beside them, under the same name with ``.xml``.
        """
        self._session.wait()
        file = Path(path).expanduser()
        with self._session.now() as now:
            rows = now.table_rows if now.is_done else sheets.issue_rows(self._session)
            root = label_studio.write_tasks(file, now, rows.tolist())
        log.info("Wrote %s, and its labeling configuration %s.", file, file.with_suffix(".xml"))
        if root is not None:
            log.info("Label Studio finds the files if its local files' document root is %s.", root)

    def write_class_folders(self, path: str | Path, copy: bool = False) -> None:
        """Make the folder ``path``, with a link to each file, or a ``copy``, under its class."""
        self._require_done("class folders")
        folder = Path(path).expanduser().resolve()
        refuse_folder_inside(folder, self._session.folder.history.data or {})
        write_class_folders(folder, self._session.snapshot(), copy)
        log.info("The class folders are in %s.", folder)

    def fit(self, **options: object) -> "Run":
        """Train a model on the finished table. ``options`` are those of ``ssl_lightning.fit``."""
        from ssl_lightning.labeling.job.training import fit_on_table  # it imports Lightning

        self._require_done("a model of its table")
        return fit_on_table(self._session, options)

    def table(self) -> pd.DataFrame:
        """``id, label, source, confidence`` for every row. It is certified once the job is done."""
        return self._session.snapshot().table()

    def findings(self) -> Findings:
        """The certificate, and what else a report shows."""
        return self._session.snapshot().findings()

    def report(self, output: str | Path | None = None) -> Path:
        """Write the report, by default as report.html in the job's folder. Returns its path."""
        return write_report(self, output)

    def close(self) -> None:
        """Wait for a refit in the background. Nothing is lost without this."""
        self._session.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _require_done(self, wanted: str) -> None:
        status = self.status()
        if status.state != "done":
            raise UsageError(f"The job is still {status.state}. Finish it first, for {wanted}.")


def _require_mapping(labels: object) -> None:
    if not isinstance(labels, Mapping | pd.Series):
        raise UsageError(
            f"The labels are a {type(labels).__name__}, but must give each row its class, as in "
            "{question.row: 'cat'}."
        )


annotate = AnnotationJob
