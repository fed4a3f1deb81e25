"""Every patch to vLLM or torch, each with what ends it. A test fails once one is no longer needed."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from importlib import import_module
from importlib.resources import files
from typing import Any

from packaging.version import Version

from vllm_spyre.core.config import versions


@dataclass(frozen=True)
class Shim:
    patch: Callable[[], None]
    until: str | None  # the first vLLM without the need
    condition: Callable[[], bool] | None  # true while the need lasts; read by the test, not at start-up
    at_start: bool  # else its user calls it


_SHIMS: list[Shim] = []


def shim(
    until: str | None = None, condition: Callable[[], bool] | None = None, at_start: bool = True
) -> Callable[[Callable], Callable]:
    def register(patch: Callable[[], None]) -> Callable[[], None]:
        _SHIMS.append(Shim(patch, until, condition, at_start))
        return patch

    return register


def around(owner: Any, name: str) -> Callable[[Callable], None]:
    """Replace `owner.name` with a function that takes the original as its first argument."""

    def install(replacement: Callable) -> None:
        upstream = getattr(owner, name)
        setattr(owner, name, wraps(upstream)(lambda *args, **kwargs: replacement(upstream, *args, **kwargs)))

    return install


def vllm_source(path: str) -> str:
    return (files("vllm") / path).read_text()


def registered() -> list[Shim]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return _SHIMS


@cache
def apply() -> None:
    for entry in registered():
        if entry.at_start and (entry.until is None or versions.vllm() < Version(entry.until)):
            entry.patch()
