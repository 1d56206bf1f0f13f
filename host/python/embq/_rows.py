"""Converting between float values and portable rows."""

from typing import Any

from embq._arrays import is_readable, keep_for_gpu, output, read, readable
from embq._borrowing import BYTES, CONVERTED, FLOATS, Borrowed, borrow
from embq._devices import UNSET, Device, current_stream
from embq._formats import dim_of, format_number, method_number, row_bytes
from embq._library import c
from embq._structs import QuantizeOptions

_PIECE_ELEMENTS = 1 << 22


def borrow_weight(weight: Any, near: Device = UNSET) -> Borrowed:
    return borrow(weight, "weight", (*FLOATS, *CONVERTED), 2, near)


def pack_borrowed(values: Borrowed, format: str, options: QuantizeOptions, out: Any) -> Any:
    rows, dim = values.shape
    shape = (rows, row_bytes(format, dim))
    out, target = output(out, BYTES, None, values.family, shape, values.device)
    first_row = options.first_row
    step = max(rows, 1) if is_readable(values) else _PIECE_ELEMENTS // dim
    for first in range(0, rows, step):
        piece = readable(values.some_rows(first, step), "weight")
        options.first_row = first_row + first
        rows_view = target.some_rows(first, step).view()
        c.quantize(piece.view(), rows_view, options, current_stream(values.device))
    return out


def pack(weight: Any, format: str = "int8", method: str = "minmax", out: Any = None) -> Any:
    """Quantizes a float matrix into portable rows, uint8 [rows, row_bytes], where it lies."""
    options = QuantizeOptions(format_number(format), method_number(method))
    return pack_borrowed(borrow_weight(weight), format, options, out)


def unpack(
    rows: Any, format: str = "int8", dim: int | None = None, out: Any = None, *, dtype: Any = None
) -> Any:
    """Decodes portable rows, to float32 by default. Formats of under 8 bits need `dim`."""
    source = read(rows, "rows", BYTES, 2)
    shape = (source.shape[0], dim_of(format, source.shape[1], dim))
    out, target = output(out, FLOATS, dtype, source.family, shape, source.device)
    c.dequantize(source.view(), format_number(format), target.view(), current_stream(source.device))
    if source.device.is_cuda:
        keep_for_gpu(source.device, out, source, target)
    return out
