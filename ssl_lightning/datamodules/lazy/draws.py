"""The per-sample views of a training batch: drawn ahead in workers, or when a step asks."""

import copy
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, Self

from torch import Tensor

from ssl_lightning.datamodules.lazy.samples import Sample, Samples, seeded

# For each kind of draw: whether it shows the labeled rows, and its transform.
KINDS = {
    "labeled": (True, "weak"),
    "labeled_strong": (True, "strong"),
    "weak": (False, "weak"),
    "strong": (False, "strong"),
}
READING = len(KINDS)  # the random stream of the Dataset's own __getitem__


class Plan(NamedTuple):
    """One rank's share of a batch. Each draw is a function of ``keys``, its kind and its number.

    Attributes:
        keys: The run's seed, the batch's number and the rank.
        labeled: ``(L,)`` rows.
        unlabeled: ``(B,)`` rows.
        ahead: How many draws of each kind to make before the step asks.
    """

    keys: tuple[int, int, int]
    labeled: Tensor
    unlabeled: Tensor
    ahead: Mapping[str, int]


class Loaded(NamedTuple):
    """What a worker makes of a :class:`Plan`: the plain rows, and draws by kind and number."""

    plan: Plan
    labeled: Tensor
    unlabeled: Tensor
    draws: dict[tuple[str, int], Tensor]


class Drawer:
    """Makes the views of one plan. Views of one number share one reading of the samples."""

    def __init__(self, samples: Samples, plan: Plan) -> None:
        self._samples = samples
        self._plan = plan
        self._read: dict[tuple[bool, int], list[Sample]] = {}

    def plain(self, of_labeled: bool) -> Tensor:
        """The rows without a view."""
        return self._samples.view(self._reading(of_labeled, 0), "plain")

    def draw(self, kind: str, number: int) -> Tensor:
        """The view of this kind that the step asks for after ``number`` others."""
        of_labeled, transform = KINDS[kind]
        read = self._reading(of_labeled, number)
        with seeded(*self._plan.keys, number, [*KINDS].index(kind)):
            return self._samples.view(read, transform)

    def _reading(self, of_labeled: bool, number: int) -> list[Sample]:
        if (of_labeled, number) not in self._read:
            rows = self._plan.labeled if of_labeled else self._plan.unlabeled
            with seeded(*self._plan.keys, number, READING + of_labeled):
                self._read[of_labeled, number] = self._samples.read_all(rows)
        return self._read[of_labeled, number]


def load(samples: Samples, plan: Plan) -> Loaded:
    """A worker's job."""
    drawer = Drawer(samples, plan)
    wanted = [(kind, number) for kind, count in plan.ahead.items() for number in range(count)]
    draws = {key: drawer.draw(*key) for key in wanted}
    with seeded(*plan.keys):
        return Loaded(plan, drawer.plain(of_labeled=True), drawer.plain(of_labeled=False), draws)


class SampleDraws:
    """A batch's ``draws``.

    Attributes:
        used: How many of each kind the step has asked for.
    """

    def __init__(self, samples: Samples, loaded: Loaded) -> None:
        self.used: Counter[str] = Counter()
        self._ready = loaded.draws
        self._drawer = Drawer(samples, loaded.plan)
        self._kept: Tensor | None = None

    def next(self, kind: str) -> Tensor:
        """A draw that the step has not seen yet."""
        key = kind, self.used[kind]
        self.used[kind] += 1
        drawn = self._ready[key] if key in self._ready else self._drawer.draw(*key)
        of_labeled = KINDS[kind][0]
        return drawn if of_labeled or self._kept is None else drawn[self._kept.cpu()]

    def only(self, kept: Tensor) -> Self:
        """The same draws, of the pool rows at these places in the batch."""
        other = copy.copy(self)
        other._kept = kept
        return other
