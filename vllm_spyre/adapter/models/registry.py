"""Tell vLLM what each architecture can do.

It would otherwise import its own implementation, which never runs here, in a subprocess that doubles start-up.
"""

from importlib import import_module
from typing import Any

from torch import nn
from vllm import ModelRegistry
from vllm.renderers.registry import RENDERER_REGISTRY
from vllm.tokenizers import TokenizerRegistry

from vllm_spyre.core.models import encoders, families

VISION_MODULE = "vllm_spyre.adapter.models.vision_models"
LOWER_CASE = "spyre_lower_case"  # a tokenizer mode


class _Description(nn.Module):
    """vLLM reads the methods' signatures and the attributes, and calls nothing."""

    def __init__(self, vllm_config: Any, prefix: str = "") -> None:
        raise TypeError("This class only describes a model to vLLM.")

    def embed_input_ids(self, input_ids: Any) -> None: ...

    def forward(self, input_ids: Any, positions: Any) -> None: ...


class Generator(_Description):
    def compute_logits(self, hidden_states: Any) -> None: ...


class CausalEmbedder(_Description):
    is_pooling_model = True


class Embedder(CausalEmbedder):
    attn_type = "encoder_only"
    default_seq_pooling_type = "CLS"


class Classifier(Embedder):
    score_type = "cross-encoder"


def register() -> None:
    kinds: dict[str, type] = dict.fromkeys(families.GENERATORS, Generator)
    kinds |= {name: Classifier if "classify" in tasks else Embedder for name, tasks in encoders.ARCHITECTURES.items()}
    kinds[families.DECODER_EMBEDDER] = CausalEmbedder
    for architecture, kind in kinds.items():
        ModelRegistry.register_model(architecture, kind)
    for architecture in families.VISION:
        ModelRegistry.register_model(architecture, f"{VISION_MODULE}:{architecture}")
    TokenizerRegistry.register(LOWER_CASE, "vllm_spyre.adapter.models.tokenizer", "LowerCaseTokenizer")
    RENDERER_REGISTRY.register(LOWER_CASE, *RENDERER_REGISTRY.renderers["hf"])


def load(architecture: str) -> None:
    """Import a vision class here, where the engine inherits it, and not in that subprocess."""
    if architecture in families.VISION:
        ModelRegistry.register_model(architecture, getattr(import_module(VISION_MODULE), architecture))
