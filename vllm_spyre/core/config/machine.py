"""What this host or its container has: processors, memory and cards."""

import math
import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from vllm_spyre.core.config.settings import Settings


@dataclass(frozen=True)
class Machine:
    cpus: float  # what thread pools may use
    memory: int  # bytes
    bf16: bool  # the processor has bf16 instructions
    cards: int | None  # None where nothing says how many were allotted
    runtime: bool  # torch_sendnn is installed
    cpu_ids: frozenset[int] = frozenset()  # the processors that this process may run on


def inspect(environ: Mapping[str, str], root: Path = Path("/")) -> Machine:
    cpu_ids = frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))
    cpus: list[float] = [_cores(cpu_ids, root) if platform.machine().startswith("ppc64") else len(cpu_ids)]
    memory = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _cgroups(root):
        quota = _numbers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        cpus += [quota[0] / quota[1]] if len(quota) == 2 else []
        memory += _numbers(group / "memory.max", group / "memory.limit_in_bytes")
    bf16 = bool(re.search(r"\b(avx512_bf16|amx_bf16|bf16)\b", _text(root / "proc/cpuinfo")))
    runtime = find_spec("torch_sendnn") is not None
    return Machine(min(cpus), min(memory), bf16, allotted_cards(environ), runtime, cpu_ids)


def allotted_cards(environ: Mapping[str, str]) -> int | None:
    """The device plugin, podman set-ups and IBM's set-up script each list PCI addresses in their own way."""
    names = r"PCIDEVICE_IBM_COM_(AIU|SPYRE)_[PV]F(_TIER\d)?|AIU_PCIE_IDS|AIU_WORLD_RANK_\d+"
    lists = " ".join(value for name, value in environ.items() if re.fullmatch(names, name))
    return len(set(lists.lower().replace(",", " ").split())) or None


def threads(settings: Settings, machine: Machine, ranks: int) -> int:
    return math.ceil((settings.num_cpus or machine.cpus) / ranks)


def _cores(cpu_ids: frozenset[int], root: Path) -> int:
    """For Power, which shows each core as up to eight processors. They share its vector units."""
    folder = root / "sys/devices/system/cpu"
    return len({_text(folder / f"cpu{number}/topology/thread_siblings_list") or number for number in cpu_ids})


def _cgroups(root: Path) -> list[Path]:
    """This process's groups and their ancestors, of both versions: any of them may hold the limit."""
    groups = [mount := root / "sys/fs/cgroup"]
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        groups += [mount / controllers / part for part in (own, *own.parents)]
    return groups


def _numbers(*paths: Path) -> list[int]:
    """The positive numbers in these files. No limit is written as `max` or -1."""
    return [int(word) for path in paths for word in _text(path).split() if word.isdigit() and int(word)]


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
