"""Texts that share most of their wording. Common phrases, such as a footer, count for little."""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csc_array

MIN_OVERLAP = 0.7
MIN_VOTES = 0.1  # the share of a text's weight that makes another text a candidate
MAX_CHARACTERS = 10_000  # encoders read less
MAX_PHRASES = 192  # a longer text is stood for by a sample of its phrases, the same in its copies
MIN_BLOCK_ROWS = 20_000
CHUNK_PAIRS = 10_000

_REPLY_MARKS = re.compile(r"\A(\s*(re|fwd?|aw|wg)\s*:)+")
# Emoji, and scripts without spaces: each sign is a word.
_SIGNS = "\u2600-\u27bf\u2e80-\u9fff\U0001f300-\U0001faff"
_WORD = re.compile(rf"[^\W{_SIGNS}]+|[{_SIGNS}]")
_SPACES_AROUND_WORDS = bytes(code if _WORD.match(chr(code)) else ord(" ") for code in range(256))


def overlapping_texts(texts: Sequence[str], labeled: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The ``(P, 2)`` pairs of rows whose texts overlap.

    The ``others`` join the ``labeled`` rows a block at a time, which bounds the memory.
    """
    of_labeled = [_phrases(texts[row]) for row in labeled]
    size = max(MIN_BLOCK_ROWS, len(labeled))
    pairs = []
    for block in np.split(others, range(size, len(others), size)):
        rows = np.concatenate([labeled, block])
        of_block = [_phrases(texts[row]) for row in block]
        pairs.append(rows[_pairs(of_labeled + of_block)])
    return np.concatenate(pairs)


def _phrases(text: str) -> bytes:
    """Sorted 64-bit hashes of the word 1-, 2- and 3-grams, whatever the case and punctuation."""
    plain = _REPLY_MARKS.sub("", unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold())
    # Numbers, unlike strings, hash alike in every process.
    words = list(map(zlib.crc32, _words(plain)))
    unigrams = zip(words, strict=True)
    bigrams = pairwise(words)
    trigrams = zip(words, words[1:], words[2:], strict=False)
    hashes = np.fromiter(map(hash, chain(unigrams, bigrams, trigrams)), np.int64)
    hashes.sort()
    return hashes[:MAX_PHRASES].tobytes()


def _words(text: str) -> Iterable[bytes]:
    if text.isascii():  # the same words, five times as fast
        return text.encode().translate(_SPACES_AROUND_WORDS).split()
    return map(str.encode, _WORD.findall(text))


def _pairs(phrases: list[bytes]) -> np.ndarray:
    """``(P, 2)`` indices of texts that have the same phrases, or nearly."""
    wordings, _ = pd.factorize(np.array(phrases, object))
    _, first, inverse = np.unique(wordings, return_index=True, return_inverse=True)
    same = np.stack([np.arange(len(phrases)), first[inverse]], axis=1)
    has_words = np.array([bool(hashes) for hashes in phrases])
    found = [same[has_words & (same[:, 0] != same[:, 1])]]

    by_phrase = _counts([phrases[index] for index in first])
    counts = by_phrase.tocsr()
    idf = np.log((len(first) + 1) / np.diff(by_phrase.indptr))
    totals = counts @ idf
    candidates = _candidates(by_phrase, idf, totals)
    for pairs in np.split(candidates, range(CHUNK_PAIRS, len(candidates), CHUNK_PAIRS)):
        shared = counts[pairs[:, 0]].minimum(counts[pairs[:, 1]])
        overlap = (shared @ idf) / totals[pairs].mean(axis=1)  # Dice's coefficient
        # Texts made of a few stock phrases overlap by chance, in one of the N^2 pairs.
        is_beyond_chance = shared.sign() @ idf >= 2 * np.log(len(first))
        found.append(first[pairs[(overlap >= MIN_OVERLAP) & is_beyond_chance]])
    return np.concatenate(found)


def _counts(phrases: list[bytes]) -> csc_array:
    """``(texts, distinct phrases)``: how often each text has each phrase."""
    hashes = np.frombuffer(b"".join(phrases), np.int64)
    texts = np.arange(len(phrases)).repeat([len(of_text) // 8 for of_text in phrases])
    # With its text in the lowest bits of each hash, one plain sort gathers the texts of a phrase.
    text_bits = len(phrases).bit_length()
    text_mask = (1 << text_bits) - 1
    entries = np.sort(hashes & ~text_mask | texts)
    is_new_phrase = np.diff(entries >> text_bits, prepend=np.iinfo(np.int64).min) != 0
    starts = np.append(np.flatnonzero(is_new_phrase), len(entries))
    ones = np.ones(len(entries), np.float32)
    counts = csc_array((ones, entries & text_mask, starts), shape=(len(phrases), len(starts) - 1))
    counts.sum_duplicates()
    return counts


def _candidates(counts: csc_array, idf: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each phrase votes for pairing each of its texts with the next, so the cost is linear."""
    by_phrase = counts.tocoo()
    texts = by_phrase.row
    phrases = by_phrase.col
    has_next = np.flatnonzero(phrases[1:] == phrases[:-1])
    voted_for = (texts[has_next], texts[has_next + 1])
    votes = coo_array((idf[phrases[has_next]], voted_for), shape=(len(totals), len(totals)))
    votes = votes.tocsr().tocoo()  # which adds up the votes of each pair
    pairs = np.stack([votes.row, votes.col], axis=1)
    return pairs[votes.data >= MIN_VOTES * totals[pairs].max(axis=1)]
