"""BERT and RoBERTa, as plain calls. transformers' model gives the weights, and only its embeddings are run."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from vllm_spyre.device.backend import Heartbeat
from vllm_spyre.device.cpu.layers.linear import Pack

Inputs = dict[str, torch.Tensor]  # of transformers' model, each [1, tokens]


class Bert:
    def __init__(self, body: Any, pack: Pack, causal: bool, heartbeat: Heartbeat) -> None:
        self._embeddings = body.embeddings
        self._heartbeat = heartbeat
        self._layers = []
        while body.encoder.layer:  # each stored layer is freed once it is packed
            self._layers.append(Layer(body.encoder.layer.pop(0), pack, causal))

    def __call__(self, inputs: Inputs, lengths: Sequence[int], first_only: bool) -> torch.Tensor:
        hidden = self._embeddings.forward(**inputs)[0]
        for layer in self._layers:
            self._heartbeat()
            hidden = layer(hidden, lengths, first_only and layer is self._layers[-1])
        return hidden


class Layer:
    def __init__(self, stored: Any, pack: Pack, causal: bool) -> None:
        attention, mixing = stored.attention.self, stored.attention.output
        self._heads, self._causal = attention.num_attention_heads, causal
        self._qkv = pack(attention.query, attention.key, attention.value)
        self._dense, self._attention_norm = pack(mixing.dense), mixing.LayerNorm.forward
        self._up, self._activation = pack(stored.intermediate.dense), stored.intermediate.intermediate_act_fn
        self._down, self._mlp_norm = pack(stored.output.dense), stored.output.LayerNorm.forward

    def __call__(self, hidden: torch.Tensor, lengths: Sequence[int], first_only: bool) -> torch.Tensor:
        """[tokens, hidden size]. With `first_only`, the other tokens give their keys and values, and nothing more."""
        projections = self._qkv(hidden).view(1, len(hidden), 3, self._heads, -1)
        queries, keys, values = (part.split(lengths, 2) for part in projections.permute(2, 0, 3, 1, 4))
        if first_only:
            queries, hidden = [text[:, :, :1] for text in queries], hidden[firsts(lengths)]
        attended = attend(zip(queries, keys, values), is_causal=self._causal).view_as(hidden)
        hidden = self._attention_norm(self._dense(attended).add_(hidden))
        return self._mlp_norm(self._down(self._activation(self._up(hidden))).add_(hidden))


def attend(texts: Iterable[Sequence[torch.Tensor]], **options: Any) -> torch.Tensor:
    """Each text's queries, keys and values, as [1, heads, its tokens, size] -> [1, tokens, heads, size]"""
    outputs = [scaled_dot_product_attention(queries, keys, values, **options) for queries, keys, values in texts]
    return torch.cat([output.transpose(1, 2) for output in outputs], 1)


def firsts(lengths: Sequence[int]) -> list[int]:
    return list(accumulate(lengths[:-1], initial=0))
