from pathlib import Path

import pytest
from small_tables import listing_of, write_table

from ssl_lightning import UsageError


def folder_of(names):
    for name in names:
        write_table(f"data/{name}", ["a", "b"])
    return "data"


def test_the_tables_that_were_read_and_passed_over_are_named():
    listing = listing_of(
        folder_of(["train_1.csv", "train_2.csv", "dev.csv", "test_set.csv.gz", "sample.csv"])
    )
    assert listing.parts[::2] == ["train", "train", "val", "test"]
    assert listing.notes == [
        "Read train_1.csv (2 rows), train_2.csv (2 rows), dev.csv (2 rows), test_set.csv.gz (2 "
        "rows).",
        "Ignored sample.csv: not named after a split.",
    ]


@pytest.mark.parametrize(
    "stray",
    [
        "test_predictions.csv",
        "train - Copy.csv",
        "train (1).csv",
        "train2.csv",
        "train_v2.tsv",
        "dev.csv",
    ],
)
def test_a_second_table_for_a_split_is_refused(stray):
    with pytest.raises(UsageError) as refusal:
        listing_of(folder_of(["train.csv", "val.csv", stray]))
    assert stray in str(refusal.value)


@pytest.mark.parametrize("placeholder", [None, "", "?", "-1", "0", "unknown"])
def test_a_test_table_without_real_labels_joins_the_pool(placeholder):
    write_table("data/train.csv", ["0", "1"])
    if placeholder is None:
        Path("data/test.csv").write_text("text\n" + "words\n" * 12)
    else:
        write_table("data/test.csv", [placeholder] * 12)
    listing = listing_of("data")
    assert (listing.labels[2:], set(listing.parts)) == ([None] * 12, {"train"})


def test_test_labels_in_another_coding_are_refused():
    write_table("data/train.csv", ["True", "False"])
    write_table("data/test.csv", ["1", "0"])
    with pytest.raises(UsageError, match=r"test: none of the labels \(0, 1\)"):
        listing_of("data")


def test_a_pool_and_labels_inside_the_source_are_read_once():
    write_table("data/train.csv", ["a", "b", ""])
    write_table("data/unlabeled.csv", ["", ""])
    Path("data/train_labels.csv").write_text("id,label\n0,\n2,a\n")
    listing = listing_of("data", unlabeled="data/unlabeled.csv", labels="data/train_labels.csv")
    assert listing.labels == ["a", "b", "a", None, None]
