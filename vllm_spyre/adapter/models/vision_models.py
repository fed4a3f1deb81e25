"""vLLM's own classes for vision models, which bring its image preprocessing. They are slow to import."""

from typing import Any

from vllm_spyre.adapter.shims.models import preprocess_without_torchvision

preprocess_without_torchvision()

from vllm.model_executor.models import mistral3, pixtral  # noqa: E402
from vllm.model_executor.models.llava_next import LlavaNextForConditionalGeneration  # noqa: E402
from vllm.multimodal import MULTIMODAL_REGISTRY  # noqa: E402
from vllm.multimodal.inputs import MultiModalFieldConfig  # noqa: E402
from vllm.tokenizers.mistral import MistralTokenizer  # noqa: E402

__all__ = ["LlavaNextForConditionalGeneration", "Mistral3ForConditionalGeneration"]


class _TekkenInfo(pixtral.PixtralProcessingInfo):
    def get_image_processor(self) -> Any:
        processor = super().get_image_processor()
        if processor.mm_encoder is None:
            raise ValueError("Mistral's tokenizer file has no settings for images")
        return processor


class _TekkenProcessor(pixtral.PixtralMultiModalProcessor):
    """mistral-common's preprocessing, with the pixels under transformers' name for them."""

    def _postprocess_hf_mm_data(self, mm_data: Any, hf_processor_mm_kwargs: Any, processed_data: Any) -> Any:
        if "images" in processed_data:
            processed_data["pixel_values"] = processed_data.pop("images")
        return processed_data

    def _get_mm_fields_config(self, hf_inputs: Any, hf_processor_mm_kwargs: Any) -> dict[str, Any]:
        return {"pixel_values": MultiModalFieldConfig.batched("image")}


def _info(context: Any) -> Any:
    is_tekken = isinstance(context.tokenizer, MistralTokenizer)
    return (_TekkenInfo if is_tekken else mistral3.Mistral3ProcessingInfo)(context)


def _dummy_inputs(info: Any) -> Any:
    is_tekken = isinstance(info, _TekkenInfo)
    return (pixtral.PixtralDummyInputsBuilder if is_tekken else mistral3.Mistral3DummyInputsBuilder)(info)


def _processor(info: Any, dummy_inputs: Any) -> Any:
    is_tekken = isinstance(info, _TekkenInfo)
    return (_TekkenProcessor if is_tekken else mistral3.Mistral3MultiModalProcessor)(info, dummy_inputs)


@MULTIMODAL_REGISTRY.register_processor(_processor, info=_info, dummy_inputs=_dummy_inputs)
class Mistral3ForConditionalGeneration(mistral3.Mistral3ForConditionalGeneration):
    """The preprocessing follows the tokenizer. vLLM ties it to the weights' format, and we read transformers' alone."""
