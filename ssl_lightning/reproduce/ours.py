"""Rows that no paper has: the screen of levers for a short run, the recipe that came of it, and the plug-ins."""

from ssl_lightning.reproduce.row import Row

SCREEN = ("--data.train_on_held_out=true", "--trainer.max_steps=6000")
MUON = ("--model.optimizer=muon", "--model.lr=0.004", "--model.weight_decay=0.25", "--model.schedule=linear")
WIDE = ("--model=FreeMatch", "--model.encoder=airbench-64", *MUON)
LEVERS = {
    "WRN-28-2, SGD": ("--model=FreeMatch",),
    "WRN-28-2, Muon": ("--model=FreeMatch", *MUON),
    "airbench-64": WIDE,
    "airbench-64, averaged targets": (*WIDE, "--model.weak_pass=average"),
    "airbench-64, FreeMix": (*WIDE, "--model=FreeMix"),
    "airbench-64, SoftMatch": (*WIDE, "--model=SoftMatch"),
    "airbench-64, FixMatch": (*WIDE, "--model=FixMatch"),
    "airbench-64, rate 0.008": (*WIDE, "--model.lr=0.008"),
    "airbench-64, rate 0.002": (*WIDE, "--model.lr=0.002"),
    "airbench-64, 2 operations": (*WIDE, "--data.views=ImageViews", "--data.views.operations=2"),
    "airbench-64, unlabeled weight 3": (*WIDE, "--model.unlabeled_weight=3"),
    "airbench-128": (*WIDE, "--model.encoder=airbench-128"),
}

OUR_ROWS = [Row("cifar10", "screen", name, options, None, SCREEN, max_seeds=1) for name, options in LEVERS.items()]
