"""Rows whose class the rounding of an 8-bit encoder could change are encoded again, in float32.

An export computes in float32. Without this, it would give another class to a few rows in a hundred.
"""

import torch
from torch import Tensor

from ssl_lightning.core.predictor import Predictor
from ssl_lightning.datamodules.storage import int8_forms
from ssl_lightning.datamodules.storage.decoder import Decoder

NUM_ERRORS = 8
DEVIATIONS = 3  # real inputs err up to twice as much as the made-up ones
CHUNK_ROWS = 1024


@torch.no_grad()
def settle_close_calls(predictor: Predictor, decoder: Decoder, features: Tensor) -> Tensor:
    """``(N, D)`` ``features`` of the ``decoder``'s inputs, with the close calls' in float32."""
    if predictor.spec.classes is None or not decoder.uses_int8(predictor.encoder):
        return features
    in_8_bits = int8_forms.converted_if_possible(predictor.encoder)
    if in_8_bits is None:
        return features
    errors = in_8_bits.errors[-NUM_ERRORS:]
    flags = [_are_close(predictor, chunk, errors) for chunk in features.split(CHUNK_ROWS)]
    rows = (torch.cat(flags) & features.any(dim=1)).nonzero()[:, 0]
    if not len(rows):
        return features
    return features.index_copy(0, rows, decoder.encode_exactly(predictor.encoder, rows.numpy()))


def _are_close(predictor: Predictor, features: Tensor, errors: Tensor) -> Tensor:
    """``(B,)``: whether the first class leads by little, beside what ``(K, D)`` errors do to it."""
    variants = torch.cat([features[None], features + errors[:, None]])
    logits = predictor.from_features(variants.flatten(0, 1)).logits.unflatten(0, variants.shape[:2])
    first_two = logits[0].topk(2).indices.expand(len(variants), -1, -1)
    first, second = logits.gather(2, first_two).unbind(dim=2)
    leads = first - second  # (1 + K, B)
    deviation = (leads[1:] - leads[0]).square().mean(dim=0).sqrt()
    return leads[0] < DEVIATIONS * deviation
