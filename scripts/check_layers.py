#!/usr/bin/env python3
"""Holds the source tree to the shape that docs/architecture.md gives it.

It fails if a folder uses one that is not below it, if files depend on each other in a circle, or
if a folder has too many units. A unit is the files that share a stem, such as a .c and its .h.
"""

import ast
import graphlib
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

LEVELS = {
    "include/embq": 0,
    "host/base": 1,
    "host/threads": 2,
    "host/format": 2,
    "host/backend": 3,
    "host/plan": 3,
    "host/file": 3,
    "host/cpu": 4,
    "host/meta": 4,
    "cuda": 4,
    "host/device": 5,
    "host/quantize": 6,
    "host/keys": 6,
    "host/hot": 6,
    "host/comm": 6,
    "host/table": 7,
    "host/model": 8,
    "host/lookup": 8,
    "host/optimizer": 9,
    "host/checkpoint/manifest": 9,
    "host/checkpoint/read": 10,
    "host/checkpoint/write": 11,
    "host/source": 11,
    "host/convert": 12,
    "host/plugin": 13,
    "host/mpi": 14,
    "host/torch": 14,
    "host/triton": 14,
    "host/cli": 15,
    "perf": 16,
}
PROGRAM_LEVEL = LEVELS["host/plugin"]
# These link to libembq.so, which exports nothing else.
ONLY_PUBLIC = ("host/plugin", "host/torch", "host/triton")
# Programs reach tables and devices through the public API alone.
OPEN_TO_PROGRAMS = (
    "include/embq",
    "host/base",
    "host/threads",
    "host/file",
    "host/checkpoint",
    "host/source",
    "host/convert",
    "host/plugin",
    "host/triton",
    "host/cli",
)
MAY_USE_CUDA = ("cuda", "perf")
STANDARD_HEADERS = ("stdbool.h", "stddef.h", "stdint.h")
C_SUFFIXES = (".c", ".h", ".cpp", ".cu", ".cuh")
PYTHON_PATH = ("host/python", "perf")
MOST_UNITS = 20

Sources = dict[str, str]  # the text of each file, by its path from the root
Uses = dict[str, dict[str, str]]  # for each unit, the units that it uses, and through what

INCLUDE = re.compile(r'#\s*include\s*([<"])([^>"]+)')
COMMENT_OR_TEXT = re.compile(r'/\*.*?\*/|//[^\n]*|\'(?:\\.|[^\'\\])\'|"(?:\\.|[^"\\])*"', re.DOTALL)
# clang-format starts a definition in the first column, and indents what it uses.
DEFINITION = re.compile(
    r"^(?!static|typedef)(?:\w[\w *]*[ *])?((?:embq|cli|perf)_\w+)(?:\([^;{]*\)| =) \{",
    re.MULTILINE,
)
INSIDE_DEFINITION = re.compile(r"(?:^[ #]|\{).*", re.MULTILINE)


def unit_of(path: str) -> str:
    return path.rpartition(".")[0]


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
    if layer in ONLY_PUBLIC:
        return other in ("include/embq", "host/plugin")
    is_open = LEVELS[layer] < PROGRAM_LEVEL or other.startswith(OPEN_TO_PROGRAMS)
    return is_open and LEVELS[other] < LEVELS[layer]


def find_bad_includes(sources: Sources) -> Iterator[str]:
    for path, text in sources.items():
        layer = layer_of(path)
        if layer is None:
            yield f"{path} is in no layer"
            continue
        for quote, header in INCLUDE.findall(text):
            if not may_include(layer, header, is_ours=quote == '"'):
                yield f"{path} may not include {header}"


def c_uses(sources: Sources) -> Uses:
    """Calls count as well as includes, since any file may define what a shared header declares."""
    code = {path: COMMENT_OR_TEXT.sub("", text) for path, text in sources.items()}
    definers = defaultdict(set)
    for path, text in code.items():
        for name in DEFINITION.findall(text) if path.endswith((".c", ".cu")) else ():
            definers[name].add(unit_of(path))
    uses: Uses = defaultdict(dict)
    for path, text in sources.items():
        unit = unit_of(path)
        for quote, header in INCLUDE.findall(text):
            if quote == '"':
                found = f"include/{header}" if header.startswith("embq/") else header
                uses[unit][unit_of(found)] = header
        for name in re.findall(r"\w+", "\n".join(INSIDE_DEFINITION.findall(code[path]))):
            if unit not in definers[name]:
                uses[unit].update(dict.fromkeys(definers[name], name))
        uses[unit].pop(unit, None)
    return uses


def imported_paths(path: str, text: str) -> Iterator[list[str]]:
    """For each name that a module imports, the files that it may come from, the likeliest first."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            modules = [[name.name] for name in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = f"{node.module}." if node.module else ""
            modules = [[package + name.name, node.module or ""] for name in node.names]
        else:
            continue
        level = getattr(node, "level", 0)
        folders = [path.rsplit("/", level)[0]] if level else PYTHON_PATH
        for choices in modules:
            yield [
                Path(folder, module.replace(".", "/")).as_posix() + ending
                for module in choices
                for folder in folders
                for ending in (".py", "/__init__.py")
            ]


def python_uses(sources: Sources) -> Uses:
    uses: Uses = defaultdict(dict)
    for path, text in sources.items():
        for choices in imported_paths(path, text):
            found = next((choice for choice in choices if choice in sources), path)
            if found != path:
                uses[unit_of(path)][unit_of(found)] = "an import"
    return uses


def find_upward_calls(uses: Uses) -> Iterator[str]:
    for unit, used in uses.items():
        for other, name in used.items():
            layer, other_layer = layer_of(unit), layer_of(other)
            is_call = "/" not in name
            if is_call and layer and other_layer and LEVELS[other_layer] > LEVELS[layer]:
                yield f"{unit} may not call {name}, of {other}"


def find_circles(uses: Uses) -> Iterator[str]:
    """Takes a link of each circle out of `uses`, to get at the next one."""
    while True:
        try:
            graphlib.TopologicalSorter(uses).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
        links = pairwise(circle)
        yield f"a circle: {circle[0]}" + "".join(f" uses {b} ({uses[a][b]})" for a, b in links)
        del uses[circle[0]][circle[1]]


def find_crowded_folders(sources: Sources) -> Iterator[str]:
    units = {unit_of(path) for path in sources if not path.startswith("include/")}
    for folder, count in sorted(Counter(unit.rpartition("/")[0] for unit in units).items()):
        if count > MOST_UNITS:
            yield f"{folder} has {count} units, and may have {MOST_UNITS}"


def read_sources(root: Path, suffixes: tuple[str, ...]) -> Sources:
    return {
        file.relative_to(root).as_posix(): file.read_text()
        for folder in ("include", "host", "cuda", "perf")
        for file in sorted((root / folder).rglob("*"))
        if file.suffix in suffixes
    }


def find_problems(root: Path) -> Iterator[str]:
    c, python = read_sources(root, C_SUFFIXES), read_sources(root, (".py",))
    uses = c_uses(c)
    yield from find_bad_includes(c)
    yield from find_upward_calls(uses)
    yield from find_circles(uses)
    yield from find_circles(python_uses(python))
    yield from find_crowded_folders(c | python)


def main() -> int:
    problems = list(find_problems(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1])))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
