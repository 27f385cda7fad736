"""Runs pieces of the script early, as long as they call nothing but what is listed here."""

from __future__ import annotations

import ast
import os
import site
import sys
import warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PURE_FUNCTIONS = (str, int, float, bool, len, max, min, list, tuple, dict, sorted, range)
PURE_FUNCTIONS_OF_OS = (os.getenv, os.getcwd, os.cpu_count, os.fspath, os.sched_getaffinity, os.path.normpath)
PURE_METHODS = {
    "pathlib": {"absolute", "as_posix", "cwd", "expanduser", "home", "joinpath", "resolve", "with_name"},
    "builtins": {"get", "items", "keys", "values"},
    "os": {"get"},
}
# The hook can undo these, and the script then does them itself.
REPEATABLE_FUNCTIONS = (os.chdir, site.addsitedir, warnings.filterwarnings, warnings.simplefilter)


class Unknowable(Exception):
    """The value depends on something that only the running script has."""


def pure(function: Any) -> Any:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    module = str(getattr(function, "__module__", None) or type(owner).__module__).partition(".")[0]
    if owner is os.environ:
        module = "os"
    if (
        any(function is known for known in PURE_FUNCTIONS + PURE_FUNCTIONS_OF_OS)
        or type(owner) is str
        or module in ("posixpath", "genericpath")
        or (module == "pathlib" and isinstance(function, type))
        or (owner is not None and name in PURE_METHODS.get(module, ()))
    ):
        return function
    raise Unknowable


def repeatable(function: Any) -> Any:
    owner = getattr(function, "__self__", None)
    if owner is os.environ or owner is sys.path or any(function is known for known in REPEATABLE_FUNCTIONS):
        return function
    return pure(function)


class CheckCalls(ast.NodeTransformer):
    """Turns f(x) into __check__(f)(x)."""

    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        node.func = ast.Call(ast.Name("__check__", ast.Load()), [node.func], [])
        return node


def duplicate(node: Any) -> Any:
    if isinstance(node, ast.AST):
        return type(node)(**{name: duplicate(value) for name, value in ast.iter_fields(node)})
    return [duplicate(item) for item in node] if isinstance(node, list) else node


def run(tree: ast.Expression | ast.Module, values: dict[str, Any], check: Any) -> Any:
    try:
        checked = ast.fix_missing_locations(CheckCalls().visit(duplicate(tree)))
        code = compile(checked, "<opening>", "eval" if isinstance(tree, ast.Expression) else "exec", dont_inherit=True)
        return eval(code, {**values, "__check__": check})
    except Exception as error:
        raise Unknowable from error


def value_of(expression: ast.expr, values: dict[str, Any]) -> Any:
    return run(ast.Expression(expression), values, pure)


def repeat(statement: ast.stmt, values: dict[str, Any]) -> None:
    """Carry out a statement that changes the variables, the path, the directory or the warning filters."""
    run(ast.Module([statement], []), values, repeatable)
