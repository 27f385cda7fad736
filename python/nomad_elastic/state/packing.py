"""The two files of one rank's state."""

from __future__ import annotations

import io
import os
import pickle
from typing import Any

from . import shards, tensors
from .tensors import Layout

FORMAT = 1
PICKLE_PROTOCOL = 4
ALIGNMENT = 64


class Packed:
    """States, laid out. The body's tensors are read only by write_body, so they must not change until then.

    per_rank holds, by address, what to store for tensors that differ between replicas.
    """

    def __init__(self, states: dict[str, Any], per_rank: dict[int, Any]) -> None:
        self.per_rank = per_rank
        self.body: list[tuple[int, Any, Layout]] = []
        self.body_size = 0
        self.devices: set[tuple[str, str]] = set()
        self.offsets: dict[Any, int] = {}
        self.chunks: dict[tuple[Any, ...], Any] = {}
        objects = {name: self.pickle(name, state) for name, state in states.items()}
        self.head = pickle.dumps({"format": FORMAT, "objects": objects, "chunks": self.chunks}, PICKLE_PROTOCOL)

    @property
    def sharded(self) -> bool:
        return bool(self.chunks)

    @property
    def on_device(self) -> bool:
        return any(device != "cpu" for _, device in self.devices)

    def pickle(self, name: str, state: Any) -> bytes:
        file = io.BytesIO()
        pickler = type("Pickler", (pickle.Pickler,), {"persistent_id": staticmethod(self.store)})(file, PICKLE_PROTOCOL)
        try:
            pickler.dump(tensors.map_leaves(state, self.take_shard, (name,)))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise TypeError(f"the state_dict of {name} cannot be pickled: {error}") from error
        return file.getvalue()

    def take_shard(self, value: Any, path: tuple[Any, ...]) -> Any:
        if not shards.is_distributed(value):
            return value
        offsets, local = shards.local_chunk(value)
        stored = self.store(local)
        if stored is None:
            raise TypeError(f"its shard {shards.name_of(path)} is a {type(local).__name__}")
        self.chunks[path] = (offsets, stored)
        return shards.Placeholder(tuple(value.shape), value.dtype)

    def store(self, value: Any) -> tuple[Any, ...] | None:
        """Return a tensor's layout, followed by its offset in the body or by its bytes."""
        layout = tensors.layout_of(value)
        if layout is None:
            return None
        self.devices.add((layout.library, layout.device))
        address = value.data_ptr() if layout.library != tensors.NUMPY and layout.size else 0
        own = self.per_rank.get(address)
        if own is not None and tensors.layout_of(own) == layout:
            return (*layout, bytes(tensors.bytes_of(own, layout)))
        if layout.library == tensors.NUMPY and layout.size <= ALIGNMENT or layout.size == 0:
            return (*layout, bytes(tensors.bytes_of(value, layout)))
        # Tied weights are stored once.
        identity = (address, layout, value.stride()) if layout.library == tensors.TORCH else len(self.body)
        if identity not in self.offsets:
            self.offsets[identity] = self.body_size
            self.body.append((self.body_size, value, layout))
            self.body_size += layout.size + -layout.size % ALIGNMENT
        return (*layout, self.offsets[identity])

    def write_head(self, descriptor: int) -> None:
        write_at(descriptor, memoryview(self.head), 0)

    def write_body(self, descriptor: int) -> None:
        for offset, tensor, layout in self.body:
            write_at(descriptor, tensors.bytes_of(tensor, layout), offset)
            # The file has been used before, and equal states must have equal digests.
            write_at(descriptor, memoryview(bytes(-layout.size % ALIGNMENT)), offset + layout.size)


def write_at(descriptor: int, memory: memoryview, offset: int) -> None:
    done = 0
    while done < len(memory):
        done += os.pwrite(descriptor, memory[done:], offset + done)
