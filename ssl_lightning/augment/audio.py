"""Views of padded ``(B, T)`` waveforms. A clip keeps its length, and padding never enters it."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.functional import add_noise, mask_along_axis_iid

from ssl_lightning.core.batch import NO_SAMPLE, Views
from ssl_lightning.errors import require

MASK_CELLS = 100  # the time mask is drawn over this many cells of each clip's own length
MAX_MASKED_CELLS = 20


class AudioViews(Views):
    """Weak: a random crop. Strong: a crop at another speed, then gain, noise and a time mask.

    Args:
        max_samples: The length that longer clips are cropped to; 10 seconds at 16 kHz.
    """

    def __init__(self, max_samples: int = 160_000) -> None:
        require(max_samples > 0, "max_samples", max_samples, "above 0; a second has 16,000")
        self.max_samples = max_samples

    def weak(self, inputs: Tensor) -> Tensor:
        """A random crop of each clip, ``(B, min(T, max_samples))``."""
        speed = torch.ones(len(inputs), 1, device=inputs.device)
        clips, is_padding = self._crop(inputs, speed)
        return clips.masked_fill(is_padding, NO_SAMPLE)

    def strong(self, inputs: Tensor) -> Tensor:
        """A distorted crop of each clip, ``(B, min(T, max_samples))``."""
        uniform = torch.rand(3, len(inputs), 1, device=inputs.device)
        speed = 0.85 + 0.3 * uniform[0]
        gain_db = 12 * uniform[1] - 6
        signal_to_noise_db = 15 + 25 * uniform[2, :, 0]

        clips, is_padding = self._crop(inputs, speed)
        clips = clips * 10 ** (gain_db / 20)
        noise = torch.randn_like(clips).masked_fill(is_padding, 0)
        clips = add_noise(clips, noise, snr=signal_to_noise_db)
        clips = _mask_time(clips, lengths=(~is_padding).sum(dim=1, keepdim=True))
        return clips.masked_fill(is_padding, NO_SAMPLE)

    def _crop(self, inputs: Tensor, speed: Tensor) -> tuple[Tensor, Tensor]:
        """Read each clip at its ``(B, 1)`` speed. Returns the crops, and where they are padding.

        The start is random, and may lie a tenth of the crop outside the clip.
        """
        lengths = (~inputs.isnan()).sum(dim=1, keepdim=True)
        crop_lengths = lengths.clamp(max=self.max_samples)
        start_range = lengths - 0.8 * crop_lengths
        starts = (torch.rand_like(speed) * start_range - 0.1 * crop_lengths).long()
        positions = torch.arange(min(inputs.shape[1], self.max_samples), device=inputs.device)
        times = positions * speed

        # Linear interpolation. One zero at each end stands for all that lies outside.
        framed = F.pad(inputs.nan_to_num(0.0), (1, 1))
        last = framed.shape[1] - 1
        indices = starts + times.long() + 1
        before = framed.gather(1, indices.clamp(0, last))
        after = framed.gather(1, (indices + 1).clamp(0, last))
        is_padding = positions >= crop_lengths
        return before.lerp(after, times.frac()).masked_fill(is_padding, 0), is_padding


def _mask_time(clips: Tensor, lengths: Tensor) -> Tensor:
    """Silence one random stretch of each clip, of up to a fifth of its ``(B, 1)`` length."""
    all_cells = clips.new_ones(len(clips), 1, MASK_CELLS)
    audible = mask_along_axis_iid(all_cells, MAX_MASKED_CELLS, mask_value=0.0, axis=2)[:, 0]
    positions = torch.arange(clips.shape[1], device=clips.device)
    cells = (positions * MASK_CELLS // lengths).clamp(max=MASK_CELLS - 1)
    return clips * audible.gather(1, cells)
