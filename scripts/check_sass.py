#!/usr/bin/env python3
"""Holds the sm_90 machine code of a built library to its limits, with no GPU."""

import argparse
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

CHIP = "sm_90"
LOOP_ELEMENTS = 64  # four rows of 16 elements
MOST_INSTRUCTIONS_PER_ELEMENT = 5.5
INTEGER_FORMATS = 4
SLOW_OPERATIONS = ("I2F", "I2FP", "MUFU")
# The mangled template arguments of the pooling kernels that take no weights.
PLAIN_SUM_KERNELS = {"int32 ids": "pool_kernelIiLb0E", "int64 ids": "pool_kernelIlLb0E"}


@dataclass
class Instruction:
    address: int
    opcode: str
    operands: str

    @property
    def operation(self) -> str:
        return self.opcode.split(".")[0]


def dump(library: str, what: str) -> str:
    command = ["cuobjdump", "-arch", CHIP, what, library]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def check_resources(library: str) -> Iterator[str]:
    usage = r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)"
    kernels = re.findall(usage, dump(library, "-res-usage"))
    if not kernels:
        yield f"{library} has no kernels for {CHIP}"
    for name, registers, stack, local in kernels:
        if int(stack) or int(local):
            yield f"{name} spills: {stack} bytes of stack, {local} of local memory"
        if "pool_kernel" in name:
            print(f"{name[name.index('pool_kernel') :][:17]}: {registers} registers")
    print(f"{len(kernels)} kernels checked for spills")


def read_kernel(sass: str, name: str) -> list[Instruction]:
    line = r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+ )?([A-Z0-9_.]+)([^;]*);"
    return [
        Instruction(int(address, 16), opcode, operands)
        for function in sass.split("Function : ")[1:]
        if name in function.split()[0]
        for address, opcode, operands in re.findall(line, function)
    ]


def sum_loops(kernel: list[Instruction]) -> Iterator[list[Instruction]]:
    """The branch-free loops that load rows, and both add a bias and multiply for each element."""
    positions = {instruction.address: index for index, instruction in enumerate(kernel)}
    for end, branch in enumerate(kernel):
        if branch.operation != "BRA":
            continue
        loop = kernel[positions[int(branch.operands.split()[-1], 16)] : end + 1]
        counts = Counter(instruction.operation for instruction in loop)
        sums = counts["FFMA"] >= 2 * LOOP_ELEMENTS or counts["FADD"] >= 2 * LOOP_ELEMENTS
        if sums and counts["LDG"] and counts["BRA"] == 1:
            yield loop


def check_loops(library: str) -> Iterator[str]:
    sass = dump(library, "-sass")
    for title, name in PLAIN_SUM_KERNELS.items():
        loops = list(sum_loops(read_kernel(sass, name)))
        costs = sorted(len(loop) / LOOP_ELEMENTS for loop in loops)
        print(f"plain sum, {title}: instructions an element:", *(f"{cost:.2f}" for cost in costs))
        if len(loops) != INTEGER_FORMATS:
            yield f"{title}: found {len(loops)} main loops, not one for each integer format"
        if any(cost > MOST_INSTRUCTIONS_PER_ELEMENT for cost in costs):
            yield f"{title}: over {MOST_INSTRUCTIONS_PER_ELEMENT} instructions an element"
        for instruction in (instruction for loop in loops for instruction in loop):
            if instruction.operation in SLOW_OPERATIONS or ".FTZ" in instruction.opcode:
                yield f"{title}: {instruction.opcode} is in a main loop"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="libembq.so, or a cubin; cuobjdump must be on PATH")
    library = parser.parse_args().path
    problems = [*check_resources(library), *check_loops(library)]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
