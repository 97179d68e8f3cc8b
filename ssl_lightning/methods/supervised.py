"""The yardstick for all other methods."""

import torch

from ssl_lightning.module import SSLModule


class Supervised(SSLModule):
    """Trains on the labeled rows alone."""

    gradient_views = ()
    tasks = ("classification", "regression")
    has_pseudo_labels = False

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if not self.gradient_views:
            self.data.draw_only(torch.empty(0, dtype=torch.long))
