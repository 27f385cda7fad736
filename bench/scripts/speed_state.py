"""Takes as many steps under one of the keepers as the benchmark asks, and answers with the seconds for each."""

import os
import socket
import time

from keepers import Job

steps = Job().steps()
next(steps)
with socket.create_connection(("127.0.0.1", int(os.environ["BENCH_PORT"]))) as connection:
    channel = connection.makefile("rw")
    print(os.getpid(), file=channel, flush=True)
    for count in map(int, channel):
        began = time.perf_counter()
        for _ in range(count):
            next(steps)
        print((time.perf_counter() - began) / count, file=channel, flush=True)
