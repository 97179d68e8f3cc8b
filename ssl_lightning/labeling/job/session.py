"""Keeping a job moving: after every event, the next round or the finished table."""

import json
import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ssl_lightning.datamodules.readers.listing import valid_text
from ssl_lightning.errors import answers_option, require
from ssl_lightning.labeling.job.encoding import EncoderWish
from ssl_lightning.labeling.job.folder import JobFolder
from ssl_lightning.labeling.job.history import FORMAT
from ssl_lightning.labeling.job.journal import Answer, Event
from ssl_lightning.labeling.job.rounds import Rounds
from ssl_lightning.labeling.job.rows import JobRows
from ssl_lightning.labeling.job.snapshot import Snapshot
from ssl_lightning.labeling.job.source import JobData, refuse_folder_inside
from ssl_lightning.labeling.job_files import STATUS, TABLE, is_job
from ssl_lightning.runs.tables import save_table
from ssl_lightning.runtime.files import holds_users_work, write_text

log = logging.getLogger(__name__)

MAX_LABEL_CHARACTERS = 200

Label = str | int | None


class Session:
    """One process's hold on a job.

    Args:
        path: The job's folder.
        data: As ``annotate`` takes it.
        options: Of the data.
        promise: The parts of the promise that the call has given.
        wish: What the call says about the encoder.
        background: Decide rounds in a thread.
    """

    def __init__(
        self,
        path: str | Path,
        data: object,
        options: Mapping[str, object],
        promise: Mapping[str, float],
        wish: EncoderWish,
        background: bool,
    ) -> None:
        self.folder = folder = JobFolder(path)
        self._background = background
        self._refit: threading.Thread | None = None
        self._refit_lock = threading.Lock()
        self._failure: Exception | None = None
        self._snapshot: Snapshot | None = None
        self._tabled: Snapshot | None = None  # the one whose table was written last
        history = folder.history
        if is_job(folder.path):
            folder.catch_up()
        promised = replace(history.promise, **promise)  # type: ignore[arg-type]
        job_data = JobData(data, options, history.data)
        settings = job_data.settings
        refuse_folder_inside(folder.path, settings)
        if wish == EncoderWish():
            wish = EncoderWish(history.encoder)
        self.rows = JobRows(job_data, wish, folder.path)
        encoder = self.rows.encoded.name
        with folder.locked():
            self.rows.refuse_other_data(history)
            if (history.data, history.encoder, history.promise) != (settings, encoder, promised):
                event = Event(format=FORMAT, data=settings, encoder=encoder)
                folder.record(event | Event(promise=asdict(promised)))
                for note in self.rows.listing.notes:
                    log.info("%s", note)
            self.rows.join(folder)

    @contextmanager
    def now(self) -> Iterator[Snapshot]:
        """The job as it is, which nobody else can change meanwhile."""
        with self.folder.locked():
            history = self.folder.history
            if len(history.rows) != len(self.rows.places):  # another process has met new rows
                data = JobData(None, {}, history.data) if history.data else self.rows.data
                self.rows = JobRows(data, EncoderWish(history.encoder), self.folder.path)
                self.rows.join(self.folder)
            if self._snapshot is None or self._snapshot.version != self.folder.version:
                self._snapshot = Snapshot(self.folder, self.rows)
            yield self._snapshot

    def snapshot(self) -> Snapshot:
        """The job as it is."""
        with self.now() as snapshot:
            return snapshot

    def record_answers(self, now: Snapshot, labels: Mapping[int, Label]) -> int:
        """Put answers on disk, within :meth:`now`. Returns their receipt."""
        answers = [
            Answer(id=now.rows.id_of(row), row=int(row), label=_class_name(label))
            for row, label in labels.items()
        ]
        return self.folder.record({"answers": answers, "is_audit": now.is_auditing})

    @property
    def is_refitting(self) -> bool:
        """Whether the next round is being decided in the background."""
        return self._refit is not None

    def move_on(self) -> None:
        """Start the next round if this one is over, and bring the job's files up to date."""
        if self._background:
            with self.now() as snapshot:
                if snapshot.needs_round and self._refit is None:
                    refit = threading.Thread(target=self._refit_in_background)
                    refit.start()  # its first step waits for the lock
                    self._refit = refit
        else:
            self._start_rounds()
        self._publish()

    def raise_failure(self) -> None:
        """Raise what went wrong in the background. The next call tries again."""
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def wait(self) -> None:
        """Until no round is being decided."""
        if (refit := self._refit) is not None:
            refit.join()

    def _refit_in_background(self) -> None:
        try:
            self._start_rounds()
        except Exception as error:  # handed to the caller's thread
            self._failure = error
        finally:
            self._refit = None
        self._publish()

    def _start_rounds(self) -> None:
        with self._refit_lock:
            while (before := self.snapshot()).needs_round:
                rounds = Rounds(before.promise, before.rows.learner, before.rows.data.seed)
                new = rounds.after(before.round, before.answers)
                with self.now() as snapshot:
                    # Another process may have been quicker, or spare rows may have ended the job.
                    if snapshot.round.number == before.round.number and not snapshot.is_done:
                        self.folder.start_round(new)

    def _publish(self) -> None:
        """The table comes first, so that a status of ``done`` always finds it."""
        with self.now() as snapshot:
            path = self.folder.path / TABLE
            if path.exists() and (holds_users_work(path) or not snapshot.is_done):
                kept = self.folder.set_aside(path)
                cause = "was edited" if snapshot.is_done else "is out of date"
                log.warning("%s %s, and is now %s.", path, cause, kept)
                if snapshot.is_done:
                    log.warning("To keep its corrections, give it to %s.", answers_option())
            if snapshot.is_done and not (snapshot is self._tabled and path.exists()):
                save_table(path, snapshot.table())
                self._tabled = snapshot
            status = asdict(snapshot.status(self.is_refitting))
            write_text(self.folder.path / STATUS, json.dumps(status, indent=2) + "\n")


def _class_name(label: Label) -> str | None:
    if label is None:
        return None
    name = valid_text(str(label)).strip()
    is_name = isinstance(label, str | int | np.integer) and 0 < len(name) <= MAX_LABEL_CHARACTERS
    expectation = f"a class name of at most {MAX_LABEL_CHARACTERS} characters, or None to skip"
    require(is_name, "A label", name[:80], expectation)
    return name
