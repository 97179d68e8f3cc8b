"""A run's answer in words, for the terminal and the page."""

from typing import Any


def figure(summary: dict[str, Any], key: str) -> str:
    """One number of a summary, with its interval if it has one."""
    is_gain = key == "gain"

    def show(value: float) -> str:
        sign = "+" if is_gain else ""
        return f"{value:{sign}.4g}" if summary["task"] == "regression" else f"{100 * value:{sign}.1f}"

    unit = "" if summary["task"] == "regression" else " points" if is_gain else "%"
    interval = summary.get(f"{key}_interval")
    return show(summary[key]) + unit + (f" ({show(interval[0])} to {show(interval[1])})" if interval else "")


def verdict(summary: dict[str, Any]) -> str:
    """Whether the unlabeled rows helped."""
    if "gain" not in summary:
        return "not measured"
    low, high = summary["gain_interval"]
    return "yes" if low > 0 else "no, they did harm" if high < 0 else "cannot tell"


def describe(summary: dict[str, Any]) -> str:
    metric, title = ("mae", "Mean absolute error") if summary["task"] == "regression" else ("accuracy", "Accuracy")
    if not summary["test_rows"]:
        return f"{title} is unknown: there are too few labels to test on."
    rows = "cross-validated labels" if summary["cross_validated"] else "test rows"
    lines = [f"{title} on {summary['test_rows']:,} {rows}, with 95% intervals:"]
    if "gain" not in summary:
        return "\n".join([*lines, f"  {summary['method']}: {figure(summary, f'test_{metric}')}"])
    lines.append(f"  with labels only:         {figure(summary, f'labels_only_{metric}')}")
    lines.append(f"  with the unlabeled rows:  {figure(summary, f'test_{metric}')}")
    return "\n".join([*lines, f"Did they help? {verdict(summary).capitalize()}: {figure(summary, 'gain')}."])
