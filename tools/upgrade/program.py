"""Our package and one vLLM, as mypy understands them. Nothing is imported or run."""

import ast
import importlib.util
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mypy import build
from mypy.errors import CompileError
from mypy.find_sources import create_source_list
from mypy.nodes import Expression, MypyFile
from mypy.options import Options
from mypy.types import Type

from . import Stop

PACKAGE = "vllm_spyre"
# vLLM's records get their constructors from these. All other libraries stay unread, which saves minutes.
RECORD_LIBRARIES = ("msgspec", "pydantic")


@dataclass(frozen=True)
class Program:
    modules: dict[str, MypyFile]
    types: dict[Expression, Type]  # of our expressions
    ours: dict[str, MypyFile]  # by path from the project's root
    syntax: dict[str, ast.Module]  # the same files, as Python parses them


def installed(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if not spec or not spec.origin:
        raise Stop(f"{package} is not installed: run `make install`.")
    return Path(spec.origin).parent


def analyse(root: Path, vllm: Path) -> Program:
    with tempfile.TemporaryDirectory() as work:
        for package in (vllm, *map(installed, RECORD_LIBRARIES)):
            Path(work, package.name).symlink_to(package)
        options = Options()
        options.mypy_path, options.cache_dir, options.python_executable = [work], f"{work}/.cache", None
        options.follow_imports, options.ignore_missing_imports, options.check_untyped_defs = "silent", True, True
        sources = create_source_list([str(root / PACKAGE)], options)
        try:
            # Keeping syntax trees makes mypy check every function. So vLLM is read first, and comes from the cache.
            build.build(sources, options)
            options.preserve_asts = options.export_types = True
            for source in sources:
                source.text = Path(str(source.path)).read_text()  # given as text, a file is never taken from the cache
            result = build.build(sources, options)
        except CompileError as error:
            raise Stop("mypy could not read the code:\n" + "\n".join(error.messages)) from None
    names = [Path(str(source.path)).relative_to(root).as_posix() for source in sources]
    ours = {name: result.files[source.module] for name, source in zip(names, sources)}
    syntax = {name: ast.parse(source.text or "") for name, source in zip(names, sources)}
    return Program(result.files, result.types, ours, syntax)
