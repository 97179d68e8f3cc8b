"""A new method. Run it from this folder with: ssl-lightning fit --recipe cifar10 --model margin_match.MarginMatch"""

from typing import Any

from ssl_lightning import PseudoLabels, SSLModule, Step


class MarginMatch(SSLModule):
    """Accepts a pseudo-label when it leads the runner-up by at least ``gap``."""

    def __init__(self, gap: float = 0.8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gap = gap

    def propose(self, step: Step) -> PseudoLabels:
        probs, labels = step["weak"].probs.topk(2, dim=1)
        return PseudoLabels(labels[:, 0], (probs[:, 0] - probs[:, 1] >= self.gap).float())
