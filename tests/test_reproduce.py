from pathlib import Path

import official
import pytest
from kit import summary

from benchmarks import reproduce
from benchmarks.published import CELLS
from ssl_lightning.cli.parsing import build

ONE_OF_EACH_KIND = {
    (cell.method, cell.recipe == "svhn"): cell
    for cell in CELLS
    if "max_error 0.1" in cell.method or "," not in cell.method
}


@pytest.mark.parametrize("cell", ONE_OF_EACH_KIND.values(), ids=reproduce.title)
def test_a_rows_command_builds_the_method_that_it_names(cell):
    cli = build("fit", [f"--recipe={cell.recipe}", *cell.options, *cell.shared_options])
    assert cell.method.startswith(type(cli.model).__name__)
    built = {type(callback).__name__ for callback in cli.trainer.callbacks}
    assert all((name in built) == (name in cell.method) for name in ("PabLO", "SemiReward"))


def test_a_job_index_runs_one_seed_of_a_users_method_and_only_once(capsys):
    official.cifar10_hub(Path("data"))
    options = r"--only=^cifar10\s(FixMatch|.*FlexMatch)$ --method=ssl_lightning.FlexMatch"
    options += " --seeds=2 --index=3 --root=grid"
    small = "--data.source=data --data.num_labeled=4 --data.unlabeled_batch=2 "
    small += "--model.encoder=wrn-10-1 --trainer.max_steps=2"
    assert reproduce.main([*options.split(), *small.split()]) == 0
    (run,) = Path("grid").glob("*/seed*")
    assert (summary(run)["method"], summary(run)["seed"]) == ("FlexMatch", 1)
    table = capsys.readouterr().out
    assert "| cifar10 FixMatch | 88.15 | not run |" in table
    assert f"{100 * summary(run)['test_accuracy']:.2f} | 1 x 2 steps | 4 labeled, 30 val |" in table

    written = (run / "last.ckpt").stat().st_mtime_ns
    reproduce.main([*options.split(), *small.split()])
    assert (run / "last.ckpt").stat().st_mtime_ns == written
