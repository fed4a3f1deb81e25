"""How close FP8 stays to the unquantized model. tests/matrix has each family in each FP8 scheme."""

from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer
from vllm import EngineArgs

from tests.support import checkpoints
from tests.support.answers import ids
from tests.support.engines import SMALL, card_engine, cpu_engine, events, generate, reference_model
from vllm_spyre.core.errors import Refusal


@pytest.fixture
def granite(tmp_path):
    return checkpoints.build("granite", tmp_path / "granite", small=True)


def divergence(reference, result):
    """Mean KL from the unquantized model, over the reply's positions and the whole vocabulary."""
    reply, total = result.outputs[0], 0.0
    logits = reference(torch.tensor([[*result.prompt_token_ids, *reply.token_ids]])).logits[0, :-1]
    for row, found in zip(logits[-len(reply.logprobs) :].log_softmax(-1), reply.logprobs):
        ours = torch.tensor([found[token].logprob for token in range(len(row))])
        total += (row.exp() * (row - ours)).sum().item()
    return total / len(reply.logprobs)


def run(llm, prompt):
    """A lone row in chunks, then a prefix hit beside another row."""
    options = {"logprobs": -1, "detokenize": False, "max_tokens": 4}
    results = generate(llm, [prompt[:200]], **options) + generate(llm, [prompt[:210], prompt[5:40]], **options)
    assert results[1].num_cached_tokens == 192
    return results


def test_a_real_model_stays_close_on_the_cpu(tmp_path):
    source = Path(snapshot_download(checkpoints.SMOL, allow_patterns=["*.json", "model.safetensors"]))
    folder = checkpoints.quantize(source, tmp_path / "models")  # the name says nothing
    with cpu_engine(folder, max_logprobs=-1, **SMALL) as llm:
        results = run(llm, AutoTokenizer.from_pretrained(folder).encode(checkpoints.STORY * 3))
    reference = reference_model(source)
    assert 1e-5 < sum(divergence(reference, result) for result in results) / 3 < 0.04


def weight_types(worker):
    return {
        name.rsplit(".", 2)[1:][-1]: str(w.dtype)
        for name, w in worker.runner.decoder.model.named_parameters()
        if ".dense." in name
    }


def test_on_the_card_types_are_kept_and_one_row_decodes(granite, tmp_path, card_log):
    folder = checkpoints.quantize(granite, tmp_path / "model")
    with card_engine(folder, card_log, env={"VLLM_ALLOW_INSECURE_SERIALIZATION": "1"}, max_logprobs=-1, **SMALL) as llm:
        results = run(llm, ids(210))
        assert llm.collective_rpc(weight_types) == [{"weight": "torch.float8_e4m3fn", "weight_scale": "torch.float32"}]
    assert len(events(card_log, "compile")) == 2 and min(event["rows"] for event in events(card_log, "decode")) == 2
    reference = reference_model(granite)
    assert max(divergence(reference, result) for result in results) < 0.01


def test_a_name_makes_no_model_fp8(granite, tmp_path):
    with cpu_engine(checkpoints.copy(granite, tmp_path / "x-FP8"), max_logprobs=-1, **SMALL) as llm:
        assert divergence(reference_model(granite), run(llm, ids(210))[0]) == pytest.approx(0, abs=1e-5)


def test_random_weights_need_only_the_config(granite, tmp_path):
    folder = checkpoints.quantize(granite, tmp_path / "model")
    (folder / "model.safetensors").unlink()
    with cpu_engine(folder, load_format="dummy", **SMALL) as llm:
        assert len(generate(llm, [ids(5)])[0].outputs[0].token_ids) == 4


def test_scales_of_another_strategy_than_the_configs_are_refused(granite, tmp_path):
    folder = checkpoints.quantize(granite, tmp_path / "model", scheme="channel")
    checkpoints.edit_config(folder, quantization_config=checkpoints.quantization_config("tensor"))
    with pytest.raises(Refusal, match="1 resized"):
        EngineArgs(model=str(folder)).create_engine_config()
