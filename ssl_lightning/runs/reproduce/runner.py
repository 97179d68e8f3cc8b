"""Running jobs side by side until a deadline."""

import logging
import math
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ssl_lightning.errors import option
from ssl_lightning.runs.reproduce.results import result_of
from ssl_lightning.runs.reproduce.row import Job
from ssl_lightning.runtime.run_folder import RunFolder, write_json

SECONDS_TO_SAVE = 20.0
SECONDS_BETWEEN_POLLS = 0.1
MAX_FAILURES_IN_A_ROW = 5  # the cause is then likely to fail every other job too

log = logging.getLogger(__name__)


@dataclass
class Running:
    """A job whose process has been started."""

    job: Job
    run: RunFolder
    log_file: Path
    process: subprocess.Popen[bytes]
    started: float | None  # None if an earlier call began this run


@dataclass
class Runner:
    """Gives each job a ``fit`` process and a run folder, from which a later call resumes it.

    Args:
        root: Holds the run folders and their logs.
        results: Gets a JSON file for each finished job.
        jobs_at_once: How many share the device.
        local_options: For every ``fit``; they say where it runs, and change nothing that it learns.
        commit: Recorded in the results.
    """

    root: Path
    results: Path
    jobs_at_once: int
    local_options: Sequence[str]
    commit: str

    def run(self, jobs: Sequence[Job], seconds: float = math.inf) -> int:
        """Work through ``jobs`` in order, and return how many failed.

        No process is left behind after ``seconds``, or after SIGTERM.
        """
        self._failures = 0
        self._failures_in_a_row = 0
        seconds_to_save = min(SECONDS_TO_SAVE, seconds / 4)
        stop_at = time.monotonic() + seconds - seconds_to_save
        waiting = deque(jobs)
        running: list[Running] = []
        usual_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            while (waiting or running) and time.monotonic() < stop_at:
                while waiting and len(running) < self.jobs_at_once:
                    running.append(self._start(waiting.popleft()))
                time.sleep(SECONDS_BETWEEN_POLLS)
                for ended in [one for one in running if one.process.poll() is not None]:
                    running.remove(ended)
                    self._finish(ended)
                if waiting and self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                    count = self._failures_in_a_row
                    log.info("%d jobs failed in a row, so no more are started.", count)
                    waiting.clear()
        finally:
            self._stop(running, seconds_to_save)
            signal.signal(signal.SIGTERM, usual_handler)
        return self._failures

    def _start(self, job: Job) -> Running:
        run = RunFolder(self.root / job.stem)
        log_file = self.root / f"{job.stem}.log"
        resumes = run.last.exists()
        started = None if resumes else time.monotonic()
        verb = "Resumed" if resumes else "Started"
        log.info("%s %s, seed %d; see %s", verb, job.row.name, job.seed, log_file)
        fit = [sys.executable, "-m", "ssl_lightning", "fit"]
        command = [*fit, *job.arguments, *self.local_options, f"--out={run.path}"]
        threads = max(1, (os.cpu_count() or 1) // self.jobs_at_once)
        shared_cores = {"OMP_NUM_THREADS": str(threads)} if self.jobs_at_once > 1 else {}
        self.root.mkdir(parents=True, exist_ok=True)
        environment = shared_cores | os.environ
        with log_file.open("ab") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        return Running(job, run, log_file, process, started)

    def _finish(self, ended: Running) -> None:
        job = ended.job
        exit_code = ended.process.returncode
        if exit_code > 128:  # the cluster told it to stop, which goes for the queue too
            raise SystemExit(exit_code)
        if exit_code < 0:  # its log ends without a cause
            self._fail(job, f"{signal.strsignal(-exit_code)}, perhaps for lack of memory.")
            return
        if exit_code:
            output = ended.log_file.read_text(encoding="utf-8", errors="replace")
            last_line = output.strip().rpartition("\n")[2]
            self._fail(job, last_line)
            return
        wall_seconds = None if ended.started is None else time.monotonic() - ended.started
        result = result_of(job, ended.run, self.commit, self.jobs_at_once, wall_seconds)
        pool_rows = result["splits"]["pool"]
        if job.pool_rows is not None and pool_rows != job.pool_rows:
            cause = f"its data has {pool_rows:,} pool rows, and the whole set {job.pool_rows:,}"
            cure = f"Delete {ended.run.path}, and give {option('data.source')} a whole copy"
            self._fail(job, f"{cause}. {cure}.")
            return
        self._failures_in_a_row = 0
        write_json(self.results / f"{job.stem}.json", result, indent=1)
        log.info("Finished %s, seed %d: %s on val", job.row.name, job.seed, result["val"])
        for warning in result["warnings"]:
            log.warning("%s, seed %d: %s", job.row.name, job.seed, warning)

    def _fail(self, job: Job, cause: str) -> None:
        self._failures += 1
        self._failures_in_a_row += 1
        log.info("Failed %s, seed %d: %s", job.row.name, job.seed, cause)

    def _stop(self, running: Sequence[Running], seconds_to_save: float) -> None:
        """On SIGTERM, ``fit`` saves a checkpoint. One that is killed still has its last."""
        kill_at = time.monotonic() + 0.9 * seconds_to_save
        for one in running:
            one.process.terminate()
        for one in running:
            try:
                one.process.wait(max(0, kill_at - time.monotonic()))
            except subprocess.TimeoutExpired:
                one.process.kill()
                one.process.wait()
            if one.process.returncode == 0:
                self._finish(one)
                continue
            was_saved = one.run.last.exists()
            outlook = "The same command goes on" if was_saved else "It had no time to save anything"
            log.info("Stopped %s, seed %d. %s.", one.job.row.name, one.job.seed, outlook)
