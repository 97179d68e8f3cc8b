"""What to do next with a finished run."""

from ssl_lightning.errors import counted
from ssl_lightning.runs.report import text
from ssl_lightning.runs.report.reported_run import ReportedRun
from ssl_lightning.runs.report.sections import Advice

WEAK_RECALL = 0.5
MIN_TEST_ROWS_OF_CLASS = 4
NAMED_CLASSES = 5
ANNOTATE = "ssl-lightning annotate JOB --data.source YOUR_DATA"
PREDICT = "ssl-lightning predict RUN --data.source NEW_ROWS --output predictions.csv"


def advice_for(run: ReportedRun) -> list[Advice]:
    """The steps that the run's figures call for, the most pressing first."""
    if fault := _unfit_for_use(run):
        steps = [fault, _suspects(run), _after_audit(run)]
    else:
        steps = [_use(run), _harm(run), _suspects(run), _weak_classes(run)]
    return [step for step in steps if step]


def _unfit_for_use(run: ReportedRun) -> Advice | None:
    summary = run.summary
    action = "Label more rows before you use this model."
    command = ANNOTATE if run.classes else ""
    if not summary["test_rows"]:
        return Advice(action, "There are too few labels to tell how good it is.", command)
    if run.classes:
        lowest, _ = summary["test_balanced_accuracy_interval"]
        # With one tested class, always answering it cannot be beaten.
        is_unproven = lowest <= summary["majority_balanced_accuracy"] < 1
        baseline = "one class"
    else:
        _, highest = summary["test_mae_interval"]
        is_unproven = highest >= summary["median_mae"]
        baseline = "the median"
    reason = f"The test does not show that it beats always answering {baseline}."
    return Advice(action, reason, command) if is_unproven else None


def _use(run: ReportedRun) -> Advice:
    if after_audit := _after_audit(run):
        return after_audit
    if run.classes and run.summary["unlabeled_rows"]:
        return Advice(
            "Certify labels for the unlabeled rows.",
            "This writes a random sample for you to label. Hand it back with --audit, and as many "
            "of the model's labels are accepted as stay within the error.",
            "ssl-lightning label RUN --max_error 0.05 --output labels.csv",
        )
    return Advice("Predict new rows.", "Expect the figures below on rows like these.", PREDICT)


def _after_audit(run: ReportedRun) -> Advice | None:
    if run.audit is None:
        return None
    left = run.audit.pool_rows - run.audit.accepted
    if not left:
        return Advice("Use the labels.", "The audit has certified the whole pool.")
    return Advice(
        f"Use the {run.audit.accepted:,} accepted labels; {left:,} rows still have none.",
        "An annotation job finishes the set, and asks only for the labels that it needs. Give it "
        "the filled audit too, so that this work counts.",
        f"{ANNOTATE} --data.labels FILLED_AUDIT",
    )


def _harm(run: ReportedRun) -> Advice | None:
    if text.verdict(run.summary) != text.DID_HARM:
        return None
    reason = "The unlabeled rows did harm. Check that they are like the labeled ones."
    return Advice("Fit again with --model Supervised.", reason)


def _suspects(run: ReportedRun) -> Advice | None:
    if not run.suspect_count:
        return None
    reason = (
        "The model is sure of another class for the rows that are listed below. Where the label is "
        "right, the model needs more rows of that kind."
    )
    return Advice(f"Check {counted(run.suspect_count, 'suspect label')}.", reason)


def _weak_classes(run: ReportedRun) -> Advice | None:
    tested = [row for row in run.per_class if row["rows"] >= MIN_TEST_ROWS_OF_CLASS]
    weak = [row for row in tested if row["recall"] < WEAK_RECALL]
    if not weak:
        return None
    weak.sort(key=lambda row: row["recall"])
    names = ", ".join(f"“{row['name']}”" for row in weak[:NAMED_CLASSES])
    if len(weak) > NAMED_CLASSES:
        names += f" and {len(weak) - NAMED_CLASSES} more"
    return Advice(f"Label more rows of {names}.", "The model finds fewer than half of their rows.")
