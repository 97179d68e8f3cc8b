"""Models in transformers' format, each set up as its publisher intends, or refused."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import torch
import transformers as hf
from huggingface_hub import utils as hub_utils
from torch import nn

from ssl_lightning.core.modality import Modality
from ssl_lightning.encoders.audio import (
    ASTEncoder,
    AudioEncoder,
    SpectrogramEncoder,
    WhisperEncoder,
)
from ssl_lightning.encoders.base import Description, Encoder, HubObject, unused_weights
from ssl_lightning.encoders.hub_files import LATEST, downloaded_revision
from ssl_lightning.encoders.image_timm import TimmEncoder
from ssl_lightning.encoders.image_transformers import TransformersImageEncoder
from ssl_lightning.encoders.sentence_layout import SentenceLayout, read_layout
from ssl_lightning.encoders.text import TextEncoder
from ssl_lightning.errors import UsageError, option

TURNED_OFF = {
    # These three draw from NumPy, which no checkpoint restores; and dropped layers stall DDP.
    "layerdrop": 0.0,
    "encoder_layerdrop": 0.0,
    "apply_spec_augment": False,
    "mask_ratio": 0.0,  # hides patches
}
PROCESSORS = {
    "text": "AutoTokenizer",
    "image": "AutoImageProcessor",
    "audio": "AutoFeatureExtractor",
}
HOW_IT_WAS_LOADED = ("is_local", "local_files_only")
MODALITY_OF_INPUT = {"input_ids": "text", "pixel_values": "image"}


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Within this, transformers shows no warnings and no progress bars. Also a decorator."""
    verbosity = hf.logging.get_verbosity()
    had_bars = hf.logging.is_progress_bar_enabled()
    hub_had_bars = not hub_utils.are_progress_bars_disabled()
    hf.logging.set_verbosity_error()
    if had_bars:
        hf.logging.disable_progress_bar()  # and the hub's
    try:
        yield
    finally:
        hf.logging.set_verbosity(verbosity)
        if had_bars:
            hf.logging.enable_progress_bar()
            if not hub_had_bars:
                hub_utils.disable_progress_bars()


@quiet_transformers()
def load_published(name: str, modality: Modality, size: int | None) -> Encoder:
    """The hub model or the folder ``name``, with its weights; ``size`` is the side of images."""
    revision = downloaded_revision(name)
    config = _config(name, revision)
    if config.model_type == "timm_wrapper" and modality == "image":
        return TimmEncoder(f"hf-hub:{name}", size)
    model, report = hf.AutoModel.from_pretrained(
        name,
        config=config,
        revision=revision,
        dtype="float32",
        trust_remote_code=False,
        output_loading_info=True,
    )
    missing = report["missing_keys"]
    unloaded = {key: weight for key, weight in model.named_parameters() if key in missing}
    processor = _processor(name, model, modality, revision)
    encoder: Encoder
    if modality == "text":
        encoder = _text_encoder(name, model, processor)
    elif modality == "image":
        encoder = TransformersImageEncoder.as_published(model, processor, size)
    else:
        is_ast = config.model_type == "audio-spectrogram-transformer"
        encoder = _audio_encoder(model, processor, pooled=is_ast)
    _refuse_random_weights(name, encoder, unloaded)
    encoder.description["files"] = _json_files(config, processor)
    return encoder


@quiet_transformers()
def rebuild_published(description: Description, modality: Modality, size: int | None) -> Encoder:
    """The architecture alone, offline. What a description does not state is as it was in 0.1.0."""
    with tempfile.TemporaryDirectory() as folder:
        for file_name, text in description["files"].items():
            (Path(folder) / Path(file_name).name).write_text(text, encoding="utf-8")
        model = _without_weights(_config(folder))
        processor = _processor(folder, model, modality)
    if modality == "text":
        return TextEncoder(model, processor, SentenceLayout(**description.get("layout", {})))
    if modality == "image":
        return TransformersImageEncoder(model, processor, size, **description.get("image", {}))
    return _audio_encoder(model, processor, description.get("pooled", False))


def _without_weights(config: HubObject) -> HubObject:
    """The model with its weights left unset. Drawing random ones would take seconds."""
    with torch.device("meta"):
        shapes = hf.AutoModel.from_config(config, dtype="float32", trust_remote_code=False)
    # Tied weights are named once, and buffers not at all, so that transformers sets those up.
    unset = {name: torch.empty(weight.shape) for name, weight in shapes.named_parameters()}
    return type(shapes).from_pretrained(None, config=config, dtype="float32", state_dict=unset)


def _json_files(config: HubObject, processor: HubObject) -> dict[str, str]:
    """The texts of the files that these two save, by name."""
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        processor.save_pretrained(folder)
        files = sorted(Path(folder).glob("*.json"))
        return {file.name: file.read_text(encoding="utf-8") for file in files}


def _config(name: str, revision: str = LATEST) -> HubObject:
    config = hf.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    # Either could name code to download.
    config._attn_implementation = None
    config._experts_implementation = None
    for setting, off in TURNED_OFF.items():
        if hasattr(config, setting):
            setattr(config, setting, off)
    return config


def _processor(
    name: str, model: HubObject, modality: Modality, revision: str = LATEST
) -> HubObject:
    takes = MODALITY_OF_INPUT.get(model.main_input_name, "audio")
    has_image_tower = modality == "image" and hasattr(model, "vision_model")
    if takes != modality and not has_image_tower:
        raise UsageError(
            f"{name} takes {takes}, but the data is {modality}. "
            f"Choose another {option('model.encoder')}."
        )
    kind = getattr(hf, PROCESSORS[modality])
    return kind.from_pretrained(name, revision=revision, trust_remote_code=False)


def _text_encoder(name: str, model: HubObject, tokenizer: HubObject) -> TextEncoder:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UsageError(
            f"{name} has a {type(tokenizer).__name__}, which runs only in Python and cannot be "
            f"kept in a run. Choose a {option('model.encoder')} that has a tokenizer.json."
        )
    # Without files, transformers makes up a tokenizer of special tokens alone.
    if set(tokenizer.get_vocab()) <= set(tokenizer.all_special_tokens):
        raise UsageError(
            f"{name} has no tokenizer files, so every word would be unknown. "
            "Save its tokenizer there."
        )
    for key in HOW_IT_WAS_LOADED:  # which would be saved, and so be part of the features' name
        tokenizer.init_kwargs.pop(key, None)
    layout, dense_weights = read_layout(name)
    encoder = TextEncoder(model, tokenizer, layout)
    for layer, weights in zip(encoder.dense, dense_weights, strict=True):
        layer.load_state_dict(weights)
    encoder.description["layout"] = asdict(layout)
    return encoder


def _audio_encoder(model: HubObject, extractor: HubObject, pooled: bool) -> AudioEncoder:
    if pooled:
        return ASTEncoder(model, extractor)
    if model.config.model_type == "whisper":
        return WhisperEncoder(model, extractor)
    if isinstance(extractor, hf.Wav2Vec2FeatureExtractor):  # the model takes waveforms
        return AudioEncoder(model, extractor)
    return SpectrogramEncoder(model, extractor)


def _refuse_random_weights(name: str, encoder: Encoder, unloaded: dict[str, nn.Parameter]) -> None:
    """Checkpoints often lack a pooler or a decoder. Only weights that the features use matter."""
    unused = set(unused_weights(encoder, encoder.example(), list(unloaded.values())))
    needed = [
        key for key, weight in unloaded.items() if weight.requires_grad and weight not in unused
    ]
    if needed:
        raise UsageError(
            f"The weights of {name} do not match its config.json: {len(needed)} that it needs are "
            f"missing, such as {needed[0]}, and would be random. "
            "Save the model again with save_pretrained, or choose another."
        )
