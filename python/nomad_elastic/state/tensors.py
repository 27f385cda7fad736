"""Turns the tensors of PyTorch, Paddle and NumPy into bytes and back. It imports none that the script has not."""

from __future__ import annotations

import copy
import ctypes
import importlib
import sys
from typing import Any, Callable, NamedTuple

TORCH, PADDLE, NUMPY = "torch", "paddle", "numpy"


class Layout(NamedTuple):
    library: str
    dtype: str
    shape: tuple[int, ...]
    device: str
    size: int


def layout_of(value: Any) -> Layout | None:
    """Return None for all but plain, dense tensors."""
    library = type(value).__module__.partition(".")[0]
    module = sys.modules.get(library)
    if module is None:
        return None
    if library == TORCH and type(value) in (module.Tensor, module.nn.Parameter):
        if value.layout == module.strided and not value.is_quantized and not value.is_meta:
            size = value.numel() * value.element_size()
            return Layout(TORCH, str(value.dtype).rpartition(".")[2], tuple(value.shape), value.device.type, size)
    elif library == PADDLE and isinstance(value, module.Tensor):
        dtype = str(value.dtype).rpartition(".")[2].replace("bfloat16", "uint16")
        device = "cpu" if value.place.is_cpu_place() else "device"
        return Layout(PADDLE, dtype, tuple(value.shape), device, int(value.size) * value.element_size())
    elif library == NUMPY and type(value) is module.ndarray and value.dtype.kind in "biufc":
        return Layout(NUMPY, value.dtype.str, value.shape, "cpu", value.nbytes)
    return None


def bytes_of(tensor: Any, layout: Layout) -> memoryview:
    """The view may be of the tensor's own memory."""
    if layout.size == 0:
        return memoryview(b"")
    if layout.library == TORCH:
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        memory: Any = (ctypes.c_char * layout.size).from_address(tensor.data_ptr())
        memory.owner = tensor
        return memoryview(memory).cast("B")
    array = tensor.numpy() if layout.library == PADDLE else tensor
    return memoryview(array.ravel().view("uint8"))


def from_bytes(memory: memoryview, layout: Layout, borrow: bool) -> Any:
    """With borrow, a PyTorch tensor is a view of the memory, which is written again later."""
    if layout.library == TORCH:
        torch = importlib.import_module(TORCH)
        dtype = getattr(torch, layout.dtype)
        flat = torch.frombuffer(memory, dtype=dtype) if layout.size else torch.empty(0, dtype=dtype)
        tensor = flat.view(layout.shape)
        if borrow:
            return tensor
        # A job that was on GPUs may now be on CPUs.
        usable = getattr(getattr(torch, layout.device, None), "is_available", bool)()
        return tensor.to(layout.device if usable else "cpu", copy=True)
    array = importlib.import_module(NUMPY).frombuffer(memory, dtype=layout.dtype).reshape(layout.shape)
    return importlib.import_module(PADDLE).to_tensor(array) if layout.library == PADDLE else array.copy()


def clone(tensor: Any) -> Any:
    return tensor.detach().clone() if hasattr(tensor, "detach") else tensor.copy()


def version_of(tensor: Any) -> int:
    """PyTorch counts the changes in place, apart from those through .data."""
    return getattr(tensor, "_version", 0)


def await_devices(layouts: set[tuple[str, str]]) -> None:
    """Python runs ahead of an accelerator, and a copy waits only for its own stream."""
    for library, device in layouts:
        if device != "cpu":
            module = sys.modules[library]
            (getattr(module, device) if library == TORCH else module.device).synchronize()


def map_leaves(tree: Any, change: Callable[[Any, tuple[Any, ...]], Any], path: tuple[Any, ...] = ()) -> Any:
    """Copy nested containers, with each leaf changed by a function of it and its path."""
    if isinstance(tree, dict):
        # A module's state_dict has attributes.
        result = copy.copy(tree)
        for key, value in list(result.items()):
            result[key] = map_leaves(value, change, (*path, key))
        return result
    if type(tree) in (list, tuple):
        return type(tree)(map_leaves(value, change, (*path, i)) for i, value in enumerate(tree))
    return change(tree, path)
