"""From the facts to a Deployment, or to a refusal."""

from dataclasses import dataclass

from vllm_spyre.core.deployment import Deployment
from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.models import families
from vllm_spyre.core.startup import checks
from vllm_spyre.core.startup.backend import Description, HostMemory
from vllm_spyre.core.startup.facts import Flags, Host, ModelFacts
from vllm_spyre.core.startup.report import Finding
from vllm_spyre.core.startup.sizing import GIB, fitted_shapes, read_asked, speculation


@dataclass(frozen=True)
class Plan:
    deployment: Deployment
    findings: list[Finding]


def make(backend: Description, host: Host, model: ModelFacts, flags: Flags) -> Plan:
    _check_use(host, model, flags)
    dtype = backend.dtype(host, model, flags)
    int8 = model.int8 or flags.int8
    if int8 and not backend.computes_int8:
        asked = "--quantization int8" if flags.int8 else "An int8 checkpoint"
        raise Refusal(f"{asked} is not supported on {backend.device}. Serve it on the CPU, or use an FP8 checkpoint.")
    bytes_per_weight = 1 if int8 else backend.bytes_per_weight(model, dtype)
    memory = HostMemory(
        spare=checks.spare_memory(host.machine, model.text, bytes_per_weight, host.ranks),
        block_bytes=checks.block_bytes(model.text, 4 if dtype == "float32" else 2, host.ranks),
    )
    sizing = backend.size(host, model, flags, memory)
    deployment = Deployment(
        backend=backend.name,
        folder=model.folder,
        dtype=dtype,
        fp8=model.fp8,
        random_weights=flags.random_weights,
        ranks=host.ranks,
        threads=backend.threads(host),
        limits=sizing.limits,
        settings=host.settings,
        int8=int8,
        speculation=speculation(host, model, flags),
        env=sizing.env,
    )
    backend.check_deployment(deployment, model)
    findings = [
        *_unused(backend, host, model, flags, dtype),
        Finding("memory", "ok", f"{memory.spare / GIB:.1f} GiB is left beside the model."),
        Finding("limits", "ok", f"{deployment.precision}; {sizing.limits}."),
        *sizing.findings,
    ]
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
    if (flags.kv_cache_memory_bytes or 0) < 0:
        raise Refusal(f"--kv-cache-memory-bytes {flags.kv_cache_memory_bytes} is not valid: use a positive number.")


def _unused(backend: Description, host: Host, model: ModelFacts, flags: Flags, dtype: str) -> list[Finding]:
    """What was asked for, and does not apply to this model or device."""
    notes = []
    if flags.dtype not in ("auto", dtype):
        notes.append(f"--dtype {flags.dtype} is replaced by {dtype}, since {backend.dtype_reason}.")
    if flags.speculation and not host.settings.speculation:
        notes.append("--speculative-config is not used, since VLLM_SPYRE_SPECULATION is off.")
    for setting in ("warmup_prompt_lens", "warmup_batch_sizes"):
        if getattr(host.settings, setting) and not model.pooling:
            notes.append(f"VLLM_SPYRE_{setting.upper()} is used by pooling models only.")
    if model.pooling:
        asked, shapes = read_asked(host, model, flags), host.settings.shapes()
        if fitted_shapes(asked, shapes) != shapes:
            notes.append(f"VLLM_SPYRE_WARMUP_PROMPT_LENS is cut to the {asked.longest} tokens that this model takes.")
    return [Finding("settings", "note", note) for note in notes]
