"""The vision tower and projector. They run on the host, with transformers' own code."""

import copy
from collections.abc import Mapping

import torch
from transformers import AutoModelForImageTextToText, PreTrainedConfig
from transformers.utils import logging

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.device import loader


class Tower:
    def __init__(self, deployment: Deployment, config: PreTrainedConfig) -> None:
        config = copy.deepcopy(config)
        config.text_config.num_hidden_layers = 0  # the decoder is loaded elsewhere
        vars(config).pop("quantization_config", None)
        self._dtype = torch.bfloat16 if deployment.dtype == "bfloat16" else torch.float32
        if deployment.random_weights:
            model = AutoModelForImageTextToText.from_config(config, dtype=self._dtype)
        else:
            logging.set_verbosity_error()  # it would list the decoder's weights as unexpected
            model, report = AutoModelForImageTextToText.from_pretrained(
                deployment.folder, config=config, dtype=self._dtype, output_loading_info=True
            )
            loader.refuse_mismatch(deployment.folder, missing=[n for n in report["missing_keys"] if "lm_head" not in n])
        self._model = model.eval().model
        del self._model.language_model

    @torch.inference_mode()
    def encode(self, image: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """[tokens, hidden] for one image, as its processor left it."""
        pixels = image["pixel_values"]
        size = torch.as_tensor(image.get("image_sizes", pixels.shape[-2:]))
        output = self._model.get_image_features(pixels.to(self._dtype)[None], size[None], return_dict=True)
        return output.pooler_output[0]
