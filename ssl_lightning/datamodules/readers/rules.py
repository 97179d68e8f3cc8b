"""What a reader must be told, because no file can say it."""

from dataclasses import dataclass, field

from ssl_lightning.runtime.migrations import Conventions

Missing = list[str | int | None] | str | int | None


@dataclass(frozen=True)
class Rules:
    """How labels are read.

    Args:
        missing: The marks that mean unlabeled. None: the user has not said, so a doubtful mark is
            refused.
        regression: Whether labels are numbers rather than class names.
        needs_labels: If false, a table may have no column of labels.
        classes: All classes, if the user has listed them.
        conventions: Today's, or those that an earlier run was read by.
    """

    missing: tuple[str, ...] | None = None
    regression: bool = False
    needs_labels: bool = True
    classes: tuple[str, ...] = ()
    conventions: Conventions = field(default_factory=Conventions)


DEFAULT_RULES = Rules()


def marks_of(missing: Missing) -> tuple[str, ...] | None:
    """The argument ``missing`` of a DataModule, as :class:`Rules` takes it."""
    if missing is None:
        return None
    marks = [missing] if isinstance(missing, str | int) else missing
    return tuple("null" if mark is None else str(mark) for mark in marks)  # YAML reads NULL as None
