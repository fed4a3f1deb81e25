"""The installed versions, and the window of vLLM releases that the package declares."""

import logging
from functools import cache
from importlib.metadata import PackageNotFoundError, requires, version

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from vllm_spyre import DISTRIBUTION

PACKAGES = {"plugin": DISTRIBUTION, "vllm": "vllm", "torch": "torch", "fms": "ibm-fms", "sendnn": "torch_sendnn"}


def installed() -> dict[str, str]:
    return {label: _version(package) for label, package in PACKAGES.items()}


def vllm() -> Version:
    return Version(Version(version("vllm")).base_version)


def window() -> SpecifierSet:
    return next(r.specifier for r in map(Requirement, requires(DISTRIBUTION) or ()) if r.name == "vllm")


def outside_window() -> str | None:
    if vllm() in window():
        return None
    return f"vLLM {vllm()} is outside the tested versions and may not work: install vllm{window()}."


@cache
def warn_outside_window() -> None:
    if message := outside_window():
        logging.getLogger(__name__).warning(message)


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "none"
