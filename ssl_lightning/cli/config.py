"""Recipes, and comparing a command's config with the one in its run folder."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch import Trainer

from ssl_lightning import callbacks, datamodules, methods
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
PARSER_NOISE = (
    "Does not validate",
    "Subtypes:",
    "Errors:",
    "Given value",
    "Expected a <class 'None",
    "Expected a <class 'list",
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


def condense(message: str) -> str:
    """jsonargparse's error, without its account of every type that it tried."""
    lines = (line.strip(" -") for line in message.splitlines())
    return " ".join(dict.fromkeys(line for line in lines if line and not line.startswith(PARSER_NOISE)))


def suggest(message: str, arguments: list[str]) -> str:
    """Names of classes and settings that are close to the words of ``arguments`` that ``message`` rejects."""
    classes = [getattr(home, name) for home in (methods, callbacks, datamodules) for name in home.__all__]
    constructors = {base.__init__ for cls in (*classes, Trainer) for base in cls.__mro__}  # type: ignore[misc]
    known = {cls.__name__ for cls in classes} | {name for init in constructors for name in signature(init).parameters}
    typed = {word for argument in arguments if "/" not in argument for word in re.findall(r"\w+", argument)}
    unknown = sorted(typed & set(re.findall(r"\w+", message)) - known - {"model", "data", "trainer"})
    spellings = {name.lower(): name for name in known}
    guesses = [spellings[near] for word in unknown for near in get_close_matches(word.lower(), spellings, 1, 0.75)]
    return f" Did you mean {' and '.join(guesses)}?" if guesses else ""


def _flatten(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, key if name == "init_args" else f"{key}.{name}".lstrip("."))
    elif value is not None and not f"{key}.".startswith(tuple(f"{name}." for name in MAY_CHANGE)):
        yield key, value


def differences(saved: dict[str, Any], given: dict[str, Any]) -> list[str]:
    old, new = dict(_flatten(saved)), dict(_flatten(given))
    return [f"{key} was {old.get(key)}, now {new.get(key)}" for key in old | new if old.get(key) != new.get(key)]
