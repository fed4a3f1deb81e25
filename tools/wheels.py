"""Which locked packages have a wheel for each processor, on the images' Python."""

from collections.abc import Iterable
from itertools import product
from pathlib import PurePath
from typing import Any

from packaging import tags
from packaging.markers import Marker
from packaging.utils import parse_wheel_filename

MACHINES = ("x86_64", "ppc64le", "s390x")
PYTHON, GLIBC = (3, 12), 34  # UBI 9's
Package = dict[str, Any]  # as pylock.toml has it


def applies(marker: str, machine: str, python: tuple[int, int] = PYTHON) -> bool:
    version = f"{python[0]}.{python[1]}"
    facts = {"platform_machine": machine, "python_version": version, "python_full_version": f"{version}.0"}
    return not marker or Marker(marker).evaluate(facts | {"sys_platform": "linux", "platform_system": "Linux"})


def applies_on_linux(marker: str) -> bool:
    return any(applies(marker, machine, (3, minor)) for machine, minor in product(MACHINES, range(11, 15)))


def to_compile(packages: Iterable[Package], machine: str) -> list[str]:
    platforms = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in range(5, GLIBC + 1))]
    abi = "cp{}{}".format(*PYTHON)
    usable = {*tags.cpython_tags(PYTHON, [abi], platforms), *tags.compatible_tags(PYTHON, abi, platforms)}
    names = []
    for package in packages:
        if applies(package.get("marker", ""), machine) and usable.isdisjoint(_tags(package)):
            if "sdist" not in package:
                raise SystemExit(f"{package['name']} has neither a wheel for {machine} nor a source archive.")
            names.append(package["name"])
    return names


def _tags(package: Package) -> set[tags.Tag]:
    files = [
        wheel.get("name") or PurePath(wheel.get("url") or wheel["path"]).name for wheel in package.get("wheels", ())
    ]
    return {tag for file in files for tag in parse_wheel_filename(file)[3]}
