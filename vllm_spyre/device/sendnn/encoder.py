"""An encoder on a card: one graph for each fixed shape, with texts padded on the left."""

import random
from collections.abc import Sequence

import torch
from transformers import PreTrainedConfig

from vllm_spyre.core import phases
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.models import encoders
from vllm_spyre.core.scheduling import packing
from vllm_spyre.core.scheduling.limits import PoolLimits, Shape
from vllm_spyre.device.backend import Encoder
from vllm_spyre.device.models import encoder, encoder_class
from vllm_spyre.device.models.encoder import Text
from vllm_spyre.device.sendnn import runtime
from vllm_spyre.device.sendnn.loader import CardLoader


class CardEncoder(Encoder):
    def __init__(self, deployment: Deployment, config: PreTrainedConfig, limits: PoolLimits) -> None:
        self.deployment = deployment
        self.limits = limits
        self._inputs = encoder.Inputs(config)
        self._from_fms = not encoders.is_encoder(config.to_dict())  # a decoder that serves as an embedder
        if self._from_fms:
            self.model, self.classify = CardLoader(deployment, config, headless=True).load().base_model, None
        else:
            dtype = torch.float16 if encoder_class.task(config) == "embed" else torch.float32
            self.model, self.classify = encoder.split(encoder.load(deployment, config, dtype, "eager"))
        self._graph = self.model

    def warm_up(self) -> None:
        shapes = self.limits.shapes
        with runtime.starting(self.deployment):
            self._graph = runtime.compiled(self.deployment, self.model, graphs=len(shapes), dynamic=False)
            for shape in phases.bar(shapes, "shape"):
                # An input of zeros has been seen to hang a card.
                tokens = random.Random(0).choices(range(1, 100), k=min(shape.length, self.limits.max_model_len))
                texts = [Text(tokens)] * shape.batch
                with runtime.compiling(self.deployment, f"the graph for {shape.batch} x {shape.length} tokens"):
                    self._call(texts, shape)
                self._call(texts, shape)  # loads the program onto the card

    def run(self, texts: Sequence[Text], first_only: bool = False) -> tuple[torch.Tensor, int]:
        lengths = [len(text.tokens) for text in texts]
        shape = packing.cheapest(self.limits.shapes, lengths)
        with runtime.serving(), torch.no_grad():
            states = self._call(texts, shape)
        kept = [row[-length:][: 1 if first_only else length] for row, length in zip(states, lengths)]
        return torch.cat(kept), shape.batch * shape.length

    def _call(self, texts: Sequence[Text], shape: Shape) -> torch.Tensor:
        """[batch, length, hidden]. Filler rows attend to themselves, since an empty mask gives NaN."""
        inputs = {name: torch.zeros(shape, dtype=torch.int64) for name in self._inputs.of(texts[0])}
        mask = torch.ones(shape, dtype=torch.int64)
        for row, text in enumerate(texts):
            padding = shape.length - len(text.tokens)
            inputs["input_ids"][row, :padding] = self._inputs.pad_id
            mask[row, :padding] = 0
            for name, values in self._inputs.of(text).items():
                inputs[name][row, padding:] = torch.tensor(values)
        if self._from_fms:
            visible = mask.unsqueeze(2) == mask.unsqueeze(1)  # [batch, query, key]; padding sees padding
            mask = torch.where(visible.tril() if self._inputs.causal else visible, 0.0, -torch.inf)
        for tensor in (*inputs.values(), mask):
            torch._dynamo.mark_static(tensor)
        if self._from_fms:
            return self._graph(inputs["input_ids"], position_ids=inputs["position_ids"], mask=mask)[0]
        return self._graph(**inputs, attention_mask=mask).last_hidden_state
