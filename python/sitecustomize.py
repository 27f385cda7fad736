"""Holds a starting Python until its generation begins.

Python imports this file, found through PYTHONPATH, before it turns to the script. So the script is
run by the interpreter itself, exactly as in a cold start, once this import has returned.
"""

from __future__ import annotations

import importlib
import os
import sys


def leave_no_trace() -> None:
    here = os.path.dirname(__file__)
    del os.environ["ELASTIC_PRELOAD_SOCKET"]
    sys.path.remove(here)
    sys.path_importer_cache.pop(here, None)
    for name in [name for name in sys.modules if name.partition(".")[0] == "nomad_elastic"]:
        del sys.modules[name]
    _, separator, rest = os.environ.pop("PYTHONPATH").partition(os.pathsep)
    if separator:
        os.environ["PYTHONPATH"] = rest
        if not rest and os.getcwd() in sys.path:
            sys.path.remove(os.getcwd())


def run_displaced_sitecustomize() -> bool:
    """Import the sitecustomize that this file was put in front of, and say whether there is one."""
    del sys.modules[__name__]
    try:
        importlib.import_module(__name__)
    except Exception as error:
        if getattr(error, "name", None) != __name__:
            print(f"Error in sitecustomize: {type(error).__name__}: {error}", file=sys.stderr)
        return False
    return True


def main() -> bool:
    try:
        loaded_by_python, path = set(sys.modules), sys.path[:]
        # A project on PYTHONPATH may have modules with the names of the standard ones that the hook needs.
        sys.path.insert(0, os.path.dirname(os.__file__))
        from nomad_elastic.preload.interpreter import Interpreter

        sys.path[:] = path
        leave_no_trace()
        interpreter = Interpreter(loaded_by_hook=set(sys.modules) - loaded_by_python)
        displaced = run_displaced_sitecustomize()
        interpreter.warm_up_and_wait()
    except BaseException:
        # Python would report this and go on to run the script, with no generation.
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    return displaced


if not main():
    # What site expects to hear when there is no sitecustomize.
    raise ModuleNotFoundError(name=__name__)
