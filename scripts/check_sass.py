#!/usr/bin/env python3
"""Holds the sm_80 and sm_90 machine code of a built library to its limits, with no GPU."""

import argparse
import re
import subprocess
import sys
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

CHIPS = ("sm_80", "sm_90")
INSTRUCTION_BYTES = 16
LOOP_ROWS = 4
LANE_ELEMENTS = 16
LANE_STORES = 4
LOOP_ELEMENTS = LANE_ELEMENTS * LOOP_ROWS
SLOW_OPERATIONS = ("I2F", "I2FP", "MUFU")
FLOAT_ATOMIC = r"\b(?:ATOM|RED)[GS]?(?:\.\w+)*\.B?F(?:16|32|64)\S*"
# The bits of a lane's two loads from a row: its codes, and the scale with the bias.
ROW_LOADS = {"int8": (128, 64), "int8h": (128, 32), "int4": (64, 32), "int2": (32, 32)}
TRELLISES = ("tq4", "tq2")


@dataclass(frozen=True)
class Variant:
    title: str
    arguments: str  # the kernels' template arguments, mangled
    most_registers: int
    # The most instructions an element. They are decimal strings, so that they compare exactly.
    f16_limit: str
    int8_limit: str
    trellis_limit: str

    def symbol(self, kernel: str, is_trellis: bool = False) -> str:
        return f"{kernel}{self.arguments}Lb{int(is_trellis)}E"

    def limit(self, format: str) -> str:
        return self.int8_limit if format == "int8" else self.f16_limit


# A padding id has no loop of its own, so it is held to the limit of the loop that it shares.
VARIANTS = (
    Variant("plain, or a padding id", "IiLb0E", 64, "4.4", "5.5", "4.6"),
    Variant("int64 ids", "IlLb0E", 64, "6.0", "6.0", "6.0"),
    Variant("weights", "IiLb1E", 80, "6.0", "6.0", "6.0"),
    Variant("weights and int64 ids", "IlLb1E", 80, "6.0", "6.0", "6.0"),
)

SHORT_REGISTERS = 48
# Under half of the 420 that the general kernel takes for an int4 bag of one id.
ONE_ID_INSTRUCTIONS = 209
# The bits that a bag's id and its weight take to load.
ID_LOADS = {"IiLb0E": (32,), "IlLb0E": (64,), "IiLb1E": (32, 32), "IlLb1E": (64, 32)}


@dataclass(frozen=True)
class Instruction:
    address: int
    guard: str
    opcode: str
    operands: str

    @property
    def operation(self) -> str:
        return self.opcode.split(".")[0]

    @property
    def target(self) -> int:
        return int(self.operands.split()[-1], 16)

    @property
    def loads_row(self) -> bool:
        """Ids and weights are loaded under a condition, and rows never are."""
        return self.operation == "LDG" and not self.guard

    @property
    def loaded_bits(self) -> int:
        width = re.search(r"\.[US]?(8|16|64|128)\b", self.opcode)
        return int(width[1]) if width else 32

    @property
    def may_fall_through(self) -> bool:
        is_jump = self.operation in ("BRA", "BRX", "EXIT", "RET")
        has_condition = self.guard or (self.operation == "BRA" and "," in self.operands)
        return not is_jump or bool(has_condition)

    def loaded_registers(self) -> set[int]:
        first = int(re.findall(r"\bR(\d+)", self.operands)[0])
        return set(range(first, first + max(1, self.loaded_bits // 32)))

    def read_registers(self) -> set[int]:
        return {int(number) for number in re.findall(r"\bR(\d+)", self.operands.partition(",")[2])}


@dataclass
class Report:
    table: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def read_kernel(sass: str, symbol: str) -> list[Instruction]:
    line = r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+ )?([A-Z0-9_.]+)([^;]*);"
    return [
        Instruction(int(address, 16), guard, opcode, operands)
        for function in sass.split("Function : ")[1:]
        if symbol in function.split(maxsplit=1)[0]
        for address, guard, opcode, operands in re.findall(line, function)
    ]


def is_straight(loop: list[Instruction]) -> bool:
    """Whether its length is all that a turn runs. On sm_80 a CALL may be what leaves it."""
    way_out = loop[-1].address + INSTRUCTION_BYTES
    return not any(
        step.operation == "BRA" or (step.operation == "CALL" and step.target != way_out)
        for step in loop[:-1]
    )


def sum_loops(kernel: list[Instruction], least_sums: int) -> Iterator[list[Instruction]]:
    """The branch-free loops that load rows, and have so many additions and multiply-adds."""
    positions = {instruction.address: index for index, instruction in enumerate(kernel)}
    for end, branch in enumerate(kernel):
        if branch.operation != "BRA":
            continue
        loop = kernel[positions[branch.target] : end + 1]
        counts = Counter(instruction.operation for instruction in loop)
        sums = counts["FFMA"] + counts["FADD"] >= least_sums and not counts["FMNMX"]
        if sums and counts["LDG"] and is_straight(loop):
            yield loop


def row_loads(loop: list[Instruction]) -> list[int]:
    return sorted(step.loaded_bits for step in loop if step.loads_row)


def late_loads(loop: list[Instruction]) -> int:
    """Counts the loads, also of ids and weights, that follow the first use of a row."""
    in_flight: set[int] = set()
    for index, step in enumerate(loop):
        if step.operation in ("FADD", "FFMA") or step.read_registers() & in_flight:
            return sum(later.operation == "LDG" for later in loop[index:])
        if step.loads_row:
            in_flight |= step.loaded_registers()
    return 0


def arithmetic_problems(loop: list[Instruction], elements: int, limit: str) -> Iterator[str]:
    if Fraction(len(loop), elements) > Fraction(limit):
        yield f"{len(loop)} instructions for {elements} elements is over {limit} each"
    slow = {s.opcode for s in loop if s.operation in SLOW_OPERATIONS or ".FTZ" in s.opcode}
    for opcode in sorted(slow):
        yield f"{opcode} is in the main loop"


def loop_problems(loop: list[Instruction], limit: str) -> Iterator[str]:
    yield from arithmetic_problems(loop, LOOP_ELEMENTS, limit)
    if late := late_loads(loop):
        yield f"{late} of its loads follow the first decode"


def check_loops(where: str, variant: Variant, sass: str, report: Report) -> list[str]:
    """Gives each format's instructions an element. A loop's loads tell which format it serves."""
    loops = list(sum_loops(read_kernel(sass, variant.symbol("pool_kernel")), 2 * LOOP_ELEMENTS))
    costs = []
    for format, widths in ROW_LOADS.items():
        own = [loop for loop in loops if row_loads(loop) == sorted(LOOP_ROWS * widths)]
        loops = [loop for loop in loops if loop not in own]
        if len(own) != 1:
            report.problems.append(f"{where}, {format}: found {len(own)} main loops, not one")
        for loop in own:
            problems = loop_problems(loop, variant.limit(format))
            report.problems += [f"{where}, {format}: {problem}" for problem in problems]
        costs.append(f"{len(own[0]) / LOOP_ELEMENTS:.3f}" if own else "-")
    for loop in loops:
        widths_met = row_loads(loop)
        report.problems.append(f"{where}: loads of {widths_met} bits are no format's wide loads")
    return costs


def check_trellis(where: str, variant: Variant, sass: str, report: Report) -> list[str]:
    """The same for the trellis formats. A lane loads its own word and the row's last, and an
    element takes one multiply-add. Only tq2 has two masks, one of which keeps bits 2 to 7."""
    loops = list(
        sum_loops(read_kernel(sass, variant.symbol("pool_kernel", True)), 2 * LANE_ELEMENTS)
    )
    costs = []
    for format in TRELLISES:
        own = [
            one
            for one in loops
            if any("0xfcfcfcfc" in s.operands for s in one) == (format == "tq2")
        ]
        problems = [] if len(own) == 1 else [f"found {len(own)} main loops, not one"]
        costs.append("-")
        for loop in own:
            elements = sum(step.operation == "FFMA" for step in loop)
            problems += arithmetic_problems(loop, elements, variant.trellis_limit)
            if row_loads(loop).count(64) != 2 * elements // LANE_ELEMENTS:
                problems.append(f"loads of {row_loads(loop)} bits are not two words a row")
            costs[-1] = f"{len(loop) / elements:.3f}"
        report.problems += [f"{where}, {format}: {problem}" for problem in problems]
    return costs


def successors(kernel: list[Instruction]) -> list[list[int]]:
    """The listing has no jump tables, so a BRX may go to any later code that nothing runs into."""
    positions = {instruction.address: index for index, instruction in enumerate(kernel)}
    starts = [index + 1 for index, step in enumerate(kernel[:-1]) if not step.may_fall_through]
    ways = []
    for index, step in enumerate(kernel):
        onward = [index + 1] if step.may_fall_through and index + 1 < len(kernel) else []
        if step.operation == "BRA":
            onward.append(positions[step.target])
        if step.operation == "BRX":
            onward += [start for start in starts if start > index]
        ways.append(onward)
    return ways


def one_id_paths(kernel: list[Instruction], most_loads: int) -> dict[tuple[int, ...], int]:
    """The fewest instructions that decode one row and store it as fp32, by the bits of their loads.

    Only ids, weights and rows are loaded as CONSTANT. Instructions under a false guard count too.
    """
    ways = successors(kernel)
    lengths: dict[tuple[int, ...], int] = {}
    start: tuple[int, tuple[int, ...], int, int] = (0, (), 0, 0)
    waiting, seen = deque([(start, 1)] if kernel else []), {start}
    while waiting:
        (index, loads, decoded, stores), length = waiting.popleft()
        step = kernel[index]
        if step.operation == "LDG" and ".CONSTANT" in step.opcode:
            loads = tuple(sorted((*loads, step.loaded_bits)))
        decoded += step.operation == "FFMA"
        if step.operation == "STG":
            if step.loaded_bits != 128 or decoded < LANE_ELEMENTS:
                continue
            stores += 1
        if len(loads) > most_loads or decoded > LANE_ELEMENTS or stores > LANE_STORES:
            continue
        if step.operation == "EXIT" and stores == LANE_STORES:
            lengths.setdefault(loads, length)
        for onward in ways[index]:
            if (state := (onward, loads, decoded, stores)) not in seen:
                seen.add(state)
                waiting.append((state, length + 1))
    return lengths


def check_short(where: str, variant: Variant, sass: str, report: Report) -> list[str]:
    """Gives each format's instructions for a bag of one id."""
    kernel = read_kernel(sass, variant.symbol("pool_short_kernel"))
    if any(step.operation == "BAR" for step in kernel):
        report.problems.append(f"{where}: it has a barrier")
    own_loads = ID_LOADS[variant.arguments]
    lengths = one_id_paths(kernel, len(own_loads) + 2)
    costs = []
    for format, widths in ROW_LOADS.items():
        length = lengths.get(tuple(sorted(own_loads + widths)))
        if length is None:
            report.problems.append(f"{where}, {format}: found no path for a bag of one id")
        elif length > ONE_ID_INSTRUCTIONS:
            problem = f"{length} instructions for one id is over {ONE_ID_INSTRUCTIONS}"
            report.problems.append(f"{where}, {format}: {problem}")
        costs.append(str(length or "-"))
    return costs


def table_row(chip: str, title: str, registers: object, cells: list[str]) -> str:
    return f"{chip:7}{title:32}{registers!s:>9}" + "".join(f"{cell:>7}" for cell in cells)


class Usage(NamedTuple):
    name: str
    registers: int
    stack: int
    shared: int
    local: int


def find_usage(
    where: str, kernels: list[Usage], symbol: str, most_registers: int, report: Report
) -> Usage | None:
    found = [kernel for kernel in kernels if symbol in kernel.name]
    if len(found) != 1:
        report.problems.append(f"{where}: found {len(found)} kernels, not one")
        return None
    if found[0].registers > most_registers:
        report.problems.append(f"{where}: {found[0].registers} registers is over {most_registers}")
    return found[0]


def check_chip(chip: str, resources: str, sass: str) -> Report:
    """The two listings are what cuobjdump prints for -res-usage and for -sass."""
    report = Report()
    line = r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:(\d+)"
    kernels = [Usage(name, *map(int, sizes)) for name, *sizes in re.findall(line, resources)]
    for name, _, stack, _, local in kernels:
        if stack or local:
            problem = f"{name} spills: {stack} bytes of stack, {local} of local memory"
            report.problems.append(f"{chip}: {problem}")
    for opcode in sorted(set(re.findall(FLOAT_ATOMIC, sass))):
        report.problems.append(f"{chip}: {opcode} adds floats in no fixed order")
    for variant in VARIANTS:
        where, symbol = f"{chip}, {variant.title}", variant.symbol("pool_kernel")
        if usage := find_usage(where, kernels, symbol, variant.most_registers, report):
            costs = check_loops(where, variant, sass, report)
            report.table.append(table_row(chip, variant.title, usage.registers, costs))
    for variant in VARIANTS:
        title, symbol = f"trellis: {variant.title}", variant.symbol("pool_kernel", True)
        where = f"{chip}, {title}"
        if usage := find_usage(where, kernels, symbol, variant.most_registers, report):
            costs = check_trellis(where, variant, sass, report)
            report.table.append(
                table_row(chip, title, usage.registers, len(ROW_LOADS) * [""] + costs)
            )
    for variant in VARIANTS:
        title, symbol = f"short: {variant.title}", variant.symbol("pool_short_kernel")
        where = f"{chip}, {title}"
        if usage := find_usage(where, kernels, symbol, SHORT_REGISTERS, report):
            if usage.shared:
                report.problems.append(f"{where}: it has {usage.shared} bytes of shared memory")
            costs = check_short(where, variant, sass, report)
            report.table.append(table_row(chip, title, usage.registers, costs))
    report.table.append(f"{chip:7}{len(kernels)} kernels checked for spills")
    return report


def dump(library: str, chip: str, what: str) -> str:
    command = ["cuobjdump", "-arch", chip, what, library]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="libembq.so, or a fatbin; cuobjdump must be on PATH")
    library = parser.parse_args().path
    print("Instructions an element in the general kernel, and for one id in the short one")
    print(table_row("chip", "sum", "registers", [*ROW_LOADS, *TRELLISES]))
    problems = []
    for chip in CHIPS:
        report = check_chip(chip, dump(library, chip, "-res-usage"), dump(library, chip, "-sass"))
        print(*report.table, sep="\n")
        problems += report.problems
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
