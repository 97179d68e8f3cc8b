"""What the reports of runs and of annotation jobs share. sections.html draws it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2

from ssl_lightning.runs.report import charts, pool_map, text

SUSPECT_CONFIDENCE = 0.9  # of a model that has not trained on the row, in another class
MAX_SUSPECTS = 100


class Advice(NamedTuple):
    """One thing to do next. In ``command``, RUN and JOB stand for the folder, which may move."""

    action: str
    reason: str
    command: str = ""


class BoundedRows(NamedTuple):
    """One line of a certificate.

    Attributes:
        name: Which rows it is about; None for all.
        rows: Their number.
        model_rows: Those with the model's label.
        audited: The rows that a person checked blind.
        audit_errors: Those on which the model was wrong.
        bound: At most so many of ``rows`` are wrong.
        allowed_errors: How many may be.
    """

    name: str | None
    rows: int
    model_rows: int
    audited: int
    audit_errors: int
    bound: int
    allowed_errors: int


class Certificate(NamedTuple):
    """What an audit has shown: in a sentence, and in figures."""

    claim: str
    is_met: bool
    lines: Sequence[BoundedRows]
    note: str


def render_template(name: str, **values: object) -> str:
    """Fill in one of this folder's templates. Every value is escaped."""
    return _environment().get_template(name).render(values)


@cache  # it keeps the templates that it has compiled
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = "{:,}".format
    environment.globals.update(box=charts, map_box=pool_map, percent=text.percent)
    return environment
