"""The network of a method whose head is solved on stored features, and not trained."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ssl_lightning.core.batch import Outputs
from ssl_lightning.core.network import Network
from ssl_lightning.encoders import Encoder
from ssl_lightning.selection.heads import MixedHead


class _Unchanged(Encoder):
    kind = "features"

    def encode(self, inputs: Tensor) -> Tensor:
        return inputs


class HeadOnly(Network):
    """The head takes the stored features. Those in the outputs are as it has scaled them."""

    head: MixedHead

    def __init__(self, head: nn.Module) -> None:
        super().__init__(_Unchanged(), head)
        self.idle_weight = nn.Parameter(torch.zeros(()))  # DDP and optimisers need one

    def forward(self, inputs: Tensor, encode: Callable[[Tensor], Tensor] | None = None) -> Outputs:
        places = self.head.basis.place(inputs)
        return Outputs(places[:, :-1], self.head.at(places))
