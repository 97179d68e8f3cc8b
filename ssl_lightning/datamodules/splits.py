"""Drawing splits. ``classes`` and ``units`` have an entry for every row of the listing."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ssl_lightning.datamodules.storage.keys import distinct
from ssl_lightning.runtime.seeds import Stream, random_stream

SPLITS = ("labeled", "unlabeled", "cal", "th", "val", "test")
Splits = dict[str, np.ndarray]


def link_rows(digests: np.ndarray, groups: Sequence[str | None] | None) -> np.ndarray:
    """Number the units that no split may cut: exact duplicates, and rows that share a group."""
    content = distinct(digests)[1]
    if groups is None:
        return content
    group = pd.factorize(np.array(groups, object))[0]
    grouped = np.flatnonzero(group >= 0)
    first_of_group = grouped[np.unique(group[grouped], return_index=True)[1]]
    return join_units(content, np.stack([grouped, first_of_group[group[grouped]]], axis=1))


def join_units(units: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Number the units again, so that the two rows of each of the ``(P, 2)`` pairs share one."""
    if not len(pairs):  # which spares the import
        return units

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs)), units[pairs].T), (len(units), len(units)))
    return connected_components(links, directed=False)[1][units]


def rank_in_class(labels: np.ndarray) -> np.ndarray:
    """For each of the ``(B,)`` labels, how many before it are the same."""
    return pd.Series(labels).groupby(labels).cumcount().to_numpy()


def balanced_order(rows: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle ``rows`` so that every prefix is as near to equal classes as it can be."""
    rows = rng.permutation(rows)
    return rows[rank_in_class(classes[rows]).argsort(kind="stable")]


def stratified_parts(
    rows: np.ndarray,
    cuts: Sequence[int],
    classes: np.ndarray,
    units: np.ndarray,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Like ``np.split`` of shuffled rows, with the class shares in each part and no unit cut.

    scikit-learn's ``StratifiedGroupKFold`` cuts only into equal parts, and loops over the groups.
    """
    rows = rng.permutation(rows)
    _, first_row, unit_of_row = np.unique(units[rows], return_index=True, return_inverse=True)
    shuffled_units = first_row.argsort()
    labels = classes[rows[first_row[shuffled_units]]]
    # Each class spreads its units evenly over [0, 1).
    jittered_ranks = rank_in_class(labels) + rng.random(len(labels))
    place_of_unit = np.empty(len(first_row))
    place_of_unit[shuffled_units] = jittered_ranks / np.bincount(labels)[labels]
    order = place_of_unit[unit_of_row].argsort(kind="stable")
    places = place_of_unit[unit_of_row][order]
    unit_starts = [places.searchsorted(places[cut]) if cut < len(rows) else cut for cut in cuts]
    return np.split(rows[order], unit_starts)


def equal_cuts(count: int, parts: int) -> list[int]:
    """Where ``count`` rows are cut into ``parts`` of about one size."""
    return [count * part // parts for part in range(1, parts)]


def fold_numbers(
    rows: Tensor, folds: int, strata: np.ndarray, units: np.ndarray, seed: int
) -> Tensor:
    """A fold for each of the ``(B,)`` labeled rows, with classes spread evenly and no unit cut."""
    rng = random_stream(seed, Stream.CROSS_FITTING)
    parts = stratified_parts(rows.numpy(), equal_cuts(len(rows), folds), strata, units, rng)
    numbers = torch.zeros(len(units), dtype=torch.long)
    for fold, part in enumerate(parts):
        numbers[part] = fold
    return numbers[rows]


def spare_last_labels(
    taken: np.ndarray, labeled: np.ndarray, classes: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """``taken``, without the units that a class needs in order to keep a label in ``labeled``."""
    classes_left = classes[np.setdiff1d(labeled, taken)]
    emptied = taken[~np.isin(classes[taken], classes_left)]
    spared = emptied[np.unique(classes[emptied], return_index=True)[1]]
    return apart_from(taken, spared, units)


def apart_from(rows: np.ndarray, others: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The ``rows`` that share no unit with ``others``."""
    return rows[~np.isin(units[rows], units[others])]
