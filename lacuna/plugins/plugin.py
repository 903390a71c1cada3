"""Finds methods, localizers and scorers by name or by file, in the driver and in workers."""

import inspect
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Literal, get_origin

from pydantic_core import to_jsonable_python

from lacuna.api.method import Localizer, Method
from lacuna.api.scorer import Scorer
from lacuna.common.errors import USER_MODULES, InputError, about, describe, unknown
from lacuna.common.files import file_stamps, files_in, hash_content, hash_json, user_path
from lacuna.common.settings import Settings
from lacuna.data.corpus import locate
from lacuna.methods import LOCALIZERS, METHODS
from lacuna.methods.external import External
from lacuna.plugins.fingerprint import fingerprint, looks_at_itself
from lacuna.plugins.helpers import Helper, HelperPackage, find_helpers, read_source
from lacuna.plugins.scale import SCALE, Scaled
from lacuna.scorers import SCORERS
from lacuna.training import open_unlearning

Kind = Literal["method", "localizer", "scorer"]

BUILT_IN: dict[Kind, Any] = {"method": METHODS, "localizer": LOCALIZERS, "scorer": SCORERS}
_BASES: dict[Kind, type] = {"method": Method, "localizer": Localizer, "scorer": Scorer}


class Plugin(Settings):
    """A class with its parameters, in a form that can travel to a worker."""

    kind: Kind
    name: str
    params: dict[str, Any] = {}
    file: str | None = None
    source: str | None = None
    """The text of `file` when the sweep began. Workers never read the file itself."""
    helpers: tuple[Helper, ...] = ()
    """The user's own files that `file` imports, as they were when the sweep began."""
    attribute: str = ""
    package: str | None = None
    """The package of an entry point's module, for its relative imports."""
    inputs: dict[str, Any] = {}
    """The parameters that name files, with the hash of each content in place of its path."""
    is_external: bool = False
    """Whether this stands for the unknown method behind a checkpoint that was made elsewhere."""

    @property
    def cls(self) -> Any:
        if self.is_external:
            return External
        if self.source is None:
            return BUILT_IN[self.kind][self.name]
        module = _load_module(self.source, self.file, self.package, self.helpers)
        return getattr(module, self.attribute)

    @property
    def text(self) -> str | None:
        """The whole text of a user's file, with its helpers."""
        return self.source and _text(self.source, self.helpers)

    @property
    def code(self) -> str | None:
        """The part of that text which can change what the class does, and so identifies it."""
        return self.source and _code(self.source, self.attribute, self.helpers)

    @property
    def family(self) -> str:
        """The name of the first complete class of a user's from which this one derives."""
        if self.source is None:
            return self.name
        own = [base for base in self.cls.__mro__ if base.__module__.startswith(USER_MODULES)]
        bases = [b for b in own if issubclass(b, _BASES[self.kind]) and not inspect.isabstract(b)]
        return bases[-1].__name__ if bases else self.name

    @property
    def use(self) -> str:
        """How a sweep file or a flag names this class."""
        by_path = self.source is not None and self.package is None
        return f"{self.file}:{self.attribute}" if by_path else self.name

    @property
    def defaults(self) -> dict[str, Any]:
        fields = {k: v for k, v in self.cls.model_fields.items() if not v.is_required()}
        defaults = {k: field.get_default(call_default_factory=True) for k, field in fields.items()}
        return to_jsonable_python(defaults)

    def defaults_under(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the class's defaults, under any preset that `params` names."""
        presets = getattr(self.cls, "presets", {})
        return self.defaults | dict(presets.get(str(params.get("preset")), {}))

    @property
    def takes_scale(self) -> bool:
        """Whether the trial applies `scale`. A class's own field of that name keeps its meaning."""
        return self.kind == "method" and SCALE not in self.cls.model_fields

    @property
    def scale(self) -> float | Literal["auto"]:
        """The share of this method's weight change that a trial keeps."""
        return self.params.get(SCALE, 1.0) if self.takes_scale else 1.0

    def build(self) -> Any:
        return self.cls.model_validate(self._of_class(self.params))

    def _of_class(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {k: value for k, value in params.items() if k != SCALE or not self.takes_scale}

    def with_params(self, params: Mapping[str, Any], source: str, key: str) -> "Plugin":
        """Validate `params` and fill in the defaults, except for a `scale` of 1."""
        own = self._of_class(params)
        complete = self.cls.parse(own, source, key).model_dump(mode="json")
        scaled = Scaled.parse({k: params[k] for k in params.keys() - own}, source, key)
        complete |= scaled.model_dump(exclude_defaults=True)
        return self.model_copy(update={"params": complete})

    def resolve_paths(self, base: Path) -> "Plugin":
        """Resolve the parameters that name a file or folder, and hash their contents."""
        params = dict(self.params)
        inputs: dict[str, Any] = {}
        for key in (key for key in self.cls.paths if params[key]):
            several = isinstance(params[key], list)
            names = params[key] if several else [params[key]]
            with about(key):
                resolved = [_resolve(name, base) for name in names]
            paths, contents = map(list, zip(*resolved, strict=True))
            params[key], inputs[key] = (paths, contents) if several else resolved[0]
        for key in _undeclared(self.cls):
            if contents := _named_files(params.get(key), base):
                inputs[f"the files of {key}"] = contents
        resolved_plugin = self.model_copy(update={"params": params})
        if self.kind == "scorer" and (files := resolved_plugin.build().further_inputs()):
            inputs["further inputs"] = list(map(hash_content, files))
        return resolved_plugin.model_copy(update={"inputs": inputs})

    def without_unused(self) -> "Plugin":
        """Put each parameter that has no effect under the others back to its default.

        Settings that give the same result then have the same identity. A user's class may read any
        parameter of a built-in base in its own way, so only its own conditions count.
        """
        conditions: dict[str, Any] = {}
        for base in reversed(self.cls.__mro__):
            if not (self.source and base.__module__.startswith("lacuna.")):
                conditions |= vars(base).get("used_if", {})
        defaults = self.defaults
        settings = SimpleNamespace(**defaults | self.params)
        unused = {key for key, is_used in conditions.items() if not is_used(settings)}
        params = self.params | {k: v for k, v in defaults.items() if k in unused}
        inputs = {key: value for key, value in self.inputs.items() if key not in unused}
        return self.model_copy(update={"params": params, "inputs": inputs})

    def signature(self) -> str:
        """Hash all that defines a scorer's metrics."""
        return hash_json([self.cls.version, self.params | self.inputs, self.code])[:16]

    def identity(self) -> dict[str, Any]:
        """Return everything about a method or localizer that can change a result."""
        params = self.params | self.inputs
        code = _code_of_class(self.cls, self.code)
        if self.params.get("open_unlearning"):
            code = [*code, f"open_unlearning {open_unlearning.VERSION}"]
        return {"name": self.name, "params": params, "code": code}


@cache
def _code_of_class(cls: type, own_code: str | None) -> list[str]:
    """Identify a class and its bases: a user's by its code, and a built-in one by its version.

    Rewording or moving a built-in class therefore keeps stored trials valid.
    """
    code = [hash_json(own_code)] if own_code else []
    for base in (base for base in cls.__mro__ if issubclass(base, Method | Localizer)):
        if base.__module__.startswith("lacuna."):
            if (version := vars(base).get("version", 1)) > 1:
                code.append(f"{base.__name__} {version}")
        elif not base.__module__.startswith(USER_MODULES):  # an installed package defines it
            code.append(hash_json(fingerprint(inspect.getsource(sys.modules[base.__module__]))))
    return code


def _resolve(name: str, base: Path) -> tuple[str, str]:
    """Return a path, and a hash of its content. A data set's id serves as both."""
    path = locate(name, base).resolve()
    return (str(path), hash_content(path)) if path.exists() else (name, name)


def _undeclared(cls: Any) -> set[str]:
    """Return the fields that a user's class has added, which may name a file that it reads."""
    built_in = (base for base in cls.__mro__ if base.__module__.startswith("lacuna."))
    known = {key for base in built_in for key in getattr(base, "model_fields", ())}
    free = {k for k, field in cls.model_fields.items() if get_origin(field.annotation) != Literal}
    return free - known - {*cls.paths, *cls.output_paths}


def _named_files(value: Any, base: Path) -> list[str]:
    """Hash each file or folder that a setting names, from `base` or the working directory."""
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [content for item in items for content in _named_files(item, base)]
    if not isinstance(value, str) or not value.strip("./~"):
        return []
    found = filter(os.path.exists, (user_path(value, start) for start in (base, Path())))
    return [
        _hash_data_in(path) if path.is_dir() else hash_content(path)
        for path in dict.fromkeys(path.resolve() for path in found)
        if path.is_dir() or path.is_file()
    ]


def _hash_data_in(folder: Path) -> str:
    """Hash the sizes and times of a folder's files, which may be huge, but not of its logs."""
    data = (file for file in files_in(folder) if file.suffix not in ("", ".log", ".lock", ".pid"))
    return hash_json(file_stamps(data))


def installed(kind: Kind) -> dict[str, EntryPoint]:
    """Return the entry points of other packages. A built-in name wins."""
    points = entry_points(group=f"lacuna.{kind}s")
    return {point.name: point for point in points if point.name not in BUILT_IN[kind]}


def find_plugin(kind: Kind, use: str, base: Path) -> Plugin:
    """Resolve a built-in name, an entry point, or `file.py:Class` from the folder `base`."""
    if use in BUILT_IN[kind]:
        return Plugin(kind=kind, name=use)
    file, colon, name = use.rpartition(":")
    if colon:
        return _from_file(kind, name, user_path(file, base).resolve(), name, None)
    points = installed(kind)
    if use not in points:
        raise InputError(f"{unknown(kind, use, [*BUILT_IN[kind], *points])}, or FILE.py:CLASS")
    point = points[use]
    try:
        spec = find_spec(point.module)  # imports the packages above it
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(f"{frame.filename}, line {frame.lineno}: {describe(error)}") from None
    if not spec or not spec.origin or not point.attr:
        raise InputError(f"the entry point {use} = {point.value} names no class of a module")
    return _from_file(kind, use, Path(spec.origin), point.attr, spec.parent)


def _from_file(kind: Kind, label: str, path: Path, name: str, package: str | None) -> Plugin:
    helpers: tuple[Helper, ...] = ()
    try:
        helpers = find_helpers(path, source := read_source(path), package)
        module = _load_module(source, str(path), package, helpers)
    except Exception as error:
        files = {str(path), *(helper.file for helper in helpers)}
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else str(path)
        raise InputError(f"{place}: {describe(error)}") from None
    classes: list[tuple[str, Any]] = inspect.getmembers(module, inspect.isclass)
    offered = {key: cls for key, cls in classes if issubclass(cls, _BASES[kind])}
    if name not in offered:
        defined = [key for key, value in offered.items() if value.__module__ == module.__name__]
        raise InputError(f"{path}: {unknown(f'{kind} class', name, defined)}")
    if missing := offered[name].__abstractmethods__:
        raise InputError(f"{path}: {name} must define {', '.join(sorted(missing))}")
    unset = [key for key in ("metrics", "version") if not hasattr(offered[name], key)]
    if kind == "scorer" and unset:
        raise InputError(f"{path}: {name} must declare {' and '.join(unset)}")
    code: dict[str, Any] = {"file": str(path), "source": source, "helpers": helpers}
    return Plugin(kind=kind, name=label, attribute=name, package=package, **code)


def _text(source: str, helpers: Iterable[Helper]) -> str:
    return source + "".join(f"\0{helper.module}\0{helper.source}" for helper in helpers)


@cache
def _code(source: str, attribute: str, helpers: tuple[Helper, ...]) -> str:
    """Return the code that a class needs of its own file, and all code of its helpers."""
    if any(looks_at_itself(helper.source) for helper in helpers):  # it may look at the plugin too
        return _text(source, helpers)
    plain = (helper._replace(source=fingerprint(helper.source)) for helper in helpers)
    return _text(fingerprint(source, attribute), plain)


@cache
def _load_module(
    source: str, file: str, package: str | None, helpers: tuple[Helper, ...]
) -> ModuleType:
    """Run a plugin's source under a private name, which cannot shadow any real module."""
    module = ModuleType(f"_lacuna_plugin_{hash_json([_text(source, helpers), file])[:16]}")
    # An installed plugin's helpers are installed too, so they are only hashed.
    shipped = HelperPackage.of(() if package else helpers)
    module.__package__ = package or shipped.name
    vars(module)["__lacuna_source__"] = _text(source, helpers)
    sys.modules[module.__name__] = module
    shipped.run(module, source, file)
    return module
