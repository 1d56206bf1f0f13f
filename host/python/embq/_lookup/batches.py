"""Ids, offsets and weights as people have them: lists, and arrays of any integer or float type."""

import operator
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_int32, c_int64
from dataclasses import replace
from typing import Any

import numpy as np

from embq._arrays import read, readable
from embq._borrowing import (
    BYTES,
    DTYPE_NUMBERS,
    FLOAT8S,
    FLOATS,
    INDEXES,
    SINGLES,
    Borrowed,
    Family,
    borrow,
)
from embq._devices import CPU, META, Device, current_stream
from embq._errors import ArgumentError, BatchError, DtypeError
from embq._library import c
from embq._result import Array, numpy_over

_INTEGERS = (*INDEXES, "int8", "int16", "uint8", "uint16", "uint32", "uint64")
_ANY_FLOAT = (*FLOATS, "float64", "float128", *FLOAT8S, "float8_e8m0fnu")
_LARGEST = 2**63 - 1


def _is_list(given: Any) -> bool:
    return isinstance(given, Sequence) and not isinstance(given, str | bytes)


def _from_list(given: Sequence[Any], what: str, kinds: str, wanted: str) -> Any:
    try:
        values = np.asarray(given)
    except ValueError:
        raise ArgumentError(f"{what} is a list of lists that differ in length") from None
    if not values.size:
        return values.astype(np.int64)
    if values.dtype.kind == "f" and "f" not in kinds:  # numpy's mixture of signed and unsigned
        with suppress(TypeError, OverflowError):
            whole = [operator.index(one) for one in given]
            values = np.asarray(whole, np.uint64 if max(whole) > _LARGEST else np.int64)
    if values.dtype.kind not in kinds:
        raise DtypeError(f"{what} is a list that holds something other than {wanted}")
    return values


def on_host(source: Borrowed, what: str) -> Any:
    """A numpy array of a batch that is not torch's."""
    if source.family is Family.NUMPY:
        return source.owner
    strides = tuple(stride * source.item_bytes for stride in source.strides)
    if source.device == CPU or 0 in source.shape:
        values = numpy_over(source, source.data, source.shape, source.dtype, strides)
    elif min(strides) < 0:
        raise ArgumentError(f"{what} is reversed; copy it on its GPU first")
    else:
        last = sum((size - 1) * step for size, step in zip(source.shape, strides, strict=True))
        span = np.empty(last + source.item_bytes, np.uint8)
        here = borrow(span, what, BYTES, 1)
        there = replace(here, data=source.data, device=source.device)
        c.copy(there.view(), here.view(), current_stream(source.device))
        values = numpy_over(span, span.ctypes.data, source.shape, source.dtype, strides)
    is_bits = source.dtype == "bfloat16"
    return (values.astype(np.uint32) << 16).view(np.float32) if is_bits else values


def _placed(values: Any, device: Device, family: Family, what: str) -> Borrowed:
    placed = read(values, what, (values.dtype.name,), values.ndim)
    if device.is_cuda:
        there = borrow(
            Array(values.shape, placed.dtype, device), what, (placed.dtype,), values.ndim
        )
        c.copy(placed.view(), there.view(), current_stream(device))
        return there
    placed.family = family
    return placed


def _refuse_unsigned(values: Any, what: str) -> None:
    """Those that no int64 holds were wrapped to negative ones, such as a padding id."""
    flat = values.reshape(-1)
    if len(flat) and flat.min() < 0:
        at = int(np.argmax(np.asarray(flat < 0)))
        raise BatchError(
            f"{int(flat[at]) + 2**64} at {what}[{at}] is too large for any table or batch"
        )


def read_indexes(
    given: Any,
    what: str,
    dimensions: int,
    near: Device,
    tolerates: bool = False,
    by_bits: bool = False,
) -> Borrowed:
    """int32 and int64 are not copied. With `tolerates`, one past int64 becomes a plain bad id.

    With `by_bits`, it is a key like any other.
    """
    is_list = _is_list(given)
    if is_list:
        given = _from_list(given, what, "iu", "integers of 64 bits")
    source = borrow(given, what, _INTEGERS, dimensions, near)
    device = near if is_list else source.device
    if source.dtype in INDEXES and not is_list:
        return readable(source, what)
    if by_bits and source.dtype == "uint64" and not is_list and source.has_contiguous_rows():
        return replace(source, dtype="int64")
    is_torch, may_wrap = source.family is Family.TORCH, source.dtype == "uint64" and not by_bits
    wide = source.owner.long() if is_torch else on_host(source, what).astype(np.int64)
    if may_wrap and not tolerates and (not is_torch or device == CPU):  # a GPU would have to wait
        _refuse_unsigned(wide, what)
    if may_wrap and device != META:
        wide = (sys.modules["torch"] if is_torch else np).where(wide < 0, _LARGEST, wide)
    if is_torch:
        return readable(borrow(wide, what, INDEXES, dimensions), what, was_made=True)
    return _placed(wide, device, source.family, what)


def read_keys(given: Any, what: str, near: Device) -> Borrowed:
    return read_indexes(given, what, 1, near, by_bits=True)


def read_weights(given: Any, near: Device) -> Borrowed:
    """float32 is not copied."""
    if is_list := _is_list(given):
        given = _from_list(given, "weights", "iuf", "numbers").astype(np.float64)
    source = borrow(given, "weights", _ANY_FLOAT, 1, near)
    if source.family is Family.TORCH and source.dtype not in SINGLES:
        singles = borrow(source.owner.detach().float(), "weights", SINGLES, 1)
        return readable(singles, "weights", was_made=True)
    if source.dtype in SINGLES:
        return readable(source, "weights")
    singles = on_host(source, "weights").astype(np.float32)
    return _placed(singles, near if is_list else source.device, source.family, "weights")


def warn_of_unused_ids(offsets: Sequence[Any], ids: int) -> None:
    """It is allowed, but it is also what PyTorch's usual offsets, or lengths, look like.

    `offsets` are the fields of a view on the CPU.
    """
    data, count, dtype = offsets[0], offsets[1], offsets[4]
    if not count:
        return
    kind, size = (c_int64, 8) if dtype == DTYPE_NUMBERS["int64"] else (c_int32, 4)
    first, last = kind.from_address(data).value, kind.from_address(data + size * (count - 1)).value
    if first > 0 or last < ids:
        warnings.warn(
            f"offsets run from {first} to {last}, so some of the {ids} ids are in no bag; the last "
            "offset must be the end of the last bag",
            stacklevel=_depth_of_caller(),
        )


def _depth_of_caller() -> int:
    depth = 1
    while sys._getframe(depth).f_globals.get("__name__", "").startswith("embq."):
        depth += 1
    return depth
