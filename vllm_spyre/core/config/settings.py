"""The environment, read once. A setting takes either of IBM's prefixes and keeps IBM's meaning."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from vllm_spyre.core.errors import Refusal
from vllm_spyre.core.scheduling.features import Feature
from vllm_spyre.core.scheduling.limits import BLOCK, Shape

PREFIXES = ("VLLM_SPYRE_", "SENDNN_INFERENCE_")
SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


def switch(text: str) -> bool:
    if text.lower() not in SWITCHES:
        raise ValueError(f"one of {', '.join(SWITCHES)}")
    return SWITCHES[text.lower()]


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
            raise ValueError(f"a whole number, {least} or more")
        return int(text)

    return parse


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(_whole(1)(part.strip()) for part in text.strip(", ").split(","))


def _setting(default: Any, parse: Callable[[str], Any], name: str | None = None) -> Any:
    return field(default=default, metadata={"parse": parse, "name": name})


@dataclass(frozen=True)
class Settings:
    dynamo_backend: str | None = _setting(None, str.lower)
    warmup_prompt_lens: tuple[int, ...] = _setting((), _sizes)
    warmup_batch_sizes: tuple[int, ...] = _setting((), _sizes)
    cp_interleave_steps: bool = _setting(True, switch)
    prefill_switching: bool = _setting(True, switch)
    preemption: bool = _setting(True, switch)
    speculation: bool = _setting(True, switch)
    prompt_logprobs: bool = _setting(True, switch)
    self_test: bool = _setting(True, switch)
    max_load_processes: int = _setting(0, _whole(0))
    update_thread_config: bool = _setting(True, switch)
    num_cpus: int = _setting(0, _whole(0))
    gloo_timeout_minutes: int = _setting(60, _whole(1))
    override_signals_handler: bool = _setting(True, switch)
    require_precompiled_decoders: bool = _setting(False, switch)
    require_known_config: bool = _setting(False, switch)
    model_config_file: str | None = _setting(None, str)
    model_wait_seconds: int | None = _setting(None, _whole(0))
    frozen_seconds: int = _setting(90, _whole(1))
    max_body_mb: int = _setting(32, _whole(1))
    max_reply_logprobs: int = _setting(45_000, _whole(1))
    body_seconds: int = _setting(120, _whole(1))
    reference_seconds: int = _setting(900, _whole(1))
    # The compiler's own variables, which an operator may have set.
    chunk: int | None = _setting(None, _whole(BLOCK), "VLLM_DT_CHUNK_LEN")
    max_batch_context: int | None = _setting(None, _whole(BLOCK), "VLLM_DT_MAX_BATCH_TKV_LIMIT")
    cache_enabled: bool = _setting(False, switch, "TORCH_SENDNN_CACHE_ENABLE")
    cache_dir: str | None = _setting(None, str, "TORCH_SENDNN_CACHE_DIR")

    def features(self) -> frozenset[Feature]:
        """Those that the operator left on."""
        return frozenset(feature for feature in Feature if getattr(self, feature))

    def shapes(self) -> tuple[Shape, ...]:
        """The encoder shapes that the operator set. A lone list is paired with IBM's default for the other."""
        lengths, batches = self.warmup_prompt_lens, self.warmup_batch_sizes
        lengths, batches = lengths or (512,) * len(batches), batches or (8,) * len(lengths)
        if len(lengths) != len(batches):
            raise Refusal("VLLM_SPYRE_WARMUP_PROMPT_LENS and VLLM_SPYRE_WARMUP_BATCH_SIZES need lists of one length.")
        if any(length % BLOCK for length in lengths):
            raise Refusal(f"VLLM_SPYRE_WARMUP_PROMPT_LENS has {lengths}: use multiples of {BLOCK}.")
        return tuple(sorted(set(map(Shape, batches, lengths))))


def _names() -> dict[str, list[str]]:
    """Each field's variables."""
    return {
        entry.name: [name] if (name := entry.metadata["name"]) else [p + entry.name.upper() for p in PREFIXES]
        for entry in fields(Settings)
    }


def read(environ: Mapping[str, str]) -> Settings:
    names, values = _names(), {}
    for entry in fields(Settings):
        given = {}
        for name in names[entry.name]:
            # An env file hands over its quotes and line ends as part of the value.
            if text := environ.get(name, "").strip().strip("\"'"):
                try:
                    given[name] = values[entry.name] = entry.metadata["parse"](text)
                except ValueError as expected:
                    raise Refusal(f"{name}={text!r} is not valid: use {expected}.") from None
        if len(set(given.values())) > 1:
            raise Refusal(f"{' and '.join(given)} disagree: unset one.")
    return Settings(**values)


def unused(environ: Mapping[str, str]) -> list[str]:
    """Variables that look like settings and have no effect."""
    known = {name for names in _names().values() for name in names}
    # Kubernetes describes a Service named vllm-spyre in variables with our prefix.
    link = re.compile(r"_SERVICE_(HOST|PORT)|_PORT(_\d+_(TCP|UDP).*)?$")
    return sorted(n for n in environ if n.upper().startswith(PREFIXES) and n not in known and not link.search(n))
