"""Tensors that are spread over ranks, as under FSDP2. torch.distributed.checkpoint works out their overlaps."""

from __future__ import annotations

import math
import sys
from typing import Any, Callable

from .errors import StateError


class Placeholder:
    """Stands for a spread tensor in a pickled state. Saved states refer to this class by its name."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, dtype


def is_distributed(value: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, getattr(module, "DTensor", ()))


def local_chunk(tensor: Any) -> tuple[tuple[int, ...], Any]:
    """Return where this rank's part begins, and that part."""
    if not is_distributed(tensor):
        return (0,) * tensor.dim(), tensor
    (chunk,) = tensor.__create_chunk_list__()
    return tuple(chunk.offsets), tensor.detach().to_local()


def name_of(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def assemble(
    path: tuple[Any, ...],
    placeholder: Placeholder,
    target: Any,
    saved: dict[tuple[tuple[int, ...], tuple[int, ...]], Callable[[], Any]],
) -> None:
    """Fill this rank's part of target. saved has a reader for each chunk, by its offsets and sizes."""
    import torch
    from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, TensorProperties, TensorStorageMetadata
    from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

    def chunk(offsets: Any, sizes: Any) -> Any:
        return ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes))

    offsets, local = local_chunk(target)
    if local.numel() == 0:
        return
    places = [place for place in saved if math.prod(place[1])]
    stored = TensorStorageMetadata(
        TensorProperties(placeholder.dtype), torch.Size(placeholder.shape), [chunk(*place) for place in places]
    )
    reads = create_read_items_for_chunk_list(name_of(path), stored, [chunk(offsets, local.shape)])
    # The library would leave a gap as it was, and say nothing.
    if (found := sum(math.prod(read.lengths) for read in reads)) != local.numel():
        raise StateError(f"the saved shards of {name_of(path)} have {found} of this rank's {local.numel()} values")

    def window(begin: Any, lengths: Any) -> tuple[slice, ...]:
        return tuple(slice(first, first + length) for first, length in zip(begin, lengths))

    with torch.no_grad():
        for read in reads:
            source = saved[places[read.storage_index.index]]()
            local[window(read.dest_offsets, read.lengths)].copy_(source[window(read.storage_offsets, read.lengths)])
