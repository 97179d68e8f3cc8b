"""Turning the parser's errors into one message with a next step."""

import re
from difflib import get_close_matches
from inspect import signature

from lightning.pytorch import Trainer

from ssl_lightning import callbacks, datamodules, methods

PARSER_NOISE = (
    "Does not validate",
    "Subtypes:",
    "Errors:",
    "Given value",
    "Expected a <class 'None",
    "Expected a <class 'list",
)


def explain(error: str, command: str, arguments: list[str]) -> str:
    message = _condense(error)
    return f"{message.rstrip('.')}." + (_suggest(message, arguments) or f" See `ssl-lightning {command} --help`.")


def _condense(message: str) -> str:
    """jsonargparse's error, without its account of every type that it tried."""
    lines = (line.strip(" -") for line in message.splitlines())
    return " ".join(dict.fromkeys(line for line in lines if line and not line.startswith(PARSER_NOISE)))


def _suggest(message: str, arguments: list[str]) -> str:
    """Names of classes and settings that are close to the words of ``arguments`` that ``message`` rejects."""
    classes = [getattr(home, name) for home in (methods, callbacks, datamodules) for name in home.__all__]
    constructors = {base.__init__ for cls in (*classes, Trainer) for base in cls.__mro__}  # type: ignore[misc]
    known = {cls.__name__ for cls in classes} | {name for init in constructors for name in signature(init).parameters}
    typed = {word for argument in arguments if "/" not in argument for word in re.findall(r"\w+", argument)}
    unknown = sorted(typed & set(re.findall(r"\w+", message)) - known - {"model", "data", "trainer"})
    spellings = {name.lower(): name for name in known}
    guesses = [spellings[near] for word in unknown for near in get_close_matches(word.lower(), spellings, 1, 0.75)]
    return f" Did you mean {' and '.join(guesses)}?" if guesses else ""
