"""Reads a script from its first line, to find which libraries it imports and what it sets up before.

The project's own code is read, never run. The reader follows its imports and its calls of its own
functions. It repeats what it can undo, such as setting a variable. After any other set-up, a
library that the script imports must be left to the script.

A statement is set-up if it assigns to something of another module's, or calls one for anything
but a value. What this misses is caught when the script runs: see watch.py.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import os
import re
import sys
import warnings

from . import places
from .evaluate import Unknowable, repeat, value_of
from .scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

# Calls that are made for an effect, but for none that an import could depend on.
HARMLESS = tuple(
    "argparse. atexit. faulthandler. fcntl. gc.collect json. os._exit os.close os.fsync os.kill os.makedirs os.mkdir "
    "os.remove os.rename os.replace os.unlink os.write pathlib. pickle.dump pprint. shutil. signal.signal sys.exit "
    "sys.stderr.flush sys.stderr.write sys.stdout.flush sys.stdout.write time.sleep traceback. warnings.warn".split()
)
HARMLESS_METHODS = ("debug", "info", "warning", "error", "exception", "critical")
# A library's classes and getters, and these functions, are called for their result alone.
MAKES_A_VALUE = re.compile(r"[A-Z]|(get|is|has|from)[_A-Z]|(array|device|device_count|dtype|parse|tensor|version)$")
# Calls that set something up even where their result is used.
NEVER_HARMLESS = ("builtins.", "ctypes.", "importlib.reload", "os.nice", "os.umask", "runpy.")
# Calls whose result belongs to the whole process.
SHARED_RESULTS = ("logging.getLogger", "importlib.import_module")
REPEATABLE = "os.environ os.chdir sys.path site.addsitedir warnings.filterwarnings warnings.simplefilter".split()
ENVIRON_WRITES = ("os.environ.setdefault", "os.environ.pop", "os.environ.update", "os.putenv", "os.unsetenv")
# Only these standard modules have anything that evaluate.py would use.
USABLE_MODULES = ("os", "os.path", "pathlib", "site", "sys", "typing", "warnings")
MOST_LOOP_TURNS = 100


class Request:
    """The script's import of a library, or its use of an attribute that a library may load lazily."""

    def __init__(self, name: str, attributes: tuple[str, ...] = (), certain: bool = True, after: str = "") -> None:
        self.name, self.attributes = name, attributes
        # certain is false in a branch that the script may not take. after names the set-up that comes first.
        self.certain, self.after = certain, after


class Returned(Exception):
    """Ends the reading of a function."""


class Opening:
    """One reading. on_request is called at each import of a library, and says whether it would succeed."""

    def __init__(self, listed: list[str], variables: set[str], on_request: Callable[[Request], bool]) -> None:
        self.listed, self.variables, self.on_request = listed, variables, on_request
        self.requests: list[Request] = []
        self.attributes: list[Request] = []
        # files holds the stamp of each file that was read.
        self.files: dict[str, object] = {}
        # unsettled are variables that the script sets at a moment, or to a value, that is not known here.
        self.unsettled: set[str] = set()
        self.repeated: set[str] = set()
        # changed says, for own modules, where the script has called into them.
        self.changed: dict[str, str] = {}
        self.set_up = ""
        self.certain = True
        self.called_library = False
        self.failed_imports = 0
        self.libraries: set[str] = set()
        self.scopes: dict[str, Scope] = {}
        self.functions: dict[str, tuple[ast.FunctionDef, Scope]] = {}
        self.functions_read: set[ast.FunctionDef] = set()

    def read(self, argv: list[str]) -> Opening:
        """Read the main program of a command line, which must be the one that this process has."""
        script = sys.argv[0]
        # Python's own share of the command line ends with what -m or -c was given, which may be joined to it.
        word = argv[len(argv) - len(sys.argv)]
        given = word.partition(script[-1:])[2] if word.startswith("-") and script in ("-m", "-c") else word
        if script == "-c":
            self.read_source(given, Scope("__main__", "", "<string>"))
        elif script == "-m":
            self.read_main_module(given)
        else:
            file = os.path.join(script, "__main__.py") if os.path.isdir(script) else script
            self.read_file(Scope("__main__", "", os.path.join(os.getcwd(), file)))
        return self

    def read_main_module(self, name: str) -> None:
        directories = places.locate(places.top(name))[1]
        file = places.find_source(name + ".__main__", directories)
        package = name if file else name.rpartition(".")[0]
        if package:
            self.import_module(package)
        file = file or places.find_source(name, directories)
        if file:
            self.read_file(Scope("__main__", package, file))

    def read_file(self, scope: Scope) -> None:
        self.files[scope.file] = places.stamp(scope.file)
        if os.path.isfile(scope.file):
            with contextlib.suppress(OSError), open(scope.file, "rb") as file:
                self.read_source(file.read(), scope)

    def read_source(self, source: str | bytes, scope: Scope) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(source)
        except (SyntaxError, ValueError):
            return  # Python will say so
        self.block(tree.body, scope)
        self.note_attributes(tree, scope)

    def note_attributes(self, tree: ast.AST, scope: Scope) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                module = scope.origins.get(node.value.id, "")
                if places.top(module) in self.libraries:
                    self.attributes.append(Request(module, (node.attr,), certain=False))

    def block(self, statements: list[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            getattr(self, "read_" + type(statement).__name__, self.read_other)(statement, scope)

    @contextlib.contextmanager
    def uncertain(self) -> Iterator[None]:
        before, self.certain = self.certain, False
        try:
            yield
        finally:
            self.certain = before

    # Imports.

    def import_module(self, name: str, attributes: tuple[str, ...] = ()) -> Any:
        """Return what expressions may use in the module's place, or None."""
        kind, directories = places.locate(places.top(name))
        if kind == places.STANDARD:
            return importlib.import_module(name) if name in USABLE_MODULES else None
        if kind == places.LIBRARY or any(places.within(name, listed) for listed in self.listed):
            self.libraries.add(places.top(name))
            request = Request(name, attributes, self.certain, self.set_up)
            self.requests.append(request)
            self.failed_imports += not self.on_request(request)
            return None
        if "." in name:
            self.import_module(name.rpartition(".")[0])
        file = places.find_source(name, directories)
        if file and name not in self.scopes:
            is_package = not file.endswith(".py") or file.endswith("/__init__.py")
            self.scopes[name] = Scope(name, name if is_package else name.rpartition(".")[0], file)
            self.read_file(self.scopes[name])
        for attribute in attributes:
            if places.find_source(f"{name}.{attribute}", directories):
                self.import_module(f"{name}.{attribute}")
        return self.scopes[name].namespace if name in self.scopes else None

    def read_Import(self, statement: ast.Import, scope: Scope) -> None:
        for alias in statement.names:
            module, bound = self.import_module(alias.name), alias.name
            if not alias.asname and "." in bound:
                bound = places.top(bound)
                module = module and self.import_module(bound)
            self.bind_import(scope, alias.asname or bound, bound, module)

    def read_ImportFrom(self, statement: ast.ImportFrom, scope: Scope) -> None:
        name = statement.module or ""
        if statement.level:
            name = f"{scope.package.rsplit('.', statement.level - 1)[0]}.{name}".strip(".")
        if not name:
            return
        module = self.import_module(name, tuple(alias.name for alias in statement.names))
        for alias in statement.names:
            if alias.name == "*" and name in self.scopes:
                scope.origins.update(self.scopes[name].origins)
            origin = self.member_origin(name, alias.name)
            self.bind_import(scope, alias.asname or alias.name, origin, getattr(module, alias.name, None))

    def bind_import(self, scope: Scope, name: str, origin: str, value: Any) -> None:
        scope.forget(name)
        scope.origins[name] = origin
        if value is not None:
            scope.values[name] = value

    def member_origin(self, owner: str, name: str) -> str:
        known = self.scopes[owner].origins.get(name) if owner in self.scopes else None
        return known or f"{owner}.{name}"

    def origin(self, node: ast.AST, scope: Scope) -> str:
        """The dotted name of what an expression refers to, or "" for an object of the script's own."""
        if isinstance(node, ast.Name):
            return scope.origins.get(node.id, "")
        if isinstance(node, ast.Attribute):
            owner = self.origin(node.value, scope)
            return owner and self.member_origin(owner, node.attr)
        if isinstance(node, ast.Subscript):
            return self.origin(node.value, scope)
        if isinstance(node, ast.Call) and self.origin(node.func, scope) in SHARED_RESULTS:
            return self.origin(node.func, scope)
        return ""

    # Control flow.

    def read_FunctionDef(self, statement: ast.FunctionDef, scope: Scope) -> None:
        origin = f"{scope.module}.{statement.name}"
        self.bind_import(scope, statement.name, origin, None)
        self.functions[origin] = statement, scope

    def read_ClassDef(self, statement: ast.ClassDef | ast.AsyncFunctionDef, scope: Scope) -> None:
        scope.forget(statement.name)

    read_AsyncFunctionDef = read_ClassDef

    def read_Return(self, statement: ast.Return, scope: Scope) -> None:
        self.read_other(statement, scope)
        if self.certain:
            raise Returned

    def read_If(self, statement: ast.If, scope: Scope) -> None:
        try:
            # The truth of a value is part of what may be unknowable.
            untrue = value_of(ast.UnaryOp(ast.Not(), statement.test), scope.values)
        except Unknowable:
            self.read_other(statement, scope)
        else:
            self.block(statement.orelse if untrue else statement.body, scope)

    def read_For(self, statement: ast.For, scope: Scope) -> None:
        try:
            items = value_of(statement.iter, scope.values)
        except Unknowable:
            items = None
        sized = isinstance(items, (list, tuple, type({}.items()))) and len(items) <= MOST_LOOP_TURNS
        inside = (node for inner in statement.body for node in ast.walk(inner))
        if not sized or any(isinstance(node, (ast.Break, ast.Continue, ast.For)) for node in inside):
            self.read_other(statement, scope)
            return
        for item in list(items):
            self.bind(statement.target, item, scope)
            self.block(statement.body, scope)
        self.block(statement.orelse, scope)

    def read_Try(self, statement: ast.Try, scope: Scope) -> None:
        failed_before = self.failed_imports
        self.block(statement.body, scope)
        if self.failed_imports == failed_before:
            self.block(statement.orelse, scope)
        else:
            self.block([inner for handler in statement.handlers[:1] for inner in handler.body], scope)
        self.block(statement.finalbody, scope)

    def read_With(self, statement: ast.With, scope: Scope) -> None:
        for item in statement.items:
            # A block such as mock.patch or redirect_stdout is there to change what happens inside it.
            if any(isinstance(node, (ast.Import, ast.ImportFrom)) for node in ast.walk(statement)):
                call = item.context_expr
                origin = self.origin(call.func if isinstance(call, ast.Call) else call, scope)
                if origin and origin != "contextlib.suppress":
                    self.note_set_up(statement, scope)
            self.expression(item, statement, scope)
        self.block(statement.body, scope)

    def read_other(self, statement: ast.AST, scope: Scope) -> None:
        """Read a statement whose blocks, if it has any, may or may not run."""
        for child in ast.iter_child_nodes(statement):
            if isinstance(child, ast.stmt):
                with self.uncertain():
                    self.block([child], scope)
            elif hasattr(child, "body") and not isinstance(child, ast.expr):
                self.read_other(child, scope)
            else:
                self.expression(child, statement, scope)

    # Effects.

    def read_Expr(self, statement: ast.Expr, scope: Scope) -> None:
        call = statement.value
        origin = self.origin(call.func, scope) if isinstance(call, ast.Call) else ""
        if isinstance(call, ast.Call) and origin and origin not in self.functions and not is_harmless(origin):
            self.change(origin, call, statement, scope)
        self.expression(call, statement, scope)

    def read_Assign(self, statement: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete, scope: Scope) -> None:
        targets = statement.targets if isinstance(statement, (ast.Assign, ast.Delete)) else [statement.target]
        source = getattr(statement, "value", None)
        if isinstance(statement, ast.AnnAssign) and source is None:
            return
        whole = source is not None and not isinstance(statement, ast.AugAssign)
        origin = self.origin(source, scope) if source is not None and whole else ""
        value: Any = Unknowable
        if source is not None and whole and self.certain:
            with contextlib.suppress(Unknowable):
                value = value_of(source, scope.values)
        if source is not None:
            self.expression(source, statement, scope)
        stores = [node for target in targets for node in unpacked(target) if not isinstance(node, ast.Name)]
        foreign = [node for node in stores if self.origin(node, scope)]
        if foreign:
            # Repeating a statement with several targets could change more than the hook undoes.
            self.change(self.origin(foreign[0], scope) if len(stores) == 1 else "", foreign[0], statement, scope)
        for target in targets:
            self.bind(target, value, scope)
            if origin and isinstance(target, ast.Name):
                scope.origins[target.id] = origin

    read_AnnAssign = read_AugAssign = read_Delete = read_Assign

    def bind(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            scope.forget(target.id)
            if value is not Unknowable:
                scope.values[target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            fits = isinstance(value, (tuple, list)) and len(value) == len(target.elts)
            for i, element in enumerate(target.elts):
                self.bind(element, value[i] if fits else Unknowable, scope)
        elif isinstance(target, (ast.Starred, ast.Subscript)) and not self.origin(target, scope):
            self.bind(target.value, Unknowable, scope)

    def expression(self, root: ast.AST, statement: ast.AST, scope: Scope) -> None:
        for node in ast.walk(root):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                scope.forget(node.id)
            elif isinstance(node, ast.Call):
                self.call(node, statement, scope)

    def call(self, call: ast.Call, statement: ast.AST, scope: Scope) -> None:
        origin = self.origin(call.func, scope)
        is_statement = isinstance(statement, ast.Expr) and statement.value is call
        if origin in self.functions:
            self.enter(*self.functions[origin], where(statement, scope), scope)
        elif origin.startswith(NEVER_HARMLESS):
            self.note_set_up(statement, scope)
        elif origin in ENVIRON_WRITES and not is_statement:
            self.change("", call, statement, scope)
        elif places.top(origin) in self.libraries:
            self.called_library = True
            if not is_harmless(origin) and not MAKES_A_VALUE.match(origin.rpartition(".")[2]):
                self.note_set_up(statement, scope)

    def enter(self, function: ast.FunctionDef, home: Scope, place: str, caller: Scope) -> None:
        if home.module != caller.module:
            self.changed.setdefault(home.module, place)
        # Each function is read once, which bounds the work and ends recursion.
        if function in self.functions_read:
            return
        self.functions_read.add(function)
        inner = home.inner()
        for argument in ast.walk(function.args):
            if isinstance(argument, ast.arg):
                inner.forget(argument.arg)
        with contextlib.suppress(Returned):
            self.block(function.body, inner)

    def change(self, origin: str, node: ast.AST, statement: ast.AST, scope: Scope) -> None:
        """Repeat a statement that changes something of another module's, or else note it as set-up."""
        names = self.variables_set(node, scope)
        if names and names <= self.variables:
            return  # no preloaded module has seen these
        if self.certain and isinstance(statement, ast.stmt) and any(places.within(origin, r) for r in REPEATABLE):
            with contextlib.suppress(Unknowable):
                repeat(statement, scope.values)
                self.repeated |= names
                # A library may have imported more by now, without the variable.
                self.unsettled |= names if self.called_library else set()
                return
        self.unsettled |= names
        self.note_set_up(statement, scope)

    def variables_set(self, node: ast.AST, scope: Scope) -> set[str]:
        key: Any = None
        if isinstance(node, ast.Subscript) and self.origin(node, scope) == "os.environ":
            key = getattr(node.slice, "value", None) if type(node.slice).__name__ == "Index" else node.slice
        elif isinstance(node, ast.Call) and self.origin(node.func, scope) in ENVIRON_WRITES:
            if not node.args:
                return {keyword.arg for keyword in node.keywords if keyword.arg}
            key = node.args[0]
        with contextlib.suppress(Unknowable):
            keys = key.keys if isinstance(key, ast.Dict) else [key]
            names = [value_of(key, scope.values) for key in keys if key is not None]
            return {name for name in names if isinstance(name, str)}
        return set()

    def note_set_up(self, statement: ast.AST, scope: Scope) -> None:
        self.set_up = self.set_up or where(statement, scope)


def is_harmless(origin: str) -> bool:
    return origin.startswith(HARMLESS) or origin.rpartition(".")[2] in HARMLESS_METHODS


def unpacked(target: ast.expr) -> list[ast.expr]:
    if isinstance(target, (ast.Tuple, ast.List)):
        return [inner for element in target.elts for inner in unpacked(element)]
    return unpacked(target.value) if isinstance(target, ast.Starred) else [target]


def where(statement: ast.AST, scope: Scope) -> str:
    return f"line {getattr(statement, 'lineno', 0)} of {os.path.basename(scope.file)}"
