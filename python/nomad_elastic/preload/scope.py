"""What the reading of a script knows of its names."""

from __future__ import annotations

import types

POWERFUL_BUILTINS = ("exec", "setattr", "delattr")


class Scope:
    """What is known of the names in a module or a function: their values, and where they come from."""

    def __init__(self, module: str, package: str, file: str) -> None:
        self.module, self.package, self.file = module, package, file
        self.namespace = types.SimpleNamespace(__name__=module, __file__=file)
        self.values = vars(self.namespace)
        self.origins: dict[str, str] = {name: "builtins." + name for name in POWERFUL_BUILTINS}

    def inner(self) -> Scope:
        scope = Scope(self.module, self.package, self.file)
        scope.values.update(self.values)
        scope.origins = dict(self.origins)
        return scope

    def forget(self, name: str) -> None:
        self.values.pop(name, None)
        self.origins.pop(name, None)
