"""From a text's hidden states to its vector, by the model's chain of modules. It runs on the host in fp32."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.models import checkpoint
from vllm_spyre.core.models.chain import Chain, Step


def _weighted_mean(states: torch.Tensor, first: int) -> torch.Tensor:
    weights = torch.arange(first + 1, first + 1 + len(states), dtype=states.dtype)
    return weights @ states / weights.sum()


# ([tokens, hidden], the position of the first of them) -> [hidden]
MODES: dict[str, Callable[[torch.Tensor, int], torch.Tensor]] = {
    "cls": lambda states, _: states[0],
    "max": lambda states, _: states.amax(0),
    "mean": lambda states, _: states.mean(0),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(0) / len(states) ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda states, _: states[-1],
}


class Embedding:
    def __init__(self, deployment: Deployment, chain: Chain) -> None:
        self._modes = [MODES[mode] for mode in chain.modes]
        self._steps = [(step, _weights(deployment, step)) for step in chain.steps]

    def __call__(self, texts: Sequence[torch.Tensor], skips: Sequence[int]) -> torch.Tensor:
        """Each text's [tokens, hidden], and how many of its first tokens to leave out -> [texts, width]"""
        vectors = torch.stack([self._pool(states, skip) for states, skip in zip(texts, skips)])
        for step, weights in self._steps:
            vectors = _apply(step, weights, vectors)
        return vectors

    def _pool(self, states: torch.Tensor, skip: int) -> torch.Tensor:
        first = min(skip, len(states) - 1)  # truncation may have left nothing but the prompt
        return torch.cat([mode(states[first:], first) for mode in self._modes])


def _weights(deployment: Deployment, step: Step) -> dict[str, torch.Tensor]:
    if deployment.random_weights or not step.shapes():
        return {name: torch.randn(shape) * 0.02 for name, shape in step.shapes().items()}
    stored = load_file(Path(deployment.folder, step.path, checkpoint.WHOLE))
    return {name: weight.float() for name, weight in stored.items()}


def _apply(step: Step, weights: dict[str, torch.Tensor], vectors: torch.Tensor) -> torch.Tensor:
    if step.kind == "Normalize":
        return functional.normalize(vectors, dim=-1)
    if step.kind == "LayerNorm":
        return functional.layer_norm(vectors, [step.inputs], weights["norm.weight"], weights["norm.bias"])
    activation = getattr(torch.nn, step.activation)()
    outputs = activation(functional.linear(vectors, weights["linear.weight"], weights.get("linear.bias")))
    if not step.residual:
        return outputs
    projection = weights.get("residual.weight")
    return outputs + (vectors if projection is None else functional.linear(vectors, projection))
