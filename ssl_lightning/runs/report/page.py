"""What the report shows."""

from collections.abc import Mapping, Sequence

from ssl_lightning.runs.report import seed_table, text
from ssl_lightning.runs.report.advice import advice_for
from ssl_lightning.runs.report.charts import Chart, chart
from ssl_lightning.runs.report.reported_run import ReportedRun, read_runs
from ssl_lightning.runs.report.sections import render_template
from ssl_lightning.runs.report.seeds import Group, group_by_settings
from ssl_lightning.runtime.run_folder import RunFolder

STEP_CHARTS = {
    "val_accuracy": "Validation accuracy (%)",
    "train_accuracy": "Accuracy on the labeled batch (%)",
    "val_mae": "Validation error",
    "train_mae": "Error on the labeled batch",
    "coverage": "Pseudo-label coverage: rows with any weight (%)",
    "mean_weight": "Mean pseudo-label weight",
    "pseudo_label_accuracy": "Pseudo-label accuracy, weighted (%)",
    "pseudo_label_mae": "Pseudo-label error, weighted",
    "threshold": "Mean threshold",
    "th_error": "Error of the accepted th rows (%)",
    "loss": "Loss",
}


def _step_charts(curves: Mapping[str, ReportedRun | Group], has_soft_weights: bool) -> list[Chart]:
    found = []
    for column, title in STEP_CHARTS.items():
        if column == "mean_weight" and not has_soft_weights:
            continue  # it would repeat the coverage
        factor = 100 if "%" in title else 1
        series = {name: source.over_steps(column, factor) for name, source in curves.items()}
        found.append(chart(title, "step", series))
    return [one for one in found if one]


def _test_charts(runs: Sequence[ReportedRun]) -> list[Chart]:
    curves = {run.name: run.error_by_coverage() for run in runs if run.classes}
    tests = {run.name: run.test for run in runs if not run.classes}
    values = {name: (test["true"], test["predicted"]) for name, test in tests.items()}
    residuals = {name: (true, predicted - true) for name, (true, predicted) in values.items()}
    found = [
        chart("Test error (%) against coverage", "most confident rows kept (%)", curves),
        chart("Predicted value", "true value", values, dots=True),
        chart("Predicted minus true value", "true value", residuals, dots=True),
    ]
    return [one for one in found if one]


def render(folders: Sequence[RunFolder]) -> str:
    """The HTML of the report of one finished run, or of a comparison of several."""
    runs = read_runs(folders)
    has_soft_weights = any(run.has_soft_weights for run in runs)
    groups = group_by_settings(runs) if len(runs) > 1 else []
    if 0 < len(groups) < len(runs):
        return render_template(
            "seeds.html",
            groups=groups,
            names=[group.name for group in groups],
            table=seed_table.cells_of(seed_table.lines_of(groups)),
            charts=_step_charts({group.name: group for group in groups}, has_soft_weights),
            figure=text.figure,
        )
    step_charts = _step_charts({run.name: run for run in runs}, has_soft_weights)
    return render_template(
        "page.html",
        advice_for=advice_for,
        runs=runs,
        names=[run.name for run in runs],
        charts=[*step_charts, *_test_charts(runs)],
        caveats=text.caveats,
        deciding_gain=text.deciding_gain,
        figure=text.figure,
        verdict=text.verdict,
    )
