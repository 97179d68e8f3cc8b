"""Recipes, and comparing a command's config with the one in its run folder."""

from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from jsonargparse import Namespace

from ssl_lightning.cli import RECIPES, recipe_names
from ssl_lightning.encoders.defaults import FROM_SCRATCH
from ssl_lightning.errors import UsageError

# These change where and how visibly a run trains, but not what it learns.
MAY_CHANGE = (
    *(f"trainer.{name}" for name in ("accelerator", "devices", "num_nodes", "strategy", "plugins", "max_time")),
    *(f"trainer.{name}" for name in ("logger", "log_every_n_steps", "profiler", "default_root_dir")),
    *(f"trainer.enable_{name}" for name in ("progress_bar", "model_summary")),
    *("data.num_workers", "model.compile_step", "checkpoint_seconds", "out", "ckpt_path", "config", "recipe"),
)


def expand_recipe(arguments: list[str]) -> list[str]:
    """Replace ``--recipe NAME`` by its config file, first, so that everything else overrides it."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--recipe=") else [word])]
    if "--recipe" not in words:
        return words
    at = words.index("--recipe")
    name, rest = "".join(words[at + 1 : at + 2]), words[:at] + words[at + 2 :]
    if name not in recipe_names() or "--recipe" in rest:
        raise UsageError(
            f"Cannot use the recipe {name!r}. Give --recipe once, with one of {', '.join(recipe_names())}."
        )
    return ["--config", str(RECIPES / f"{name}.yaml"), *rest]


def default_method(config: Namespace) -> str:
    """The method for a command line that names none."""
    data = resolve_name(config.data.class_path)
    if data.is_regression or config.data.get("init_args.task") == "regression":
        return "PseudoLabel"
    frozen, encoder = config.model.init_args.freeze, config.model.init_args.encoder
    if frozen is None:
        is_pretrained = encoder is None or (isinstance(encoder, str) and not FROM_SCRATCH.fullmatch(encoder))
        frozen = data.freeze_by_default and is_pretrained
    return "NeighborMatch" if frozen else "FreeMatch"


def make_paths_absolute(config: Namespace) -> None:
    """So that a run can be resumed, tested and labeled from any folder."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return [absolute(item) for item in value]
        is_path = isinstance(value, str | Path) and value and Path(value).expanduser().exists()
        return str(Path(value).expanduser().resolve()) if is_path else value

    for key in ("data.init_args.source", "data.init_args.unlabeled", "data.init_args.labels"):
        if key in config:
            config[key] = absolute(config[key])
    encoder = config.model.init_args.get("encoder")
    if isinstance(encoder, str) and Path(encoder, "config.json").is_file():
        config.model.init_args.encoder = absolute(encoder)


def _flatten(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, key if name == "init_args" else f"{key}.{name}".lstrip("."))
    elif value is not None and not f"{key}.".startswith(tuple(f"{name}." for name in MAY_CHANGE)):
        yield key, value


def differences(saved: dict[str, Any], given: dict[str, Any]) -> list[str]:
    old, new = dict(_flatten(saved)), dict(_flatten(given))
    return [f"{key} was {old.get(key)}, now {new.get(key)}" for key in old | new if old.get(key) != new.get(key)]
