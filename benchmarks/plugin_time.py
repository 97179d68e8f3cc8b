"""Training and cross-validation with a plug-in on cached features. The inputs are synthetic.

python -m benchmarks.plugin_time
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import numpy as np

import ssl_lightning
from benchmarks.common import print_machine, print_table, seconds_once
from ssl_lightning.callbacks import PabLO, SemiReward, stepwise

ROWS = 5_000
WIDTH = 384
CLASSES = 10
LABELS = 100
PLUGINS = {"none": [], "PabLO": [PabLO], "SemiReward": [SemiReward]}


def train(plugin: str, **options: int) -> tuple[ssl_lightning.Run, float]:
    """A FreeMatch run that is not yet evaluated, and its seconds."""
    rng = np.random.default_rng(0)
    classes = np.arange(ROWS) % CLASSES
    values = rng.standard_normal((ROWS, WIDTH), np.float32)
    values += 0.22 * rng.standard_normal((CLASSES, WIDTH), np.float32)[classes]
    targets = np.where(np.arange(ROWS) < LABELS, classes, -1)
    start = time.perf_counter()
    run = ssl_lightning.fit(
        values,
        targets,
        model=ssl_lightning.FreeMatch(),
        callbacks=[kind() for kind in PLUGINS[plugin]],
        evaluate=False,
        verbose=False,
        **options,
    )
    return run, time.perf_counter() - start


@contextmanager
def busy_process() -> Iterator[None]:
    """Another program that fills one core."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def plugin_row(plugin: str) -> list:
    """The cross-validation includes the labels-only baseline of each fold, and the report."""
    run, training = train(plugin)
    evaluation = seconds_once(run.evaluate)
    with busy_process():
        _, beside_another = train(plugin)
    return [plugin, training, evaluation, evaluation / training, beside_another]


def thread_row(name: str, limit: int) -> list:
    """Without a plug-in, under this limit on the steps that take one thread."""
    with mock.patch.object(stepwise, "MAX_TINY_MULTIPLICATIONS", limit):
        _, alone = train("none")
        with busy_process():
            _, beside_another = train("none")
    return [name, f"{alone:.2f}", f"{beside_another:.2f}"]


if __name__ == "__main__":
    print_machine()
    train("none", max_steps=2)[0].evaluate()  # which imports the rest
    busy = "Training beside a busy process, s"
    header = ["Plug-in", "Training, s", "Cross-validation, s", "Ratio", busy]
    print_table(header, map(plugin_row, PLUGINS))
    limits = {"One": stepwise.MAX_TINY_MULTIPLICATIONS, "All": 0}
    print_table(["Threads", "Training, s", busy], map(thread_row, limits, limits.values()))
