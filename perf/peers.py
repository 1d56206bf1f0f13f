#!/usr/bin/env python3
"""Times embq's CPU kernels against PyTorch's quantized embedding operators, on one thread.

Both run in this process, on the same rows and ids, in alternating order. Each figure is a median,
and the two results are compared bit for bit first. A ratio above 1 means that embq is faster.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch

import embq

OPERATORS = {"int8": "byte", "int4": "4bit", "int2": "2bit"}
DIMS = (32, 64, 128, 256)
TABLE_BYTES = {"in cache": 256 << 10, "512 MB": 512 << 20}
QUANTIZE_BYTES = 256 << 20
TABLES = 26
BAGS = 2048
IDS_PER_BAG = 20
BATCHES = 32  # enough that a large table's rows have left the cache before they come again

Work = Callable[[int], object]


def race(ours: Work, theirs: Work, rounds: int) -> tuple[float, float]:
    """The median seconds of each. They get different round numbers, and so different batches."""
    samples: tuple[list[float], list[float]] = ([], [])
    for number in range(rounds):
        for side in (0, 1) if number % 2 else (1, 0):
            start = time.perf_counter()
            (ours, theirs)[side](number + side * BATCHES // 2)
            samples[side].append(time.perf_counter() - start)
    return statistics.median(samples[0]), statistics.median(samples[1])


def require_equal(ours: torch.Tensor, theirs: torch.Tensor) -> None:
    if not torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8)):
        sys.exit("embq and PyTorch disagree")


def time_lookup(name: str, dim: int, table_bytes: int) -> tuple[float, float]:
    prepack = getattr(torch.ops.quantized, f"embedding_bag_{OPERATORS[name]}_prepack")
    look_up = getattr(torch.ops.quantized, f"embedding_bag_{OPERATORS[name]}_rowwise_offsets")
    seed = prepack(torch.randn(4096, dim))
    rows = table_bytes // seed.shape[1]
    packed = seed.repeat(rows // len(seed) + 1, 1)[:rows]
    ids = torch.randint(rows, (BATCHES, BAGS * IDS_PER_BAG), dtype=torch.int32).unbind()
    offsets = torch.arange(BAGS + 1, dtype=torch.int32) * IDS_PER_BAG
    output = torch.empty(BAGS, dim)

    def theirs(number: int) -> torch.Tensor:
        result: torch.Tensor = look_up(
            packed, ids[number % BATCHES], offsets, include_last_offset=True
        )
        return result

    lookup = embq.Lookup([embq.Table.from_packed(packed, name, dim)])
    require_equal(lookup(ids[0], offsets, out=output), theirs(0))
    return race(
        lambda number: lookup(ids[number % BATCHES], offsets, out=output), theirs, 4 * BATCHES
    )


def time_small_batch(name: str, dim: int) -> tuple[float, float]:
    """One id for each of many tables: one call from Python, against one for each table."""
    prepack = getattr(torch.ops.quantized, f"embedding_bag_{OPERATORS[name]}_prepack")
    look_up = getattr(
        torch.ops.quantized, f"embedding_bag_{OPERATORS[name]}_rowwise_offsets"
    ).default
    tables = [prepack(torch.randn(1000, dim)) for _ in range(TABLES)]
    lookup = embq.Lookup([embq.Table.from_packed(rows, name, dim) for rows in tables])
    ids, offsets = torch.randint(1000, (TABLES,)), torch.arange(TABLES + 1)
    calls = [(rows, one, offsets[:1]) for rows, one in zip(tables, ids.split(1), strict=True)]
    require_equal(lookup(ids, offsets), torch.cat([look_up(*call) for call in calls], dim=1))
    return race(lambda _: lookup(ids, offsets), lambda _: [look_up(*call) for call in calls], 2000)


def time_quantize(name: str, dim: int) -> tuple[float, float]:
    prepack = getattr(torch.ops.quantized, f"embedding_bag_{OPERATORS[name]}_prepack")
    values = torch.randn(QUANTIZE_BYTES // (4 * dim), dim)
    expected = prepack(values)

    require_equal(embq.pack(values, name), expected)
    return race(lambda _: embq.pack(values, name), lambda _: prepack(values), 5)


# What each case times, and the least ratio that it must reach.
CASES: dict[str, tuple[Callable[[str, int], tuple[float, float]], float]] = {
    **{case: (partial(time_lookup, table_bytes=size), 1) for case, size in TABLE_BYTES.items()},
    "quantize": (time_quantize, 1),
    "batch 1": (time_small_batch, 4),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append")
    arguments = parser.parse_args()
    embq.set_num_threads(1)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"PyTorch {torch.__version__}; each cell is the ratio, then embq's milliseconds")
    print(f"{'case':10}{'format':8}" + "".join(f"{f'dim {dim}':>16}" for dim in DIMS) + "  geomean")
    slower = False
    for case in arguments.case or CASES:
        time_case, target = CASES[case]
        for name in OPERATORS:
            times = [time_case(name, dim) for dim in DIMS]
            cells = "".join(f"{theirs / ours:7.2f} {ours * 1e3:8.3f}" for ours, theirs in times)
            mean = statistics.geometric_mean(theirs / ours for ours, theirs in times)
            print(f"{case:10}{name:8}{cells}{mean:9.2f}", flush=True)
            slower |= mean < target
    return 1 if slower else 0


if __name__ == "__main__":
    sys.exit(main())
