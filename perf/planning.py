#!/usr/bin/env python3
"""Times the planner on a made-up model, from roomy ranks to ranks that cannot hold it.

The exit status is 1 if any plan, or refusal, takes over 5 s.
"""

import argparse
import random
import sys
import time
from typing import Any

import embq

MOST_SECONDS = 5


def made_up_model(count: int) -> list[dict[str, Any]]:
    draw = random.Random(0)
    return [
        {
            "name": f"t{index}",
            "rows": int(10 ** draw.uniform(2, 8.5)),
            "dim": draw.choice([32, 64, 128, 256]),
            "format": draw.choice(["int8", "int4", "fp16", "tq4"]),
            "ids_per_bag": draw.choice([1, 1, 2, 5, 20, 100]),
        }
        for index in range(count)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=10_000)
    parser.add_argument("--ranks", type=int, default=1024)
    arguments = parser.parse_args()
    model, ranks = made_up_model(arguments.tables), arguments.ranks
    share = sum(one["rows"] * embq.row_bytes(one["format"], one["dim"]) for one in model) // ranks
    slowest = 0.0
    for times, host_times in [(20, 0), (5, 0), (2, 0), (0.5, 0), (2, 8), (0.5, 8)]:
        memory = {"memory_bytes": int(times * share), "host_memory_bytes": host_times * share}
        began = time.perf_counter()
        try:
            plan = embq.Plan(model, ranks, batch=64, wire="fp16", **memory)
        except MemoryError:
            plan = None
        seconds = time.perf_counter() - began
        slowest = max(slowest, seconds)
        found = f"groups of {plan.to_dict().get('group_ranks', ranks)}" if plan else "no plan"
        print(f"{times} times the model on GPUs, {host_times} on hosts: {found}, {seconds:.2f} s")
    return int(slowest > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
