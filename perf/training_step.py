#!/usr/bin/env python3
"""Times a training step's forward pass on the same ids, in a small table and in a large one.

It fails if the large one takes more than twice as long.
"""

import statistics
import sys
import time

import torch
from torch import nn

import embq.torch

ROWS = (100_000, 10_000_000)
DIM, BAGS, IDS_PER_BAG, ROUNDS = 32, 2048, 20, 60


def main() -> int:
    torch.set_num_threads(1)
    embq.set_num_threads(1)
    torch.manual_seed(0)
    modules = [embq.torch.prepare_qat(nn.EmbeddingBag(rows, DIM), "int4") for rows in ROWS]
    samples: list[list[float]] = [[], []]
    for number in range(ROUNDS):
        ids = torch.randint(ROWS[0], (BAGS, IDS_PER_BAG))
        for side in (0, 1) if number % 2 else (1, 0):
            start = time.perf_counter()
            modules[side](ids)
            samples[side].append(time.perf_counter() - start)
    small, large = map(statistics.median, samples)
    print(f"{ROWS[0]} rows: {small * 1e3:.2f} ms; {ROWS[1]} rows: {large * 1e3:.2f} ms")
    return 1 if large > 2 * small else 0


if __name__ == "__main__":
    sys.exit(main())
