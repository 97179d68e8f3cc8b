"""Agreeing across ranks, at a step boundary, that it is time to save or to stop."""

import os
import signal
import subprocess
import time
from types import FrameType

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment

from ssl_lightning import distributed

SECONDS_BETWEEN_POLLS = 0.5
MAX_STEPS_BETWEEN_POLLS = 50


class Preemption:
    """Turns SIGTERM, SLURM's requeue signal and a timer into decisions that all ranks share.

    The handler only sets a flag: Lightning's own one makes a collective call, which can hang.
    Lightning puts the earlier handlers back when training ends.
    """

    def __init__(self, trainer: Trainer, save_every_seconds: float) -> None:
        self.trainer, self.save_every_seconds = trainer, save_every_seconds
        self.received = self.agreed = 0  # a signal's number
        self.saved_at = self._polled_at = time.monotonic()
        self._polled_step, self._next_poll = trainer.global_step, 0
        environment = getattr(trainer.strategy, "cluster_environment", None)
        self._requeue_signal = getattr(environment, "requeue_signal", None) or getattr(signal, "SIGUSR1", None)
        self._requeues = "SLURM_JOB_ID" in os.environ
        if isinstance(environment, SLURMEnvironment):
            self._requeues = environment.auto_requeue
        for number in filter(None, (signal.SIGTERM, self._requeue_signal)):
            signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received = number

    def wants_checkpoint(self) -> bool:
        """Call after every step on every rank. With several ranks it communicates about twice a second."""
        step, now = self.trainer.global_step, time.monotonic()
        if step < self._next_poll:
            return False
        votes = [self.received, int(now - self.saved_at >= self.save_every_seconds), 0]
        if distributed.world_size() > 1:
            steps_per_second = (step - self._polled_step) / max(now - self._polled_at, 1e-6)
            votes[2] = min(int(SECONDS_BETWEEN_POLLS * steps_per_second), MAX_STEPS_BETWEEN_POLLS)
            shared = torch.tensor(votes, device=self.trainer.strategy.root_device)
            torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
            votes = shared.tolist()
        self.agreed, timer_is_due, gap = votes
        self._polled_step, self._polled_at, self._next_poll = step, now, step + gap
        return bool(self.agreed or timer_is_due)

    def exit_if_asked(self) -> None:
        """Call once the checkpoint is written."""
        if not self.agreed:
            return
        if self.trainer.is_global_zero:
            print(f"\nStopped and saved at step {self.trainer.global_step}. The same command goes on.", flush=True)
            for logger in self.trainer.loggers:
                logger.save()
            if self.agreed == self._requeue_signal and self._requeues:
                job = os.environ["SLURM_JOB_ID"]
                if "SLURM_ARRAY_JOB_ID" in os.environ:
                    job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
                subprocess.run(["scontrol", "requeue", job], check=False)
        self.trainer.strategy.barrier()
        raise SystemExit(128 + self.agreed)
