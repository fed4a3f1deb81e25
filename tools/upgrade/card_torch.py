"""The range of torch that the Spyre image keeps from its base. It follows vLLM and the packages locked with it."""

import re
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from . import Stop, dependencies
from .pins import Edits
from .stage import Stage

TESTED = 11  # ibm-fms's paged attention is tested from this minor version of torch 2
PLACES = {  # a file -> how it writes the range
    "container/base_torch.py": "FLOOR, CEILING = (2, {}), (2, {})",
    "docs/build.md": "if that is 2.{} to 2.{}",
}


def minors(ranges: Iterable[SpecifierSet], upstream: str) -> tuple[int, int]:
    """The first and last that every package allows, up to the one that vLLM itself builds with."""
    newest, ranges = dependencies.floor(Requirement(upstream).specifier), list(ranges)
    last = newest.minor if newest.major == 2 else 99
    allowed = [minor for minor in range(TESTED, last + 1) if all(f"2.{minor}.0" in each for each in ranges)]
    if not allowed:
        raise Stop(f"No torch from 2.{TESTED} up to vLLM's {upstream} fits every package.")
    return allowed[0], allowed[-1]


def edits(root: Path, staged: Stage, earlier: Edits) -> Edits:
    """On top of `earlier` edits."""
    found = minors(
        dependencies.torch_ranges(staged.overlay).values(), dependencies.upstream_torch(staged) or "torch>=3"
    )
    changed: Edits = {}
    for name, form in PLACES.items():
        text = earlier.get(name) or (root / name).read_text()
        if (moved := re.sub(re.escape(form).replace(r"\{\}", r"\d+"), form.format(*found), text)) != text:
            changed[name] = moved
    return changed
