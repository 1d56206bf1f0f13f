"""The names of formats, methods and layouts."""

from ctypes import c_int
from itertools import count, takewhile
from typing import NamedTuple

from embq import _structs
from embq._errors import ArgumentError
from embq._library import c, c_text, choice, whole

MAX_DIM = 65536
PACKED, TBE, CODES, BITSTREAM = range(4)
METHODS = ("minmax", "mse")
_FAMILIES = ("affine", "float", "trellis")


class Format(NamedTuple):
    """What a format is. Its `family` is "affine" (codes, scale and bias), "float" or "trellis"."""

    name: str
    family: str
    bits: int
    has_methods: bool
    uses_ranges: bool
    splits_by_column: bool
    takes_observer: bool


def formats() -> dict[str, Format]:
    """Every format that this embq has, by name."""
    listed = {}
    for number in takewhile(c.format_name, count()):
        traits = _structs.FormatTraits()
        c.format_get_traits(number, traits)
        name, family = traits.name.decode(), _FAMILIES[traits.family]
        answers = (getattr(traits, field) for field in Format._fields[2:])
        listed[name] = Format(name, family, *answers)
    return listed


def format_number(format: str) -> int:
    if not isinstance(format, str):
        raise ArgumentError(f"the format is {format!r}, and must be a name such as 'int4'")
    number = c_int()
    c.format_parse(c_text(format, "the format"), number)
    return number.value


def format_name(number: int) -> str:
    name: bytes | None = c.format_name(whole(number, "the format's number", 32))
    if name is None:
        raise ArgumentError(f"no format has the number {number}; a later embq may have written it")
    return name.decode()


def method_number(method: str) -> int:
    return choice(method, {name: number for number, name in enumerate(METHODS)}, "method")


def layout_number(layout: str) -> int:
    return choice(layout, {"packed": PACKED, "tbe": TBE}, "layout")


def row_bytes(format: str, dim: int) -> int:
    """The size of one portable row."""
    size = int(c.row_bytes(format_number(format), whole(dim, "dim")))
    if not size:
        raise ArgumentError(f"dim is {dim}, outside 1 to {MAX_DIM}")
    return size


def dim_of(format: str, size: int, dim: int | None) -> int:
    """`dim`, or else the only one whose portable rows have that size."""
    if dim is not None:
        row_bytes(format, dim)
        return whole(dim, "dim")
    first, step = row_bytes(format, 1), row_bytes(format, 2) - row_bytes(format, 1)
    if step == 0:
        raise ArgumentError(f"dim is needed, since {format} rows of several dims have one size")
    if size < first or (size - first) % step:
        raise ArgumentError(f"no dim gives {format} rows of {size} bytes")
    return (size - first) // step + 1
