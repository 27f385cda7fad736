"""Trains under one of the keepers, and logs each step."""

import os
import time

from keepers import Job

job = Job()
log = os.open(os.environ["STEP_LOG"], os.O_WRONLY | os.O_APPEND)
for count, _ in enumerate(job.steps()):
    name, size, rank = job.world
    os.write(log, f"{name} {size} {rank} {os.getpid()} {time.time_ns()} {job.steps_done()}\n".encode())
    if count == 0 and rank == 0:
        (job.options.dir / "bytes").write_text(f"{job.state_bytes()}\n")
