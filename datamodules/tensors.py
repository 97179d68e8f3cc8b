"""A user's own tensors, arrays, texts or torch Datasets."""

import io
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from ssl_lightning.datamodules.own import OwnDataModule
from ssl_lightning.datamodules.readers.listing import Listing
from ssl_lightning.errors import UsageError
from ssl_lightning.modality import Modality


class TensorDataModule(OwnDataModule):
    """Rows that are already in Python. A Dataset is read once, into memory.

    Args:
        inputs: A tensor, an array, a list of texts, or a Dataset of inputs or of ``(input, target)``.
        targets: A class id, class name or value for each input; None, NaN or a class id of -1 means unlabeled.
        unlabeled: More inputs for the pool. Their targets, if they come with any, are ignored.
        val: A Dataset or an ``(inputs, targets)`` tuple to choose the best checkpoint on.
        test: The same, to test on.
        modality: By default, strings are text; PIL images and ``(1 or 3, H, W)`` arrays of uint8 or
            of floats in [0, 1] are images; anything else is a plain tensor.
    """

    def __init__(
        self,
        inputs: Any,
        targets: Any = None,
        unlabeled: Any = None,
        val: Any = None,
        test: Any = None,
        modality: Modality | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        train = inputs if targets is None else (inputs, targets)
        self._sources = {"train": train, "unlabeled": unlabeled, "val": val, "test": test}
        self._modality = modality

    def read(self) -> Listing:
        listing = Listing("tensor", [], [], [], [])
        for name, source in self._sources.items():
            for index, (item, target) in enumerate(() if source is None else _pairs(source)):
                listing.ids.append(str(index) if name == "train" else f"{name}/{index}")
                listing.inputs.append(_plain(item))
                listing.labels.append(None if name == "unlabeled" else self._label(target))
                listing.parts.append("train" if name == "unlabeled" else name)
        if not listing.inputs:
            raise UsageError("inputs is empty. Give at least a few labeled rows of each class.")
        if isinstance(listing.inputs[0], str | bytes):
            listing.modality = self._modality or ("text" if isinstance(listing.inputs[0], str) else "image")
        else:
            listing.modality, listing.inputs = self._stack(listing.inputs)
        return listing

    def _label(self, target: Any) -> str | None:
        value = target.item() if hasattr(target, "item") else target
        if pd.isna(value) or value == "" or (value == -1 and not self.is_regression):
            return None
        if isinstance(value, float) and not self.is_regression and not value.is_integer():
            raise UsageError(f'The target {value} is not a class id. For values, pass task="regression".')
        return str(value if self.is_regression or isinstance(value, str) else int(value))

    def _stack(self, rows: list) -> tuple[Modality, Any]:
        if len(shapes := {row.shape for row in rows}) > 1 and self._modality != "audio":
            raise UsageError(f"The inputs have several shapes, such as {[*shapes][:2]}. Resize or pad them to one.")
        if self._modality == "audio":
            return "audio", [row.astype(np.float32) for row in rows]
        array = np.stack(rows)
        if not np.isfinite(array).all():
            raise UsageError("The inputs hold NaN or infinite values. Fill those in, or remove their rows.")
        are_pixels = array.dtype == np.uint8 or (array.dtype.kind == "f" and 0 <= array.min() <= array.max() <= 1)
        is_image = array.ndim == 4 and array.shape[1] in (1, 3) and are_pixels
        if self._modality == "image" and not is_image:
            raise UsageError("Images must have the shape (1 or 3, H, W), as uint8 or as floats in [0, 1].")
        if is_image and self._modality != "tensor":
            self.native_size = min(array.shape[2:])
            return "image", array if array.dtype == np.uint8 else (array * 255).round().astype(np.uint8)
        return "tensor", array.astype(np.int64 if array.dtype.kind == "i" else np.float32, copy=False)

    def class_names(self) -> list[str]:
        names = super().class_names()
        are_ids = names and all(name.isdecimal() for name in names) and int(names[-1]) < 2 * len(names) + 10
        return [str(index) for index in range(int(names[-1]) + 1)] if are_ids else names


def _pairs(source: Any) -> Any:
    if isinstance(source, tuple):
        inputs, targets = (x.detach().cpu().numpy() if isinstance(x, torch.Tensor) else x for x in source)
        if len(inputs) != len(targets):
            raise UsageError(f"There are {len(inputs)} inputs but {len(targets)} targets. Give one target for each.")
        return zip(inputs, targets, strict=True)
    indexed = isinstance(source, torch.utils.data.Dataset) and not hasattr(source, "__iter__")
    items = (source[index] for index in range(len(source))) if indexed else source
    return ((*item, None)[:2] if isinstance(item, tuple | list) else (item, None) for item in items)


def _plain(item: Any) -> Any:
    if isinstance(item, Image.Image):  # as a file, it gets the same resizing and colour conversion
        file = io.BytesIO()
        item.save(file, "TIFF")
        return file.getvalue()
    if isinstance(item, torch.Tensor):
        return item.detach().cpu().numpy()
    return item if isinstance(item, str) else np.asarray(item)
