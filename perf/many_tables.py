#!/usr/bin/env python3
"""Times each command on models of many small tables, to show how its cost grows with them."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

ROWS, DIM, RANKS, RUNS = 64, 16, 8, 3
COMMANDS = (
    "inspect file",
    "inspect ranks",
    "eval file",
    "quantize ranks -o model --device cpu",
    "quantize file -o model --device cpu --budget {budget}",
    "quantize file -o model --device cpu",
    "verify model",
    "load model --device cpu",
    "reshard model -o cut --shards 4",
    "export model -o rows",
    f"plan model --ranks {RANKS}",
)


def write_sources(folder: Path, count: int) -> None:
    """One safetensors file, and the same tables as each rank's row shards."""
    random = np.random.default_rng(0)
    tables = {f"t{at}": random.standard_normal((ROWS, DIM), np.float32) for at in range(count)}
    save_file(tables, folder / "file")
    (folder / "ranks").mkdir()
    for first in range(0, ROWS, ROWS // RANKS):
        shards = {name: rows[first : first + ROWS // RANKS] for name, rows in tables.items()}
        info = json.dumps({name: {"saved_offsets": [first, 0]} for name in tables})
        save_file(shards, folder / f"ranks/{first}.safetensors", {"DCP_SHARDING_INFO": info})


def seconds(program: Path, words: list[str], folder: Path) -> float:
    began = time.perf_counter()
    subprocess.run([program, *words], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=os.path.abspath, help="the embq command")
    parser.add_argument("counts", type=int, nargs="*", default=[1000, 10000])
    arguments = parser.parse_args()
    times: dict[str, list[float]] = {command: [] for command in COMMANDS}
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as name:
            write_sources(Path(name), count)
            for command in COMMANDS:
                words = command.format(budget=count * ROWS * DIM).split()
                runs = sorted(seconds(arguments.program, words, Path(name)) for _ in range(RUNS))
                times[command].append(runs[RUNS // 2])
    print(f"{'tables':55}", *(f"{count:9}" for count in arguments.counts))
    for command, row in times.items():
        print(f"{command:55}", *(f"{taken:7.3f} s" for taken in row))


if __name__ == "__main__":
    main()
