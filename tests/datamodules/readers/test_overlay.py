from pathlib import Path

import pandas as pd
import pytest
from small_tables import listing_of, write_table

import ssl_lightning
from ssl_lightning import UsageError
from ssl_lightning.datamodules import SourceDataModule

SOURCE = ["sport", "world", "", "", ""]


def sheet(text, name="sheet.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def laid_over(*sheets, **options):
    files = [sheet(text, f"sheet{number}.csv") for number, text in enumerate(sheets)]
    return listing_of(write_table("rows.csv", SOURCE), labels=files, **{"id": ""} | options)


def test_ids_and_labels_that_pandas_wrote_as_floats_find_their_rows_and_classes():
    source = write_table("rows.csv", ["1", "2", "", ""], id=["105", "106", "107", "008"])
    listing = listing_of(source, labels=sheet("id,label\n107.0,2.0\n8,1\n"))
    assert (listing.ids, listing.labels) == (["105", "106", "107", "008"], ["1", "2", "2", "1"])


def test_an_id_column_is_used_unless_it_cannot_name_the_rows():
    source = write_table("rows.csv", SOURCE, ID=[1, 2, 3, 4, 5])
    labels = sheet("id,label\n3,sport\n")
    assert listing_of(source, labels=labels).labels[2:] == ["sport", None, None]
    assert listing_of(source, labels=labels, id="").labels[2:] == [None, "sport", None]
    assert listing_of(source, unlabeled=sheet("text\nmore\n", "pool.csv")).ids == [*"123450"]
    listing = listing_of(write_table("rows.csv", SOURCE, id=[1, 1, 3, 4, 5]))
    assert listing.ids == [*"01234"] and "'id' repeats values" in listing.notes[0]
    with pytest.raises(UsageError, match="may be row numbers"):
        listing_of("rows.csv", labels=labels)


@pytest.mark.parametrize("column", [None, "id"])
def test_ids_that_pandas_wrote_as_floats_are_whole_numbers(column):
    assert listing_of(write_table("rows.csv", "ab", id=[106.0, 107.0]), id=column).ids == [
        "106",
        "107",
    ]
    assert listing_of(write_table("rows.csv", "ab", id=[3.0, 3.1]), id=column).ids == ["3.0", "3.1"]


def test_labels_follow_their_texts_when_rows_were_inserted_or_deleted():
    listing = laid_over("id,label,text\n3,world,text 4\n9,sport,text  2\n")
    assert listing.labels[2:] == ["sport", None, "world"]


def test_labels_follow_their_files_when_rows_shifted_and_the_data_moved():
    source = sheet("path,label\na/1.png,cat\nb/1.png,dog\nc/1.png,\nd/1.png,\n", "rows.csv")
    labels = sheet("id,label,path\n2,dog,D:\\old\\d\\1.png\n")
    assert listing_of(source, labels=labels).labels == ["cat", "dog", None, "dog"]


def test_a_text_that_a_spreadsheet_garbled_keeps_its_row():
    source = sheet("text,label\na,x\nb,y\nun caf\xe9 noir,\n", "rows.csv")
    assert (
        listing_of(source, labels=sheet("id,label,text\n2,y,un caf\xc3\xa9 noir\n")).labels[2]
        == "y"
    )


def test_rejected_guesses_stay_unlabeled_and_accepted_ones_replace_no_label():
    ours = (
        "id,label,confidence,accepted\n0,world,0.9,true\n2,sport,0.9,TRUE\n3,sport,0.5,false\n"
        "4,world,1.0,true\n"
    )
    assert laid_over(ours).labels == ["sport", "world", "sport", None, "world"]


def test_our_own_output_as_a_source_gives_its_accepted_labels_and_plain_texts():
    ours = (
        "id,label,confidence,accepted,text\n'-k,'-a,0.9,true,'@bob\n8,b,0.9,true,hi\n"
        "9,b,0.5,false,ho\n"
    )
    listing = listing_of(sheet(ours))
    assert (listing.ids[0], listing.inputs[0], listing.labels) == ("-k", "@bob", ["-a", "b", None])


def test_a_later_table_corrects_earlier_labels_and_names_them():
    listing = laid_over("id,label\n0,world\n2,sport\n", "id,label\n2,world\n3,Sport\n3,sport\n")
    assert listing.labels == ["world", "world", "world", "sport", None]
    assert "id 0 ('sport', then 'world')" in " ".join(listing.notes)
    assert "id 2 ('sport', then 'world')" in " ".join(listing.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "id,label\n2,sport\n2.0,world\n",
            r"contradict each other for id 2 \('sport', then 'world'\)",
        ),
        ("id,label\n7,sport\n", "no row with the id 7"),
        ("id,label,text\n2,sport,a deleted text\n", "no row with the id and text of 2"),
        ("id,label\n2,?\n3,\n", "missing="),
        (
            "id,label\n2,0\n3,1\n",
            r"none of the labels \(0, 1\) is one of the classes \(sport, world\)",
        ),
        ("id,label\n2,sprot\n", "did you mean 'sport'"),
    ],
)
def test_a_doubtful_table_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        laid_over(text)


def test_marks_and_new_classes_in_a_table_of_labels():
    assert laid_over("id,label\n0,?\n2,#N/A\n3,arts\n", missing="?").labels == [
        "sport",
        "world",
        None,
        "arts",
        None,
    ]


@pytest.mark.parametrize("confidence", ["1.0", "1", "100%", "0.97"])
def test_a_guess_replaces_only_a_guess_however_sure_it_is(confidence):
    first, second = (
        f"id,label,confidence\n0,world,{confidence}\n2,{name},{confidence}\n" for name in SOURCE[:2]
    )
    assert laid_over(first, second).labels[:3] == ["sport", "world", "world"]


def test_the_note_on_rejected_guesses_says_how_to_keep_a_correction():
    ours = (
        "id,label,confidence,accepted,text\n2,sport,0.9,true,text 2\n3,world,0.5,{},text 3\n"
        "4,world,1,true,text 4\n"
    )
    for listing in (laid_over(ours.format("false")), listing_of(sheet(ours.format("false")))):
        assert "corrected, set its 'accepted' to true" in " ".join(listing.notes)
    assert laid_over(ours.format("true")).labels[3] == "world"


@pytest.mark.parametrize(
    ("name", "ids", "row"),
    [
        ("ticket_id", [4, 0, 1, 3, 2], 4),
        ("Nr", [5, 4, 3, 2, 1], 3),
        ("case", [9.0, 8.0, 7.0, 2.0, 6.0], 3),
    ],
)
def test_bare_ids_that_another_column_holds_are_refused_until_the_user_chooses(name, ids, row):
    source, labels = write_table("rows.csv", SOURCE, **{name: ids}), sheet("id,label\n2,sport\n")
    with pytest.raises(UsageError, match=f"id='{name}' .*id=''"):
        listing_of(source, labels=labels)
    assert listing_of(source, labels=labels, id=name).labels[row] == "sport"
    assert listing_of(source, labels=labels, id="").labels[2] == "sport"
    assert listing_of(source, labels=sheet("id,label,text\n2,sport,text 2\n")).labels[2] == "sport"


@pytest.mark.parametrize("column", [[0, 1, 2, 3, 4], [11, 12, 13, 14, 15], [2, 2, 3, 3, 3]])
def test_row_numbers_that_no_column_rivals_are_taken_with_a_note(column):
    listing = listing_of(
        write_table("rows.csv", SOURCE, other=column),
        labels=sheet("id,label\n0,\n2,sport\n3,world\n"),
    )
    assert listing.labels[2:] == ["sport", "world", None]
    assert "2 rows were matched by their number alone, counted from 0" in " ".join(listing.notes)


def test_only_row_numbers_are_said_to_count_from_0():
    assert "from 0" not in " ".join(laid_over("id,label,text\n2,sport,text 2\n").notes)
    with pytest.raises(UsageError, match=r"no row with the id 5.*counted from 0"):
        laid_over("id,label\n4,sport\n5,world\n")
    named = listing_of(
        write_table("rows.csv", SOURCE, id=[*"54321"]), labels=sheet("id,label\n2,sport\n")
    )
    assert "from 0" not in " ".join(named.notes)


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n3,sport\n4,world\n",
        "id,label\n1,\n3.0,sport\n",
        "id,label,confidence\n3,sport,0.9\n",
        "id,label,text\n3,sport,\n4,world,text 3\n",
    ],
)
def test_row_numbers_that_may_count_from_1_are_refused_until_the_user_says(text):
    with pytest.raises(UsageError, match=r"from 0 or from 1.*id=''"):
        laid_over(text, id=None)
    numbered = write_table("rows.csv", SOURCE, id=[1, 2, 3, 4, 5])
    assert listing_of(numbered, labels="sheet0.csv").labels[2] == "sport"


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n0,\n3,sport\n",
        "id,label,text\n3,sport,\n4,,text 4\n",
        "id,label,picked_as\n3,sport,doubtful\n",
        "id,label,key\n3,sport,a1\n",
    ],
)
def test_row_numbers_are_taken_where_the_table_shows_that_they_count_from_0(text):
    assert laid_over(text, id=None).labels[2:] == [None, "sport", None]


def test_a_run_from_before_that_check_keeps_its_labels(encoders):
    source = write_table("rows.csv", ["a", "b", *[""] * 8])
    labels = sheet("id,label\n3,a\n4,b\n")
    options = {"encoder": encoders["bert"], "out": "run", "verbose": False, "evaluate": False}
    earlier = SourceDataModule(source, labels=labels)
    earlier.reading = 2
    ssl_lightning.fit(earlier, **options)
    ssl_lightning.fit(source, labels=labels, **options)
    assert ssl_lightning.Run.open("run").label().table["id"].tolist() == [*"256789"]


def test_a_jobs_table_is_refused_for_a_source_in_another_order():
    truth = ["cat", "dog"] * 10
    source = pd.DataFrame({"text": [f"text {row}" for row in range(20)], "label": truth})
    source.loc[8:, "label"] = None
    finished = {"id": range(20), "label": truth, "source": ["human"] * 8 + ["model"] * 12}
    pd.DataFrame(finished).assign(confidence=1.0).to_csv("labels.csv", index=False)
    source.to_csv("source.csv", index=False)
    assert SourceDataModule("source.csv", labels="labels.csv").read().labels == truth
    source[::-1].to_csv("source.csv", index=False)
    with pytest.raises(UsageError, match="contradicts 8 of the source's 8 labels"):
        SourceDataModule("source.csv", labels="labels.csv").read()
