"""Merge a LoRA adapter into its base model, with peft."""

import warnings
from pathlib import Path
from typing import Any

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import checkpoint

from . import folders

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def merge(adapter: Path, base_name: str, out: Path) -> None:
    settings = _read_adapter(adapter)
    base_name = base_name or settings.get("base_model_name_or_path")
    if not base_name:
        raise Refusal(f"{adapter / CONFIG} names no base model. Set BASE=.")
    try:
        base = folders.find_model(base_name)
    except Refusal as refusal:
        raise Refusal(f"The base model is not usable: {refusal} BASE= names another.") from None

    import torch
    import transformers

    names = checkpoint.read_json(base / "config.json").get("architectures") or [""]
    if not hasattr(transformers, names[0]):
        raise Refusal(f"transformers has no architecture {names[0]!r}, which {base / 'config.json'} names.")
    model = getattr(transformers, names[0]).from_pretrained(base, dtype="auto", use_safetensors=True)
    if (adapter / "tokenizer_config.json").exists():  # training may have added tokens, or a chat template
        tokenizer = transformers.AutoTokenizer.from_pretrained(adapter)
        tokenizer.save_pretrained(out)
        if len(tokenizer) > model.get_input_embeddings().num_embeddings:
            model.resize_token_embeddings(len(tokenizer), mean_resizing=False)

    # An adapter on one of a tied pair must not change the other.
    head = model.get_output_embeddings()
    was_tied = head is not None and head.weight is model.get_input_embeddings().weight
    if was_tied:
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
    model = _merged(model, adapter)
    if was_tied:
        head, embedding = model.get_output_embeddings(), model.get_input_embeddings()
        still_tied = torch.equal(head.weight, embedding.weight)
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = still_tied
        if still_tied:
            head.weight = embedding.weight
    model.save_pretrained(out)
    folders.copy_the_rest(base, out)


def _read_adapter(adapter: Path) -> dict[str, Any]:
    if not (adapter / CONFIG).exists():
        raise Refusal(f"{adapter} has no {CONFIG}. Give the folder that peft saved.")
    settings = checkpoint.read_json(adapter / CONFIG)
    if settings.get("peft_type") != "LORA":
        raise Refusal(f"{adapter} is of type {settings.get('peft_type')}, and only LoRA can be merged.")
    if settings.get("alora_invocation_tokens"):
        raise Refusal(f"{adapter} is an activated LoRA, which applies to part of a prompt and cannot be merged.")
    if not (adapter / WEIGHTS).exists():
        raise Refusal(f"{adapter} has no {WEIGHTS}. A pickle can run code, and is never loaded.")
    checkpoint.refuse_pointer(adapter / WEIGHTS)
    return settings


def _merged(model: Any, adapter: Path) -> Any:
    """peft only warns of a weight that has no place, and would then write the base unchanged."""
    # The caller ties the embeddings again, and a 16-bit base needs no torchao.
    warnings.filterwarnings("ignore", "Input and output embeddings are no longer tied")
    warnings.filterwarnings("ignore", "Found an incompatible version of torchao")
    from peft import PeftConfig, PeftModel
    from safetensors import SafetensorError

    try:
        adapted = PeftModel(model, PeftConfig.from_pretrained(str(adapter)))
        report = adapted.load_adapter(str(adapter), "default")
        if misfits := [*report.missing_keys, *report.unexpected_keys]:
            raise ValueError(f"{len(misfits)} weights are missing or left over, such as {misfits[0]}")
        return adapted.merge_and_unload(safe_merge=True)
    except (ValueError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise Refusal(f"{adapter} cannot be merged into this base model: {cause}") from None
