"""``fit``, ``validate``, ``test`` and ``prepare``."""

import copy
import signal
import warnings
from contextlib import nullcontext
from pathlib import Path

import torch
import yaml
from lightning.pytorch.utilities.exceptions import SIGTERMException

from ssl_lightning.cli.config import differences
from ssl_lightning.cli.parsing import CLI, build
from ssl_lightning.cli.results import write_results
from ssl_lightning.errors import UsageError
from ssl_lightning.module import SSLModule
from ssl_lightning.report.scores import read_summary
from ssl_lightning.report.text import describe
from ssl_lightning.run_folder import RunFolder, read_json


def run(command: str, arguments: list[str]) -> None:
    cli = build(command, arguments)
    try:
        {"fit": fit, "validate": score, "test": score, "prepare": prepare}[command](cli)
    except SIGTERMException:  # outside the main training loop; Lightning would exit with 0
        raise SystemExit(128 + signal.SIGTERM) from None


def fit(cli: CLI) -> None:
    trainer, run, model = cli.trainer, cli.run, cli.model
    settings = yaml.safe_load(cli.config_text)
    untrained = copy.deepcopy((model, cli.ssl_plugins))
    if isinstance(encoder := settings["model"].get("init_args", {}).get("encoder"), dict):
        model.hparams["encoder"] = encoder  # a class path, from which a checkpoint can rebuild it
    with run.claim() if trainer.is_global_zero else nullcontext():
        _refuse_other_settings(cli, settings)
        resume_from = run.last if run.last.exists() else cli.config.ckpt_path
        trainer.fit(model, cli.datamodule, ckpt_path=resume_from, weights_only=True)
        is_first_rank = trainer.is_global_zero
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        if not is_first_rank:
            return
        if not run.summary.exists() or read_json(run.summary)["steps"] != trainer.global_step:
            write_results(run, trainer, cli.ssl_plugins, untrained, cli.history, cli.watchdog)
        print(f"\n{describe(read_summary(run))}\nThe run is in {run.path}; open {run.report.name} there.")


def _refuse_other_settings(cli: CLI, settings: dict) -> None:
    if not cli.run.config.exists():
        return
    # Parsing it again fills in the defaults of settings that are newer than the run.
    saved = cli.parser.dump(cli.parser.parse_args(["--config", str(cli.run.config)]), skip_unset=False)
    if changed := differences(yaml.safe_load(saved), settings):
        raise UsageError(
            f"{cli.run.path} holds a run with other settings ({'; '.join(changed[:5])}). "
            "Repeat its command to resume it, or choose another --out."
        )


def score(cli: CLI) -> None:
    checkpoint = cli.config.ckpt_path
    if not checkpoint:
        raise UsageError(f"Nothing to score. Run `ssl-lightning {cli.command} RUN`, or pass --ckpt_path.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Total length of")
        if getattr(cli.trainer, cli.command)(SSLModule.load_from_checkpoint(checkpoint), cli.datamodule):
            return
    part, run = "test" if cli.command == "test" else "val", RunFolder(Path(checkpoint).parent)
    if part == "val" or not run.summary.exists():
        raise UsageError(f"The data has no {part} rows. Add a {part}/ folder to it, and fit again.")
    print(f"The data has no test rows, so this is what fit measured.\n{describe(read_summary(run))}")


def prepare(cli: CLI) -> None:
    device = cli.trainer.strategy.root_device
    cli.datamodule.setup()
    cli.model.load_backbone(cli.datamodule, device, cli.trainer.precision)
    cli.model.bind(cli.datamodule, device)
    print("The data and the encoder are cached. On nodes without a network, set HF_HUB_OFFLINE=1.")
