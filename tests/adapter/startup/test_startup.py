"""What cannot be served is refused in a line or two that names the cause."""

import json
import os
import threading
from dataclasses import replace
from unittest import mock

import pytest
import torch
from vllm import EngineArgs

from tests.support import checkpoints
from tests.support.engines import CARD
from vllm_spyre.adapter.startup import config
from vllm_spyre.core.config import machine
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint
from vllm_spyre.core.startup import checks
from vllm_spyre.device import backend
from vllm_spyre.device.sendnn import environment


@pytest.fixture
def folder(tiny, tmp_path):
    return checkpoints.copy(tiny("llama"), tmp_path / "model")


def decide(model, **options):
    return config.deployment_of(EngineArgs(model=str(model), **options).create_engine_config())


def refusal(model, **options):
    with pytest.raises(Refusal) as caught:
        decide(model, **options)
    assert len(str(caught.value).splitlines()) <= 2
    return str(caught.value)


def machine_with(monkeypatch, **changes):
    real = machine.inspect({})
    monkeypatch.setattr(machine, "inspect", lambda _: replace(real, **changes))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"enable_lora": True, "pipeline_parallel_size": 2}, "--pipeline-parallel-size 2"),
        ({"enable_lora": True, "pipeline_parallel_size": 2}, "--enable-lora"),
        ({"tensor_parallel_size": 0}, "use a positive number"),
        ({"max_logprobs": -5}, "max_logprobs"),
        ({"speculative_config": {"method": "eagle", "model": "x"}}, "--speculative-config"),
        ({"kv_cache_dtype": "fp8"}, "--kv-cache-dtype fp8"),
        ({"block_size": 16}, "--block-size 16"),
        ({"enable_chunked_prefill": False}, "--no-enable-chunked-prefill"),
        ({"tensor_parallel_size": 3}, "use one of 1, 2, 4"),
        ({"max_model_len": 9000}, "8192 or less"),
        ({"runner": "pooling"}, "cannot be used for pooling"),
    ],
)
def test_an_unsupported_option_is_named(options, named, folder):
    assert named in refusal(folder, **options)


@pytest.mark.parametrize(
    ("family", "change", "named"),
    [
        ("llama", {"architectures": ["PhiForCausalLM"]}, "PhiForCausalLM is not supported. Supported: Llama"),
        ("llama", checkpoints.rope("dynamic", factor=2.0), "RoPE type 'dynamic'"),
        ("llama", checkpoints.rope("novel"), "novel"),
        ("llama", checkpoints.rope("default", partial_rotary_factor=0.5), "partial RoPE"),
        ("llama", {"head_dim": 32}, "head_dim=32"),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "gptq"),
        ("granite4", {"num_local_experts": 8, "num_experts_per_tok": 2}, "experts"),
        ("granite4", {"layer_types": ["mamba", "attention"]}, "Mamba"),
        ("granite4", {"position_embedding_type": "nope"}, "nope"),
        ("granite-swa", {"layer_rope_theta": [10000.0, 0]}, "RoPE base for each layer"),
        ("gpt-bigcode", {"multi_query": False}, "multi_query"),
    ],
)
def test_a_config_that_we_cannot_honour_is_named(family, change, named, tiny, tmp_path):
    checkpoints.edit_config(checkpoints.copy(tiny(family), tmp_path), **change)
    assert named in refusal(tmp_path)


def test_a_window_that_is_not_computed_bounds_the_context(tiny, tmp_path):
    checkpoints.edit_config(checkpoints.copy(tiny("mistral"), tmp_path), sliding_window=256)
    assert decide(tmp_path).limits.max_model_len == 256
    assert "256 or less" in refusal(tmp_path, max_model_len=512)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda weights: weights.pop("model.layers.1.mlp.up_proj.weight"), "1 missing"),
        (lambda weights: weights.pop("lm_head.weight"), "missing, such as head.weight"),
        (lambda weights: weights.update({"model.layers.0.self_attn.q_proj.bias": torch.ones(64)}), "1 unused"),
        (lambda weights: weights.update({"model.norm.weight": torch.ones(1)}), "1 resized"),
    ],
)
def test_weights_that_do_not_fit_are_refused(change, named, folder):
    checkpoints.edit_weights(folder, change)
    assert named in refusal(folder, tensor_parallel_size=2)


def test_a_damaged_checkpoint_is_named(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert "model.safetensors is truncated" in refusal(folder)
    (folder / "config.json").write_text("{")
    assert "config.json cannot be read" in refusal(folder)


def test_a_late_model_is_waited_for_and_a_missing_one_is_named(folder, tmp_path, monkeypatch):
    (folder / "params.json").write_text("{}")  # as Mistral's own format has; it must not decide
    link = tmp_path / "models"
    threading.Timer(0.5, link.symlink_to, [folder]).start()
    assert decide(link).folder == str(link)
    monkeypatch.setenv("VLLM_SPYRE_MODEL_WAIT_SECONDS", "0")
    assert f"{tmp_path}/none is not a folder" in refusal(tmp_path / "none")


def test_fp8_without_its_package_gives_the_install_command(folder, tmp_path, monkeypatch):
    machine_with(monkeypatch, runtime=True)
    monkeypatch.setattr("vllm_spyre.device.sendnn.backend.find_spec", lambda _: None)
    assert "pip install --no-deps fms-model-optimizer" in refusal(checkpoints.quantize(folder, tmp_path / "fp8"))


@pytest.mark.parametrize(
    ("bf16", "stored", "asked", "expected"),
    [
        (True, "bfloat16", "auto", "bfloat16"),
        (False, "bfloat16", "auto", "float32"),
        (True, "float16", "auto", "float32"),
        (False, "bfloat16", "float16", "float32"),
        (True, "bfloat16", "float32", "float32"),
    ],
)
def test_the_cpu_never_computes_in_fp16(bf16, stored, asked, expected, folder, monkeypatch):
    machine_with(monkeypatch, bf16=bf16)
    checkpoints.edit_config(folder, dtype=stored)
    assert decide(folder, dtype=asked).dtype == expected


def test_vllms_cpu_variables_size_the_cache_and_bind_each_rank(folder, monkeypatch):
    machine_with(monkeypatch, cpu_ids=frozenset(range(8)), memory=64 << 30)
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "0-2|4,6")
    one, two = decide(folder, dtype="float32"), decide(folder, dtype="float32", tensor_parallel_size=2)
    text = json.loads((folder / "config.json").read_text())
    assert one.limits.blocks == (1 << 30) // checks.block_bytes(text, 4, 1) == two.limits.blocks // 2
    assert decide(folder, max_model_len=128, num_gpu_blocks_override=9).limits.blocks == 9
    assert "for each of the 4 ranks" in refusal(folder, tensor_parallel_size=4)

    with (
        mock.patch.dict(os.environ),
        mock.patch("os.sched_setaffinity") as bind,
        mock.patch("torch.set_num_threads") as threads,
    ):
        for rank in (0, 1):
            backend.named(one.backend).start_rank(one, rank)
    assert bind.call_args_list == [mock.call(0, {0, 1, 2}), mock.call(0, {4, 6})]
    assert threads.call_args_list == [mock.call(3), mock.call(2)]


def test_a_decoders_model_config_is_built_once_and_has_the_plans_limits(folder):
    original = EngineArgs.create_model_config
    with mock.patch.object(EngineArgs, "create_model_config", autospec=True, side_effect=original) as create:
        made = EngineArgs(model=str(folder), max_model_len=320, dtype="bfloat16").create_engine_config()
    assert create.call_count == 1
    assert (made.model_config.max_model_len, made.model_config.dtype) == (320, torch.bfloat16)


@pytest.mark.parametrize("name", ["llama", "llava-next", "roberta"])
def test_the_headers_are_read_once(name, tiny):
    folder = tiny(name)
    with mock.patch.object(checkpoint, "read_headers", wraps=checkpoint.read_headers) as read:
        decide(folder)
    assert read.call_count == 1


def test_too_little_memory_and_too_few_cards_are_named(folder, monkeypatch):
    machine_with(monkeypatch, memory=1 << 29)
    assert "over the limit of 0.5 GiB" in refusal(folder)
    machine_with(monkeypatch, cards=1, runtime=True)
    assert "Request 2 cards" in refusal(folder, tensor_parallel_size=2)


def test_a_back_end_that_only_compiles_never_serves(folder, monkeypatch):
    machine_with(monkeypatch, runtime=True)
    monkeypatch.setenv("VLLM_SPYRE_DYNAMO_BACKEND", "sendnn_compile_only")
    assert "vllm-spyre precompile" in refusal(folder)


def test_a_containers_default_shared_memory_holds_eight_ranks(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 64 << 20}))
    assert [checks.shared_memory(count).status for count in (1, 8, 16)] == ["ok", "ok", "fail"]


def test_a_users_profile_sets_the_cards_limits(folder, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(CARD)
    monkeypatch.setenv("SENDNN_INFERENCE_REQUIRE_KNOWN_CONFIG", "1")
    assert "not a known set-up" in refusal(folder)
    setup = {"tensor_parallel_size": 1, "max_model_len": 640, "max_num_seqs": 2, "num_gpu_blocks_override": 31}
    setup["env"] = {"FLEX_HDMA_P2PSIZE": 5}
    (path := tmp_path / "own.yaml").write_text(
        json.dumps([{"name": "x", "match": {"hidden_size": 64}, "setups": [setup]}])
    )
    monkeypatch.setenv("VLLM_SPYRE_MODEL_CONFIG_FILE", str(path))
    deployment = decide(folder)
    assert (deployment.limits.max_model_len, deployment.limits.blocks) == (640, 30)
    assert environment.defaults(deployment)["FLEX_HDMA_P2PSIZE"] == "5"
    assert environment.required(deployment)["VLLM_DT_MAX_CONTEXT_LEN"] == "1024"
