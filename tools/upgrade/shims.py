"""Allow for the plugin's shims, which exist to differ between versions."""

import ast
import re
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from .findings import Finding, Level

FILE = "vllm_spyre/adapter/shims.py"


def bridges(root: Path, version: str) -> dict[str, str]:
    """Each word in a `@shim(until=...)` function that this version runs, with the function's name."""
    text, words = (root / FILE).read_text(), {}
    for node in (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)):
        for decorator in node.decorator_list:
            until = re.match(r"shim\(.*until='([\d.]+)'", ast.unparse(decorator))
            if until and Version(version).release[:2] < Version(until[1]).release[:2]:
                code = node.body[1:] if ast.get_docstring(node) else node.body
                words |= dict.fromkeys(re.findall(r"\w+", "\n".join(map(ast.unparse, code))), node.name)
    return words


def excused(findings: list[Finding], root: Path, version: str) -> list[Finding]:
    words = bridges(root, version)

    def judge(finding: Finding) -> Finding:
        if finding.level is Level.BREAK and finding.place and finding.place.file == FILE:
            return replace(finding, level=Level.REVIEW, text=f"{finding.text} Only a shim uses it here.")
        if finding.level is Level.BREAK and (shim := words.get(finding.subject.rpartition(".")[2])):
            return replace(finding, level=Level.NOTE, text=f"{finding.text} The shim `{shim}` bridges it.")
        return finding

    return [judge(finding) for finding in findings]
