"""Near copies: samples that differ by a small edit, and would leak from training into a test."""

from functools import partial

import numpy as np

from ssl_lightning.datamodules.storage.cache import cached_array
from ssl_lightning.datamodules.storage.decoding import RawRows
from ssl_lightning.datamodules.storage.keys import digest, distinct
from ssl_lightning.datamodules.storage.stores import Store

VERSION = "1"  # raise it when any file of this folder changes which pairs are found


def near_copies(
    raw: RawRows, store: Store, frozen: bool, labeled: np.ndarray, unlabeled: np.ndarray
) -> np.ndarray:
    """The ``(P, 2)`` pairs of rows that are near copies of each other. They are cached.

    Args:
        raw: The inputs.
        store: Their features if the encoder is ``frozen``, and else their decoded arrays.
        frozen: See ``store``.
        labeled: The rows with labels.
        unlabeled: The others. Copies among these alone leak nothing, and are not sought.
    """
    # Nothing could confirm that two close rows of numbers are one.
    if raw.modality == "tensor" or not len(labeled):
        return np.empty((0, 2), int)
    search = partial(_search, raw, store, frozen, labeled, unlabeled)
    if raw.modality == "text":
        method = "text"
    elif not frozen:
        method = raw.key.hex()
    elif raw.feature_key is not None:
        method = raw.feature_key
    else:  # features that are too cheap to cache have no name
        return search()
    key = digest(VERSION, method, raw.digests, f"{len(labeled)} labeled", labeled, unlabeled)
    return cached_array("copies", key, search)


def _search(
    raw: RawRows, store: Store, frozen: bool, labeled: np.ndarray, unlabeled: np.ndarray
) -> np.ndarray:
    """Each kind of search is imported only here: SciPy's parts take most of a second."""
    rows = np.concatenate([labeled, unlabeled])
    # Exact copies are known by their digests already.
    first_of_content = np.sort(distinct(raw.digests[rows])[0])
    is_labeled = first_of_content < len(labeled)
    labeled = rows[first_of_content[is_labeled]]
    others = rows[first_of_content[~is_labeled]]
    if raw.modality == "text":
        from ssl_lightning.datamodules.copies.texts import overlapping_texts

        return overlapping_texts(raw.inputs, labeled, others)  # type: ignore[arg-type]

    from ssl_lightning.datamodules.copies.media import MediaCopies

    return MediaCopies(raw, store, frozen).pairs(labeled, others)
