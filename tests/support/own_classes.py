"""Subclasses as users write them."""

from typing import Any

from lightning.pytorch import Callback

from ssl_lightning import FixMatch, SSLModule
from ssl_lightning.datamodules import SourceDataModule


class Bold(FixMatch):
    def __init__(self, lr: float | None = 0.2, margin_weight: float = 0.1, **kwargs: Any) -> None:
        super().__init__(lr=lr, margin_weight=margin_weight, **kwargs)


class FillsIn(FixMatch):
    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("unlabeled_weight", 3.0)
        super().__init__(**kwargs)


class Fixes(FixMatch):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(threshold=0.6, **kwargs)


class TakesNothing(FixMatch):
    def __init__(self) -> None:
        super().__init__(threshold=0.6)


class SmallBatches(SourceDataModule):
    def __init__(self, labeled_batch: int | None = 4, **kwargs: Any) -> None:
        super().__init__(labeled_batch=labeled_batch, **kwargs)


class StopsAtThree(Callback):
    def on_train_batch_end(self, trainer, pl_module: SSLModule, *args):
        trainer.should_stop |= trainer.global_step == 3
