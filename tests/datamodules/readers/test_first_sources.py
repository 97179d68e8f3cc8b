"""What 0.1.0 made of files that are read otherwise today."""

from pathlib import Path

from small_tables import write_table

from ssl_lightning.datamodules import SourceDataModule


def as_first_read(source, **options):
    data = SourceDataModule(source, **options)
    data.reading = 1
    return data.read()


def test_marks_and_numbers_are_classes_as_written_and_ids_are_row_numbers():
    source = write_table("rows.csv", ["NA", "1", "1.0", "cat", "Cat ", "cat"], id=[*"abcdef"])
    listing = as_first_read(source)
    assert listing.labels == ["NA", "1", "1.0", "cat", "cat", "cat"]
    assert listing.ids == [*"012345"]


def test_quotes_in_a_tsv_are_quoting():
    Path("rows.tsv").write_text('text\tlabel\n"a\tx\nb"\ty\n')
    assert as_first_read("rows.tsv").inputs == ["a\tx\nb"]


def test_a_table_of_labels_is_matched_by_id_alone_and_its_last_label_wins():
    Path("more.csv").write_text("id,label,text\n1,a,text 2\n1,b,text 2\n")
    listing = as_first_read(write_table("rows.csv", ["a", "", ""]), labels="more.csv")
    assert listing.labels == ["a", "b", None]


def test_all_tables_of_a_split_are_read_but_not_dev():
    for name in ("train", "train - Copy", "dev", "test"):
        write_table(f"set/{name}.csv", "ab")
    assert as_first_read("set").parts == ["train"] * 4 + ["test"] * 2


def test_only_the_top_folders_are_splits_or_the_pool():
    for name in ("test/cat/1", "train/cat/unlabeled/2", "train/unlabeled/3"):
        Path("set", name).parent.mkdir(parents=True)
        Path("set", f"{name}.png").touch()
    listing = as_first_read("set")
    assert (listing.parts, listing.labels) == (["test", "train", "train"], ["cat", "cat", None])
