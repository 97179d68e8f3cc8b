"""Building an encoder from its name, and again, offline, from its description in a checkpoint."""

import tempfile
from pathlib import Path
from typing import Any

from torch import nn

from ssl_lightning.batch import Preprocessing
from ssl_lightning.encoders.audio import AudioEncoder, SpectrogramEncoder, WhisperEncoder
from ssl_lightning.encoders.base import Encoder, ModuleEncoder
from ssl_lightning.encoders.defaults import DEFAULT_IMAGE_SIZES, FEATURES, FROM_SCRATCH
from ssl_lightning.encoders.image import AirbenchEncoder, TimmEncoder, TransformersImageEncoder, WideResNetEncoder
from ssl_lightning.encoders.text import TextEncoder
from ssl_lightning.errors import UsageError
from ssl_lightning.modality import Modality


def load_encoder(
    source: nn.Module | str, modality: Modality, image_size: int | None, description: dict[str, Any] | None = None
) -> Encoder:
    """Load ``source`` with its weights; given a ``description``, build its architecture only."""
    if isinstance(source, Encoder):
        return source
    if isinstance(source, nn.Module):
        if modality == "text":
            raise UsageError("Your own nn.Module has no tokenizer. Name a transformers model, or give token tensors.")
        return ModuleEncoder(source, Preprocessing(resize=image_size or 64, crop=image_size or 64))
    if source == FEATURES and modality == "tensor":
        encoder: Encoder = ModuleEncoder(nn.Flatten(), Preprocessing())
        encoder.pretrained = True
    elif (shape := FROM_SCRATCH.fullmatch(source)) and shape[4] and modality == "tensor":
        hidden = [nn.Linear(int(shape[4]), 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()]
        encoder = ModuleEncoder(nn.Sequential(nn.Flatten(), nn.BatchNorm1d(int(shape[4])), *hidden), Preprocessing())
    elif shape and shape[1] and modality == "image":
        encoder = WideResNetEncoder(int(shape[1]), int(shape[2]), int(shape[3] or 1), image_size)
    elif shape and shape[5] and modality == "image":
        encoder = AirbenchEncoder(int(shape[5]), image_size)
    elif modality == "tensor" or shape or source == FEATURES:
        raise UsageError(f"The encoder {source} does not take {modality} data. Choose another --model.encoder.")
    else:
        try:
            encoder = _pretrained(source, modality, image_size or DEFAULT_IMAGE_SIZES.get(source), description)
        except UsageError:
            raise
        except (OSError, ValueError, RuntimeError) as error:
            if "trust_remote_code" in str(error):
                raise UsageError(
                    f"The encoder {source!r} needs code of its own, which is never run. Choose another."
                ) from error
            raise UsageError(
                f"Cannot load the {modality} encoder {source!r}: {str(error).splitlines()[0]} Check the name. "
                "Without a network, give --model.encoder a local folder, run `ssl-lightning prepare` "
                "beforehand, or train on images from scratch with --model.encoder wrn-16-1."
            ) from error
    encoder.description["name"] = source
    return encoder


def _pretrained(name: str, modality: Modality, size: int | None, description: dict[str, Any] | None) -> Encoder:
    if description is None:
        timm_name = _timm_name(name) if modality == "image" else None
        return TimmEncoder(timm_name, size) if timm_name else _transformers(name, modality, size, weights=True)
    if "timm" in description:
        return TimmEncoder(name, size, description["timm"])
    with tempfile.TemporaryDirectory() as folder:
        for file_name, text in description["files"].items():
            (Path(folder) / Path(file_name).name).write_text(text, encoding="utf-8")
        return _transformers(folder, modality, size, weights=False)


def _timm_name(name: str) -> str | None:
    config = Path(name) / "config.json"
    if config.is_file():
        return f"local-dir:{name}" if '"pretrained_cfg"' in config.read_text(encoding="utf-8") else None
    if name.startswith("timm/"):
        return f"hf-hub:{name}"
    return None if "/" in name else name


def _transformers(name: str, modality: Modality, size: int | None, weights: bool) -> Encoder:
    import transformers as hf

    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    config = hf.AutoConfig.from_pretrained(name, trust_remote_code=False)
    config._attn_implementation = config._experts_implementation = None  # either could name code to download
    # Both draw from NumPy, which no checkpoint restores, and dropped layers stall DDP.
    for option, off in {"layerdrop": 0.0, "encoder_layerdrop": 0.0, "apply_spec_augment": False}.items():
        if hasattr(config, option):
            setattr(config, option, off)
    if weights:
        model = hf.AutoModel.from_pretrained(name, config=config, dtype="float32", trust_remote_code=False)
    else:
        model = hf.AutoModel.from_config(config, dtype="float32", trust_remote_code=False)
    takes = {"input_ids": "text", "pixel_values": "image"}.get(model.main_input_name, "audio")
    if takes != modality and not (modality == "image" and hasattr(model, "vision_model")):
        raise UsageError(f"{name} takes {takes}, but the data is {modality}. Choose another --model.encoder.")

    encoder: Encoder
    if modality == "text":
        processor = hf.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        encoder = TextEncoder(model, processor)
    elif modality == "image":
        processor = hf.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        encoder = TransformersImageEncoder(model, processor, size)
    else:
        processor = hf.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        waveform_model = AudioEncoder if isinstance(processor, hf.Wav2Vec2FeatureExtractor) else SpectrogramEncoder
        encoder = (WhisperEncoder if config.model_type == "whisper" else waveform_model)(model, processor)
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        processor.save_pretrained(folder)
        encoder.description["files"] = {
            file.name: file.read_text(encoding="utf-8") for file in sorted(Path(folder).glob("*.json"))
        }
    return encoder
