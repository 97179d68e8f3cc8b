"""What a sentence-transformers model says about its use: pooling, dense layers, limit, prompt."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ssl_lightning.encoders.hub_files import model_file
from ssl_lightning.errors import UsageError, option

# In the order in which sentence-transformers joins them.
POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
E5_NAMES = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?")
E5_PROMPT = "query: "


@dataclass
class SentenceLayout:
    """How a text model is meant to be used. The defaults are those of a plain transformer.

    Attributes:
        pooling: The ways in which tokens are pooled; their results are concatenated.
        dense: The config of each layer after the pooling.
        max_tokens: The publisher's limit, if it differs from the tokenizer's.
        prompt: What is put before every text.
        lower_case: Whether texts are put in lower case first.
    """

    pooling: list[str] = field(default_factory=lambda: ["mean"])
    dense: list[dict[str, Any]] = field(default_factory=list)
    max_tokens: int | None = None
    prompt: str = ""
    lower_case: bool = False


def read_layout(name: str) -> tuple[SentenceLayout, list[dict[str, Tensor]]]:
    """The layout of a hub model or a folder, and the weights of its dense layers."""
    if model_file(name, "modules.json") is None:
        return SentenceLayout(), []
    settings = _settings(name, "sentence_bert_config.json")
    layout = SentenceLayout(
        max_tokens=settings.get("max_seq_length"),
        prompt=_prompt(name),
        lower_case=bool(settings.get("do_lower_case")),
    )
    weights = []
    for module in _settings(name, "modules.json"):
        kind = module["type"].rpartition(".")[2]
        config_file = f"{module['path']}/config.json"
        if kind == "Pooling":
            config = _settings(name, config_file, required=True)
            layout.pooling = _pooling_modes(config)
            if layout.prompt and not config.get("include_prompt", True):
                raise UsageError(
                    f"{name} leaves its prompt out of the pooling, which is not supported. "
                    "Choose another."
                )
        elif kind == "Dense":
            layout.dense.append(_settings(name, config_file, required=True))
            weights.append(_dense_weights(name, module["path"]))
        elif kind not in ("Transformer", "Normalize"):  # the length of the features is set later
            raise UsageError(
                f"{name} has a {kind} module, which is not supported. "
                f"Choose another {option('model.encoder')}."
            )
    return layout, weights


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    flagged = [mode for flag, mode in POOLING_FLAGS.items() if config.get(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    return [modes] if isinstance(modes, str) else modes


def _prompt(name: str) -> str:
    if E5_NAMES.fullmatch(name):  # only their model cards state it
        return E5_PROMPT
    config = _settings(name, "config_sentence_transformers.json")
    prompts = {key.lower(): prompt for key, prompt in (config.get("prompts") or {}).items()}
    default_name = (config.get("default_prompt_name") or "").lower()
    return prompts.get("classification") or prompts.get(default_name) or ""


def _dense_weights(name: str, folder: str) -> dict[str, Tensor]:
    from transformers.modeling_utils import load_state_dict

    path = model_file(name, f"{folder}/model.safetensors")
    path = path or model_file(name, f"{folder}/pytorch_model.bin")
    if path is None:
        raise FileNotFoundError(f"{folder} holds no weights.")
    return load_state_dict(str(path))


def _settings(name: str, file_name: str, required: bool = False) -> Any:
    """The contents of one of the model's JSON files; empty if an optional one is missing."""
    path = model_file(name, file_name)
    if path is None and required:
        raise FileNotFoundError(f"{file_name} is missing.")
    return {} if path is None else json.loads(path.read_text(encoding="utf-8"))
