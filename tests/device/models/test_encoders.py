"""Encoders that we did not build for give the answers of their own libraries, or are refused."""

import pytest
import torch
import transformers as hf
from sentence_transformers import SentenceTransformer
from vllm.config import PoolerConfig

from tests.support import checkpoints, folders
from tests.support.engines import cpu_engine, reference_model
from tests.support.folders import MEAN, add_modules, encoder
from vllm_spyre.core.errors import Refusal
from vllm_spyre.device.models.encoder import Text

# One token for each letter. Two are as long as each other, and one is longer than a tile of queries.
TEXTS = ["Hi", "Ho", "Paris is in France.", "Cats sleep a lot. " * 20]
MODERN = checkpoints.MODERN_IDS | {"num_hidden_layers": 2, "local_attention": 16, "pad_token_id": 1}
T5 = {"d_ff": 64, "d_kv": 16}
RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_biased_input": False}


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("ModernBertForMaskedLM", MODERN),
        ("DistilBertForMaskedLM", {}),
        ("AlbertForMaskedLM", {}),
        ("ElectraForPreTraining", {}),
        ("DebertaV2Model", RELATIVE),
        ("LongformerModel", {"attention_window": 8, "max_position_embeddings": 600}),
        ("ConvBertModel", {}),
        ("NomicBertModel", {}),
        ("T5EncoderModel", T5),
    ],
)
def test_each_text_gets_the_vector_that_it_has_alone(architecture, changes, tmp_path):
    folder = add_modules(encoder(tmp_path, architecture, **changes), MEAN)
    with cpu_engine(folder) as llm:
        found = [result.outputs.embedding for result in llm.embed(TEXTS, use_tqdm=False)]
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, batch_size=1, convert_to_tensor=True)
    torch.testing.assert_close(torch.tensor(found), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("ModernBertForSequenceClassification", MODERN | {"classifier_pooling": "mean"}),
        ("ElectraForSequenceClassification", {}),  # it reads token types
    ],
)
def test_a_pair_is_scored_by_the_models_own_head(architecture, changes, tmp_path):
    folder = encoder(tmp_path, architecture, num_labels=1, **changes)
    with cpu_engine(folder) as llm:
        found = [result.outputs.score for result in llm.score("Where?", TEXTS, use_tqdm=False)]
    model, tokenizer = reference_model(folder, getattr(hf, architecture)), hf.AutoTokenizer.from_pretrained(folder)
    logits = [model(**tokenizer("Where?", text, return_tensors="pt")).logits for text in TEXTS]
    assert found == pytest.approx([float(logit.sigmoid()) for logit in logits], abs=1e-4)


def test_each_token_gets_its_state(tmp_path):
    folder = add_modules(encoder(tmp_path), ("Pooling", {"pooling_mode": "cls"}))
    with cpu_engine(folder, pooler_config=PoolerConfig(task="token_embed")) as llm:
        found = [result.outputs.data for result in llm.encode(TEXTS, pooling_task="token_embed", use_tqdm=False)]
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, output_value="token_embeddings")
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_the_context_leaves_out_reserved_positions(tmp_path):
    folder = encoder(tmp_path, "MPNetModel", max_position_embeddings=66)
    with cpu_engine(folder) as llm:
        assert llm.model_config.max_model_len == 64
        assert llm.embed({"prompt_token_ids": [5] * 64}, use_tqdm=False)[0].outputs.embedding


def test_a_text_that_the_model_fails_on_harms_no_other(tmp_path, monkeypatch):
    forward = hf.MPNetModel.forward

    def fussy(self, input_ids, **more):
        assert input_ids.shape[1] != 3
        return forward(self, input_ids, **more)

    monkeypatch.setattr(hf.MPNetModel, "forward", fussy)
    with cpu_engine(encoder(tmp_path, "MPNetModel")) as llm:
        states, _ = llm.collective_rpc(lambda worker: worker.runner.encoder.run([Text([5] * 3), Text([5] * 4)]))[0]
    assert states.isfinite().all(1).tolist() == [False] * 3 + [True] * 4


@pytest.mark.parametrize(
    ("architecture", "options", "named"),
    [
        ("BertForQuestionAnswering", {}, "add --convert embed"),
        ("BigBirdModel", {}, "original_full"),
        ("XLMModel", {}, "XLMModel is not supported"),
        ("BertForTokenClassification", {"pooler_config": PoolerConfig(task="embed")}, "serves token_classify"),
        ("ElectraForSequenceClassification", {"pooler_config": PoolerConfig(pooling_type="MEAN")}, "its own way"),
    ],
)
def test_what_we_cannot_compute_is_refused(architecture, options, named, tmp_path):
    with pytest.raises(Refusal, match=named):
        folders.configure(encoder(tmp_path, architecture), **options)
