import pytest

from ssl_lightning.datamodules.readers.labels import label_key, merge_labels, parse_values
from ssl_lightning.errors import UsageError


def test_spellings_merge_into_the_commonest():
    labels, notes = merge_labels(["Cat", "cat", "cat", " CAT", None, " ", "dog "])
    assert labels == ["cat", "cat", "cat", "cat", None, None, "dog"]
    assert notes == ["Merged the labels ' CAT' (1), 'Cat' (1), 'cat' (2) into 'cat'."]


def test_a_tie_does_not_depend_on_row_order():
    assert merge_labels(["a", "A"])[0] == merge_labels(["A", "a"])[0] == ["A", "A"]


def test_key_ignores_normal_form_but_not_accents():
    assert label_key("Cafe\u0301\xa0") == label_key("caf\xe9") != label_key("cafe")
    assert label_key("\uff22ig\xa0cat") == label_key("big cat")


def test_values_are_parsed():
    labels = ["1", " -2.5 ", None, "", "1e3", "\N{MINUS SIGN}.5"]
    assert parse_values(labels, list("abcdef")) == [1, -2.5, None, None, 1000, -0.5]


@pytest.mark.parametrize("label", ["1,234", "1,5", "nan", "inf", "1e999", "1_000", "5%", "cat"])
def test_other_values_are_refused_by_row(label):
    with pytest.raises(UsageError, match=rf"'{label}' \(id b\)"):
        parse_values(["1", label], ["a", "b"])
