"""What moved between two versions of vLLM, among the things that we use."""

from collections.abc import Iterator
from difflib import get_close_matches

from . import signatures, symbols, uses
from .findings import Finding, Level, Place
from .program import Program
from .survey import Survey
from .symbols import Symbol
from .uses import Use

LOSS = {
    "override": "Gone, so our override has no effect.",
    "set": "Gone, so setting it has no effect.",
}


def successor(use: Use, old: Survey, new: Program) -> str:
    """A hint: where the name is now, or a new name like it."""
    name = use.symbol.name
    if use.how == "import" and (homes := symbols.homes(new, name, use.through)):
        return f" One of that name is in `{homes[0]}`."
    before, after = old.members.get(use.symbol.owner), symbols.scope(new, use.symbol.owner)
    similar = get_close_matches(name, set(after.names) - before, 1, 0.5) if before and after else []
    return f" Perhaps it is `{similar[0]}`." if similar else ""


def alternatives(annotation: str) -> list[str]:
    """The members of a union. One that holds a union itself stays whole."""
    members, depth = [""], 0
    for character in annotation:
        depth += (character == "[") - (character == "]")
        if character == "|" and not depth:
            members.append("")
        else:
            members[-1] += character
    return [member.strip() for member in members]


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
        elif difference := signatures.difference(*map(signatures.named, (was.parameters, now.parameters))):
            yield Level.REVIEW, f"The signature {difference}. Our use still fits."
    known_types = "Any" not in (was.type, now.type) and was.kind == now.kind
    if known_types and (difference := signatures.difference(alternatives(was.type), alternatives(now.type))):
        yield Level.REVIEW, f"Its {'result' if was.kind == 'function' else 'type'} {difference}."


def counterpart(use: Use, after: list[Use]) -> Symbol | None:
    """What the same expression means in the candidate. A value of a union type has one meaning for each class."""
    same = [other for other in after if other.key == use.key]
    return max(same, key=lambda other: other.through == use.through).symbol if same else None


def follow(use: Use, old: Survey, new: Program) -> Symbol | None:
    """Find the symbol by name, so that one lost import does not hide what else changed behind it."""
    name = use.symbol.name
    if use.through not in old.modules:
        scope = symbols.scope(new, use.through)
        return symbols.member(scope, name) if scope else None
    homes = symbols.homes(new, name, use.through) if use.call else []
    return symbols.member(new.modules[homes[0]], name) if homes else None


def lost(use: Use, old: Survey, new: Program) -> Finding:
    symbol = use.symbol
    if use.through not in old.modules and not symbols.scope(new, use.through):
        return Finding(Level.BREAK, use.through, "Gone.", use.place)  # one row for the class, not one for each member
    return Finding(Level.BREAK, symbol.title, LOSS.get(use.how, "Gone.") + successor(use, old, new), use.place)


def unfinished(old: Survey, new: Program) -> Iterator[Finding]:
    """Abstract methods that are new to our classes."""
    for file, info in uses.subclasses(new):
        for name, _ in info.abstract_attributes:
            if name not in old.abstract.get(info.fullname, ()) and (symbol := symbols.member(info, name)):
                text = f"Abstract, and `{info.name}` does not define it."
                yield Finding(Level.BREAK, symbol.title, text, Place(file, info.line))


def adopted(use: Use) -> Iterator[Finding]:
    """A use that only the candidate has: by chance, or because the code was already adapted to it."""
    if use.how == "override":
        yield Finding(Level.REVIEW, use.symbol.title, "New, and ours of the same name now overrides it.", use.place)
    elif use.call and (parameters := use.symbol.parameters) is not None:
        for fault in signatures.call_faults(use.call, parameters, parameters):
            yield Finding(Level.BREAK, use.symbol.title, f"New, and {fault}.", use.place)


def compare(old: Survey, new: Program) -> Iterator[Finding]:
    before, after = old.uses, uses.find(new)
    for use in before:
        if now := counterpart(use, after) or follow(use, old, new):
            for level, text in changes(use, now):
                yield Finding(level, use.symbol.title, text, use.place)
        else:
            yield lost(use, old, new)
    known = {use.key for use in before}
    for use in after:
        if use.key not in known:
            yield from adopted(use)
    yield from unfinished(old, new)
    imported = {(use.place, use.symbol.name) for use in (*before, *after) if use.how == "import"}
    for place, module, name in uses.imports(new):
        if (place, name) not in imported and not (module in new.modules and "__getattr__" in new.modules[module].names):
            yield Finding(Level.BREAK, f"{module}.{name}", "In neither version.", place)
