"""Tiny model folders in the layouts that people save and publish."""

import json
import shutil
from importlib.resources import files

import pytest
import torch
import transformers as hf
from safetensors.torch import save_file
from vllm import EngineArgs

from vllm_spyre.core.errors import Refusal

MINILM, MARCO = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
HIDDEN = 32
SIZES = {"hidden_size": HIDDEN, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
VOCABULARY = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *".,:?", *LETTERS, *(f"##{letter}" for letter in LETTERS)]
MEAN, NORMALIZE = ("Pooling", {"pooling_mode_mean_tokens": True}), ("Normalize", None)
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90868376\n"


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value))


def encoder(folder, architecture="BertModel", max_length=512, **changes):
    """A plain transformers folder, with a cased tokenizer of single letters."""
    kind = getattr(hf, architecture)
    torch.manual_seed(0)
    model = kind(kind.config_class(**SIZES | {"vocab_size": len(VOCABULARY), "pad_token_id": 1} | changes))
    for name, weight in model.named_parameters():
        weight.data.normal_(1.0 if name.lower().endswith("norm.weight") else 0.0, 0.2)
    model.save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    hf.BertTokenizer(vocabulary, do_lower_case=False, model_max_length=max_length).save_pretrained(folder)
    return folder


def add_modules(folder, *modules, transformer=None, model=None):
    """The layout of sentence-transformers 2 to 5, which most published models have. A module is (class, config)."""
    entries = [{"name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, config) in enumerate(modules, 1):
        package = "" if "." in kind else "sentence_transformers.models."
        entries.append({"name": str(index), "path": f"{index}_{kind}", "type": package + kind})
        path = folder / entries[-1]["path"]
        if config is not None:
            size = {"word_embedding_dimension": HIDDEN} if kind == "Pooling" else {}
            write(path / "config.json", size | config)
        if kind == "Dense":
            outputs, inputs = config["out_features"], config["in_features"]
            weights = {"linear.weight": torch.randn(outputs, inputs) * 0.2, "linear.bias": torch.randn(outputs)}
            save_file(weights, path / "model.safetensors")
    write(folder / "modules.json", entries)
    if transformer:
        write(folder / "sentence_bert_config.json", transformer)
    if model:
        write(folder / "config_sentence_transformers.json", model)
    return folder


def dense(inputs=HIDDEN, outputs=16, **changes):
    return "Dense", {"in_features": inputs, "out_features": outputs, "bias": True} | changes


def mistral_small(folder, vision=True):
    """The files of Mistral Small 3.2: shards, a second copy in Mistral's format, and no file of a processor."""
    tekken = json.loads((files("mistral_common") / "data/tekken_240911.json").read_text())
    tekken["vocab"] = tekken["vocab"][:1000]
    tekken["config"] |= {"default_vocab_size": 2000, "version": "v7"}
    tekken.pop("multimodal", None)
    tekken["image"] = {"image_patch_size": 8, "max_image_size": 96, "spatial_merge_size": 2} if vision else None
    write(folder / "tekken.json", tekken)

    text = hf.MistralConfig(**SIZES, vocab_size=2000, num_key_value_heads=1, head_dim=128, sliding_window=None)
    tower = hf.PixtralVisionConfig(**SIZES, head_dim=16, patch_size=8, image_size=96)
    config = hf.Mistral3Config(text_config=text, vision_config=tower, image_token_index=10, tie_word_embeddings=False)
    torch.manual_seed(0)
    model = hf.Mistral3ForConditionalGeneration(config) if vision else hf.MistralForCausalLM(text)
    for weight in model.parameters():
        weight.data.normal_(1.0 if weight.dim() == 1 else 0.0, 0.12)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="200KB")
    save_file({"tok_embeddings.weight": torch.zeros(2000, HIDDEN)}, folder / "consolidated.safetensors")
    write(folder / "params.json", {"dim": HIDDEN, "n_layers": 1, "n_heads": 2, "vocab_size": 2000})
    return folder


def remove(folder, *names):
    for name in names:
        (shutil.rmtree if (folder / name).is_dir() else type(folder).unlink)(folder / name)


def configure(model, **options):
    return EngineArgs(model=str(model), **options).create_engine_config()


def refusal(model, **options):
    with pytest.raises(Refusal) as caught:
        configure(model, **options)
    assert len(str(caught.value).splitlines()) == 1
    return str(caught.value)
