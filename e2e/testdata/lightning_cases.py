"""Interrupts Lightning fits whose state is kept in a directory, and compares them with fits that have no adapter.

Each generation is a fork, as importing Lightning takes far longer than any of these fits.
"""

import atexit
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import traceback
import unittest
from pathlib import Path

import lightning
import torch
import torch._dynamo  # The first optimizer would import it, in every fork.
from lightning.pytorch import callbacks
from torch.utils.data import DataLoader, IterableDataset

SAMPLES = 24
OFF = "Lightning's training state is not kept: "


class Counter(lightning.Callback):
    def __init__(self):
        self.state = {"epochs": 0, "validations": 0, "samples": 0}

    def on_train_epoch_start(self, trainer, module):
        self.state["epochs"] += 1

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.state["samples"] += len(batch) * trainer.world_size

    def on_validation_end(self, trainer, module):
        self.state["validations"] += not trainer.sanity_checking

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Data(lightning.LightningDataModule):
    def __init__(self, samples=range(SAMPLES), batch_size=2, **options):
        super().__init__()
        self.samples, self.options, self.token = samples, {"batch_size": batch_size, **options}, os.getpid()

    def train_dataloader(self):
        return DataLoader(self.samples, **self.options)

    def val_dataloader(self):
        return DataLoader(range(6), 6)

    def state_dict(self):
        return {"token": self.token}

    def load_state_dict(self, state):
        self.token = state["token"]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(SAMPLES))


class Model(lightning.LightningModule):
    """fault is a hook's name, a global step, and what to call there."""

    fault = None

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1, dtype=torch.float64)

    def passes(self, hook, **fields):
        if self.fault and self.fault[:2] == (hook, self.global_step):
            self.fault[2](self)
        if fields:
            log(hook, step=self.global_step, epoch=self.current_epoch, rank=self.global_rank, **fields)

    def loss(self, batch):
        values = batch.double()
        return (self.layer(torch.stack([values.sin(), values.cos()], 1)).flatten() - values % 3).square().mean()

    def training_step(self, batch):
        self.passes(
            "batch", samples=batch.tolist(), rates=[each["lr"] for each in self.trainer.optimizers[0].param_groups]
        )
        self.log("loss", loss := self.loss(batch), on_epoch=True, batch_size=len(batch))
        return loss

    def on_train_batch_end(self, *_):
        self.passes("batch end")

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.passes("validation", done=True)
        self.log("flat", 1.0, batch_size=1)

    def on_train_epoch_end(self):
        self.passes("epoch end", done=True)

    def configure_optimizers(self):
        optimizer, schedules = torch.optim.Adam(self.parameters(), 0.1), torch.optim.lr_scheduler
        return [optimizer], [
            {"scheduler": schedules.ExponentialLR(optimizer, 0.99), "interval": "step"},
            {"scheduler": schedules.ExponentialLR(optimizer, 0.8), "interval": "epoch"},
            {"scheduler": schedules.ReduceLROnPlateau(optimizer, factor=0.5, patience=0), "monitor": "flat"},
        ]


class Manual(Model):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        self.manual_backward(super().training_step(batch))
        for optimizer in self.optimizers():
            optimizer.step()
            optimizer.zero_grad()

    def configure_optimizers(self):
        return [torch.optim.Adam([each], 0.1) for each in self.parameters()]


class OneCycle(Model):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def log(event, **fields):
    with open("journal", "a") as journal:
        journal.write(json.dumps({"event": event, **fields}) + "\n")


def crash(_):
    raise SystemExit(3)


def kill(_):
    os.kill(os.getpid(), signal.SIGKILL)


def fit(model=Model, data=Data, fault=None, ckpt_path=None, adapted=True, extra=list, **options):
    torch.manual_seed(0)
    module, datamodule, counter, size = model(), data(), Counter(), int(os.environ["WORLD_SIZE"])
    module.fault = fault
    defaults = {"max_epochs": 3, "accumulate_grad_batches": 2, "strategy": "ddp", "enable_checkpointing": bool(extra())}
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=size,
        logger=False,
        enable_model_summary=False,
        callbacks=[counter, *extra()],
        **{**defaults, **options},
    )
    log("start", token=datamodule.token)
    (lightning.Trainer.fit if adapted else lightning.Trainer.fit.__wrapped__)(
        trainer, module, datamodule, ckpt_path=ckpt_path
    )
    weights = [round(value, 9) for each in module.parameters() for value in each.flatten().tolist()]
    outcome = {"step": trainer.global_step, "epoch": trainer.current_epoch, "weights": weights, **counter.state}
    log("end", outcome=outcome, token=datamodule.token)
    return trainer, module


def saver(**options):
    return lambda: [callbacks.ModelCheckpoint("checkpoints", save_last=True, **options)]


class Case(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.start_afresh()

    def start_afresh(self):
        os.chdir(folder := tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, folder)

    def generation(self, size=1, script=fit, fails=False, every=1, **options):
        """Run the script on so many ranks, and return what they printed."""
        rendezvous = Path(tempfile.mkdtemp(dir=".")).absolute()
        children = []
        for rank in range(size):
            if not (child := os.fork()):
                os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0", TORCHELASTIC_RUN_ID="run")
                os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size), ELASTIC_STATE_STEPS=str(every))
                work(rendezvous, rank, size, script, options)
            children.append(child)
        statuses = [os.waitpid(child, 0)[1] for child in children]
        printed = (rendezvous / "output").read_text()
        self.assertEqual(any(statuses), fails or "fault" in options, printed)
        return printed

    def journal(self, event):
        entries = map(json.loads, Path("journal").read_text().splitlines())
        return [entry for entry in entries if entry["event"] == event]

    def story(self):
        """What must be the same whatever the world sizes: each step's samples and rate, the hooks, and the outcome."""
        steps = {}
        for entry in self.journal("batch"):
            samples, rates = steps.setdefault((entry["epoch"], entry["step"]), ([], set()))
            samples[:] = sorted(samples + entry["samples"])
            rates.add(round(entry["rates"][0], 12))
        hooks = [[e["step"] for e in self.journal(hook) if e["rank"] == 0] for hook in ("validation", "epoch end")]
        return steps, hooks, self.journal("end")[-1]["outcome"]

    def undisturbed(self, **options):
        self.generation(adapted=False, **options)
        story = self.story()
        self.start_afresh()
        return story

    def assert_whole_epochs(self, epochs=3, padding=0):
        for epoch in range(epochs):
            samples = [each for entry in self.journal("batch") if entry["epoch"] == epoch for each in entry["samples"]]
            self.assertEqual(set(samples), set(range(SAMPLES)))
            self.assertLessEqual(len(samples), SAMPLES + padding)


def work(rendezvous, rank, size, script, options):
    status = 1
    try:
        atexit._clear()
        output = os.open(rendezvous / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        signal.alarm(100)
        torch.distributed.init_process_group("gloo", f"file://{rendezvous}/store", rank=rank, world_size=size)
        script(**options)
        status = 0
    except BaseException as error:
        # As the interpreter does before it exits.
        sys.last_traceback = error.__traceback__
        traceback.print_exc()
    finally:
        atexit._run_exitfuncs()
        os._exit(status)


class Resuming(Case):
    def test_faults_around_the_ends_of_epochs_change_nothing(self):
        want = self.undisturbed(val_check_interval=0.5)
        faults = [("batch", 2), ("validation", 3), ("validation", 6), ("batch", 12), ("validation", 18)]
        for hook, step in faults:
            # With no periodic copy, only a rescue can have kept the step.
            self.generation(fault=(hook, step, crash), every=1000, val_check_interval=0.5)
        self.generation(val_check_interval=0.5)
        self.assertEqual(self.story(), want)
        self.assertEqual(self.journal("end")[0]["token"], self.journal("start")[0]["token"])

    def test_resizes_keep_the_batch_the_data_and_the_schedule(self):
        want = self.undisturbed(accumulate_grad_batches=6, model=OneCycle)
        options = {"model": OneCycle, "accumulate_grad_batches": 6}
        for size, step in ((1, 1), (3, 3), (2, 4)):
            printed = self.generation(size, fault=("batch", step, kill), **options)
            self.assertNotIn("global batch", printed)
        self.generation(2, **options)
        self.assertEqual(self.story(), want)

    def test_a_batch_that_cannot_be_kept_is_named(self):
        options = {"accumulate_grad_batches": 1, "max_epochs": 2}
        self.generation(3, fault=("batch", 3, kill), data=lambda: Data(batch_size=1), **options)
        printed = self.generation(2, data=lambda: Data(batch_size=1, num_workers=1, persistent_workers=True), **options)
        self.assertIn("global batch changes from 3 to 4", printed)
        self.assertEqual([len(samples) for samples, _ in self.story()[0].values()], [3] * 3 + [4] * 10)
        self.assert_whole_epochs(2, padding=1)

    def test_a_loader_with_a_state_is_given_it(self):
        class Counting:
            taken = 0

            def __len__(self):
                return SAMPLES

            def __iter__(self):
                while True:
                    self.taken += 1
                    yield torch.tensor([self.taken])

            def state_dict(self):
                return {"taken": self.taken}

            def load_state_dict(self, state):
                self.taken = state["taken"]

        options = {"data": type("Own", (Data,), {"train_dataloader": lambda _: Counting()}), "limit_train_batches": 4}
        want = self.undisturbed(**options)
        for step in (1, 2):
            self.generation(fault=("batch", step, kill), **options)
        self.generation(fault=("validation", 4, crash), **options)
        self.generation(**options)
        self.assertEqual(self.story()[0], want[0])

    def test_a_smaller_batch_does_not_overrun_one_cycle(self):
        options = {"model": OneCycle, "accumulate_grad_batches": 1}
        self.generation(1, fault=("batch", 1, kill), data=lambda: Data(batch_size=6), **options)
        self.assertIn("from 6 to 2", self.generation(1, **options))
        self.assert_whole_epochs()

    def test_a_script_that_keeps_its_own_global_batch_is_left_to(self):
        options = {"data": lambda: Data(batch_size=4 // int(os.environ["WORLD_SIZE"]))}
        want = self.undisturbed(**options)
        self.generation(1, fault=("batch", 1, kill), **options)
        self.generation(2, **options)
        self.assertEqual(self.story(), want)

    def test_a_lone_device_hands_its_shuffle_to_ddp(self):
        options = {"data": lambda: Data(shuffle=True), "max_epochs": 1}
        want = self.undisturbed(strategy="auto", **options)
        self.generation(1, fault=("batch", 2, kill), strategy="auto", **options)
        self.generation(2, **options)
        self.assertEqual(self.story(), want)

    def test_a_rest_too_small_for_a_batch_ends_the_epoch(self):
        options = {"data": lambda: Data(batch_size=4, drop_last=True), "accumulate_grad_batches": 1}
        self.generation(1, fault=("batch", 5, kill), **options)
        self.generation(2, max_epochs=2, **options)
        steps, hooks, _ = self.story()
        self.assertEqual(hooks, [[5, 8], [5, 8]])
        self.assertEqual(steps[1, 5][1], {round(0.1 * 0.99**5 * 0.8, 12)})

    def test_a_stream_is_read_up_to_its_place(self):
        options = {"data": lambda: Data(Stream())}
        want = self.undisturbed(**options)
        self.generation(fault=("batch", 5, kill), **options)
        self.assertIn("passes over 10 batches", self.generation(fault=("validation", 12, crash), **options))
        self.generation(**options)
        self.assertEqual(self.story(), want)

    def test_manual_optimization(self):
        options = {"model": Manual, "accumulate_grad_batches": 1}
        want = self.undisturbed(**options)
        self.generation(fault=("batch", 30, crash), every=1000, **options)
        self.generation(**options)
        self.assertEqual(self.story(), want)

    def test_a_peer_that_dies_in_the_last_hooks_of_a_step_costs_nothing(self):
        def die_or_wait(module):
            kill(module) if module.global_rank else torch.distributed.barrier()

        want = self.undisturbed(size=2)
        self.generation(2, fault=("batch end", 2, die_or_wait), every=1000)
        self.generation(2)
        self.assertEqual(self.story(), want)

    def test_a_finished_fit_does_not_train_again(self):
        def stopper():
            return [callbacks.EarlyStopping("flat", patience=1)]

        for options in ({}, {"max_steps": 8}, {"extra": stopper, "enable_checkpointing": False}):
            with self.subTest(options):
                self.start_afresh()
                want = self.undisturbed(**options)
                self.generation(**options)
                self.generation(**options)
                self.assertEqual(self.story(), want)

    def test_the_end_of_an_epoch_runs_without_its_batches(self):
        class Summing(Model):
            losses = ()

            def on_train_batch_end(self, output, *_):
                self.losses += (output["loss"],)

            def on_train_epoch_end(self):
                torch.stack(self.losses)

            def on_validation_epoch_end(self):
                if not self.trainer.sanity_checking:
                    torch.stack(self.losses)

        def watcher():
            return [callbacks.ModelCheckpoint("checkpoints", "{epoch}-{loss_epoch:.4f}", "loss_epoch", save_top_k=-1)]

        options = {"model": Summing, "extra": watcher}
        self.generation(adapted=False, **options)
        want = sorted(os.listdir("checkpoints"))
        self.start_afresh()
        self.generation(fault=("validation", 6, crash), **options)
        self.assertIn("A hook that was due after step 6 failed", self.generation(**options))
        self.assertEqual(sorted(os.listdir("checkpoints")), want)

    def test_what_on_save_checkpoint_adds_is_kept(self):
        class Hooked(Model):
            batches = 0

            def on_train_batch_end(self, *_):
                self.batches += 1
                self.layer.bias.data += 0.001 * self.batches

            def on_save_checkpoint(self, checkpoint):
                checkpoint["batches"] = self.batches

            def on_load_checkpoint(self, checkpoint):
                self.batches = checkpoint["batches"]

        want = self.undisturbed(model=Hooked)
        self.assertIn("Hooked has on_save_checkpoint", self.generation(model=Hooked, fault=("batch", 8, kill)))
        self.generation(model=Hooked)
        self.assertEqual(self.story(), want)


class OwnCheckpoints(Case):
    def first_step_of(self, **options):
        Path("journal").unlink()
        printed = self.generation(**options)
        return min(entry["step"] for entry in self.journal("batch")), printed

    def test_a_newer_one_resumes_in_place_at_another_size(self):
        for saving, step in (({"every_n_train_steps": 4}, 8), ({}, 6), ({"every_n_train_steps": 6}, 6)):
            with self.subTest(saving):
                self.start_afresh()
                options = {"extra": saver(**saving), "ckpt_path": "last", "every": 5, "max_epochs": 2}
                want = self.undisturbed(**options)
                self.generation(1, fault=("batch", step, kill), **options)
                self.generation(2, **options)
                steps, _, outcome = self.story()
                self.assertEqual((steps, outcome), (want[0], want[2]))

    def test_the_state_wins_over_an_older_or_missing_one(self):
        options = {"extra": saver(every_n_train_steps=4)}
        self.generation(fault=("batch", 6, kill), **options)
        step, _ = self.first_step_of(ckpt_path="checkpoints/last.ckpt", fault=("batch", 7, kill), **options)
        self.assertEqual(step, 6)
        self.assertEqual(self.first_step_of(ckpt_path="missing.ckpt", **options)[0], 7)

    def test_a_torn_one_is_passed_over(self):
        def cut(content):
            return content[: len(content) // 2]

        def hole(content):
            weights = torch.load("checkpoints/last.ckpt")["state_dict"]["layer.weight"].numpy().tobytes()
            return content.replace(weights, bytes(len(weights)))

        path = "checkpoints/last.ckpt"
        for tear in (cut, hole):
            with self.subTest(tear.__name__):
                self.start_afresh()
                options = {"extra": saver(every_n_train_steps=4), "every": 5}
                self.generation(fault=("batch", 9, kill), **options)
                Path(path).write_bytes(tear(Path(path).read_bytes()))
                step, printed = self.first_step_of(ckpt_path=path, **options)
                self.assertEqual(step, 5)
                self.assertIn("last.ckpt is torn", printed)

    def test_last_means_the_last_whole_one(self):
        options = {"extra": saver(every_n_train_steps=4), "every": 1000}
        self.generation(fault=("batch", 9, kill), **options)
        os.truncate("checkpoints/last.ckpt", 100)
        self.generation(ckpt_path="checkpoints/last.ckpt", fails=True, **options)
        self.assertEqual(self.first_step_of(ckpt_path="last", **options)[0], 8)

    def test_one_that_a_rank_cannot_see_is_used_by_none(self):
        def script(**options):
            fit(ckpt_path=None if os.environ["RANK"] == "1" else "checkpoints/last.ckpt", **options)

        options = {"extra": saver(every_n_train_steps=4), "every": 5}
        self.generation(fault=("batch", 9, kill), **options)
        step, printed = self.first_step_of(size=2, script=script, **options)
        self.assertEqual(step, 5)
        self.assertIn("do not all see the checkpoint of step 8", printed)

    def test_one_from_before_the_adapter_is_resumed_by_lightning(self):
        options = {"extra": saver(), "ckpt_path": "last"}
        self.generation(adapted=False, fault=("batch", 6, kill), **options)
        self.generation(fault=("batch", 8, kill), **options)
        self.assertEqual(self.first_step_of(**options)[0], 8)


class TurnedOff(Case):
    def test_it_says_why_and_trains(self):
        def later_release():
            lightning.pytorch.__version__ = "2.99.0"
            fit()

        def other_strategy():
            fit(strategy=type("Custom", (lightning.pytorch.strategies.DDPStrategy,), {})())

        def unpicklable():
            Counter.state_dict = lambda _: {"lock": threading.Lock()}
            fit()

        def unpicklable_later():
            Counter.state_dict = lambda self: {"lock": threading.Lock()} if self.state["samples"] else {}
            fit()

        def own_state():
            from nomad_elastic import State

            fit()
            State(model=Model())

        def tuned():
            trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, max_epochs=1)
            lightning.pytorch.tuner.Tuner(trainer).lr_find(OneCycle(), Data(), num_training=3, update_attr=False)
            fit()

        def uneven():
            os.environ["ELASTIC_WORLD_SIZE"] = "2"
            fit()

        for script, reason, steps in (
            (later_release, "its version is 2.99.0", 18),
            (other_strategy, "it uses Custom", 18),
            (unpicklable, "the state_dict of lightning cannot be pickled", 18),
            (unpicklable_later, "cannot pickle", 18),
            (own_state, "the script has a nomad_elastic.State", 18),
            (tuned, "the Tuner", 18),
            (uneven, "its world size is 1, and the generation's is 2", 18),
            (lambda: fit(fast_dev_run=True), "fast_dev_run", 1),
        ):
            with self.subTest(reason):
                self.start_afresh()
                self.assertIn(OFF + reason, self.generation(script=script))
                self.assertEqual(self.journal("end")[-1]["outcome"]["step"], steps)
                self.assertFalse(Path("elastic-state").exists())

    def test_a_second_fit_starts_from_its_beginning(self):
        def twice():
            fit()
            fit(max_epochs=1)

        for _ in range(2):
            self.assertIn(OFF + "this is not the script's first fit", self.generation(script=twice))
        self.assertEqual(len(self.journal("batch")), (3 + 1 + 1) * SAMPLES // 2)


if __name__ == "__main__":
    torch.set_num_threads(1)
    unittest.main(warnings="ignore")
