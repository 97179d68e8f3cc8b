"""The rows of MixMatch, UDA, VAT, CoMatch, AdaMatch and SimPro: published ones, and quick ones."""

from collections.abc import Iterator

from ssl_lightning.runs.reproduce.row import Row

# USB (Wang et al., 2022), results/classic_cv.csv at 1ef4cbe: CIFAR-10's error by number of labels.
USB_ERRORS = {
    "MixMatch": {250: 37.28, 4000: 7.38},
    "UDA": {250: 5.12, 4000: 4.32},
    "VAT": {250: 42.58, 4000: 10.97},
    "CoMatch": {250: 5.33, 4000: 4.29},
    "AdaMatch": {250: 5.01, 4000: 4.29},
}
USB_SCHEDULE = ("--trainer.max_steps=1048576", "--trainer.val_check_interval=5120")
USB_OPTIONS = {
    "MixMatch": ("--data.unlabeled_batch=64", "--model.alpha=0.5", "--model.unlabeled_weight=100"),
    "UDA": (),
    "VAT": (
        "--data.unlabeled_batch=64",
        "--model.entropy_weight=0.06",
        "--model.whiten_images=false",
        "--model.radius=0.11",  # an epsilon of 6 on 3,072 standardised values
    ),
    "CoMatch": (),
    "AdaMatch": ("--model.relative_threshold=0.95",),
}
POOL_WITHOUT_VAL = 45_000

# Du et al., "SimPro", table 1: accuracy at a labeled imbalance of 100, by the pool's imbalance.
SIMPRO_ACCURACIES = {
    "consistent": {"FixMatch": 67.8, "SimPro": 80.7},
    "reversed": {"FixMatch": 62.5, "SimPro": 85.8},
}
POOL_IMBALANCE = {"consistent": 100, "reversed": 0.01}
LONG_TAILED_LABELS = 1_236  # 500 in the largest class
LONG_TAILED_POOL = 9_922  # 4,000 in the largest class
SIMPRO_SCHEDULE = ("--trainer.max_steps=43000", "--model.lr=0.17", "--data.unlabeled_batch=512")
SIMPRO_OPTIONS = {"FixMatch": (), "SimPro": ("--model.adjustment=2",)}

# MixMatch and VAT get as many pool rows as labeled ones, as in their published rows.
QUICK_OPTIONS = {
    "Supervised": (),
    "MixMatch": ("--data.unlabeled_batch=32",),
    "UDA": (),
    "VAT": ("--data.unlabeled_batch=32",),
    "CoMatch": (),
    "AdaMatch": (),
    "SimPro": (),
}


def _long_tailed(pool: str) -> tuple[str, ...]:
    return (
        "--data.whole_test_set=true",
        f"--data.num_labeled={LONG_TAILED_LABELS}",
        "--data.labeled_imbalance=100",
        f"--data.num_unlabeled={LONG_TAILED_POOL}",
        f"--data.pool_imbalance={POOL_IMBALANCE[pool]}",
    )


def _usb_rows() -> Iterator[Row]:
    for method, errors in USB_ERRORS.items():
        for labels, error in errors.items():
            setting = (f"--data.num_labeled={labels}", "--data.whole_test_set=true")
            yield Row(
                "cifar10",
                f"USB {labels}",
                method,
                (f"--model={method}", *USB_OPTIONS[method]),
                published=round(100 - error, 2),
                shared_options=(*setting, *USB_SCHEDULE, "--model.warmup=0"),
                pool_rows=POOL_WITHOUT_VAL,
            )


def _simpro_rows() -> Iterator[Row]:
    for pool, accuracies in SIMPRO_ACCURACIES.items():
        for method, accuracy in accuracies.items():
            yield Row(
                "cifar10",
                f"long-tailed {pool}",
                method,
                (f"--model={method}", *SIMPRO_OPTIONS[method]),
                published=accuracy,
                shared_options=(*_long_tailed(pool), *SIMPRO_SCHEDULE),
                pool_rows=LONG_TAILED_POOL,
            )


def _quick_rows() -> Iterator[Row]:
    for method in SIMPRO_OPTIONS:
        yield Row(
            "cifar10_quick",
            "long-tailed reversed",
            method,
            (f"--model={method}",),
            shared_options=_long_tailed("reversed"),
            pool_rows=LONG_TAILED_POOL,
        )
    for method, options in QUICK_OPTIONS.items():
        yield Row("cifar10_quick", "", method, (f"--model={method}", *options))


MORE_METHODS_ROWS = [*_usb_rows(), *_simpro_rows(), *_quick_rows()]
