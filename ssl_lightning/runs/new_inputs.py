"""What a trained model is asked about, from a file or from Python, as a listing of its rows."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from ssl_lightning.core.modality import Modality
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.core.spec import DataSpec
from ssl_lightning.datamodules.python_data import items, kinds
from ssl_lightning.datamodules.python_data.rows import RowReader
from ssl_lightning.datamodules.python_data.tables import Columns, Table, as_table
from ssl_lightning.datamodules.readers.cells import table_suffix
from ssl_lightning.datamodules.readers.listing import Listing, printable
from ssl_lightning.datamodules.readers.roles import MissingColumnError
from ssl_lightning.datamodules.readers.sources import read_source
from ssl_lightning.errors import UsageError, require
from ssl_lightning.runtime.migrations import conventions_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputReader:
    """Reads new inputs for one model.

    Args:
        spec: What the model remembers about its data.
        preprocessing: That of its encoder.
        input: A table's column of inputs; by default, the one named as in training.
        id: Its column of ids.
        sample_rate: That of waveforms that come without one; by default, as in training.
    """

    spec: DataSpec
    preprocessing: Preprocessing
    input: str | None = None
    id: str | None = None
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        rate = self.sample_rate
        require(rate is None or self.modality == "audio", "sample_rate", rate, "left out")
        is_rate = rate is None or rate >= items.MIN_SAMPLE_RATE
        require(is_rate, "sample_rate", rate, f"at least {items.MIN_SAMPLE_RATE}, in hertz")

    @property
    def modality(self) -> Modality:
        """The kind of input that the model takes."""
        return self.spec.modality

    def names_source(self, inputs: object) -> bool:
        """Whether ``inputs`` is the path of a folder or a table, rather than one input."""
        if not isinstance(inputs, str | PurePath):
            return False
        if self.modality != "text" or isinstance(inputs, PurePath):
            return True
        # A text may be the name of anything, so a string must be unmistakable. os.path, because
        # it also takes texts that are too long to be a path.
        path = os.path.expanduser(inputs)  # noqa: PTH111
        if table_suffix(inputs) and os.path.isfile(path):  # noqa: PTH113
            return True
        if not os.path.isdir(path):  # noqa: PTH112
            return False
        is_written_as_path = len(inputs) > 1 and ("/" in inputs or os.sep in inputs)
        if not is_written_as_path:
            log.warning("Read %r as a text. For the folder of that name, pass a Path.", inputs)
        return is_written_as_path

    def read(self, inputs: Any) -> Listing:
        """The rows of ``inputs``, in their order. One input is one row."""
        if self.names_source(inputs):
            return self._read_source(inputs)
        rows = [inputs] if self._is_one_input(inputs) else inputs
        table = as_table(rows)
        reader = RowReader(
            Columns() if table is None else self._columns(table),
            takes_audio=self.modality == "audio",
            sample_rate=self.sample_rate or self.spec.sample_rate,
        )
        if table is not None and table.frame.empty and not len(table.frame.columns):
            table, rows = None, []
        found = reader.read_inputs("inputs", rows if table is None else table)
        numbers = [str(row) for row in range(len(found.items))]
        stored = kinds.as_stored(found.items, self.modality, numbers)
        ids = found.ids or self._own_ids(inputs, found.items) or numbers
        count = len(ids)
        return Listing(self.modality, ids, self._conform(stored), [None] * count, ["train"] * count)

    def blank_row(self) -> Listing:
        """One row that the model can take."""
        settings = self.preprocessing
        if self.modality == "text":
            return self.read([""])
        if self.modality == "image":
            return self.read([np.zeros(settings.image_shape, np.uint8)])
        usual = [settings.sample_rate] if self.modality == "audio" else self.spec.row_shape
        return self.read([np.zeros(settings.row_shape or usual, np.float32)])

    def _columns(self, table: Table) -> Columns:
        columns = Columns.for_new_rows(self.spec.columns, table)
        if self.input is not None:
            columns.inputs = [self.input]
        if self.id is not None:
            columns.id = self.id or None
        elif columns.id is None and self.modality != "tensor":
            columns.id = next(iter(table.find("id")), None)
        return columns

    def _own_ids(self, inputs: object, found: kinds.Items) -> list[str] | None:
        """The index of a pandas object, or the paths of files."""
        if isinstance(inputs, pd.DataFrame | pd.Series) and len(inputs) == len(found):
            return [str(label) for label in inputs.index]
        path_types = Path if self.modality == "text" else str | Path
        if all(isinstance(item, path_types) for item in found):
            return [printable(str(item)) for item in found]
        return None

    def _is_one_input(self, inputs: Any) -> bool:
        if isinstance(inputs, str | bytes | Image.Image) or items.is_binary_file(inputs):
            return True
        if isinstance(inputs, Mapping):
            return items.is_media_cell(inputs)
        if self.modality == "audio" and items.waveform_and_rate(inputs):
            return True
        if isinstance(inputs, list | tuple):
            are_numbers = bool(inputs) and isinstance(inputs[0], int | float | np.number)
            return are_numbers and self.modality in ("audio", "tensor")
        if isinstance(inputs, pd.Series):
            return self.modality == "tensor" and pd.api.types.is_numeric_dtype(inputs)
        is_array = hasattr(inputs, "__array__") and hasattr(inputs, "ndim")
        if not is_array or isinstance(inputs, pd.DataFrame) or 0 in inputs.shape[:1]:
            return False
        has_numbers = not isinstance(inputs, np.ndarray) or inputs.dtype.kind in "biuf"
        return has_numbers and self._is_one_array(tuple(inputs.shape))

    def _is_one_array(self, shape: tuple[int, ...]) -> bool:
        trained = self.preprocessing.row_shape
        if self.modality == "image":
            is_grey_batch = trained == [1, *shape[1:]]
            has_channels = kinds.has_channels_first(shape) or kinds.has_channels_last(shape)
            return len(shape) == 2 or (has_channels and not is_grey_batch)
        if self.modality == "audio" and trained is None:
            has_channels = len(shape) == 2 and shape[1] <= items.MAX_CHANNELS < shape[0]
            return len(shape) == 1 or has_channels
        return self.modality != "text" and len(shape) == len(trained or self.spec.row_shape)

    def _conform(self, stored: list[kinds.Stored]) -> Any:
        """Arrays in the shape and the type of training's."""
        if self.modality == "tensor":
            return self._features(stored)
        convert = self._image if self.modality == "image" else self._waveform
        return [convert(item) if isinstance(item, np.ndarray) else item for item in stored]

    def _features(self, rows: list[Any]) -> np.ndarray:
        shape = self._trained_shape(rows, self.preprocessing.row_shape or self.spec.row_shape)
        array = np.stack(rows) if rows else np.empty((0, *shape))
        kinds.refuse_missing_values(array)
        return array.astype(self.preprocessing.row_dtype or np.float32, copy=False)

    def _image(self, array: np.ndarray) -> kinds.Stored:
        pixels = kinds.as_images(array[None])[0]
        is_ready = [*pixels.shape] == self.preprocessing.image_shape
        return pixels if is_ready else kinds.as_image_file(array)

    def _waveform(self, array: np.ndarray) -> kinds.Stored:
        kinds.refuse_missing_values(array)
        settings = self.preprocessing
        if settings.row_shape:  # a user's own module, which has seen one shape
            self._trained_shape([array], settings.row_shape)
        elif array.ndim > 1 or not array.size:  # it is mixed down, or refused, as a file
            return items.wave_file(array, settings.sample_rate)
        elif settings.clip_samples is None:  # a pretrained encoder
            if array.dtype.kind != "f":
                return items.wave_file(array, settings.sample_rate)
            items.refuse_raw_samples(array)
        return array.astype(np.float32)

    def _trained_shape(self, rows: list[np.ndarray], trained: list[int]) -> tuple[int, ...]:
        if others := {row.shape for row in rows} - {tuple(trained)}:
            raise UsageError(
                f"The inputs have the shape {others.pop()}, but the model was trained on rows of "
                f"{tuple(trained)}. Give it the same features."
            )
        return tuple(trained)

    def _read_source(self, source: str | Path) -> Listing:
        if self.modality == "tensor":
            raise UsageError(
                f"The model takes tensor data, which {source} cannot give it. Read the file in "
                "Python, and pass the array or the data frame to Run.predict."
            )
        listing = self._read_with_likely_columns(source)
        if listing.modality != self.modality:
            raise UsageError(
                f"{source} holds {listing.modality} data, but the model takes {self.modality} data."
            )
        return listing

    def _read_with_likely_columns(self, source: str | Path) -> Listing:
        """Read with the training table's column names, as far as the new table has them."""
        trained = self.spec.columns
        id = self.id
        finds_id_column = conventions_of(self.spec.reading).finds_id_column
        if id is None and not finds_id_column and "id" not in trained:
            id = ""  # such a run has always numbered its rows
        # A column called id is found by itself, and then passed over if its values repeat.
        has_other_ids = id is None and trained.get("id", "").lower() != "id"
        likely_id = trained.get("id") if has_other_ids else id
        likely_input = self.input or trained.get("input")
        guesses = [(likely_input, likely_id), (likely_input, id), (self.input, id)]
        errors = []
        for input_column, id_column in dict.fromkeys(guesses):
            try:
                return read_source(source, input=input_column, id=id_column, labeled=False)
            except MissingColumnError as error:
                errors.append(error)
        raise errors[0]
