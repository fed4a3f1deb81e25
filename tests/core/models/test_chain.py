"""What the reader of sentence-transformers' files refuses. tests/adapter/models/test_chains.py has what it computes."""

import json

import pytest

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import chain

POOLING, DENSE, TRANSFORMER = "1/config.json", "2/config.json", "sentence_bert_config.json"
CONFIG = {"hidden_size": 8, "architectures": ["BertModel"]}
SIZES = {"in_features": 8, "out_features": 4}


def modules(*kinds):
    names = (kind if "." in kind else f"sentence_transformers.models.{kind}" for kind in kinds)
    return [{"type": name, "path": str(index or "")} for index, name in enumerate(names)]


def save(folder, changes):
    files = {chain.MODULES: modules("Transformer", "Pooling", "Dense"), POOLING: {"pooling_mode": "cls"}, DENSE: SIZES}
    for name, value in (files | changes).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
    return folder


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        (chain.MODULES, modules("Transformer", "WeightedLayerPooling", "Pooling"), "WeightedLayerPooling"),
        (chain.MODULES, modules("Transformer", "Pooling", "pylate.models.Dense"), "pylate.models.Dense"),
        (chain.MODULES, modules("Transformer"), "we compute Transformer, Pooling"),
        (chain.MODULES, [{"type": "sentence_transformers.models.Transformer", "path": "0_BERT"}], "subfolder 0_BERT"),
        (chain.MODULES, [{"type": "Dense", "path": "../other"}], "leaves the model's folder"),
        (chain.MODULES, [{"path": ""}], "without a type"),
        (chain.MODULES, {}, "must hold a JSON array"),
        (POOLING, {"pooling_mode": "median"}, "pooling_mode='median'"),
        (POOLING, {"pooling_mode_median_tokens": True}, "pooling_mode_median_tokens"),
        (POOLING, {"pooling_mode_cls_token": "false"}, "must be true or false"),
        (POOLING, {"pooling_mode": ["cls", "max"]}, "takes vectors of 8 values"),
        (POOLING, '{"pooling_mode": "cls"}'.encode("utf-8-sig"), "1/config.json starts with a byte order mark"),
        (DENSE, SIZES | {"activation_function": "os.system"}, "activation os.system"),
        (DENSE, SIZES | {"module_input_name": "token_embeddings"}, "module_input_name"),
        (TRANSFORMER, {"config_args": {"num_hidden_layers": 3}}, "num_hidden_layers"),
        (TRANSFORMER, {"processing_kwargs": {"text": {"add_special_tokens": False}}}, "processing_kwargs"),
        (TRANSFORMER, {"modality_config": {"message": {}}}, "modality_config"),
        (TRANSFORMER, {"max_seq_length": "256"}, "max_seq_length='256'"),
        (chain.MODEL_SETTINGS, {"model_type": "SparseEncoder"}, "SparseEncoder"),
        (chain.MODEL_SETTINGS, {"default_prompt_name": "search"}, "not among its prompts"),
    ],
)
def test_what_is_not_computed_is_named(name, value, named, tmp_path):
    with pytest.raises(Refusal, match=named):
        chain.read_embedder(save(tmp_path, {name: value}), CONFIG)


def test_a_partial_copy_gets_no_default_mode(tmp_path):
    (tmp_path / TRANSFORMER).write_text("{}")
    with pytest.raises(Refusal, match=f"has {TRANSFORMER} but no"):
        chain.read_embedder(tmp_path, CONFIG)
    assert chain.read_embedder(tmp_path, CONFIG, chosen_mode="cls").modes == ("cls",)


def test_a_classifier_has_no_other_module_and_no_default_prompt(tmp_path):
    with pytest.raises(Refusal, match="Transformer alone"):
        chain.read_classifier(save(tmp_path, {}))
    prompts = {"prompts": {"query": "Query: "}, "default_prompt_name": "query"}
    with pytest.raises(Refusal, match="default_prompt_name"):
        chain.read_classifier(save(tmp_path, {chain.MODULES: modules("Transformer"), chain.MODEL_SETTINGS: prompts}))


@pytest.mark.parametrize(
    ("changes", "mode"),
    [({}, "lasttoken"), ({"is_causal": False}, "mean"), ({"architectures": ["Qwen3Model"]}, "mean")],
)
def test_a_plain_causal_language_model_pools_its_last_token(changes, mode, tmp_path):
    config = CONFIG | {"architectures": ["Qwen3ForCausalLM"]} | changes
    assert chain.read_embedder(tmp_path, config).modes == (mode,)
