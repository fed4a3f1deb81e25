"""The variables of vLLM's own CPU back end, with the meanings that vLLM documents."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass

from vllm_spyre.core.errors import Refusal

CACHE, BIND = "VLLM_CPU_KVCACHE_SPACE", "VLLM_CPU_OMP_THREADS_BIND"


@dataclass(frozen=True)
class CpuVariables:
    cache_gib: int = 0  # for each rank; 0 leaves the size to us
    cpu_ids: tuple[frozenset[int], ...] = ()  # for each rank; none if the ranks are not bound
    threads: int = 0  # of the first rank; 0 leaves the count to us


def read(environ: Mapping[str, str]) -> CpuVariables:
    cache = _value(environ, CACHE) or "0"
    if not re.fullmatch(r"[0-9]{1,9}", cache):
        raise Refusal(f"{CACHE}={cache!r} is not valid: use a whole number of GiB.")
    bind = _value(environ, BIND)
    if bind in ("", "auto"):
        return CpuVariables(int(cache))
    if bind == "nobind":
        threads = _value(environ, "OMP_NUM_THREADS")
        return CpuVariables(int(cache), threads=int(threads) if threads.isdecimal() else 0)
    cpu_ids = tuple(_cpu_ids(part, bind) for part in bind.split("|"))
    return CpuVariables(int(cache), cpu_ids, len(cpu_ids[0]))


def check_binding(variables: CpuVariables, ranks: int, available: Set[int]) -> None:
    if not variables.cpu_ids:
        return
    if len(variables.cpu_ids) < ranks:
        raise Refusal(f"{BIND} needs a list of processors for each of the {ranks} ranks, with | between them.")
    missing = frozenset().union(*variables.cpu_ids[:ranks]) - available
    if missing:
        usable = ",".join(map(str, sorted(available)))
        raise Refusal(f"{BIND} names processor {min(missing)}, and this process may use only {usable}.")


def used(environ: Mapping[str, str]) -> list[str]:
    if _value(environ, BIND) == "auto":  # vLLM's binding by NUMA node, which we lack
        return [CACHE]
    return [CACHE, BIND]


def _value(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name, "").strip().strip("\"'").lower()


def _cpu_ids(text: str, whole: str) -> frozenset[int]:
    ids: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not span:
            raise Refusal(f"{BIND}={whole!r} is not valid: use lists such as 0-31|32-63, or auto or nobind.")
        ids.update(span)
    return frozenset(ids)
