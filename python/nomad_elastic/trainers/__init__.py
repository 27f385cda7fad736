"""Gives trainers that own the loop a State, with no edit to the script.

Each adapter is a module here with a function adapt, which is given the trainer's module once that has loaded.
"""

from __future__ import annotations

import importlib
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ADAPTERS = {
    "transformers.trainer": "huggingface",
    "lightning.pytorch.trainer.trainer": "lightning",
    "pytorch_lightning.trainer.trainer": "lightning",
}


class Finder:
    """Leaves the search to the other finders, and adds to the loading."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in ADAPTERS:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec: Any = next((spec for spec in specs if spec is not None), None)
        if spec is None:
            return None
        load = spec.loader.exec_module

        def load_and_adapt(module: Any) -> None:
            load(module)
            if module.__name__ == name:
                importlib.import_module(f"{__name__}.{ADAPTERS[name]}").adapt(module)

        spec.loader.exec_module = load_and_adapt
        return spec


def install() -> None:
    sys.meta_path.insert(0, Finder())
