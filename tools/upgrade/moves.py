"""What moved between two versions of vLLM, among the things that we use."""

from collections.abc import Iterator
from difflib import get_close_matches

from mypy.nodes import MypyFile

from . import signatures, symbols, uses
from .findings import Finding, Level, Place
from .program import Program
from .symbols import Symbol
from .uses import Use

LOSS = {
    "override": "Gone, so our override has no effect.",
    "set": "Gone, so setting it has no effect.",
}


def successor(use: Use, old: Program, new: Program) -> str:
    """A hint: where the name is now, or a new name like it."""
    name = use.symbol.name
    if use.how == "import" and (homes := symbols.homes(new, name)):
        return f" It is in `{homes[0]}`."
    before, after = symbols.scope(old, use.symbol.owner), symbols.scope(new, use.symbol.owner)
    similar = get_close_matches(name, set(after.names) - set(before.names), 1, 0.5) if before and after else []
    return f" Perhaps it is `{similar[0]}`." if similar else ""


def changes(use: Use, now: Symbol) -> Iterator[tuple[Level, str]]:
    was = use.symbol
    if {was.kind, now.kind} == {"function", "field"}:
        # A module's function may become a callable value, but a method and a property are used differently.
        yield Level.REVIEW if use.how == "import" else Level.BREAK, f"Was a {was.kind}, and is now a {now.kind}."
        return
    if use.how == "set" and now.read_only and not was.read_only:
        yield Level.BREAK, "We set it, and it is now read-only."
    if use.how == "import" or (use.how == "read" and was.kind == "function"):
        return  # the call is a use of its own
    if was.parameters is not None and now.parameters is not None:
        faults: list[str] = []
        if use.call:
            known = set(signatures.call_faults(use.call, was.parameters, was.parameters))
            faults = [f for f in signatures.call_faults(use.call, was.parameters, now.parameters) if f not in known]
        elif use.ours and use.ours.parameters is not None:
            faults = list(signatures.override_faults(use.ours.parameters, was.parameters, now.parameters))
        if faults:
            yield Level.BREAK, f"The signature changed: {'; '.join(faults)}."
        elif difference := signatures.difference(was.parameters, now.parameters):
            yield Level.REVIEW, f"The signature {difference}. Our use still fits."
    if was.type != now.type and "Any" not in (was.type, now.type) and was.kind == now.kind:
        what = "result" if was.kind == "function" else "type"
        yield Level.REVIEW, f"Its {what} was `{was.type}`, and is now `{now.type}`."


def follow(use: Use, new: Program) -> Symbol | None:
    """Find the symbol by name, so that one lost import does not hide what else changed behind it."""
    if use.how == "import":
        return None
    scope = symbols.scope(new, use.through)
    if found := scope and symbols.member(scope, use.symbol.name):
        return found
    if use.call and (scope is None or isinstance(scope, MypyFile)) and (homes := symbols.homes(new, use.symbol.name)):
        return symbols.member(new.modules[homes[0]], use.symbol.name) if "__" not in use.symbol.name else None
    return None


def lost(use: Use, old: Program, new: Program) -> Finding:
    symbol = use.symbol
    if use.through not in old.modules and not symbols.scope(new, use.through):
        return Finding(Level.BREAK, use.through, "Gone.", use.place)  # one row for the class, not one for each member
    return Finding(Level.BREAK, symbol.title, LOSS.get(use.how, "Gone.") + successor(use, old, new), use.place)


def unfinished(old: Program, new: Program) -> Iterator[Finding]:
    """Abstract methods that are new to our classes."""
    before = {info.fullname: dict(info.abstract_attributes) for _, info in uses.subclasses(old)}
    for file, info in uses.subclasses(new):
        for name, _ in info.abstract_attributes:
            if name not in before.get(info.fullname, {}) and (symbol := symbols.member(info, name)):
                text = f"Abstract, and `{info.name}` does not define it."
                yield Finding(Level.BREAK, symbol.title, text, Place(file, info.line))


def adopted(use: Use) -> Iterator[Finding]:
    """A use that only the candidate has: by chance, or because the code was already adapted to it."""
    if use.how == "override":
        yield Finding(Level.REVIEW, use.symbol.title, "New, and ours of the same name now overrides it.", use.place)
    elif use.call and (parameters := use.symbol.parameters) is not None:
        for fault in signatures.call_faults(use.call, parameters, parameters):
            yield Finding(Level.BREAK, use.symbol.title, f"New, and {fault}.", use.place)


def compare(old: Program, new: Program) -> Iterator[Finding]:
    before, after = uses.find(old), {use.key: use for use in uses.find(new)}
    for use in before:
        if now := (after[use.key].symbol if use.key in after else follow(use, new)):
            for level, text in changes(use, now):
                yield Finding(level, use.symbol.title, text, use.place)
        else:
            yield lost(use, old, new)
    known = {use.key for use in before}
    for use in after.values():
        if use.key not in known:
            yield from adopted(use)
    yield from unfinished(old, new)
    imported = {(use.place, use.symbol.name) for use in (*before, *after.values()) if use.how == "import"}
    for place, module, name in uses.imports(new):
        if (place, name) not in imported and not (module in new.modules and "__getattr__" in new.modules[module].names):
            yield Finding(Level.BREAK, f"{module}.{name}", "In neither version.", place)
