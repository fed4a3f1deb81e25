"""Text encoders: the families that we know, and the tasks of each architecture."""

from collections.abc import Mapping
from typing import Any

# These run packed on the CPU, and on a card. The values are the prefixes of their classes in transformers.
FAMILIES = {
    "bert": "Bert",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "distilbert": "DistilBert",
    "modernbert": "ModernBert",
}
BERTS = ("bert", "roberta", "xlm-roberta")  # which share their layers and their config
NEVER_COMPILED = ("distilbert", "modernbert")  # by anyone, as far as IBM has published
OTHER = "Encoder"  # the prefix under which vLLM is given any other encoder

EMBEDDING = ("embed", "token_embed")
HEADS = {  # how a class's name ends -> vLLM's tasks, with the default first
    "Model": EMBEDDING,
    "ForMaskedLM": EMBEDDING,
    "ForSequenceClassification": ("classify",),
    "ForTokenClassification": ("token_classify",),
}
ARCHITECTURES = {prefix + head: tasks for prefix in (*FAMILIES.values(), OTHER) for head, tasks in HEADS.items()}


def is_encoder(config: Mapping[str, Any]) -> bool:
    return (config.get("architectures") or [None])[0] in ARCHITECTURES


def is_other(config: Mapping[str, Any]) -> bool:
    return is_encoder(config) and config["model_type"] not in FAMILIES


def tasks(architecture: str) -> tuple[str, ...]:
    """Of a pooling model. A decoder can only embed."""
    return ARCHITECTURES.get(architecture, EMBEDDING)


def first_position(config: Mapping[str, Any]) -> int:
    """Of a family that we know. RoBERTa counts positions from after its pad id."""
    return config["pad_token_id"] + 1 if config["model_type"] in ("roberta", "xlm-roberta") else 0
