"""A job's folder, shared by threads and processes."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from itertools import count
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock

from ssl_lightning.errors import UsageError
from ssl_lightning.labeling.job.audit import Audit
from ssl_lightning.labeling.job.history import History
from ssl_lightning.labeling.job.journal import Event, Journal
from ssl_lightning.labeling.job.progress import Round
from ssl_lightning.labeling.job.values import Guesses, Promise
from ssl_lightning.labeling.job_files import JOURNAL, SHEET, STATUS, TABLE, is_job
from ssl_lightning.runtime.files import atomic

log = logging.getLogger(__name__)


class JobFolder:
    """The journal, and the round that it names.

    Attributes:
        history: Up to date within :meth:`locked`.
        round: Likewise.
        version: Grows with every event.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.history = History()
        self.round = Round()
        self.version = 0
        self._journal = Journal(self.path / JOURNAL)
        self._thread_lock = threading.RLock()
        self._file_lock = FileLock(self.path / ".lock", thread_local=False)
        if self.path.is_file():
            raise UsageError(f"{path} is a file. Name a folder for the job, such as jobs/photos.")
        taken = [name for name in (STATUS, TABLE, SHEET) if (self.path / name).exists()]
        if taken and not is_job(self.path):
            raise UsageError(f"{path} is no job, but holds {taken[0]}. Choose another folder.")

    def catch_up(self) -> None:
        """Take in what has been written so far."""
        with self.locked():
            pass

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other threads and processes out, and take in what they have written."""
        with self._thread_lock:
            try:
                self._file_lock.acquire()
            except OSError as error:
                raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from error
            try:
                self._read_journal()
                yield
            finally:
                self._file_lock.release()

    def record(self, event: Event) -> int:
        """Put ``event`` on disk, and return its line."""
        with self.locked():
            self._journal.append(event)
            self._read_journal()
            return self.version

    def start_round(self, new: Round) -> None:
        """Save ``new``. No row of an audit is shown before the journal has counted that audit."""
        with self.locked():
            with atomic(self._round_file(new.number)) as partial:
                np.savez(partial, allow_pickle=False, **_as_arrays(new))
            self.record({"round": new.number, "audits": new.audits})
            self._round_file(new.number - 1).unlink(missing_ok=True)

    def set_aside(self, path: Path) -> Path:
        """Move a file that a person may have worked on to ``earlier/``, under a free name."""
        earlier = self.path / "earlier"
        earlier.mkdir(exist_ok=True)
        names = (earlier / f"{path.stem}-{number}{path.suffix}" for number in count(1))
        try:
            return path.rename(next(name for name in names if not name.exists()))
        except OSError as error:
            raise UsageError(f"Cannot move {path}: {error.strerror}. Close it first.") from error

    def _read_journal(self) -> None:
        for line, event in self._journal.read_new():
            self.history.apply(line, event)
            self.version = line
        if self.round.number != self.history.round:
            self.round = self._load_round()

    def _round_file(self, number: int) -> Path:
        return self.path / f"round-{number}.npz"

    def _load_round(self) -> Round:
        path = self._round_file(self.history.round)
        try:
            with np.load(path) as saved:
                return _from_arrays(dict(saved))
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            log.warning("%s is lost. The labels are safe, but an audit must start again.", path)
            return Round(self.history.round, audits=self.history.audits)


def _as_arrays(current: Round) -> dict[str, np.ndarray]:
    """Arrays under their own names, and all else as one text of JSON."""
    arrays: dict[str, np.ndarray] = {}

    def keep(value: np.ndarray) -> dict[str, str]:
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"array": name}

    text = json.dumps(asdict(current), default=keep)
    return arrays | {"round": np.array(text)}


def _from_arrays(arrays: dict[str, np.ndarray]) -> Round:
    def revive(saved: dict) -> object:
        if "array" in saved:
            return arrays[saved["array"]]
        kinds = {frozenset(each.name for each in fields(kind)): kind for kind in _SAVED_KINDS}
        return kinds[frozenset(saved)](**saved)

    loaded: Round = json.loads(str(arrays["round"]), object_hook=revive)
    return loaded


_SAVED_KINDS = (Round, Audit, Guesses, Promise)
