"""DI-engine processes send their squared node ids, and node 0 announces the sum."""

import os
import time

from ding.framework import Parallel


def main() -> None:
    router = Parallel()
    processes = len(os.environ["DI_NODES"].split(",")) * router.n_parallel_workers
    squares: dict[int, int] = {}
    unheard: dict[int, int] = {}
    totals: list[int] = []

    def receive(node: int, square: int, balance: int) -> None:
        squares[node], unheard[node] = square, balance

    def report() -> int:
        # Each link is dialled at one end and heard at both, so these add up to 0 once all links work.
        balance: int = 2 * router.get_attch_to_len() - len(squares)
        router.emit("square", router.node_id, router.node_id**2, balance)
        time.sleep(0.1)
        return balance

    router.on("square", receive)
    router.on("total", totals.append)

    # The bus drops what is sent before a peer has connected, so everything is said repeatedly.
    while not totals:
        balance = report()
        if router.node_id == 0 and len(squares) == processes - 1 and balance + sum(unheard.values()) == 0:
            totals.append(sum(squares.values()))
            for _ in range(10):
                router.emit("total", totals[0])
                report()
    print(f"node {router.node_id} heard {sorted(squares)}, total {totals[0]}")
