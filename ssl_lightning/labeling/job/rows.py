"""A job's rows, as its source holds them now."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ssl_lightning.core.batch import NO_LABEL
from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.datamodules.splits import link_rows
from ssl_lightning.errors import UsageError, option
from ssl_lightning.labeling.job.encoding import Encoded, EncoderWish
from ssl_lightning.labeling.job.folder import JobFolder
from ssl_lightning.labeling.job.history import History
from ssl_lightning.labeling.job.learner import HeadLearner
from ssl_lightning.labeling.job.source import ABSENT, JobData, match_rows
from ssl_lightning.labeling.job.values import Answers
from ssl_lightning.labeling.job_files import ENCODER

log = logging.getLogger(__name__)

Content = str | Path | bytes | np.ndarray


class JobRows:
    """Reads and encodes a source. :meth:`join` then finds the job's rows in it.

    A *row* is the job's own number for a sample, which never changes. A *place* is an index into
    the source's listing.

    Attributes:
        places: ``(N,)``, each row's place, or ``ABSENT``.
        declared: The ids of the classes that were named beforehand.
    """

    places: np.ndarray
    declared: list[int]
    learner: HeadLearner

    def __init__(self, data: JobData, encoder: EncoderWish, folder: Path) -> None:
        self.data = data
        self._names = data.read()
        self.listing = data.listing
        self.encoded = Encoded(data, encoder, folder / ENCODER)
        self._readable = np.flatnonzero(self.encoded.is_readable)
        ids, digests = self.listing.ids, self.encoded.digests.tolist()
        self._keys = [(ids[place], digests[place].hex()) for place in self._readable.tolist()]
        if not self._keys:
            raise UsageError("No row of the source can be read. Check its files.")

    def refuse_other_data(self, history: History) -> None:
        """A source that shares no row with the job is a slip, which would void its audit."""
        if history.rows and (match_rows(history.rows, self._keys)[0] == ABSENT).all():
            raise UsageError(
                f"The data has none of this job's rows. Check {option('data.source')} and "
                f"{option('data.input')}, or choose a new folder for a new job."
            )

    def join(self, folder: JobFolder) -> None:
        """Record the rows and classes that are new to the job. The caller holds the lock."""
        self.encoded.save_record()
        history = folder.history
        found, new = match_rows(history.rows, self._keys)
        self._report_changes(history, found, len(new))
        if new:
            folder.record({"rows": [self._keys[index] for index in new]})
        found = np.concatenate([found, np.array(new, int)])
        self.places = np.where(found == ABSENT, ABSENT, self._readable[found])

        declared = self.listing.declared_classes
        names = [*declared, *sorted({name for name in self._names if name is not None})]
        if unknown := [name for name in names if history.class_id(name) is None]:
            folder.record({"classes": unknown})
        ids = {name: history.class_id(name) or 0 for name in names}
        self.declared = [ids[name] for name in declared]
        labels = np.array([NO_LABEL if name is None else ids[name] for name in self._names])
        self._source_labels = np.where(self.places == ABSENT, NO_LABEL, labels[self.places])

        features = self.encoded.features
        if not np.array_equal(self.places, np.arange(len(features))):
            features = features[torch.from_numpy(self.places)]
        units = link_rows(self.encoded.digests, self.listing.groups)[self.places]
        read_names = self.encoded.read_names
        self.learner = HeadLearner(features, read_names, self.declared, units, self.data.seed)

    def _report_changes(self, history: History, found: np.ndarray, added: int) -> None:
        if added and history.rows:
            log.info("%s rows are new to the job.", f"{added:,}")
        lost = np.flatnonzero((found == ABSENT) & (history.labels != NO_LABEL))
        if len(lost):
            ids = name_some([history.rows[row][0] for row in lost])
            log.warning(
                "%s labeled rows were changed or removed in the source: %s. Their labels are "
                "kept, and count again if the rows come back.",
                f"{len(lost):,}",
                ids,
            )

    def answers(self, history: History) -> Answers:
        """The source's labels, with the job's own laid over them."""
        labels = np.where(history.labels == NO_LABEL, self._source_labels, history.labels)
        return Answers(tuple(history.classes), labels, history.skips.copy(), self.places != ABSENT)

    @property
    def listed_features(self) -> Tensor:
        """Those of the readable rows, in the order of the source."""
        features = self.encoded.features
        return features if self.encoded.is_readable.all() else features[self._readable]

    @property
    def has_source_label(self) -> np.ndarray:
        """``(N,)``."""
        return self._source_labels != NO_LABEL

    def place_of(self, row: int) -> int:
        """Where ``row`` is in the listing."""
        is_number = isinstance(row, int | np.integer) and not isinstance(row, bool)
        if not is_number or not 0 <= row < len(self.places) or self.places[row] == ABSENT:
            raise UsageError(f"The job has no row {row!r}. Pass the `row` of a question.")
        return int(self.places[row])

    def rows_by_place(self) -> dict[int, int]:
        """The row at each readable place."""
        return {place: row for row, place in enumerate(self.places.tolist()) if place != ABSENT}

    def id_of(self, row: int) -> str:
        """The row's id in the source."""
        return self.listing.ids[self.place_of(row)]

    def content(self, row: int) -> Content:
        """A text, the path of a file, the bytes of an embedded file, or an array."""
        item = self.listing.inputs[self.place_of(row)]
        return Path(item) if isinstance(item, str) and self.listing.modality != "text" else item
