"""The module that is delivered: all heads, mixed into one layer. It needs no pool."""

import torch
from torch import Tensor, nn

CONSTANT = 0.3  # the input that carries the biases; it sets how hard a ridge pulls on them
FALLOFF = 3.0  # in standard deviations of the distances between labeled rows
MIN_SPREAD = 0.05  # of those distances, as a share of their median
MIN_FAMILIARITY = 1e-3  # above 0, so that the farthest row still has a best class


class _SizedByState(nn.Module):
    """Its buffers take the shapes of those that are loaded, which follow from the data."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, value in buffers.items():
            self.register_buffer(name, value)
        self.register_load_state_dict_pre_hook(_take_shapes)


def _take_shapes(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name, buffer in module.named_buffers(recurse=False):
        if prefix + name in state:
            setattr(module, name, buffer.new_empty(state[prefix + name].shape))


class Basis(_SizedByState):
    """Scales the features of ``E`` joined encoders, and measures their distances to landmarks.

    Args:
        width: ``D``, of all encoders together.
    """

    mean: Tensor  # (D,)
    gain: Tensor  # (D,) gives each encoder's rows a mean square length of 1
    blocks: Tensor  # (D, E) marks each encoder's columns
    softening: Tensor  # (E,) is added to squared lengths; few columns cannot spare their length
    power: Tensor  # () 1/2 divides rows by their lengths, and 0 does not
    landmarks: Tensor  # (K, D + 1) places of some labeled rows, and of some pool rows
    bandwidth: Tensor  # () of the Gaussian kernel, as a squared distance

    def __init__(self, width: int) -> None:
        super().__init__(
            mean=torch.zeros(width),
            gain=torch.ones(width),
            blocks=torch.ones(width, 1),
            softening=torch.ones(1),
            power=torch.tensor(0.5),
            landmarks=torch.zeros(1, width + 1),
            bandwidth=torch.tensor(1.0),
        )

    def place(self, features: Tensor) -> Tensor:
        """``(B, D + 1)``: the scaled features, and the log of the length that scaling hides."""
        centred = (features - self.mean).mul_(self.gain)
        squares = (centred.square() @ self.blocks + self.softening) / (1 + self.softening)
        log_squares = squares.log()
        shares = (-self.power * log_squares).exp() / self.blocks.shape[1] ** 0.5
        log_length = log_squares.mean(dim=1, keepdim=True) / 2
        return torch.cat([centred * (shares @ self.blocks.T), log_length], dim=1)

    def distances(self, places: Tensor) -> Tensor:
        """``(B, K)`` squared distances from ``(B, D + 1)`` places to the landmarks."""
        distances = (places @ self.landmarks.T).to(places.dtype).mul_(-2)
        distances += self.landmarks.square().sum(dim=1)
        distances += places.square().sum(dim=1, keepdim=True)
        return distances.clamp_(min=0)

    def kernel(self, distances: Tensor) -> Tensor:
        """The Gaussian kernel of squared distances."""
        return (distances * (-1 / self.bandwidth)).clamp_(min=-30).exp_()


class Familiarity(_SizedByState):
    """A factor for the logits: 1 near the labeled rows, falling towards 0 far from all of them."""

    penalties: Tensor  # (K,) hides the landmarks that have no label
    reach: Tensor  # () the usual distance from a labeled row to the nearest other one
    falloff: Tensor  # () how far beyond that the factor is 1/2

    def __init__(self) -> None:
        super().__init__(
            penalties=torch.zeros(1), reach=torch.tensor(1e18), falloff=torch.tensor(1.0)
        )

    def fit(self, nearest: Tensor, num_labeled: int, num_landmarks: int) -> None:
        """Learn what is near, from each labeled row's distance to the ``nearest`` other one.

        The first ``num_labeled`` of the landmarks have labels.
        """
        self.penalties = 1e9 * (torch.arange(num_landmarks) >= num_labeled).float()
        nearest = nearest[nearest.isfinite()]
        if len(nearest):
            self.reach = nearest.median()
            self.falloff = FALLOFF * nearest.std(correction=0).clamp(min=MIN_SPREAD * self.reach)

    def at(self, nearest: Tensor) -> Tensor:
        """The factor at these distances from the nearest labeled row."""
        excess = (nearest - self.reach).clamp(min=0) / self.falloff
        return (1 / (1 + excess.square())).clamp(min=MIN_FAMILIARITY)

    def forward(self, distances: Tensor) -> Tensor:
        """Map ``(B, K)`` squared distances to ``(B, 1)`` factors."""
        return self.at((distances + self.penalties).amin(dim=1, keepdim=True).sqrt())


class MixedHead(_SizedByState):
    """Maps ``(B, D)`` features to ``(B, C)`` calibrated logits, or to ``(B, 1)`` values.

    :func:`fit_heads` makes one. To restore it, make an empty one and load its state dict.

    Args:
        width: ``D``.
        num_outputs: ``C``, or 1.
    """

    weight: Tensor  # (C, 1 + D + K) on a constant, the scaled features and, if K > 0, the kernel
    offset: Tensor  # (C,) rules out classes that have neither a label nor a name

    def __init__(self, width: int, num_outputs: int) -> None:
        super().__init__(
            weight=torch.zeros(num_outputs, width + 2), offset=torch.zeros(num_outputs)
        )
        self.basis = Basis(width)
        self.familiarity = Familiarity()

    def forward(self, features: Tensor) -> Tensor:
        """The softmax of these logits is the confidence."""
        return self.at(self.basis.place(features))

    def at(self, places: Tensor) -> Tensor:
        """The outputs at what :meth:`Basis.place` has made of features."""
        width = places.shape[1]
        scores = places[:, :-1] @ self.weight[:, 1:width].T + CONSTANT * self.weight[:, 0]
        distances = self.basis.distances(places)
        if self.weight.shape[1] > width:
            scores += self.basis.kernel(distances) @ self.weight[:, width:].T
        return torch.addcmul(self.offset, scores, self.familiarity(distances))
