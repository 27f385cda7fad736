"""One model and one step, under each way of keeping state. Each keeper yields after a step."""

import argparse
import itertools
import os
import socket
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

LAYERS, BATCH = 8, 32
# Only to time some saves and to have one to load. The benchmark works out the best interval.
CHECKPOINT_EVERY = 5


class Job:
    def __init__(self) -> None:
        parser = argparse.ArgumentParser()
        parser.add_argument("keeper", choices=["bare", "elastic", "checkpoints", "torchft"])
        parser.add_argument("--width", type=int, required=True)
        parser.add_argument("--dir", type=Path, required=True)
        parser.add_argument("--meet", help="where ranks with no launcher meet: an init_method, or torchft's Lighthouse")
        parser.add_argument("--heartbeat-ms", type=int, default=100, help="for torchft")
        self.options = parser.parse_args()
        width = self.options.width
        torch.manual_seed(0)
        layers = ((torch.nn.Linear(width, width), torch.nn.Tanh()) for _ in range(LAYERS))
        self.model = torch.nn.Sequential(*itertools.chain(*layers))
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-5)
        # A name for the set of workers, its size, and this one's rank.
        self.world = (0, 0, 0)

    def steps(self) -> Iterator[None]:
        return getattr(self, self.options.keeper)()

    def steps_done(self) -> int:
        """Ask the optimizer, whose count is right only if its state was really restored."""
        return int(self.optimizer.state[self.model[0].weight]["step"])

    def state_bytes(self) -> int:
        moments = (tensor for each in self.optimizer.state.values() for tensor in each.values())
        return sum(tensor.nbytes for tensor in (*self.model.parameters(), *moments))

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    def backward(self, model: torch.nn.Module) -> None:
        self.step_began = time.perf_counter()
        self.optimizer.zero_grad()
        inputs = torch.randn(BATCH, self.options.width)
        torch.nn.functional.mse_loss(model(inputs), inputs).backward()

    def join(self) -> torch.nn.Module:
        dist.init_process_group("gloo", self.options.meet)
        pids = torch.tensor([os.getpid()])
        dist.all_reduce(pids)
        self.world = (int(pids.item()), dist.get_world_size(), dist.get_rank())
        # All ranks have one seed and load one state, so no keeper's weights need a broadcast.
        return torch.nn.parallel.DistributedDataParallel(self.model, init_sync=False, gradient_as_bucket_view=True)

    def bare(self) -> Iterator[None]:
        parallel = self.join()
        while True:
            self.backward(parallel)
            self.optimizer.step()
            yield

    def elastic(self) -> Iterator[None]:
        import nomad_elastic

        parallel = self.join()
        for _ in nomad_elastic.State(model=self.model, optimizer=self.optimizer).steps(10**9):
            self.backward(parallel)
            self.optimizer.step()
            yield

    def checkpoints(self) -> Iterator[None]:
        """Save as cheaply as torch.save can: with no checksum and no fsync, and pruning in the background."""
        folder = self.options.dir / "checkpoints"
        folder.mkdir(exist_ok=True)
        torch.serialization.set_crc32_options(False)
        if newest := max(folder.glob("*.pt"), default=None):
            self.load_state_dict(torch.load(newest, mmap=True))
        for _ in self.bare():
            yield
            if dist.get_rank() == 0 and self.steps_done() % CHECKPOINT_EVERY == 0:
                began = time.perf_counter()
                torch.save(self.state_dict(), folder / "partial")
                (folder / "partial").rename(folder / f"{self.steps_done():09}.pt")
                with (self.options.dir / "saves").open("a") as saves:
                    print(time.perf_counter() - began, file=saves)
                for old in sorted(folder.glob("*.pt"))[:-2]:
                    threading.Thread(target=old.unlink, args=(True,)).start()

    def torchft(self) -> Iterator[None]:
        manager, group = self.open_manager()
        # With torchft's own DDP wrapper, survivors die of a lost peer. This does the work of DDP's buckets.
        parameters = list(self.model.parameters())
        sizes = [each.numel() for each in parameters]
        bucket = torch.empty(sum(sizes))
        while True:
            manager.start_quorum()
            self.backward(self.model)
            for parameter, part in zip(parameters, bucket.split(sizes)):
                parameter.grad = part.view_as(parameter).copy_(parameter.grad)
            manager.allreduce(bucket).wait()
            if manager.errored():
                # Otherwise a survivor that is waiting for this one does so until its timeout.
                group.shutdown()
            if manager.should_commit():
                self.optimizer.step()
                self.world = (manager._quorum_id, group.size(), group.parent.rank())
                yield

    def open_manager(self) -> tuple[Any, Any]:
        import torchft.manager
        from torchft.checkpointing.pg_transport import PGTransport

        # Left alone, the store and the manager would listen on every interface.
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        self.store = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
        server = torchft.manager.ManagerServer
        torchft.manager.ManagerServer = lambda **options: server(**{**options, "bind": "127.0.0.1:0"})

        timeout = timedelta(seconds=3)
        group = torchft.ProcessGroupGloo(timeout)
        manager = torchft.Manager(
            group,
            self.load_state_dict,
            self.state_dict,
            min_replica_size=1,
            rank=0,
            world_size=1,
            store_addr="127.0.0.1",
            store_port=port,
            lighthouse_addr=self.options.meet,
            hostname="127.0.0.1",
            heartbeat_interval=timedelta(milliseconds=self.options.heartbeat_ms),
            checkpoint_transport=PGTransport(group, timeout, torch.device("cpu")),
            init_sync=False,
        )
        return manager, group
