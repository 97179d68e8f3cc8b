"""Cheap heads on fixed features, mixed by cross-validation. docs/default.md has the method."""

from ssl_lightning.selection.heads.choosing import TRIAL_ROWS, Offer, choose_features
from ssl_lightning.selection.heads.committee import MAX_POOL_ROWS
from ssl_lightning.selection.heads.fitting import MAX_LABELED_ROWS, Fitted, HeadFitter, fit_heads
from ssl_lightning.selection.heads.inputs import Features, Labels
from ssl_lightning.selection.heads.network import MixedHead
from ssl_lightning.selection.heads.sampling import NO_FOLD, balanced_sample, sample
from ssl_lightning.selection.heads.tuned import fit_tuned_head
from ssl_lightning.selection.heads.validation import CrossValidated, cross_validate

__all__ = [
    "MAX_LABELED_ROWS",
    "MAX_POOL_ROWS",
    "NO_FOLD",
    "TRIAL_ROWS",
    "CrossValidated",
    "Features",
    "Fitted",
    "HeadFitter",
    "Labels",
    "MixedHead",
    "Offer",
    "balanced_sample",
    "choose_features",
    "cross_validate",
    "fit_heads",
    "fit_tuned_head",
    "sample",
]
