"""Runs the papers' grid and prints it beside their figures. Run it again to go on after an interruption.

Options that it does not know, such as --data.source, are passed on to every fit.
"""

import argparse
import hashlib
import re
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.published import CELLS, Cell
from ssl_lightning.run_folder import RunFolder, read_json


def title(cell: Cell) -> str:
    return " ".join(filter(None, (cell.recipe, cell.setting, cell.method)))


def grid(pattern: str, own_methods: Sequence[str]) -> list[Cell]:
    settings = {(cell.recipe, cell.setting): cell for cell in CELLS}.values()
    own = [
        replace(cell, method=path, options=(f"--model={path}",), published=None)
        for path in own_methods
        for cell in settings
    ]
    return [cell for cell in [*CELLS, *own] if re.search(pattern, title(cell))]


def folder_of(root: Path, cell: Cell, seed: int, extra: Sequence[str]) -> RunFolder:
    """Extra options get folders of their own, so that a shortened run is never shown as a full one."""
    variant = f"-{hashlib.sha256(' '.join(extra).encode()).hexdigest()[:6]}" if extra else ""
    return RunFolder(root / (re.sub(r"[^\w.]+", "-", title(cell)) + variant) / f"seed{seed}")


def line(cell: Cell, folders: Sequence[RunFolder]) -> str:
    summaries = [read_json(folder.summary) for folder in folders if folder.summary.exists()]
    cells = ["not run", "", ""]
    if summaries:
        scores = [one["test_mae"] if "test_mae" in one else 100 * one["test_accuracy"] for one in summaries]
        spread = f" ± {statistics.stdev(scores):.2f}" if len(scores) > 1 else ""
        labels = ", ".join(f"{count} {split}" for split, count in summaries[0]["labels_used"].items() if count)
        cells = [f"{statistics.mean(scores):.2f}{spread}", f"{len(scores)} x {summaries[0]['steps']} steps", labels]
    return "| " + " | ".join([title(cell), str(cell.published or ""), *cells]) + " |"


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", default="", help="a regular expression for the rows, such as '^cifar10 FixMatch$'")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--method", action="append", default=[], help="the class path of one more method")
    parser.add_argument("--index", type=int, help="run only this job, counted from 0: for job arrays")
    parser.add_argument("--table", action="store_true", help="run nothing; print the table and the number of jobs")
    parser.add_argument("--root", type=Path, default=Path("runs/reproduce"))
    options, extra = parser.parse_known_args(arguments)

    cells, failures = grid(options.only, options.method), 0
    jobs = [(cell, seed) for cell in cells for seed in range(options.seeds)]
    if options.index is not None and not 0 <= options.index < len(jobs):
        parser.error(f"--index must be from 0 to {len(jobs) - 1}")
    for index, (cell, seed) in enumerate(jobs):
        run = folder_of(options.root, cell, seed, extra)
        if not (options.table or run.summary.exists()) and options.index in (None, index):
            fit = [f"--recipe={cell.recipe}", *cell.options, *cell.shared_options, f"--seed_everything={seed}", *extra]
            code = subprocess.run([sys.executable, "-m", "ssl_lightning", "fit", *fit, f"--out={run.path}"]).returncode
            if code > 128:  # it was told to stop
                return code
            failures += code != 0
    print("\n| Row | Published | Here | Runs | Labels used |\n| --- | --- | --- | --- | --- |")
    for cell in cells:
        print(line(cell, [folder_of(options.root, cell, seed, extra) for seed in range(options.seeds)]))
    print(f"\n{len(jobs)} jobs in all; {failures} failed just now.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
