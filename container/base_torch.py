"""Which torch the Spyre image uses. Run it in the image's environment, which also sees the base's packages.

choose   print the version to install over the base's, or nothing if the base's fits
check    fail unless the finished environment uses that torch, and the base's torch_sendnn
"""

import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path

# What vLLM, ibm-fms and fms-model-optimizer all take. `make sync` moves it.
FLOOR, CEILING = (2, 11), (2, 13)
IBM_VERSION = "2.11.0"  # what IBM's own image installs over this base


def is_ours(path: str) -> bool:
    return Path(path).is_relative_to(sys.prefix)


def base_version() -> str | None:
    found = importlib.metadata.distributions(name="torch", path=[path for path in sys.path if not is_ours(path)])
    return next((package.version for package in found), None)


def fits(version: str | None) -> bool:
    return version is not None and FLOOR <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= CEILING


def origin(package: str) -> str:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"The base image's Python has no {package}. Set BASE_IMAGE to IBM's Spyre runtime.")
    return spec.origin


def require_from_base(package: str) -> None:
    if is_ours(file := origin(package)):
        sys.exit(f"The base image's {package} was replaced by {file}. Take it out of requirements/lock.txt.")


def choose() -> None:
    require_from_base("torch_sendnn")
    version = base_version()
    if fits(version):
        print(f"Keeping the base image's torch {version}.", file=sys.stderr)
        return
    found = f"torch {version}" if version else "no torch"
    supported = " to ".join(f"{major}.{minor}" for major, minor in (FLOOR, CEILING))
    chosen = IBM_VERSION if fits(IBM_VERSION) else "{}.{}.0".format(*FLOOR)
    print(f"The base image has {found}, and we need {supported}. Installing torch {chosen}.", file=sys.stderr)
    print(chosen)


def check() -> None:
    require_from_base("torch_sendnn")
    if fits(base_version()):
        require_from_base("torch")
    elif not is_ours(origin("torch")):
        sys.exit(f"The base image has torch {base_version()}, and BUILD_IMAGE has another. Give both the same.")


if __name__ == "__main__":
    {"choose": choose, "check": check}[sys.argv[1]]()
