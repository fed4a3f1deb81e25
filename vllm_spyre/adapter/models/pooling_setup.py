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
from vllm_spyre.core.models import chain, encoders, families
from vllm_spyre.core.models.chain import Chain
from vllm_spyre.device.models import encoder_class

MODES = {"CLS": "cls", "MEAN": "mean", "LAST": "lasttoken"}  # vLLM's names -> sentence-transformers'


def name_encoder(args: EngineArgs, folder: Path, raw: families.Config) -> dict[str, Any]:
    """Overrides of config.json. An encoder whose states are pooled is an embedder, whatever head it was saved with."""
    kind = str(raw.get("model_type"))
    prefix = encoder_class.prefix(kind)
    if prefix is None:
        return {}
    pooled = chain.has_pooling(folder) or args.convert == "embed"
    names = raw.get("architectures")
    stored = str(names[0]) if isinstance(names, list) and names else prefix * pooled
    if not stored.startswith(prefix):
        return {}
    head = stored.removeprefix(prefix)
    if pooled or head in ("ForPreTraining", "EncoderModel"):
        head = "Model"
    elif head not in encoders.HEADS or kind in encoder_class.T5:
        raise Refusal(
            f"The head of {stored} is not supported: run it with transformers. "
            "To embed with its encoder alone, add --convert embed."
        )
    halved = {"is_encoder_decoder": False} if kind in encoder_class.T5 else {}
    return {"architectures": [encoders.FAMILIES.get(kind, encoders.OTHER) + head]} | halved


def read(args: EngineArgs, folder: Path, name: str, text: families.Config, quantized: str | None) -> Chain:
    """Refuses what we cannot compute."""
    is_encoder = encoders.is_encoder(text) and encoder_class.prefix(text["model_type"])
    is_qwen3 = text["model_type"] == "qwen3" and not encoders.is_encoder(text)
    if not (is_encoder or is_qwen3) or quantized:
        described = f"{name} in {quantized}" if quantized else name
        raise Refusal(f"{described} cannot be used for pooling. {families.SUPPORTED}")
    if is_encoder:
        _check_encoder(text)
    else:
        families.decoder(text)
    tasks = encoders.tasks(name)
    _check_pooler(_pooler_config(args), tasks, text)
    if args.trust_remote_code and any(kind.startswith("AutoModel") for kind in text.get("auto_map", ())):
        raise Refusal("config.json names the model's own code in auto_map, which is never run here.")

    if tasks != encoders.EMBEDDING:
        score_activation(text)
        return chain.read_classifier(folder)
    return chain.read_embedder(folder, text, MODES.get(_pooler_config(args).seq_pooling_type))


def fit_other(text: families.Config, config: ModelConfig, tokenizer: Any) -> families.Config:
    """The sizes of an encoder that we do not know, as its class in transformers shows them."""
    model, kind = encoder_class.without_weights(config.hf_config), text["model_type"]
    if model.main_input_name != "input_ids":
        raise Refusal(f"This {kind} model takes {model.main_input_name}, and not text. {families.SUPPORTED}")
    given_types = "token_type_ids" in getattr(tokenizer, "model_input_names", ())
    if given_types and encoder_class.takes(model, "token_type_ids") and "type_vocab_size" not in text:
        raise Refusal(f"This {kind} model gives token types a meaning of its own, which we cannot compute.")
    positions = text.get("max_position_embeddings", config.max_model_len)
    return {**text, "max_position_embeddings": positions - encoder_class.reserved_positions(model)}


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


def engine_args(args: EngineArgs, modules: Chain, text: families.Config) -> dict[str, Any]:
    decided: dict[str, Any] = {"additional_config": with_chain(args.additional_config, modules)}
    pooler = decided["pooler_config"] = _pooler_config(args)
    if modules.modes and pooler.use_activation is None:
        pooler.use_activation = modules.normalize
    if not modules.modes and text["model_type"] == "modernbert" and text.get("classifier_pooling") == "mean":
        pooler.seq_pooling_type = pooler.seq_pooling_type or "MEAN"
    if modules.lower_case:
        decided["tokenizer_mode"] = registry.LOWER_CASE
    return decided


def _pooler_config(args: EngineArgs) -> PoolerConfig:
    """A copy of the user's, since vLLM fills in the one that it is given."""
    given = args.pooler_config or {}
    return PoolerConfig(**given) if isinstance(given, dict) else copy.copy(given)


def _check_pooler(pooler: PoolerConfig, tasks: tuple[str, ...], text: families.Config) -> None:
    if pooler.task not in (None, *tasks):
        raise Refusal(f"--pooler-config.task {pooler.task} does not fit this model, which serves {' or '.join(tasks)}.")
    if "classify" in tasks and encoders.is_other(text) and pooler.seq_pooling_type not in (None, "CLS"):
        raise Refusal(f"A {text['model_type']} classifier pools in its own way. Leave pooling_type out.")


def _check_encoder(text: families.Config) -> None:
    kind = text["model_type"]
    # ModernBERT has no such field, but published configs carry one over from their trainers.
    if kind in encoders.BERTS and text.get("position_embedding_type", "absolute") != "absolute":
        raise Refusal(f"Position embeddings of type {text['position_embedding_type']} are not supported.")
    if text.get("is_causal") and not text.get("is_decoder"):
        raise Refusal("config.json has is_causal without is_decoder, which transformers applies to some batches only.")
    if kind == "modernbert":
        ropes = {rope["rope_type"] for rope in text["rope_parameters"].values() if isinstance(rope, dict)}
        if varying := ropes - set(families.ROPE_TYPES):
            raise Refusal(f"RoPE of type {min(varying)} is not supported: it changes with a batch's longest text.")
    if text.get("attention_type") == "block_sparse":
        raise Refusal(
            "transformers drops block_sparse attention for good at the first short text, which would change later "
            """answers. Add --hf-overrides '{"attention_type": "original_full"}'."""
        )
