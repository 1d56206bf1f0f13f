"""The manual's diagrams. Each function gives the text of an SVG file."""

import struct
from collections.abc import Mapping

from drawing import BLUE, GREEN, GREY, ORANGE, Drawing

EXAMPLE_VALUES = [10, 11, 12, 13]
EXAMPLE_ROW = bytes.fromhex("50 fa 66 32 00 49")


def _row_sizes(drawing: Drawing, left: int) -> None:
    dim, per_byte = 16, 9.5
    drawing.text(20, 24, f"One row of dim {dim} in each format, to scale", "start", "bold")
    formats = [("fp32", 32, 0), ("fp16, bf16", 16, 0), ("int8", 8, 4)]
    formats += [("int8h", 8, 2), ("int4", 4, 2), ("int2", 2, 2), ("tq4, tq2", 4, 0)]
    for number, (name, bits, parameter_bytes) in enumerate(formats):
        y, x = 46 + 32 * number, float(left)
        drawing.text(left - 12, y + 12, name, "end", "code")
        values = (dim * bits // 8, BLUE if bits <= 8 else GREY)
        for size, fill in (values, (parameter_bytes, ORANGE), (parameter_bytes, GREEN)):
            if size:
                drawing.box(x, y, size * per_byte, 24, fill, str(size))
                x += size * per_byte
        drawing.text(x + 8, y + 12, f"{values[0] + 2 * parameter_bytes} bytes", "start", "muted")
    legend = {"float values": GREY, "codes": BLUE, "scale": ORANGE, "bias": GREEN}
    for number, (name, fill) in enumerate(legend.items()):
        drawing.box(620, 134 + 24 * number, 16, 16, fill)
        drawing.text(644, 142 + 24 * number, name, "start")


def _example_row(drawing: Drawing, left: int, top: int) -> None:
    width = 104
    drawing.text(20, top, f"The row {EXAMPLE_VALUES} in int4", "start", "bold")
    for y, label in ((35, "bytes"), (73, "meaning"), (127, "decoded")):
        drawing.text(left - 12, top + y, label, "end", "muted")
    for at, byte in enumerate(EXAMPLE_ROW):
        fill = (BLUE, ORANGE, GREEN)[at // 2]
        drawing.box(left + at * width, top + 20, width, 30, fill, f"{byte:02x}", "code")
    codes = [byte >> shift & 15 for byte in EXAMPLE_ROW[:2] for shift in (0, 4)]
    scale, bias = struct.unpack("<ee", EXAMPLE_ROW[2:])
    meanings = (
        f"codes {', '.join(map(str, codes))}\n(low four bits first)",
        f"scale {scale:.5f}\n(f16, little-endian)",
        f"bias {bias:g}\n(f16, little-endian)",
    )
    for at, meaning in enumerate(meanings):
        drawing.text(left + (2 * at + 1) * width, top + 75, meaning)
    decoded = ", ".join(f"{scale * code + bias:.3f}" for code in codes)
    text = f"scale * code + bias = [{decoded}]"
    drawing.box(left, top + 112, 6 * width, 30, GREY, text, "code")


def row_bytes() -> str:
    drawing = Drawing("The bytes of a row", 800, 462)
    _row_sizes(drawing, 115)
    _example_row(drawing, 115, 298)
    return drawing.svg()


def sharded_lookup() -> str:
    drawing = Drawing("The path of a sharded lookup on two ranks", 800, 500)
    steps = {
        80: "Each rank brings\nits own batch",
        150: "1. Pack",
        210: "2. All-to-all of ids",
        270: "3. Look up",
        330: "4. All-to-all of results",
        390: "5. Assemble",
        460: "Each rank gets\nits own output",
    }
    for y, step in steps.items():
        drawing.text(16, y, step, "start", "bold" if step[0].isdigit() else "muted")
    # The replicated tables are on the outer sides, so that the messages cross in the middle.
    for rank, (left, fill) in enumerate(((170, BLUE), (490, ORANGE))):
        width, inner = 290, 170
        shards_x, copies_x = (
            (left + width - inner, left) if rank == 0 else (left, left + inner + 10)
        )
        middle, own, side = left + width / 2, shards_x + inner / 2, copies_x + 55
        other, inward = (575, 40) if rank == 0 else (375, -40)
        drawing.text(middle, 32, f"Rank {rank}", style="bold")
        drawing.box(left, 60, width, 40, fill, "ids and offsets, for every feature")
        drawing.box(
            shards_x, 128, inner, 44, fill, "check the ids, and pack a\nmessage for each owner"
        )
        drawing.box(shards_x, 248, inner, 44, GREEN, "pool both ranks' ids in\nthis rank's shards")
        drawing.box(copies_x, 178, 110, 62, GREY, "meanwhile, pool\nthe replicated\ntables locally")
        drawing.box(
            left,
            368,
            width,
            44,
            fill,
            "put the results in place, and add up\nthe partial sums of row shards",
        )
        drawing.box(left, 440, width, 40, fill, "pooled rows [samples, sum of dims]")
        drawing.arrow((own, 100), (own, 128))
        drawing.arrow((side, 100), (side, 178))
        drawing.arrow((side, 240), (side, 368))
        drawing.arrow((middle, 412), (middle, 440))
        for top in (172, 292):
            drawing.arrow((own, top), (own, top + 76))
            drawing.arrow((own + inward, top), (other - inward, top + 76))
    return drawing.svg()


def layers(levels: Mapping[str, int]) -> str:
    """A row for each level, with the highest on top."""
    rows = {
        level: [folder for folder in levels if levels[folder] == level]
        for level in sorted(set(levels.values()), reverse=True)
    }
    gap, pitch, top, left, character = 8, 34, 62, 64, 8
    needed = (len(row) * (character * max(map(len, row)) + 24 + gap) for row in rows.values())
    width = max(560, *needed)
    bottom = top + pitch * len(rows) - gap
    drawing = Drawing("embq's layers", left + width + 44, bottom + 20)
    drawing.text(left, 24, "A folder includes only from the levels below it", "start", "bold")
    drawing.text(left / 2, top - 14, "level", style="muted")
    for number, (level, folders) in enumerate(rows.items()):
        y, share = top + pitch * number, width / len(folders)
        drawing.text(left / 2, y + 13, str(level), style="muted")
        for at, folder in enumerate(folders):
            fill = {"include": ORANGE, "host": BLUE, "cuda": GREEN}.get(folder.split("/")[0], GREY)
            drawing.box(left + at * share, y, share - gap, pitch - gap, fill, folder, "code")
    drawing.arrow((left + width + 14, top), (left + width + 14, bottom))
    return drawing.svg()
