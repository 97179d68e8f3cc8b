"""The error for a wrong setting or input, and the words by which messages name their cure."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

_NO_VALUE = object()
_on_command_line = False  # not a context variable: worker threads raise errors too


class UsageError(ValueError):
    """A setting or an input is wrong. The message names the cause and the fix."""


def require(holds: bool, name: str, value: object, expectation: str) -> None:
    """Refuse the argument ``name`` unless its ``value`` meets the ``expectation``."""
    if not holds:
        raise UsageError(f"{name} is {value!r}, but must be {expectation}.")


def option(name: str, value: object = _NO_VALUE) -> str:
    """An option as the reader of a message would type it.

    Args:
        name: Its flag without the dashes, such as ``data.missing``.
        value: The value to suggest, if any.

    Example:
        >>> option("model.freeze", False)
        'freeze=False'
        >>> with command_line_wording():
        ...     option("model.freeze", False)
        '--model.freeze false'
    """
    if _on_command_line:
        return f"--{name}" if value is _NO_VALUE else f"--{name} {_shell_word(value)}"
    keyword = name.rpartition(".")[2]
    return f"`{keyword}`" if value is _NO_VALUE else f"{keyword}={value!r}"


def argument(flag: str, name: str) -> str:
    """An option whose flag and whose name in Python have nothing in common."""
    return f"--{flag}" if _on_command_line else f"`{name}`"


def switch(name: str) -> str:
    """A flag that takes no value, or the keyword that does the same."""
    return f"--{name}" if _on_command_line else f"{name}=True"


def answers_option() -> str:
    """The flag, or the method, that hands a table of labels to an annotation job."""
    return "--answers" if _on_command_line else "`read_answers`"


def repeated_option(name: str, values: list[str]) -> str:
    """An option with several values: its flag once for each, or its keyword with a list."""
    if _on_command_line:
        return " ".join(option(name, value) for value in values)
    return option(name, values)


def command(name: str) -> str:
    """The command ``name``, or the Python call that does the same."""
    if _on_command_line or name in ("prepare", "reproduce"):
        return f"`ssl-lightning {name}`"
    return f"`ssl_lightning.{name}`" if name in ("fit", "annotate") else f"`Run.{name}`"


def counted(count: int, noun: str) -> str:
    """Such as "1 label" or "1,200 labels"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


@contextmanager
def command_line_wording() -> Iterator[None]:
    """Within this, messages name flags and commands."""
    global _on_command_line
    earlier = _on_command_line
    _on_command_line = True
    try:
        yield
    finally:
        _on_command_line = earlier


def _shell_word(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        # JSON, because YAML would misread a bare ? or null.
        return shlex.quote(json.dumps(value, ensure_ascii=False, default=str))
    return "null" if value is None else shlex.quote(str(value))
