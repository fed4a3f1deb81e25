"""What types cannot show: hooks and levers that vLLM no longer looks at, and calls that it makes by name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import uses
from .findings import Finding, Level, Place
from .program import Program
from .survey import Survey

# An attribute that is not being assigned, or a name in quotes.
MENTION = re.compile(r"""\.(\w+)\b(?! =[^=]|: [^\n]* = )|["'](\w+)["']""")
REMOTE_CALL = re.compile(r"""collective_rpc\((?:\s*#.*)?\s*(?:method=)?["'](\w+)["']""")
CALLERS = ("v1/engine", "v1/executor")


@dataclass(frozen=True)
class Wiring:
    mentioned: set[str]
    remote: set[str]  # worker methods that the engine calls


def read(vllm: Path) -> Wiring:
    wiring = Wiring(set(), set())
    for path in vllm.rglob("*.py"):
        text = path.read_text()
        wiring.mentioned.update(attribute or quoted for attribute, quoted in MENTION.findall(text))
        if path.relative_to(vllm).as_posix().startswith(CALLERS):
            wiring.remote.update(REMOTE_CALL.findall(text))
    return wiring


def compare(old: Survey, new: Program, before: Wiring, after: Wiring) -> Iterator[Finding]:
    hooks = [use for use in uses.find(new) if use.how in ("override", "set")]
    for use in hooks:
        if use.symbol.name in before.mentioned - after.mentioned:
            yield Finding(Level.BREAK, use.symbol.title, "Still defined, but vLLM no longer uses it.", use.place)
    declared = {use.symbol.name for use in (*hooks, *old.uses) if use.how == "override"}
    for file, info in uses.subclasses(new):
        if not any(base.name == "WorkerBase" for base in info.mro):
            continue
        for name in sorted(before.remote - after.remote - declared):
            if (entry := info.names.get(name)) and entry.node:
                text = "The engine no longer calls it."
                yield Finding(Level.BREAK, f"{info.name}.{name}", text, Place(file, entry.node.line))
        for name in sorted(after.remote - before.remote):
            if name not in info.names:
                # Whether the call is on a path that we take is for the contract tests to show.
                text = "The engine now calls it by name, and we " + ("inherit it." if info.get(name) else "lack it.")
                yield Finding(Level.REVIEW, f"{info.name}.{name}", text, Place(file, info.line))
