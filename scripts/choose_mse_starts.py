#!/usr/bin/env python3
"""Prints host/format/mse_starts.inc: where the `mse` search starts, for each width and dim.

It draws a pool of starts, runs the search from each on Gaussian, Laplace and Student-t rows, and
then takes, one at a time, the start that most lowers the mean error. It takes a few minutes.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

STARTS = 16
REFINEMENTS = 3
CUT_UNITS = 8192
POOL = 256
# The dim that is tuned for, and the largest that takes its starts.
DIMS = ((6, 10), (16, 24), (32, 48), (64, 96), (128, 192), (256, 512), (1024, 65536))
# The least and the most that is cut off an end. At 8 bits the good starts are wider than the row.
CUTS = {8: (-0.014, 0.004), 4: (-0.14, 0.22), 2: (-0.10, 0.46)}


def made_up_rows(random: np.random.Generator, dim: int) -> Floats:
    """Each is mapped to [0, 1], as in the search."""
    count = max(200, min(4000, 200_000 // dim))
    rows = np.concatenate(
        [
            random.normal(size=(3 * count, dim)),
            random.laplace(size=(count, dim)),
            random.standard_t(4, size=(count, dim)),
        ]
    )
    rows -= rows.min(axis=1, keepdims=True)
    return np.asarray(rows / rows.max(axis=1, keepdims=True), dtype=np.float32)


def errors_from(rows: Floats, top: int, low: float, high: float) -> tuple[Floats, Floats]:
    """Each row's L2 error after one fit, by which starts are ranked, and after them all."""
    scale = np.full((len(rows), 1), (1 - low - high) / top, dtype=np.float32)
    bias = np.full_like(scale, low)
    mean = rows.mean(axis=1, keepdims=True)
    centred = rows - mean
    errors = []
    for fit in range(1 + REFINEMENTS):
        codes = np.rint((rows - bias) / scale).clip(0, top)
        mean_code = codes.mean(axis=1, keepdims=True)
        codes -= mean_code
        scale = (np.vecdot(codes, centred) / np.vecdot(codes, codes))[:, None]
        bias = mean - scale * mean_code
        if fit in (0, REFINEMENTS):
            misses = centred - scale * codes
            errors.append(np.sqrt(np.vecdot(misses, misses)))
    return errors[0], errors[1]


def draw_pool(random: np.random.Generator, bits: int, dim: int) -> NDArray[np.int64]:
    """Half come from the whole interval, and half from where the good ones tend to be."""
    least, most = CUTS[bits]
    if bits == 8:  # both ends fall near a code, with some codes unused beyond them
        unused = random.integers(0, 18, (POOL // 2, 1))
        beyond = np.hstack([unused // 2, unused - unused // 2])
        near = (random.normal(0, 0.12, beyond.shape) - beyond) / (255 - unused)
    else:
        centre = least + (most - least) * min(0.2 + 0.05 * np.log2(dim), 0.7)
        near = random.normal(centre, (most - least) / 6, (POOL // 2, 2)).clip(least, most)
    cuts = np.concatenate([random.uniform(least, most, (POOL // 2, 2)), near])
    return np.asarray(np.rint(cuts * CUT_UNITS), dtype=np.int64)


def choose(bits: int, dim: int) -> list[list[int]]:
    random = np.random.default_rng([bits, dim])
    rows, pool, top = made_up_rows(random, dim), draw_pool(random, bits, dim), 2**bits - 1
    tried = np.array([errors_from(rows, top, *(cuts / CUT_UNITS).tolist()) for cuts in pool])
    ranks, finals = tried[:, 0], tried[:, 1] / errors_from(rows, top, 0, 0)[0]
    leading_ranks = np.full((2, len(rows)), np.inf, dtype=np.float32)
    leading_finals = leading_ranks.copy()
    chosen: list[int] = []
    for _ in range(STARTS):
        second = np.where(ranks < leading_ranks[1], finals, leading_finals[1])
        means = np.minimum(second, leading_finals[0]).mean(axis=1)
        means[chosen] = np.inf
        chosen.append(int(means.argmin()))
        best_two = ranks[chosen * 2 if len(chosen) == 1 else chosen].argsort(axis=0)[:2]
        leaders = np.array(chosen * 2)[best_two]
        leading_ranks[: len(chosen)] = np.take_along_axis(ranks, leaders, 0)[: len(chosen)]
        leading_finals[: len(chosen)] = np.take_along_axis(finals, leaders, 0)[: len(chosen)]
    return [pool[index].tolist() for index in chosen]


def main() -> None:
    print("/* Made by scripts/choose_mse_starts.py: bits, the largest dim, and the starts. */")
    for bits in CUTS:
        for dim, most_dim in DIMS:
            cuts = [f"{{{low}, {high}}}" for low, high in choose(bits, dim)]
            lines = [", ".join(cuts[first : first + 6]) for first in range(0, STARTS, 6)]
            print(f"{{{bits}, {most_dim}, {{{{", ",\n  ".join(lines) + "}}},", sep="\n  ")


if __name__ == "__main__":
    main()
