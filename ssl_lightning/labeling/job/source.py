"""A job's data: its listing, and which of the job's rows each of its rows is."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ssl_lightning.datamodules.listed_rows import ListedRows
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.datamodules.source_rows import SourceRows
from ssl_lightning.errors import UsageError, option
from ssl_lightning.labeling.job.journal import Json

if TYPE_CHECKING:
    from ssl_lightning.datamodules.base import SSLDataModule

ABSENT = -1


class JobData:
    """A call's data, and the options of it that a job reads.

    Options that the job remembers were checked by a DataModule when they were given. With those
    alone, the source is read without one, which saves importing Lightning.

    Args:
        data: A path, a DataModule, rows in memory, or None for what is ``remembered``.
        options: Of the DataModule. They replace the remembered ones; tables of labels add up.
        remembered: None for a new job.

    Attributes:
        settings: What the job is to remember; empty for data in memory.
        seed: Decides the job's draws.
        missing: The marks that mean unlabeled.
        listing: Every row, after :meth:`read`.
    """

    listing: Listing

    def __init__(
        self, data: object, options: Mapping[str, object], remembered: Mapping[str, Json] | None
    ) -> None:
        self.settings = dict(remembered or {})
        if data is None and "source" not in options:
            _refuse_lost_source(self.settings)
        self._module: SSLDataModule | None = None
        if data is not None or options or not remembered:
            self._module, self.settings = _open_module(data, options, remembered)
            self._rows: ListedRows = self._module
        else:
            self._rows = SourceRows.from_saved(self.settings)
        if self._rows.is_regression:
            raise UsageError("A job labels classes, not values. Leave out the task regression.")
        self._rows.needs_labels = False
        self.seed = self._rows.seed
        self.missing: tuple[str, ...] | None = getattr(self._rows, "missing", None)

    def module(self) -> "SSLDataModule":
        """The DataModule, holding the :attr:`listing`."""
        if self._module is None:
            self._module, _ = _open_module(None, {}, self.settings)
        self._module.listing = self.listing
        return self._module

    def read(self) -> list[str | None]:
        """Read the :attr:`listing` anew, and return the labels in it that are a person's."""
        vars(self._rows).pop("digests", None)  # those of an earlier listing
        self.listing = self._rows.listing = self._rows.read()
        labels = [*self.listing.labels]
        for place, origin in self._rows.origins.items():
            if origin == Origin.GUESSED:
                labels[place] = None
        return labels


def _open_module(
    data: object, options: Mapping[str, object], remembered: Mapping[str, Json] | None
) -> tuple["SSLDataModule", dict[str, Json]]:
    from ssl_lightning.labeling.job.modules import open_module

    return open_module(data, options, remembered)


def _refuse_lost_source(settings: Mapping[str, Json]) -> None:
    source = settings.get("source")
    if source and not Path(str(source)).exists():
        raise UsageError(
            f"The job's data is no longer at {source}. The labels are safe: name its new place "
            f"with {option('data.source')}."
        )


def refuse_folder_inside(folder: Path, settings: Mapping[str, Json]) -> None:
    """A job's own files must not come back as rows of its source."""
    for name in ("source", "unlabeled"):
        data = Path(str(settings[name])).resolve() if settings.get(name) else None
        if data and folder.is_relative_to(data):
            where = "is the data's own folder" if folder == data else f"lies inside {data}"
            raise UsageError(f"{folder} {where}. Choose a folder outside it.")


def match_rows(
    known: Sequence[tuple[str, str]], listed: Sequence[tuple[str, str]]
) -> tuple[np.ndarray, list[int]]:
    """Find a job's rows in its source, which may have been edited, sorted or moved.

    A row is its content. Its id only tells copies apart, since row numbers and paths change.

    Args:
        known: The id and the digest of each row of the job.
        listed: The same for the source as it is now.

    Returns:
        Each known row's place in ``listed``, or ``ABSENT``; and the places that are new.

    Example:
        >>> match_rows([("0", "a"), ("1", "b")], [("0", "c"), ("1", "a")])
        (array([ 1, -1]), [0])
    """
    if known == listed:
        return np.arange(len(known)), []
    unclaimed = {key: place for place, key in enumerate(listed)}
    places = np.array([unclaimed.pop(key, ABSENT) for key in known], int)
    by_digest: dict[str, deque[int]] = defaultdict(deque)
    for place in np.setdiff1d(np.arange(len(listed)), places).tolist():
        by_digest[listed[place][1]].append(place)
    for row in np.flatnonzero(places == ABSENT).tolist():
        if copies := by_digest.get(known[row][1]):
            places[row] = copies.popleft()
    return places, sorted(place for copies in by_digest.values() for place in copies)
