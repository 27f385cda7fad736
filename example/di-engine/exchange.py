"""DI-engine processes send their squared node ids, and node 0 announces the sum."""

import os
import queue
import time

from ding.framework import Parallel


def main() -> None:
    router = Parallel()
    processes = len(os.environ["DI_NODES"].split(",")) * router.n_parallel_workers
    squares: dict[int, int] = {}
    totals: queue.Queue[int] = queue.Queue()
    router.on("square", lambda node, square: squares.update({node: square}))
    router.on("total", totals.put)

    # The bus drops what is sent before a peer has connected, so everything is said repeatedly.
    def report() -> None:
        router.emit("square", router.node_id, router.node_id**2)
        time.sleep(0.1)

    if router.node_id == 0:
        while len(squares) < processes - 1:
            report()
        for _ in range(20):
            report()
        totals.put(sum(squares.values()))
        router.emit("total", sum(squares.values()))
        time.sleep(1)  # Closing the socket would drop the message.
    while totals.empty():
        report()
    print(f"node {router.node_id} heard {sorted(squares)}, total {totals.get()}")
