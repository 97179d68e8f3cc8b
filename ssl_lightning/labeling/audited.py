"""What an audit of ``label`` has shown, in counts and in words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ssl_lightning.datamodules.readers.listing import name_some
from ssl_lightning.errors import option
from ssl_lightning.labeling.audit import Filled


@dataclass(frozen=True)
class Audited:
    """A filled audit beside the model's predictions.

    Attributes:
        filled: The sheet's ``A`` rows.
        wrong: ``(A,)``, whether the model's label of each differs.
        certified: ``(N,)``, for each position of the pool.
    """

    filled: Filled
    wrong: np.ndarray
    certified: np.ndarray

    @property
    def accepted(self) -> np.ndarray:
        """``(N,)``, the positions that are certified or have a person's label."""
        accepted = self.certified.copy()
        accepted[self.filled.positions] = True
        return accepted


def class_counts(
    classes: list[str], predicted: np.ndarray, audited: Audited | None
) -> pd.DataFrame:
    """Counts of positions, by the class that the model gives them."""
    is_audited, is_wrong, is_certified = np.zeros((3, len(predicted)), bool)
    if audited is not None:
        is_audited[audited.filled.positions] = True
        is_wrong[audited.filled.positions] = audited.wrong
        is_certified = audited.certified
    masks = {
        "predicted": np.ones(len(predicted), bool),
        "audited": is_audited,
        "model's errors": is_wrong,
        "accepted": is_certified | is_audited,
    }
    if is_certified.any():
        masks["certified"] = is_certified
        masks["of those audited"] = is_certified & is_audited
        masks["errors in those"] = is_certified & is_wrong
    counts = {
        name: np.bincount(predicted[mask], minlength=len(classes)) for name, mask in masks.items()
    }
    return pd.DataFrame(counts, index=classes)


def describe_audit(
    audited: Audited, classes: list[str], max_error: float, confidence: float
) -> str:
    """What the audit has found, and what is guaranteed."""
    wrong, accepted = audited.wrong, audited.accepted
    percent = f"{100 * max_error:g}%"
    lines = [
        f"The model is wrong on {wrong.sum():,} of your {len(wrong):,} rows ({wrong.mean():.0%})."
    ]
    if accepted.sum() == len(wrong) < len(accepted):
        lines[0] += (
            f" No other row can be certified at {percent} error: "
            f"that takes a better model or a larger {option('audit_size')}."
        )
    if unknown := sorted({*audited.filled.labels} - {*classes}):
        lines.append(
            "These audit labels are no class of the run, and count as errors: "
            f"{name_some(unknown)}."
        )
    lines.append(
        f"Accepted {accepted.sum():,} of {len(accepted):,} rows, including your {len(wrong):,}. "
        f"With probability {confidence:g}, at most {percent} of them are wrong, over all "
        "classes together, if yours are right."
    )
    return "\n".join(lines)
