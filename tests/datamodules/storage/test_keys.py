import hashlib

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ssl_lightning.datamodules.storage.keys import KEY, KeyIndex, digest, digest_each, distinct

HALVES = st.sampled_from([bytes(8), b"\x01" + bytes(7), bytes(7) + b"\x01", b"\xff" * 8])


def test_a_digest_is_half_of_the_sha256_of_the_content():
    rows = np.asfortranarray(np.arange(24, dtype=np.float32).reshape(2, 3, 4))
    expected = [hashlib.sha256(row.tobytes()).digest()[:16] for row in rows]
    assert digest_each(rows).tolist() == digest_each([*rows]).tolist() == expected
    assert digest(rows[1]) == expected[1]
    assert digest_each(["\xe9", b"\xc3\xa9"]).tolist() == [digest("\xe9")] * 2
    assert digest("a", np.empty((0, 2)), b"bc") == hashlib.sha256(b"abc").digest()[:16]


@given(st.lists(st.tuples(HALVES, HALVES).map(b"".join), max_size=8))
def test_distinct_keys_are_numpys(contents):
    keys = np.array(contents, KEY)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    assert [part.tolist() for part in distinct(keys)] == [first.tolist(), inverse.tolist()]


@given(st.lists(st.text("ab", max_size=2), unique=True), st.lists(st.text("ab", max_size=2)))
def test_an_index_finds_what_a_list_does(known, wanted):
    places = KeyIndex(digest_each(known)).find(digest_each(wanted))
    assert places.tolist() == [known.index(text) if text in known else -1 for text in wanted]


def test_a_key_is_not_found_by_its_prefix_alone():
    index = KeyIndex(np.array([bytes(16)], KEY))
    assert index.find(np.array([bytes(15) + b"\x01"], KEY)).tolist() == [-1]
