"""Patches to how vLLM reads a model's files, and applies what they say."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partialmethod
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from vllm_spyre.adapter.shims import around, shim, vllm_source


@shim(
    condition=lambda: ".image_processing_pixtral " in vllm_source("model_executor/models/pixtral.py"),
    at_start=False,
)
def preprocess_without_torchvision() -> None:
    """vLLM imports Pixtral's torchvision processor by name. transformers has a twin for Pillow.

    torchvision is not an option: it is tied to one torch, which on a card is the vendor's, and it bundles CUDA.
    """
    if find_spec("torchvision"):
        return
    pixtral = "transformers.models.pixtral"
    sys.modules[f"{pixtral}.image_processing_pixtral"] = import_module(f"{pixtral}.image_processing_pil_pixtral")
    processor = import_module(f"{pixtral}.processing_pixtral").PixtralProcessor
    for package in ("transformers", pixtral):
        vars(import_module(package))["PixtralProcessor"] = processor


@shim(condition=lambda: "config.position_embedding_type" in vllm_source("model_executor/models/config.py"))
def skip_jina_config() -> None:
    """vLLM checks each XLM-RoBERTa for Jina's variant through a field that transformers 5 no longer writes."""
    from vllm.model_executor.models.config import MODELS_CONFIG_MAP

    MODELS_CONFIG_MAP.pop("XLMRobertaModel", None)


@shim(condition=lambda: "self.model = get_model_path(" in vllm_source("engine/arg_utils.py"))
def leave_unknown_models_to_start_up() -> None:
    """With HF_HUB_OFFLINE, vLLM raises for any model that is not there yet, before we can wait for it or explain."""
    from vllm.engine import arg_utils

    @around(arg_utils, "get_model_path")
    def get_model_path(upstream: Callable, model: str, revision: str | None = None) -> str:
        with suppress(OSError, ValueError):
            return str(upstream(model, revision))
        return model


@shim(condition=lambda: "v.lower() for k, v in tokenizer.special_tokens_map" in vllm_source("tokenizers/hf.py"))
def hide_do_lower_case() -> None:
    """vLLM would lower the special tokens too, which gives ids that the model lacks: see LowerCaseTokenizer.

    It also fails on a max_seq_length of null, which sentence-transformers writes.
    """
    from vllm.config import model
    from vllm.tokenizers import hf

    upstream = model.get_sentence_transformer_tokenizer_config

    def length_alone(*args: Any) -> dict[str, int] | None:
        length = (upstream(*args) or {}).get("max_seq_length")
        return {"max_seq_length": length} if isinstance(length, int) else None

    model.get_sentence_transformer_tokenizer_config = hf.get_sentence_transformer_tokenizer_config = length_alone


@shim(
    condition=lambda: "default_prompt_name" not in vllm_source("entrypoints/pooling/embed/io_processor.py"),
    at_start=False,
)
@cache
def apply_prompts() -> None:
    """vLLM ignores a model's default prompt and include_prompt, and may send a named prompt through a chat template."""
    from vllm.entrypoints.pooling.base.io_processor import PoolingIOProcessor
    from vllm.entrypoints.pooling.embed.io_processor import EmbedIOProcessor

    from vllm_spyre.adapter.inputs import pooling_inputs

    PoolingIOProcessor.render = partialmethod(pooling_inputs.render, PoolingIOProcessor.render)
    EmbedIOProcessor.get_request_factory_online = partialmethod(
        pooling_inputs.name_prompts, EmbedIOProcessor.get_request_factory_online
    )


@shim(
    condition=lambda: "text=prompt_1, text_pair=prompt_2" in vllm_source("entrypoints/pooling/scoring/io_processor.py"),
    at_start=False,
)
@cache
def keep_empty_documents() -> None:
    """vLLM tokenizes one pair at a time, and transformers then takes an empty document for none: a [SEP] is lost."""
    from vllm.entrypoints.pooling.scoring.io_processor import CrossEncoderIOProcessor

    from vllm_spyre.adapter.inputs.pooling_inputs import PairTokenizer

    @around(CrossEncoderIOProcessor, "__init__")
    def initialize(upstream: Callable, self: Any, *args: Any, **kwargs: Any) -> None:
        upstream(self, *args, **kwargs)
        self.tokenizer = PairTokenizer(self.tokenizer)


@shim(
    condition=lambda: re.search(r"tokenizer,\s+messages,", vllm_source("renderers/mistral.py")) is not None,
    at_start=False,
)
@cache
def load_images_once() -> None:
    """vLLM gives mistral-common a chat as it came, which opens each image again, with none of vLLM's restrictions."""
    from vllm.renderers.mistral import MistralRenderer

    from vllm_spyre.adapter.inputs import mistral_chat

    MistralRenderer.render_messages = partialmethod(mistral_chat.render, MistralRenderer.render_messages)
    MistralRenderer.render_messages_async = partialmethod(
        mistral_chat.render_async, MistralRenderer.render_messages_async
    )


@shim(
    condition=lambda: "Try switching the model's pooling_task" in vllm_source("entrypoints/pooling/pooling/serving.py"),
    at_start=False,
)
@cache
def embed_tokens_on_request() -> None:
    """vLLM serves one pooling task, though one step gives an embedder's vector and its tokens' alike."""
    from vllm.entrypoints.pooling.embed.io_processor import TokenEmbedIOProcessor
    from vllm.entrypoints.pooling.pooling.serving import ServingPooling

    @around(ServingPooling, "_verify_pooling_task")
    def verify(upstream: Callable, self: Any, request: Any) -> str:
        if getattr(request, "task", None) != "token_embed" or self.pooling_task != "embed":
            return upstream(self, request)
        if "token_embed" not in self.io_processors:
            parts = {name: getattr(self, name) for name in ("vllm_config", "renderer", "chat_template_config")}
            self.io_processors["token_embed"] = TokenEmbedIOProcessor(**parts)
        return upstream(SimpleNamespace(**vars(self) | {"pooling_task": "token_embed"}), request)
