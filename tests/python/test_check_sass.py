"""Each check of scripts/check_sass.py fails on a listing that breaks it, and on no other."""

import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts/check_sass.py"))
PLAIN, WIDE, WEIGHTED, BOTH = (f"pool_kernelI{kind}E" for kind in ("iLb0", "lLb0", "iLb1", "lLb1"))
REGISTERS = {PLAIN: 64, WIDE: 64, WEIGHTED: 80, BOTH: 80}
LOADS = {"int8": (".128", ".64"), "int8h": (".128", ""), "int4": (".64", ""), "int2": ("", "")}
LOOPS = [(kernel, format) for kernel in REGISTERS for format in LOADS]
ROW_LOADS = 8
TRELLISES = ("tq4", "tq2")


def loop_at_its_limit(kernel, format):
    """All of it but the branch. Row loads fill R8 and up, and the next id goes to R4."""
    length = 384 if kernel != PLAIN else 352 if format == "int8" else 281
    loads = [
        f"LDG.E{width}.CONSTANT R{8 + 4 * index}, desc[UR4][R2.64]"
        for index, width in enumerate(4 * LOADS[format])
    ]
    body = [*loads, "@P1 LDG.E.CONSTANT R4, desc[UR4][R6.64]", *128 * ["FFMA R0, R8, R12, R0"]]
    return body + (length - 1 - len(body)) * ["NOP"]


def short_kernel(kernel, longer=None, extra="NOP"):
    """A jump table over the formats, whose paths each have 209 instructions, or for one 210."""
    bits = {32: "", 64: ".64"}
    own = SCRIPT["ID_LOADS"][kernel.removeprefix("pool_kernel")]
    lines = [
        "LDG.E R2, [R2.64]",
        "@P0 EXIT",
        *(f"LDG.E{bits[n]}.CONSTANT R4, [R2.64]" for n in own),
    ]
    lines += ["BRX R2 -0x10"]
    ending = [*4 * ["@!P0 STG.E.128 [R2.64], R8"], "@!P1 EXIT"]
    start = len(lines)
    for format, widths in LOADS.items():
        body = [f"LDG.E{width}.CONSTANT R8, [R2.64]" for width in widths] + 16 * [
            "FFMA R0, R8, R9, R0"
        ]
        lines += body + [extra] * (format == longer)
        lines += (209 - start - len(body) - 2 - len(ending)) * ["NOP"] + ["BRA {join}"]
    # A slower way to store, which the count must pass over.
    join = 16 * len(lines)
    lines += [f"@P2 BRA {join + 16 * 4:#x}", "STG.E [R2.64], R8", "NOP", "EXIT", *ending, "EXIT"]
    return [line.format(join=hex(join)) for line in lines]


def trellis_loop(kernel, format):
    """At its limit too, with four rows."""
    body = [*8 * ["LDG.E.64.CONSTANT R8, desc[UR4][R2.64]"], *64 * ["FFMA R0, R8, R12, R0"]]
    body += ["LOP3.LUT R1, R8, 0xfcfcfcfc, RZ, 0xc0, !PT"] * (format == "tq2")
    return body + ((294 if kernel == PLAIN else 384) - 1 - len(body)) * ["NOP"]


def general_kernel(kernel, formats, loop_of, loops):
    lines = []
    for format in formats:
        for body in dict(loops).get((kernel, format), [loop_of(kernel, format)]):
            start, after = 16 * len(lines), 16 * (len(lines) + len(body) + 1)
            lines += [line.format(after=hex(after)) for line in body]
            lines += [f"@P0 BRA {start:#x}", "NOP"]
    return lines


def listing_of(name, lines):
    return f"\t\tFunction : {name}\n" + "".join(
        f"  /*{16 * at:04x}*/  {line} ;\n" for at, line in enumerate(lines)
    )


def listings(
    loops=(), registers=(), stack=0, local=0, short=(), short_usage="REG:48 STACK:0 SHARED:0"
):
    """`loops` replaces a kernel's loop for a format with a list of loops, and `short` its twin."""
    resources = f" Function quantize_kernel:\n  REG:96 STACK:{stack} SHARED:0 LOCAL:{local}\n"
    sass = ""
    for kernel, count in (REGISTERS | dict(registers)).items():
        for suffix, *kind in (
            ("Lb0E", LOADS, loop_at_its_limit),
            ("Lb1E", TRELLISES, trellis_loop),
        ):
            resources += f" Function _Z{kernel}{suffix}:\n  REG:{count} STACK:0 SHARED:64 LOCAL:0\n"
            sass += listing_of(f"_Z{kernel}{suffix}", general_kernel(kernel, *kind, loops))
        name = "_Z" + kernel.replace("pool_", "pool_short_") + "Lb0E"
        resources += f" Function {name}:\n  {short_usage} LOCAL:0\n"
        sass += listing_of(name, dict(short).get(kernel) or short_kernel(kernel))
    return resources, sass


def problems(**changes):
    return SCRIPT["check_chip"]("sm_90", *listings(**changes)).problems


def problems_with(body):
    return problems(loops={(PLAIN, "int4"): [body]})


@pytest.fixture
def body():
    return loop_at_its_limit(PLAIN, "int4")


def test_code_at_every_limit_passes():
    assert problems() == []


@pytest.mark.parametrize(("kernel", "format"), LOOPS)
def test_one_more_instruction_fails(kernel, format):
    (problem,) = problems(loops={(kernel, format): [[*loop_at_its_limit(kernel, format), "NOP"]]})
    assert f", {format}: " in problem and "instructions for 64 elements is over" in problem
    assert ("weights" in problem) == (kernel in (WEIGHTED, BOTH))
    assert ("int64" in problem) == (kernel in (WIDE, BOTH))


@pytest.mark.parametrize("kernel", REGISTERS)
def test_one_more_register_fails(kernel):
    plain, trellis = problems(registers={kernel: REGISTERS[kernel] + 1})
    assert f"registers is over {REGISTERS[kernel]}" in plain
    assert trellis == plain.replace("sm_90, ", "sm_90, trellis: ")


@pytest.mark.parametrize("kernel", REGISTERS)
@pytest.mark.parametrize("format", TRELLISES)
def test_a_trellis_loop_is_held_to_its_length_and_its_loads(kernel, format):
    body = trellis_loop(kernel, format)
    faults = {
        "instructions for 64 elements is over": [[*body, "NOP"]],
        "not two words a row": [["LDG.E.CONSTANT R8, [R2.64]", *body[1:]]],
        "I2F.S8 is in the main loop": [[*body[:-1], "I2F.S8 R0, R1"]],
        "found 0 main loops": [],
    }
    for reason, loops in faults.items():
        (problem,) = problems(loops={(kernel, format): loops})
        assert f", {format}: " in problem and reason in problem


@pytest.mark.parametrize("memory", ["stack", "local"])
def test_a_spill_in_any_kernel_fails(memory):
    (problem,) = problems(**{memory: 8})
    assert "quantize_kernel spills" in problem


@pytest.mark.parametrize("opcode", ["RED.E.ADD.F32.RN.STRONG.GPU", "ATOMG.E.ADD.F16x2.RN"])
def test_a_float_atomic_fails(body, opcode):
    (problem,) = problems_with([*body[:-1], f"{opcode} [R2.64], R1"])
    assert "adds floats in no fixed order" in problem


@pytest.mark.parametrize("opcode", ["I2F.U8", "I2FP.F32.U32", "MUFU.RCP", "FMUL.FTZ"])
def test_a_slow_or_flushing_instruction_fails(body, opcode):
    (problem,) = problems_with([*body[:-1], f"{opcode} R0, R1"])
    assert f"{opcode} is in the main loop" in problem


@pytest.mark.parametrize("load", [ROW_LOADS - 1, ROW_LOADS], ids=["row", "id"])
def test_a_load_among_the_arithmetic_fails(body, load):
    body.insert(50, body.pop(load))
    (problem,) = problems_with(body)
    assert "1 of its loads follow the first decode" in problem


@pytest.mark.parametrize(("register", "fails"), [("R8", True), ("R9.reuse", True), ("R10", False)])
def test_any_use_of_a_row_is_a_decode(body, register, fails):
    body.insert(1, f"LOP3.LUT R1, {register}, 0xf, RZ, 0xc0, !PT")
    assert (
        any("follow the first decode" in problem for problem in problems_with(body[:-1])) == fails
    )


@pytest.mark.parametrize("narrow", [2 * ["LDG.E R8, [R2.64]"], ["LDG.E.U16 R8, [R2.64]"], []])
def test_narrow_or_missing_row_loads_fail(body, narrow):
    missing, stray = problems_with([*narrow, *body[1:-1]])
    assert "int4: found 0 main loops" in missing and "no format's wide loads" in stray


@pytest.mark.parametrize("count", [0, 2])
def test_each_format_needs_one_loop(body, count):
    (problem,) = problems(loops={(PLAIN, "int4"): count * [body]})
    assert f"int4: found {count} main loops" in problem


@pytest.mark.parametrize("jump", ["@P2 BRA {after}", "CALL.REL.NOINC 0xfff0"])
def test_a_loop_that_may_run_other_code_is_not_counted(body, jump):
    (problem,) = problems_with([*body[:-1], jump])
    assert "int4: found 0 main loops" in problem


def test_a_call_may_leave_the_loop(body):
    assert problems_with([*body[:-1], "@!P0 CALL.REL.NOINC {after}"]) == []


@pytest.mark.parametrize(("kernel", "format"), LOOPS)
def test_one_more_instruction_for_a_bag_of_one_id_fails(kernel, format):
    (problem,) = problems(short={kernel: short_kernel(kernel, longer=format)})
    assert f", {format}: 210 instructions for one id is over 209" in problem


@pytest.mark.parametrize(
    ("usage", "reason"),
    [
        ("REG:49 STACK:0 SHARED:0", "49 registers is over 48"),
        ("REG:48 STACK:0 SHARED:4", "4 bytes of shared memory"),
    ],
)
def test_the_short_kernel_has_few_registers_and_no_shared_memory(usage, reason):
    assert [reason in problem for problem in problems(short_usage=usage)] == 4 * [True]


def test_a_barrier_in_the_short_kernel_fails():
    (problem,) = problems(short={PLAIN: [*short_kernel(PLAIN), "BAR.SYNC.DEFER_BLOCKING 0x0"]})
    assert "has a barrier" in problem


@pytest.mark.parametrize(
    "extra", ["LDG.E.CONSTANT R8, [R2.64]", "FFMA R0, R8, R9, R0", "STG.E [R2.64], R8"]
)
def test_a_path_with_other_work_is_not_taken_for_one_id(extra):
    (problem,) = problems(short={PLAIN: short_kernel(PLAIN, "int4", extra)})
    assert "int4: found no path" in problem


@pytest.mark.parametrize("absent", [None, "sm_80", "sm_90"])
def test_the_command_needs_both_chips(absent, monkeypatch, capsys):
    good = dict(zip(["-res-usage", "-sass"], listings(), strict=True))
    main = SCRIPT["main"]
    monkeypatch.setitem(
        main.__globals__, "dump", lambda _, chip, what: "" if chip == absent else good[what]
    )
    monkeypatch.setattr(sys, "argv", ["check_sass.py", "libembq.so"])
    assert main() == (1 if absent else 0)
    assert capsys.readouterr().err.count(f"{absent}, ") == (12 if absent else 0)
