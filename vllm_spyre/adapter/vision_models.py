"""vLLM's own classes for vision models, which bring its image preprocessing. They are slow to import."""

from vllm_spyre.adapter.shims.models import preprocess_without_torchvision

preprocess_without_torchvision()

from vllm.model_executor.models.llava_next import LlavaNextForConditionalGeneration  # noqa: E402
from vllm.model_executor.models.mistral3 import Mistral3ForConditionalGeneration  # noqa: E402

__all__ = ["LlavaNextForConditionalGeneration", "Mistral3ForConditionalGeneration"]
