"""Whether a new run encodes in 8 bits. It depends on the data and the encoder, not on a clock."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from ssl_lightning.core.data import DataRequest
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.datamodules.storage import int8_forms
from ssl_lightning.datamodules.storage.decoder import can_run_int8
from ssl_lightning.datamodules.storage.decoding import RawRows
from ssl_lightning.encoders import Encoder, int8
from ssl_lightning.errors import option
from ssl_lightning.runtime import logs

MIN_ROWS = 500  # converting and checking cost about as much as 50 rows do
MIN_WEIGHTS = 2_000_000  # a smaller model spends its time outside its products
SAMPLE_ROWS = 16
MAX_ERROR = 0.2  # relative to how much the features differ from row to row


class _Trial(RawRows):
    def _convert(self, encoder: Encoder) -> int8.Int8Encoder:
        return int8_forms.converted(encoder)  # a failure is the trial's result


def settle_runtime(listing: Listing, request: DataRequest) -> None:
    """Give a new run's encoder its runtime; a trained run keeps its own. The notes say which."""
    encoder = request.encoder
    if request.run is None:
        int8_forms.forget(encoder)
        if note := choose_runtime(listing, encoder, request.frozen and request.may_quantise):
            listing.notes.append(note)
    elif encoder.preprocessing.runtime == "int8" and not can_run_int8(encoder):
        listing.notes.append(
            "This run encoded in 8 bits, which takes an x86 CPU. Here it encodes in floating "
            "point, so a few doubtful rows may change their class."
        )


def choose_runtime(listing: Listing, encoder: Encoder, may_quantise: bool) -> str | None:
    """Set the runtime of ``encoder`` for a new run. Returns what its user should hear of it."""
    in_float = encoder.preprocessing = replace(encoder.preprocessing, runtime="float")
    in_int8 = replace(in_float, runtime="int8")
    if not may_quantise or not _is_worth_converting(listing, encoder):
        return None
    try:
        error = _error_on_sample(listing, encoder, in_float, in_int8)
    except int8.ConversionError as cause:
        return f"The encoder runs in floating point, not in 8 bits: {cause}."
    if not error <= MAX_ERROR:
        return (
            "The encoder runs in floating point: in 8 bits, its features of these inputs would "
            f"differ by more than {MAX_ERROR:.0%}."
        )
    encoder.preprocessing = in_int8
    return (
        f"The encoder runs in 8 bits, which is faster; {option('model.mixed_precision', False)} "
        "keeps it in float32."
    )


def _is_worth_converting(listing: Listing, encoder: Encoder) -> bool:
    is_published = encoder.pretrained and encoder.kind in ("image", "text", "audio")
    num_weights = sum(weight.numel() for weight in encoder.parameters())
    is_large = len(listing) >= MIN_ROWS and num_weights >= MIN_WEIGHTS
    return is_published and is_large and can_run_int8(encoder)


def _error_on_sample(
    listing: Listing, encoder: Encoder, in_float: Preprocessing, in_int8: Preprocessing
) -> float:
    """Both sets of features are cached, so a repeated run converts nothing."""
    rows = np.linspace(0, len(listing) - 1, SAMPLE_ROWS).round().astype(int)
    sample = [listing.inputs[row] for row in rows]

    def features(preprocessing: Preprocessing) -> Tensor:
        with logs.only_warnings():
            return _Trial(sample, listing.modality, preprocessing).encode(encoder).values

    rounded = features(in_int8)
    exact = features(in_float)
    is_readable = exact.any(dim=1)
    spread = exact[is_readable] - exact[is_readable].mean(dim=0)
    return ((rounded - exact).norm() / spread.norm()).item()
