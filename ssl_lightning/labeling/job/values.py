"""The values that a job's rounds are decided on. Arrays have one entry for each of its rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ssl_lightning.core.batch import NO_LABEL
from ssl_lightning.selection.certificate import check_guarantee

State = Literal["learning", "auditing", "finishing", "done"]
MAX_SKIPS = 2  # a row that was skipped so often is asked again only if nothing else is left


@dataclass(frozen=True)
class Promise:
    """With probability ``confidence``, at most ``max_error`` of the finished table is wrong.

    With ``each_class``, that holds among the rows given each class.
    """

    max_error: float = 0.05
    confidence: float = 0.9
    each_class: bool = False

    def __post_init__(self) -> None:
        check_guarantee(self.max_error, self.confidence)

    def allowed_errors(self, rows: int) -> int:
        """The most wrong labels that so many rows may hold."""
        return int(self.max_error * rows + 1e-9)  # 0.29 * 100 is just below 29

    def risk_of(self, audit_number: int) -> float:
        """The risk that this audit, counted from 1, may take. All of them sum to the job's.

        Example:
            >>> [round(Promise().risk_of(number), 4) for number in (1, 2, 3)]
            [0.075, 0.0139, 0.0049]
        """
        return (1 - self.confidence) * (audit_number**-2 - (audit_number + 1) ** -2)


@dataclass(frozen=True)
class Answers:
    """What the person has said so far.

    Attributes:
        classes: Every name that the job has met. Their ids never change.
        labels: ``(N,)`` class ids, or ``NO_LABEL``.
        skips: ``(N,)``, how often each row was skipped.
        is_present: ``(N,)``, false for rows that have left the source.
    """

    classes: tuple[str, ...]
    labels: np.ndarray
    skips: np.ndarray
    is_present: np.ndarray

    @cached_property
    def is_labeled(self) -> np.ndarray:
        """``(N,)``, the present rows with a person's label."""
        return self.is_present & (self.labels != NO_LABEL)

    @cached_property
    def is_open(self) -> np.ndarray:
        """``(N,)``, the present rows without one."""
        return self.is_present & (self.labels == NO_LABEL)

    @cached_property
    def may_be_asked(self) -> np.ndarray:
        """``(N,)``, the open rows that the person has not given up on."""
        return self.is_open & (self.skips < MAX_SKIPS)


@dataclass(frozen=True)
class Guesses:
    """One model's best few classes. For a row that it trained on they are out of fold.

    Attributes:
        classes: ``(N, K)`` ids, best first.
        probs: ``(N, K)``.
        trained_on: ``(N,)``, the labels that it was fitted to, or ``NO_LABEL``.
    """

    classes: np.ndarray
    probs: np.ndarray
    trained_on: np.ndarray

    @property
    def best(self) -> np.ndarray:
        """``(N,)`` class ids."""
        return self.classes[:, 0]

    @property
    def doubts(self) -> np.ndarray:
        """``(N,)``, the chance that the best class is wrong."""
        return 1 - self.probs[:, 0].astype(float)

    def doubts_about(self, labels: np.ndarray) -> np.ndarray:
        """``(N,)``, the chance that each of these labels is wrong."""
        return 1 - (self.probs * (self.classes == labels[:, None])).sum(axis=1, dtype=float)
