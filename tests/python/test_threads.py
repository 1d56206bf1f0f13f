"""A CPU call beside PyTorch's OpenMP threads. Each test needs a process of its own."""

import subprocess
import sys

import pytest

START = """
import os, threading, torch
from pathlib import Path

torch.set_num_threads(TEAM)
values = torch.randn(40000, 64).relu_()
expected = torch.ops.quantized.embedding_bag_byte_prepack(values).numpy()

def own_threads_used(threads):
    import embq
    embq.set_num_threads(threads)
    assert (embq.pack(values.numpy()) == expected).all()
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    print(names.count("embq\\n"), flush=True)

def in_fork():
    if (child := os.fork()) == 0:
        own_threads_used(3)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize(
    ("team", "calls", "printed"),
    [
        (3, "own_threads_used(2); own_threads_used(3); own_threads_used(5); in_fork()", "0 0 2 2"),
        (1, "own_threads_used(3)", "2"),
        (3, "in_fork(); threading.Thread(target=own_threads_used, args=[3]).start()", "2 2"),
    ],
)
def test_the_main_thread_borrows_the_team_and_a_fork_does_not(team, calls, printed):
    program = START.replace("TEAM", str(team)) + calls
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    assert output.split() == printed.split()
