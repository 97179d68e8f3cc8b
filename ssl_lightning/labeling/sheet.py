"""What the sheets of ``label`` and of a job share: their form, and slips in their labels."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from ssl_lightning.datamodules.readers.classes import near_name
from ssl_lightning.datamodules.readers.labels import label_key
from ssl_lightning.datamodules.readers.listing import Listing, name_some
from ssl_lightning.datamodules.readers.sheets import content_column, content_of

OTHER = "other"  # the label for a row that fits no class


def labeling_sheet(listing: Listing, rows: np.ndarray) -> pd.DataFrame:
    """Rows to label, without the model's guess, which would sway the labeler."""
    sheet = pd.DataFrame({"id": [listing.ids[row] for row in rows], "label": ""})
    if len(rows) and isinstance(listing.inputs[rows[0]], str):
        sheet[content_column(listing)] = [content_of(listing, row) for row in rows]
    return sheet


def find_slips(labels: Iterable[str], classes: Sequence[str]) -> dict[str, str]:
    """The labels that are no class but are close to one, each with that class.

    Example:
        >>> find_slips(["Sport", "sprot", "other", "weather"], ["sport", "mother"])
        {'sprot': 'sport'}
    """
    known = {OTHER, *map(label_key, classes)}
    near = {label: near_name(label, classes) for label in labels if label_key(label) not in known}
    return {label: name for label, name in near.items() if name}


def name_slips(slips: Mapping[str, str]) -> str:
    """Some of what :func:`find_slips` has found, for a message."""
    return name_some([f"{label!r} (did you mean {name!r}?)" for label, name in slips.items()])
