"""Label Studio's JSON: tasks out, and annotations in (labelstud.io/guide/task_format)."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit
from xml.etree import ElementTree

import pandas as pd

from ssl_lightning.datamodules.readers.listing import Listing, valid_text
from ssl_lightning.datamodules.readers.sheets import Entry
from ssl_lightning.datamodules.readers.text_files import read_text
from ssl_lightning.errors import UsageError, option
from ssl_lightning.labeling.job.snapshot import Snapshot
from ssl_lightning.labeling.job.views import Question
from ssl_lightning.labeling.sheet import OTHER
from ssl_lightning.runtime.files import deliver

ID_KEY = "row_id"  # a short export replaces the key "id" by the task's own number
CHOICES_NAME = "label"
LOCAL_FILES = "/data/local-files/?d="
MEDIA_KEYS = ("text", "image", "audio")

Task = dict[str, Any]


def write_tasks(path: Path, now: Snapshot, rows: Sequence[int]) -> Path | None:
    """Write tasks for ``rows``, and beside them the labeling configuration, as ``.xml``.

    Returns:
        The folder that Label Studio must serve the files from; None for texts.
    """
    listing = now.rows.listing
    modality = listing.modality
    if not isinstance(listing.inputs[0], str):
        raise UsageError("Label Studio can show texts and files, but not embedded files or arrays.")
    if path.suffix.lower() != ".json":
        raise UsageError(f"{path}: Label Studio's tasks are JSON. End the name with .json.")
    if not now.classes:
        raise UsageError(
            "Label Studio offers a fixed list of classes, and the job knows none yet. Name them "
            f"with {option('data.classes')}."
        )
    root = None
    if modality != "text":
        # Label Studio wants its storage to be a folder below the document root.
        root = Path(os.path.commonpath([Path(str(file)).parent for file in listing.inputs])).parent
    tasks = []
    for row in rows:
        question = now.question(row)
        if now.is_done and now.audit is not None:  # the table's label, not a later model's
            question = replace(question, guesses=(now.audited_guess(row),))
        content = now.rows.content(row)
        if isinstance(content, Path) and root:
            content = LOCAL_FILES + quote(os.fsencode(content.relative_to(root).as_posix()))
        tasks.append(_task(question, modality, str(content)))
    with deliver(path) as file:
        file.write_text(json.dumps(tasks, indent=1), encoding="utf-8")
    with deliver(path.with_suffix(".xml")) as file:
        file.write_text(_configuration(modality, now.classes), encoding="utf-8")
    return root


def _task(question: Question, modality: str, content: str) -> Task:
    task: Task = {"data": {modality: content, ID_KEY: question.id}}
    if question.label is not None:
        task["annotations"] = [{"result": _result(question.label, modality)}]
    elif question.guesses:
        best = question.guesses[0]
        task["predictions"] = [{"score": best.probability, "result": _result(best.label, modality)}]
    return task


def _result(label: str, modality: str) -> list[Task]:
    value = {"choices": [label]}
    return [{"from_name": CHOICES_NAME, "to_name": modality, "type": "choices", "value": value}]


def _configuration(modality: str, classes: list[str]) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, modality.capitalize(), name=modality, value=f"${modality}")
    choices = ElementTree.SubElement(view, "Choices", name=CHOICES_NAME, toName=modality)
    for name in dict.fromkeys([*classes, OTHER]):
        ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def read_export(path: Path, listing: Listing) -> list[Entry] | None:
    """The annotations in an export as JSON or JSON-MIN; None if the file is no such thing.

    A cancelled annotation is a skip. Predictions are never read.
    """
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    try:
        tasks = json.loads(read_text(path))
    except ValueError:
        return None  # the reader of tables names the fault
    if not isinstance(tasks, list) or not tasks or not all(map(_is_task, tasks)):
        return None
    try:
        return [_entry(task, label, listing) for task in tasks for label in _labels(path, task)]
    except (KeyError, TypeError, AttributeError):
        raise UsageError(f"{path} is not as Label Studio exports it. Export it as JSON.") from None


def with_row_ids(table: pd.DataFrame) -> pd.DataFrame:
    """``table``, with the job's ids if it is an export as CSV, whose ``id`` numbers the tasks."""
    is_export = {ID_KEY, "annotation_id"} <= set(table.columns)
    return table.assign(id=table[ID_KEY]) if is_export else table


def _is_task(task: object) -> bool:
    if not isinstance(task, dict):
        return False
    return isinstance(task.get("data"), dict) or ID_KEY in task


def _labels(path: Path, task: Task) -> list[str]:
    """What each annotator chose."""
    if ID_KEY in task:
        chosen = task.get(CHOICES_NAME)
        picks = [chosen["choices"] if isinstance(chosen, dict) else [chosen]] if chosen else []
    else:
        annotations = task.get("annotations") or []
        results = [each["result"] for each in annotations if not each.get("was_cancelled")]
        values = [part["value"] for result in results for part in result]
        picks = [value["choices"] for value in values if value.get("choices")]
        if annotations and not results:
            return ["?"]
    if several := [pick for pick in picks if len(pick) > 1]:
        raise UsageError(f"{path}: a task has the choices {several[0]}, but a row has one class.")
    return [str(pick[0]) for pick in picks]


def _entry(task: Task, label: str, listing: Listing) -> Entry:
    """A task that went out from this job is found by its id, and any other by its content."""
    data = task if ID_KEY in task else task["data"]
    content = next((valid_text(str(data[key])) for key in MEDIA_KEYS if key in data), "")
    if listing.modality != "text":
        address = urlsplit(content)
        content = parse_qs(address.query).get("d", [address.path])[0]
    row_id = str(data.get(ID_KEY, content))
    return Entry(
        row_id, label, content.strip(), key="", is_rejected=False, is_guess=False, is_picked=False
    )
