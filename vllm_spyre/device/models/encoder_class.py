"""Which of transformers' models are text encoders, and the class that builds each."""

import copy
import inspect
from typing import Any

import torch
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoModelForTextEncoding,
    AutoModelForTokenClassification,
    PreTrainedConfig,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import encoders

T5 = {"t5": "T5", "mt5": "MT5", "umt5": "UMT5"}  # sentence-transformers embeds with their encoder halves
CLASSIFIERS = {"classify": AutoModelForSequenceClassification, "token_classify": AutoModelForTokenClassification}


def prefix(model_type: str) -> str | None:
    """How the names of an encoder's classes begin. An encoder is what transformers can train to fill masks."""
    masked = MODEL_FOR_MASKED_LM_MAPPING_NAMES.get(model_type, "")
    # BART fills masks with its decoder, in a class named ForConditionalGeneration.
    return masked.removesuffix("ForMaskedLM") if masked.endswith("ForMaskedLM") else T5.get(model_type)


def task(config: PreTrainedConfig) -> str:
    return encoders.tasks(config.architectures[0])[0]


def auto_class(config: PreTrainedConfig) -> Any:
    return CLASSIFIERS.get(task(config), AutoModelForTextEncoding if config.model_type in T5 else AutoModel)


def without_weights(config: PreTrainedConfig) -> Any:
    try:
        with torch.device("meta"):
            return auto_class(config).from_config(copy.deepcopy(config))
    except (KeyError, ValueError, AssertionError, ImportError) as error:
        cause = " ".join(repr(error).split())[:300]
        raise Refusal(f"transformers cannot build the model in config.json: {cause}.") from None


def takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters


def reserved_positions(model: Any) -> int:
    """Many encoders count positions from after their pad id, as RoBERTa does."""
    tables = (part for name, part in model.named_modules() if name.endswith("embeddings.position_embeddings"))
    pad_id = getattr(next(tables, None), "padding_idx", None)
    return 0 if pad_id is None else pad_id + 1
