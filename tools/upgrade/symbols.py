"""A vLLM name as a plain record, and how to find it in another version."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from mypy.nodes import ArgKind, Decorator, FuncDef, MypyFile, OverloadedFuncDef, SymbolNode, TypeInfo, Var
from mypy.types import CallableType

from .program import Program


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: ArgKind


@dataclass(frozen=True)
class Symbol:
    owner: str  # the module or class, in full
    name: str
    kind: str  # module, class, function or field
    type: str = ""  # of a field, or of a function's result
    parameters: tuple[Parameter, ...] | None = None  # without self; None where there is no single signature
    read_only: bool = False

    @property
    def title(self) -> str:
        """Class.member, or the whole path of a module's member."""
        last = self.owner.rpartition(".")[2]
        return f"{last if last.lstrip('_')[:1].isupper() else self.owner}.{self.name}".lstrip(".")


def in_vllm(fullname: str) -> bool:
    return fullname.partition(".")[0] == "vllm"


def short(annotation: object) -> str:
    """A type without its modules, so that a class which only moved reads the same."""
    return re.sub(r"\b(?:\w+\.)+|, fallback=[\w.]+", "", str(annotation or "Any"))


def describe(owner: str, name: str, node: SymbolNode | None) -> Symbol:
    if isinstance(node, MypyFile | TypeInfo):
        return Symbol(owner, name, "module" if isinstance(node, MypyFile) else "class")
    if isinstance(node, OverloadedFuncDef):
        if not node.is_property:
            return Symbol(owner, name, "function")
        node = node.items[0]
    function = node.func if isinstance(node, Decorator) else node
    if not isinstance(function, FuncDef):
        return Symbol(owner, name, "field", short(node.type) if isinstance(node, Var) else "")
    result = short(function.type.ret_type if isinstance(function.type, CallableType) else None)
    if isinstance(node, Decorator) and node.var.is_property:
        return Symbol(owner, name, "field", result, read_only=not node.var.is_settable_property)
    parameters = [Parameter(name or "_", kind) for name, kind in zip(function.arg_names, function.arg_kinds)]
    bound = bool(function.info) and (not function.is_static or name == "__new__")
    return Symbol(owner, name, "function", result, tuple(parameters[bound:]))


def member(scope: MypyFile | TypeInfo, name: str) -> Symbol | None:
    """What vLLM defines under this name in a module, or in a class and its bases. Our own classes are passed over."""
    for part in scope.mro if isinstance(scope, TypeInfo) else [scope]:
        if in_vllm(part.fullname) and (entry := part.names.get(name)):
            node = entry.node
            if isinstance(node, Var) and node.is_suppressed_import:
                return Symbol(part.fullname, name, "module")
            return describe(part.fullname, name, node)
    return None


def homes(program: Program, name: str, near: str) -> list[str]:
    """The vLLM modules that define this name, those most like the module `near` first."""
    found = [
        module
        for module, tree in sorted(program.modules.items())
        if in_vllm(module) and (entry := tree.names.get(name)) and entry.fullname == f"{module}.{name}"
    ]
    return sorted(found, key=lambda module: -SequenceMatcher(None, module, near).ratio())


def scope(program: Program, fullname: str) -> MypyFile | TypeInfo | None:
    """The module or class of this name. A class is followed to another module."""
    if fullname in program.modules:
        return program.modules[fullname]
    module, _, name = fullname.rpartition(".")
    for home in (module, *homes(program, name, module)):
        entry = program.modules[home].names.get(name) if home in program.modules else None
        if entry and isinstance(entry.node, TypeInfo):
            return entry.node
    return None
