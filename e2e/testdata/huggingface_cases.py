"""Interrupts and resumes a tiny Trainer in many ways, with a directory as the keeper of its state.

Each generation's ranks are forked from this process, so that transformers is imported once.
"""

import atexit
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
import unittest
from pathlib import Path

from nomad_elastic import trainers

trainers.install()

import torch  # noqa: E402
import transformers  # noqa: E402
from nomad_elastic.state.directory import Directory  # noqa: E402
from transformers import EarlyStoppingCallback, Seq2SeqTrainer, Trainer, TrainerCallback  # noqa: E402
from transformers.trainer_callback import ExportableState  # noqa: E402

SAMPLES, RATE, KILLED = 48, 0.01, 9


def sample(index):
    x = torch.tensor([index / SAMPLES, index % 5 / 5])
    return {"index": index, "x": x, "labels": x.prod(), "input_ids": [0] * (1 + index % 7)}


def collate(samples):
    return torch.utils.data.default_collate([{key: each[key] for key in ("index", "x", "labels")} for each in samples])


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(sample, range(SAMPLES))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
        self.seen = []

    def forward(self, index, x, labels):
        if self.training:
            self.seen += index.tolist()
        return {"loss": (self.layers(x).squeeze(1) - labels).square().mean()}


class Journal(TrainerCallback):
    """Writes down each step, and dies at a given event and step."""

    def __init__(self, path, die):
        self.path, self.die = path, die

    def on_pre_optimizer_step(self, args, state, control, model, optimizer, **_):
        entry = {"step": state.global_step + 1, "rate": optimizer.param_groups[0]["lr"], "seen": model.seen}
        with self.path.open("a") as file:
            print(json.dumps(entry), file=file)
        model.seen = []

    def reach(self, event, state):
        if self.die == (event, state.global_step):
            if torch.distributed.is_initialized():
                torch.distributed.barrier()
            os._exit(KILLED)
        if self.die == ("raise in " + event, state.global_step):
            raise ConnectionError("a peer is gone")

    def on_step_begin(self, args, state, control, **_):
        self.reach("next step", state)

    def on_evaluate(self, args, state, control, **_):
        self.reach("evaluation", state)

    def on_train_end(self, args, state, control, **_):
        self.reach("end", state)


class Case(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        self.begin_job("job")

    def begin_job(self, name, **settings):
        self.dir, self.settings, self.steps = self.root / name, settings, []
        self.dir.mkdir()
        self.out = self.dir / "out"

    def make_trainer(self, journal, kind=Trainer, data=None, callbacks=(), optimizers=None, **settings):
        torch.manual_seed(0)
        defaults = {"max_steps": 12, "per_device_train_batch_size": 2, "learning_rate": RATE, "save_strategy": "no"}
        defaults |= {"use_cpu": True, "disable_tqdm": True, "report_to": [], "remove_unused_columns": False}
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            defaults |= {"ddp_backend": "gloo", "ddp_find_unused_parameters": False}
        make = transformers.Seq2SeqTrainingArguments if kind is Seq2SeqTrainer else transformers.TrainingArguments
        model, samples = Model(), [sample(i) for i in range(SAMPLES)]
        return kind(
            *(model, make(str(self.out), **{**defaults, **settings}), collate, data or samples, samples[:4]),
            callbacks=[journal, *(each() for each in callbacks)],
            optimizers=optimizers(model) if optimizers else (None, None),
        )

    def work(self, rank, die, resume, script, settings):
        trainer = self.make_trainer(Journal(self.dir / f"journal-{rank}", die), **{**self.settings, **settings})
        script(trainer) if script else trainer.train(resume_from_checkpoint=resume)
        if rank == 0:
            weights = torch.nn.utils.parameters_to_vector(trainer.model.parameters()).tolist()
            result = {"weights": weights, "log": trainer.state.log_history, "best": trainer.state.best_global_step}
            (self.dir / "result").write_text(json.dumps(result))

    def generation(self, ranks=1, die=None, resume=None, script=None, every=1, run="first", exits=None, **settings):
        """Run one, and return the numbers of its steps."""
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        output, pids = self.dir / "output", []
        output.write_text("")
        for rank in range(ranks):
            (self.dir / f"journal-{rank}").write_text("")
            if pid := os.fork():
                pids.append(pid)
                continue
            try:
                signal.alarm(120)
                for descriptor in (1, 2):
                    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), descriptor)
                env = {"ELASTIC_STATE_DIR": self.dir / "state", "ELASTIC_STATE_STEPS": every}
                if ranks > 1:
                    env |= {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
                    env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
                os.environ.update({key: str(value) for key, value in env.items()})
                Directory.run = run
                self.work(rank, die, resume, script, settings)
                os._exit(0)
            except BaseException:
                # This is what the interpreter does with an exception that nothing catches.
                sys.last_traceback = sys.exc_info()[2]
                traceback.print_exc()
                atexit._run_exitfuncs()
                os._exit(1)
        codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
        self.output = output.read_text()
        self.assertEqual(codes, [exits or (KILLED if die else 0)] * ranks, self.output)
        journals = [(self.dir / f"journal-{rank}").read_text().splitlines() for rank in range(ranks)]
        steps = [[json.loads(line) for line in lines] for lines in zip(*journals)]
        self.steps += [{**same[0], "seen": sorted(i for each in same for i in each["seen"])} for same in steps]
        return [same[0]["step"] for same in steps]

    def result(self):
        return json.loads((self.dir / "result").read_text())

    def undisturbed(self, ranks=1, **settings):
        """Train with the stock train(), and then begin a job with the same settings."""
        self.begin_job("undisturbed", **settings)
        self.generation(ranks, script=Trainer.train.__wrapped__)
        self.wanted_steps, self.wanted = self.steps, self.result()
        self.begin_job("disturbed", **settings)

    def assert_undisturbed(self):
        self.assertEqual(self.steps, self.wanted_steps)
        torch.testing.assert_close(self.result()["weights"], self.wanted["weights"], atol=1e-5, rtol=0)

    def logged(self, key, result=None):
        return [(entry["step"], round(entry[key], 3)) for entry in (result or self.result())["log"] if key in entry]

    def lose_state(self):
        shutil.rmtree(self.dir / "state", ignore_errors=True)

    def tear(self, step, name):
        path = self.out / f"checkpoint-{step}" / name
        os.truncate(path, path.stat().st_size - 9)


class Resizing(Case):
    def test_accumulation_keeps_the_batch_over_epochs(self):
        self.undisturbed(2, max_steps=-1, num_train_epochs=3, gradient_accumulation_steps=3, warmup_steps=2)
        self.generation(2, ("next step", 2))
        self.generation(3, ("next step", 4))
        self.assertIn("stays 12, with a world of 3 and gradient_accumulation_steps = 2", self.output)
        self.generation(1, ("next step", 9))
        self.generation(2)
        self.assert_undisturbed()

    def assert_epochs(self, count):
        seen = [index for step in self.steps for index in step["seen"]]
        for epoch in range(count):
            self.assertEqual(sorted(seen[epoch * SAMPLES :][:SAMPLES]), list(range(SAMPLES)))
        self.assertEqual(len(seen), count * SAMPLES)

    def test_another_batch_keeps_the_epochs_and_fits_the_schedule(self):
        self.settings = {"max_steps": -1, "num_train_epochs": 2}
        self.generation(1, ("next step", 3))
        # The 42 samples that are left of this epoch make 7 steps, and the next epoch 8.
        self.generation(3, ("next step", 6))
        self.assertIn("changes from 2 to 6", self.output)
        self.assertIn("end at step 18, not 48", self.output)
        self.generation(2, ("next step", 14))
        self.generation(1)
        self.assert_epochs(2)
        done = 0
        for step in self.steps:
            self.assertAlmostEqual(step["rate"], RATE * (1 - done / (2 * SAMPLES)), msg=step)
            done += len(step["seen"])

    def test_a_place_between_two_steps_repeats_no_sample(self):
        for done, ranks, settings in (
            (9, 2, {"per_device_train_batch_size": 5}),
            (8, 1, {"gradient_accumulation_steps": 5}),
        ):
            self.begin_job(f"after-{done}", max_steps=24)
            self.generation(1, ("next step", done))
            self.generation(ranks, ("next step", 12), **settings)
            self.assertEqual(self.generation(2)[-1], 24)
            self.assert_epochs(2)
            for step in self.steps:
                self.assertAlmostEqual(step["rate"], RATE * (1 - (step["step"] - 1) / 24))

    def test_a_stream_carries_on(self):
        self.undisturbed(2, data=Stream(), max_steps=30)
        self.generation(2, ("next step", 5))
        self.generation(1, ("next step", 12))
        self.generation(1, ("next step", 15))
        self.generation(2)
        self.assert_undisturbed()

    def test_groups_by_length_keep_their_order(self):
        new = hasattr(transformers.TrainingArguments, "train_sampling_strategy")
        grouped = {"train_sampling_strategy": "group_by_length"} if new else {"group_by_length": True}
        self.undisturbed(2, max_steps=24, **grouped)
        self.generation(2, ("next step", 15))
        self.generation(1)
        self.assert_undisturbed()

    def test_a_checkpoint_has_the_place_too(self):
        self.undisturbed(2, save_strategy="steps", save_steps=5)
        self.generation(2, ("next step", 5))
        self.lose_state()
        self.generation(1)
        self.assert_undisturbed()

    def test_a_scheduler_of_the_script_keeps_its_steps(self):
        def optimizers(model):
            optimizer = torch.optim.SGD(model.parameters(), RATE)
            return optimizer, torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=12)

        self.undisturbed(max_steps=-1, num_train_epochs=0.5, optimizers=optimizers)
        self.generation(1, ("next step", 4))
        self.generation(2)
        self.assertEqual([each["rate"] for each in self.steps], [each["rate"] for each in self.wanted_steps])


class Checkpoints(Case):
    def setUp(self):
        super().setUp()
        self.settings = {"save_strategy": "steps", "save_steps": 3}

    def test_the_newer_of_state_and_checkpoint_is_taken(self):
        self.generation(die=("next step", 7), every=5)
        self.assertEqual(self.generation(die=("next step", 8), every=4), [7, 8])
        self.assertEqual(self.generation(resume=str(self.out / "checkpoint-6"))[0], 9)

    def test_a_torn_one_is_passed_over(self):
        self.generation(die=("next step", 10), every=100)
        last, whole = self.out / "checkpoint-9", self.root / "whole"
        shutil.copytree(self.out, whole)
        for resume, run, damage in (
            (None, "first", lambda: (last / "trainer_state.json").unlink()),
            (True, "second", lambda: self.tear(9, "trainer_state.json")),
            (True, "second", lambda: self.tear(9, "model.safetensors")),
            (str(last), "second", lambda: self.tear(9, "rng_state.pth")),
            (str(last), "second", lambda: (last / "optimizer.pt").unlink()),
        ):
            shutil.copytree(whole, self.out, dirs_exist_ok=True)
            damage()
            self.assertEqual(self.generation(die=("next step", 7), resume=resume, run=run, every=100), [7])
            self.assertIn("checkpoint-9 is torn", self.output)

    def test_one_that_is_being_overwritten_is_torn(self):
        def dies_after_the_weights(trainer):
            trainer._save_optimizer_and_scheduler = lambda _: os._exit(KILLED)
            trainer.train()

        self.generation(die=("next step", 3), every=100)
        self.generation(script=dies_after_the_weights, run="second", exits=KILLED, every=100)
        self.assertEqual(self.generation(resume=True, run="second")[0], 1)

    def test_that_of_another_run_is_taken_only_on_request(self):
        self.generation(die=("next step", 7), every=100)
        self.assertEqual(self.generation(die=("next step", 2), run="second"), [1, 2])
        self.assertEqual(self.generation(die=("next step", 4), run="second"), [3, 4])
        self.lose_state()
        self.assertEqual(self.generation(resume=True, run="third")[0], 7)

    def test_one_from_the_stock_trainer_is_taken(self):
        self.undisturbed(max_steps=-1, num_train_epochs=2, save_strategy="steps", save_steps=27)
        self.generation(die=("next step", 27), script=Trainer.train.__wrapped__)
        self.generation(resume=True)
        self.assert_undisturbed()

    def test_nothing_to_resume_from(self):
        self.generation(resume=str(self.out / "misspelt"), exits=1)
        self.assertIn("misspelt", self.output)
        self.assertEqual(self.generation(resume=True)[0], 1)
        self.assertIn("no whole checkpoint", self.output)

    def test_ranks_agree_when_one_lacks_it(self):
        def with_its_own_disk(trainer):
            trainer.args.output_dir += str(trainer.args.process_index)
            trainer.train(resume_from_checkpoint=True)

        self.generation(2, ("next step", 4), script=with_its_own_disk, every=2, save_steps=4, max_steps=8)
        self.lose_state()
        self.assertEqual(self.generation(2, script=with_its_own_disk)[0], 1)
        self.assertIn("not every rank has it", self.output)


class Duties(Case):
    def assert_same_log(self):
        self.assert_undisturbed()
        for key in ("loss", "eval_loss"):
            self.assertEqual(self.logged(key), self.logged(key, self.wanted))

    def test_those_of_the_last_step_are_done_once(self):
        self.undisturbed(
            **{"kind": Seq2SeqTrainer, "logging_steps": 4, "eval_on_start": True},
            **{"eval_strategy": "steps", "eval_steps": 4, "save_strategy": "steps", "save_steps": 8},
        )
        for die in (("next step", 2), ("next step", 4), ("evaluation", 8), ("evaluation", 12)):
            self.generation(die=die)
        self.assertEqual(self.generation(), [])
        self.assert_same_log()
        whole = {path.parent.name for path in self.out.glob("*/trainer_state.json")}
        self.assertEqual(whole, {"checkpoint-8", "checkpoint-12"})

    def test_those_of_an_epoch_are_done_once(self):
        epochly = dict.fromkeys(("logging_strategy", "eval_strategy", "save_strategy"), "epoch")
        self.undisturbed(max_steps=-1, num_train_epochs=3, per_device_train_batch_size=12, **epochly)
        self.generation(die=("evaluation", 4))
        self.generation(die=("next step", 8))
        self.lose_state()
        self.generation()
        self.assert_same_log()
        self.assertEqual(len(list(self.out.glob("*/trainer_state.json"))), 3)

    def test_early_stopping_keeps_count_and_stays_stopped(self):
        self.undisturbed(
            **{"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2},
            **{"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True},
            callbacks=[lambda: EarlyStoppingCallback(3)],
        )
        last = len(self.wanted_steps)
        self.assertLess(last, 12)
        for die in (("next step", last - 3), ("evaluation", last), ("end", last)):
            self.generation(die=die)
        self.assertEqual(self.generation(), [])
        self.assert_same_log()

    def test_the_last_weights_are_kept_and_not_the_best(self):
        self.undisturbed(max_steps=12, lr_scheduler_type="constant")
        best = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2}
        best |= {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
        self.generation(die=("end", 8), every=100, max_steps=8, **best)
        self.assertEqual(self.generation(max_steps=8, **best), [])
        self.assertLess(self.result()["best"], 8)
        self.generation()
        self.assert_undisturbed()

    def test_an_exception_saves_the_last_step(self):
        self.undisturbed(eval_strategy="steps", eval_steps=7)
        self.generation(die=("raise in next step", 5), exits=1, every=100)
        self.generation(die=("raise in evaluation", 7), exits=1, every=100)
        self.generation()
        self.assert_same_log()

    def test_a_callback_that_dies_in_a_collective_loses_no_step(self):
        class Sums(TrainerCallback):
            def on_step_end(self, args, state, control, **_):
                if state.global_step == 5 and args.process_index == 1:
                    os._exit(1)
                torch.distributed.all_reduce(torch.ones(1))

        self.undisturbed(2, logging_steps=12)
        self.generation(2, exits=1, every=100, callbacks=[Sums])
        self.generation(2)
        self.assert_undisturbed()

    def test_the_scaler_carries_on(self):
        def scaled(trainer):
            scaler = trainer.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=1, growth_interval=2)
            trainer.train()
            print("scale:", scaler.get_scale(), flush=True)

        self.generation(die=("next step", 5), script=scaled, max_grad_norm=0)
        self.generation(script=scaled, max_grad_norm=0)
        self.assertIn(f"scale: {2.0**6}", self.output)

    def test_a_stop_on_sigterm_is_not_the_end(self):
        class StopsOnSignal(TrainerCallback):
            def on_step_end(self, args, state, control, **_):
                signal.signal(signal.SIGTERM, lambda *_: setattr(control, "should_training_stop", True))
                if state.global_step == 5:
                    signal.raise_signal(signal.SIGTERM)

        self.undisturbed()
        self.assertEqual(self.generation(callbacks=[StopsOnSignal], every=100)[-1], 5)
        self.generation()
        self.assert_undisturbed()


class TurningOff(Case):
    def assert_off(self, reason, script=None, **settings):
        self.assertEqual(self.generation(script=script, **settings), list(range(1, 13)))
        self.assertRegex(self.output, "The Trainer keeps no state.*" + reason)
        self.assertFalse((self.dir / "state").exists())

    def test_unknown_version(self):
        def script(trainer):
            sys.modules["transformers.trainer"].__version__ = "6.0.0.dev0"
            trainer.train()

        self.assert_off("transformers 6.0.0.dev0", script)

    def test_auto_find_batch_size(self):
        self.assert_off("auto_find_batch_size", auto_find_batch_size=True)

    def test_own_state(self):
        def script(trainer):
            from nomad_elastic import State

            trainer.train()
            State(model=trainer.model)

        self.assert_off("State itself", script)

    def test_own_loop(self):
        class Rewritten(Trainer):
            def _inner_training_loop(self, *args, stock=Trainer._inner_training_loop, **kwargs):
                return stock(self, *args, **kwargs)

        self.assert_off("Rewritten has a training loop", kind=Rewritten)

    def test_unpicklable_state(self):
        class Locked(TrainerCallback, ExportableState):
            def state(self):
                return {"args": {}, "attributes": {"lock": threading.Lock()}}

        self.assert_off("cannot pickle", callbacks=[Locked])

    def test_second_train(self):
        self.assertEqual(
            self.generation(script=lambda trainer: (trainer.train(), trainer.train())), [*range(1, 13)] * 2
        )
        self.assertIn("only the first train()", self.output)


if __name__ == "__main__":
    # PyTorch imports much when it makes its first optimizer.
    torch.optim.AdamW(Model().parameters())
    unittest.main()
