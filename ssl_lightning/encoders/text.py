"""Encoders of padded ``(B, L)`` token ids."""

from typing import Any

import torch
from torch import Tensor

from ssl_lightning.batch import NO_TOKEN, Preprocessing
from ssl_lightning.encoders.base import Encoder

MAX_TOKENS = 512
MIN_PASS_TOKENS, MAX_PASS_TOKENS = 512, 2048  # on a CPU, larger passes fill its matrix units but pad more


class TextEncoder(Encoder):
    """The mean of a transformer's outputs over the real tokens."""

    kind, pretrained = "text", True

    def __init__(self, model: Any, tokenizer: Any) -> None:
        limit = min(MAX_TOKENS, tokenizer.model_max_length)
        super().__init__(Preprocessing(tokenizer=tokenizer.backend_tokenizer.to_str(), max_tokens=limit))
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.filler = tokenizer.unk_token_id or 0  # RoBERTa would not count its pad token's position

    def encode(self, inputs: Tensor) -> Tensor:
        real = inputs != NO_TOKEN
        tokens = inputs.long().masked_fill(~real, self.filler)
        hidden = self.model(input_ids=tokens, attention_mask=real.long()).last_hidden_state
        return (hidden * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True).clamp(min=1)

    def encode_batch(self, inputs: Tensor) -> Tensor:
        if inputs.device.type != "cpu":  # reading the lengths would wait for the device
            return self.encode(inputs)
        ends = ((inputs != NO_TOKEN) * torch.arange(1, inputs.shape[1] + 1)).amax(dim=1).clamp(min=1)
        order = ends.argsort(descending=True, stable=True)
        waiting, features = order, []
        budget = int((ends.sum() // 12).clamp(MIN_PASS_TOKENS, MAX_PASS_TOKENS))
        while len(waiting):  # texts of about one length share a pass
            width = int(ends[waiting[0]])
            rows, waiting = waiting.tensor_split([-(-budget // width)])
            features.append(self.encode(inputs[rows, :width]))
        return torch.cat(features)[order.argsort()]
