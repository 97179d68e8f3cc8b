"""Scoring a run on labeled rows from another source than its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ssl_lightning.core.spec import DataSpec
from ssl_lightning.datamodules.base import SSLDataModule
from ssl_lightning.datamodules.own import OwnDataModule
from ssl_lightning.datamodules.readers.labels import label_key
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.datamodules.readers.own_source import read_by_rules
from ssl_lightning.datamodules.readers.rules import Rules
from ssl_lightning.datamodules.saved_rows import SavedRows
from ssl_lightning.datamodules.source import SourceDataModule
from ssl_lightning.datamodules.splits import Splits, apart_from
from ssl_lightning.datamodules.tensors import TensorDataModule
from ssl_lightning.errors import UsageError, command, option
from ssl_lightning.runtime.migrations import conventions_of


def data_to_score(
    own: SSLDataModule | None,
    given: SSLDataModule,
    spec: DataSpec,
    split: str,
    is_own_data: Callable[[SSLDataModule], bool],
) -> SSLDataModule:
    """``given``, unless it holds only rows to score: these join the run's data as its ``split``.

    Args:
        own: The run's data, if it is known.
        given: The data of the call.
        spec: The run's.
        split: "val" or "test".
        is_own_data: Tells whether a DataModule has exactly the run's rows, as after a move.
    """
    if given is own or not isinstance(own, OwnDataModule):
        return given
    if type(given) is TensorDataModule:
        listing = given.read()
        origin = "The data"
    elif type(given) is SourceDataModule and str(getattr(own, "source", "")) != str(given.source):
        listing = _read_source_alone(given, spec)
        origin = str(given.source)
    elif type(given) is SavedRows and str(getattr(own, "source", "")) != str(given.source):
        return data_to_score(own, _as_source(given), spec, split, is_own_data)
    else:
        return given
    labeled = _labeled_rows(listing)
    if (labeled["train"] and labeled[split]) or is_own_data(given):
        return given
    new = listing.take(labeled[split] or labeled["train"])
    if not len(new):
        raise UsageError(
            f"{origin} has no labeled {split} rows. For new inputs, use {command('predict')}."
        )
    if new.modality != spec.modality:
        raise UsageError(f"{origin} holds {new.modality} data. Give this run {spec.modality} data.")
    labels = _spelled_as(spec.classes, new.labels, origin)
    new = replace(new, parts=[split] * len(new), labels=labels)
    joined = _known_rows(own, spec, split).extend(new, f"{split}/")
    return _NewRows(_stacked(joined, origin), split, spec.classes, given, origin)


def _as_source(given: SavedRows) -> SourceDataModule:
    """A command has given a new ``source`` to a run of rows from memory."""
    task: Any = "regression" if given.is_regression else "classification"
    options = {"link_near_copies": given.link_near_copies, "skip_unreadable": given.skip_unreadable}
    return SourceDataModule(given.source, missing=given.missing, task=task, **options)  # type: ignore[arg-type]


def _read_source_alone(given: SourceDataModule, spec: DataSpec) -> Listing:
    rules = Rules(given.missing, given.is_regression, conventions=conventions_of(spec.reading))
    others = [*filter(None, [given.unlabeled]), *given.label_files]
    columns: dict[str, Any] = given.columns | {"paraphrase": None}  # only training reads those
    return read_by_rules(given.source, columns, rules, without=others)


def _labeled_rows(listing: Listing) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {"train": [], "val": [], "test": []}
    for row, (part, label) in enumerate(zip(listing.parts, listing.labels, strict=True)):
        if label is not None:
            rows[part].append(row)
    return rows


def _spelled_as(
    classes: list[str] | None, labels: list[str | None], origin: str
) -> list[str | None]:
    if classes is None:
        return labels
    names = {label_key(name): name for name in classes}
    spelled = {
        label: label if label in classes else names.get(label_key(label))
        for label in set(labels)
        if label
    }
    if unknown := sorted(label for label, name in spelled.items() if name is None):
        raise UsageError(
            f"{origin}: these labels are no class of the run: {name_some(unknown)}. "
            f"Write them as its classes ({name_some(classes)}), or take their rows out."
        )
    return [label and spelled[label] for label in labels]


def _known_rows(own: SSLDataModule, spec: DataSpec, split: str) -> Listing:
    """The rows whose labels the run has learned from, or has chosen its model by."""
    own.reading = spec.reading
    try:
        own.setup()
    except UsageError as error:
        raise UsageError(
            f"{error}\nNew rows are checked against the run's own data. Put it back, or give "
            f"{option('data.source')} a folder that holds it as train/ or train.csv, and the new "
            f"rows as {split}/ or {split}.csv."
        ) from error
    labeled = _labeled_rows(own.listing)
    rows = labeled["train"] + labeled["val"] if split == "test" else labeled["train"]
    return replace(own.listing.take(rows), parts=["train"] * len(rows), paraphrases=None, notes=[])


def _stacked(listing: Listing, origin: str) -> Listing:
    """``listing``, with its inputs in the one form that they must share to be compared."""
    inputs: list[Any] = listing.inputs
    forms = {item.shape if isinstance(item, np.ndarray) else type(item) for item in inputs}
    are_arrays = [isinstance(item, np.ndarray) for item in inputs]
    if listing.modality == "audio" and all(are_arrays):
        return listing
    if len(forms) > 1:
        raise UsageError(
            f"{origin} must have the form of the run's own rows (files, PIL images, or arrays of "
            f"one shape), so that copies of them can be found. {command('predict')} takes any."
        )
    stacked: Any = np.stack(inputs) if all(are_arrays) else inputs
    return replace(listing, inputs=stacked)


class _NewRows(OwnDataModule):
    """A run's labeled rows, and new ones that are scored unless they are copies or group mates."""

    def __init__(
        self,
        rows: Listing,
        split: str,
        classes: list[str] | None,
        given: OwnDataModule,
        origin: str,
    ) -> None:
        super().__init__(
            task="regression" if classes is None else "classification",
            link_near_copies=given.link_near_copies,
            num_workers=given.num_workers,
            skip_unreadable=given.skip_unreadable,
        )
        self._rows = rows
        self._split = split
        self._run_classes = classes
        self._origin = origin

    def read(self) -> Listing:
        return self._rows

    def class_names(self) -> list[str]:
        return self._run_classes or []

    def _check_labels(self) -> None:
        """Nothing is trained, and the run may have learned from class names alone."""

    def split(self, held_out: bool) -> Splits:
        known = self.rows_of("train")
        new = self.rows_of(self._split)
        unseen = apart_from(new, known, self.units)
        if not len(unseen):
            raise UsageError(
                f"{self._origin}: the model was trained on all {len(new):,} labeled rows, or on "
                "their copies or groups. Give it rows that are new to it."
            )
        return {"labeled": known, self._split: unseen}
