"""The rows that a report shows, with their picture, text or sound."""

import base64
import io
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import soundfile
import torch
from PIL import Image
from torch import Tensor

from ssl_lightning.core.inputs import as_pixels
from ssl_lightning.core.modality import Modality
from ssl_lightning.core.preprocessing import Preprocessing
from ssl_lightning.datamodules.storage.decoder import decode_file
from ssl_lightning.runs.report.sections import MAX_SUSPECTS, SUSPECT_CONFIDENCE

if TYPE_CHECKING:  # an annotation job's report needs no Lightning
    from ssl_lightning.datamodules.base import SSLDataModule
    from ssl_lightning.module import SSLModule

EXAMPLES = {"image": 12, "text": 6, "audio": 4, "tensor": 6}
THUMBNAIL_SIDE = 128
TEXT_CHARACTERS = 400
SOUND_SECONDS = 4

Example = dict[str, str | float | None]


def pick_examples(
    model: "SSLModule", data: "SSLDataModule", test: dict[str, Tensor], pool: dict[str, Tensor]
) -> dict[str, list[Example]]:
    """The worst errors and, for classes, a few of the pool's surer and least sure rows.

    Args:
        model: Gives the class names and the preprocessing.
        data: Holds the rows.
        test: The ``(N,)`` columns ``rows``, ``predicted``, ``confidence`` and ``true``.
        pool: The first three for a sample of the pool, in a random order.
    """

    def show(columns: dict[str, Tensor], order: Tensor, listed: int = 0) -> list[Example]:
        """The first few with their contents, and up to ``listed`` without."""
        count = EXAMPLES[data.modality]
        indices = order[: max(count, listed)].tolist()
        examples = [_example(model, data, columns, index) for index in indices]
        rows = columns["rows"][indices[:count]].tolist()
        for example, row in zip(examples, rows, strict=False):
            example |= preview(
                data.listing.inputs[row], data.modality, model.backbone.preprocessing
            )
        return examples

    if model.spec.classes is None:
        errors = (test["predicted"] - test["true"]).abs()
        return {"wrong": show(test, errors.argsort(descending=True))}
    surer_half, less_sure_half = pool["confidence"].argsort(descending=True).tensor_split(2)
    by_confidence = test["confidence"].argsort(descending=True)
    is_wrong = test["predicted"] != test["true"]
    suspects = int((test["confidence"][is_wrong].double() >= SUSPECT_CONFIDENCE).sum())
    return {
        "accepted": show(pool, surer_half.sort().values),
        "rejected": show(pool, less_sure_half.flip(0)),
        "wrong": show(test, by_confidence[is_wrong[by_confidence]], min(suspects, MAX_SUSPECTS)),
    }


def _example(
    model: "SSLModule", data: "SSLDataModule", columns: dict[str, Tensor], index: int
) -> Example:
    classes = model.spec.classes
    row = int(columns["rows"][index])

    def name(target: Tensor) -> str:
        return f"{float(target):.4g}" if classes is None else classes[int(target)]

    return {
        "id": data.listing.ids[row],
        "predicted": name(columns["predicted"][index]),
        "true": name(columns["true"][index]) if "true" in columns else None,
        "confidence": float(columns["confidence"][index]) if classes else None,
    }


def preview(
    item: str | bytes | np.ndarray, modality: Modality, settings: Preprocessing
) -> dict[str, str]:
    """By its modality, the start of a text, or a small file in base64. A tensor has none."""
    if modality == "text":
        return {"text": str(item)[:TEXT_CHARACTERS]}
    if modality == "tensor":
        return {}
    file = _thumbnail(item, settings) if modality == "image" else _clip(item, settings)
    return {modality: base64.b64encode(file).decode()}


def _thumbnail(item: str | bytes | np.ndarray, settings: Preprocessing) -> bytes:
    if not isinstance(item, np.ndarray):
        small = replace(settings, resize=THUMBNAIL_SIDE, crop=THUMBNAIL_SIDE)
        item = decode_file(item, "image", small)
    channels = np.broadcast_to(as_pixels(torch.tensor(item)), (3, *item.shape[1:]))
    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(channels.transpose(1, 2, 0))).save(
        file, "JPEG", quality=85
    )
    return file.getvalue()


def _clip(item: str | bytes | np.ndarray, settings: Preprocessing) -> bytes:
    wave = item if isinstance(item, np.ndarray) else decode_file(item, "audio", settings)
    rate = settings.sample_rate
    file = io.BytesIO()
    soundfile.write(file, wave[: SOUND_SECONDS * rate].clip(-1, 1), rate, format="WAV")
    return file.getvalue()
