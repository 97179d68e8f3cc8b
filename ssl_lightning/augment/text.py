"""Views of padded ``(B, L)`` token ids."""

import torch
from torch import Tensor

from ssl_lightning.core.batch import NO_TOKEN, Views
from ssl_lightning.errors import require


class TextViews(Views):
    """Weak: the text itself. Strong: the text without some tokens and without one run of tokens.

    Args:
        drop: The chance that a token is hidden, and the longest run as a share of the text.
    """

    def __init__(self, drop: float = 0.2) -> None:
        require(0 <= drop <= 1, "drop", drop, "a share of the tokens, such as 0.2")
        self.drop = drop

    def strong(self, inputs: Tensor) -> Tensor:
        """The ``(B, L)`` token ids, with ``NO_TOKEN`` in the place of the hidden ones."""
        lengths = (inputs != NO_TOKEN).sum(dim=1, keepdim=True)
        positions = torch.arange(inputs.shape[1], device=inputs.device)
        run_start, run_scale = torch.rand(2, len(inputs), 1, device=inputs.device) * lengths
        in_run = (positions >= run_start) & (positions < run_start + self.drop * run_scale)
        is_dropped = torch.rand(inputs.shape, device=inputs.device) < self.drop
        is_word = (positions > 0) & (positions < lengths - 1)  # not one of the tokenizer's markers
        return inputs.masked_fill((in_run | is_dropped) & is_word, NO_TOKEN)
