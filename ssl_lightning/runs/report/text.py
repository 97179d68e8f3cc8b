"""A run's answer in words, for the terminal and the page."""

from typing import Any

SHOWN_CLASSES = 10
DID_HARM = "no, they did harm"


def figure(summary: dict[str, Any], key: str) -> str:
    """One number of a summary, with its interval if it has one.

    Example:
        >>> figure({"task": "classification", "gain": 0.03, "gain_interval": (-0.01, 0.07)}, "gain")
        '+3.0 points (-1.0 to +7.0)'
    """
    is_regression = summary["task"] == "regression"
    is_gain = key.endswith("gain")
    sign = "+" if is_gain else ""

    def show(value: float) -> str:
        return f"{value:{sign}.4g}" if is_regression else f"{100 * value:{sign}.1f}"

    text = show(summary[key])
    if not is_regression:
        text += " points" if is_gain else "%"
    if interval := summary.get(f"{key}_interval"):
        low, high = interval
        text += f" ({show(low)} to {show(high)})"
    return text


def percent(share: float | None) -> str:
    """A share as a percentage; empty if it is unknown."""
    return "" if share is None else f"{share:.1%}"


def deciding_gain(summary: dict[str, Any]) -> str:
    """The key of the gain that decides. Plain accuracy would reward giving up a rare class."""
    return "balanced_gain" if "balanced_gain" in summary else "gain"


def verdict(summary: dict[str, Any]) -> str:
    """Whether the unlabeled rows helped."""
    if "gain" not in summary:
        return "not measured"
    low, high = summary[f"{deciding_gain(summary)}_interval"]
    if low > 0:
        return "yes"
    return DID_HARM if high < 0 else "cannot tell"


def caveats(summary: dict[str, Any]) -> list[str]:
    """What a reader has to know about the rows that were tested on."""
    notes = list(summary.get("test_notes", []))
    units = summary["test_units"]
    if units < summary["test_rows"]:
        notes.insert(0, f"Copies and groups count once, so the intervals rest on {units:,} units.")
    return notes


def describe(summary: dict[str, Any]) -> str:
    """A summary as plain text: the scores, the classes, and whether the unlabeled rows helped."""
    is_regression = summary["task"] == "regression"
    title = "Mean absolute error" if is_regression else "Accuracy"
    if not summary["test_rows"] and not summary["labels_spent"]:
        return (
            "The model learned from the class names alone, so it cannot estimate its accuracy. "
            "Label 10 or more random rows for an estimate."
        )
    if not summary["test_rows"]:
        return f"{title} is unknown: there are too few distinct labeled rows to test on."
    rows = "cross-validated labels" if summary["cross_validated"] else "test rows"
    lines = [
        f"{title} on {summary['test_rows']:,} {rows}, with 95% intervals:",
        *_model_table(summary),
    ]
    if not is_regression:
        lines += _class_table(summary["per_class"])
    lines += caveats(summary)
    if "gain" in summary:
        gain = figure(summary, deciding_gain(summary))
        if not is_regression:
            gain += " of balanced accuracy"
        lines.append(f"Did they help? {verdict(summary).capitalize()}: {gain}.")
    return "\n".join(lines)


def _model_table(summary: dict[str, Any]) -> list[str]:
    if summary["task"] == "regression":
        metrics = ["mae"]
        models = {"median": "always the median"}
        table = []
    else:
        metrics = ["accuracy", "balanced_accuracy"]
        models = {"majority": f"always {summary['majority_class']!r}"}
        table = [["", "accuracy", "balanced accuracy"]]
    if "gain" in summary:
        models |= {"labels_only": "with labels only", "test": "with the unlabeled rows"}
    else:
        models["test"] = summary["method"]
    for key, name in models.items():
        figures = [figure(summary, f"{key}_{metric}") for metric in metrics]
        table.append([name, *figures])
    return _aligned(table)


def _class_table(per_class: dict[str, dict[str, Any]]) -> list[str]:
    names = [name for name, scores in per_class.items() if scores["rows"]]
    heading = "class"
    if len(names) > SHOWN_CLASSES:
        names = sorted(names, key=lambda name: per_class[name]["recall"])[:SHOWN_CLASSES]
        heading = "weakest classes"
    titles = {
        "precision": "precision",
        "recall": "recall",
        "labels_only_recall": "recall with labels only",
    }
    keys = [key for key in titles if key in per_class[names[0]]]
    table = [[heading, "rows", *(titles[key] for key in keys)]]
    for name in names:
        scores = per_class[name]
        shares = [percent(scores[key]) for key in keys]
        table.append([name, f"{scores['rows']:,}", *shares])
    return ["", *_aligned(table), ""]


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
