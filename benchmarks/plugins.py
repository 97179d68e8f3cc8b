"""What SemiReward and PabLO add to their base methods, on frozen features with few labels.

Run ``python -m benchmarks.plugins``. It prints the tables of docs/plugins.md.
"""

import argparse
import functools
import logging
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from scipy import stats

from benchmarks.data import features
from ssl_lightning import methods
from ssl_lightning.batch import NO_LABEL
from ssl_lightning.callbacks import PabLO, SemiReward
from ssl_lightning.datamodules import TensorDataModule
from ssl_lightning.datamodules.base import Splits
from ssl_lightning.selection.confidence import log_odds, ranking_quality

STEPS, TEST_EVERY, MAX_POOL = 200, 10, 4_000
# Labels for each class, and rows of cal, which is as large as th.
SETS = {"ag_news": (10, 500), "eurosat": (4, 250), "digits": (4, 250), "cifar100": (4, 500)}
PLUGINS: dict[str, Callable[[], Callback]] = {
    "SemiReward": SemiReward,
    "SemiReward(paper)": lambda: SemiReward(paper=True),
    "PabLO": PabLO,
    "PabLO(paper)": lambda: PabLO(confidence="paper"),
}
ALL_LABELS = "trained on cal + th"


class FewLabels(TensorDataModule):
    """A quarter of the rows are the test set, for every seed. The seed draws the other splits."""

    prints_overview = False

    def __init__(self, name: str, seed: int, train_on_held_out: bool) -> None:
        super().__init__(*features(name), seed=seed, labeled_batch=32, unlabeled_batch=128)
        self.name, self.train_on_held_out = name, train_on_held_out

    def split(self, held_out: bool) -> Splits:
        (per_class, size), targets = SETS[self.name], self.targets.numpy()
        order = torch.randperm(len(targets), generator=torch.Generator().manual_seed(0)).numpy()
        test, rest = np.split(order, [len(order) // 4])
        rest = self.rng(2).permutation(rest)
        labeled = np.concatenate([rest[targets[rest] == label][:per_class] for label in np.unique(targets)])
        cal, th, pool = np.split(rest[~np.isin(rest, labeled)], [size, 2 * size])
        splits = {"labeled": labeled, "unlabeled": pool[:MAX_POOL], "test": test}
        if self.train_on_held_out:
            return splits | {"labeled": np.concatenate([labeled, cal, th])}
        return splits | {"cal": cal, "th": th} if held_out else splits


class Curve(Callback):
    """The averaged model's test accuracy in percent, every few steps, and a plug-in's verdicts on the pool."""

    def __init__(self, plugin: Callback | None) -> None:
        self.plugin = plugin
        self.accuracies: list[float] = []
        self.pool: list[float] = []

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        if self.plugin and trainer.global_step in (STEPS // 10, STEPS):
            self.pool += judge_pool(pl_module, self.plugin)
        if trainer.global_step % TEST_EVERY == 0:
            data, average = pl_module.data, pl_module.average.network
            if not self.accuracies:  # the encoder has nothing to learn
                self.features = pl_module.infer(data, data.splits["test"]).features
            right = average.head(self.features).argmax(dim=1).cpu() == data.targets[data.splits["test"]]
            self.accuracies.append(100 * right.float().mean().item())


class Result(NamedTuple):
    curve: list[float]
    pool: list[float]  # two figures after a tenth of the steps, and the same two at the end


def judge_pool(model: Any, plugin: Callback) -> tuple[float, float]:
    """PabLO's error and coverage in percent; or the AUROCs of the reward and the softmax, for the same labels."""
    rows = model.data.splits["unlabeled"]
    positions, truth = torch.arange(len(rows), device=model.device), model.data.targets[rows].to(model.device)
    if isinstance(plugin, PabLO):
        labels = plugin.table(positions)
        accepted = labels != NO_LABEL
        return 100 * (labels != truth)[accepted].float().mean().item(), 100 * accepted.float().mean().item()
    assert isinstance(plugin, SemiReward)
    outputs = model.infer(model.data, rows)
    labels = outputs.logits.argmax(dim=1)
    rewards, odds = plugin.reward(outputs, labels, positions), log_odds(outputs.logits, labels)
    return ranking_quality(rewards, labels == truth), ranking_quality(odds, labels == truth)


@functools.cache
def run(name: str, method: str, extra: str, seed: int) -> Result:
    plugins = [PLUGINS[extra]()] if extra in PLUGINS else []
    model, curve = getattr(methods, method)(freeze=True), Curve(plugins[0] if plugins else None)
    quiet: Any = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = Trainer(accelerator="cpu", max_steps=STEPS, callbacks=[*plugins, curve], **quiet)
    trainer.fit(model, FewLabels(name, seed, extra == ALL_LABELS))
    return Result(curve.accuracies, curve.pool)


@dataclass
class Comparison:
    """One method on one data set, without and with something extra, paired by seed."""

    name: str
    method: str
    extra: str
    seeds: Sequence[int]

    def __post_init__(self) -> None:
        base, other = ([run(self.name, self.method, extra, seed) for seed in self.seeds] for extra in ("", self.extra))
        self.base, self.other = (np.array([result.curve for result in results]) for results in (base, other))
        self.gains, self.pool = (self.other - self.base)[:, -1], np.array([result.pool for result in other])

    @property
    def speedup(self) -> float:
        """All steps, over those after which the mean curve stays at the base's final accuracy; 0 if it never does."""
        holds = np.minimum.accumulate(self.other.mean(axis=0)[::-1]) >= self.base[:, -1].mean()
        return len(holds) / (len(holds) - holds.sum() + 1) if holds.any() else 0.0

    def cells(self) -> list[str]:
        (per_class, size), classes = SETS[self.name], len(features(self.name)[1].unique())
        labels = f"{per_class * classes}" + ("" if "SemiReward" in self.extra else f" + {size} + {size}")
        accuracies = [f"{curves[:, -1].mean():.1f}" for curves in (self.base, self.other)]
        return [self.name, self.method, self.extra, labels, *accuracies, interval(self.gains)]


def interval(values: np.ndarray) -> str:
    """The mean and its 95% t interval."""
    mean, reach = values.mean(), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return f"{mean:+.1f} ({mean - reach:+.1f} to {mean + reach:+.1f})"


def print_table(comparisons: Iterable[Comparison], columns: dict[str, Callable[[Comparison], str]]) -> None:
    """A row for each comparison, as it finishes; then each extra's gain, averaged within each seed."""
    header = ["Data", "Method", "With", "Labels", "Base", "Result", "Gain (95% interval)", *columns]
    for cells in (header, ["---"] * len(header)):
        print("|", " | ".join(cells), "|")
    gains: dict[str, list[np.ndarray]] = {}
    for each in comparisons:
        more = [column(each) if each.pool.size else "" for column in columns.values()]
        print("|", " | ".join(each.cells() + more), "|", flush=True)
        gains.setdefault(each.extra, []).append(each.gains)
    print(*(f"\nMean gain, {extra}: {interval(np.mean(rows, axis=0))}" for extra, rows in gains.items()), "\n")


def semireward(seeds: Sequence[int]) -> None:
    cases = [(method, "SemiReward") for method in ("PseudoLabel", "FlexMatch", "SoftMatch")]
    cases.append(("FlexMatch", "SemiReward(paper)"))
    print_table(
        (Comparison(name, *case, seeds) for name in [*SETS][:3] for case in cases),
        {
            "Fewer steps": lambda each: f"{each.speedup:.1f}x" if each.speedup else "never",
            "AUROC at stage 2": lambda each: "{:.3f} / {:.3f}".format(*each.pool.mean(axis=0)[:2]),
            "AUROC at the end": lambda each: "{:.3f} / {:.3f}".format(*each.pool.mean(axis=0)[2:]),
        },
    )


def pablo(seeds: Sequence[int]) -> None:
    def errors(each: Comparison) -> str:
        found = each.pool[each.pool[:, 3] > 0, 2]
        return f"{found.mean():.1f}, {found.max():.1f}" if len(found) else "none accepted"

    cases = [(method, extra) for method in ("FixMatch", "FreeMatch") for extra in ("PabLO", ALL_LABELS)]
    cases.insert(1, ("FixMatch", "PabLO(paper)"))
    print_table(
        (Comparison(name, *case, seeds) for name in SETS for case in cases),
        {"Pool error: mean, worst": errors, "Coverage": lambda each: f"{each.pool[:, 3].mean():.0f}"},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["semireward", "pablo"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for table in (semireward, pablo):
        if options.only in (None, table.__name__):
            table(options.seeds)


if __name__ == "__main__":
    main()
