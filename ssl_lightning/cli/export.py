"""``ssl-lightning export``."""

import io
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from ssl_lightning.batch import NO_TOKEN
from ssl_lightning.encoders.audio import AudioEncoder, SpectrogramEncoder
from ssl_lightning.errors import UsageError
from ssl_lightning.files import deliver, refuse_overwrite
from ssl_lightning.module import SSLModule
from ssl_lightning.run_folder import checkpoint_of

METADATA = "metadata.json"


class Predictor(nn.Module):
    """Decoded inputs to class probabilities, or to values in the target's units, in float32."""

    def __init__(self, model: SSLModule) -> None:
        super().__init__()
        network, self.task = model.average.network, model.task
        self.encoders: Any = nn.ModuleList([model.backbone] * bool(model.freeze_encoder) + [network.encoder])
        self.head = network.head

    def forward(self, inputs: Tensor) -> Tensor:
        for encoder in self.encoders:
            inputs = encoder.encode(inputs)
        logits = self.head(inputs)
        return self.task.predict(logits) if self.task.name == "regression" else logits.softmax(dim=1)


def _signature(model: SSLModule) -> tuple[Tensor, dict[int, Any], dict[str, Any]]:
    """An example input, its free dimensions, and how to make such an input."""
    settings, encoder, modality = model.backbone.preprocessing, model.backbone, model.spec.modality
    if modality == "image":
        shape = [3, settings.crop, settings.crop] if model.freeze_encoder else model.spec.row_shape
        steps = {name: getattr(settings, name) for name in ("resize", "crop", "interpolation")}
        return (torch.zeros(2, *shape, dtype=torch.uint8), {}, {"input": f"uint8 RGB pixels, (B, {shape})", **steps})
    if modality == "text":
        tokens = torch.tensor([[1] * 4, [1] * 3 + [NO_TOKEN]])
        steps = {"tokenizer": settings.tokenizer, "max_tokens": settings.max_tokens, "pad_with": NO_TOKEN}
        return tokens, {1: Dim.DYNAMIC}, {"input": "int64 token ids, (B, L)", **steps}
    if isinstance(encoder, SpectrogramEncoder):
        raise UsageError("This audio encoder's feature extractor runs in NumPy, so it cannot be exported.")
    if isinstance(encoder, AudioEncoder):
        steps = {"sample_rate": settings.sample_rate, "pad_to_multiple": encoder.block, "max_samples": encoder.window}
        blocks = Dim("blocks", max=encoder.window // encoder.block)
        return (
            torch.zeros(2, 4 * encoder.block),
            {1: encoder.block * blocks},
            {"input": "float32 mono, (B, T)", **steps},
        )
    return torch.zeros(2, *model.spec.row_shape), {}, {"input": f"float32, (B, {model.spec.row_shape})"}


def export(run: str | Path, output: str | Path, encoder: nn.Module | None = None) -> None:
    """Write a ``torch.export`` program that holds its class names and preprocessing as ``metadata.json``.

    Args:
        run: A run folder or a checkpoint.
        output: The ``.pt2`` file.
        encoder: A new instance of your own encoder, if it was given from Python.
    """
    refuse_overwrite(Path(output))
    if Path(output).suffix != ".pt2":
        raise UsageError(f"Cannot write {output}: export writes only torch.export programs. Name it like model.pt2.")
    own: dict[str, Any] = {} if encoder is None else {"encoder": encoder}
    model = SSLModule.load_from_checkpoint(checkpoint_of(run), **own)
    example, free, preprocessing = _signature(model)
    predictor = Predictor(model).eval().requires_grad_(False)
    for tensor in (*predictor.parameters(), *predictor.buffers()):
        tensor.data = tensor.data.contiguous()  # saving warns about channels-last and transposed weights
    program = torch.export.export(predictor, (example,), dynamic_shapes=({0: Dim.DYNAMIC, **free},))
    metadata = {"classes": model.spec.classes, "modality": model.spec.modality, "preprocessing": preprocessing}
    archive = io.BytesIO()  # torch aborts the whole process when a write of its own fails
    torch.export.save(program, archive, extra_files={METADATA: json.dumps(metadata)})
    with deliver(Path(output)) as partial:
        partial.write_bytes(archive.getbuffer())
    print(f"Wrote {output}. It takes {preprocessing['input']}; its extra file {METADATA} says the rest.")
