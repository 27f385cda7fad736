"""The objects that make up a state, and what must be remembered of each at the end of a step.

Large tensors change only in an optimizer's step, so they can be read at any other time. Small values
change whenever they like, so they are copied.
"""

from __future__ import annotations

import copy
import functools
import math
import sys
from typing import Any

from . import tensors
from .errors import StateError

SMALL_BYTES = 64 << 10
SAMPLED = 16
PLAIN = (int, float, bool, str, bytes, type(None))


def is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def track(name: str, value: Any) -> Tracked:
    if not hasattr(value, "state_dict") or not (hasattr(value, "load_state_dict") or hasattr(value, "set_state_dict")):
        raise TypeError(f"{name} is a {type(value).__name__}, which lacks state_dict or load_state_dict")
    if is_instance(value, "torch.nn", "Module") or is_instance(value, "paddle.nn", "Layer"):
        return Model(name, value)
    if is_instance(value, "torch.optim", "Optimizer"):
        return TorchOptimizer(name, value)
    # Fleet's optimizers wrap a plain one.
    if is_instance(getattr(value, "_inner_opt", value), "paddle.optimizer", "Optimizer"):
        return PaddleOptimizer(name, value)
    return Tracked(name, value)


class Tracked:
    """Any object with a state_dict."""

    copies_on_load = False

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value
        self.remembered: Any = None
        # Read only when they are needed, and so watched for changes.
        self.large: list[Any] = []

    def state(self) -> Any:
        return self.value.state_dict()

    def load(self, state: Any) -> None:
        (getattr(self.value, "load_state_dict", None) or self.value.set_state_dict)(state)

    def remember(self) -> None:
        self.large = []
        self.remembered = tensors.map_leaves(self.state(), self.copy_if_small)

    def copy_if_small(self, value: Any, _: object) -> Any:
        if isinstance(value, PLAIN):
            return value
        layout = tensors.layout_of(value)
        if layout is None:
            return copy.deepcopy(value)
        if layout.size <= SMALL_BYTES or layout.library != tensors.TORCH:
            return tensors.clone(value)
        self.large.append(value)
        return value

    def remembered_state(self) -> Any:
        return self.remembered

    def per_rank(self, remembered: bool) -> dict[int, Any]:
        """Return, by address, the tensors that differ between replicas."""
        return {}

    def sample(self) -> float:
        """Return a number that is the same in all replicas."""
        return 0.0

    def schedules(self) -> list[Any] | None:
        """Return what else has a step of its own, or None if there is no telling when the object is updated."""
        return [self.value] if hasattr(self.value, "last_epoch") else None

    @functools.cached_property
    def present(self) -> Any:
        return self.state()

    def room_for(self, path: tuple[Any, ...], dtype: Any) -> Any:
        """Return the tensor that a saved, sharded one is to be read into, or None."""
        try:
            return functools.reduce(lambda tree, key: tree[key], path, self.present)
        except LookupError:
            return None


class Model(Tracked):
    def __init__(self, name: str, value: Any) -> None:
        # The same keys whether or not it is wrapped, as scripts often skip that at a size of one.
        while is_instance(value, "torch.nn.parallel", "DistributedDataParallel") or hasattr(value, "_orig_mod"):
            value = value._orig_mod if hasattr(value, "_orig_mod") else value.module
        super().__init__(name, value)
        self.copies_on_load = in_torch = is_instance(value, "torch.nn", "Module")
        layers = list(value.modules() if in_torch else value.sublayers(include_self=True))
        if any(is_instance(layer, "torch.distributed.fsdp", "FullyShardedDataParallel") for layer in layers):
            raise StateError(f"{name} uses FullyShardedDataParallel, whose state_dict is a collective: use fully_shard")
        self.large = list(value.parameters())
        # Each is a dictionary and a key, since a forward pass may put another tensor there.
        self.buffers: list[tuple[Any, str]] = []
        for layer in layers:
            unsaved = getattr(layer, "_non_persistent_buffers_set", ())
            self.add_buffers(layer._buffers, [key for key in layer._buffers if key not in unsaved])
            if not in_torch:
                # Paddle keeps the statistics of batch norm as parameters.
                self.add_buffers(layer._parameters, [key for key in ("_mean", "_variance") if key in layer._parameters])
        self.extras = any(type(layer).get_extra_state is not extra_state() for layer in layers) if in_torch else False

    def add_buffers(self, holder: Any, keys: list[str]) -> None:
        for key in keys:
            if layout := tensors.layout_of(holder[key]):
                if layout.size > SMALL_BYTES:
                    self.large.append(holder[key])
                elif layout.size:
                    self.buffers.append((holder, key))

    def load(self, state: Any) -> None:
        if self.extras:
            # A module keeps its extra state as it is given.
            state.update({key: copy.deepcopy(state[key]) for key in state if key.endswith("_extra_state")})
        super().load(state)

    def remember(self) -> None:
        self.remembered = [tensors.clone(holder[key]) for holder, key in self.buffers]

    def remembered_state(self) -> Any:
        return self.state()

    def per_rank(self, remembered: bool) -> dict[int, Any]:
        live = [holder[key] for holder, key in self.buffers]
        return {now.data_ptr(): kept for now, kept in zip(live, self.remembered if remembered else live)}

    def sample(self) -> float:
        buffers = {id(holder[key]) for holder, key in self.buffers}
        weights = [each for each in self.value.parameters() if id(each) not in buffers and tensors.layout_of(each)]
        total = sum(float(each.detach().flatten()[:SAMPLED].abs().sum()) for each in weights[-SAMPLED:])
        return total if math.isfinite(total) else 0.0

    def schedules(self) -> list[Any] | None:
        return []


def extra_state() -> Any:
    return sys.modules["torch.nn"].Module.get_extra_state


class TorchOptimizer(Tracked):
    def __init__(self, name: str, value: Any) -> None:
        if is_instance(value, "torch.distributed.optim", "ZeroRedundancyOptimizer"):
            raise StateError(
                f"{name} is a ZeroRedundancyOptimizer, whose state_dict needs a collective: use fully_shard"
            )
        super().__init__(name, value)

    def remember(self) -> None:
        self.remembered = [
            {key: self.copy_if_small(value, ()) for key, value in group.items() if not key.startswith("param")}
            for group in self.value.param_groups
        ]

    def remembered_state(self) -> Any:
        state = self.state()
        return {**state, "param_groups": [{**now, **then} for now, then in zip(state["param_groups"], self.remembered)]}

    def schedules(self) -> list[Any] | None:
        return []

    def parameters(self) -> list[Any]:
        return [parameter for group in self.value.param_groups for parameter in group["params"]]

    @functools.cached_property
    def present(self) -> Any:
        return self.parameters()

    def room_for(self, path: tuple[Any, ...], dtype: Any) -> Any:
        # A new optimizer has no state yet. That of a parameter is laid out like it.
        if path[0] != "state" or not isinstance(path[1], int) or path[1] >= len(self.present):
            return None
        return sys.modules["torch"].empty_like(self.present[path[1]].detach(), dtype=dtype)


class PaddleOptimizer(Tracked):
    def remember(self) -> None:
        self.remembered = [copy.deepcopy(schedule.state_dict()) for schedule in self.schedules()]

    def remembered_state(self) -> Any:
        return {**self.state(), "LR_Scheduler": self.remembered[0]} if self.remembered else self.state()

    def schedules(self) -> list[Any]:
        rate = self.value._learning_rate
        return [rate] if hasattr(rate, "last_epoch") else []

    def parameters(self) -> list[Any]:
        listed = self.value._parameter_list or []
        return [each for entry in listed for each in (entry["params"] if isinstance(entry, dict) else [entry])]
