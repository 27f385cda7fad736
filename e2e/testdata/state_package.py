"""Checks the package by itself, under torchrun with two ranks. All draws are seeded."""

import copy
import os
import random
import shutil
import sys
import threading
from pathlib import Path

import nomad_elastic
import numpy
import torch
import torch.distributed as dist
from nomad_elastic.state.session import Session
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

ROOT, RANK = Path(sys.argv[1]), int(os.environ["RANK"])
torch.set_num_threads(1)
dist.init_process_group("gloo")


def fresh_state(directory, **objects):
    """As in a new process."""
    dist.barrier()
    os.environ["ELASTIC_STATE_DIR"] = str(directory)
    Session.opened = False
    state = nomad_elastic.State(**objects)
    dist.barrier()
    return state


def same(a, b):
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, (list, tuple)):
        return type(a) is type(b) and len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, torch.Tensor):
        return a.dtype == b.dtype and torch.equal(a, b)
    if isinstance(a, numpy.ndarray):
        return a.dtype == b.dtype and numpy.array_equal(a, b)
    return a == b


def raises(kind, text, function):
    try:
        function()
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


class Box:
    def __init__(self, value=None):
        self.value = value

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def draw_tree(draw, depth=0):
    shape = [draw.choice([0, 1, 3, 70]) for _ in range(draw.randrange(3))]
    kind = draw.randrange(6 if depth < 3 else 3)
    if kind == 0:
        dtype = draw.choice([torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64])
        return (torch.rand(shape) * 9).to(dtype).t()
    if kind == 1:
        return numpy.asarray(torch.rand(shape).numpy() * 9).astype(draw.choice(["<f8", ">i2", "bool"])).T
    if kind == 2:
        return draw.choice([None, 7, "naïve", b"\0", {1, 2}])
    items = [draw_tree(draw, depth + 1) for _ in range(draw.randrange(5))]
    return (list, tuple, lambda items: dict(enumerate(items)))[kind - 3](items)


def any_tree_comes_back():
    torch.manual_seed(0)
    tree = [draw_tree(random.Random(seed)) for seed in range(300)]
    list(fresh_state(ROOT / "trees", box=Box(tree)).steps(1))
    box = Box()
    assert fresh_state(ROOT / "trees", box=box).step == 1
    assert same(tree, box.value)


def build():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(200, 200), torch.nn.BatchNorm1d(200), torch.nn.Linear(200, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    return {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99),
    }


def states_of(objects):
    return copy.deepcopy({name: each.state_dict() for name, each in objects.items()})


def a_rescue_at_any_moment_is_of_a_whole_step(accumulate, closure):
    objects, truth, rescued = build(), {}, []
    state = fresh_state(ROOT / f"rescue-{accumulate}-{closure}", **objects)
    session = state._session

    def keep(step, packed, intact):
        with open(ROOT / f"body-{RANK}-{len(rescued)}", "wb") as body, open(body.name + ".head", "wb") as head:
            packed.write_head(head.fileno())
            packed.write_body(body.fileno())
        if intact():
            rescued.append((step, body.name))

    def rescue_often():
        pauses = random.Random(RANK)
        while len(rescued) < 25:
            threading.Event().wait(pauses.random() / 200)
            session.rescue(patience=1)

    def backward():
        objects["model"](torch.randn(8, 200)).square().mean().backward()

    session.keeper.save = keep
    rescuer = threading.Thread(target=rescue_often, daemon=True)
    truth[0] = states_of(objects)
    for step in state.steps(10**9):
        if step == 0:
            rescuer.start()
        elif not rescuer.is_alive():
            break
        if not closure:
            backward()
        if (step + 1) % accumulate == 0:
            objects["optimizer"].step(backward if closure else None)
            objects["optimizer"].zero_grad()
            objects["scheduler"].step()
            truth[step + 1] = states_of(objects)
    assert len({step for step, _ in rescued}) > 3
    for step, path in rescued:

        def open_file(_, part, path=path):
            path += ".head" if part == "head" else ""
            return os.open(path, os.O_RDONLY), os.path.getsize(path)

        saved = nomad_elastic.state.saved.Saved(step, 1, open_file)
        assert same(truth[step], {name: saved.value(name) for name in objects}), f"step {step} is torn"


def a_missing_shard_is_an_error():
    mesh, whole = init_device_mesh("cpu", (2,)), torch.arange(35.0).view(5, 7)
    list(fresh_state(ROOT / "shards", box=Box(distribute_tensor(whole, mesh, [Shard(0)]))).steps(1))
    box = Box(distribute_tensor(torch.zeros(5, 7), mesh, [Shard(1)]))
    fresh_state(ROOT / "shards", box=box)
    assert torch.equal(box.value.full_tensor(), whole)
    if RANK == 0:
        (folder,) = (ROOT / "shards").iterdir()
        shutil.copy(folder / "piece-0.json", folder / "piece-1.json")
    raises(
        nomad_elastic.StateError, "the saved shards of box.value have", lambda: fresh_state(ROOT / "shards", box=box)
    )


def mistakes_are_named():
    raises(TypeError, "count is a int, which lacks state_dict", lambda: nomad_elastic.State(count=3))
    state = fresh_state(ROOT / "mistakes", box=Box(threading.Lock()))
    raises(TypeError, "the state_dict of box cannot be pickled", lambda: list(state.steps(5)))
    raises(ValueError, "not of an epoch", lambda: state.steps(5))
    raises(nomad_elastic.StateError, "a script has one State", lambda: nomad_elastic.State(box=Box()))
    raises(nomad_elastic.StateError, "has no other, only box", lambda: fresh_state(ROOT / "trees", other=Box()))


def format_1_opens():
    model, box = torch.nn.Linear(2, 1), Box()
    assert fresh_state(sys.argv[2], model=model, box=box).step == 7
    assert model.weight.tolist() == [[2, -3]] and same(box.value, numpy.arange(20))


any_tree_comes_back()
for accumulate, closure in ((1, False), (3, False), (1, True)):
    a_rescue_at_any_moment_is_of_a_whole_step(accumulate, closure)
a_missing_shard_is_an_error()
mistakes_are_named()
format_1_opens()
print("all hold")
