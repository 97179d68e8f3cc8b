"""A user's own arrays, texts, images, waveforms, tables or torch Datasets."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import pandas as pd

from ssl_lightning.core.modality import Modality
from ssl_lightning.datamodules.own import OwnDataModule, OwnDataOptions
from ssl_lightning.datamodules.python_data import kinds, stacking
from ssl_lightning.datamodules.python_data.items import MIN_SAMPLE_RATE
from ssl_lightning.datamodules.python_data.rows import RowReader, Rows, index_of, is_pair
from ssl_lightning.datamodules.python_data.tables import Columns
from ssl_lightning.datamodules.python_data.targets import as_cells
from ssl_lightning.datamodules.readers.classes import check_classes, check_held_out_classes
from ssl_lightning.datamodules.readers.folder_labels import PART_NAMES
from ssl_lightning.datamodules.readers.label_cells import read_labels
from ssl_lightning.datamodules.readers.labels import merge_labels
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.datamodules.readers.named_classes import match_labels
from ssl_lightning.datamodules.readers.rules import Missing, Rules, marks_of
from ssl_lightning.errors import UsageError, require

_MINUS_ONE = ("-1", "-1.0")
_HELD_OUT = ("val", "test")
_ARGUMENT_OF_SPLIT = {
    **PART_NAMES,
    **dict.fromkeys(("train", "training"), "inputs"),
    **dict.fromkeys(("unlabeled", "unlabelled", "unsupervised"), "unlabeled"),
    "dev": "val",
}

Cells = dict[str, list[str | None]]  # the targets of each argument, as a table would hold them


class TensorDataModule(OwnDataModule):
    """Rows that are already in Python. A Dataset is read once, into memory.

    Args:
        inputs: An array, a tensor or a sparse matrix; a list of texts, paths, PIL images, arrays
            or ``(waveform, rate)``; a Dataset of inputs or of ``(input, target)``; a table, such
            as a data frame or a Hugging Face data set; or a dict of tables by split.
        targets: A class id, class name, one-hot row or value for each input. None and NaN mean
            unlabeled, and so does -1 among classes.
        unlabeled: More inputs for the pool. Their targets, if they come with any, are ignored.
        val: A Dataset, a table or an ``(inputs, targets)`` tuple to choose the best checkpoint on.
        test: The same, to test on.
        modality: By default, strings are text unless all name image or audio files. PIL images
            are images, and so are ``(1 or 3, H, W)`` and ``(H, W, channels)`` arrays of uint8 or
            of floats in [0, 1]. Waveforms with a rate are audio. Other arrays are plain tensors.
        missing: Other marks that mean unlabeled, such as "NA". An empty list says that they are
            all classes.
        input: A table's column of inputs, or its columns of numeric features. By default, the one
            with images, recordings or a usual name, or all if they are numbers.
        target: Its column of labels. By default, the one with a usual name, such as ``label``.
        id: Its column of unique ids. By default ``id``, the index in pandas, or row numbers.
        group: Its column of values, such as a patient, whose rows stay on one side of every split.
        sample_rate: That of all waveforms that come without one; by default, the encoder's.

    Example:
        >>> import pandas as pd
        >>> texts = ["Refund me", "It crashes", "Wrong invoice"]
        >>> data = TensorDataModule(pd.DataFrame({"text": texts, "label": ["bill", "bug", None]}))
        >>> data.read().labels
        ['bill', 'bug', None]
    """

    def __init__(
        self,
        inputs: Any,
        targets: Any = None,
        unlabeled: Any = None,
        val: Any = None,
        test: Any = None,
        modality: Modality | None = None,
        missing: Missing = None,
        input: str | Sequence[str] | None = None,
        target: str | None = None,
        id: str | None = None,
        group: str | None = None,
        sample_rate: int | None = None,
        **options: Unpack[OwnDataOptions],
    ) -> None:
        super().__init__(**options)
        is_rate = sample_rate is None or sample_rate >= MIN_SAMPLE_RATE
        require(is_rate, "sample_rate", sample_rate, f"at least {MIN_SAMPLE_RATE}, in hertz")
        self._sources = {"inputs": inputs, "unlabeled": unlabeled, "val": val, "test": test}
        self._targets = targets
        self._modality = modality
        self._columns = Columns([input] if isinstance(input, str) else input, target, id, group)
        self._sample_rate = sample_rate
        self.missing = marks_of(missing)

    def read(self) -> Listing:
        """Every row of every argument, not yet decoded."""
        listing = Listing("tensor", [], [], [], [], declared_classes=[*self.named_classes])
        arguments = self._read_arguments(listing.notes)
        items = stacking.joined([rows.items for rows in arguments.values()])
        if not len(items):
            raise UsageError("inputs is empty. Give at least a few labeled rows of each class.")
        for name, rows in arguments.items():
            listing.ids += _ids(name, rows, listing.notes)
            listing.parts += [name if name in _HELD_OUT else "train"] * len(rows.items)
            listing.declared_classes += rows.classes
        if any(rows.groups for rows in arguments.values()):
            groups = (rows.groups or [None] * len(rows.items) for rows in arguments.values())
            listing.groups = [group for part in groups for group in part]
        listing.index = [label for rows in arguments.values() for label in rows.index]
        listing.options = self._columns.recorded()
        inputs = self._sources["inputs"]
        if isinstance(inputs, pd.Series) and isinstance(inputs.name, str):
            listing.options.setdefault("input", inputs.name)
        listing.sample_rate = self._sample_rate
        stored = stacking.stored_inputs(items, listing.ids, self._modality, self.conventions)
        listing.modality, listing.inputs = stored
        cells = {
            name: as_cells(name, rows.targets, self.is_regression)
            for name, rows in arguments.items()
        }
        self._set_labels(listing, cells)
        return listing

    def _read_arguments(self, notes: list[str]) -> dict[str, Rows]:
        self._columns.needs_target = self.needs_labels
        reader = RowReader(
            self._columns,
            self.is_regression,
            takes_audio=self._modality == "audio",
            sample_rate=self._sample_rate,
            turns_photos=self.conventions.turns_photos,
        )
        splits = _splits_of(self._sources["inputs"], notes)
        given = {name: source for name, source in self._sources.items() if source is not None}
        sources = splits | given | {"inputs": splits.get("inputs", self._sources["inputs"])}
        arguments = {}
        for name in filter(sources.__contains__, self._sources):
            source = sources[name]
            if name == "inputs" and self._targets is not None:
                rows = reader.read_with(name, source, self._targets)
            elif is_pair(name, source):
                source, targets = source
                rows = reader.read_with(name, source, targets)
            else:
                rows = reader.read(name, source, labeled=name != "unlabeled")
            rows.index = index_of(source, len(rows.items))
            has_no_targets = len(rows.items) and all(target is None for target in rows.targets)
            if name == "unlabeled":
                rows.targets = [None] * len(rows.items)
            elif name in _HELD_OUT and has_no_targets and name in given:
                raise UsageError(f"{name} has no targets. Pass the tuple {name}=(inputs, targets).")
            elif name in _HELD_OUT and has_no_targets:
                notes.append(f"The {name} split has no labels, so its rows join the pool.")
                name = f"unlabeled_{name}"
            if name == "inputs" and self._modality is None:
                modality = kinds.guess_modality(rows.items, self.conventions.finds_paths)
                reader.takes_audio = modality == "audio"
            arguments[name] = rows
        return arguments

    def _set_labels(self, listing: Listing, cells: Cells) -> None:
        if not self.conventions.cleans_targets:
            listing.labels = [cell for column in cells.values() for cell in column]
            return
        rules = Rules(self.missing, self.is_regression)
        if not self.is_regression:  # among names, NumPy turns -1 into a text
            marks = {*_MINUS_ONE} - {*listing.declared_classes}
            cells = {
                name: [None if cell in marks else cell for cell in column]
                for name, column in cells.items()
            }
        columns, notes = read_labels(cells, rules, listing.declared_classes)
        labels = [label for column in columns.values() for label in column]
        listing.labels, merges = merge_labels(labels, rules)
        listing.notes += notes + merges
        if self.named_classes:
            match_labels(listing, self.named_classes, "targets", counts_from_zero=True)
        elif not self.is_regression:
            check_held_out_classes(listing, "targets")
            check_classes(listing.labels, "targets")

    def class_names(self) -> list[str]:
        """If the labels are class ids, also those that no row has, so that an id is its column."""
        names = super().class_names()
        if self.named_classes or not names or not all(map(self._is_id, names)):
            return names
        count = int(names[-1]) + 1
        are_dense = count <= 2 * len(names) + 10
        return [str(index) for index in range(count)] if are_dense else names

    def _is_id(self, name: str) -> bool:
        may_be_padded = not self.conventions.cleans_targets
        return name.isdecimal() and (may_be_padded or name == str(int(name)))


def _splits_of(source: object, notes: list[str]) -> dict[str, Any]:
    """The tables of a dict such as Hugging Face's ``DatasetDict``, by the argument they mean."""
    if not isinstance(source, Mapping) or "train" not in source:
        return {}
    arguments: dict[str, Any] = {}
    ignored = []
    for split, table in source.items():
        argument = _ARGUMENT_OF_SPLIT.get(str(split))
        if argument is None or argument in arguments:
            ignored.append(split)
        else:
            arguments[argument] = table
    if ignored:
        notes.append(
            f"Ignored the splits {name_some(ignored)}. Pass one as unlabeled, val or test."
        )
    return arguments


def _ids(name: str, rows: Rows, notes: list[str]) -> list[str]:
    """Those of the table or its index, if they can name its rows; or else row numbers."""
    ids = rows.ids or [str(label) for label in rows.index]
    are_positions = not rows.ids and rows.index == [*range(len(ids))]
    if not are_positions and not (all(ids) and len({*ids}) == len(ids)):
        notes.append(f"The ids of {name} repeat or are empty, so ids are row numbers from 0.")
        ids = [str(index) for index in range(len(rows.items))]
    return ids if name == "inputs" else [f"{name}/{row_id}" for row_id in ids]
