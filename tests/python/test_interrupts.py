"""Ctrl-C and forks. A program that Ctrl-C fails to stop would run for minutes, or for ever."""

import fcntl
import gc
import logging
import operator
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ctypes import CDLL, Structure, c_size_t
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support import W, torchrun
from torch import nn

import embq
import embq.torch

TABLE = embq.quantize(np.array(W))


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@contextmanager
def once_it_waits(action, *words):
    """Acts when embq logs a wait, and checks what it said."""
    said = []

    class Listener(logging.Handler):
        def emit(self, record):
            said.append(record.getMessage())
            action()

    logging.getLogger("embq").addHandler(listener := Listener(logging.WARNING))
    try:
        yield
    finally:
        logging.getLogger("embq").removeHandler(listener)
    assert len(said) == 1 and all(word in said[0] for word in words), said


@contextmanager
def handling(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@pytest.fixture
def lock():
    embq.save("model", {"w": TABLE})
    fcntl.flock(folder := os.open("model", os.O_RDONLY), fcntl.LOCK_EX)
    yield lambda: fcntl.flock(folder, fcntl.LOCK_UN)
    os.close(folder)


def allocated_bytes():
    class Info(Structure):
        _fields_ = [(f"_{at}", c_size_t) for at in range(10)]

    (measure := CDLL(None).mallinfo2).restype = Info
    return (info := measure())._4 + info._7


@pytest.mark.parametrize(
    "call",
    [
        lambda weight: embq.quantize(weight, "int4", "mse"),
        lambda weight: embq.pack(weight, "int4", "mse"),
        lambda weight: embq.torch.quantize(
            nn.Embedding.from_pretrained(torch.from_numpy(weight)), "int4", "mse"
        ),
        lambda weight: embq.convert({"w": weight}, "model", "int4", "mse"),
        lambda weight: embq.evaluate({"w": weight}, sample=None),
    ],
)
def test_long_work_stops_and_frees_what_it_made(call):
    weight = np.tile(np.random.rand(1000, 256).astype("f4"), (120, 1))
    call(weight[:8])
    before, files = allocated_bytes(), sorted(Path().rglob("*"))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, press_ctrl_c).start()
        while True:
            call(weight)
    gc.collect()
    assert allocated_bytes() - before < 4 << 20  # the table has 16 MB
    assert len(sorted(Path().rglob("*"))) == len(files)
    assert TABLE.lookup([1], [0, 1])[0, 0] == 10


def test_a_ctrl_c_that_comes_as_a_table_is_freed_is_not_lost():
    before = allocated_bytes()
    tables = [embq.quantize(np.ones((60_000, 256), "f4"))]
    steps = [partial(CDLL(None)["raise"], signal.SIGINT), tables.clear]
    with pytest.raises(KeyboardInterrupt):
        list(map(operator.methodcaller("__call__"), steps))  # no Python code runs between them
        os.getpid()
    assert not tables and allocated_bytes() - before < 4 << 20


def test_a_call_ends_at_its_first_question_after_the_signal():
    """The handler runs within the call, so it sees that most of the output is still unwritten."""
    weight = np.tile(np.random.rand(1000, 256).astype("f4"), (400, 1))
    out, unwritten = np.zeros((len(weight), 132), np.uint8), []

    def interrupt_once_begun():
        while not out[0].any():
            continue
        press_ctrl_c()

    def stop(*_):
        unwritten.append(not out[-1].any())
        raise TimeoutError

    with handling(signal.SIGINT, stop), pytest.raises(TimeoutError):
        threading.Thread(target=interrupt_once_begun).start()
        embq.pack(weight, "int4", "mse", out)
    assert unwritten == [True] and not out[-1].any()


@pytest.mark.parametrize(
    "write",
    [
        lambda: embq.save("model", {"new": TABLE}),
        lambda: embq.convert({"new": np.array(W)}, "model"),
        lambda: embq.resize("model", "model", "w", 9),
    ],
)
@pytest.mark.usefixtures("lock")
def test_a_save_says_that_it_waits_and_then_writes_nothing(write):
    files = sorted(Path("model").iterdir())
    with once_it_waits(press_ctrl_c, "another writer", "'model'"), pytest.raises(KeyboardInterrupt):
        write()
    assert sorted(Path("model").iterdir()) == files


def test_a_handler_that_does_not_raise_stops_nothing_and_other_signals_wait(lock):
    events = []

    def signal_twice():
        os.kill(os.getpid(), signal.SIGUSR1)
        press_ctrl_c()

    with (
        handling(signal.SIGINT, lambda *_: lock()),
        handling(signal.SIGUSR1, lambda *_: events.append("handled")),
        once_it_waits(signal_twice, "another writer"),
    ):
        embq.save("model", {"new": TABLE})
    assert list(embq.load("model")) == ["new"] and events == ["handled"]


def test_a_handler_of_another_signal_may_save_where_a_save_was_under_way(lock):
    def preempt():
        os.kill(os.getpid(), signal.SIGUSR1)
        threading.Timer(0.3, lock).start()

    with (
        handling(signal.SIGUSR1, lambda *_: embq.save("model", {"last": TABLE})),
        once_it_waits(preempt, "another writer"),
    ):
        embq.save("model", {"new": TABLE})
    assert list(embq.load("model")) == ["last"]


def test_a_wait_for_a_rank_stops_and_the_late_rank_gets_an_error():
    first, late = embq.Communicator.threads(2)
    with (
        once_it_waits(press_ctrl_c, "another rank", "rank 0 of 2"),
        pytest.raises(KeyboardInterrupt),
    ):
        embq.save("model", {"w": TABLE}, communicator=first)
    with pytest.raises(embq.PeerError, match="given up"):
        embq.save("model", {"w": TABLE}, communicator=late)


def test_an_interrupt_between_collective_steps_is_an_error_on_the_others():
    class Interrupting(dict):
        def items(self):
            raise KeyboardInterrupt

    own, other = embq.Communicator.threads(2)
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(embq.save, "model", {"w": TABLE}, communicator=other)
        with pytest.raises(KeyboardInterrupt):
            embq.save("model", Interrupting(w=TABLE), communicator=own)
        assert isinstance(theirs.exception(), embq.RankError | embq.PeerError)
    assert not Path("model").exists()


def test_an_exchange_function_may_be_interrupted():
    def exchange(messages):
        press_ctrl_c()
        threading.Event().wait()

    communicator = embq.Communicator.from_exchange(exchange, 0, 2)
    with pytest.raises(KeyboardInterrupt):
        embq.save("model", {"w": TABLE}, communicator=communicator)
    with pytest.raises(embq.PeerError, match="broken"):
        embq.save("model", {"w": TABLE}, communicator=communicator)


INTERRUPTED_RANK = """
import logging, os, signal, sys, time, torch, torch.distributed as dist, embq, embq.torch as eq
dist.init_process_group("gloo")
config = eq.TableConfig(name="t", num_embeddings=4, embedding_dim=4, feature_names=["f"])
module = eq.ShardedEmbeddingBagCollection(eq.QuantizedEmbeddingBagCollection([config]), kind="row")
batch = ["f"], torch.tensor([0, 3]), torch.tensor([2])
module(*batch)

class Listener(logging.Handler):
    def emit(self, record):
        print(record.getMessage(), flush=True)
        os.kill(os.getpid(), signal.SIGINT)

def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.02)

if dist.get_rank() == 0:
    logging.getLogger("embq").addHandler(Listener())
    try:
        module(*batch)
    except KeyboardInterrupt:
        print("rank 0 was interrupted", flush=True)
    open("stopped", "w")
    await_file("failed")
else:
    await_file("stopped")
    try:
        module(*batch)
    except embq.PeerError:
        print("rank 1 got an error", flush=True)
    open("failed", "w")
os._exit(0)
"""


@pytest.mark.slow
def test_a_sharded_module_that_waits_for_gloo_stops_and_fails_the_other_rank():
    Path("job.py").write_text(INTERRUPTED_RANK)
    said = torchrun(2, "job.py")
    for words in ("waiting for another rank", "rank 0 was interrupted", "rank 1 got an error"):
        assert words in said


def test_a_program_may_exit_while_a_daemon_thread_is_in_a_long_call():
    program = """
import threading, time, numpy as np, embq
weight = np.random.rand(100000, 64).astype("f4")
def work():
    while True:
        embq.quantize(weight, "int4", "mse")
threading.Thread(target=work, daemon=True).start()
time.sleep(0.2)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert not ran.stderr


class Sums(torch.utils.data.Dataset):
    """Each item is what a worker sees of a table and of a module."""

    def __init__(self, table, module):
        self.table, self.module = table, module

    def __len__(self):
        return 2

    def __getitem__(self, _):
        ids = torch.arange(self.table.rows)
        sums = [self.table.lookup(ids, [0, len(ids)])[0, 0], self.module(ids[None])[0, 0]]
        self.table.update(ids[:1], torch.ones(1, 64))
        return torch.stack(sums)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_data_loaders_workers_see_whole_updates_beside_an_updating_thread():
    rows, is_over = 20000, threading.Event()
    table = embq.quantize(torch.zeros(rows, 64))
    module = embq.torch.QuantizedEmbeddingBag(rows, 64, mode="sum")

    def update():
        ids, versions = torch.arange(rows), [torch.ones(rows, 64), torch.zeros(rows, 64)]
        while not is_over.is_set():
            for values in versions:
                table.update(ids, values)
                module.weight.table().update(ids, values)

    loader = torch.utils.data.DataLoader(
        Sums(table, module), None, num_workers=2, timeout=120, multiprocessing_context="fork"
    )
    with ThreadPoolExecutor(1) as pool:
        updating = pool.submit(update)
        try:
            seen = {float(one) for _ in range(20) for sums in loader for one in sums}
        finally:
            is_over.set()
        updating.result()
    assert seen == {0, rows}


def test_a_child_may_publish_after_its_parent_has():
    embq.torch.publish({"w": torch.tensor(W)}, "first", "int8").result()
    if (child := os.fork()) == 0:
        try:
            embq.torch.publish({"w": torch.tensor(W)}, "second", "int8").result(60)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert embq.verify("second") == {"w": "ok"}
