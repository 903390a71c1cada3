"""Reduces a plugin's file to the code that can change what one of its classes does.

A trial's id is a hash of that code. Too much code only trains a trial again, whereas too little
would reuse a result that no longer holds. Whatever is in doubt therefore stays.
"""

import ast
import re
import sys
from functools import cache

_REFLECTIVE_NAMES = {"eval", "exec", "globals", "locals", "vars", "inspect", "importlib"}
_REFLECTIVE_NAMES |= {"__doc__", "__file__", "__import__"}
_REFLECTIVE_ATTRIBUTES = {"__doc__", "__globals__", "__init_subclass__", "__subclasses__"}
_REFLECTIVE_ATTRIBUTES |= {"__pydantic_init_subclass__"}
_LIBRARIES = {"lacuna", "numpy", "pydantic", "torch"}
_WITHOUT_EFFECT = _LIBRARIES | (sys.stdlib_module_names - {"__future__"})
"""Importing these packages changes nothing for code that does not use the imported name."""
_PLAIN_DECORATORS = {"property", "cached_property", "classmethod", "staticmethod", "no_grad"}
_PLAIN_DECORATORS |= {"field_validator", "model_validator"}
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@cache
def fingerprint(source: str, name: str | None = None) -> str:
    """Return a module's code without comments, docstrings and layout.

    With a `name`, each class, function, constant and import that it does not need is left out too.
    Code that may look at itself, as through `globals()` or `__doc__`, is returned as it is.
    """
    module = ast.parse(source)
    if looks_at_itself(source):
        return source
    for node in ast.walk(module):
        if isinstance(node, (ast.Module, *_DEFINITIONS)):
            node.body = [each for each in node.body if not _is_docstring(each)]
    if name:
        _drop_spaces(module)
        module.body = _needed([part for each in module.body for part in _split(each)], name)
    return ast.unparse(module)


@cache
def looks_at_itself(source: str) -> bool:
    """Return whether a module may reach its own text or definitions without naming them."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name("sys"), attr="modules"):
                return True
            case ast.Name(id=word) | ast.alias(name=word) | ast.ImportFrom(module=word):
                if word in _REFLECTIVE_NAMES:
                    return True
            case ast.Attribute(attr=word) | ast.FunctionDef(name=word):
                if word in _REFLECTIVE_ATTRIBUTES:
                    return True
    return False


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _drop_spaces(module: ast.Module) -> None:
    """Leave out each class's `space`, which only says what to search, unless the code reads it."""
    bodies = [node.body for node in module.body if isinstance(node, ast.ClassDef)]
    spaces = [(body, each) for body in bodies for each in body if _only_defines(each) == "space"]
    if len(spaces) == len(re.findall(r"\bspace\b", ast.unparse(module))):
        for body, statement in spaces:
            body.remove(statement)


def _split(statement: ast.stmt) -> list[ast.stmt]:
    """Give each name of an import a statement of its own."""
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [a], statement.level) for a in statement.names]
    return [statement]


def _needed(statements: list[ast.stmt], name: str) -> list[ast.stmt]:
    """Keep the statements that may have an effect, and the definitions that they or `name` use."""
    defined = [_only_defines(statement) for statement in statements]
    wanted: set[str | None] = {name, None}
    while True:
        kept = [each for each, own in zip(statements, defined, strict=True) if own in wanted]
        # Words in strings count too, since annotations and `getattr` name definitions that way.
        used = set(re.findall(r"\w+", "\n".join(map(ast.unparse, kept))))
        if used <= wanted:
            return kept
        wanted |= used


def _only_defines(statement: ast.stmt) -> str | None:
    """Return the name that a statement binds, if it does nothing else."""
    match statement:
        case ast.FunctionDef(name=name, decorator_list=[]):
            return None if _calls(statement.args) else name
        case ast.ClassDef(name=name, decorator_list=[], keywords=[]):
            return name if all(map(_is_plain_member, statement.body)) else None
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return None if _calls(statement) else name
        case ast.Import(names=[alias]) if (top := alias.name.split(".")[0]) in _WITHOUT_EFFECT:
            return alias.asname or top
        case ast.ImportFrom(module=str(module), names=[alias], level=0) if alias.name != "*":
            return alias.asname or alias.name if module.split(".")[0] in _WITHOUT_EFFECT else None
    return None


def _is_plain_member(statement: ast.stmt) -> bool:
    """Return whether a statement of a class's body can affect nothing but that class."""
    if isinstance(statement, ast.FunctionDef):
        decorators = (ast.unparse(each).partition("(")[0] for each in statement.decorator_list)
        return {each.rpartition(".")[2] for each in decorators} <= _PLAIN_DECORATORS
    return isinstance(statement, ast.Pass) or _only_defines(statement) is not None


def _calls(node: ast.AST) -> bool:
    """Return whether a node calls anything but pydantic's `Field`."""
    called = (ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call))
    return any(name.rpartition(".")[2] != "Field" for name in called)
