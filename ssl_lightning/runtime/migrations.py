"""Everything that earlier runs and checkpoints need in order to open as today's.

Format 1 stored only the options that were given. The defaults of that time are written out here,
so that today's may change.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

_FORMAT_1_SETTINGS: dict[str, Any] = {"layer_decay": 1.0, "head_lr_factor": 1.0, "warmup": 0.03}
_FORMAT_1_PRETRAINED = {"optimizer": "adamw", "weight_decay": 5e-4, "warmup": 0.1}
_FORMAT_1_SETTINGS_BY_KIND: dict[str, dict[str, Any]] = {
    "features": {"optimizer": "adamw", "lr": 1e-2, "weight_decay": 1e-2},
    "wrn": {"optimizer": "sgd", "lr": 0.03, "weight_decay": 5e-4},
    "airbench": {"optimizer": "muon", "lr": 4e-3, "weight_decay": 0.25, "schedule": "linear"},
    "module": {"optimizer": "adamw", "lr": 2e-3, "weight_decay": 1e-2},
    "image": _FORMAT_1_PRETRAINED | {"lr": 5e-5, "layer_decay": 0.75, "head_lr_factor": 40},
    "text": _FORMAT_1_PRETRAINED | {"lr": 1e-4, "layer_decay": 0.65, "head_lr_factor": 50},
    "audio": _FORMAT_1_PRETRAINED
    | {"lr": 1e-4, "weight_decay": 2e-5, "layer_decay": 0.85, "head_lr_factor": 50},
}
_BAYESIAN_HEAD = "ssl_lightning.selection.bayesian.BayesianHead"


def upgrade_checkpoint(checkpoint: dict[str, Any], record: dict[str, Any]) -> None:
    """Bring a checkpoint of format 1 and ``record``, our part of it, to format 2, in place."""
    options = checkpoint.get("hyper_parameters", {})
    if "momentum" in options:
        options["ema_decay"] = options.pop("momentum")
    callbacks = checkpoint.get("callbacks", {})
    _upgrade_callbacks(callbacks)
    _upgrade_preprocessing(record)
    record["data"].setdefault("reading", 1)
    record.setdefault("seed", record["data"]["seed"])  # 0.1.0 had one seed for everything
    record.setdefault("split", None)
    record.setdefault("reuses_held_out", False)
    record["settings"] = _format_1_settings(record, options, callbacks)
    record["plugin_head"] = _BAYESIAN_HEAD if options.get("bam") else None
    record["has_default_steps"] = True
    record["batch_sizes"] = None
    record["format"] = 2


def _upgrade_preprocessing(record: dict[str, Any]) -> None:
    """0.1.0 cropped images, had other decoders, and may state a size that its arrays lacked."""
    settings = record["preprocessing"]
    if "version" in settings:
        return
    settings.update(whole_image=False, version=1)
    row_shape = record["data"]["row_shape"]
    stores_inputs = record["frozen_weights"] is None and record["data"]["modality"] != "text"
    if stores_inputs and row_shape != [3, settings["crop"], settings["crop"]]:
        settings["row_shape"] = row_shape


def _upgrade_callbacks(states: dict[str, dict[str, Any]]) -> None:
    """A state is known by what it holds, since a subclass saves it under its own name."""
    for name, state in [*states.items()]:
        if {*state} == {"best_score"}:  # RunCheckpoints of 0.1.0
            state["stopped_early"] = False
        elif _is_pablo(state):  # 0.1.0 had no coverage floor, and goes on without one
            state["fitted"].setdefault("floor", state["fitted"]["thresholds"].new_zeros(()))
        elif "generator" in state and {"tilt", "mean_merit"} <= {*state.get("rewarder", {})}:
            del states[name]  # SemiReward's memory of neighbours; today's rewarder starts afresh


def _is_pablo(state: dict[str, Any]) -> bool:
    return {"g", "table", "fitted"} <= {*state}


def _format_1_settings(
    record: dict[str, Any], options: dict[str, Any], callbacks: dict[str, dict[str, Any]]
) -> dict[str, Any]:
    kind = _format_1_kind(record)
    settings = _FORMAT_1_SETTINGS | _FORMAT_1_SETTINGS_BY_KIND[kind]
    settings.setdefault("schedule", "fixmatch")
    if kind == "features":
        settings["lr"] *= min(1, 100 / len(record["data"]["classes"] or [None]))
    settings["ema_decay"] = min(0.999, max(0.5, 1 - 25 / record["steps"]))
    settings["weak_pass"] = "eval"
    if kind == "wrn" and "weak_pass" in options:  # 0.1.0 had no such option, and only "eval"
        depth = int(record["encoder"]["name"].split("-")[1])
        is_regression = record["data"]["classes"] is None
        method = record["method"].rpartition(".")[2]
        has_teacher = method == "MeanTeacher" or (method == "PseudoLabel" and is_regression)
        if depth >= 28 and not has_teacher and not any(map(_is_pablo, callbacks.values())):
            settings["weak_pass"] = "joint"
    given = {name: options[name] for name in settings if options.get(name) is not None}
    return settings | given


def _format_1_kind(record: dict[str, Any]) -> str:
    name = record["encoder"].get("name")
    modality = record["data"]["modality"]
    if record["frozen_weights"] is not None:
        return "features"
    if name is None or modality == "tensor":
        return "module"
    from_scratch = re.fullmatch(r"(wrn|airbench)-\d[-\ds]*", name)
    return from_scratch[1] if from_scratch else modality


def image_size_of(description: dict[str, Any]) -> int | None:
    """The side that an encoder was built for. Up to 0.2.0, a default one was not recorded."""
    first_default = 126 if description.get("name") == "facebook/dinov2-small" else None
    return description.get("size", first_default)


# A run's data is read again as it was then, or its rows, ids and classes would change.

READING = 3  # today's version of the rules for reading data; a run keeps its own


@dataclass(frozen=True)
class Conventions:
    """Where the versions of reading differ. The defaults are today's.

    Attributes:
        has_first_readers: Folders and tables are listed by ``readers.first_sources``.
        finds_id_column: A column called ``id`` names the rows without being asked to.
        finds_paths: Strings from Python that all name media files stand for those files.
        turns_photos: PIL images are turned upright, as their files would be.
        cleans_targets: Spellings and marks among targets from Python are read as in a table.
        checks_media: Faint arrays, and files that are in two classes, are refused.
        checks_row_numbers: A table of labels whose ids may count from 1 is refused.
        checks_totals: A table that ends with a row of totals is refused.
    """

    has_first_readers: bool = False
    finds_id_column: bool = True
    finds_paths: bool = True
    turns_photos: bool = True
    cleans_targets: bool = True
    checks_media: bool = True
    checks_row_numbers: bool = True
    checks_totals: bool = True


_EARLIER_CONVENTIONS = {
    1: Conventions(
        has_first_readers=True,
        finds_id_column=False,
        finds_paths=False,
        turns_photos=False,
        cleans_targets=False,
        checks_media=False,
        checks_row_numbers=False,
        checks_totals=False,
    ),
    2: Conventions(checks_row_numbers=False, checks_totals=False),
}


def conventions_of(reading: int) -> Conventions:
    """Those of a run whose ``DataSpec.reading`` is this."""
    return _EARLIER_CONVENTIONS.get(reading, Conventions())


# The other files of a run folder.

_MOVED_CLASSES = {"ssl_lightning.batch.Views": "ssl_lightning.Views"}
# Refused for a new run, since they did nothing. A run that had them goes on without them.
_IGNORED_TRAINER_OPTIONS = (
    "overfit_batches",
    "limit_train_batches",
    "limit_test_batches",
    "min_epochs",
    "check_val_every_n_epoch",
)
_NO_SETTINGS = ("recipe", "out", "ckpt_path", "config")
# Every default of the library's classes that was not None. 0.1.0 gave a subclass its base's.
_FORMAT_1_DEFAULTS: dict[str, dict[str, object]] = {
    "trainer": {"max_steps": -1, "max_epochs": -1, "num_sanity_val_steps": 0},
    "model": {
        "unlabeled_weight": 1.0,
        "margin_weight": 0.0,
        "bam": False,
        "mixed_precision": True,
        "skip_rejected": True,
        "threshold": 0.95,
        "fairness_weight": 0.001,
        "max_threshold": 1.0,
        "mixed_share": 0.5,
    },
    "data": {
        "task": "classification",
        "link_near_copies": True,
        "skip_unreadable": False,
        "train_on_held_out": False,
        "variant": "coloured",
    },
    "MeanTeacher": {"unlabeled_weight": 50.0},
    "PiModel": {"unlabeled_weight": 10.0},
    "PabLO": {
        "max_error": 0.05,
        "confidence": "corrected",
        "accumulate": False,
        "max_epochs": 100,
        "reuse_after": 0.5,
    },
    "SemiReward": {"paper": False, "first_stage": 0.1, "lr": 5e-4, "memory": 2048},
}
_REGRESSION_DATA = ("AgeDBDataModule", "IMDBWikiDataModule", "RCFMNISTDataModule")
_FROM_SCRATCH = re.compile(r"(wrn|mlp|airbench)-\d[-\ds]*")


def is_format_1_config(config: object) -> TypeGuard[dict[str, Any]]:
    """Whether these settings are a config.yaml of format 1, in its run folder or elsewhere."""
    keys = {"trainer", "model", "data", "checkpoint_seconds", "recipe"}
    return isinstance(config, dict) and "format" not in config and keys <= {*config}


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """A config.yaml of format 1, as format 2 has it.

    Format 1 did not say which settings its user gave. Those at the default of the time count as
    left to the library, and those at None are in the checkpoint.
    """
    config = {name: _renamed(value) for name, value in config.items() if name not in _NO_SETTINGS}
    trainer = config["trainer"]
    for name in _IGNORED_TRAINER_OPTIONS:
        trainer.pop(name, None)
    callbacks = trainer.get("callbacks") or []
    trainer["callbacks"] = callbacks if isinstance(callbacks, list) else [callbacks]
    options = config["model"].setdefault("init_args", {})
    if "momentum" in options:
        options["ema_decay"] = options.pop("momentum")

    method = _class_name(config["model"])
    defaulted = _at_default("trainer", trainer, "trainer")
    defaulted += _at_default("model", options, "model", method)
    defaulted += _at_default("data", config["data"].get("init_args", {}), "data")
    for index, callback in enumerate(trainer["callbacks"]):
        key = f"trainer.callbacks.{index}"
        defaulted += _at_default(key, callback.get("init_args", {}), _class_name(callback))
    if config.get("seed_everything") == 0:
        defaulted.append("seed_everything")
    if method == _format_1_method(config):
        defaulted.append("model.class_path")
    if str(trainer.get("precision")).startswith("32"):  # which set this without being asked
        defaulted.append("model.mixed_precision")
    return config | {"format": 2, "defaulted": defaulted}


def _renamed(value: Any) -> Any:
    if isinstance(value, list):
        return [_renamed(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {name: _renamed(item) for name, item in value.items()}
    if path := _MOVED_CLASSES.get(str(value.get("class_path"))):
        renamed["class_path"] = path
    return renamed


def _class_name(description: dict[str, Any]) -> str:
    return str(description.get("class_path")).rpartition(".")[2]


def _at_default(key: str, options: dict[str, Any], *tables: str) -> list[str]:
    return [
        f"{key}.{name}"
        for table in tables
        for name, default in _FORMAT_1_DEFAULTS.get(table, {}).items()
        if name in options and options[name] == default
    ]


def _format_1_method(config: dict[str, Any]) -> str:
    """The method that a command without ``--model`` got."""
    data = config["data"].get("init_args", {})
    if data.get("task") == "regression" or _class_name(config["data"]) in _REGRESSION_DATA:
        return "PseudoLabel"
    options = config["model"]["init_args"]
    is_frozen = options.get("freeze")
    if is_frozen is None:
        encoder = options.get("encoder")
        is_named = isinstance(encoder, str) and not _FROM_SCRATCH.fullmatch(encoder)
        is_benchmark = "num_labeled" in data
        is_frozen = (encoder is None or is_named) and not is_benchmark
    return "NeighborMatch" if is_frozen else "FreeMatch"


def upgrade_summary(
    summary: dict[str, Any], score_again: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """``summary``, with the figures that 0.1.0 lacked worked out from the run's test rows."""
    return summary if "test_units" in summary else score_again() | summary


def upgrade_metrics(lines: list[dict[str, str]]) -> list[dict[str, str]]:
    """The lines of metrics.csv. 0.1.0 logged the mean weight under the name ``coverage``."""
    return [
        line | {"coverage": "", "mean_weight": line["coverage"]}
        if line.get("coverage") and not line.get("mean_weight")
        else line
        for line in lines
    ]


def upgrade_audit_record(record: dict[str, Any]) -> dict[str, Any]:
    """audit.json. 0.1.0 kept only a sheet's code and size, and not the seed of its draw."""
    sizes = {code: size for code, size in record.items() if isinstance(size, int)}
    others = {name: value for name, value in record.items() if name not in sizes}
    return others | {"unseeded": record.get("unseeded", {}) | sizes}


def has_receipt_in_cache(digest: str) -> bool:
    """Whether 0.1.0, which kept its receipts in the cache, wrote a file with these contents."""
    cache = Path(os.environ.get("SSL_LIGHTNING_CACHE", Path.home() / ".cache" / "ssl-lightning"))
    return os.access(cache / "written" / digest, os.F_OK)
