from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_tables import listing_of, write_table

from ssl_lightning import UsageError
from ssl_lightning.datamodules.readers.labels import label_key

MARKS = ["NA", "N/A", "NaN", "NULL", "None", "\\N", "?", "-", "-1", "-1.0", "unknown", "<NA>"]


def labels_of(cells, **options):
    return listing_of(write_table("rows.csv", cells), **options).labels


@given(st.integers(-(10**15), 10**15), st.integers(-(10**15), 10**15))
def test_a_whole_number_has_one_key_however_it_is_written(number, other):
    spellings = [
        f"{number}",
        f"{number}.0",
        f" {number},00",
        f"{number:020}",
        f"{number:+}",
        f"{number:.18e}",
    ]
    assert {label_key(spelling) for spelling in spellings} == {str(number)}
    assert (label_key(f"{other}.0") == label_key(str(number))) == (other == number)


@pytest.mark.parametrize(
    "names", [("3.1", "3.10"), ("1e3", "1000"), ("1.23457E+11", "123457000000"), ("1,000", "1")]
)
def test_other_numbers_stay_apart(names):
    assert label_key(names[0]) != label_key(names[1])


def test_labels_and_groups_that_pandas_wrote_as_floats_meet_their_whole_numbers():
    Path("data").mkdir()
    for name, numbers in {"train": [1, 2, None], "test": [2, 1, 1]}.items():
        pd.DataFrame({"text": [*"abc"], "label": numbers, "who": numbers}).to_csv(
            f"data/{name}.csv", index=False
        )
    listing = listing_of("data", group="who")
    assert listing.labels == listing.groups == ["1", "2", None, "2", "1", "1"]


@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_is_refused_until_the_user_says_what_it_means(mark):
    with pytest.raises(UsageError, match=r"rows.csv: the label .* \(2 rows\).*missing=\[\]"):
        labels_of(["a", "b", mark, mark])
    assert labels_of(["a", "b", mark, mark], missing=mark.lower()) == ["a", "b", None, None]
    assert labels_of(["a", "b", mark], missing=[]) == ["a", "b", mark.removesuffix(".0")]


def test_beside_empty_cells_a_mark_is_a_class_in_every_split():
    write_table("data/train.csv", ["EU", "NA", ""])
    write_table("data/test.csv", ["NA", "EU"])
    listing = listing_of("data")
    assert listing.labels == ["EU", "NA", None, "NA", "EU"]
    assert any("read 'NA' as a class" in note for note in listing.notes)
    write_table("data/test.csv", ["?", "EU"])
    with pytest.raises(UsageError, match=r"test.csv: the label '\?'"):
        listing_of("data")


@pytest.mark.parametrize(
    "cell", ["#N/A", "#REF!", "#DIV/0!", "Unlabeled", "unlabelled", "[]", "[null]"]
)
def test_some_cells_are_never_a_class(cell):
    assert labels_of(["a", "b", cell], missing=[]) == ["a", "b", None]


def test_a_full_stop_spacing_or_an_invisible_character_makes_no_new_class():
    assert labels_of(["a bug", "a bug", "a bug.", "a  bug", "\u200ba bug", "1E+00"]) == [
        "a bug"
    ] * 5 + ["1"]


def test_lists_of_one_label_and_our_own_apostrophes_are_read():
    cells = ['["bug"]', "['bug']", "[3]", "[spam]", "'-a", "-a", '["caf\\u00e9"]']
    assert labels_of(cells) == ["bug", "bug", "3", "[spam]", "-a", "-a", "caf\xe9"]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (['["a"]', '["a", "b"]'], "list of several"),
        (["['a']", "['a' 'b']"], "list of several"),
        (["a", '{"choices": ["b"]}'], "a record"),
        (["a", "b", "a|c"], "several tags"),
        (["a;b", "b;c", "a;c"], "several tags"),
        (["a", "b", "a, b"], "several tags"),
        (["1", "2.5", "4.0"], "task='regression'"),
        (["1", "2,5", "4"], "task='regression'"),
        ([str(50 + 7 * (row % 30)) for row in range(36)], "24 of the 36 labels are distinct"),
        ([f"t{row}" for row in range(12)], "12 of the 12 labels are distinct"),
        (
            [f"t{row}" for row in range(30)] + ["t0"] + [""] * 100,
            "29 of the 31 labels are distinct",
        ),
    ],
)
def test_labels_that_are_no_classes_are_refused_by_cause(cells, cause):
    with pytest.raises(UsageError, match=cause):
        labels_of(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["animal|cat", "animal|dog", "plant|fern"],
        ["Retail", "Retail, other"],
        ["3.1", "3.10", "3.2"],
        [*"0123456789", *[None] * 20],
    ],
)
def test_classes_that_only_resemble_those_are_kept(cells):
    assert labels_of([cell or "" for cell in cells]) == cells


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["3,5", "-1", "1.234,5", "1,234", ""], [3.5, -1, 1234.5, 1.234, None]),
        (["1,234.5", "1,234", "2.5"], [1234.5, 1234, 2.5]),
        (["1\xa0234,5", "\uff13"], [1234.5, 3]),
        (["1.234", "NA", "-1", "?", "#DIV/0!"], [1.234, None, -1, None, None]),
    ],
)
def test_values_with_decimal_commas_or_marks(cells, values):
    assert [label and float(label) for label in labels_of(cells, task="regression")] == values


@pytest.mark.parametrize("cells", [["1,234", "5"], ["1,5", "2.5"]])
def test_commas_with_two_meanings_are_refused(cells):
    with pytest.raises(UsageError, match="decimal point"):
        labels_of(cells, task="regression")


def write_values(name, separator, cells):
    rows = [f"{row}{separator}text {row}{separator}{cell}\n" for row, cell in enumerate(cells)]
    Path(name).write_text(separator.join(["id", "text", "label\n"]) + "".join(rows))
    return name


@pytest.mark.parametrize(
    ("separator", "cells"),
    [
        (";", ["950", "1.225", "2.521", "NA"]),
        (";", ["1.225", "-2.521"]),
        ("\t", ["950", "1.225", "2.521", ""]),
    ],
)
def test_points_that_may_group_thousands_are_refused(separator, cells):
    table = write_values("values.csv", separator, cells)
    for source, labels in ((table, None), (write_table("rows.csv", ["1", "2", "", ""]), table)):
        with pytest.raises(UsageError, match=r"values.csv: .*1\.225 .*1225"):
            listing_of(source, labels=labels, task="regression")


@pytest.mark.parametrize(
    ("separator", "cells"),
    [
        (",", ["1.225", "2.521", "3.100"]),
        (",", ["1.225", "2", "12"]),
        (",", ["151.225", "200", "98.003"]),
        (";", ["0.950", "1.225"]),
        (";", ["950", "1.225", "2.5"]),
        (";", ["1950", "1.225"]),
        (";", ["950", "1.2250", "2.521"]),
    ],
)
def test_ordinary_values_with_three_decimals_are_read(separator, cells):
    assert (
        listing_of(write_values("values.csv", separator, cells), task="regression").labels == cells
    )


def test_numbers_that_a_format_stores_as_numbers_have_one_meaning():
    pd.DataFrame({"text": [*"abc"], "label": [950, 1.225, 2.521]}).to_parquet("values.parquet")
    assert listing_of("values.parquet", task="regression").labels == ["950", "1.225", "2.521"]


@pytest.mark.parametrize("name", ["Total", "SUM:", "Grand Total"])
def test_a_row_of_totals_is_no_example(name):
    Path("rows.csv").write_text(f"text,label\ngood,4.5\nbad,1\n{name},5.5\n")
    with pytest.raises(UsageError, match=r"last row \(4\).*total"):
        listing_of("rows.csv", task="regression")
    Path("rows.csv").write_text(f"text,label\ngood,praise\n{name},maths\n")
    assert listing_of("rows.csv").labels == ["praise", "maths"]
