"""Put encoded images in place of their placeholder tokens."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

# (token ids, the index just after the prompt's last token among them) -> embeddings
Embed = Callable[[torch.Tensor, int], torch.Tensor]


class EncodedImage(NamedTuple):
    positions: torch.Tensor  # in the prompt
    embeddings: torch.Tensor  # one for each position


def embedder(table: torch.nn.Module, images: Sequence[EncodedImage] = (), start: int = 0, end: int = 0) -> Embed:
    """For a step that prefills the positions [start, end). What a card computes again before them goes to junk."""

    def embed(tokens: torch.Tensor, stop: int) -> torch.Tensor:
        inputs = table(tokens)
        for positions, embeddings in images:
            inside = (start <= positions) & (positions < end)
            inputs[0, positions[inside] + stop - end] = embeddings[inside].to(inputs.dtype)
        return inputs

    return embed
