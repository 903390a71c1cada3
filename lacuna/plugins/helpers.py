"""Finds the helper files that a plugin imports, and runs their stored text in any process."""

import ast
import builtins
import linecache
import os
import sys
import tokenize
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.metadata import packages_distributions
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from lacuna.common.files import hash_json


class Helper(NamedTuple):
    module: str
    file: str
    """The module's file, or the folder of a package that has no `__init__.py`."""
    source: str


def read_source(path: Path) -> str:
    with tokenize.open(path) as stream:
        return stream.read()


def find_helpers(path: Path, source: str, package: str | None) -> tuple[Helper, ...]:
    """Follow a plugin's import statements to the files that are the user's own.

    Those of a plugin file lie beside it or on PYTHONPATH, and no installed module has their name.
    Those of an installed plugin belong to its `package`.
    """
    search_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    roots = [*map(Path, search_path), path.parent]
    if package:
        roots = [path.parents[package.count(".") + 1]]
    found: dict[str, Helper] = {}
    waiting = list(_imported(source, str(path), package or ""))
    while waiting:
        top = (name := waiting.pop()).partition(".")[0]
        own = top == package.partition(".")[0] if package else not _is_installed(top, roots)
        if name in found or not own or not (file := _locate(name, roots)):
            continue
        found[name] = Helper(name, str(file), "" if file.is_dir() else read_source(file))
        inside = name if _is_package(file) else name.rpartition(".")[0]
        waiting += _imported(found[name].source, str(file), inside)
    return tuple(helper for _, helper in sorted(found.items()) if helper.file != str(path))


def _imported(source: str, file: str, package: str) -> Iterator[str]:
    """Yield each name that an import statement may load, with the packages above it."""
    for node in ast.walk(ast.parse(source, file)):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            # Under the placeholder `_`, a relative import also resolves outside any package.
            base = resolve_name("." * node.level + (node.module or ""), f"_.{package}".rstrip("."))
            names = [f"{base}.{alias.name}".removeprefix("_.") for alias in node.names]
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[: n + 1]) for n in range(len(parts)))


def _is_installed(top: str, roots: Sequence[Path]) -> bool:
    if top in ("lacuna", "orchestrator") or top in sys.stdlib_module_names:
        return True
    if not (file := _locate(top, roots)):
        return True
    spec = None if top in sys.modules and not sys.modules[top].__spec__ else find_spec(top)
    elsewhere = spec and spec.origin and Path(spec.origin).resolve() != file
    return bool(elsewhere) or top in packages_distributions()


def _locate(name: str, roots: Sequence[Path]) -> Path | None:
    places = [root.resolve().joinpath(*name.split(".")) for root in roots]
    files = (file for place in places for file in (place / "__init__.py", Path(f"{place}.py")))
    file = next(filter(Path.is_file, files), None) or next(filter(Path.is_dir, places), None)
    return file and file.resolve()


def _is_package(file: Path) -> bool:
    return file.suffix != ".py" or file.name == "__init__.py"


class HelperPackage(MetaPathFinder, Loader):
    """Serves helpers under a private package name, so that two versions of one cannot meet."""

    def __init__(self, helpers: Sequence[Helper]) -> None:
        self.name = f"_lacuna_helpers_{hash_json(helpers)[:16]}"
        self._helpers = {f"{self.name}.{helper.module}": helper for helper in helpers}
        sys.modules[self.name] = root = ModuleType(self.name)
        root.__path__ = []

    @classmethod
    @cache
    def of(cls, helpers: tuple[Helper, ...]) -> "HelperPackage":
        sys.meta_path.insert(0, package := cls(helpers))
        return package

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (helper := self._helpers.get(name)):
            return None
        spec, file = ModuleSpec(name, self), Path(helper.file)
        if _is_package(file):
            spec.submodule_search_locations = [str(file.parent if file.suffix else file)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        helper = self._helpers[module.__name__]
        self.run(module, helper.source, helper.file)

    def run(self, module: ModuleType, source: str, file: str) -> None:
        """Run `source` as a module whose import statements find the helpers first."""
        module.__file__ = file
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        texts = [[helper.module, helper.source] for helper in self._helpers.values()]
        vars(module).setdefault("__lacuna_source__", hash_json([source, texts]))
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), vars(module))

    def _import(
        self, name: str, scope: Any = None, _locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level or (top := f"{self.name}.{name.partition('.')[0]}") not in self._helpers:
            return __import__(name, scope, None, fromlist, level)
        module = __import__(f"{self.name}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[top]
