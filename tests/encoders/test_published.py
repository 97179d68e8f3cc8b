"""Each architecture gives what its own library gives, or is refused by name."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from ssl_lightning import UsageError
from ssl_lightning.datamodules.storage.decoding import RawRows
from ssl_lightning.datamodules.storage.identity import encoder_identity
from ssl_lightning.datamodules.storage.stores import stack
from ssl_lightning.encoders import load_encoder

SMALL = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32)
PATCHES = dict(image_size=32, patch_size=8, **SMALL)
TEXTS = ["purr", "bark bone leash woof milk", "meow whisker"]


def saved(*parts):
    for part in parts:
        part.save_pretrained("model")
    return "model"


@torch.no_grad()
def features(name, modality, inputs):
    """Those of the encoder, which must also be those of one rebuilt from a checkpoint."""
    encoder = load_encoder(name, modality, None)
    if modality == "text":
        inputs = stack(
            [*RawRows(inputs, "text", encoder.preprocessing).decode(range(len(inputs))).values()]
        )
    rebuilt = load_encoder("gone", modality, None, encoder.description)
    rebuilt.load_state_dict(encoder.state_dict())
    assert_close(rebuilt.eval()(inputs), encoder.eval()(inputs), atol=0, rtol=0)
    return encoder(inputs)


def pixels(side=32):
    return torch.randint(0, 256, (2, 3, side, side), dtype=torch.uint8)


def square(processor=hf.ViTImageProcessor, **settings):
    return processor(size={"height": 32, "width": 32}, **settings)


@pytest.mark.parametrize(
    "build",
    [
        lambda: hf.SwinModel(
            hf.SwinConfig(
                image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=4
            )
        ),
        lambda: hf.DINOv3ConvNextModel(
            hf.DINOv3ConvNextConfig(hidden_sizes=[4, 8, 8, 16], depths=[1] * 4)
        ),
        lambda: hf.ConvNextModel(hf.ConvNextConfig(hidden_sizes=[4, 8, 8, 16], depths=[1] * 4)),
        lambda: hf.SiglipVisionModel(hf.SiglipVisionConfig(**PATCHES)),
        lambda: hf.SiglipModel(
            hf.SiglipConfig(vision_config=PATCHES, text_config=dict(vocab_size=9, **SMALL))
        ),
    ],
    ids=["swin", "dinov3-convnext", "convnext", "siglip-vision", "siglip"],
)
def test_models_without_a_class_token_give_their_pooled_output(build):
    model, images = build().eval(), pixels()
    expected = getattr(model, "vision_model", model)(
        **square()(images, return_tensors="pt")
    ).pooler_output
    assert_close(features(saved(model, square()), "image", images), expected, atol=1e-4, rtol=1e-4)


def test_a_masked_autoencoder_sees_every_patch():
    model, images = hf.ViTMAEModel(hf.ViTMAEConfig(**PATCHES)).eval(), pixels()
    ours = features(saved(model, square()), "image", images)
    model.config.mask_ratio = 0.0
    tokens = model(**square()(images, return_tensors="pt")).last_hidden_state
    assert_close(
        ours[:, -64:],
        torch.cat([tokens[:, 1:].mean(dim=1), tokens[:, 0]], dim=1),
        atol=1e-4,
        rtol=1e-4,
    )


def test_a_processor_that_does_not_normalise_is_followed_and_an_unknown_one_refused():
    model, images = hf.ViTModel(hf.ViTConfig(**PATCHES)).eval(), pixels()
    ours = features(saved(model, square(do_normalize=False)), "image", images)
    assert_close(ours[:, -32:], model(images / 255).last_hidden_state[:, 0], atol=1e-4, rtol=1e-4)
    with pytest.raises(UsageError, match=r"'model'.*prepares pixels"):
        load_encoder(saved(square(do_rescale=False)), "image", None)


@pytest.mark.parametrize(
    "name", ["model", "local-dir:./model", "hf-hub:someone/model", "timm/model"]
)
def test_timm_names_and_model_args(name, monkeypatch):
    model, images = timm.create_model("test_vit", depth=1, num_classes=0).eval(), pixels(160)
    Path("model").mkdir()
    timm.models._hub.save_for_hf(model, "model", model_args={"depth": 1}, safe_serialization=True)
    monkeypatch.setattr(
        "timm.models._hub.hf_hub_download", lambda repo_id, filename, **_: f"model/{filename}"
    )
    config = timm.data.resolve_data_config(model=model)
    mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
    assert_close(
        features(name, "image", images), model((images / 255 - mean) / std), atol=1e-4, rtol=1e-4
    )


def test_weights_under_other_keys_are_refused(encoders):
    weights = Path(shutil.copytree(encoders["vit"], "model"), "model.safetensors")
    save_file(
        {f"student.{key}": value.clone() for key, value in load_file(weights).items()}, weights
    )
    with pytest.raises(UsageError, match="weights of model do not match"):
        load_encoder("model", "image", None)


def test_a_checkpoint_may_lack_weights_that_are_not_used(encoders):
    model = hf.BertForMaskedLM(
        hf.AutoConfig.from_pretrained(encoders["bert"])
    ).eval()  # it has no pooler
    tokenizer = hf.AutoTokenizer.from_pretrained(encoders["bert"])
    expected = model.bert(**tokenizer(["purr"], return_tensors="pt")).last_hidden_state.mean(dim=1)
    assert_close(features(saved(model, tokenizer), "text", ["purr"]), expected)


@pytest.mark.parametrize(("kind", "limit"), [("Bert", 20), ("Roberta", 18)])
def test_a_tokenizer_without_a_limit_gets_the_models(kind, limit):
    config = getattr(hf, f"{kind}Config")(vocab_size=9, max_position_embeddings=20, **SMALL)
    words = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "purr"]
    name = saved(
        hf.AutoModel.from_config(config),
        hf.BertTokenizer({word: at for at, word in enumerate(words)}),
    )
    assert load_encoder(name, "text", None).preprocessing.max_tokens == limit
    assert_close(*features(name, "text", ["purr " * 900, "purr " * (limit - 2)]))


def test_features_have_one_name_online_and_offline(encoders, monkeypatch):
    def identity(is_offline):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", is_offline)
        return encoder_identity(load_encoder(encoders["bert"], "text", None))

    assert identity(False) == identity(True)


def test_unusable_tokenizers_are_refused(encoders):
    saved(hf.AutoModel.from_pretrained(encoders["bert"]))
    with pytest.raises(UsageError, match=r"model.*tokenizer"):
        load_encoder("model", "text", None)
    Path("vocab.txt").write_text("purr 1\n")
    Path("bpe.codes").write_text("p u 1\n")
    with pytest.raises(UsageError, match="model has a BertweetTokenizer"):
        load_encoder(saved(hf.BertweetTokenizer("vocab.txt", "bpe.codes")), "text", None)


def sentence_model(encoders, modules, files):
    shutil.copytree(encoders["bert"], "model")
    listed = [
        {"path": kind, "type": f"sentence_transformers.models.{kind}"}
        for kind in ["Transformer", *modules]
    ]
    for name, content in {"modules.json": listed, **files}.items():
        Path("model", name).parent.mkdir(exist_ok=True)
        Path("model", name).write_text(json.dumps(content))
    model, tokenizer = (
        hf.AutoModel.from_pretrained("model"),
        hf.AutoTokenizer.from_pretrained("model"),
    )
    return lambda text, **options: model(
        **tokenizer(text, return_tensors="pt", **options)
    ).last_hidden_state[0]


POOLINGS = [
    ({"pooling_mode_cls_token": True}, lambda tokens: tokens[0]),
    ({"pooling_mode": "lasttoken"}, lambda tokens: tokens[-1]),
    (
        {"pooling_mode_mean_sqrt_len_tokens": True},
        lambda tokens: tokens.sum(0) / len(tokens) ** 0.5,
    ),
    ({"pooling_mode": ["max", "mean"]}, lambda tokens: torch.cat([tokens.amax(0), tokens.mean(0)])),
    (
        {"pooling_mode_weightedmean_tokens": True},
        lambda tokens: (
            sum(at * token for at, token in enumerate(tokens, 1)) / sum(range(len(tokens) + 1))
        ),
    ),
]


@pytest.mark.parametrize(("config", "pool"), POOLINGS)
def test_a_sentence_models_pooling(encoders, config, pool):
    tokens = sentence_model(encoders, ["Pooling", "Normalize"], {"Pooling/config.json": config})
    assert_close(
        features("model", "text", TEXTS), torch.stack([pool(tokens(text)) for text in TEXTS])
    )


def test_a_sentence_models_prompt_limit_and_dense_layer(encoders):
    files = {
        "Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "Dense/config.json": {
            "in_features": 32,
            "out_features": 5,
            "activation_function": "torch.nn.Tanh",
        },
        "sentence_bert_config.json": {"max_seq_length": 6},
        "config_sentence_transformers.json": {
            "prompts": {"query": "milk "},
            "default_prompt_name": "query",
        },
    }
    tokens, dense = sentence_model(encoders, ["Pooling", "Dense"], files), torch.nn.Linear(32, 5)
    save_file(dense.state_dict(prefix="linear."), "model/Dense/model.safetensors")
    expected = [
        dense(tokens(f"milk {text}", truncation=True, max_length=6).mean(0)).tanh()
        for text in TEXTS
    ]
    assert_close(features("model", "text", TEXTS), torch.stack(expected))


def test_an_unknown_sentence_module_is_refused(encoders):
    sentence_model(encoders, ["Router"], {})
    with pytest.raises(UsageError, match="model has a Router module"):
        load_encoder("model", "text", None)


def test_ast_hears_past_its_extractors_limit():
    model = hf.ASTModel(hf.ASTConfig(max_length=100, **SMALL)).eval()
    extractor, seconds = (
        hf.ASTFeatureExtractor(max_length=100),
        torch.randn(3, 16_000) * torch.rand(3, 1),
    )
    expected = model(
        **extractor([*seconds.numpy()], sampling_rate=16_000, return_tensors="pt")
    ).pooler_output
    assert_close(
        features(saved(model, extractor), "audio", seconds.view(1, -1))[0], expected.mean(dim=0)
    )


def test_loading_leaves_the_logging_of_transformers_as_it_was(encoders):
    from huggingface_hub.utils import are_progress_bars_disabled
    from transformers import logging

    def settings():
        bars = logging.is_progress_bar_enabled(), are_progress_bars_disabled()
        return logging.get_verbosity(), bars

    logging.set_verbosity_warning()
    logging.enable_progress_bar()
    before = settings()
    load_encoder(encoders["bert"], "text", None)
    assert settings() == before
