"""Every command from start to end, in a new process, on 2,000 AG News rows with 200 labels.

python -m benchmarks.interfaces
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import pandas as pd

from benchmarks.common import print_machine, print_table, seconds
from benchmarks.data import listing

ROWS, LABELS = 2_000, 200
COMMANDS = {
    "`--help`": "--help",
    "`fit`: encoding, training, cross-validation, report": "fit --data.source rows.csv --out first",
    "`fit` again, on the cached features": "fit --data.source rows.csv --out second",
    "`fit`, start-up and one step": "fit --data.source rows.csv --trainer.max_steps 1",
    "`test`": "test first",
    "`predict`, 200 new rows": "predict first --data.source new.csv",
    "`label`": "label first",
    "`report`": "report first",
    "`export`": "export first",
}


def commands(folder: str) -> Iterator[list]:
    news = listing("ag_news")
    table = pd.DataFrame({"text": news.inputs, "label": [*news.labels[:LABELS], *[""] * (len(news) - LABELS)]})
    table[:ROWS].to_csv(f"{folder}/rows.csv", index=False)
    table[-200:].to_csv(f"{folder}/new.csv", index=False)
    options = dict(
        cwd=folder, env=os.environ | {"SSL_LIGHTNING_CACHE": f"{folder}/cache"}, capture_output=True, check=True
    )
    programs = {"For scale: `import lightning`": ["-c", "import lightning"]}
    programs |= {name: ["-m", "ssl_lightning", *line.split()] for name, line in COMMANDS.items()}
    for name, program in programs.items():
        yield [name, seconds(lambda program=program: subprocess.run([sys.executable, *program], **options), 1, False)]


if __name__ == "__main__":
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["Command", "Seconds"], commands(scratch))
