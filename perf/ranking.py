#!/usr/bin/env python3
"""Times a ranking request, one user with many candidates, as an even batch and as an uneven one.

It fails if their results differ.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import embq

USER_FEATURES, USER_IDS, ITEM_FEATURES, ROWS, DIM = 13, 50, 13, 100_000, 128


def requests(candidates: int) -> dict[str, Callable[[], Any]]:
    random = np.random.default_rng(0)
    weight = random.standard_normal((ROWS, DIM), np.float32)
    lookup = embq.Lookup(
        embq.quantize(weight, "int4") for _ in range(USER_FEATURES + ITEM_FEATURES)
    )
    user = random.integers(ROWS, size=(USER_FEATURES, USER_IDS))
    items = random.integers(ROWS, size=ITEM_FEATURES * candidates)

    def batch(copies: int) -> tuple[Any, Any]:
        lengths = [USER_IDS] * (USER_FEATURES * copies) + [1] * len(items)
        return np.concatenate([np.tile(user, copies).ravel(), items]), np.cumsum([0, *lengths])

    even, uneven = batch(candidates), batch(1)
    sizes = [1] * USER_FEATURES + [candidates] * ITEM_FEATURES
    inverse = np.array([np.arange(candidates) % size for size in sizes])
    return {
        "even, with the user's bags repeated": lambda: lookup(*even),
        "uneven, expanded": lambda: lookup(*uneven, batch_sizes=sizes, inverse_indices=inverse),
        "uneven, not expanded": lambda: lookup(*uneven, batch_sizes=sizes),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    embq.set_num_threads(1)
    calls = requests(arguments.candidates)
    even, expanded, _ = (call() for call in calls.values())
    if even.tobytes() != expanded.tobytes():
        sys.exit("the uneven batch gives other bits than the even one")
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(arguments.rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    for name, samples in seconds.items():
        print(f"{name}: {statistics.median(samples) * 1e3:.2f} ms")
    return 0


if __name__ == "__main__":
    sys.exit(main())
