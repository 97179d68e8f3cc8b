"""Turning the parser's errors into one message with a next step."""

import itertools
import os
import re
import shlex
from difflib import get_close_matches
from inspect import signature
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from ssl_lightning import callbacks, datamodules, methods
from ssl_lightning.errors import UsageError

PARSER_NOISE = (
    "Does not validate",
    "Subtypes:",
    "Errors:",
    "Given value",
    "Expected a <class 'None",
    "Expected a <class 'list",
)
OUR_NAMES = {
    "batch_size": "--data.labeled_batch or --data.unlabeled_batch",
    "epochs": "--trainer.max_steps",
    "gpus": "--trainer.devices",
    "learning_rate": "--model.lr",
    "momentum": "--model.ema_decay",
    "output": "--out",
    "output_dir": "--out",
    "seed": "--seed_everything",
    "steps": "--trainer.max_steps",
}
MAX_CHARACTERS = 600  # the parser quotes what it was given, which may be a whole file
_CONFIG_KEY = re.compile(rb"\b(class_path|init_args|trainer|model|data|source)\"?\s*:")


def refuse_misplaced_data(command: str, arguments: list[str]) -> None:
    """Catch a table or a folder in the place of a config file, before it is parsed as one."""
    if command == "fit" and arguments and not arguments[0].startswith("-"):
        option = "--config" if _is_config(Path(arguments[0])) else "--data.source"
        raise UsageError(
            f"fit takes only options. Did you mean {option} {shlex.quote(arguments[0])}?"
        )
    words = []
    for word in arguments:
        words += word.split("=", 1) if word.startswith("--") else [word]
    for option, value in itertools.pairwise(words):
        names_a_file = option in ("--data", "--config") and os.access(value, os.F_OK)
        if names_a_file and not _is_config(Path(value)):
            raise UsageError(
                f"{option} takes settings, not rows. "
                f"Did you mean --data.source {shlex.quote(value)}?"
            )


def _is_config(path: Path) -> bool:
    if not path.is_file():
        return path.exists() and not path.is_dir()  # a pipe
    if path.suffix.lower() in (".yaml", ".yml"):
        return True
    with path.open("rb") as file:
        return bool(_CONFIG_KEY.search(file.read(1024)))


def explain(error: str, command: str, arguments: list[str]) -> str:
    """The parser's ``error`` about ``arguments``, made short, with a guess at what was meant."""
    if error.endswith("expected one argument") and (bare := _without_value(arguments)):
        return f"{bare} needs a value after it; a switch takes true or false."
    message = _condense(error)
    advice = (
        _suggest_our_name(message, arguments)
        or _suggest_section(message, arguments)
        or _suggest(message, arguments)
    )
    if len(message) > MAX_CHARACTERS:
        message = f"{message[:MAX_CHARACTERS]} (and so on)"
    return f"{message.rstrip('.')}." + (advice or f" See `ssl-lightning {command} --help`.")


def _without_value(arguments: list[str]) -> str | None:
    """The parser would name only the section of such an option."""
    for word, following in itertools.pairwise([*arguments, "--"]):
        if word.startswith("--") and "=" not in word and following.startswith("--"):
            return word
    return None


def _condense(message: str) -> str:
    """jsonargparse's error, without its account of every type that it tried."""
    if unknown := re.search(r"Expected a dot import path string: (\w+)$", message, re.MULTILINE):
        return f"There is no class {unknown[1]}"
    message = re.sub(r"Problem with given class_path '[\w.]+':", "", message)
    message = re.sub(r'Parser key "([\w.]+)"', r"--\1", message)
    lines = (re.sub(r"^[ -]*- ", "", line).strip() for line in message.splitlines())
    return " ".join(
        dict.fromkeys(line for line in lines if line and not line.startswith(PARSER_NOISE))
    )


def _classes(home: Any) -> list[type]:
    return [getattr(home, name) for name in home.__all__]


def _settings(classes: list[type]) -> set[str]:
    constructors = {base.__init__ for cls in classes for base in cls.__mro__}  # type: ignore[misc]
    return {name for init in constructors for name in signature(init).parameters}


def _suggest_our_name(message: str, arguments: list[str]) -> str:
    """Our options for rejected ones that are usual in other programs."""
    options = [word.partition("=")[0] for word in arguments if word.startswith("--")]
    names = [option.removeprefix("--").rpartition(".")[2].replace("-", "_") for option in options]
    unknown = re.findall(r"(?:arguments:|Option)(.*)", message)  # and not those of a wrong value
    words = re.findall(r"[a-z]\w*", "".join(unknown).replace("-", "_"))
    guesses = [OUR_NAMES[name] for name in names if name in OUR_NAMES and name in words]
    return _question(guesses)


def _suggest_section(message: str, arguments: list[str]) -> str:
    """The full names of rejected options with no section, the wrong one, or dashes."""
    sections = {
        "data": _settings(_classes(datamodules)),
        "model": _settings(_classes(methods)),
        "trainer": _settings([Trainer]),
        "trainer.callbacks": _settings(_classes(callbacks)),
    }
    guesses = []
    for option in (word.partition("=")[0] for word in arguments if word.startswith("--")):
        typed = option.removeprefix("--").rpartition(".")[2]
        name = typed.replace("-", "_")
        places = [
            f"--{section}.{name}" for section, settings in sections.items() if name in settings
        ]
        if places and option not in places and re.search(rf"\b{re.escape(typed)}\b", message):
            guesses.append(places[0])
    return _question(guesses)


def _suggest(message: str, arguments: list[str]) -> str:
    """The classes and settings whose names are close to the words that ``message`` rejects."""
    classes = [cls for home in (methods, callbacks, datamodules) for cls in _classes(home)]
    known = {cls.__name__ for cls in classes} | _settings([*classes, Trainer])
    typed = set(re.findall(r"\w+", " ".join(word for word in arguments if "/" not in word)))
    rejected = typed & set(re.findall(r"\w+", message))
    spellings = {name.lower(): name for name in known}
    guesses = []
    for word in sorted(rejected - known - {"model", "data", "trainer"}):
        guesses += [spellings[near] for near in get_close_matches(word.lower(), spellings, 1, 0.75)]
    return _question(guesses)


def _question(guesses: list[str]) -> str:
    return f" Did you mean {' and '.join(guesses)}?" if guesses else ""
