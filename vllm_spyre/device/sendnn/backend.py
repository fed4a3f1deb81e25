"""What the back end for cards is, and the way in to what runs it."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_spyre.core.config import machine
from vllm_spyre.core.config.machine import Machine
from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import encoders
from vllm_spyre.core.models.checkpoint import Headers
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits
from vllm_spyre.core.startup import checks
from vllm_spyre.core.startup.backend import HostMemory, Sizing
from vllm_spyre.core.startup.facts import Flags, Host, ModelFacts
from vllm_spyre.core.startup.report import Finding
from vllm_spyre.core.startup.sizing import read_asked, unused_cache_sizes
from vllm_spyre.device.backend import Backend, Decoder, Encoder, Heartbeat
from vllm_spyre.device.sendnn import compile_cache, environment, profiles, sizing

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

FP8_INSTALL = "pip install --no-deps fms-model-optimizer==0.8.7 torchao==0.11.0"


class Sendnn(Backend):
    name = "sendnn"
    aliases: tuple[str, ...] = ("sendnn_decoder",)
    device = "a Spyre card"
    serves = True
    needs_self_test = True
    dtype_reason = "a card takes float16 alone"

    def is_present(self, machine: Machine) -> bool:
        """Whoever was allotted a card never gets the CPU without a word."""
        return machine.runtime or bool(machine.cards)

    def require(self, host: Host) -> None:
        if not host.machine.runtime:
            why = f"The back end is {self.name}" if host.settings.dynamo_backend else "A Spyre card is allotted"
            raise Refusal(
                f"{why}, but torch_sendnn is not installed. "
                "Use the Spyre image, or set VLLM_SPYRE_DYNAMO_BACKEND=eager for the CPU back end."
            )

    def check_host(self, host: Host) -> list[Finding]:
        settings = host.settings
        findings = [self._check_cards(host)]
        if settings.cache_enabled and settings.cache_dir:
            compiles = not settings.require_precompiled_decoders
            findings.append(checks.writable("TORCH_SENDNN_CACHE_DIR", settings.cache_dir, needed=compiles))
        return findings

    def _check_cards(self, host: Host) -> Finding:
        cards, ranks = host.machine.cards, host.ranks
        if cards is None:
            return Finding("cards", "unknown", f"{ranks} needed. Nothing in the environment lists the allotted cards.")
        text = f"{cards} allotted, and --tensor-parallel-size is {ranks}."
        if cards < ranks:
            return Finding("cards", "fail", f"{text} Request {ranks} cards, or lower it.")
        return Finding("cards", "ok" if cards == ranks else "note", text)

    def vllm_variables(self, environ: Mapping[str, str]) -> Collection[str]:
        return ()

    def threads(self, host: Host) -> int:
        return machine.threads(host.settings, host.machine, host.ranks)

    def dtype(self, host: Host, model: ModelFacts, flags: Flags) -> str:
        return "float16"

    def bytes_per_weight(self, model: ModelFacts, dtype: str) -> int:
        return 1 if model.fp8 else 2

    def size(self, host: Host, model: ModelFacts, flags: Flags, memory: HostMemory) -> Sizing:
        asked = read_asked(host, model, flags)
        profile = profiles.find(profiles.load(host.settings.model_config_file), model.text, model.fp8)
        setups = [setup for setup in profile.setups if setup.tensor_parallel_size == host.ranks] if profile else []
        limits: Limits | PoolLimits
        if model.pooling:
            limits = sizing.encoder_limits(asked, host.settings.shapes(), setups)
        else:
            limits = sizing.decoder_limits(asked, setups, model.fp8)

        findings = _check_encoder(model) + _unused_cache_sizes(model, flags)
        findings.append(Finding("memory", "unknown", "What the compiler needs beside the model is not published."))
        if profile:
            findings.append(Finding("limits", "ok", f"The model is known as {profile.name}."))
        elif host.settings.model_config_file:
            unmatched = f"No `match` in {host.settings.model_config_file} fits this model's config.json."
            findings.append(Finding("limits", "note", unmatched))
        chosen = replace(asked, max_model_len=limits.max_model_len, max_num_seqs=limits.max_num_seqs)
        setup = sizing.known_setup(chosen, setups)
        if setup:
            return Sizing(limits, findings, setup.env)
        return Sizing(limits, [*findings, _unlisted(host)], setups[0].env if setups else {})

    def check_deployment(self, deployment: Deployment, model: ModelFacts) -> None:
        if model.fp8 and not (find_spec("fms_mo") and find_spec("torchao")):
            raise Refusal(f"An FP8 model needs fms-model-optimizer on a card: {FP8_INSTALL}")
        settings = deployment.settings
        if settings.require_precompiled_decoders and not model.pooling:
            compile_cache.require(settings.cache_dir, compile_cache.describe(deployment, model.text))

    def simulation(self, environ: Mapping[str, str]) -> str | None:
        runtime = find_spec("torch_sendnn")
        if runtime and runtime.origin and Path(runtime.origin).with_name("SIMULATED").exists():
            return "the simulated card of this project's tests, whose answers are right only with CARD_MODE=model"
        compute = environ.get("FLEX_COMPUTE", environment.DEFAULTS["FLEX_COMPUTE"])
        return None if compute == "SENTIENT" else f"FLEX_COMPUTE={compute}"

    def verify_decoder(self, deployment: Deployment, config: PreTrainedConfig, headers: Headers) -> None:
        from vllm_spyre.device.sendnn.loader import CardLoader

        CardLoader(deployment, config).verify(headers)

    def start_rank(self, deployment: Deployment, rank: int) -> None:
        from vllm_spyre.device import ranks

        ranks.use_threads(deployment.settings, deployment.threads)
        for name, value in environment.defaults(deployment).items():
            os.environ.setdefault(name, value)
        os.environ.update(environment.required(deployment))

    def load_decoder(
        self, deployment: Deployment, config: PreTrainedConfig, limits: Limits, heartbeat: Heartbeat
    ) -> Decoder:
        from vllm_spyre.device.sendnn.decoder import CardDecoder

        return CardDecoder(deployment, config, limits)

    def load_encoder(
        self, deployment: Deployment, config: PreTrainedConfig, limits: PoolLimits, heartbeat: Heartbeat
    ) -> Encoder:
        from vllm_spyre.device.sendnn.encoder import CardEncoder

        return CardEncoder(deployment, config, limits)


class CompileOnly(Sendnn):
    """Fills a compile cache, with no card."""

    name = compile_cache.COMPILE_ONLY
    aliases = ()
    serves = False
    needs_self_test = False

    def is_present(self, machine: Machine) -> bool:
        return False

    def require(self, host: Host) -> None:
        if not host.machine.runtime:
            raise Refusal("Compiling for a card needs torch_sendnn, which is not installed. Use the Spyre image.")

    def _check_cards(self, host: Host) -> Finding:
        return checks.no_cards_needed(self.name, host.machine)

    def start_rank(self, deployment: Deployment, rank: int) -> None:
        super().start_rank(deployment, rank)
        os.environ["FLEX_DEVICE"] = "COMPILE"


def _check_encoder(model: ModelFacts) -> list[Finding]:
    kind = model.text["model_type"]
    if encoders.is_other(model.text):
        raise Refusal(
            f"A card takes the encoders {', '.join(encoders.FAMILIES)}, and this is {kind}. "
            "Serve it on the CPU, with VLLM_SPYRE_DYNAMO_BACKEND=eager or the CPU image."
        )
    if kind in encoders.NEVER_COMPILED:
        return [Finding("model", "note", f"No {kind} model is known to have been compiled for a card.")]
    return []


def _unused_cache_sizes(model: ModelFacts, flags: Flags) -> list[Finding]:
    if flags.kv_cache_memory_bytes and not model.pooling:
        note = "--kv-cache-memory-bytes is not used on a card. Use --num-gpu-blocks-override."
        return [Finding("settings", "note", note)]
    return unused_cache_sizes(model, flags, {})


def _unlisted(host: Host) -> Finding:
    text = "This model, with these limits and cards, is not a known set-up."
    if host.settings.require_known_config:
        raise Refusal(f"{text} Use a known one, or set VLLM_SPYRE_REQUIRE_KNOWN_CONFIG=0.")
    return Finding("limits", "unknown", f"{text} It may not compile, or not fit the card.")


BACKENDS = (Sendnn(), CompileOnly())
