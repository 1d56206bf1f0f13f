#!/usr/bin/env python3
"""Fails if a folder includes from one that is not below it. See docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LEVELS = {
    "include/embq": 0,
    "host/base": 1,
    "host/format": 2,
    "host/backend": 3,
    "host/plan": 3,
    "host/file": 3,
    "host/cpu": 4,
    "host/meta": 4,
    "cuda": 4,
    "host/device": 5,
    "host/quantize": 6,
    "host/comm": 6,
    "host/table": 7,
    "host/model": 8,
    "host/lookup": 8,
    "host/checkpoint/manifest": 9,
    "host/checkpoint/read": 10,
    "host/source": 10,
    "host/checkpoint/write": 11,
    "host/convert": 12,
    "host/cli": 13,
    "host/mpi": 13,
    "perf": 14,
}
PROGRAM_LEVEL = LEVELS["host/cli"]
# Programs reach tables and devices through the public API alone.
OPEN_TO_PROGRAMS = (
    "include/embq",
    "host/base",
    "host/file",
    "host/checkpoint",
    "host/source",
    "host/convert",
    "host/cli",
)
MAY_USE_CUDA = ("cuda", "perf")
STANDARD_HEADERS = ("stdbool.h", "stddef.h", "stdint.h")


def layer_of(path: str) -> str | None:
    return next((layer for layer in LEVELS if path.startswith(f"{layer}/")), None)


def may_include(layer: str, header: str, is_ours: bool) -> bool:
    if not is_ours:
        if layer == "include/embq":
            return header in STANDARD_HEADERS
        return layer in MAY_USE_CUDA or not re.match("cuda|cublas|nccl|nvtx", header)
    other = layer_of(f"include/{header}" if header.startswith("embq/") else header)
    if other is None or other == layer:
        return other == layer
    is_open = LEVELS[layer] < PROGRAM_LEVEL or other.startswith(OPEN_TO_PROGRAMS)
    return is_open and LEVELS[other] < LEVELS[layer]


def find_problems(root: Path) -> Iterator[str]:
    for folder in ("include", "host", "cuda", "perf"):
        for file in sorted((root / folder).rglob("*")):
            if file.suffix not in (".c", ".h", ".cu", ".cuh"):
                continue
            path = file.relative_to(root).as_posix()
            layer = layer_of(path)
            if layer is None:
                yield f"{path} is in no layer"
                continue
            for quote, header in re.findall(r'#\s*include\s*([<"])([^>"]+)', file.read_text()):
                if not may_include(layer, header, is_ours=quote == '"'):
                    yield f"{path} may not include {header}"


def main() -> int:
    problems = list(find_problems(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1])))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
