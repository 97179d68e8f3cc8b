"""The commands, and the options of those that build no Trainer from their command line."""

import argparse
import re
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from ssl_lightning.cli.lists import items_of
from ssl_lightning.runs.recipes import recipe_names

if TYPE_CHECKING:
    Commands = argparse._SubParsersAction["_Command"]

TRAINER_COMMANDS = {
    "fit": "train on your own data, or on a --recipe",
    "validate": "score a run on its val rows",
    "test": "score a run on its test rows",
    "prepare": "fetch and cache what a fit with the same options needs",
}
USUAL_NAMES = {"train": "fit", "eval": "test", "evaluate": "test", "infer": "predict"}
NEARLY = 0.8  # difflib's likeness of "tabel" and "table"
TRUE = ("true", "yes", "on")
FALSE = ("false", "no", "off")
EXAMPLES = """examples:
  ssl-lightning fit --data.source photos/ --out runs/photos
  ssl-lightning fit --data.source tickets.csv --data.input text --data.target topic
  ssl-lightning fit --recipe cifar10 --model FixMatch --trainer.callbacks+=PabLO
  ssl-lightning predict runs/photos --data.source new_photos/ --output predictions.csv
  ssl-lightning label runs/photos --max_error 0.05 --output labels.csv
  ssl-lightning annotate jobs/photos --data.source photos/ --max_error 0.05
  ssl-lightning reproduce --minutes 9 --jobs 3

recipes: """


def _boolean(word: str) -> bool:
    """The words that ``fit`` takes too."""
    if word.lower() not in (*TRUE, *FALSE):
        raise argparse.ArgumentTypeError(f"{word!r} is neither true nor false")
    return word.lower() in TRUE


class _Command(argparse.ArgumentParser):
    """Suggests the nearest of its options for one that it lacks."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        known, others = super().parse_known_args(args, namespace)
        if others and not self.epilog:  # a command with an epilog passes them on
            self._refuse(others)
        if misspelled := [word for word in others if self._is_nearly_own(word)]:
            self._refuse(misspelled)
        return known, others

    def _is_nearly_own(self, word: str) -> bool:
        typed = re.fullmatch(r"--([\w-]+)(=.*)?", word)
        own = re.findall(r"\[--(\w+)[ \]]", self.format_usage())
        return bool(typed and get_close_matches(typed[1].replace("-", "_"), own, 1, NEARLY))

    def _refuse(self, words: list[str]) -> NoReturn:
        options = re.findall(r"--[\w.]+", self.format_usage())
        typed = [word.partition("=")[0] for word in words if word.startswith("--")]
        guesses = [near for word in typed for near in get_close_matches(word, options, 1)]
        hint = f". Did you mean {' and '.join(guesses)}?" if guesses else ""
        self.error(f"unrecognized arguments: {' '.join(words)}{hint}")


class _Program(argparse.ArgumentParser):
    """Suggests the nearest command for one that it lacks."""

    def error(self, message: str) -> NoReturn:
        if found := re.search(r"invalid choice: '(.*?)' \(choose from (.*)\)", message):
            commands = re.findall(r"\w+", found[2])
            usual = USUAL_NAMES.get(found[1].lower())
            guesses = [usual] if usual else get_close_matches(found[1].lower(), commands, 1)
            message += f". Did you mean {guesses[0]}?" if guesses else ""
        super().error(message)


def new_parser() -> argparse.ArgumentParser:
    """The parser of the whole program. Each command names the ``function`` that it calls."""
    parser = _Program(
        "ssl-lightning",
        description="Semi-supervised learning for images, text and audio.",
        epilog=EXAMPLES + ", ".join(recipe_names()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--version",
        action="store_true",
        default=argparse.SUPPRESS,
        help="show the version and exit",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Command)
    for name, purpose in TRAINER_COMMANDS.items():
        commands.add_parser(name, help=purpose)
    for add in (_add_predict, _add_label, _add_annotate, _add_report, _add_export, _add_reproduce):
        add(commands)
    return parser


def _add_command(
    commands: "Commands",
    name: str,
    function: str,
    purpose: str,
    output: str | None,
    otherwise: str = "in the run",
) -> argparse.ArgumentParser:
    """A command with ``--output``. Options that are left out keep their function's defaults."""
    parser = commands.add_parser(
        name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS
    )
    parser.set_defaults(function=function)
    default = output or otherwise
    parser.add_argument("--output", default=output, help=f"the file to write (default: {default})")
    return parser


def _add_predict(commands: "Commands") -> None:
    predict = _add_command(
        commands, "predict", "runs.calls:predict", "predict for new inputs", "predictions.csv"
    )
    predict.add_argument("run", help="a run folder or a checkpoint")
    predict.add_argument(
        "--data.source", dest="source", required=True, help="a folder, a table or one file"
    )
    predict.add_argument("--data.input", dest="input", help="the table's column of texts or paths")
    predict.add_argument("--data.id", dest="id", help="the table's column of ids")
    predict.add_argument("--top_k", type=int, help="give this many classes a row (default: 1)")
    predict.add_argument(
        "--data.skip_unreadable",
        dest="skip_unreadable",
        type=_boolean,
        help="true: give unreadable files an empty prediction",
    )


def _add_label(commands: "Commands") -> None:
    label = _add_command(
        commands,
        "label",
        "runs.calls:label",
        "label the pool at a guaranteed error rate",
        "labels.csv",
    )
    label.add_argument("run", help="a run folder")
    label.add_argument(
        "--max_error", type=float, help="the error allowed among accepted rows (default: 0.05)"
    )
    label.add_argument(
        "--confidence", type=float, help="the chance that this bound holds (default: 0.9)"
    )
    label.add_argument(
        "--audit", help="the filled-in audit file; without it, one is written for you"
    )
    label.add_argument(
        "--audit_size",
        type=int,
        help="rows in a new audit file (default: 1000, at most half the pool)",
    )
    label.add_argument(
        "--trust_audit",
        action="store_true",
        help="take an audit that the model grossly disagrees with",
    )
    label.add_argument(
        "--data.source", dest="source", help="where the run's data is now, if it has moved"
    )
    label.add_argument("--data.unlabeled", dest="unlabeled", help="the same for its pool")
    label.add_argument(
        "--data.labels",
        dest="labels",
        action="extend",
        type=items_of,
        help="the same for its labels",
    )


def _add_annotate(commands: "Commands") -> None:
    purpose = "label a whole data set with a person, at a guaranteed error rate"
    annotate = commands.add_parser(
        "annotate",
        help=purpose,
        description=purpose,
        epilog="It takes fit's data options, such as --data.source and --data.classes. The job "
        "remembers them and its promise, so later calls need only its folder.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    annotate.set_defaults(function="cli.annotate:annotate")
    add = annotate.add_argument
    add_switch = partial(add, type=_boolean, nargs="?", const=True, metavar="BOOL")
    add("folder", help="where the job keeps its state")
    add("--max_error", type=float, help="the share of all rows that may be wrong (default: 0.05)")
    add("--confidence", type=float, help="the chance that this bound holds (default: 0.9)")
    add_switch("--each_class", help="make the bound hold among the rows given each class")
    add("--model.encoder", dest="encoder", help="a pretrained encoder (default: the job chooses)")
    add(
        "--model.encoder_budget",
        dest="encoder_budget",
        type=float,
        help="the minutes that a stronger encoder may take (default: 10)",
    )
    add("--port", type=int, help="of the page, on this computer alone (default: a free one)")
    add_switch("--no_browser", help="only print the page's address")
    add_switch("--review", help="open the page of a job that is done, for second looks")
    add("--sheet", action="store_true", help="take in the filled todo.csv, and write the next")
    add("--answers", action="append", help="take in a table of id,label, or Label Studio's export")
    add_switch("--trust_sheet", help="take labels that look shifted or out of date")
    add("--label_studio", metavar="FILE", help="write the round's rows as Label Studio's tasks")
    add("--class_folders", metavar="FOLDER", help="once done, link each file under its class")
    add_switch("--copy", help="put copies in the class folders, not links")
    add("--train", metavar="RUN", help="once done, fit a model to the table, in this run folder")


def _add_report(commands: "Commands") -> None:
    report = _add_command(
        commands,
        "report",
        "cli.report:report",
        "write a run's report, or compare runs over seeds as .html, .csv, .md or .tex",
        None,
    )
    report.add_argument("runs", nargs="+", help="run folders, or the folder of an annotation job")


def _add_export(commands: "Commands") -> None:
    export = _add_command(
        commands,
        "export",
        "runs.calls:export",
        "write the model as .onnx, or as .pt2 for torch",
        "model.pt2",
    )
    export.add_argument("run", help="a run folder or a checkpoint")


def _add_reproduce(commands: "Commands") -> None:
    reproduce = _add_command(
        commands,
        "reproduce",
        "cli.reproduce:reproduce",
        "run the papers' rows and ours",
        None,
        "print it",
    )
    reproduce.allow_abbrev = False
    reproduce.epilog = (
        "--data, --model and --trainer options, such as --data.source, are passed on to every fit."
    )
    reproduce.add_argument(
        "--table", action="store_true", help="run nothing; list every row with its results"
    )
    reproduce.add_argument(
        "--only", help="a regular expression for the rows, such as '^cifar10 FixMatch$'"
    )
    reproduce.add_argument(
        "--minutes", type=float, help="end within this time; the same command goes on"
    )
    reproduce.add_argument("--jobs", type=int, help="runs that share the device (default: 1)")
    reproduce.add_argument("--seeds", type=int, help="for each row (default: 3)")
    reproduce.add_argument(
        "--again", action="store_true", help="ignore the results that ship with the package"
    )
    reproduce.add_argument("--method", action="append", help="the class path of one more method")
    reproduce.add_argument(
        "--index", type=int, help="run only this job, counted from 0: for job arrays"
    )
    reproduce.add_argument("--root", help="the folder for the runs (default: runs/reproduce)")
    reproduce.add_argument(
        "--results", help="the folder for their JSON files (default: ROOT/results)"
    )
    reproduce.add_argument(
        "--commit", help="to record in the results (default: the checkout's, or the version)"
    )
