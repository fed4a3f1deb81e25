"""The one seam for back ends: what each provides, and the one place that picks.

A back end is a folder whose `backend.py` lists it in BACKENDS. That module imports torch only inside its methods, so
that a start that cannot work is refused at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models.checkpoint import Headers
from vllm_spyre.core.scheduling.geometry import Span
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits
from vllm_spyre.core.startup.backend import Description
from vllm_spyre.core.startup.facts import Host

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig

    from vllm_spyre.device.models.encoder import Classifier, Text
    from vllm_spyre.device.models.image_embeds import Embed

PACKAGES = ("vllm_spyre.device.sendnn", "vllm_spyre.device.cpu")  # with none named, the first that is present

Heartbeat = Callable[[], None]  # called during a long step, to show that the engine is not frozen


class Decoder(Protocol):
    @property
    def embedding(self) -> torch.nn.Module:
        """The table of token embeddings."""

    def warm_up(self, embed: Embed | None) -> None: ...

    def run(self, spans: Sequence[Span], embed: Embed | None) -> torch.Tensor:
        """[rows, vocabulary] in fp32: the logits that the spans ask for, in their order. Decoding spans come first."""


class Encoder(Protocol):
    classify: Classifier | None

    def warm_up(self) -> None: ...

    def run(self, texts: Sequence[Text], first_only: bool = False) -> tuple[torch.Tensor, int]:
        """[tokens, hidden] for all the texts, end to end, and the slots that the step took with its padding.

        With `first_only`, each text gives the state of its first token alone.
        """


class Backend(Description, Protocol):
    needs_self_test: bool = False  # its decoder rests on guesses about a device, which each start must check

    def runs_self_test(self, deployment: Deployment) -> bool:
        return self.needs_self_test and deployment.settings.self_test and isinstance(deployment.limits, Limits)

    def verify_decoder(self, deployment: Deployment, config: PreTrainedConfig, headers: Headers) -> None:
        """Refuse weights that `load_decoder` could not place."""

    def start_rank(self, deployment: Deployment, rank: int) -> None:
        """Set up this process, before anything is loaded in it."""

    def load_decoder(
        self, deployment: Deployment, config: PreTrainedConfig, limits: Limits, heartbeat: Heartbeat
    ) -> Decoder: ...

    def load_encoder(
        self, deployment: Deployment, config: PreTrainedConfig, limits: PoolLimits, heartbeat: Heartbeat
    ) -> Encoder: ...


def choose(host: Host) -> Backend:
    if host.settings.dynamo_backend:
        backend = named(host.settings.dynamo_backend)
    else:
        backend = next(backend for backend in _all() if backend.is_present(host.machine))
    backend.require(host)
    return backend


def named(name: str) -> Backend:
    known = {each: backend for backend in _all() for each in (backend.name, *backend.aliases)}
    if name not in known:
        raise Refusal(f"VLLM_SPYRE_DYNAMO_BACKEND={name!r} is not valid: use one of {', '.join(known)}.")
    return known[name]


def _all() -> list[Backend]:
    return [backend for package in PACKAGES for backend in import_module(f"{package}.backend").BACKENDS]
