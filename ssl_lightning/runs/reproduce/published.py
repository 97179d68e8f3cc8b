"""The published figures, each with the command line that has its paper's settings."""

from collections.abc import Iterator

from ssl_lightning.runs.reproduce.row import Row

# Vishwakarma et al., "PabLO": accuracy alone, + MR, + BaM, + PabLO.
PABLO = {
    "cifar10": {
        "FixMatch": (88.15, 87.85, 86.44, 93.03),
        "FreeMatch": (90.17, 90.17, 88.34, 93.08),
    },
    "cifar100": {
        "FixMatch": (50.07, 44.75, 44.58, 53.17),
        "FreeMatch": (57.21, 57.23, 51.98, 60.96),
    },
    "svhn": {
        "FixMatch": (96.54, 96.58, 95.99, 96.61),
        "FreeMatch": (85.25, 84.65, 86.28, 96.48),
    },
}
# Its ablations on CIFAR-10: FixMatch, FreeMatch.
PABLO_ERRORS = {0.01: (94.85, 94.67), 0.1: (93.24, 92.11), 0.2: (90.52, 90.20), 0.4: (80.62, 82.23)}
PABLO_HELD_OUT = {250: (82.67, 82.13), 500: (91.74, 92.33), 750: (91.66, 93.20)}
PABLO_WITHOUT_ACCUMULATION = (93.34, 93.01)

# Li et al., "SemiReward": by recipe and number of labels, the error without and with it, for
# PseudoLabel, FlexMatch, and SoftMatch or FreeMatch.
SEMIREWARD = {
    ("esc50", 250): (38.42, 33.33, 36.83, 32.58, 32.71, 29.71),
    ("esc50", 500): (28.92, 27.65, 27.75, 25.92, 29.07, 25.98),
    ("fsdnoisy18k", None): (34.60, 33.24, 26.29, 25.63, 29.39, 26.10),
    ("urbansound8k", 100): (37.74, 36.47, 37.88, 36.06, 37.68, 34.97),
    ("urbansound8k", 400): (27.45, 25.27, 23.78, 23.45, 23.78, 19.39),
    ("ag_news", 40): (15.19, 13.90, 13.08, 12.60, 11.69, 10.67),
    ("ag_news", 200): (14.69, 12.10, 12.08, 11.05, 11.75, 10.02),
    ("yahoo_answers", 500): (34.87, 35.08, 34.73, 33.64, 33.02, 30.92),
    ("yahoo_answers", 2000): (33.14, 32.50, 31.06, 29.97, 30.34, 29.11),
    ("yelp_review", 250): (46.09, 42.99, 46.09, 42.76, 43.91, 42.68),
    ("cifar100_vit", 200): (32.78, 31.94, 25.72, 23.74, 21.07, 20.06),
    ("cifar100_vit", 400): (25.16, 23.84, 17.80, 17.59, 15.97, 15.62),
    ("stl10_vit", 40): (20.53, 17.37, 11.82, 10.20, 17.51, 9.72),
    ("stl10_vit", 100): (11.25, 10.88, 7.13, 7.59, 8.10, 7.10),
    ("eurosat", 20): (25.25, 23.65, 5.54, 4.86, 5.51, 4.22),
    ("eurosat", 40): (12.82, 8.33, 4.51, 3.88, 5.46, 3.94),
}
# Supervised, PseudoLabel + SemiReward.
SEMIREWARD_MAE = {"rcf_mnist": (22.81, 22.45), "imdb_wiki": (11.52, 10.91), "agedb": (11.77, 10.77)}
IMAGE_RECIPES = ("cifar100_vit", "stl10_vit", "eurosat")
AUDIO_RECIPES = ("esc50", "fsdnoisy18k", "urbansound8k")
PABLO_CODE = ("--model.weak_pass=joint", "--model.warmup=0")
PAPER_SEMIREWARD = ("--trainer.callbacks+=SemiReward", "--trainer.callbacks.paper=true")


def _pablo(recipe: str, **changes: object) -> tuple[str, ...]:
    """The options of PabLO as its paper ran it on this data set, but for these changes."""
    settings: dict[str, object] = {"confidence": "paper", "accumulate": True}
    if recipe == "cifar100":
        settings |= {"classwise": False, "max_epochs": 500}
    settings |= changes
    options = [f"--trainer.callbacks.{name}={value}" for name, value in settings.items()]
    return ("--trainer.callbacks+=PabLO", *options)


def _pablo_main_rows() -> Iterator[Row]:
    for recipe, methods in PABLO.items():
        for method, (alone, margin, bam, pablo) in methods.items():
            model = [f"--model={method}"]
            if recipe == "svhn" and method == "FreeMatch":
                model.append("--model.max_threshold=0.95")
            variants = {
                "": ((), alone),
                " + PabLO": (_pablo(recipe), pablo),
                " + PabLO, our defaults": (("--trainer.callbacks+=PabLO",), None),
                " trained on cal and th too": (("--data.train_on_held_out=true",), None),
                " + MR": (("--model.margin_weight=0.1",), margin),
                " + BaM": (("--model.bam=true",), bam),
            }
            for name, (options, published) in variants.items():
                yield Row(recipe, "", method + name, (*model, *options), published, PABLO_CODE)


def _pablo_ablation_rows() -> Iterator[Row]:
    for method, (alone, *_) in PABLO["cifar10"].items():
        cheaper = (f"--model={method}", "--model.weak_pass=batch", "--model.warmup=0")
        yield Row("cifar10", "", f"{method}, weak pass on batch statistics", cheaper, alone)
    accumulation = ("--trainer.callbacks+=Accumulation",)
    yield Row("cifar10", "", "FixMatch + accumulation", accumulation, 66.30, PABLO_CODE)

    no_accumulation = _pablo("cifar10", accumulate=False)
    ablations = {"no accumulation": (no_accumulation, PABLO_WITHOUT_ACCUMULATION)}
    for error, figures in PABLO_ERRORS.items():
        ablations[f"max_error {error}"] = (_pablo("cifar10", max_error=error), figures)
    for size, figures in PABLO_HELD_OUT.items():
        options = (*_pablo("cifar10"), f"--data.num_cal={size}", f"--data.num_th={size}")
        ablations[f"{size} cal and th"] = (options, figures)
    for column, method in enumerate(("FixMatch", "FreeMatch")):
        for name, (changes, figures) in ablations.items():
            options = (f"--model={method}", *changes)
            row_name = f"{method} + PabLO, {name}"
            yield Row("cifar10", "", row_name, options, figures[column], PABLO_CODE)


def _semireward_setting(recipe: str, labels: int | None) -> tuple[str, ...]:
    steps = 204_800 if recipe in IMAGE_RECIPES else 102_400
    options = [
        "--data.labeled_batch=8",
        "--data.unlabeled_batch=8",
        "--model.head_lr_factor=1",
        f"--trainer.max_steps={steps}",
    ]
    if labels:
        options.append(f"--data.num_labeled={labels}")
    if recipe in AUDIO_RECIPES:
        options.append("--model.encoder=facebook/hubert-base-ls960")
    return tuple(options)


def _semireward_rows() -> Iterator[Row]:
    for (recipe, labels), errors in SEMIREWARD.items():
        setting = str(labels or "")
        shared = _semireward_setting(recipe, labels)
        third_method = "FreeMatch" if recipe in IMAGE_RECIPES else "SoftMatch"
        variants: list[tuple[str, tuple[str, ...]]] = []
        for method in ("PseudoLabel", "FlexMatch", third_method):
            variants.append((method, (f"--model={method}",)))
            variants.append((f"{method} + SemiReward", (f"--model={method}", *PAPER_SEMIREWARD)))
        for (name, options), error in zip(variants, errors, strict=True):
            yield Row(recipe, setting, name, options, round(100 - error, 2), shared)
    for recipe, (supervised, rewarded) in SEMIREWARD_MAE.items():
        yield Row(recipe, "", "Supervised", ("--model=Supervised",), supervised)
        options = ("--model=PseudoLabel", *PAPER_SEMIREWARD)
        yield Row(recipe, "", "PseudoLabel + SemiReward", options, rewarded)


PUBLISHED_ROWS = [*_pablo_main_rows(), *_pablo_ablation_rows(), *_semireward_rows()]
