"""What a pooling model's files decide: its architecture, its chain of modules, and vLLM's arguments for them."""

import copy
from pathlib import Path
from typing import Any

from vllm.config import ModelConfig, PoolerConfig
from vllm.engine.arg_utils import EngineArgs

from vllm_spyre.adapter.models import registry
from vllm_spyre.adapter.shims.models import apply_prompts, keep_empty_documents
from vllm_spyre.adapter.startup.config import with_chain
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import chain, families
from vllm_spyre.core.models.chain import Chain

MODES = {"CLS": "cls", "MEAN": "mean", "LAST": "lasttoken"}  # vLLM's names -> sentence-transformers'


def without_head(args: EngineArgs, folder: Path, raw: families.Config) -> dict[str, Any]:
    """Overrides of config.json. An encoder whose states are pooled is an embedder, whatever head it was saved with."""
    family = families.ENCODERS.get(str(raw.get("model_type")))
    if family is None or not (chain.has_pooling(folder) or args.convert == "embed"):
        return {}
    stored = raw.get("architectures") or [family]
    return {"architectures": [f"{family}Model"]} if str(stored[0]).startswith(family) else {}


def read(args: EngineArgs, folder: Path, name: str, text: families.Config, quantized: str | None) -> Chain:
    """Refuses what we cannot compute."""
    if text["model_type"] not in (*families.ENCODERS, "qwen3") or quantized:
        described = f"{name} in {quantized}" if quantized else name
        raise Refusal(f"{described} cannot be used for pooling. {families.SUPPORTED}")
    if text["model_type"] in families.ENCODERS:
        _check_encoder(text)
    else:
        families.decoder(text)
    if args.trust_remote_code and any(kind.startswith("AutoModel") for kind in text.get("auto_map", ())):
        raise Refusal("config.json names the model's own code in auto_map, which is never run here.")

    if name in families.CLASSIFIERS:
        score_activation(text)
        return chain.read_classifier(folder)
    return chain.read_embedder(folder, text, MODES.get(_pooler_config(args).seq_pooling_type))


def prepare_inputs(args: EngineArgs, folder: Path, modules: Chain, config: ModelConfig, tokenizer: Any) -> None:
    """Have texts reach the model as they would in sentence-transformers."""
    is_plain_embedder = bool(modules.modes) and not chain.modules(folder)
    if is_plain_embedder and getattr(tokenizer, "chat_template", None) and not _pooler_config(args).seq_pooling_type:
        raise Refusal(
            f"{folder} has a chat template and no {chain.MODULES}, so sentence-transformers would embed each text as a "
            f"chat. To embed texts as they are, {chain.CHOOSE_MODE}."
        )
    cut_at = modules.max_seq_length or getattr(tokenizer, "model_max_length", config.max_model_len)
    config.max_model_len = min(config.max_model_len, int(cut_at))  # the default, which --max-model-len replaces
    apply_prompts()
    keep_empty_documents()


def score_activation(config: families.Config) -> str | None:
    """The class of torch.nn that a cross-encoder names for its scores. vLLM has merged the places that may name it."""
    older = config.get("sbert_ce_default_activation_function")
    name = (config.get("sentence_transformers") or {}).get("activation_fn", older)
    return None if name is None else chain.activation(name, "The model's config")


def engine_args(args: EngineArgs, modules: Chain) -> dict[str, Any]:
    decided: dict[str, Any] = {"additional_config": with_chain(args.additional_config, modules)}
    pooler = decided["pooler_config"] = _pooler_config(args)
    if modules.modes and pooler.use_activation is None:
        pooler.use_activation = modules.normalize
    if modules.lower_case:
        decided["tokenizer_mode"] = registry.LOWER_CASE
    return decided


def _pooler_config(args: EngineArgs) -> PoolerConfig:
    """A copy of the user's, since vLLM fills in the one that it is given."""
    given = args.pooler_config or {}
    return PoolerConfig(**given) if isinstance(given, dict) else copy.copy(given)


def _check_encoder(text: families.Config) -> None:
    if text.get("position_embedding_type", "absolute") != "absolute":
        raise Refusal(f"Position embeddings of type {text['position_embedding_type']} are not supported.")
    if text.get("is_causal") and not text.get("is_decoder"):
        raise Refusal("config.json has is_causal without is_decoder, which transformers applies to some batches only.")
