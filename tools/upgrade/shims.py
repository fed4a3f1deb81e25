"""Allow for the plugin's `@shim(until=...)` functions, which exist to differ between versions."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from .findings import Finding, Level, Place

FILE = "vllm_spyre/adapter/shims/releases.py"


@dataclass(frozen=True)
class Shim:
    name: str
    until: str
    places: set[Place]
    names: set[str]  # the attributes and strings in it
    patched: set[str]  # the attributes that it assigns

    def holds(self, version: str, mentioned: set[str]) -> bool:
        """Whether it runs on this vLLM, and vLLM uses what it patches."""
        return Version(version) < Version(self.until) and self.patched <= mentioned


def read(root: Path) -> Iterator[Shim]:
    for function in (node for node in ast.parse((root / FILE).read_text()).body if isinstance(node, ast.FunctionDef)):
        if until := re.search(r"shim\(.*until='([\d.]+)'", " ".join(map(ast.unparse, function.decorator_list))):
            attributes = [node for node in ast.walk(function) if isinstance(node, ast.Attribute)]
            strings = {str(node.value) for node in ast.walk(function) if isinstance(node, ast.Constant)}
            places = {Place(FILE, line) for line in range(function.lineno, (function.end_lineno or 0) + 1)}
            patched = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
            yield Shim(function.name, until[1], places, strings | {node.attr for node in attributes}, patched)


def excused(findings: list[Finding], root: Path, version: str, mentioned: set[str]) -> list[Finding]:
    """Lower the breaks that are inside a shim, or that a shim bridges."""
    shims = list(read(root))

    def judge(finding: Finding) -> Finding:
        for shim in shims if finding.level is Level.BREAK else []:
            if finding.place in shim.places:
                return replace(finding, level=Level.NOTE, text=f"{finding.text} Only the shim `{shim.name}` uses it.")
            if finding.subject.rpartition(".")[2] in shim.names and shim.holds(version, mentioned):
                return replace(finding, level=Level.NOTE, text=f"{finding.text} The shim `{shim.name}` bridges it.")
        return finding

    return [judge(finding) for finding in findings]
