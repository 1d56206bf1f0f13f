"""Inputs that the library can read, and outputs that match them."""

import ctypes
import sys
from threading import local
from typing import Any

import numpy as np

from embq._borrowing import CONVERTED, DTYPE_NUMBERS, FLOAT8S, Borrowed, Family, borrow, dtype_name
from embq._devices import (
    CPU,
    META,
    UNSET,
    Device,
    current_stream,
    has_chosen_stream,
    keep_until_done,
)
from embq._errors import ArgumentError, DtypeError
from embq._library import c
from embq._result import Array, numpy_over
from embq._structs import View

_HUGE_PAGE_BYTES = 2 << 20
HUGE_OUTPUT_BYTES = 2 * _HUGE_PAGE_BYTES
_MADV_HUGEPAGE = 14  # which some builds of Python's mmap module lack
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)


def _gather_on_gpu(source: Borrowed, what: str) -> Array:
    rows, columns = (*source.shape, 1)[:2]
    row_step, column_step = (*source.strides, 0)[:2]
    if source.dtype == "float64" or (rows > 1 and row_step < 1):
        raise ArgumentError(f"{what} is float64, reversed or broadcast; copy it on its GPU first")
    result = Array(source.shape, source.dtype, source.device)
    target = borrow(result, what, (source.dtype,), len(source.shape))
    size, rest = source.item_bytes, (DTYPE_NUMBERS[source.dtype], source.device)
    for column in range(columns):
        c.copy(
            View(
                source.data + column * column_step * size, rows, 1, max(row_step, 1) * size, *rest
            ),
            View(target.data + column * size, rows, 1, columns * size, *rest),
            current_stream(source.device),
        )
    return result


def is_readable(source: Borrowed) -> bool:
    return source.dtype not in CONVERTED and source.has_contiguous_rows()


def readable(source: Borrowed, what: str, was_made: bool = False) -> Borrowed:
    """`source` itself, unless it is float64, FP8, misaligned or not contiguous. Then a copy.

    `was_made` says that torch has just computed it.
    """
    if is_readable(source) and not (was_made and has_chosen_stream(source.device)):
        return source
    dtype = "float32" if source.dtype in CONVERTED else source.dtype
    if source.family is Family.TORCH:
        torch = sys.modules["torch"]
        copy = source.owner.detach().to(
            getattr(torch, dtype), memory_format=torch.contiguous_format, copy=True
        )
        if has_chosen_stream(source.device):  # torch made it in its own stream
            torch.cuda.current_stream(source.device.ordinal).synchronize()
    elif source.dtype in FLOAT8S:  # only numpy's gets here, through ml_dtypes
        copy = source.owner.astype("float32", order="C")
    elif source.device.is_cuda:
        copy = _gather_on_gpu(source, what)
    else:
        strides = tuple(stride * source.item_bytes for stride in source.strides)
        spread = numpy_over(source, source.data, source.shape, source.dtype, strides)
        with np.errstate(over="ignore"):  # the library names the row
            copy = np.array(spread, "float32" if dtype != source.dtype else None, order="C")
    gathered = borrow(copy, what, (dtype, "uint16"), len(source.shape))
    gathered.dtype, gathered.family = dtype, source.family
    return gathered


def read(
    array: Any, what: str, dtypes: tuple[str, ...], dimensions: int, near: Device = UNSET
) -> Borrowed:
    return readable(borrow(array, what, dtypes, dimensions, near), what)


def prefer_huge_pages(tensor: Any) -> None:
    """A large new tensor has fresh pages, whose faults take longer than filling it does.

    numpy asks for huge ones by itself.
    """
    if tensor.is_cpu and tensor.nbytes >= HUGE_OUTPUT_BYTES:
        before = -tensor.data_ptr() % _HUGE_PAGE_BYTES
        inside = (tensor.nbytes - before) // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES
        _madvise(tensor.data_ptr() + before, inside, _MADV_HUGEPAGE)


def empty(family: Family, shape: tuple[int, ...], dtype: str, device: Device) -> Any:
    if family is Family.TORCH:
        torch = sys.modules["torch"]
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=str(device))
        if type(tensor) is torch.Tensor:  # and not a fake one, which has no memory
            prefer_huge_pages(tensor)
        return tensor
    if family is Family.DLPACK and device != META:
        return Array(shape, dtype, device)
    try:
        return np.empty(shape, dtype)
    except TypeError:
        raise DtypeError("numpy has no bfloat16 until ml_dtypes is imported") from None


def output(
    out: Any,
    dtypes: tuple[str, ...],
    dtype: Any,
    family: Family,
    shape: tuple[int, ...],
    device: Device,
) -> tuple[Any, Borrowed]:
    """The caller's `out`, or a new array of `dtype`, which by default is the first of `dtypes`."""
    if dtype is not None:
        if dtype_name(dtype) not in dtypes:
            raise DtypeError(f"dtype is {dtype_name(dtype)}, and must be {' or '.join(dtypes)}")
        dtypes = (dtype_name(dtype),)
    if out is None:
        out = empty(family, shape, dtypes[0], device)
        return out, borrow(out, "out", dtypes, len(shape))
    target = borrow(out, "out", dtypes, len(shape), device)
    if target.shape != shape:
        raise ArgumentError(f"out has shape {list(target.shape)}, and must have {list(shape)}")
    if not target.is_writable or not target.has_contiguous_rows():
        raise ArgumentError(
            "out must be writable, aligned and in native byte order, with its rows contiguous"
        )
    if target.family is Family.TORCH and not out.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(out)
    return out, target


def keep_for_gpu(device: Device, result: Any, *used: Borrowed | None) -> None:
    """Call it after queueing work. Torch's allocator already waits for its current stream."""
    if has_chosen_stream(device) or any(one and one.family is not Family.TORCH for one in used):
        event = keep_until_done(device, used)
        if isinstance(result, Array) and not event.is_captured:
            result._written = event


class Workspaces(local):
    """Scratch memory for calls. On a GPU, each thread and stream has its own."""

    def __init__(self) -> None:
        self._kept: dict[tuple[Device, int], Array] = {}
        self._outgrown: list[Array] = []  # a captured graph may still use these

    def get(self, size: int, family: Family, device: Device) -> Borrowed:
        if family is Family.TORCH or device == CPU:
            memory = empty(family, (size,), "uint8", device)
        else:
            key = (device, current_stream(device))
            if key in self._kept and self._kept[key].shape[0] < size:
                self._outgrown.append(self._kept.pop(key))
                size = max(size, 2 * self._outgrown[-1].shape[0])
            if key not in self._kept:
                self._kept[key] = Array((size,), "uint8", device)
            memory = self._kept[key]
        return borrow(memory, "the workspace", ("uint8",), 1)
