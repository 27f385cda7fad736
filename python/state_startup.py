"""The sitecustomize of a task that keeps state. It adapts the trainers that the script will import."""

import importlib
import os
import sys

from nomad_elastic import trainers

trainers.install()

# Run the sitecustomize that this one was put in front of. Without one, site hears what it expects.
here = os.path.dirname(__file__)
position = sys.path.index(here)
del sys.path[position], sys.modules[__name__]
try:
    importlib.import_module(__name__)
finally:
    sys.path.insert(position, here)
