"""Long-tailed benchmarks, labeled ids from a file, and the whole test set."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from kit import Recorder, fit

import ssl_lightning as ssl
from ssl_lightning.datamodules.benchmark import BenchmarkDataModule, from_parts
from ssl_lightning.datamodules.long_tails import long_tailed_order


class Toy(BenchmarkDataModule):
    """Three classes of 200 training rows and 20 test rows each."""

    labels_per_class, val_source = 4, ("test", 0.5)

    def read(self):
        inputs = np.random.default_rng(0).normal(size=(660, 4)).astype(np.float32)
        labels = np.arange(660) % 3
        parts = {"train": (inputs[:600], labels[:600]), "test": (inputs[600:], labels[600:])}
        return from_parts("tensor", parts)


def splits(**options):
    data = Toy(**options)
    data.setup()
    return {name: rows.numpy() for name, rows in data.splits.items()}


def counts(rows):
    return np.bincount(rows % 3).tolist()


def test_the_sizes_of_cifar10_lt():
    classes, rng = np.arange(50_000) % 10, np.random.default_rng(0)
    for largest, total, ratio in [(500, 1236, 100), (4000, 9922, 0.01)]:
        expected = [int(largest * 100 ** (-k / 9)) for k in range(10)]
        order = long_tailed_order(np.arange(50_000), classes, ratio, rng)
        assert np.bincount(classes[order[:total]]).tolist() == expected[:: 1 if ratio > 1 else -1]


@given(
    st.lists(st.integers(1, 60), min_size=2, max_size=6), st.floats(0.02, 50), st.integers(0, 99)
)
def test_every_prefix_is_within_a_row_of_the_ratio(sizes, ratio, count):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    order = long_tailed_order(np.arange(len(classes)), classes, ratio, np.random.default_rng(0))
    found = np.bincount(classes[order[:count]], minlength=len(sizes))
    shares = np.array([ratio ** (-k / (len(sizes) - 1)) for k in range(len(sizes))])
    assert (found / shares).max() <= ((found + 1) / shares).min() * (1 + 1e-9)


def test_a_long_tail_with_a_reversed_pool():
    drawn = splits(num_labeled=70, labeled_imbalance=4, pool_imbalance=0.25, num_unlabeled=140)
    assert (counts(drawn["labeled"]), counts(drawn["unlabeled"])) == ([40, 20, 10], [20, 40, 80])
    assert not np.intersect1d(drawn["labeled"], drawn["unlabeled"]).size
    assert counts(splits(pool_imbalance=4)["unlabeled"]) == [196, 98, 49]  # all that are left
    assert len(splits(num_unlabeled=50)["unlabeled"]) == 50


@pytest.mark.parametrize(
    ("sampling", "expected"), [(None, [160, 80, 40]), ("balanced", [93, 93, 93])]
)
def test_an_imbalanced_benchmark_is_sampled_naturally(sampling, expected):
    data = Toy(num_labeled=70, labeled_imbalance=4, labeled_sampling=sampling, labeled_batch=70)
    recorder = Recorder()
    fit(ssl.Supervised(), data, 4, recorder)
    targets = torch.cat([outputs["step"].batch.targets for outputs in recorder.outputs])
    assert targets.bincount().tolist() == pytest.approx(expected, abs=10)


def test_the_whole_test_set_takes_val_from_train():
    drawn = splits(whole_test_set=True)
    assert drawn["test"].tolist() == [*range(600, 660)]
    assert sorted([*drawn["val"], *drawn["unlabeled"]]) == [*range(600)]


@pytest.mark.parametrize(
    "text",
    [
        "5\n0\n19\n",
        "5\r\n0\r\n19\r\n5\r\n",
        "\ufeffID\n5.0\n0.0\n19.0\n",
        "id,split\n0,labeled\n5,labeled\n19,labeled\n19,unlabeled\n7,unlabeled\n601,test\n",
    ],
)
def test_labeled_ids_come_from_a_file_and_stay_out_of_val(text):
    Path("ids.txt").write_text(text, encoding="utf-8")
    drawn = splits(labeled_ids="ids.txt", num_labeled=30, whole_test_set=True, num_val=597)
    assert drawn["labeled"].tolist() == drawn["unlabeled"].tolist() == [0, 5, 19]


@pytest.mark.parametrize("options", [{"whole_test_set": True}, {"train_on_held_out": True}])
def test_a_runs_splits_file_gives_its_splits_again(options):
    first = splits(num_labeled=21, labeled_imbalance=4, **options)
    lines = [f"{row},{name}" for name, rows in first.items() for row in rows]
    Path("splits.csv").write_text("\n".join(["id,split", *lines]))
    np.testing.assert_equal(splits(labeled_ids="splits.csv", **options), first)


def test_the_new_options_leave_the_settings_of_earlier_runs_alone():
    data = Toy()
    data.setup()
    names = ["seed", "held_out", "labeled", "val", "cal", "th", "train_on_held_out"]
    assert [*data.split_settings()] == names


@pytest.mark.parametrize(
    ("options", "text", "advice"),
    [
        ({"labeled_imbalance": 0}, "", "above 0"),
        ({"labeled_imbalance": 100}, "", "at least 1.., so that each class"),
        ({"labeled_imbalance": 1000}, "", "would get no label"),
        ({"labeled_imbalance": 4, "num_labeled": 400}, "", "only 350 are left"),
        ({"pool_imbalance": 4, "num_unlabeled": 400}, "", "at most 343"),
        ({"labeled_sampling": "even"}, "", "natural"),
        ({"labeled_ids": "ids.csv", "labeled_imbalance": 4}, "id\n1", "Leave one out"),
        ({"labeled_ids": "ids.csv"}, "id\n1\n9000", "data lacks: '?9000"),
        ({"labeled_ids": "ids.csv"}, "id\n1\n601", "not labeled rows of the training set"),
        ({"labeled_ids": "ids.csv"}, "id,split\n1,val", "no labeled row"),
        ({"labeled_ids": "ids.csv"}, "row,class\n1,a", "no column `id`"),
    ],
)
def test_what_cannot_be_drawn_is_refused(options, text, advice):
    Path("ids.csv").write_text(text)
    with pytest.raises(ssl.UsageError, match=advice):
        splits(**options)


@pytest.mark.parametrize(
    "ids",
    [[5, 0, 19], ("5", "0", "19"), {5, 0, 19}, np.array([5.0, 0, 19]), torch.tensor([5, 0, 19])],
)
def test_labeled_ids_may_be_given_as_they_are(ids, caplog):
    assert splits(labeled_ids=ids, num_labeled=3)["labeled"].tolist() == [0, 5, 19]
    assert not caplog.records


@pytest.mark.parametrize("ids", [[], 5, [1, 9000], np.arange(600) < 3, [[1, 2]]])
def test_what_is_no_list_of_ids_is_refused(ids):
    with pytest.raises(ssl.UsageError, match="labeled_ids"):
        splits(labeled_ids=ids)


def test_a_class_without_a_named_row_and_an_unused_number_get_one_warning_each(caplog):
    splits(labeled_ids=[0, 1, 3], num_labeled=12)
    unused, missing = caplog.messages
    assert "num_labeled=12 is not used" in unused and "names 3 rows" in unused
    assert "no row of the class 2" in missing


def test_a_run_keeps_a_long_list_of_ids():
    options = {"model": "Supervised", "max_steps": 2, "out": "run", "evaluate": False}
    for _ in range(2):
        ssl.fit(Toy(labeled_ids=np.arange(150)), verbose=False, **options)
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    assert config["data"]["init_args"]["labeled_ids"] == [*range(150)]
    assert len(ssl.Run.open("run").label().table) == 450
