"""The vision tower and projector. They run on the host, with transformers' own code."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoModelForImageTextToText, PreTrainedConfig
from transformers.utils import logging

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.models import checkpoint, quantization
from vllm_spyre.core.models.checkpoint import Headers
from vllm_spyre.device.models import weights
from vllm_spyre.device.processor import has_bf16_kernels


class Tower:
    def __init__(self, deployment: Deployment, config: PreTrainedConfig) -> None:
        # Its products are torch's own, which are very slow in bf16 on a processor without kernels for that.
        narrow = deployment.dtype == "bfloat16" and has_bf16_kernels()
        self._dtype = torch.bfloat16 if narrow else torch.float32
        if deployment.random_weights:
            model = AutoModelForImageTextToText.from_config(_without_decoder(config), dtype=self._dtype)
        else:
            headers = checkpoint.read_headers(Path(deployment.folder))
            model = _load(deployment, config, headers, self._dtype, headers_only=False)
        self._model = model.eval().model
        del self._model.language_model

    @torch.inference_mode()
    def encode(self, image: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """[tokens, hidden] for one image, as its processor left it."""
        pixels = image["pixel_values"]
        size = torch.as_tensor(image.get("image_sizes", pixels.shape[-2:]))
        output = self._model.get_image_features(pixels.to(self._dtype)[None], size[None], return_dict=True)
        return output.pooler_output[0]


def verify(deployment: Deployment, config: PreTrainedConfig, headers: Headers) -> None:
    """Refuse unless the checkpoint has each weight of the vision half, at its size, and no other."""
    _load(deployment, config, headers, torch.float32, headers_only=True)


def _without_decoder(config: PreTrainedConfig) -> PreTrainedConfig:
    """The decoder is loaded elsewhere."""
    config = copy.deepcopy(config)
    config.text_config.update({"num_hidden_layers": 0, "vocab_size": 1, "pad_token_id": None})
    for part in (config, config.text_config):
        vars(part).pop("quantization_config", None)
    return config


def _load(
    deployment: Deployment, config: PreTrainedConfig, headers: Headers, dtype: torch.dtype, headers_only: bool
) -> Any:
    tensors = {}
    scheme = quantization.read(config.to_dict())
    for path, layer in weights.layers(deployment.folder, headers, scheme, vision=True, headers_only=headers_only):
        for kind, tensor in weights.dequantized(layer).items():
            # transformers knows the names' older spellings, but takes no meta tensor. One zero stands in for it.
            values = torch.zeros((), dtype=dtype).expand(tensor.shape) if headers_only else tensor.to(dtype, copy=True)
            tensors[f"{path}.{kind}".lstrip(".")] = values
    logging.set_verbosity_error()  # it would list the decoder's weights as missing
    model, report = MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)].from_pretrained(
        None,
        config=_without_decoder(config),
        state_dict=tensors,
        dtype=dtype,
        ignore_mismatched_sizes=True,  # to be reported
        output_loading_info=True,
    )
    weights.refuse_mismatch(
        deployment.folder,
        missing=[name for name in report["missing_keys"] if weights.VISION.match(name)],
        unused=report["unexpected_keys"],
        resized=[name for name, *_ in report["mismatched_keys"]],
    )
    return model
