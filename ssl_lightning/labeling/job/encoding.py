"""The features of a job's rows, and of its class names."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from pickle import UnpicklingError
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssl_lightning.core.choice import Block
from ssl_lightning.core.data import DataRequest
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.datamodules.encoder_choice import EncoderChooser
from ssl_lightning.datamodules.name_features import blocks_of
from ssl_lightning.datamodules.storage.cache import DAMAGE
from ssl_lightning.datamodules.storage.decoding import RawRows, cached_features, report_faults
from ssl_lightning.datamodules.storage.runtimes import settle_runtime
from ssl_lightning.encoders import Encoder, load_encoder
from ssl_lightning.encoders.candidates import DEFAULT_BUDGET
from ssl_lightning.encoders.defaults import FEATURES
from ssl_lightning.errors import UsageError, option
from ssl_lightning.labeling.job.source import JobData
from ssl_lightning.runtime.devices import best_device, fastest_dtype
from ssl_lightning.runtime.files import atomic
from ssl_lightning.runtime.seeds import GeneratorStates


class EncoderWish(NamedTuple):
    """An encoder's name; or, without one, the minutes that a stronger than the default may take."""

    name: str | None = None
    budget: float | None = None


class _Record(NamedTuple):
    """What stands in for the encoder, until there are new rows or new class names."""

    name: str
    preprocessing: Preprocessing
    feature_key: str | None  # None if the features are too cheap to be cached
    class_names: tuple[str, ...] | None = None  # those that were read last
    blocks: Sequence[Block] = ()


class Encoded:
    """The rows of ``data``, through a frozen encoder and the cache.

    Loading an encoder takes longer than the rest of a small job's round, so that is put off until
    something is missing from the cache.

    Args:
        data: The job's.
        wish: Which encoder to take.
        file: Keeps the record of the encoder from call to call.

    Attributes:
        features: ``(N, D)``.
        digests: ``(N,)``, of the rows' contents.
        is_readable: ``(N,)``.
    """

    features: Tensor
    _record: _Record
    _is_saved: bool

    def __init__(self, data: JobData, wish: EncoderWish, file: Path) -> None:
        self._data = data
        self._wish = wish
        self._file = file
        self._device = best_device()
        self.is_readable = np.ones(len(data.listing), bool)
        raw = self._recall() or self._encode()
        self.digests = raw.digests
        data.listing.notes += raw.notes(data.listing.ids)

    @property
    def name(self) -> str:
        """The encoder's."""
        return self._record.name

    @property
    def preprocessing(self) -> Preprocessing:
        """How the rows are decoded for it."""
        return self._record.preprocessing

    def read_names(self, names: Sequence[str]) -> Sequence[Block]:
        """The encoder's blocks of columns, each with the features of ``names`` if it reads text."""
        if tuple(names) != self._record.class_names:
            blocks = blocks_of(self._encoder, names, self._data.listing.modality, self._device)
            self._record = self._record._replace(class_names=tuple(names), blocks=blocks)
            self._is_saved = False
            self.save_record()
        return self._record.blocks

    def save_record(self) -> None:
        """Spare the next call the encoder."""
        if self._is_saved or self._record.feature_key is None:
            return
        plain = self._record._asdict()
        plain["preprocessing"] = asdict(self.preprocessing)
        plain["blocks"] = [tuple(block) for block in self._record.blocks]
        with atomic(self._file) as partial, partial.open("wb") as file:
            torch.save(plain, file)
        self._is_saved = True

    def _recall(self) -> RawRows | None:
        """Take the features from the cache, if it has those of every row."""
        record = _read_record(self._file)
        if record is None or record.name != self._wish.name or record.feature_key is None:
            return None
        listing = self._data.listing
        raw = RawRows(listing.inputs, listing.modality, record.preprocessing)
        features = cached_features(record.feature_key, raw.digests)
        if features is None:
            return None
        self.features = features
        self._record = record
        self._is_saved = True
        return raw

    def _encode(self) -> RawRows:
        listing, encoder = self._data.listing, self._encoder
        raw = RawRows(listing.inputs, listing.modality, encoder.preprocessing)
        with GeneratorStates(torch.device("cpu")):
            self.features = raw.encode(encoder).values.cpu()
        self._record = _Record(encoder.description["name"], encoder.preprocessing, raw.feature_key)
        self._is_saved = False
        if raw.faults:
            may_skip = self._data.module().skip_unreadable
            listing.notes.append(report_faults(raw.faults, listing.ids, may_skip))
            self.is_readable[[*raw.faults]] = False
        return raw

    @cached_property
    def _encoder(self) -> Encoder:
        with GeneratorStates(torch.device("cpu")):  # building a network draws from the caller's
            encoder = self._choose_encoder().requires_grad_(False).eval().to(self._device)
            request = DataRequest(encoder, frozen=True, may_quantise=True, device=self._device)
            listing = self._data.listing
            notes = [*listing.notes]
            settle_runtime(listing, request)
            listing.notes = notes  # the runtime's note names an option that a job does not have
        return encoder

    def _choose_encoder(self) -> Encoder:
        """A person's time is dearer than a machine's, so a stronger encoder needs no trial."""
        module, wish = self._data.module(), self._wish
        name = wish.name or (FEATURES if module.modality == "tensor" else module.default_encoder())
        encoder = load_encoder(name, module.modality, image_size=None)
        if not encoder.pretrained and name != FEATURES:
            raise UsageError(
                f"A job needs a pretrained encoder, and {name} is none. "
                f"Leave out {option('model.encoder')}."
            )
        encoder.prepare_for(module.adapt(encoder))
        encoder.compute_dtype = fastest_dtype(self._device)
        if wish.name is not None:
            return encoder
        budget = DEFAULT_BUDGET if wish.budget is None else wish.budget
        return EncoderChooser(module, self._device).load_stronger(encoder, budget) or encoder


def _read_record(file: Path) -> _Record | None:
    """None if the file is missing or damaged. The encoder then makes a new one."""
    try:
        plain = torch.load(file, weights_only=True)
        plain["preprocessing"] = Preprocessing(**plain["preprocessing"])
        plain["blocks"] = [Block(*block) for block in plain["blocks"]]
        return _Record(**plain)
    except (*DAMAGE, TypeError, IndexError, UnpicklingError):
        return None
