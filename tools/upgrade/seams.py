"""What a candidate changes for the plugin: mypy's new errors, and what no type checker reports."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from mypy import nodes
from packaging.version import Version

from .report import Finding, Level, Place
from .typecheck import Parameters, Program, Use, all_names, member, parameters

SHIMS = "vllm_spyre/adapter/shims/releases.py"
# mypy's errors that fail at run time. The others are about types, which vLLM often states loosely.
FATAL = re.compile(r'\[(call-arg|attr-defined)\]|is read-only|Item "(?!None").*\[union-attr\]')
SUBJECT = re.compile(r'(?:for|to|attribute|Property) "(\w+)"')  # the function or field that such an error names
# An attribute that is not being assigned, or a name in quotes.
MENTION = re.compile(r"""\.(\w+)\b(?! =[^=]|: [^\n]* = )|["'](\w+)["']""")
REMOTE_CALL = re.compile(r"""collective_rpc\((?:\s*#.*)?\s*(?:method=)?["'](\w+)["']""")
GONE = {"override": "Gone, so our override has no effect.", "set": "Gone, so setting it has no effect."}


def function(node: nodes.SymbolNode | None) -> nodes.FuncDef | None:
    """The node as a plain function. A property is none, since it is used as a field."""
    if isinstance(node, nodes.OverloadedFuncDef):
        node = node.impl or node.items[0]
    node = node.func if isinstance(node, nodes.Decorator) and not node.var.is_property else node
    return node if isinstance(node, nodes.FuncDef) else None


def gone(use: Use, old: Program, new: Program) -> Finding:
    scope = new.scope(use.owner)
    text = GONE.get(use.how, "Gone.") if old.uses[use] else "In neither version."
    if use.how != "import" and not scope:
        return Finding(Level.BREAK, use.owner, "Gone.", use.place)  # one row for the class, not one for each member
    if use.how == "import" and (homes := new.homes(use.name, use.owner)):
        text += f" One of that name is in `{homes[0]}`."
    elif similar := get_close_matches(use.name, all_names(scope) - old.names[use.owner], 1, 0.5):
        text += f" Perhaps it is `{similar[0]}`."
    return Finding(Level.BREAK, use.title, text, use.place)


def changed_names(old: Program, new: Program) -> Iterator[Finding]:
    """Look each name up in the candidate. mypy is silent where we assign or override it, or behind a lost import."""
    resolved = {(use.place, use.name): node for use, node in new.uses.items()}  # a value may be of another class now
    called = {title for _, title in old.calls}
    for use, was in old.uses.items():
        now = member(new.scope(use.owner), use.name) or resolved.get((use.place, use.name))
        before, after, ours = function(was), function(now), function(old.overrides.get(use.place))
        if not now and (was or "__getattr__" not in old.names[use.owner]):
            yield gone(use, old, new)
        elif use.how != "import" and bool(before) != bool(after):
            yield Finding(Level.BREAK, use.title, f"It is {'now' if after else 'no longer'} a function.", use.place)
        elif use.how == "override" and before and after and ours:
            built_by_us = use.name == "__init__" and ours.info.name in called  # then vLLM passes it nothing
            faults = [] if built_by_us else override_faults(parameters(ours), parameters(before), parameters(after))
            yield from signature(use.title, use.place, parameters(before), parameters(after), faults)
    for use in new.uses:
        if use.how == "override" and use.place not in old.overrides:
            yield Finding(Level.REVIEW, use.title, "New, and ours of the same name now overrides it.", use.place)


def shifted(count: int, old: Parameters, new: Parameters) -> list[str]:
    """The first `count` positions that now mean something else. A mere new name does not."""
    before, after = ([name for name, kind in both.items() if kind.is_positional()] for both in (old, new))
    return [
        f"argument {position} is now `{now}`, not `{was}`"
        for position, (was, now) in enumerate(zip(before[:count], after), 1)
        if was != now and (was in new or now in old)
    ]


def override_faults(ours: Parameters, old: Parameters, new: Parameters) -> list[str]:
    faults = shifted(sum(kind.is_positional() for kind in ours.values()), old, new)
    if not any(kind.is_star() for kind in ours.values()):
        added = [name for name, kind in new.items() if name not in old | ours and not kind.is_star()]
        faults += [f"vLLM may pass `{name}`, which our override does not take" for name in added]
    removed = [name for name, kind in ours.items() if kind.is_required() and name in old and name not in new]
    return faults + [f"our override needs `{name}`, which is gone" for name in removed]


def signature(title: str, place: Place, old: Parameters, new: Parameters, faults: list[str]) -> Iterator[Finding]:
    changes = [f"gains `{name}`" for name in new if name not in old]
    changes += [f"loses `{name}`" for name in old if name not in new]
    if faults:
        yield Finding(Level.BREAK, title, f"The signature changed: {'; '.join(faults)}.", place)
    elif changes:
        yield Finding(Level.REVIEW, title, f"The signature {', '.join(changes)}.", place)


def changed_calls(old: Program, new: Program) -> Iterator[Finding]:
    """mypy accepts swapped arguments if their types agree, and says nothing of a new optional one."""
    for (place, title), (before, positional) in old.calls.items():
        after, _ = new.calls.get((place, title), (before, 0))
        yield from signature(title, place, before, after, shifted(positional, before, after))


def search(pattern: re.Pattern[str], *folders: Path) -> set[str]:
    texts = (path.read_text() for folder in folders for path in folder.rglob("*.py"))
    return {match[match.lastindex or 0] for text in texts for match in pattern.finditer(text)}


def changed_bases(old: Program, new: Program, pinned: Path, candidate: Path) -> Iterator[Finding]:
    """New abstract methods, and the worker's methods that the engine calls by name."""
    before, after = (search(REMOTE_CALL, vllm / "v1/engine", vllm / "v1/executor") for vllm in (pinned, candidate))
    for place, info in new.subclasses.items():
        known = dict(old.subclasses[place].abstract_attributes) if place in old.subclasses else {}
        for name, status in info.abstract_attributes:
            # Python enforces @abstractmethod alone, but mypy counts a Protocol's fields and empty methods too.
            enforced = status == nodes.IS_ABSTRACT and not isinstance(member(info, name), nodes.Var)
            if name not in known:
                level = Level.BREAK if enforced else Level.REVIEW
                yield Finding(level, f"{info.name}.{name}", "Abstract in vLLM, and we do not define it.", place)
        if any(base.name == "WorkerBase" for base in info.mro):
            for name in sorted((before - after) & info.names.keys()):
                method = replace(place, line=info.names[name].node.line)
                if method not in old.overrides:
                    yield Finding(Level.BREAK, f"{info.name}.{name}", "The engine no longer calls it.", method)
            for name in sorted(after - before - info.names.keys()):
                text = f"The engine now calls it by name, and we {'inherit' if member(info, name) else 'lack'} it."
                yield Finding(Level.REVIEW, f"{info.name}.{name}", text, place)


def excuse(finding: Finding, shim: ast.FunctionDef, version: str, mentioned: set[str]) -> Finding:
    """Make a note of a finding that is inside a `@shim(until=...)`, or that such a shim bridges."""
    until = re.search(r"shim\(.*until='([\d.]+)'", " ".join(map(ast.unparse, shim.decorator_list)))
    if not until or finding.level is Level.NOTE:
        return finding
    if Place(SHIMS, shim.lineno) <= finding.place <= Place(SHIMS, shim.end_lineno):
        return replace(finding, level=Level.NOTE, text=f"{finding.text} Only the shim `{shim.name}` uses it.")
    attributes = [node for node in ast.walk(shim) if isinstance(node, ast.Attribute)]
    strings = {node.value for node in ast.walk(shim) if isinstance(node, ast.Constant)}
    patched = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    works = Version(version) < Version(until[1]) and patched <= mentioned
    if works and finding.subject.rpartition(".")[2] in strings | {node.attr for node in attributes}:
        return replace(finding, level=Level.NOTE, text=f"{finding.text} The shim `{shim.name}` bridges it.")
    return finding


def compare(root: Path, pinned: Path, candidate: Path, version: str) -> tuple[list[Finding], int]:
    """Given two `vllm` folders, return what changes for the plugin, and how many of its lines use vLLM."""
    old, new = Program(root, pinned), Program(root, candidate)
    findings = [*changed_names(old, new), *changed_bases(old, new, pinned, candidate)]
    mentioned = search(MENTION, candidate)
    unused = search(MENTION, pinned) - mentioned
    for use in new.uses:
        if use.how in ("override", "set") and use.name in unused:
            findings.append(Finding(Level.BREAK, use.title, "Still defined, but vLLM no longer uses it.", use.place))
    # A lost name is reported once, and not again for each error that follows from it on the same line.
    explained = {finding.place for finding in findings if finding.level is Level.BREAK}
    for place, message in sorted(new.errors - old.errors):
        if place not in explained or "[call-arg]" in message:
            level = Level.BREAK if FATAL.search(message) else Level.REVIEW
            named = SUBJECT.search(message)
            findings.append(Finding(level, named[1] if named else "types", f"mypy: {message}", place))
    explained = {finding.place for finding in findings if finding.level is Level.BREAK}
    findings += [call for call in changed_calls(old, new) if call.level is Level.BREAK or call.place not in explained]
    for shim in ast.parse((root / SHIMS).read_text()).body:
        if isinstance(shim, ast.FunctionDef):
            findings = [excuse(finding, shim, version, mentioned) for finding in findings]
    return findings, len({use.place for use in old.uses})
