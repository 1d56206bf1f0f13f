#!/usr/bin/env python3
"""Times lookups in a mapped checkpoint with and without `prefetch`, from disk and from memory."""

import argparse
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import embq

DIM, BAGS, LENGTH = 128, 100, 20


def drop_pages(checkpoint: Path) -> None:
    for path in checkpoint.glob("*.safetensors"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(checkpoint: Path, prefetch: bool, seed: int) -> tuple[float, float, float]:
    """For one row: microseconds from disk, major faults, and microseconds from memory."""
    table = embq.load(checkpoint, mmap=True)["w"]
    drop_pages(checkpoint)  # which loading has read, to verify them
    lookup = embq.Lookup([table], prefetch=prefetch)
    ids = np.random.default_rng(seed).integers(table.rows, size=BAGS * LENGTH)
    offsets, seconds = np.arange(0, len(ids) + 1, LENGTH), []
    faults = -resource.getrusage(resource.RUSAGE_SELF).ru_majflt
    for _ in range(3):
        began = time.perf_counter()
        lookup(ids, offsets)
        seconds.append(time.perf_counter() - began)
    faults += resource.getrusage(resource.RUSAGE_SELF).ru_majflt
    return seconds[0] * 1e6 / len(ids), faults / len(ids), seconds[-1] * 1e6 / len(ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--scratch", help="a folder on the disk to try")
    arguments = parser.parse_args()
    embq.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
        checkpoint = Path(folder, "model")
        seed = embq.pack(np.random.default_rng(0).standard_normal((4093, DIM), np.float32), "int8")
        rows = np.resize(seed, (arguments.rows, seed.shape[1]))
        embq.save(checkpoint, {"w": embq.Table.from_packed(rows, "int8")})
        rounds = [
            [measure(checkpoint, prefetch, 2 * number + prefetch) for prefetch in (False, True)]
            for number in range(arguments.rounds)
        ]
    for name, samples in zip(("plain", "prefetch"), zip(*rounds, strict=True), strict=True):
        cold, faults, warm = map(statistics.median, zip(*samples, strict=True))
        print(
            f"{name}: a row takes {cold:.1f} us and {faults:.3f} major faults from disk,", end=" "
        )
        print(f"and {warm:.3f} us from memory")


if __name__ == "__main__":
    main()
