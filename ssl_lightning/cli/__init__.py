"""The ``ssl-lightning`` command. Nothing here imports torch, so ``--help`` answers at once."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from ssl_lightning.cli.commands import TRAINER_COMMANDS, new_parser
from ssl_lightning.cli.help import ALL_OPTIONS_FLAG, short_help
from ssl_lightning.errors import UsageError, command_line_wording
from ssl_lightning.runtime import logs, trust, tuning

OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    """Carry out ``sys.argv``, and exit with 2 after a fault of the user's."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # class names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # The libraries' objects live to the end. Searching them for garbage would cost seconds.
        gc.disable()
        command = _load(sys.argv[1:])
        gc.freeze()
        gc.enable()
        if sys.argv[1:2] in (["predict"], ["export"]):  # they import more, and keep no batches
            gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        sys.path.append(str(Path.cwd()))  # for class paths; last, so that it shadows no library
        _carry_out(command, sys.argv[1:])
    except UsageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # As under `| head`. At exit, Python would flush into the closed pipe again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    finally:
        gc.freeze()  # or the exit would search all that the command has imported since


def run(arguments: Sequence[str]) -> None:
    """Carry out one command line. A fault of the user's raises :class:`UsageError`."""
    _carry_out(_load(arguments), arguments)


def _load(arguments: Sequence[str]) -> Callable[[], object]:
    """Import what one command line needs, and return the call that carries it out."""
    if "--version" in arguments[:2]:
        return _print_version
    name, *others = arguments or ["--help"]
    if name in TRAINER_COMMANDS and {"-h", "--help"} & {*others}:
        return partial(print, short_help(name))
    if name in TRAINER_COMMANDS:
        others = ["--help" if word == ALL_OPTIONS_FLAG else word for word in others]
        return partial(resolve_name(f"ssl_lightning.cli.training:{name}"), others)
    known, passed_on = new_parser().parse_known_args([name, *others])
    options = vars(known)
    if name == "reproduce":
        options["fit_options"] = passed_on
    elif name == "annotate":
        options["data_options"] = passed_on
    elif passed_on:
        new_parser().error(f"unrecognized arguments: {' '.join(passed_on)}")
    return partial(resolve_name(f"ssl_lightning.{options.pop('function')}"), **options)


def _carry_out(command: Callable[[], object], arguments: Sequence[str]) -> None:
    tuning.reuse_freed_memory()
    named = trust.modules_named_in(arguments)
    with trust.no_code_from_runs(named=named), command_line_wording(), logs.as_command_output():
        command()


def _print_version() -> None:
    from importlib.metadata import version  # slow, and of no use to the other commands

    print(f"ssl-lightning {version('ssl-lightning')}")
