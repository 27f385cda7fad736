"""The floor: imports a framework, says so, and runs a script once it is sent its environment."""

import gc
import importlib
import json
import os
import sys

framework, script = sys.argv[1:]
importlib.import_module(framework)
with open(script) as source:
    code = compile(source.read(), script, "exec")
gc.collect()
print("ready", flush=True)
os.environ.update(json.loads(sys.stdin.readline()))
exec(code, {"__name__": "__main__"})
