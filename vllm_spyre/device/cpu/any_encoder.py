"""Any other encoder, as transformers runs it. We know nothing of its attention, so no text is packed or padded."""

import copy
import logging
import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from transformers import PreTrainedConfig

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.device.backend import Encoder, Heartbeat
from vllm_spyre.device.cpu.lanes import Lanes
from vllm_spyre.device.cpu.layers import products
from vllm_spyre.device.cpu.layers.linear import packer
from vllm_spyre.device.cpu.threads import Threads
from vllm_spyre.device.models import encoder, encoder_class
from vllm_spyre.device.models.encoder import Text

logger = logging.getLogger("vllm.spyre")


class AnyEncoder(Encoder):
    """A classifier's head runs with its body, so its states are its logits."""

    def __init__(self, deployment: Deployment, config: PreTrainedConfig, heartbeat: Heartbeat) -> None:
        self._model = encoder.load(deployment, config, getattr(torch, deployment.dtype), attention=None)
        pack = packer(deployment)
        for part in self._model.base_model.modules():
            if type(part) is torch.nn.Linear:
                vars(part)["forward"] = pack(part)  # its weight stays, since some models read it
        self._task = encoder_class.task(config)
        self.classify = None if self._task == "embed" else torch.nn.Identity()
        self._typed = self._task == "classify" and encoder_class.takes(self._model, "token_type_ids")
        self._heartbeat = heartbeat
        self._own = threading.local()
        self._lanes = Lanes(torch.get_num_threads())
        self._threads = Threads(adapt=deployment.settings.update_thread_config)
        try:
            self._width = self._call([Text(range(5, 13))]).shape[-1]
        except Exception as error:  # from the model's own code
            raise Refusal(f"transformers cannot run this {config.model_type} model on a text: {error!r}.") from None

    def warm_up(self) -> None:
        """It has run once already."""

    def run(self, texts: Sequence[Text], first_only: bool = False) -> tuple[torch.Tensor, int]:
        self._threads.adapt()
        states = self._lanes.run(partial(self._states, first_only=first_only), texts)
        return torch.cat(states), sum(len(text.tokens) for text in texts)

    def _states(self, texts: Sequence[Text], first_only: bool) -> list[torch.Tensor]:
        by_length = defaultdict(list)
        for index, text in enumerate(texts):
            by_length[len(text.tokens)].append(index)
        states: dict[int, torch.Tensor] = {}
        for length, indices in by_length.items():
            self._heartbeat()
            shape = (len(indices), 1 if first_only else length, self._width)
            try:
                batch = self._call([texts[index] for index in indices])[:, : shape[1]].view(shape)
            except Exception:  # some models take only certain lengths, and the other texts must not suffer
                logger.exception("The model failed on an input of %d tokens.", length)
                batch = torch.full(shape, torch.nan)
            states |= dict(zip(indices, batch))
        return [states[index] for index in range(len(texts))]

    def _call(self, texts: Sequence[Text]) -> torch.Tensor:
        """Texts of one length -> [texts, tokens, width], with one token for a sequence's logits."""
        ids = torch.tensor([text.tokens for text in texts])
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if self._typed and any(text.second for text in texts):
            inputs["token_type_ids"] = torch.tensor([text.types() for text in texts])
        model = self._this_lanes_model()
        with products.running():
            output = model(**inputs)
        states = output.last_hidden_state if self._task == "embed" else output.logits
        return states.float().unsqueeze(1) if self._task == "classify" else states.float()

    def _this_lanes_model(self) -> Any:
        """Some models keep tables for the last length that they saw, so lanes share only the weights."""
        if not hasattr(self._own, "model"):
            self._own.model = copy.deepcopy(self._model, {id(weight): weight for weight in self._model.parameters()})
        return self._own.model
