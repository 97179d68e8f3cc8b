"""The report of an annotation job, in the form of a run's."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ssl_lightning.errors import UsageError, counted
from ssl_lightning.labeling.job_files import REPORT
from ssl_lightning.runs.examples import EXAMPLES, Example, preview
from ssl_lightning.runs.report import pool_map, save_page
from ssl_lightning.runs.report.intervals import WeightedRows
from ssl_lightning.runs.report.sections import (
    MAX_SUSPECTS,
    Advice,
    BoundedRows,
    Certificate,
    render_template,
)
from ssl_lightning.runs.report.text import figure
from ssl_lightning.runtime.seeds import Stream, random_stream

if TYPE_CHECKING:
    from ssl_lightning.labeling.job import AnnotationJob, Findings, Question, Status

log = logging.getLogger(__name__)

RESUME = "ssl-lightning annotate JOB"


class ClassLine(NamedTuple):
    """One class: its test rows and scores, and its rows in the table."""

    name: str
    rows: int
    precision: float | None
    recall: float | None
    human_rows: int
    model_rows: int


class Share(NamedTuple):
    """An estimate from 0 to 1, with its 95% interval."""

    value: float
    interval: tuple[float, float]

    @property
    def text(self) -> str:
        """As a run's report words it."""
        summary = {"task": "classification", "share": self.value, "share_interval": self.interval}
        return figure(summary, "share")


class Scores(NamedTuple):
    """The model's, on ``rows`` that it had not trained on, beside the majority baseline's."""

    rows: int
    accuracy: Share
    balanced_accuracy: Share
    majority_class: str
    majority_accuracy: float
    majority_balanced_accuracy: float
    per_class: list[ClassLine]


def write_report(job: "AnnotationJob", output: str | Path | None = None) -> Path:
    """Write the report, by default into the job's folder, and return its path."""
    path = Path(output or job.folder / REPORT).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"Cannot write a job's report as {path.name}. Use .html.")
    save_page(path, render_report(job))
    return path


def refresh_report(job: "AnnotationJob") -> None:
    """As :func:`write_report`, where nobody has asked for it: a failure is only a warning."""
    try:
        write_report(job)
    except UsageError as error:
        log.warning("%s", error)


def render_report(job: "AnnotationJob") -> str:
    """The report's HTML, at any stage of the job."""
    status = job.status()
    findings = job.findings()
    suspects = enumerate(findings.suspects[:MAX_SUSPECTS])
    return render_template(
        "job.html",
        names=[job.folder.name],
        status=status,
        advice=_advice(status, findings, has_files=job.modality in ("image", "audio")),
        certificate=_certificate(status, findings),
        scores=score(findings),
        is_from_audit=findings.is_from_audit,
        suspects=[_example(job, one, rank < EXAMPLES[job.modality]) for rank, one in suspects],
        suspect_count=len(findings.suspects),
        layers=pool_map.layers_of(_map_points(findings), findings.classes),
    )


def score(findings: "Findings") -> Scores | None:
    """The weighted scores of a job's model; None if no row has tested it."""
    true, weights = findings.true, findings.weights
    if not len(true):
        return None
    count = len(findings.classes)
    is_right = true == findings.predicted
    # scikit-learn has these scores, but importing it takes longer than a small job's round.
    right_weights = np.bincount(true, weights * is_right, count)
    class_weights = np.bincount(true, weights, count)
    predicted_weights = np.bincount(findings.predicted, weights, count)
    tested = np.bincount(true, minlength=count)
    by_person = np.bincount(findings.labels[findings.is_human], minlength=count)
    in_table = np.bincount(findings.labels[findings.labels >= 0], minlength=count)
    per_class = [
        ClassLine(
            findings.classes[class_id],
            int(tested[class_id]),
            precision=_ratio(right_weights[class_id], predicted_weights[class_id]),
            recall=_ratio(right_weights[class_id], class_weights[class_id]),
            human_rows=int(by_person[class_id]),
            model_rows=int(in_table[class_id] - by_person[class_id]),
        )
        for class_id in np.flatnonzero(in_table)
    ]
    return Scores(
        len(true),
        accuracy=_share(is_right, weights),
        balanced_accuracy=_share(is_right, weights / class_weights[true]),
        majority_class=findings.classes[class_weights.argmax()],
        majority_accuracy=float(class_weights.max() / weights.sum()),
        majority_balanced_accuracy=1 / np.count_nonzero(tested),
        per_class=per_class,
    )


def _share(hits: np.ndarray, weights: np.ndarray) -> Share:
    rows = WeightedRows(np.arange(len(hits)), weights)
    return Share(rows.mean(hits), rows.share_interval(hits))


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _advice(status: "Status", findings: "Findings", has_files: bool) -> list[Advice]:
    if status.state == "done":
        steps = [Advice("Use labels.csv.", "It is in the job's folder, and has every row.")]
    else:
        forecast = "" if status.left is None else f": about {counted(status.left, 'row')} to go"
        steps = [Advice(f"Go on labeling{forecast}.", status.reason, RESUME)]
    if count := len(findings.suspects):
        action = f"Take a second look at {counted(count, 'label')} that the model doubts."
        reason = "The bound takes a person's labels as right. Press ? in the page."
        steps.append(Advice(action, reason, f"{RESUME} --review"))
    if status.state != "done":
        return steps
    if has_files:
        reason = "They hold links, and your files stay where they are."
        steps.append(Advice("Get class folders.", reason, f"{RESUME} --class_folders sorted"))
    reason = "It learns from the whole table."
    return [*steps, Advice("Fit a model for new rows.", reason, f"{RESUME} --train runs/final")]


def _certificate(status: "Status", findings: "Findings") -> Certificate:
    lines = [BoundedRows(**group._asdict()) for group in findings.certificate]
    claim = status.reason
    if status.state != "done":
        cause = "the bound is above its aim" if lines else "no audit has been drawn"
        claim = f"The table is not certified yet: {cause}."
    note = "The bound takes a person's labels as right."
    if lines:
        note += (
            " An audit draws doubtful rows more often, so its share of errors is above the "
            "model's. The errors that it finds are corrected in the table."
        )
    return Certificate(claim, status.state == "done", lines, note)


def _example(job: "AnnotationJob", suspect: "Question", with_content: bool) -> Example:
    best = suspect.guesses[0]
    example: Example = {
        "id": suspect.id,
        "predicted": best.label,
        "true": suspect.label,
        "confidence": best.probability,
    }
    if with_content:
        content = job.content(suspect.row)
        item = str(content) if isinstance(content, Path) else content
        with suppress(UsageError):  # a file that has gone is still listed
            example |= preview(item, job.modality, job.preprocessing)
    return example


def _map_points(findings: "Findings") -> pool_map.MapPoints:
    rng = random_stream(0, Stream.POOL_MAP)
    unlabeled = rng.permutation(np.flatnonzero(~findings.is_human))[: pool_map.MAX_UNLABELED]
    labeled = rng.permutation(np.flatnonzero(findings.is_human))[: pool_map.MAX_LABELED]
    rows = np.concatenate([unlabeled, labeled])
    features = findings.features[rows].float().numpy()
    return pool_map.map_points(features, findings.labels[rows], findings.is_human[rows], rng)
