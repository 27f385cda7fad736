"""Takes as many steps under one of the keepers as the benchmark asks.

It answers with the seconds for a step, and with those of them that pass between two turns of the loop.
"""

import os
import socket
import time

from keepers import Job

job = Job()
steps = job.steps()
next(steps)
with socket.create_connection(("127.0.0.1", int(os.environ["BENCH_PORT"]))) as connection:
    channel = connection.makefile("rw")
    print(os.getpid(), file=channel, flush=True)
    for count in map(int, channel):
        began, between = time.perf_counter(), 0.0
        for _ in range(count):
            ended = time.perf_counter()
            next(steps)
            between += job.step_began - ended
        print((time.perf_counter() - began) / count, between / count, file=channel, flush=True)
