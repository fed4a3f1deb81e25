"""Configs and decoder folders as people save them. tests/matrix has each family in each format, on each back end."""

import inspect
import re
from importlib import import_module

import pytest
import torch
from transformers import masking_utils
from vllm import EngineArgs

from tests.support import answers, checkpoints, fields
from tests.support.engines import SMALL, card_engine, cpu_engine, fingerprints
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import families

FIELD = re.compile(r"""\bconfig\.(\w+)\b(?!\()|attr\((?:self\.)?\w*config, "(\w+)\"""")


def refusal(folder):
    with pytest.raises(Refusal) as caught:
        EngineArgs(model=str(folder)).create_engine_config()
    [line] = str(caught.value).splitlines()
    return line


def assert_right_on_the_cpu(folder):
    with cpu_engine(folder, **SMALL) as llm:
        check = answers.check_images if (folder / "processor_config.json").exists() else answers.check_text
        check(llm, folder, 1e-3)


def test_on_the_card(tmp_path, card_log):
    folder = checkpoints.build("llama3", tmp_path / "model", small=True)
    with card_engine(folder, card_log, **SMALL) as llm:
        answers.check_text(llm, folder, 0.02)
    assert len(fingerprints(card_log)) == 2


@pytest.mark.parametrize("family", fields.HONOURED)
def test_each_field_that_transformers_reads_is_honoured_refused_or_harmless(family):
    config = checkpoints.CONFIGS[family]()
    modeling = import_module(f"transformers.models.{config.model_type}.modeling_{config.model_type}")
    source = inspect.getsource(modeling) + inspect.getsource(masking_utils)
    read = {direct or by_name for direct, by_name in FIELD.findall(source)}
    assert len(read) >= 10
    known = fields.HONOURED[family].keys() | fields.ALWAYS_SET | fields.REFUSED.keys()
    unknown = {name for name in read if not {name, config.attribute_map.get(name)} & known}
    assert not {name for name in unknown if not any(re.fullmatch(pattern, name) for pattern in fields.HARMLESS)}


@pytest.mark.parametrize("family", fields.HONOURED)
def test_a_model_with_no_field_at_its_default(family, tmp_path):
    folder = checkpoints.build(family, tmp_path, small=True, config=fields.unusual_config(family))
    assert_right_on_the_cpu(folder)


@pytest.mark.parametrize("field", fields.REFUSED)
def test_a_field_that_we_cannot_honour_is_named(field, tmp_path):
    family, value, named = fields.REFUSED[field]
    checkpoints.edit_config(checkpoints.build(family, tmp_path, small=True), **{field: value})
    assert named in refusal(tmp_path)


def test_a_window_bounds_the_context_unless_no_layer_has_it():
    def longest(family, **changes):
        return families.max_model_len_of(families.text_config(checkpoints.CONFIGS[family]().to_dict() | changes))

    window = {"sliding_window": 256, "layer_types": ["full_attention"] * 2}
    assert [longest(family, **window) for family in ("ministral3", "qwen3", "granite-swa")] == [256, 8192, 8192]
    assert longest("qwen3", sliding_window=256, layer_types=["full_attention", "sliding_attention"]) == 256


def stale_buffers(weights):
    for name in ("cos_cached", "sin_cached", "inv_freq"):
        weights[f"model.layers.0.self_attn.rotary_emb.{name}"] = torch.ones(8)


def stored_masks(weights):
    for name in ("transformer.bias", "transformer.h.0.attn.bias", "transformer.h.0.attn.masked_bias"):
        weights[name] = torch.ones(8, 8, dtype=torch.bool)


def head_alone(weights):
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")


def another_head(weights):
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].flip(0)


def no_prefix(weights):
    for name in list(weights):
        weights[name.partition(".")[2]] = weights.pop(name)


def mixed_types(weights):
    """The fp32 ones get values that 16 bits do not hold."""
    for index, name in enumerate(weights):
        weights[name] = weights[name].half() if index % 2 else weights[name].float() * 1.001


def published_vision_names(weights):
    """As transformers 4 saved them, with a buffer."""
    for name in list(weights):
        weights[name.replace("vision_tower.", "vision_tower.vision_model.")] = weights.pop(name)
    weights["vision_tower.vision_model.embeddings.position_ids"] = torch.arange(16)[None]


def names_of_the_modules(weights):
    """As a trainer saves a state dict."""
    for name in list(weights):
        own = name.replace("language_model.model.", "language_model.")
        weights["lm_head.weight" if "lm_head" in name else f"model.{own}"] = weights.pop(name)


OLD_ROPE = {"without": ["rope_parameters", "dtype", "head_dim"], "rope_theta": 500.0, "torch_dtype": "float16"}
STRAY = {"n_embd": 8, "activation_function": "relu", "shared_intermediate_size": 8, "mlp_bias": True}


@pytest.mark.parametrize(
    ("family", "changes", "config"),
    [
        ("llama", [stale_buffers, mixed_types], OLD_ROPE | {"rope_scaling": {"type": "linear", "factor": 2.0}}),
        ("gpt-bigcode", [stored_masks], {}),
        ("gpt-bigcode", [no_prefix], {}),
        ("granite", [head_alone], {}),
        ("granite", [another_head], {}),
        ("qwen3", [no_prefix], STRAY),
        ("llava-next", [published_vision_names], {}),
        ("mistral3", [names_of_the_modules], {}),
    ],
)
def test_a_folder_loads_as_in_transformers(family, changes, config, tmp_path):
    folder = checkpoints.build(family, tmp_path, small=True)
    checkpoints.edit_config(folder, **config)
    for change in changes:
        checkpoints.edit_weights(folder, change)
    assert_right_on_the_cpu(folder)


UP, KEY = "model.layers.0.mlp.up_proj.weight", "model.layers.0.self_attn.k_proj.weight"
PROJECTOR = "multi_modal_projector.linear_1.weight"


@pytest.mark.parametrize(
    ("family", "name", "change", "named"),
    [
        ("llama", UP, lambda weight: weight.T.contiguous(), "1 resized"),
        ("llama", KEY, lambda weight: weight[:-3], "1 resized"),
        ("llama", UP, lambda weight: weight.to(torch.int8), "is int8, and lacks"),
        ("llama", UP, lambda weight: weight.to(torch.int16), "of type I16"),
        ("llama", UP, lambda weight: weight.to(torch.float8_e4m3fn), "lacks a weight_scale"),
        ("llama", f"{UP}_scale", lambda _: torch.ones(1), "1 unused"),
        ("granite", "model.embed_tokens.weight", None, "1 missing"),
        ("llava-next", PROJECTOR, None, "1 missing"),
        ("llava-next", PROJECTOR, lambda weight: weight[1:], "1 resized"),
        ("mistral3", PROJECTOR.replace("weight", "bias"), lambda _: torch.ones(64), "1 unused"),
    ],
)
def test_no_weight_is_guessed_or_skipped(family, name, change, named, tmp_path):
    def edit(weights):
        stored = weights.pop(name, None)
        if change:
            weights[name] = change(stored)

    checkpoints.edit_weights(checkpoints.build(family, tmp_path, small=True), edit)
    assert named in refusal(tmp_path)
