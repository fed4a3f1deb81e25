"""A folder gives the vectors and scores of sentence-transformers, with no flags."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from vllm import PoolingParams
from vllm.config import PoolerConfig
from vllm.entrypoints.pooling.embed.protocol import CohereEmbedRequest

from tests.support import checkpoints, folders
from tests.support.engines import card_engine, cpu_engine
from tests.support.folders import HIDDEN, MARCO, MEAN, NORMALIZE, add_modules, dense, encoder
from vllm_spyre.core.models.chain import MODE_FLAGS

TEXTS = ["Hi", "", " Paris is in France. ", "A Title [SEP] and a [PAD] inside", "Cats sleep a lot. " * 3]
ALL_MODES = dict.fromkeys(reversed(MODE_FLAGS.values()), True)
PROMPTS = {"prompts": {"query": "Query: ", "document": "Passage: "}, "default_prompt_name": "query"}
QWEN3 = {"num_key_value_heads": 1, "head_dim": 128, "num_hidden_layers": 2}


def older_layout(folder):
    """Every mode's flag, a prompt that is not pooled, and lower case."""
    pooling = ("Pooling", ALL_MODES | {"include_prompt": False})
    return add_modules(
        encoder(folder), pooling, transformer={"max_seq_length": None, "do_lower_case": True}, model=PROMPTS
    )


def current_layout(folder):
    """Every module, as the library itself saves it."""
    torch.manual_seed(0)
    norm = modules.LayerNorm(24)
    torch.nn.init.normal_(norm.norm.bias)
    chain = [
        modules.Transformer(str(encoder(folder / "plain", "RobertaModel")), max_seq_length=100),
        modules.Pooling(HIDDEN, ("max", "cls")),
        modules.Dense(2 * HIDDEN, 24, use_residual=True),
        modules.Normalize(),
        modules.Dropout(),
        modules.Dense(24, 24, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        norm,
        modules.Normalize(),
    ]
    SentenceTransformer(modules=chain, truncate_dim=10, **PROMPTS).save(str(folder), create_model_card=False)
    return folder


def no_modules(folder):
    """Also with the names and buffers of an old checkpoint, and a config that asks for other outputs."""

    def age(weights):
        weights["bert.embeddings.LayerNorm.gamma"] = weights.pop("bert.embeddings.LayerNorm.weight")
        weights["bert.embeddings.position_ids"] = torch.arange(512)[None]

    encoder(folder, "BertForMaskedLM")
    checkpoints.edit_config(folder, output_attentions=True, output_hidden_states=True)
    checkpoints.edit_weights(folder, age)
    return folder


def pooled_classifier(folder):
    return add_modules(encoder(folder, "BertForSequenceClassification"), ("Pooling", {"pooling_mode": "max"}), dense())


def causal_bert(folder):
    return add_modules(encoder(folder, is_decoder=True), MEAN, NORMALIZE)


def bidirectional_qwen3(folder):
    return add_modules(encoder(folder, "Qwen3Model", is_causal=False, **QWEN3), MEAN, NORMALIZE)


def embed(llm, texts=TEXTS, **params):
    results = llm.embed(texts, pooling_params=PoolingParams(**params), use_tqdm=False)
    return np.array([result.outputs.embedding for result in results])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def reference(folder, **options):
    return SentenceTransformer(str(folder), device="cpu").encode(TEXTS, **options)


@pytest.mark.parametrize(
    "build", [older_layout, current_layout, no_modules, pooled_classifier, causal_bert, bidirectional_qwen3]
)
def test_vectors(build, tmp_path):
    folder = build(tmp_path)
    with cpu_engine(folder) as llm:
        assert embed(llm) == pytest.approx(reference(folder), abs=1e-4)


@pytest.mark.parametrize("build", [causal_bert, bidirectional_qwen3])
def test_the_direction_of_attention_on_the_card(build, tmp_path, card_log):
    folder = build(tmp_path / "model")
    shape = {"VLLM_SPYRE_WARMUP_PROMPT_LENS": "64", "VLLM_SPYRE_WARMUP_BATCH_SIZES": "4"}
    with card_engine(folder, card_log, env=shape) as llm:
        assert embed(llm) == pytest.approx(reference(folder), abs=5e-3)


def test_a_request_sets_dimensions_and_normalization(tmp_path):
    folder = add_modules(encoder(tmp_path, is_matryoshka=True), ("Pooling", ALL_MODES), model={"truncate_dim": 8})
    whole = reference(folder, truncate_dim=6 * HIDDEN)
    with cpu_engine(folder) as llm:
        assert embed(llm) == pytest.approx(whole[:, :8], abs=1e-4)
        assert embed(llm, dimensions=100, use_activation=True) == pytest.approx(unit(whole[:, :100]), abs=1e-4)


def test_a_long_text_is_refused_unless_it_is_to_be_truncated(tmp_path):
    folder = add_modules(encoder(tmp_path), MEAN, transformer={"max_seq_length": 32})
    with cpu_engine(folder, hf_overrides=lambda config: config) as llm:
        with pytest.raises(Exception, match="32 tokens"):
            embed(llm)
        results = llm.embed(TEXTS, tokenization_kwargs={"truncate_prompt_tokens": -1}, use_tqdm=False)
    assert np.array([result.outputs.embedding for result in results]) == pytest.approx(reference(folder), abs=1e-4)


def test_the_users_pooler_config_wins(tmp_path):
    folder = add_modules(encoder(tmp_path), ("Pooling", {"pooling_mode": "lasttoken"}))
    last = reference(folder)
    add_modules(folder, MEAN, NORMALIZE)
    folders.remove(folder, "1_Pooling")
    with cpu_engine(folder, pooler_config=PoolerConfig(pooling_type="LAST", use_activation=False)) as llm:
        assert embed(llm) == pytest.approx(last, abs=1e-4)


def test_input_type_replaces_the_default_prompt_and_token_ids_get_none(tmp_path):
    folder = older_layout(tmp_path)
    request = CohereEmbedRequest(model="model", texts=TEXTS, input_type="document")
    context = SimpleNamespace(
        request=request,
        pooling_params=PoolingParams(task="embed"),
        lora_request=None,
        priorities=None,
        prompt_extras={},
    )
    with cpu_engine(folder) as llm:
        processor = llm.pooling_io_processors["embed"]
        inputs = [processor.render(params) for params in processor.get_request_factory_online(context)]
        results = llm.embed(
            [{"prompt_token_ids": entry["prompts"]["prompt_token_ids"]} for entry in inputs],
            pooling_params=[entry["params"] for entry in inputs],
            use_tqdm=False,
        )
    vectors = np.array([result.outputs.embedding for result in results])
    assert vectors == pytest.approx(reference(folder, prompt_name="document"), abs=1e-4)


@pytest.mark.parametrize(
    ("transformer", "max_length", "expected"),
    [({"max_seq_length": 128}, 64, 128), (None, 64, 64), ({"tokenizer_args": {"model_max_length": 48}}, 64, 48)],
)
def test_the_default_context_is_the_librarys(transformer, max_length, expected, tmp_path):
    folder = add_modules(encoder(tmp_path, max_length=max_length), MEAN, transformer=transformer)
    assert folders.configure(folder).model_config.max_model_len == expected
    assert SentenceTransformer(str(folder)).max_seq_length == expected


def test_an_empty_query_or_document_is_scored_as_half_of_a_pair():
    pairs = [("Where is Paris?", ""), ("", "Paris is in France."), ("", ""), ("Where is Paris?", " ")]
    with cpu_engine(MARCO) as llm:
        results = llm.score(*map(list, zip(*pairs)), use_tqdm=False)
    expected = CrossEncoder(MARCO, device="cpu").predict(pairs)
    assert [result.outputs.score for result in results] == pytest.approx(expected, abs=1e-4)


def test_a_saved_cross_encoder_keeps_its_activation(tmp_path):
    plain = encoder(tmp_path / "plain", "BertForSequenceClassification", num_labels=1, problem_type="regression")
    model = CrossEncoder(str(plain), activation_fn=torch.nn.Tanh(), device="cpu")
    model.save(str(tmp_path / "saved"), create_model_card=False)
    with cpu_engine(tmp_path / "saved") as llm:
        scores = [result.outputs.score for result in llm.score("Where?", TEXTS, use_tqdm=False)]
    assert scores == pytest.approx(model.predict([("Where?", text) for text in TEXTS]), abs=1e-4)
