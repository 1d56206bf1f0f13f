#!/usr/bin/env python3
"""Times how long each long command and Python call takes to stop after Ctrl-C.

Each is run once to its end, and then interrupted at several shares of that time.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from safetensors.numpy import save_file

import embq
from embq._library import library_path

SHARES, DIM, TARGET_SECONDS = (0.1, 0.3, 0.5, 0.7, 0.9), 128, 1.0
# A case is the arguments of a command, or a name and a Python call.
Cases = Iterator[str | tuple[str, Callable[[], object]]]


def with_one_large_table(megabytes: int) -> Cases:
    rows = megabytes * 1_000_000 // (4 * DIM)
    weight = np.resize(np.random.default_rng(0).random((4096, DIM), np.float32), (rows, DIM))
    table, ids = embq.quantize(weight, "fp32"), np.random.default_rng(0).permutation(rows)
    yield "quantize, with mse", partial(embq.quantize, weight, "int4", "mse")
    yield "Table.update", partial(table.update, ids, weight)
    yield "Table.lookup", partial(table.lookup, np.tile(ids, 10), np.arange(0, 10 * rows + 1, 10))
    yield "save", partial(embq.save, "model", {"w": table})
    yield "load", partial(embq.load, "model")
    yield "load_into", partial(embq.load_into, "model", {"w": table})
    np.savez("arrays.npz", w=weight)
    yield "quantize arrays.npz -o small"
    yield "reshard model -o cut --shards 3"
    yield "export model -o rows"


def with_many_tables(count: int) -> Cases:
    weights = {f"t{index}": np.ones((4, 8), np.float32) for index in range(count)}
    tables = {name: embq.quantize(weight) for name, weight in weights.items()}
    yield "save", partial(embq.save, "model", tables)
    yield "load", partial(embq.load, "model")
    save_file(weights, "file")
    yield "quantize file -o small"
    yield "export model -o rows"


def stop_call(call: Callable[[], object], after: float) -> float:
    """The seconds from the signal until KeyboardInterrupt."""
    sent = []

    def press_ctrl_c() -> None:
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    try:
        threading.Timer(after, press_ctrl_c).start()
        while True:
            call()
    except KeyboardInterrupt:
        return time.monotonic() - sent[0]


def stop_command(command: list[str], after: float) -> float:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    time.sleep(after)
    process.send_signal(signal.SIGINT)
    return timeit.timeit(process.wait, number=1)


def measure(cases: Cases) -> None:
    for case in cases:
        if isinstance(case, str):
            command = [str(library_path().parents[1] / "bin" / "embq"), *case.split()]
            name, stop = f"embq {case}", partial(stop_command, command)
            run = partial(subprocess.run, command, capture_output=True, check=True)
            whole = timeit.timeit(run, number=1)
        else:
            name, stop = case[0], partial(stop_call, case[1])
            whole = timeit.timeit(case[1], number=1)
        slowest = max(stop(share * whole) for share in SHARES)
        verdict = " missed" if slowest > TARGET_SECONDS else ""
        print(f"  {name:38} {whole:7.2f} s {slowest:7.2f} s{verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2000, help="of the large table")
    parser.add_argument("--tables", type=int, default=100_000, help="how many small ones")
    arguments = parser.parse_args()
    os.environ["EMBQ_PYTHON"] = sys.executable
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for title, cases in [
        (f"one table of {arguments.megabytes} MB", with_one_large_table(arguments.megabytes)),
        (f"{arguments.tables} tables", with_many_tables(arguments.tables)),
    ]:
        print(f"{title:40}     whole   slowest stop")
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            measure(cases)


if __name__ == "__main__":
    main()
