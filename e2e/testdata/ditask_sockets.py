"""Runs ditask on each case from stdin, and saves what its processes would listen on and dial."""

import json
import os
import sys

from ding.entry.cli_ditask import cli_ditask
from ding.framework import Parallel

results = []


def record(**settings):
    parse = Parallel._nng_args_parser if settings["mq_type"] == "nng" else Parallel._redis_args_parser
    results.append(
        [
            f"id {p['node_id']} {sorted(p['labels'] or [])} on {p.get('listen_to')} to {p['attach_to'] or []}"
            for p in parse(**settings)
        ]
    )
    return lambda main: None


Parallel.runner = record
for case in json.load(sys.stdin):
    os.environ.update(case["Env"])
    cli_ditask.main(["--main", "os.getcwd", *case["Args"]], standalone_mode=False)
with open(sys.argv[1], "w") as file:
    json.dump(results, file)
