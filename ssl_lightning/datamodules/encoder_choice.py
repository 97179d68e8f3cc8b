"""Choosing the frozen encoder of a new run from its labeled rows, before the pool is encoded."""

import logging
import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ssl_lightning import distributed
from ssl_lightning.core.choice import Choice, Trial, split_features
from ssl_lightning.datamodules import encoder_costs
from ssl_lightning.datamodules.name_features import blocks_of
from ssl_lightning.datamodules.readers.sheets import Origin
from ssl_lightning.datamodules.splits import balanced_order
from ssl_lightning.datamodules.storage.decoding import RawRows
from ssl_lightning.datamodules.storage.runtimes import choose_runtime
from ssl_lightning.encoders import Encoder, load_encoder
from ssl_lightning.encoders.candidates import CANDIDATES, Candidate
from ssl_lightning.encoders.class_names import can_describe
from ssl_lightning.errors import UsageError, option
from ssl_lightning.runtime.seeds import Stream
from ssl_lightning.selection.heads import Labels, choose_features

if TYPE_CHECKING:
    from ssl_lightning.datamodules.base import SSLDataModule

log = logging.getLogger(__name__)

MAX_TRIAL_ROWS = 2000
MAX_TRIAL_SECONDS = 20  # by the candidate's estimate: 500 images
MIN_TRIAL_ROWS_PER_CLASS = 4  # with more classes than that allows, some classes are left out


class EncoderChooser:
    """Compares a default encoder with its stronger candidate. Every rank runs it, and all agree.

    Args:
        data: Its rows are listed. No label of val, test or the pool is read.
        device: Where encoders run.
        may_quantise: Whether the run may encode in 8 bits.
    """

    def __init__(
        self, data: "SSLDataModule", device: torch.device, may_quantise: bool = False
    ) -> None:
        self.data = data
        self.device = device
        self.may_quantise = may_quantise

    def choose(self, default: Encoder, budget: float | None) -> Choice:
        """``default`` or its candidate, if that pays and fits in ``budget`` minutes.

        A ``budget`` of None says that the user has named the encoder, which then stays.
        """
        candidate = CANDIDATES.get(default.description.get("name", ""))
        if budget is None or candidate is None:
            return self._with_names(default)
        is_needed = self._only_candidate_finds_a_class()
        stronger = self.load_stronger(default, budget, is_needed)
        if stronger is None:
            return self._with_names(default)
        if is_needed or not len(self._labeled):
            _tell("The run uses it, since it has to learn from class names.")
            return self._with_names(stronger)
        return self._try_both(self._with_names(default), self._with_names(stronger), candidate)

    def load_stronger(
        self, default: Encoder, budget: float, is_needed: bool = False
    ) -> Encoder | None:
        """The candidate for ``default``, ready for the data. This reads no label.

        None if there is none or it cannot be had; and, unless it ``is_needed``, for a small job
        or one of over ``budget`` minutes.
        """
        listing = self.data.listing
        name = default.description.get("name", "")
        candidate = CANDIDATES.get(name)
        if candidate is None:
            return None
        if not is_needed and (not budget or encoder_costs.is_small_job(listing)):
            return None
        seconds = encoder_costs.estimated_seconds(listing, candidate, self.device)
        cost = encoder_costs.describe(candidate, seconds, self.device)
        if not is_needed and seconds > 60 * budget:
            allowing = option("model.encoder_budget", math.ceil(seconds / 60))
            _tell(f"A stronger encoder is over the budget: {cost}. To try it, pass {allowing}.")
            return None
        _tell(f"Loading a stronger encoder: {cost}.")
        stronger = self._load_on_all_ranks(candidate)
        if stronger is None:
            absence = "is not in the cache and cannot be downloaded"
            _tell(f"{candidate.repository} {absence}, so {name} stays.")
            return None
        stronger.prepare_for(self.data.adapt(stronger))
        stronger.compute_dtype = default.compute_dtype
        return stronger

    @cached_property
    def _undecoded(self) -> "SSLDataModule":
        return self.data.without_near_copies()

    @cached_property
    def _labeled(self) -> np.ndarray:
        """The sorted rows whose labels training will read."""
        return np.sort(self._undecoded.split(held_out=False)["labeled"])

    def _only_candidate_finds_a_class(self) -> bool:
        """A listed class has no label, and the default encoder of images cannot read its name."""
        data = self.data
        if data.modality != "image" or not can_describe(data.named_classes, data.modality):
            return False
        return len(np.unique(data.strata[self._labeled])) < len(data.named_classes)

    def _load_on_all_ranks(self, candidate: Candidate) -> Encoder | None:
        encoder = None
        try:
            encoder = load_encoder(candidate.name, self.data.modality, image_size=None)
        except UsageError as error:
            log.debug("%s", error)
        has_failed = torch.tensor(float(encoder is None), device=self.device)
        return None if distributed.mean_over_ranks(has_failed) > 0 else encoder

    def _with_names(self, encoder: Encoder) -> Choice:
        data = self.data
        return Choice(encoder, blocks_of(encoder, data.classes, data.modality, self.device))

    def _try_both(self, default: Choice, stronger: Choice, candidate: Candidate) -> Choice:
        data = self.data
        sample = self._trial_rows(candidate)
        encoded = [self._encode(choice.encoder, sample) for choice in (default, stronger)]
        # Unreadable rows have zeros. They are named when all rows are encoded.
        is_readable = encoded[0].any(dim=1) & encoded[1].any(dim=1)
        if not is_readable.any():
            return default
        rows = torch.from_numpy(sample)[is_readable]
        features = torch.cat(encoded, dim=1)[is_readable]

        blocks = default.blocks + stronger.blocks
        numbers = tuple(range(len(blocks)))
        offers = (numbers[: len(default.blocks)], numbers[len(default.blocks) :])
        gains = (0.0, candidate.expected_gain)
        candidates = split_features(blocks, features, pool=features[:0])
        best = choose_features(candidates, self._labels_of(rows), offers, gains, data.seed)
        winner = torch.tensor(float(offers.index(best)), device=self.device)
        distributed.copy_from_first_rank([winner])  # rounding must not give ranks two encoders

        choice = stronger if winner else default
        _tell(
            f"Judged on {len(rows):,} labels, it {'pays' if winner else 'does not pay'}: the run "
            f"uses {choice.encoder.description['name']}. {option('model.encoder')} overrides this."
        )
        trial = Trial(rows, features, blocks, offers, gains, chosen=offers[int(winner)])
        return choice._replace(trial=trial)

    def _labels_of(self, rows: Tensor) -> Labels:
        targets = self.data.targets[rows]
        units = torch.from_numpy(self._undecoded.units)[rows]
        if self.data.classes is not None:
            return Labels(targets, len(self.data.classes), units)
        spread = targets.std(correction=0).item() or 1.0
        return Labels((targets - targets.mean()) / spread, None, units)

    def _trial_rows(self, candidate: Candidate) -> np.ndarray:
        """The labeled rows, or a bounded sample of them in which classes are about equal."""
        data = self.data
        by_people = self._labeled[data.origin_of(self._labeled) != Origin.GUESSED]
        rows = by_people if len(by_people) else self._labeled
        seconds = encoder_costs.estimated_seconds(data.listing, candidate, self.device)
        affordable = len(data.listing) * MAX_TRIAL_SECONDS / max(seconds, MAX_TRIAL_SECONDS)
        limit = max(round(min(MAX_TRIAL_ROWS, affordable)), 2 * MIN_TRIAL_ROWS_PER_CLASS)
        if len(rows) <= limit:
            return rows
        rng = data.rng(Stream.ENCODER_TRIAL)
        classes = rng.permutation(np.unique(data.strata[rows]))[: limit // MIN_TRIAL_ROWS_PER_CLASS]
        rows = rows[np.isin(data.strata[rows], classes)]
        return np.sort(balanced_order(rows, data.strata, rng)[:limit])

    def _encode(self, encoder: Encoder, rows: np.ndarray) -> Tensor:
        """As the run would, so that it finds the winner's features of these rows in the cache."""
        choose_runtime(self.data.listing, encoder, self.may_quantise)
        inputs = self.data.listing.inputs
        chosen = inputs[rows] if isinstance(inputs, np.ndarray) else [inputs[row] for row in rows]
        return RawRows(chosen, self.data.modality, encoder.preprocessing).encode(encoder).values


def _tell(message: str) -> None:
    if distributed.rank() == 0:
        log.info("%s", message)
