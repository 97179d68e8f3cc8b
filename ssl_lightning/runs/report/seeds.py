"""Runs that differ only in their seeds, as one line of a comparison."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ssl_lightning.runs.report.reported_run import ReportedRun
from ssl_lightning.runs.setting_names import flatten
from ssl_lightning.runtime.run_folder import read_json

SEEDS = ("seed_everything", "data.seed")
PLACES = ("data.source", "data.unlabeled", "data.labels")
# Left to the library, these follow the split, and so may change with its seed.
DECIDED_BY_THE_SPLIT = (
    "model.encoder",
    "model.ema_decay",
    "trainer.max_steps",
    "trainer.val_check_interval",
)
# Lines that differ in these are no fair comparison, whatever their methods.
CONDITIONS = ("data.", "model.encoder", "trainer.max_steps")
ROWS = "rows"  # stands for the data's contents among the settings


class Spread(NamedTuple):
    """One figure over seeds."""

    mean: float
    sd: float | None  # with n - 1 degrees of freedom
    seeds: int

    @classmethod
    def of(cls, values: Sequence[float | None]) -> "Spread | None":
        """None if any run lacks the figure."""
        if not values or None in values:
            return None
        numbers = np.array(values)
        sd = float(numbers.std(ddof=1)) if len(values) > 1 else None
        return cls(float(numbers.mean()), sd, len(values))

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval of the mean."""
        if self.sd is None:
            return None
        reach = float(stdtrit(self.seeds - 1, 0.975)) * self.sd / self.seeds**0.5
        return self.mean - reach, self.mean + reach


@dataclass
class Group:
    """Runs of one setting, by their pair of seeds."""

    settings: dict[str, Any]
    chosen: set[str]  # the settings that the user gave
    runs: dict[tuple[int, int], ReportedRun]
    name: str = ""

    @property
    def first(self) -> ReportedRun:
        """The run that was named first."""
        return next(iter(self.runs.values()))

    def figure(self, key: str) -> Spread | None:
        """One key of the summaries."""
        return Spread.of([run.summary.get(key) for run in self.runs.values()])

    def gain_over(self, baseline: "Group", key: str) -> Spread | None:
        """The paired ``gain`` or ``balanced_gain``, over seeds at which both had one test set."""
        shared = [seeds for seeds in self.runs if seeds in baseline.runs]
        paired = [self.runs[seeds].against(baseline.runs[seeds]) for seeds in shared]
        return Spread.of([summary.get(key) for summary in paired if summary])

    def over_steps(self, column: str, factor: float) -> tuple[list[float], list[float]]:
        """The mean curve, at the steps where every run logged ``column``."""
        values = defaultdict(list)
        for run in self.runs.values():
            for step, value in zip(*run.over_steps(column, factor), strict=True):
                values[step].append(value)
        steps = sorted(step for step in values if len(values[step]) == len(self.runs))
        return steps, [float(np.mean(values[step])) for step in steps]


def group_by_settings(runs: Sequence[ReportedRun]) -> list[Group]:
    """In the order in which they first appear. A repeat of a seed starts a group of its own."""
    groups: list[Group] = []
    for run in runs:
        settings, chosen = _settings_of(run)
        seeds = run.summary["seed"], run.summary.get("data_seed", run.summary["seed"])
        fitting = [one for one in groups if one.settings == settings and seeds not in one.runs]
        if fitting:
            fitting[0].runs[seeds] = run
        else:
            groups.append(Group(settings, chosen, {seeds: run}))
    _name(groups)
    return groups


def _settings_of(run: ReportedRun) -> tuple[dict[str, Any], set[str]]:
    config = run.folder.read_config()
    defaulted = set(config["defaulted"])
    left_out = {*SEEDS, *defaulted.intersection(DECIDED_BY_THE_SPLIT)}
    settings = {key: value for key, value in flatten(config) if value is not None}
    facts = read_json(run.folder.training) if run.folder.training.exists() else {}
    if "rows_digest" in facts:  # rows from memory lie in each run's own folder
        settings[ROWS] = facts["rows_digest"]
        left_out.update(PLACES)
    settings = {key: value for key, value in settings.items() if key not in left_out}
    return settings, {*settings} - defaulted - {ROWS}


def _name(groups: Sequence[Group]) -> None:
    """After the method, its options that differ within it, and conditions that differ at all."""
    for group in groups:
        method = group.first.summary["method"]
        alike = [other for other in groups if other.first.summary["method"] == method]
        differences = []
        for key, value in group.settings.items():
            others = groups if key.startswith(CONDITIONS) else alike
            if key in group.chosen and any(other.settings.get(key) != value for other in others):
                differences.append(f"{key}={value}")
        group.name = ", ".join([method, *differences])
    names = [group.name for group in groups]
    for group in groups:
        if names.count(group.name) > 1:
            group.name += f" ({group.first.name})"
