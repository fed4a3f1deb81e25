"""Every place where our code touches vLLM, read from the code itself."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mypy import nodes, types
from mypy.server.subexpr import get_subexpressions

from .findings import Place
from .program import Program
from .symbols import Symbol, describe, in_vllm, member

Scope = nodes.MypyFile | nodes.TypeInfo


@dataclass(frozen=True)
class Call:
    positional: int
    keywords: tuple[str, ...]
    spreads: bool  # has * or **, which may hold anything


@dataclass(frozen=True)
class Use:
    place: Place
    column: int  # where the expression ends
    how: str  # import, read, set, call or override
    through: str  # the vLLM module or class by which we reach it
    symbol: Symbol
    call: Call | None = None
    ours: Symbol | None = None  # what overrides it, where vLLM is the caller

    @property
    def key(self) -> tuple[Place, int, str, str]:
        """The same for one use, whichever vLLM it is read against."""
        return self.place, self.column, self.how, self.symbol.name


def reach(scope: Scope, name: str) -> tuple[str, Symbol] | None:
    for part in scope.mro if isinstance(scope, nodes.TypeInfo) else [scope]:
        if in_vllm(part.fullname) and (symbol := member(part, name)):
            return part.fullname, symbol
    return None


def classes(annotation: types.Type | None) -> Iterator[nodes.TypeInfo]:
    match types.get_proper_type(annotation):
        case types.Instance(type=info):
            yield info
        case types.UnionType(items=items):
            for item in items:
                yield from classes(item)
        case (
            types.TypeType(item=inner) | types.TupleType(partial_fallback=inner) | types.TypeVarType(upper_bound=inner)
        ):
            yield from classes(inner)
        case types.FunctionLike() as function if function.is_type_obj():
            yield function.type_object()


def targets(program: Program, expression: nodes.Expression) -> list[tuple[Scope, str]]:
    """Where an attribute is looked up."""
    if isinstance(expression, nodes.SuperExpr) and expression.info:
        return [(expression.info, expression.name)]
    if not isinstance(expression, nodes.MemberExpr):
        return []
    if isinstance(expression.expr, nodes.RefExpr) and isinstance(expression.expr.node, Scope):
        return [(expression.expr.node, expression.name)]
    return [(info, expression.name) for info in classes(program.types.get(expression.expr))]


def callees(program: Program, callee: nodes.Expression) -> list[tuple[Scope, str]]:
    """The vLLM functions that a call runs. A call that lands in our own override is not one."""
    node = callee.node if isinstance(callee, nodes.RefExpr) else None
    if isinstance(node, nodes.TypeInfo):
        found: list[tuple[Scope, str]] = [(node, "__new__" if node.is_named_tuple else "__init__")]
    elif isinstance(callee, nodes.NameExpr) and isinstance(node, nodes.FuncDef | nodes.Decorator):
        module, _, name = node.fullname.rpartition(".")
        found = [(program.modules[module], name)] if module in program.modules else []
    else:
        found = targets(program, callee) + [(info, "__call__") for info in classes(program.types.get(callee))]
    return [(scope, name) for scope, name in found if isinstance(callee, nodes.SuperExpr) or not is_ours(scope, name)]


def is_ours(scope: Scope, name: str) -> bool:
    """The constructor generated for a record of ours is not: most of its fields are the base's."""
    holder = scope.get_containing_type_info(name) if isinstance(scope, nodes.TypeInfo) else scope
    entry = holder.names.get(name) if holder and not in_vllm(holder.fullname) else None
    return entry is not None and not entry.plugin_generated


def in_expressions(program: Program, file: str) -> Iterator[Use]:
    stores = {
        (node.lineno, node.col_offset, node.attr)
        for node in ast.walk(program.syntax[file])
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }
    for node in get_subexpressions(program.ours[file]):
        call = None
        if isinstance(node, nodes.CallExpr):
            keywords = tuple(name for name in node.arg_names if name)
            call = Call(node.arg_kinds.count(nodes.ARG_POS), keywords, any(kind.is_star() for kind in node.arg_kinds))
        for scope, name in (
            callees(program, node.callee) if isinstance(node, nodes.CallExpr) else targets(program, node)
        ):
            if found := reach(scope, name):
                how = "call" if call else "set" if (node.line, node.column, name) in stores else "read"
                yield Use(Place(file, node.line), node.end_column or 0, how, *found, call)


def subclasses(program: Program) -> Iterator[tuple[str, nodes.TypeInfo]]:
    """Our classes that derive from vLLM's, each with its file."""
    for file, tree in program.ours.items():
        for entry in tree.names.values():
            info = entry.node
            if not isinstance(info, nodes.TypeInfo) or info.module_name != tree.fullname:
                continue
            if any(in_vllm(base.fullname) for base in info.mro):
                yield file, info


def in_subclasses(program: Program) -> Iterator[Use]:
    built_by_us = {
        node.callee.fullname
        for tree in program.ours.values()
        for node in get_subexpressions(tree)
        if isinstance(node, nodes.CallExpr) and isinstance(node.callee, nodes.RefExpr)
    }
    for file, info in subclasses(program):
        for name, entry in info.names.items():
            if entry.node and not entry.plugin_generated and (found := reach(info, name)):
                if name == "__init__" and info.fullname in built_by_us:
                    continue  # its parameters are our own affair
                use = Use(Place(file, entry.node.line), 0, "override", *found)
                yield replace(use, ours=describe(info.fullname, name, entry.node))


def imports(program: Program) -> Iterator[tuple[Place, str, str]]:
    """Each name that we import from vLLM, with its module."""
    for file, tree in program.syntax.items():
        for node in ast.walk(tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
                path = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if path.startswith("vllm."):
                    module, _, name = path.rpartition(".")
                    yield Place(file, alias.lineno), module, name


def in_imports(program: Program) -> Iterator[Use]:
    for place, module, name in imports(program):
        if f"{module}.{name}" in program.modules:
            yield Use(place, 0, "import", module, Symbol(module, name, "module"))
        elif module in program.modules and (found := reach(program.modules[module], name)):
            yield Use(place, 0, "import", *found)


def find(program: Program) -> list[Use]:
    inside = [use for file in program.ours for use in in_expressions(program, file)]
    return [*in_imports(program), *in_subclasses(program), *inside]
