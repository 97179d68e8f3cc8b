"""Digests, which name rows by their content, and arrays of them."""

import hashlib
from collections.abc import Iterable

import numpy as np

KEY = np.dtype("V16")  # holds one digest


def digest(*parts: str | bytes | np.ndarray) -> bytes:
    """Sixteen bytes that stand for these texts, bytes or arrays, laid end to end."""
    state = hashlib.sha256()
    for part in parts:
        state.update(_as_bytes(part))
    return state.digest()[: KEY.itemsize]


def digest_each(items: Iterable[str | bytes | np.ndarray]) -> np.ndarray:
    """The ``(N,)`` keys that :func:`digest` gives for each item, or for each row of an array."""
    if isinstance(items, np.ndarray) and items.dtype.kind in "biuf":
        whole = [hashlib.sha256(row).digest() for row in np.ascontiguousarray(items)]
    else:
        whole = [hashlib.sha256(_as_bytes(item)).digest() for item in items]
    return np.frombuffer(b"".join(whole), KEY)[::2].copy()  # the first half of each


def _as_bytes(part: str | bytes | np.ndarray) -> bytes | memoryview:
    if isinstance(part, str):
        return part.encode(errors="surrogatepass")
    return np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else part


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index and the inverse of ``np.unique(keys)``, which sorts numbers much faster than bytes.

    Example:
        >>> first, inverse = distinct(digest_each(["a", "b", "a"]))
        >>> first[inverse]
        array([0, 1, 0])
    """
    _, first, inverse = np.unique(_prefixes(keys), return_index=True, return_inverse=True)
    repeats = np.flatnonzero(first[inverse] != np.arange(len(keys)))
    if (keys[repeats] != keys[first[inverse[repeats]]]).any():  # two keys share a prefix
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first, inverse


class KeyIndex:
    """Finds keys among ``(N,)`` distinct ones. Of two with one prefix, it finds only the first."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        prefixes = _prefixes(keys)
        self._order = prefixes.argsort()
        self._sorted_prefixes = prefixes[self._order]

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """The place of each of the ``wanted`` keys; -1 for one that is not there."""
        if not len(self._keys):
            return np.full(len(wanted), -1)
        ranks = self._sorted_prefixes.searchsorted(_prefixes(wanted))
        places = self._order.take(ranks, mode="clip")
        return np.where(self._keys[places] == wanted, places, -1)


def _prefixes(keys: np.ndarray) -> np.ndarray:
    """The first eight bytes of each key, as a number that sorts as they do."""
    return np.ascontiguousarray(keys).view(">u8")[::2].astype(np.uint64)
