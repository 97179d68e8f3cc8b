"""Every command, from the command line and from Python, beside a plain script.

python -m benchmarks.interfaces [CASE ...]

The plain script needs ``pip install sentence-transformers``.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pandas as pd

import ssl_lightning as ssl
from benchmarks.common import print_machine, print_table, seconds_once
from benchmarks.interface_inputs import CASES, write_inputs
from ssl_lightning.encoders.defaults import DEFAULT_ENCODERS
from ssl_lightning.runtime import logs


class Task(NamedTuple):
    """One piece of work, in each of the ways to ask for it."""

    name: str
    command_line: str | None
    python_call: Callable[[], object] | None
    plain_command: str


def process(*arguments: str) -> tuple[float, str]:
    """The seconds and the output of a new Python process."""
    environment = os.environ | {"SSL_LIGHTNING_CACHE": "command-cache"}
    paths = [str(Path(__file__).parents[1]), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    command = [sys.executable, *arguments]
    start = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, done.stdout


def our_command(line: str) -> float:
    return process("-m", "ssl_lightning", *line.split())[0]


def fill_sheet(job: str, truth: pd.Series) -> None:
    sheet = pd.read_csv(f"{job}/todo.csv")
    sheet.assign(label=truth[sheet["id"]].to_numpy()).to_csv(f"{job}/todo.csv", index=False)


def tasks(case: str, encoder: str, truth: pd.Series) -> Iterator[Task]:
    """In their order: later ones use the runs and the caches of earlier ones."""
    fit_line = f"fit --data.source data --model.encoder {encoder}"
    fit = partial(ssl.fit, "data", encoder=encoder, verbose=False)
    yield Task("`fit`", f"{fit_line} --out run", fit, "fit")
    yield Task("`fit`, cached features", fit_line, fit, "fit")
    table = pd.read_csv("data/train.csv")
    estimator = ssl.SSLClassifier(encoder=encoder)
    fit_estimator = partial(estimator.fit, table["input"], table["label"])
    yield Task("`SSLClassifier.fit`, cached features", None, fit_estimator, "train")
    predict = partial(ssl.predict, "run", "new.csv")
    yield Task("`predict`", "predict run --data.source new.csv", predict, "predict")
    run = ssl.fit("data", encoder=encoder, out="python-run", verbose=False)
    if CASES[case].test:
        yield Task("`test`", "test run", run.test, "test")
    yield Task("`label`", "label run", run.label, "label")
    our_command(f"annotate job --data.source data/train.csv --model.encoder {encoder} --sheet")
    fill_sheet("job", truth)
    yield Task("`annotate`, a round", "annotate job --sheet", None, "annotate")
    if case.endswith("small"):  # the data has no bearing on it
        export = partial(ssl.export, "run", "python.onnx")
        yield Task("`export`", "export run --output model.onnx", export, "export")


def compared(ours: float | None, plain: float) -> list[object]:
    """Three cells: our seconds, the plain script's, and how many times faster ours is."""
    if ours is None:
        return ["", "", ""]
    return [f"{ours:.2f}", f"{plain:.2f}", f"{plain / ours:.2f}"]


def measure(task: Task, modality: str, encoders: list[str]) -> list[object]:
    command = task.command_line and our_command(task.command_line)
    script, output = process("-m", "benchmarks.plain", task.plain_command, modality, *encoders)
    call = task.python_call and seconds_once(task.python_call)
    return [task.name, *compared(command, script), *compared(call, float(output.split()[-1]))]


def with_choice(modality: str) -> list[object]:
    """``fit`` with every default. The plain script is told which encoder won."""
    shutil.rmtree("command-cache")
    for features in Path().glob("*.npy"):
        features.unlink()
    command = our_command("fit --data.source data --out chosen")
    encoders = ssl.Run.open("chosen").summary.encoder.partition("@")[0].split("+")
    script, _ = process("-m", "benchmarks.plain", "fit", modality, *encoders)
    return ["`fit`, choosing its encoder", *compared(command, script), *compared(None, 0)]


def timings(case: str) -> Iterator[list[object]]:
    """One row of the table for each task."""
    modality = case.partition("-")[0]
    encoder = DEFAULT_ENCODERS[modality]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), logs.only_warnings():
        truth = write_inputs(case)
        with mock.patch.dict(os.environ, SSL_LIGHTNING_CACHE="call-cache"):
            for task in tasks(case, encoder, truth):
                yield [case, *measure(task, modality, [encoder])]
            if case == "text-small":  # the other small ones have too few rows for a choice
                yield [case, *with_choice(modality)]


def import_everything() -> None:
    """So that no Python call pays for an import."""
    import onnxscript  # noqa: F401
    import transformers

    transformers.AutoImageProcessor, transformers.BertModel, ssl.SSLClassifier, ssl.fit  # noqa: B018


if __name__ == "__main__":
    print_machine()
    import_everything()
    libraries = ("torch", "lightning", "sentence_transformers", "sklearn.linear_model")
    imports = ([f"`{name}`", process("-c", f"import {name}")[0]] for name in libraries)
    print_table(["Import", "Seconds"], imports)
    header = ["Input", "Task", "Command, s", "Plain script, s", "Times faster"]
    header += ["Python call, s", "Plain call, s", "Times faster"]
    print_table(header, (row for case in sys.argv[1:] or CASES for row in timings(case)))
