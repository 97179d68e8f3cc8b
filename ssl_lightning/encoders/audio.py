"""Encoders of padded ``(B, T)`` waveforms.

Audio models cannot all ignore padding, so none is shown any. Each clip is filled with silence
to a whole number of quarter seconds, and shares a pass only with clips of that same length.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_lightning.batch import Preprocessing
from ssl_lightning.encoders.base import Encoder

WINDOW_SECONDS = 30  # Whisper's limit; a longer clip gets the mean over its windows


class AudioEncoder(Encoder):
    """Means over time of three upper layers of a model that takes waveforms, such as HuBERT."""

    kind, pretrained = "audio", True

    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__(Preprocessing(sample_rate=extractor.sampling_rate))
        self.model, self.extractor = model, extractor
        self.block, self.window = extractor.sampling_rate // 4, WINDOW_SECONDS * extractor.sampling_rate

    def layers(self, clips: Tensor) -> Sequence[Tensor]:
        """The ``(B, frames, D)`` input and outputs of all blocks, for clips of one length within one window."""
        if self.extractor.do_normalize:
            clips = F.layer_norm(clips, clips.shape[1:], eps=1e-7)
        return self.model(clips, output_hidden_states=True).hidden_states

    def encode(self, inputs: Tensor) -> Tensor:
        layers = self.layers(inputs)
        chosen = (layers[round((len(layers) - 1) * quarter / 4)] for quarter in (2, 3, 4))
        return torch.cat([F.layer_norm(hidden.float(), hidden.shape[2:]).mean(dim=1) for hidden in chosen], dim=1)

    def encode_batch(self, inputs: Tensor) -> Tensor:
        lengths = ((~inputs.isnan()).sum(dim=1) + self.block - 1) // self.block * self.block
        clips = F.pad(inputs.nan_to_num(0.0), (0, self.block))
        groups, rows_of = [], []
        for length in lengths.unique().tolist():
            for rows in (lengths == length).nonzero()[:, 0].split(max(1, self.window // length)):
                for window in clips[rows, :length].split(self.window, dim=1):
                    groups.append(self.encode(window) * (window.shape[1] / length))
                    rows_of.append(rows)
        features = torch.cat(groups)
        return features.new_zeros(len(inputs), features.shape[1]).index_add(0, torch.cat(rows_of), features)


class SpectrogramEncoder(AudioEncoder):
    """A model whose own feature extractor makes its input, such as AST."""

    def layers(self, clips: Tensor) -> Sequence[Tensor]:
        rate = self.preprocessing.sample_rate
        inputs = self.extractor([*clips.cpu().numpy()], sampling_rate=rate, return_tensors="pt")
        return self.model(**inputs.to(clips.device), output_hidden_states=True).hidden_states


class WhisperEncoder(AudioEncoder):
    """Whisper's encoder on the clip's own length, where transformers insists on 30 seconds."""

    mel_filters: Tensor

    def __init__(self, model: Any, extractor: Any) -> None:
        super().__init__(model.encoder, extractor)
        self.register_buffer("mel_filters", torch.tensor(extractor.mel_filters).float().T, persistent=False)

    def log_mel(self, clips: Tensor) -> Tensor:
        size, hop = self.extractor.n_fft, self.extractor.hop_length
        with torch.autocast(clips.device.type, enabled=False):
            window = torch.hann_window(size, device=clips.device)
            spectrum = torch.stft(clips, size, hop, window=window, return_complex=True)[..., :-1]
            mel = (self.mel_filters @ (spectrum.real.square() + spectrum.imag.square())).clamp(min=1e-10).log10()
        return (mel.maximum(mel.amax(dim=(1, 2), keepdim=True) - 8) + 4) / 4

    def layers(self, clips: Tensor) -> Sequence[Tensor]:
        model: Any = self.model
        hidden = F.gelu(model.conv2(F.gelu(model.conv1(self.log_mel(clips))))).transpose(1, 2)
        layers = [hidden + model.embed_positions.weight[: hidden.shape[1]]]
        for layer in model.layers:
            layers.append(layer(layers[-1], None))
        return layers
