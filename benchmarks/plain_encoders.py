"""Plain float32 loops over models of transformers, as their model cards have them."""

from collections.abc import Callable
from typing import Any

import soundfile
import torch
import transformers as hf
from PIL import Image
from torch import Tensor
from torchaudio.functional import resample

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BATCH = 32
IMAGE_SIDE = 126  # ours; at its own 224, DINOv2 would take three times as long
DINO_SIZES = {
    "size": {"shortest_edge": IMAGE_SIDE},
    "crop_size": {"height": IMAGE_SIDE, "width": IMAGE_SIDE},
}


def read_clip(path: str) -> Any:
    """One channel at 16 kHz."""
    wave, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return resample(torch.from_numpy(wave.mean(axis=1)), rate, 16_000).numpy()


def load(name: str, modality: str, **padding: Any) -> tuple[Any, Callable[[list], Any]]:
    """The model, and raw inputs to its arguments."""
    model = hf.AutoModel.from_pretrained(name)
    processors = hf.AutoImageProcessor if modality == "image" else hf.AutoProcessor
    processor = processors.from_pretrained(name)
    model = getattr(model, "vision_model", model)
    if modality == "audio":
        model = model.encoder

    def prepare(items: list) -> Any:
        if modality == "text":
            options = {"truncation": True, "padding": True} | padding
        elif modality == "audio":
            items = [read_clip(item) for item in items]
            options = {"sampling_rate": 16_000}
        else:
            items = [Image.open(item).convert("RGB") for item in items]
            options = DINO_SIZES if "dinov2" in name else {}
        return processor(items, return_tensors="pt", **options).to(DEVICE)

    return model.to(DEVICE), prepare


def features_of(model: Any, arguments: Any) -> Tensor:
    """The mean of the last layer's tokens."""
    return model(**arguments).last_hidden_state.mean(dim=1)


@torch.no_grad()
def encode(model: Any, prepare: Callable[[list], Any], items: list) -> Tensor:
    """The features of all ``items``, a batch at a time."""
    batches = (items[start : start + BATCH] for start in range(0, len(items), BATCH))
    return torch.cat([features_of(model, prepare(batch)) for batch in batches])
