#!/usr/bin/env python3
"""Measures the trellis formats against their targets: error, lookups and encoding.

The exit status is 1 if one is missed. EMBQ_CPU=avx2 times those kernels on a CPU with AVX-512.
"""

import argparse
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import embq
from embq._making import open_table

RIVALS = {"tq4": "int4", "tq2": "int2"}
ERROR_ROWS = 5000
# The mean relative L2 error of a row, in tq4 and in tq2.
ERRORS = {
    ("Gaussian", 32): (0.0901, 0.327),
    ("Gaussian", 64): (0.0841, 0.308),
    ("Gaussian", 128): (0.0812, 0.299),
    ("Gaussian", 256): (0.0801, 0.294),
    ("Student's t", 128): (0.110, 0.370),
    ("uniform", 128): (0.0771, 0.288),
    ("MiniLM", 384): (0.0801, 0.293),
}
# The least speed over the rival, on a cached table and on a large one.
SPEEDS = {"avx512": (1.2, 1.3), "avx2": (0, 0.9), "scalar": (0, 0)}
DIMS, CACHED_BYTES, BAGS, BAG_IDS, BATCHES = (64, 128, 256), 256 << 10, 2048, 20, 16
MOST_NS_A_VALUE, LEAST_OF_LINEAR = 30, 0.9


class Figure(NamedTuple):
    text: str
    is_met: bool


def rows_of(kind: str, dim: int) -> Any:
    if kind == "MiniLM":
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        path = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
        return load_file(path)["embeddings.word_embeddings.weight"][::6][:ERROR_ROWS].copy()
    random = np.random.default_rng(0)
    draws: dict[str, Callable[[Any], Any]] = {
        "Gaussian": random.standard_normal,
        "Student's t": partial(random.standard_t, 3),
        "uniform": partial(random.uniform, -1, 1),
    }
    return draws[kind]((ERROR_ROWS, dim)).astype(np.float32)


def error(_: Any) -> Iterator[Figure]:
    for (kind, dim), wanted in ERRORS.items():
        (report,) = embq.evaluate({"rows": rows_of(kind, dim)}, progress=False).values()
        for (ours, rival), target in zip(RIVALS.items(), wanted, strict=True):
            found = report.score(ours).mean_error or math.nan
            beside = f"{rival} by mse has {report.score(rival, 'mse').mean_error:.4f}"
            text = (
                f"{ours} error on {kind} rows of dim {dim}: {found:.4f}, target {target}; {beside}"
            )
            yield Figure(text, abs(found / target - 1) <= 0.01)


def median_seconds(calls: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """They take turns, so that the machine's slow spells fall on all alike."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, samples, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in samples]


def tables_in_one_memory(ours: str, dim: int, size: int) -> tuple[Any, list[embq.Table]]:
    """Any bytes are trellis rows, so both tables lie in the rival's memory, with as many rows."""
    rival = RIVALS[ours]
    rows = size // embq.row_bytes(rival, dim)
    seed = embq.pack(np.random.default_rng(0).standard_normal((1024, dim), np.float32), rival)
    block = np.empty(embq.Table.memory_size(rows, dim, rival, "cpu") + 64, np.uint8)
    memory = block[-block.ctypes.data % 64 :]
    theirs = embq.Table.from_packed(
        np.resize(seed, (rows, seed.shape[1])), rival, dim, memory=memory
    )
    return memory, [open_table(memory, rows, dim, ours), theirs]


def look_up_batches(table: embq.Table, random: Any) -> Callable[[], object]:
    lookup = embq.Lookup([table])
    batches = random.integers(table.rows, size=(BATCHES, BAGS * BAG_IDS), dtype=np.int32)
    offsets = np.arange(BAGS + 1, dtype=np.int32) * BAG_IDS
    out = np.empty((BAGS, table.dim), np.float32)
    return lambda: [lookup(ids, offsets, out=out) for ids in batches]


def kernels() -> str:
    has_avx512 = "avx512bw" in Path("/proc/cpuinfo").read_text()
    return os.environ.get("EMBQ_CPU", "").lower() or ("avx512" if has_avx512 else "avx2")


def lookup(arguments: Any) -> Iterator[Figure]:
    random = np.random.default_rng(0)
    sizes = {"cached": CACHED_BYTES, f"{arguments.large_mib} MiB": arguments.large_mib << 20}
    for (title, size), least in zip(sizes.items(), SPEEDS[kernels()], strict=True):
        for ours, rival in RIVALS.items():
            for dim in DIMS:
                _memory, tables = tables_in_one_memory(ours, dim, size)
                calls = [look_up_batches(table, random) for table in tables]
                own, theirs = median_seconds(calls, arguments.rounds)
                text = f"{ours} over {rival}, {kernels()}, {title}, dim {dim}: {theirs / own:.2f}"
                text += f", at {own * 1e9 / (BATCHES * BAGS * BAG_IDS):.1f} ns a row"
                yield Figure(text + f"; target {least}" * bool(least), theirs / own >= least)


def encoding(arguments: Any) -> Iterator[Figure]:
    values = np.random.default_rng(0).standard_normal((16384, 128), np.float32)
    cores = len(os.sched_getaffinity(0))

    def encode(format: str, threads: int) -> None:
        embq.set_num_threads(threads)
        embq.pack(values, format)

    for format in RIVALS:
        calls = [partial(encode, format, threads) for threads in (cores, 1)]
        together, alone = median_seconds(calls, arguments.rounds)
        each, gain = alone * 1e9 / values.size, alone / together
        text = f"{format} encoding, {kernels()}: {each:.1f} ns a value; target {MOST_NS_A_VALUE}"
        yield Figure(text, each <= MOST_NS_A_VALUE)
        least = LEAST_OF_LINEAR * cores
        yield Figure(
            f"{format} on {cores} threads over one: {gain:.2f}; target {least:.1f}", gain >= least
        )


def main() -> int:
    parts = {part.__name__: part for part in (error, lookup, encoding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--large-mib", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--no-targets", action="store_true", help="only print the figures")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    embq.set_num_threads(1)
    are_met = True
    for name in arguments.parts or parts:
        for figure in parts[name](arguments):
            print(figure.text + ", MISSED" * (not figure.is_met), flush=True)
            are_met &= figure.is_met
    return int(not are_met and not arguments.no_targets)


if __name__ == "__main__":
    sys.exit(main())
