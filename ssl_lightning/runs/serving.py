"""The half of :class:`~ssl_lightning.Run` that answers for new inputs, without Lightning."""

import logging
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ssl_lightning.core import standalone
from ssl_lightning.core.predictor import Predictor
from ssl_lightning.datamodules.readers.listing import Listing, printable
from ssl_lightning.datamodules.storage.decoder import Decoder
from ssl_lightning.datamodules.storage.decoding import RawRows, report_faults
from ssl_lightning.errors import UsageError, command, option, require
from ssl_lightning.runs.close_calls import settle_close_calls
from ssl_lightning.runs.exporting import export_model
from ssl_lightning.runs.new_inputs import InputReader
from ssl_lightning.runs.tables import check_output, result_table, save_table
from ssl_lightning.runtime import devices
from ssl_lightning.runtime.checkpoint import read_checkpoint
from ssl_lightning.runtime.files import is_url
from ssl_lightning.runtime.run_folder import RunFolder

if TYPE_CHECKING:
    from ssl_lightning.module import SSLModule

PathLike = str | os.PathLike[str]

MAX_UNCACHED_ROWS = 64
HEAD_ROWS = 1024  # in one pass through the head; few enough to stay in a CPU's cache
CONFIDENCE_DIGITS = 6

log = logging.getLogger(__name__)


class _Encoded(NamedTuple):
    listing: Listing
    features: Tensor  # (N, D), on the CPU
    unreadable: list[int]


class Serving:
    """Predictions, features and exports of a trained model.

    The ``inputs`` of each method may be:

    - the path of a folder, a table or one file;
    - a list, an array or a pandas Series of texts, paths, PIL images, arrays of pixels,
      waveforms, ``(waveform, rate)`` or rows of features;
    - one such input, which gives one row;
    - a data frame, a Hugging Face data set or a torch Dataset.

    For a model of texts, a string in a list is always a text. Alone, it is one too, unless it
    names an existing table, or an existing folder with a slash.
    """

    def __init__(self, source: RunFolder | str | Path, encoder: nn.Module | None = None) -> None:
        self._source = source  # the folder, or a checkpoint by itself
        self._encoder = encoder
        self._method: type[SSLModule] | None = None  # if it is known without an import

    @classmethod
    def open(cls, path: PathLike, encoder: nn.Module | None = None) -> Self:
        """Open a run. Nothing is written, and the model is loaded when it is first used.

        Args:
            path: A run folder; or a checkpoint's file or URL, which is enough to predict.
            encoder: A new one of your own ``nn.Module``, if the run was given such an object.
        """
        if is_url(path):
            return cls(str(path), encoder)
        local = Path(path).expanduser()
        if local.is_file():
            return cls(local.absolute(), encoder)
        folder = RunFolder(local)
        if not (folder.config.exists() or folder.checkpoint().exists()):
            raise UsageError(
                f"{path} is not a run folder, and there is no checkpoint at that path. "
                f"Give the {option('out')} of a fit, or a .ckpt file."
            )
        return cls(RunFolder(local.absolute()), encoder)

    @cached_property
    def model(self) -> "SSLModule":
        """The best model, in evaluation mode on the best device. It is loaded once."""
        from ssl_lightning.module import SSLModule

        vars(self).pop("_first_predictor", None)  # the model brings its own
        overrides: dict[str, Any] = {} if self._encoder is None else {"encoder": self._encoder}
        method = self._method or SSLModule
        return method.load_from_checkpoint(
            self._checkpoint, devices.best_device(), **overrides
        ).eval()

    @property
    def classes(self) -> list[str] | None:
        """The class names, in the order of the model's outputs; None in regression."""
        return self._predictor.spec.classes

    @property
    def _checkpoint(self) -> str | Path:
        return self._source.checkpoint() if isinstance(self._source, RunFolder) else self._source

    @property
    def _predictor(self) -> Predictor:
        return self.model.predictor if "model" in vars(self) else self._first_predictor

    @cached_property
    def _first_predictor(self) -> Predictor:
        """Until ``model`` is asked for, which takes longer to load."""
        checkpoint = read_checkpoint(self._checkpoint)
        if not standalone.can_stand_alone(checkpoint):
            return self.model.predictor
        return standalone.load_predictor(checkpoint, self._checkpoint, devices.best_device())

    def predict(
        self,
        inputs: Any,
        output: str | Path | None = None,
        *,
        top_k: int = 1,
        input: str | None = None,
        id: str | None = None,
        sample_rate: int | None = None,
        skip_unreadable: bool = False,
    ) -> pd.DataFrame:
        """The likeliest class of each input and its probability, or its value in regression.

        Args:
            inputs: Texts, images, recordings or features, as :class:`Serving` lists them.
            output: A file to write as well, in the format that its extension names.
            top_k: Give this many classes: ``label_2`` and ``confidence_2`` are the runner-up's.
            input: A table's column of inputs; by default, the one named as in training.
            id: Its column of ids; by default, the one named as in training or ``id``.
            sample_rate: That of waveforms that come without one; by default, as in training.
            skip_unreadable: Give files that cannot be decoded an empty prediction.

        Returns:
            A row for each input, in their order: ``id,label,confidence``, or ``id,value``. A
            table on disk adds its own columns. A data frame or a Series lends its index.
        """
        classes = self._predictor.spec.classes
        is_count = isinstance(top_k, int | np.integer) and top_k > 0
        require(is_count, "top_k", top_k, "a whole number of at least 1")
        if classes is None and top_k > 1:
            raise UsageError(f"A regression has one answer. Leave out {option('top_k')}.")
        reader = self._reader(input, id, sample_rate)
        if output is not None:
            output = check_output(output, [inputs] if reader.names_source(inputs) else [])
        encoded = self._encode(reader.read(inputs), skip_unreadable)
        if classes is None:
            columns = {"value": self._answers(encoded)}
        else:
            columns = self._likeliest(encoded, classes, min(top_k, len(classes)))
        table = result_table(encoded.listing, np.arange(len(encoded.listing)), columns)
        if encoded.unreadable:
            table.loc[encoded.unreadable, [*columns]] = None
        if output is not None:
            save_table(output, table)
            log.info("Wrote %s predictions to %s.", f"{len(table):,}", output)
        if isinstance(inputs, pd.DataFrame | pd.Series) and len(inputs) == len(table):
            table.index = inputs.index
        return table

    def predict_proba(
        self,
        inputs: Any,
        *,
        input: str | None = None,
        sample_rate: int | None = None,
        skip_unreadable: bool = False,
    ) -> np.ndarray:
        """float32 ``(N, C)`` probabilities, whose columns are the run's ``classes``.

        The arguments are those of :meth:`predict`. A skipped input gets NaN.
        """
        if self._predictor.spec.classes is None:
            raise UsageError(f"A regression has no probabilities. Use {command('predict')}.")
        listing = self._reader(input, "", sample_rate).read(inputs)
        return self._answers(self._encode(listing, skip_unreadable))

    def embed(
        self,
        inputs: Any,
        *,
        input: str | None = None,
        sample_rate: int | None = None,
        skip_unreadable: bool = False,
    ) -> np.ndarray:
        """float32 ``(N, D)`` features of the run's encoder, frozen or fine-tuned.

        The arguments are those of :meth:`predict`. A skipped input gets NaN.
        """
        listing = self._reader(input, "", sample_rate).read(inputs)
        encoded = self._encode(listing, skip_unreadable, to_answer=False)
        features = encoded.features.numpy()
        features[encoded.unreadable] = np.nan
        return features

    def export(self, output: str | Path) -> None:
        """Write the model as one file that holds its class names and its preprocessing too.

        Args:
            output: A ``.onnx`` file, for ONNX Runtime, or a ``.pt2`` file, for torch alone.
        """
        export_model(self._predictor, output)

    def _reader(self, input: str | None, id: str | None, sample_rate: int | None) -> InputReader:
        predictor = self._predictor
        return InputReader(predictor.spec, predictor.preprocessing, input, id, sample_rate)

    @torch.no_grad()
    def _encode(self, listing: Listing, skip_unreadable: bool, to_answer: bool = True) -> _Encoded:
        predictor = self._predictor
        if not len(listing):
            blank = self._reader(None, None, None).blank_row()  # shows the number of features
            return _Encoded(listing, self._encode(blank, False, to_answer=False).features[:0], [])
        predictor.move_encoder_to(predictor.device)
        # To use the cache, all weights are hashed, which takes as long as encoding a few inputs.
        is_quick = len(listing) <= MAX_UNCACHED_ROWS or listing.modality == "tensor"
        decoder = Decoder if is_quick else RawRows
        raw = decoder(listing.inputs, listing.modality, predictor.preprocessing)
        features = raw.encode(predictor.encoder).values
        for note in (*listing.notes, *raw.notes(listing.ids)):
            log.info("%s", note)
        if raw.faults:
            may_skip = skip_unreadable and len(raw.faults) < len(listing)
            log.info("%s", printable(report_faults(raw.faults, listing.ids, may_skip)))
        if to_answer:
            features = settle_close_calls(predictor, raw, features)
        return _Encoded(listing, features, [*raw.faults])

    @torch.no_grad()
    def _answers(self, encoded: _Encoded) -> np.ndarray:
        answers = torch.cat([*self._answers_in_chunks(encoded)]).numpy()
        answers[encoded.unreadable] = np.nan
        return answers

    @torch.no_grad()
    def _likeliest(self, encoded: _Encoded, classes: list[str], count: int) -> dict[str, Any]:
        """The columns of the first ``count`` classes. No ``(N, C)`` array is ever held."""
        chunks = [probs.topk(count) for probs in self._answers_in_chunks(encoded)]
        confidences = torch.cat([chunk.values for chunk in chunks]).double().numpy()
        labels = np.array(classes, object)[torch.cat([chunk.indices for chunk in chunks]).numpy()]
        columns = {}
        for rank in range(count):
            suffix = f"_{rank + 1}" if rank else ""
            columns[f"label{suffix}"] = labels[:, rank]
            columns[f"confidence{suffix}"] = confidences[:, rank].round(CONFIDENCE_DIGITS)
        return columns

    def _answers_in_chunks(self, encoded: _Encoded) -> Iterator[Tensor]:
        predictor = self._predictor
        for features in encoded.features.split(HEAD_ROWS):
            logits = predictor.from_features(features.to(predictor.device)).logits
            yield predictor.answers(logits).cpu()
