"""Sources for the converter: a path, arrays by name, or tensors that a function reads."""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import c_char_p, c_int64
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from embq import _structs
from embq._arrays import read as read_array
from embq._borrowing import BYTES, DTYPE_NUMBERS, borrow, dtype_name
from embq._checkpoint import Path
from embq._devices import CPU, META, current_stream
from embq._errors import ArgumentError, DtypeError
from embq._formats import format_name, format_number, row_bytes
from embq._library import Handle, c, c_text, made_by, whole
from embq._streaming.watching import Watch

# float64 is rounded to float32 as it is read.
_FLOATS = {"float64": "F32", "float32": "F32", "float16": "F16", "bfloat16": "BF16"}
_FAILED = ctypes.create_string_buffer(b"the reader raised an exception")


class SourceTensor(NamedTuple):
    """One tensor of a `Source`. A matrix of floats can become a table, and others are left out.

    With a `format` it is a table already: its shape is (rows, dim), and reading it gives portable
    rows as uint8, which are kept. One that `is_meta` is never read, and becomes a meta table.
    """

    name: str
    shape: Sequence[int]
    dtype: Any = "float32"
    aliases: Sequence[str] = ()
    format: str | None = None
    is_meta: bool = False


class Source:
    """Tensors whose rows a function gives, for `convert` and `evaluate`.

    `read(name, first_row, rows)` returns an array of those rows. It is asked for tens of MiB at
    most, in rising order within each pass over a tensor, and from another thread than the caller's.
    `origin` is what messages call the source.
    """

    def __init__(
        self,
        tensors: Iterable[SourceTensor],
        read: Callable[[str, int, int], Any],
        origin: Path = "the source",
    ) -> None:
        self.tensors, self.read, self.origin = list(tensors), read, origin


SourceLike = Path | Mapping[str, Any] | Source


def texts(items: Sequence[str], what: str) -> Any:
    """A C array of them."""
    return (c_char_p * len(items))(*(c_text(item, what) for item in items))


def _outline(name: str, array: Any) -> tuple[SourceTensor, object]:
    """The tensor, and a key that is equal for arrays over the same memory while both are alive."""
    if not hasattr(array, "shape") or not hasattr(array, "dtype"):
        raise DtypeError(f"{name!r} is a {type(array).__name__}, not a numpy or torch array")
    shape = tuple(array.shape)
    dtype = array.dtype.name if isinstance(array, np.ndarray) else dtype_name(array.dtype)
    if len(shape) != 2 or dtype not in _FLOATS:
        return SourceTensor(name, shape, dtype), name
    first_row = array[:1]  # since borrowing may copy
    lent = borrow(first_row, repr(name), (dtype,), 2)
    if lent.device.is_cuda:  # it will be read in another thread's stream
        c.stream_wait(current_stream(lent.device), lent.device.struct)
    has_address = lent.data and lent.owner is first_row
    key = (lent.data, shape, lent.strides, dtype, lent.device) if has_address else id(array)
    return SourceTensor(name, shape, dtype, is_meta=lent.device == META), key


def _with_module_tables(tensors: list[SourceTensor]) -> tuple[list[SourceTensor], dict[str, str]]:
    """Makes a table of each pair that embq.torch's modules put into a state_dict. Also its keys."""
    by_name, keys = {one.name: one for one in tensors}, {}
    for rows in tensors:
        stem = rows.name.removesuffix("packed_weight")
        marker = by_name.get(stem + "packed_format") if stem != rows.name else None
        if marker and len(marker.shape) == len(rows.shape) == 2:
            del by_name[rows.name], by_name[marker.name]
            keys[name := stem + "weight"] = rows.name
            shape, format = (rows.shape[0], marker.shape[1]), format_name(marker.shape[0] - 1)
            by_name[name] = SourceTensor(name, shape, format=format)
    return list(by_name.values()), keys


def _source_of_arrays(arrays: Mapping[str, Any]) -> Source:
    """A mapping such as an .npz file makes an array at each access, and so reuses addresses."""
    tensors: list[SourceTensor] = []
    seen: dict[object, tuple[weakref.ref[Any], list[str]]] = {}
    for name, array in arrays.items():
        tensor, key = _outline(name, array)
        if key in seen and seen[key][0]() is not None:
            seen[key][1].append(name)
            continue
        aliases: list[str] = []
        tensors.append(tensor._replace(aliases=aliases))
        if key != name:
            seen[key] = (weakref.ref(array), aliases)
    tensors, keys = _with_module_tables(tensors)

    @lru_cache(1)
    def latest(name: str) -> Any:
        return arrays[keys.get(name, name)]

    return Source(
        tensors, lambda name, first, rows: latest(name)[first : first + rows], "the arrays"
    )


def _described(tensor: SourceTensor) -> _structs.SourceTensor:
    dtype = dtype_name(tensor.dtype)
    aliases = [tensor.aliases] if isinstance(tensor.aliases, str) else tensor.aliases
    shape = [whole(extent, f"the shape of {tensor.name!r}") for extent in tensor.shape]
    return _structs.SourceTensor(
        c_text(tensor.name, "a tensor's name"),
        texts(aliases, "a tensor's alias"),
        len(aliases),
        c_text(_FLOATS.get(dtype, dtype.lower()), "a tensor's dtype"),
        (c_int64 * len(shape))(*shape),
        len(shape),
        tensor.is_meta,
        tensor.format is not None,
        format_number(tensor.format or "int8"),
    )


def _copy_rows(source: Source, index: int, first_row: int, rows: int, data: int) -> None:
    tensor = source.tensors[index]
    if tensor.format:
        dtypes, columns = BYTES, row_bytes(tensor.format, tensor.shape[1])
    else:
        dtypes, columns = (dtype_name(tensor.dtype),), tensor.shape[1]
    what = f"what was read of {tensor.name!r}"
    piece = read_array(source.read(tensor.name, first_row, rows), what, dtypes, 2)
    if piece.shape != (rows, columns):
        raise ArgumentError(
            f"{what} has shape {list(piece.shape)}, and must have {[rows, columns]}"
        )
    target = _structs.View(data, rows, columns, 0, DTYPE_NUMBERS[piece.dtype], CPU.struct)
    c.copy(_structs.View(*piece.fields()), target, current_stream(piece.device))


def open_source(source: SourceLike, watch: Watch) -> Handle:
    if isinstance(source, str | os.PathLike):
        return Handle(made_by(c.source_open, c_text(source, "the source")), c.source_free)
    if isinstance(source, Mapping):
        source = _source_of_arrays(source)
    if not isinstance(source, Source):
        kind = type(source).__name__
        hint = ", such as {'name': array}" if isinstance(source, np.ndarray) else ""
        raise DtypeError(
            f"the source is a {kind}, and must be a path, a Source or arrays by name{hint}"
        )
    described = [_described(tensor) for tensor in source.tensors]
    read = watch.guarded(partial(_copy_rows, source), ctypes.addressof(_FAILED))
    reader = _structs.SourceReader(None, c_text(source.origin, "the origin"), _structs.READ(read))
    listed = (_structs.SourceTensor * len(described))(*described)
    return Handle(made_by(c.source_create, listed, len(listed), reader), c.source_free, reader)
