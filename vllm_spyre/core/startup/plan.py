"""From the facts to a Deployment, or to a refusal."""

import platform
from dataclasses import dataclass, replace

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import families
from vllm_spyre.core.scheduling.limits import Limits, PoolLimits
from vllm_spyre.core.startup import checks, sizing
from vllm_spyre.core.startup.facts import Flags, Host, ModelFacts
from vllm_spyre.core.startup.report import Finding
from vllm_spyre.core.startup.sizing import GIB
from vllm_spyre.device.cpu import variables
from vllm_spyre.device.sendnn import compile_cache, profiles


@dataclass(frozen=True)
class Plan:
    deployment: Deployment
    findings: list[Finding]


def make(host: Host, model: ModelFacts, flags: Flags) -> Plan:
    _check_use(host, model, flags)
    dtype = _dtype(host, model, flags)
    spare = checks.spare_memory(host.machine, model.text, _bytes_per_weight(host, model, dtype), host.ranks)
    block_bytes = checks.block_bytes(model.text, 4 if dtype == "float32" else 2, host.ranks)
    asked = _asked(host, model, flags, block_bytes)

    known_profiles = profiles.load(host.settings.model_config_file)
    profile = profiles.find(known_profiles, model.text, model.fp8) if host.on_card else None
    setups = [setup for setup in profile.setups if setup.cards == host.ranks] if profile else []
    limits: Limits | PoolLimits
    if model.pooling:
        limits = sizing.pool_limits(asked, host.settings.shapes(), setups, host.on_card)
    elif host.on_card:
        limits = sizing.card_limits(asked, setups, model.fp8)
    else:
        limits = sizing.cpu_limits(asked, block_bytes, spare)
    setup = sizing.known_setup(
        replace(asked, max_model_len=limits.max_model_len, max_num_seqs=limits.max_num_seqs), setups
    )
    nearest_setup = setup or next(iter(setups), None)

    deployment = Deployment(
        backend=host.backend,
        folder=model.folder,
        dtype=dtype,
        fp8=model.fp8,
        random_weights=flags.random_weights,
        ranks=host.ranks,
        threads=host.threads,
        limits=limits,
        settings=host.settings,
        speculation=flags.speculation,
        env=nearest_setup.env if nearest_setup else {},
    )
    findings = [
        *_unused(host, model, flags, dtype),
        Finding("memory", "ok", f"{spare / GIB:.1f} GiB is left beside the model."),
        Finding("limits", "ok", f"{dtype}; {limits}."),
    ]
    if host.on_card:
        findings += _check_card(deployment, model, profile, setup)
    return Plan(deployment, findings)


def _check_use(host: Host, model: ModelFacts, flags: Flags) -> None:
    if not model.pooling:
        families.check_ranks(model.text, host.ranks)
        if flags.enable_chunked_prefill is False:
            raise Refusal("--no-enable-chunked-prefill is not supported: prompts always go in chunks.")
    elif host.ranks > 1:
        raise Refusal("--tensor-parallel-size is not supported for pooling models. Use replicas.")
    elif flags.speculation or flags.logits_processors:
        flag = "--speculative-config" if flags.speculation else "--logits-processors"
        raise Refusal(f"{flag} is not supported for pooling models, which generate no tokens. Leave it out.")


def _dtype(host: Host, model: ModelFacts, flags: Flags) -> str:
    if host.on_card:
        return "float16"
    if flags.dtype in ("float32", "bfloat16"):
        return flags.dtype
    return "bfloat16" if model.stored_dtype == "bfloat16" and host.machine.bf16 else "float32"


def _bytes_per_weight(host: Host, model: ModelFacts, dtype: str) -> int:
    if model.fp8 and host.on_card:
        return 1
    widened_in_registers = model.stored_dtype != "float32" and platform.machine() == "x86_64"
    return 2 if dtype != "float32" or widened_in_registers else 4


def _asked(host: Host, model: ModelFacts, flags: Flags, block_bytes: int) -> sizing.Asked:
    longest = families.max_model_len_of(model.text)
    if flags.max_model_len is None:
        longest = min(longest, model.default_max_model_len)
    chunk = flags.max_num_batched_tokens
    if chunk is None and not model.pooling:
        chunk = host.settings.chunk
    if (flags.kv_cache_memory_bytes or 0) < 0:
        raise Refusal(f"--kv-cache-memory-bytes {flags.kv_cache_memory_bytes} is not valid: use a positive number.")
    blocks = flags.num_blocks
    rank_cache_bytes = flags.kv_cache_memory_bytes or host.cpu.cache_gib * GIB
    if blocks is None and rank_cache_bytes and not host.on_card:
        blocks = max(rank_cache_bytes * host.ranks // block_bytes, 1)
    return sizing.Asked(
        longest=longest,
        max_model_len=flags.max_model_len,
        max_num_seqs=flags.max_num_seqs,
        chunk=chunk,
        blocks=blocks,
        max_batch_context=host.settings.max_batch_context,
        drafts=flags.speculation.tokens if flags.speculation else 0,
    )


def _unused(host: Host, model: ModelFacts, flags: Flags, dtype: str) -> list[Finding]:
    """What was asked for, and does not apply to this model or device."""
    notes = []
    if flags.dtype not in ("auto", dtype):
        why = "a card takes float16 alone" if host.on_card else "it overflows on a CPU"
        notes.append(f"--dtype {flags.dtype} is replaced by {dtype}, since {why}.")
    for setting in ("warmup_prompt_lens", "warmup_batch_sizes"):
        if getattr(host.settings, setting) and not model.pooling:
            notes.append(f"VLLM_SPYRE_{setting.upper()} is used by pooling models only.")

    cache_sizes = {
        "--num-gpu-blocks-override": flags.num_blocks,
        "--kv-cache-memory-bytes": flags.kv_cache_memory_bytes,
        variables.CACHE: host.cpu.cache_gib,
    }
    given = [name for name, size in cache_sizes.items() if size]
    if model.pooling:
        notes += [f"{name} is not used: a pooling model has no cache." for name in given]
    elif host.on_card and flags.kv_cache_memory_bytes:
        notes.append("--kv-cache-memory-bytes is not used on a card. Use --num-gpu-blocks-override.")
    else:
        notes += [f"{name} is not used, since {given[0]} is given." for name in given[1:]]
    return [Finding("settings", "note", note) for note in notes]


def _check_card(
    deployment: Deployment, model: ModelFacts, profile: profiles.Profile | None, setup: profiles.Setup | None
) -> list[Finding]:
    settings = deployment.settings
    findings = [Finding("memory", "unknown", "What the card's compiler needs beside the model is not published.")]
    if profile:
        findings.append(Finding("limits", "ok", f"The model is known as {profile.name}."))
    if setup is None:
        text = "This model, with these limits and cards, is not a known set-up."
        if settings.require_known_config:
            raise Refusal(f"{text} Use a known one, or set VLLM_SPYRE_REQUIRE_KNOWN_CONFIG=0.")
        findings.append(Finding("limits", "unknown", f"{text} It may not compile, or not fit the card."))
    if settings.require_precompiled_decoders and not model.pooling:
        compile_cache.require(settings.cache_dir, compile_cache.describe(deployment, model.text))
    return findings
