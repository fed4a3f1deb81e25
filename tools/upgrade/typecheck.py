"""Run mypy on the plugin against one vLLM. Keep its errors, and each name of vLLM's that the plugin uses."""

import ast
import importlib.util
import re
import tempfile
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from mypy import build, errorcodes, nodes, types
from mypy.errors import CompileError
from mypy.find_sources import create_source_list
from mypy.options import Options
from mypy.server.subexpr import get_subexpressions

from . import Stop
from .report import Place

# vLLM's records get their constructors from these. All other libraries stay unread, which saves minutes.
RECORD_LIBRARIES = ("msgspec", "pydantic")
Scope = nodes.MypyFile | nodes.TypeInfo
Parameters = dict[str, nodes.ArgKind]  # in order, without self


@dataclass(frozen=True)
class Use:
    place: Place
    how: str  # import, read, set or override
    owner: str  # the vLLM module or class by which we reach the name, in full
    name: str

    @property
    def title(self) -> str:
        """Class.member, or the whole path of a module's member."""
        last = self.owner.rpartition(".")[2]
        return f"{last if last.lstrip('_')[:1].isupper() else self.owner}.{self.name}"


def installed(package: str) -> Path:
    return Path(importlib.util.find_spec(package).origin).parent


def run_mypy(root: Path, vllm: Path) -> build.BuildResult:
    with tempfile.TemporaryDirectory() as work:
        for package in (vllm, *map(installed, RECORD_LIBRARIES)):
            Path(work, package.name).symlink_to(package)
        options = Options()
        options.mypy_path, options.cache_dir, options.python_executable = [work], f"{work}/.cache", None
        options.follow_imports, options.ignore_missing_imports, options.check_untyped_defs = "silent", True, True
        options.disabled_error_codes = {errorcodes.METHOD_ASSIGN}  # the shims do that on purpose
        sources = create_source_list([str(root / "vllm_spyre")], options)
        try:
            # Keeping syntax trees makes mypy check every function. So vLLM is read first, and comes from the cache.
            build.build(sources, options)
            options.preserve_asts = options.export_types = True
            for source in sources:
                source.text = Path(str(source.path)).read_text()  # given as text, a file is never taken from the cache
            return build.build(sources, options)
        except CompileError as error:
            raise Stop("mypy could not read the code:\n" + "\n".join(error.messages)) from None


def vllm_bases(scope: Scope | None) -> list[Scope]:
    parts = scope.mro if isinstance(scope, nodes.TypeInfo) else [scope]
    return [part for part in parts if part and part.fullname.partition(".")[0] == "vllm"]


def member(scope: Scope | None, name: str) -> nodes.SymbolNode | None:
    """What vLLM defines under this name in a module, or in a class and its bases. Our own classes are passed over."""
    return next((part.names[name].node for part in vllm_bases(scope) if name in part.names), None)


def all_names(scope: Scope | None) -> set[str]:
    return {name for part in vllm_bases(scope) for name in part.names}


def parameters(function: nodes.FuncDef | types.CallableType) -> Parameters:
    pairs = enumerate(zip(function.arg_names, function.arg_kinds))
    return {name or f"_{index}": kind for index, (name, kind) in pairs if name not in ("self", "cls")}


def classes(annotation: types.Type | None) -> list[nodes.TypeInfo]:
    """The classes in which a value of this type looks up its attributes."""
    match types.get_proper_type(annotation):
        case types.Instance(type=info) | types.TupleType(partial_fallback=types.Instance(type=info)):
            return [info]
        case types.UnionType(items=items):
            return [info for item in items for info in classes(item)]
        case types.TypeType(item=inner) | types.TypeVarType(upper_bound=inner):
            return classes(inner)
        case types.FunctionLike() as function if function.is_type_obj():
            return [function.type_object()]
    return []


class Program:
    """The plugin and one vLLM, as mypy understands them. Nothing is imported or run."""

    def __init__(self, root: Path, vllm: Path) -> None:
        result = run_mypy(root, vllm)
        self.modules, self.types = result.files, result.types
        errors = re.findall(r"(vllm_spyre/\S+):(\d+): error: (.*)", "\n".join(result.errors))
        self.errors = {(Place(file, int(line)), message) for file, line, message in errors}
        # mypy loads definitions lazily from its latest run, so they are fetched now, before another version is read.
        self.uses: dict[Use, nodes.SymbolNode | None] = {}
        self.names: dict[str, set[str]] = {}  # all that each class or module in `uses` holds
        self.calls: dict[tuple[Place, str], tuple[Parameters, int]] = {}  # with the number of positional arguments
        self.subclasses: dict[Place, nodes.TypeInfo] = {}
        self.overrides: dict[Place, nodes.SymbolNode] = {}  # our own definitions
        for name, tree in self.modules.items():
            if name.partition(".")[0] == "vllm_spyre":
                file = Path(tree.path).relative_to(root).as_posix()
                syntax = list(ast.walk(ast.parse(Path(tree.path).read_text())))
                self._read_imports(file, syntax)
                self._read_expressions(file, tree, syntax)
                self._read_subclasses(file, tree)

    def _read_imports(self, file: str, syntax: list[ast.AST]) -> None:
        for node in syntax:
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
                path = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if path.startswith("vllm."):
                    module, _, name = path.rpartition(".")
                    use = Use(Place(file, node.lineno), "import", module, name)
                    self.uses[use] = self.modules.get(path) or member(self.modules.get(module), name)
                    self.names[module] = all_names(self.modules.get(module))

    def _read_expressions(self, file: str, tree: nodes.MypyFile, syntax: list[ast.AST]) -> None:
        attributes = [node for node in syntax if isinstance(node, ast.Attribute)]
        stores = {(node.lineno, node.attr) for node in attributes if isinstance(node.ctx, ast.Store)}
        for node in get_subexpressions(tree):
            place = Place(file, node.line)
            if isinstance(node, nodes.MemberExpr | nodes.SuperExpr):
                for scope in self._receivers(node):
                    self._add(place, "set" if (node.line, node.name) in stores else "read", scope, node.name)
            elif isinstance(node, nodes.CallExpr):
                self._read_wrapping(place, node)
                callee = types.get_proper_type(self.types.get(node.callee))
                if isinstance(callee, types.CallableType) and callee.name:
                    title = ".".join(reversed(callee.name.split(" of ")))  # mypy says "method of Class"
                    self.calls[place, title] = parameters(callee), node.arg_kinds.count(nodes.ARG_POS)

    def _read_wrapping(self, place: Place, call: nodes.CallExpr) -> None:
        """`shims.around` takes the name that it replaces as a string."""
        match call.callee, call.args:
            case nodes.NameExpr(name="around"), [nodes.RefExpr(node=owner), nodes.StrExpr(value=name)]:
                if isinstance(owner, Scope):
                    self._add(place, "set", owner, name)

    def _read_subclasses(self, file: str, tree: nodes.MypyFile) -> None:
        for info in (entry.node for entry in tree.names.values()):
            if isinstance(info, nodes.TypeInfo) and info.module_name == tree.fullname and vllm_bases(info):
                self.subclasses[Place(file, info.line)] = info
                for name, entry in info.names.items():
                    if entry.node and not entry.plugin_generated and member(info, name):
                        self.overrides[Place(file, entry.node.line)] = entry.node
                        self._add(Place(file, entry.node.line), "override", info, name)

    def _receivers(self, node: nodes.MemberExpr | nodes.SuperExpr) -> list[Scope]:
        if isinstance(node, nodes.SuperExpr):
            return [node.info] if node.info else []
        if isinstance(node.expr, nodes.RefExpr) and isinstance(node.expr.node, Scope):
            return [node.expr.node]
        return [*classes(self.types.get(node.expr))]

    def _add(self, place: Place, how: str, scope: Scope, name: str) -> None:
        if owner := next((base for base in vllm_bases(scope) if member(base, name)), None):
            self.uses[Use(place, how, owner.fullname, name)] = member(owner, name)
            self.names[owner.fullname] = all_names(owner)

    def scope(self, fullname: str) -> Scope | None:
        """The module or class of this name. A class is followed to another module."""
        if fullname in self.modules:
            return self.modules[fullname]
        module, _, name = fullname.rpartition(".")
        found = (member(self.modules.get(home), name) for home in (module, *self.homes(name, module)))
        return next((node for node in found if isinstance(node, nodes.TypeInfo)), None)

    def homes(self, name: str, near: str) -> list[str]:
        """The vLLM modules that define this name, those most like the module `near` first."""
        found = {module: member(tree, name) for module, tree in sorted(self.modules.items())}
        homes = [module for module, node in found.items() if node and node.fullname == f"{module}.{name}"]
        return sorted(homes, key=lambda module: -SequenceMatcher(None, module, near).ratio())
