"""Timing rivals in turns, so that a machine's slow spells fall on all alike."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import torch

ROUNDS = 21
LEAST_ROUNDS = 7
SAMPLE_SECONDS = 0.004
RACE_SECONDS = 2.0


class DisagreementError(Exception):
    pass


@dataclass(eq=False)
class Runner:
    """`run` takes a batch's number. `prepare` goes before each call, outside the time."""

    run: Callable[[int], torch.Tensor]
    prepare: Callable[[], object] | None = None
    repeats: int = 1  # how many operations one call of `run` does
    numbers: Iterator[int] = field(default_factory=count)

    def seconds(self, calls: int, device: torch.device) -> float:
        if self.prepare is None:
            return self._time(calls, device) / calls
        total = 0.0
        for _ in range(calls):
            self.prepare()
            total += self._time(1, device)
        return total / calls

    def _time(self, calls: int, device: torch.device) -> float:
        if device.type == "cpu":
            began = time.perf_counter()
            for _ in range(calls):
                self.run(next(self.numbers))
            return time.perf_counter() - began
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.run(next(self.numbers))  # so that the GPU does not wait for the first timed launch
        start.record()
        for _ in range(calls):
            self.run(next(self.numbers))
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) / 1e3


class Pair(NamedTuple):
    """A peer, and embq doing the same work. A `tolerance` of 0 asks for equal bits.

    Where the results are meant to differ, `error_of` rates one, and embq's must be no worse.
    Where the peer has other tables, embq's result must be close to `expected`.
    """

    peer: str
    ours: Runner
    theirs: Runner
    tolerance: float = 0
    error_of: Callable[[torch.Tensor], float] | None = None
    expected: torch.Tensor | None = None


class Times(NamedTuple):
    """Median seconds for one operation."""

    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def check(pair: Pair) -> None:
    ours, theirs = pair.ours.run(0).clone(), pair.theirs.run(0)
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        agree = False
    elif pair.expected is not None:
        agree = torch.allclose(ours, pair.expected, atol=1e-4)
    elif pair.error_of:
        agree = pair.error_of(ours) <= pair.error_of(theirs)
    elif pair.tolerance:
        agree = bool((ours - theirs).abs().max() <= pair.tolerance * theirs.abs().max())
    else:
        agree = torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))
    if not agree:
        raise DisagreementError(f"embq and {pair.peer} give different results")


def race(
    pairs: Sequence[Pair],
    device: torch.device,
    warm_ups: int = 0,
    sample_seconds: float = SAMPLE_SECONDS,
) -> dict[str, Times]:
    """`warm_ups` untimed calls precede each sample, for rivals that evict each other's pages."""
    runners = list(dict.fromkeys(side for pair in pairs for side in (pair.ours, pair.theirs)))
    calls = {}
    for runner in runners:
        runner.seconds(3, device)  # TorchScript optimises during its first calls
        calls[runner] = max(1, round(sample_seconds / runner.seconds(1, device)))
    samples: dict[Runner, list[float]] = {runner: [] for runner in runners}
    deadline = time.perf_counter() + RACE_SECONDS
    for number in range(ROUNDS):
        for runner in runners if number % 2 else reversed(runners):
            for _ in range(warm_ups):
                runner.seconds(1, device)
            samples[runner].append(runner.seconds(calls[runner], device) / runner.repeats)
        if number + 1 >= LEAST_ROUNDS and time.perf_counter() > deadline:
            break
    medians = {runner: statistics.median(samples[runner]) for runner in runners}
    return {pair.peer: Times(medians[pair.ours], medians[pair.theirs]) for pair in pairs}
