"""Choose a model's tokenizer, and load it while a fault can still be one line."""

from typing import Any

from tokenizers import normalizers
from vllm.config import ModelConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.tokenizers.hf import CachedHfTokenizer
from vllm.utils.mistral import is_mistral_tokenizer

from vllm_spyre.adapter.models.source import Source, first_line
from vllm_spyre.adapter.shims.models import load_images_once
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint

TOKENIZER_FILES = (
    "tokenizer.json",
    "tekken.json",
    "tokenizer.model",
    "sentencepiece.bpe.model",
    "vocab.json",
    "vocab.txt",
)


class LowerCaseTokenizer(CachedHfTokenizer):
    """sentence-transformers' do_lower_case. It acts inside the tokenizer, so a [SEP] in a text stays special."""

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        tokenizer = super().from_pretrained(*args, **kwargs)
        backend = tokenizer.backend_tokenizer
        own = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        return tokenizer


def engine_args(args: EngineArgs, source: Source) -> dict[str, Any]:
    """vLLM takes Mistral's tokenizer only beside consolidated.safetensors, a second copy that people leave out."""
    only_tekken = "tekken.json" in source.names and "tokenizer.json" not in source.names
    is_default = args.tokenizer_mode == "auto" and args.tokenizer in (None, args.model)
    return {"tokenizer_mode": "mistral"} if only_tekken and is_default else {}


def load(config: ModelConfig, source: Source) -> Any:
    """vLLM caches it, so the server does not load it again. None with --skip-tokenizer-init."""
    fix = "Put the model's tokenizer files there, or name another folder with --tokenizer."
    try:
        tokenizer = cached_tokenizer_from_config(config)
    except Exception as error:  # each tokenizer library raises its own kinds
        cause = first_line(error)
        if config.tokenizer == config.model:
            present = [name for name in TOKENIZER_FILES if name in source.names]
            for name in present:
                checkpoint.refuse_pointer(source.folder / name)
            cause = f"{present[0]}: {cause}" if present else "tokenizer.json is missing"
        raise Refusal(f"The tokenizer of {config.tokenizer} cannot be loaded ({cause}). {fix}") from None
    # With no vocabulary file, transformers builds a tokenizer that has the special tokens alone.
    if tokenizer is not None and tokenizer.vocab_size <= len(tokenizer.all_special_ids) + 1:
        raise Refusal(f"The tokenizer of {config.tokenizer} has no vocabulary: tokenizer.json is missing. {fix}")
    if is_mistral_tokenizer(tokenizer):
        load_images_once()
    return tokenizer


def check_image_processor(config: ModelConfig) -> None:
    try:
        if config.supports_multimodal_inputs:
            MULTIMODAL_REGISTRY.create_processor(config).info.get_hf_processor()
    except Exception as error:  # as above
        raise Refusal(
            f"The image processor of {config.model} cannot be loaded ({first_line(error)}). "
            "Add the model's processor files, or serve text alone with --language-model-only."
        ) from None
