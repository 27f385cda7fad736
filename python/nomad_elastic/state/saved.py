"""Reads a saved state, whatever the number of ranks that wrote it."""

from __future__ import annotations

import functools
import io
import mmap
import os
import pickle
from typing import Any, Callable

from . import packing, shards, tensors
from .errors import StateError
from .objects import Tracked, track


class Saved:
    """The state after so many steps. open_file takes a rank and "head" or "body", and gives a descriptor and a size."""

    def __init__(self, step: int, ranks: int, open_file: Callable[[int, str], tuple[int, int]]) -> None:
        self.step, self.ranks, self.open_file = step, ranks, open_file
        self.heads: dict[int, Any] = {}
        self.bodies: dict[int, memoryview] = {}
        self.rank = int(os.environ.get("ELASTIC_RANK") or os.environ.get("RANK") or 0) % ranks

    def names(self) -> list[str]:
        return list(self.head(0)["objects"])

    def value(self, name: str) -> Any:
        """Return the state_dict of an object that is not sharded."""
        return self.unpickle(name, borrow=False)

    def load(self, name: str, into: Any) -> None:
        tracked = track(name, into)
        state = self.unpickle(name, tracked.copies_on_load)
        if self.head(0)["chunks"]:
            state = tensors.map_leaves(state, functools.partial(self.reshard, tracked), (name,))
        tracked.load(state)

    def close(self) -> None:
        self.heads.clear()
        self.bodies.clear()

    def mapped(self, rank: int, part: str) -> memoryview:
        descriptor, size = self.open_file(rank, part)
        try:
            return memoryview(mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY) if size else b"")
        finally:
            os.close(descriptor)

    def head(self, rank: int) -> Any:
        if rank not in self.heads:
            head = self.heads[rank] = pickle.loads(self.mapped(rank, "head"))
            if head["format"] > packing.FORMAT:
                raise StateError(f"the state has format {head['format']}, which a later release wrote")
        return self.heads[rank]

    def tensor(self, rank: int, borrow: bool, stored: tuple[Any, ...]) -> Any:
        layout, place = tensors.Layout(*stored[:-1]), stored[-1]
        if isinstance(place, bytes):
            return tensors.from_bytes(memoryview(bytearray(place)), layout, borrow)
        if rank not in self.bodies:
            self.bodies[rank] = self.mapped(rank, "body")
        return tensors.from_bytes(self.bodies[rank][place : place + layout.size], layout, borrow)

    def unpickle(self, name: str, borrow: bool) -> Any:
        # What is not sharded is the same in every rank's files, and this rank's are the likeliest to be here.
        objects = self.head(self.rank)["objects"]
        if name not in objects:
            raise StateError(f"the state of step {self.step} has no {name}, only {', '.join(objects)}")
        load = staticmethod(functools.partial(self.tensor, self.rank, borrow))
        return type("Unpickler", (pickle.Unpickler,), {"persistent_load": load})(io.BytesIO(objects[name])).load()

    def reshard(self, tracked: Tracked, value: Any, path: tuple[Any, ...]) -> Any:
        if not isinstance(value, shards.Placeholder):
            return value
        target = tracked.room_for(path[1:], value.dtype)
        if target is None or tuple(target.shape) != value.shape:
            raise StateError(f"{shards.name_of(path)} was saved with shape {value.shape}, and has no such tensor now")
        saved: dict[Any, Callable[[], Any]] = {}
        for rank in (*range(self.rank, self.ranks), *range(self.rank)):
            if path in (chunks := self.head(rank)["chunks"]):
                offsets, stored = chunks[path]
                shape = tensors.Layout(*stored[:-1]).shape
                saved.setdefault((offsets, shape), functools.partial(self.tensor, rank, True, stored))
        shards.assemble(path, value, target, saved)
        return target
