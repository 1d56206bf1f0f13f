#!/usr/bin/env python3
"""Gives the hit rates of hot rows on made-up traces, beside the best fixed rows and LRU."""

import argparse
from collections import deque
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

import embq

DIM, PHASES = 128, 32
TRACES = [(0.8, 0), (1.05, 0), (1.2, 0), (0.8, 0.02), (1.05, 0.02), (1.2, 0.02), (1.05, 0.2)]


def draw_trace(rows: int, skew: float, drift: float) -> NDArray[np.int64]:
    """After as many ids as there are rows, that share of the rows exchange their popularity."""
    random = np.random.default_rng(0)
    odds, row_of_rank, phases = np.arange(1, rows + 1) ** -skew, random.permutation(rows), []
    for _ in range(PHASES):
        phases.append(row_of_rank[random.choice(rows, rows, p=odds / odds.sum())])
        moved = random.choice(rows, int(drift * rows), replace=False)
        row_of_rank[moved] = row_of_rank[random.permutation(moved)]
    return np.concatenate(phases)


def hit_rate_of_lru(trace: NDArray[np.int64], slots: int) -> float:
    cached, hits = lru_cache(slots)(abs), []
    for half in np.split(trace, 2):
        deque(map(cached, half.tolist()), 0)
        hits.append(cached.cache_info().hits)
    return 2 * (hits[1] - hits[0]) / len(trace)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1 << 19)
    rows = parser.parse_args().rows
    whole = embq.Table.memory_size(rows, DIM, "int8", "cuda:0")
    print("skew, drift: embq, fixed and LRU, in 1%, 5% and 10% of the memory; fills in 100 ids")
    for skew, drift in TRACES:
        trace = draw_trace(rows, skew, drift)
        results = [
            embq.replay_trace(trace, (rows, DIM), "int8", whole // part, refresh_ids=rows // 4)
            for part in (100, 20, 10)
        ]
        columns = [
            [one.hit_rate for one in results],
            [one.fixed_hit_rate for one in results],
            [hit_rate_of_lru(trace, one.slots) for one in results],
            [one.fill_rate for one in results],
        ]
        cells = [" / ".join(f"{100 * rate:.1f}" for rate in rates) for rates in columns]
        print(f"{skew}, {drift}:", " | ".join(cells))


if __name__ == "__main__":
    main()
