"""Patches to how vLLM reads a model's files."""

import sys
from importlib import import_module
from importlib.util import find_spec

from vllm_spyre.adapter.shims import shim, vllm_source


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
