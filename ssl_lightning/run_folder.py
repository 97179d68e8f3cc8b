"""The folder that holds one run, and who may write to it."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ssl_lightning.errors import UsageError
from ssl_lightning.files import write_text


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config, self.splits = self.path / "config.yaml", self.path / "splits.csv"
        self.last, self.best = self.path / "last.ckpt", self.path / "best.ckpt"
        self.metrics, self.summary = self.path / "metrics.csv", self.path / "summary.json"
        self.results, self.report = self.path / "results.json", self.path / "report.html"
        self.logger_ids = self.path / "loggers.json"

    @classmethod
    def new(cls) -> "RunFolder":
        return cls(Path("runs") / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(path)
        if not folder.config.is_file():
            raise UsageError(f"{path} is not a run folder: it has no config.yaml. Give the --out of a fit.")
        return folder

    def checkpoint(self) -> Path:
        """The model to use: the best one, or the last of a run that has not validated yet."""
        return self.best if self.best.exists() else self.last

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder for this job. The system releases the lock when a process dies."""
        ours = [self.splits, self.last, self.best, self.metrics, self.summary, self.results, self.report]
        if not self.config.exists() and (taken := [path.name for path in ours if path.exists()]):
            raise UsageError(f"{self.path} has no config.yaml, but holds {', '.join(taken)}. Choose another --out.")
        lock, is_new = FileLock(self.path / ".lock", timeout=0), not self.path.exists()
        try:
            lock.acquire()
        except Timeout:
            raise UsageError(f"Another job is using {self.path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error
        try:
            for leftover in self.path.glob(".partial-*"):
                leftover.unlink()
            yield
        finally:
            lock.release()
            if is_new and {path.name for path in self.path.iterdir()} <= {".lock"}:  # a refused run leaves nothing
                (self.path / ".lock").unlink(missing_ok=True)
                self.path.rmdir()


def checkpoint_of(run: str | Path) -> Path:
    """``run`` is a run folder or a checkpoint file."""
    return RunFolder(run).checkpoint() if Path(run).expanduser().is_dir() else Path(run).expanduser()


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(content, indent=indent) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))
