"""The few calls of embq's C API that the benchmarks make, over contiguous CPU tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import (
    CDLL,
    Structure,
    byref,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_void_p,
    sizeof,
)
from pathlib import Path

import torch

CPU = 1
DTYPES = {torch.float32: 1, torch.uint8: 4, torch.int32: 5, torch.int64: 6}


class View(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("rows", c_int64),
        ("columns", c_int64),
        ("row_stride_bytes", c_int64),
        ("dtype", c_int),
        ("device_kind", c_int),
        ("device_index", c_int32),
    )


# The structs below stop at the last field that is used; the library zeroes the rest.


class Options(Structure):
    _fields_ = (("struct_size", c_size_t), ("format", c_int), ("method", c_int))


class PrepackSource(Structure):
    _fields_ = (("struct_size", c_size_t), ("layout", c_int), ("dim", c_int64), ("data", View))


class Feature(Structure):
    _fields_ = (("struct_size", c_size_t), ("table", c_void_p))


class Batch(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("indices", View),
        ("offsets", View),
        ("weights", View),
        ("output", View),
    )


def view_of(tensor: torch.Tensor) -> View:
    columns = tensor.shape[1] if tensor.dim() == 2 else 1
    return View(tensor.data_ptr(), len(tensor), columns, 0, DTYPES[tensor.dtype], CPU, 0)


class Library:
    def __init__(self, path: Path) -> None:
        self.c = CDLL(str(path.resolve()))
        self.c.embq_last_error.restype = c_char_p

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.c.embq_last_error().decode())

    def options(self, format_name: str) -> Options:
        number = c_int()
        self.check(self.c.embq_format_parse(format_name.encode(), byref(number)))
        return Options(sizeof(Options), number)

    def set_num_threads(self, threads: int) -> None:
        self.check(self.c.embq_set_num_threads(threads))

    def quantize(self, values: torch.Tensor, format_name: str, rows: torch.Tensor) -> None:
        options = self.options(format_name)
        self.check(
            self.c.embq_quantize(byref(view_of(values)), byref(view_of(rows)), byref(options), None)
        )

    @contextmanager
    def lookup(self, rows: torch.Tensor, format_name: str, dim: int) -> Iterator[c_void_p]:
        """A summing lookup over a copy of `rows`."""
        table, lookup = c_void_p(), c_void_p()
        source = PrepackSource(sizeof(PrepackSource), 0, dim, view_of(rows))
        options = self.options(format_name)
        try:
            self.check(self.c.embq_table_prepack(byref(table), byref(source), byref(options), None))
            feature = Feature(sizeof(Feature), table)
            self.check(self.c.embq_lookup_create(byref(lookup), byref(feature), c_int64(1), None))
            yield lookup
        finally:
            self.c.embq_lookup_free(lookup)
            self.c.embq_table_free(table)

    def bind(
        self, lookup: c_void_p, ids: torch.Tensor, offsets: torch.Tensor, output: torch.Tensor
    ) -> Callable[[], None]:
        """A call that looks up these tensors, which the caller keeps alive."""
        batch = Batch(sizeof(Batch), view_of(ids), view_of(offsets), View(), view_of(output))
        return lambda: self.check(self.c.embq_lookup_run(lookup, byref(batch), None))
