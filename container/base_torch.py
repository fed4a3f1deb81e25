"""Stop the build unless this environment uses the torch and torch_sendnn of IBM's base, in a supported version."""

import importlib.metadata
import importlib.util
import re
import sys
from pathlib import Path

# The ibm-fms paged attention is tested from the floor up, and fms-model-optimizer caps torch at the ceiling.
FLOOR, CEILING = (2, 11), (2, 13)


def fault() -> str | None:
    for package in ("torch", "torch_sendnn"):
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:
            return f"The base image's Python has no {package}. Set BASE_IMAGE to IBM's Spyre runtime."
        if Path(spec.origin).is_relative_to(sys.prefix):
            return f"The base image's {package} was replaced by {spec.origin}. Take it out of requirements/lock.txt."
    version = importlib.metadata.version("torch")
    if not FLOOR <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= CEILING:
        supported = " to ".join(f"{major}.{minor}" for major, minor in (FLOOR, CEILING))
        return f"The base image has torch {version}, and {supported} is supported. Set BASE_IMAGE to one that fits."
    return None


if __name__ == "__main__":
    sys.exit(fault())
