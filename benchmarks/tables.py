"""Writes the manual's tables from the committed results of ``ssl-lightning reproduce``.

python -m benchmarks.tables

A page asks for a table with ``<!-- results: PATTERN -->`` and ends it with ``<!-- end -->``.
Runs with overrides, such as SemiReward's controls, do not ship in the wheel and lie in benchmarks/results.
"""

import re
from dataclasses import replace
from pathlib import Path

from ssl_lightning.reproduce.queue import ROWS
from ssl_lightning.reproduce.results import SHIPPED, as_markdown, table
from ssl_lightning.run_folder import read_json

PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
FOLDERS = SHIPPED, Path(__file__).parent / "results"
SLOT = re.compile(r"(<!-- results: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
HEADINGS = {"row": "Row", "labels": "Labels", "published": "Published", "val": "Val", "mean": "Test", "sd": "SD"}
HEADINGS |= {"seeds": "Seeds", "device": "Device"}


def markdown_for(pattern: str) -> str:
    """The rows that have been run, in the queue's order. A run with overrides follows its row, under a longer name."""
    runs = [read_json(path) for folder in FOLDERS for path in sorted(folder.glob("*.json"))]
    named = [run | {"row": " ".join([run["row"], *(f"`{option}`" for option in run["overrides"])])} for run in runs]
    suffixes = sorted(
        {(run["row"], name["row"].removeprefix(run["row"])) for run, name in zip(runs, named, strict=True)}
    )
    rows = [replace(row, method=row.method + suffix) for row in ROWS for name, suffix in suffixes if name == row.name]
    rows = [row for row in rows if re.search(pattern, row.name)]
    lines = [
        test | {"val": val["mean"]} for test, val in zip(table(rows, named), table(rows, named, "val"), strict=True)
    ]
    columns = [column for column in HEADINGS if any(line[column] for line in lines)]
    return as_markdown([{HEADINGS[column]: line[column] for column in columns} for line in lines])


def filled_in(text: str) -> str:
    return SLOT.sub(lambda slot: f"{slot[1]}\n{markdown_for(slot[2])}\n\n{slot[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled_in(page.read_text(encoding="utf-8")), encoding="utf-8")
