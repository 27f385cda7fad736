"""Chooses what a waiting interpreter imports: first what the script opens with, then what it will need later."""

from __future__ import annotations

import os
import sys

from . import frameworks, places
from .opening import Opening, Request
from .surroundings import set_variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .ahead import Importer


class Schedule:
    def __init__(self, plan: Any, importer: Importer, in_a_hurry: Callable[[], bool]) -> None:
        self.auto, self.listed, self.argv = plan["auto"], plan["modules"], plan["argv"]
        self.excluded: dict[str, Any] = plan["excluded"]
        self.importer, self.in_a_hurry = importer, in_a_hurry
        # left says, for each module that is wanted and was not imported, why.
        self.left: dict[str, str] = {}
        self.put_off: list[Request] = []
        self.passed_over = False
        # A listed module of the project's that cannot be preloaded is read like the rest of the project.
        self.whole = [name for name in self.listed if name not in self.excluded]
        self.opening = Opening(self.whole, importer.variables, self.request)
        importer.barred.update(dict.fromkeys(self.excluded, "is not preloaded"))

    def import_opening(self) -> None:
        self.importer.evaluating = True
        self.opening.read(self.argv)
        self.importer.evaluating = False
        for module, place in self.opening.changed.items():
            self.importer.barred[module] = f"the script uses at {place}"
        for name in self.listed:
            if name in sys.modules or name in self.left:
                continue
            if self.opening.set_up:
                self.leave(name, self.opening.set_up)
            else:
                self.load(name, exact=True)

    def is_listed(self, name: str) -> bool:
        return any(places.within(name, listed) for listed in self.listed)

    def is_wanted(self, name: str) -> bool:
        return self.auto or any(places.top(name) == places.top(listed) for listed in self.listed)

    def request(self, request: Request) -> bool:
        """Take up one import of the script's, and say whether the script's own will succeed."""
        name = request.name
        certain = request.certain or self.is_listed(name)
        # The libraries before a listed one are imported too, since they may set up what it finds.
        needed = self.auto or any(listed not in sys.modules for listed in self.whole)
        found = places.top(name) in sys.modules or bool(places.locate(places.top(name))[1])
        if request.after:
            for missing in unloaded(request) if found else ():
                self.importer.barred.setdefault(missing, f"the script imports after its set-up at {request.after}")
                if certain and self.is_wanted(name):
                    self.leave(missing, request.after)
        elif certain and (needed or self.is_listed(name)) and not self.passed_over:
            self.load(name, *request.attributes, exact=True)
        elif certain:
            self.passed_over = self.passed_over or bool(unloaded(request))
            self.put_off.append(request)
        return found

    def leave(self, name: str, set_up: str) -> None:
        self.left.setdefault(name, f"is imported after the script's set-up at {set_up}")

    def load(self, name: str, *attributes: str, **how: Any) -> None:
        if name not in sys.modules:
            self.step(name, "", how)
        for attribute in attributes:
            if name in sys.modules and attribute != "*" and attribute not in places.names_in(sys.modules[name]):
                self.step(name, attribute, how)

    def step(self, name: str, attribute: str, how: dict[str, Any]) -> None:
        whole = f"{name}.{attribute}" if attribute else name
        bar = next((barred for barred in self.importer.barred if places.within(whole, barred)), None)
        if bar is None:
            error = self.importer.load(name, attribute, **how)
            if error and whole in self.listed:
                self.left[whole] = error
        elif bar in self.excluded:
            for kept in self.excluded[bar].pop("kept", None) or ():
                set_variables(os.environ, kept["env"])
                self.load(kept["name"], **how)

    def load_later(self, name: str, *attributes: str, written: dict[str, bool] | None = None) -> None:
        """Import what the script needs at some later moment. written says, by variable, if its own code set it."""
        if not self.is_wanted(name) or self.in_a_hurry():
            return
        settled = (self.opening.repeated - self.opening.unsettled) | self.importer.variables
        unsettled = {**(written or {}), **dict.fromkeys(self.opening.unsettled, True)}
        unsettled = {variable: own for variable, own in unsettled.items() if variable not in settled}
        self.load(name, *attributes, exact=False, unsettled=unsettled)

    def import_guesses(self) -> None:
        for request in self.put_off:
            self.load_later(request.name, *request.attributes)
        for name, attribute in frameworks.LOADED_ON_FIRST_USE:
            if name in sys.modules:
                self.load_later(name, attribute)
        for request in self.opening.attributes:
            if places.is_lazy(sys.modules.get(request.name)):
                self.load_later(request.name, *request.attributes)

    def import_learned(self, learned: list[Any]) -> None:
        for entry in learned:
            name = entry["name"]
            if name in sys.modules:
                continue
            requests = [request for request in self.opening.requests if places.top(request.name) == places.top(name)]
            set_up = max((request.after for request in requests), default=self.opening.set_up)
            if not (entry["by_script"] and set_up):
                self.load_later(name, written=entry["written"])
            elif self.is_wanted(name) and not any(places.top(name) == places.top(other) for other in self.left):
                self.leave(name, set_up)

    def objection_after_edit(self) -> str:
        """Say why the script as it is now cannot use what was imported for it, if it cannot."""
        if all(places.stamp(file) == stamp for file, stamp in self.opening.files.items()):
            return ""
        known = {(request.name, bool(request.after)) for request in self.opening.requests}
        for request in Opening(self.whole, self.importer.variables, lambda _: True).read(self.argv).requests:
            if request.after and request.name in self.importer.owners and (request.name, True) not in known:
                return f"the script was edited, and now imports {request.name} after its set-up at {request.after}"
        return ""


def unloaded(request: Request) -> list[str]:
    """What a request would have to load."""
    if request.name not in sys.modules:
        return [request.name]
    present = {"*", *places.names_in(sys.modules[request.name])}
    return [f"{request.name}.{attribute}" for attribute in request.attributes if attribute not in present]
