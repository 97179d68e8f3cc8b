"""What the page shows next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

from ssl_lightning.core.modality import Modality
from ssl_lightning.datamodules.readers.labels import label_key
from ssl_lightning.errors import require
from ssl_lightning.labeling.job.views import Question, Status
from ssl_lightning.labeling.job_files import TABLE
from ssl_lightning.labeling.sheet import OTHER

if TYPE_CHECKING:
    from ssl_lightning.labeling.job import AnnotationJob

Layout = Literal["row", "grid", "waiting", "done"]

MODES = ("rows", "grid", "second_looks")
QUEUED_ROWS = {"image": 5, "text": 5, "audio": 3, "tensor": 5}  # all but the first are prefetched
GRID_ROWS = {"image": 20, "text": 9, "audio": 9, "tensor": 9}
CLASS_KEYS = "1234567890"  # letters are left to the type-ahead, so that typing never labels


class Wish(NamedTuple):
    """What a tab asks for.

    Attributes:
        mode: One of ``MODES``.
        first: Rows to show singly before all others: one that was undone, or those of a grid that
            were not confirmed.
        without: Second looks that were passed over.
    """

    mode: str
    first: Sequence[int] = ()
    without: Sequence[int] = ()


@dataclass(frozen=True)
class Screen:
    """All that the page draws, but for the contents of its rows.

    Attributes:
        layout: One row, a grid of them, a pause for a refit, or the end.
        mode: The one wished for, or ``rows`` if that has nothing to offer.
        questions: A grid's; or the one to ask, and then those that are likely to follow.
        status: The job's.
        classes: Each name with its key, in an order that no row changes.
        other: The name of the class for rows that fit none.
        has_grid: Whether one can be shown.
        second_looks: How many are on offer.
        modality: Of the rows.
        name: Of the job.
        table: The path of the finished table.
    """

    layout: Layout
    mode: str
    questions: list[Question]
    status: Status
    classes: list[tuple[str, str | None]]
    other: str
    has_grid: bool
    second_looks: int
    modality: Modality
    name: str
    table: str


def screen_for(job: "AnnotationJob", wish: Wish) -> Screen:
    """The screen that comes closest to ``wish``."""
    require(wish.mode in MODES, "mode", wish.mode, f"one of {', '.join(MODES)}")
    count = QUEUED_ROWS[job.modality]
    first = [job.question(row) for row in wish.first]
    following = job.next_rows(count, without=wish.first)
    grid = job.grid(GRID_ROWS[job.modality])
    doubted = [question for question in job.second_looks() if question.row not in wish.without]
    status = job.status()  # last, so that it knows of an audit that has begun meanwhile
    is_blind = status.state == "auditing"

    mode = wish.mode
    layout: Layout = "row"
    if mode == "second_looks" and (doubted or first) and not is_blind:
        questions = [*first, *doubted][:count]
    elif mode == "grid" and (grid or status.is_refitting) and not is_blind:
        layout = "row" if first else "grid"
        questions = first or grid
    else:
        mode = "rows"
        questions = [*first, *following][:count]
    if is_blind:
        questions = [replace(question, guesses=(), is_audit=True) for question in questions]
    if not questions:
        layout = "done" if status.state == "done" else "waiting"

    all_names = job.classes
    names = [name for name in all_names if label_key(name) != OTHER]
    return Screen(
        layout,
        mode,
        questions,
        status,
        classes=[*zip(names, keys_for(names), strict=True)],
        other=next((name for name in all_names if label_key(name) == OTHER), OTHER),
        has_grid=bool(grid) and not is_blind,
        second_looks=0 if is_blind else len(doubted),
        modality=job.modality,
        name=job.folder.name,
        table=str(job.folder / TABLE),
    )


def keys_for(names: Sequence[str]) -> list[str | None]:
    """A digit for each of the first classes. A class that is named by a digit gets that one.

    Example:
        >>> keys_for(["cat", "1", "dog"])
        ['2', '1', '3']
    """
    own_keys = {*names} & {*CLASS_KEYS}
    free_keys = (key for key in CLASS_KEYS if key not in own_keys)
    keys = [name if name in own_keys else next(free_keys, None) for name in names]
    typed_names = [name for name, key in zip(names, keys, strict=True) if key is None]
    if any(name[0] in CLASS_KEYS for name in typed_names):
        return [None] * len(names)  # typing "12" must not give the label "1"
    return keys
