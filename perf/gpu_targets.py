#!/usr/bin/env python3
"""Prints the GPU speed targets as a Markdown table, each as met, missed or unmeasured.

The exit status is 1 if one is missed.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

FORMATS = ("int8", "int4", "tq4", "int2", "tq2")
TRELLIS_OVER = {"tq4": "int4", "tq2": "int2"}
# The title, the least rate and the case, for each format.
OVER_LIMITS = (
    (
        "lookup of 20 ids a bag, over the gather",
        0.85,
        "lookup/{}/dim128/uncached/ids20/uniform/batch65536/cold",
    ),
    (
        "lookup of 1 id a bag, over the gather",
        0.85,
        "lookup/{}/dim128/uncached/ids1/uniform/batch65536/cold",
    ),
    ("lookup of MLPerf's model, over the gather", 0.85, "mlperf/{}/*/batch8192/cold"),
    ("quantize, over a copy", 0.8, "quantize/{}/dim128/1GiB/cold"),
)


class Target(NamedTuple):
    name: str
    least: float
    measured: float | None

    @property
    def verdict(self) -> str:
        if self.measured is None:
            return "unmeasured"
        return "met" if self.measured >= self.least else "MISSED"


def share_of_limit(cases: list[Any], pattern: str) -> float | None:
    """A simulated device's cases have no samples."""
    for case in cases:
        if fnmatch(case["name"], pattern) and case["samples_ns"]:
            limit: float = statistics.median(case["limit"]["samples_ns"])
            return limit / float(statistics.median(case["samples_ns"]))
    return None


def over_peer(peers: Any, *wanted: str) -> float | None:
    for row in peers.get("rows", ()):
        if (row["group"], row["format"], row["peer"]) == wanted:
            return float(row["mean_ratio"])
    return None


def gpu_cases(results: Any) -> list[Any]:
    return list(results["cases"]) if results.get("device", "").startswith("cuda") else []


def median_times(results: Any) -> dict[str, float]:
    timed = (case for case in gpu_cases(results) if case["samples_ns"])
    return {case["name"]: statistics.median(case["samples_ns"]) for case in timed}


def targets(results: Any, peers: Any) -> Iterator[Target]:
    cases = gpu_cases(results)
    for title, least, pattern in OVER_LIMITS:
        # A trellis is a search, which no copy bounds.
        for format in (one for one in FORMATS if one not in TRELLIS_OVER or "lookup" in title):
            yield Target(
                f"`{format}` {title}", least, share_of_limit(cases, pattern.format(format))
            )
    over_fp16 = over_peer(peers, "dim-128", "int4", "PyTorch fp16")
    yield Target("`int4` lookup, over PyTorch's fp16 `embedding_bag`", 2, over_fp16)


def hot_targets(peers: Any) -> Iterator[Target]:
    over_cache = over_peer(peers, "hot-rows", "int4", "FBGEMM")
    yield Target("`int4` lookup with 10% hot, over FBGEMM's with as large a cache", 1, over_cache)


def hot_figures(results: Any) -> Iterator[tuple[str, float]]:
    for case in gpu_cases(results):
        if case["name"].startswith("hot/") and (rate := share_of_limit([case], "*")):
            title = f"`{case['name'].split('/')[1]}` lookup with 10% hot"
            yield f"{title}, over all on the GPU", rate
            yield f"{title}: the hit rate", case["hit_rate"]


def step_targets(results: Any) -> Iterator[Target]:
    """A row that every id hits must not serialize the step."""
    times = median_times(results)
    spread, one_row = (
        next((times[name] for name in times if fnmatch(name, f"step/int8/*/{rows}/*/uniform/*")), 0)
        for rows in ("uncached", "one-row")
    )
    measured = spread / one_row if spread and one_row else None
    yield Target("`int8` step with all ids on one row, over one with spread ids", 0.5, measured)


def step_figures(results: Any) -> Iterator[tuple[str, float]]:
    for case in gpu_cases(results):
        if case["name"].startswith("step/") and (rate := share_of_limit([case], "*")):
            yield f"`{case['name']}`, over its lookup", rate


def trellis_figures(results: Any) -> Iterator[tuple[str, float]]:
    """Each one's rate over that of the integer format of as many bits. They have no target."""
    times = median_times(results)
    for ours, theirs in TRELLIS_OVER.items():
        for title, _, pattern in OVER_LIMITS:
            pair = [
                next((times[name] for name in times if fnmatch(name, pattern.format(one))), 0)
                for one in (ours, theirs)
            ]
            if all(pair):
                yield f"`{ours}` {title.partition(',')[0]}, over `{theirs}`", pair[1] / pair[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="from embq-perf run; it may be absent")
    parser.add_argument("peers", type=Path, help="from peers.py --json; it may be absent")
    parser.add_argument("--hot", action="store_true", help="those of hot rows instead")
    parser.add_argument("--steps", action="store_true", help="those of an optimizer instead")
    arguments = parser.parse_args()
    paths = (arguments.results, arguments.peers)
    read: list[Any] = [json.loads(path.read_text()) if path.exists() else {} for path in paths]
    results, peers = read
    listed = list(hot_targets(peers) if arguments.hot else targets(results, peers))
    if arguments.steps:
        listed = list(step_targets(results))
    print("| rate at dim 128 | target | measured | verdict |\n|---|---|---|---|")
    for target in listed:
        measured = "" if target.measured is None else f"{target.measured:.3f}"
        print(f"| {target.name} | {target.least:.2f} | {measured} | {target.verdict} |")
    for name, ratio in (*trellis_figures(results), *hot_figures(results), *step_figures(results)):
        print(f"| {name} | | {ratio:.3f} | |")
    return int(any(target.verdict == "MISSED" for target in listed))


if __name__ == "__main__":
    sys.exit(main())
