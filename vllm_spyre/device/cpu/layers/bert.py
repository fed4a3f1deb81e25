"""BERT, RoBERTa and DistilBERT, as plain calls. transformers' model gives the weights, and runs the embeddings."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from vllm_spyre.device.backend import Heartbeat
from vllm_spyre.device.cpu.layers import tiles
from vllm_spyre.device.cpu.layers.linear import Pack

Inputs = dict[str, torch.Tensor]  # of transformers' model, each [1, tokens]
Text = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # its queries, keys and values, each [1, heads, tokens, size]
TILE = 128  # queries

BERT = {  # where transformers keeps each part of a layer
    "projections": attrgetter("attention.self.query", "attention.self.key", "attention.self.value"),
    "mixing": attrgetter("attention.output.dense", "attention.output.LayerNorm"),
    "mlp": attrgetter("intermediate.dense", "intermediate.intermediate_act_fn", "output.dense", "output.LayerNorm"),
}
DISTILBERT = {
    "projections": attrgetter("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    "mixing": attrgetter("attention.out_lin", "sa_layer_norm"),
    "mlp": attrgetter("ffn.lin1", "ffn.activation", "ffn.lin2", "output_layer_norm"),
}
LAYOUTS = {"bert": BERT, "roberta": BERT, "xlm-roberta": BERT, "distilbert": DISTILBERT}


class Bert:
    def __init__(self, body: Any, pack: Pack, causal: bool, heartbeat: Heartbeat) -> None:
        self._embeddings = body.embeddings
        self._heartbeat = heartbeat
        self._layers = []
        stored = (body.encoder if hasattr(body, "encoder") else body.transformer).layer
        while stored:  # each stored layer is freed once it is packed
            self._layers.append(Layer(stored.pop(0), body.config, pack, causal))

    def __call__(self, inputs: Inputs, lengths: Sequence[int], first_only: bool) -> torch.Tensor:
        hidden = self._embeddings.forward(**inputs)[0]
        for layer in self._layers:
            self._heartbeat()
            hidden = layer(hidden, lengths, first_only and layer is self._layers[-1])
        return hidden


class Layer:
    def __init__(self, stored: Any, config: Any, pack: Pack, causal: bool) -> None:
        layout = LAYOUTS[config.model_type]
        dense, attention_norm = layout["mixing"](stored)
        up, self._activation, down, mlp_norm = layout["mlp"](stored)
        self._heads, self._causal = config.num_attention_heads, causal
        self._qkv = pack(*layout["projections"](stored))
        self._dense, self._attention_norm = pack(dense), attention_norm.forward
        self._up, self._down, self._mlp_norm = pack(up), pack(down), mlp_norm.forward

    def __call__(self, hidden: torch.Tensor, lengths: Sequence[int], first_only: bool) -> torch.Tensor:
        """[tokens, hidden size]. With `first_only`, the other tokens give their keys and values, and nothing more."""
        projections = self._qkv(hidden).view(1, len(hidden), 3, self._heads, -1)
        queries, keys, values = (part.split(lengths, 2) for part in projections.permute(2, 0, 3, 1, 4))
        if first_only:
            queries, hidden = [text[:, :, :1] for text in queries], hidden[firsts(lengths)]
        attended = attend(zip(queries, keys, values), is_causal=self._causal).view_as(hidden)
        hidden = self._attention_norm(self._dense(attended).add_(hidden))
        return self._mlp_norm(self._down(self._activation(self._up(hidden))).add_(hidden))


def attend(texts: Iterable[Text], window: int | None = None, **options: Any) -> torch.Tensor:
    """[1, tokens, heads, size]. With a `window`, a token sees only those that are less than that far from it."""
    outputs: list[torch.Tensor] = []
    for text in texts:
        if window and text[0].shape[2] > window:
            outputs += _attend_nearby(text, window, options)
        elif tiles.suits(text[0].dtype, text[0].shape[2]):
            outputs.append(_attend_in_tiles(text, options))
        else:
            outputs.append(scaled_dot_product_attention(*text, **options))
    return torch.cat([output.transpose(1, 2) for output in outputs], 1)


def _attend_in_tiles(text: Text, options: dict[str, Any]) -> torch.Tensor:
    queries, keys, values = (part[0] for part in text)
    scaled = queries * options.get("scale", queries.shape[-1] ** -0.5)
    return tiles.attend(scaled, keys.mT.contiguous(), values.contiguous(), options["is_causal"]).unsqueeze(0)


def _attend_nearby(text: Text, window: int, options: dict[str, Any]) -> Iterator[torch.Tensor]:
    """A tile of queries at a time, so that the work grows with the length and not with its square."""
    queries, keys, values = text
    positions = torch.arange(queries.shape[2])
    for start in range(0, len(positions), TILE):
        tile, near = slice(start, start + TILE), slice(max(start - window + 1, 0), start + TILE + window - 1)
        visible = (positions[tile, None] - positions[near]).abs() < window
        yield scaled_dot_product_attention(
            queries[:, :, tile], keys[:, :, near], values[:, :, near], visible, **options
        )


def firsts(lengths: Sequence[int]) -> list[int]:
    return list(accumulate(lengths[:-1], initial=0))
