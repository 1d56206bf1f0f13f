"""A short way for the usual batch: contiguous numpy arrays or torch tensors, and a pooled output.

At a batch of one, the general way takes several times as long as the lookup, and even here each
attribute of a tensor costs as much as several rows. Whatever is unusual, or wrong, gives None and
is left to the general way.
"""

import struct
import sys
from collections.abc import Callable, Iterable
from ctypes import addressof, c_char, c_int32, c_int64, sizeof
from typing import Any

import numpy as np

from embq import _structs
from embq._arrays import HUGE_OUTPUT_BYTES, prefer_huge_pages
from embq._borrowing import DTYPE_NUMBERS, FLOATS, INDEXES, SINGLES
from embq._devices import CPU, Device

# An embq_view is its data, its rows, and a tail that seldom changes. An embq_batch is its size, the
# four views that the usual batch has, a workspace, and then zeros.
_TAIL_START = _structs.View.columns.offset
_VIEW = f"Pq{sizeof(_structs.View) - _TAIL_START}s"
_USUAL_PART = f"N{_VIEW * 4}PN"
_BATCH_BYTES = sizeof(_structs.Batch)
_BATCH = struct.Struct(f"{_USUAL_PART}{_BATCH_BYTES - struct.calcsize(_USUAL_PART)}x")

Kinds = dict[object, tuple[bytes, int]]  # for each dtype, a view's tail and an item's bytes
View = tuple[int, int, bytes, int]  # its data, its rows, and its kind
Staged = tuple[bytes, Any, bool, Any]
_NO_VIEW = (0, 0, b"", 0)


def _kinds(family: Any, names: Iterable[str], columns: int, device: Device) -> Kinds:
    dtypes = {
        name: np.dtype(name) if family is np else getattr(family, name)
        for name in names
        if hasattr(family, name)
    }
    return {
        dtype: (
            bytes(_structs.View(0, 0, columns, 0, DTYPE_NUMBERS[name], device.struct))[
                _TAIL_START:
            ],
            dtype.itemsize,
        )
        for name, dtype in dtypes.items()
    }


class Stager:
    """For one lookup, and one family of arrays."""

    def __init__(self, family: Any, features: int, columns: int, device: Device) -> None:
        self._torch: Any = None if family is np else family
        self._features, self._columns, self._single = features, columns, family.float32
        self._gpu = device.ordinal if device.is_cuda else None
        self._indexes = _kinds(family, INDEXES, 1, device)
        self._weights = _kinds(family, SINGLES, 1, device)
        self._outputs = _kinds(family, FLOATS, columns, device)

    def _numpy_view(self, array: Any, kinds: Kinds, dimensions: int) -> View | None:
        if type(array) is not np.ndarray or array.ndim != dimensions:
            return None
        try:  # this refuses what is read-only, empty or not contiguous
            data = addressof(c_char.from_buffer(array))  # type: ignore[arg-type]
            tail, item_bytes = kinds[array.dtype]
        except (TypeError, ValueError, KeyError):
            return None
        return None if data % item_bytes else (data, len(array), tail, item_bytes)

    def _torch_view(self, tensor: Any, kinds: Kinds, dimensions: int) -> View | None:
        if type(tensor) is not self._torch.Tensor:
            return None
        try:  # sparse and nested tensors refuse some of these
            shape, data = tensor.shape, tensor.data_ptr()
            tail, item_bytes = kinds[tensor.dtype]
            if len(shape) != dimensions or not tensor.is_contiguous() or tensor.is_neg():
                return None
        except (RuntimeError, KeyError):
            return None
        gpu = self._gpu
        is_here = tensor.is_cpu if gpu is None else tensor.is_cuda and tensor.get_device() == gpu
        if not data or data % item_bytes or not is_here:
            return None
        return data, shape[0], tail, item_bytes

    def stage(
        self,
        indices: Any,
        offsets: Any,
        weights: Any,
        out: Any,
        dtype: Any,
        measure: Callable[[int, int], int] | None,
        is_gradient: bool = False,
    ) -> Staged | None:
        """The bytes of an embq_batch, its output, and whether some ids are seen to be in no bag.

        The last is the workspace, if `measure` gives a size for the samples and the ids. With
        `is_gradient`, `out` is only read.
        """
        torch, columns = self._torch, self._columns
        view = self._torch_view if torch else self._numpy_view
        ids, ends = view(indices, self._indexes, 1), view(offsets, self._indexes, 1)
        factors = _NO_VIEW if weights is None else view(weights, self._weights, 1)
        if not (ids and ends and factors):
            return None
        ids_data, id_count, ids_tail, _ = ids
        ends_data, end_count, ends_tail, end_bytes = ends
        samples = (end_count - 1) // self._features
        if out is not None:
            target = view(out, self._outputs, 2) if dtype is None else None
            if not target or out.shape[1] != columns:
                return None
            if torch and not is_gradient and not out.is_inference():
                torch.autograd.graph.increment_version(out)
        elif torch and (dtype := self._single if dtype is None else dtype) in self._outputs:
            out = indices.new_empty(samples, columns, dtype=dtype)  # faster than with a tuple
            tail, item_bytes = self._outputs[dtype]
            target = (out.data_ptr(), samples, tail, item_bytes)
            if samples * columns * item_bytes >= HUGE_OUTPUT_BYTES:
                prefer_huge_pages(out)
        elif dtype is None:
            out = np.empty((samples, columns), np.float32)
            if not (target := view(out, self._outputs, 2)):
                return None
        else:
            return None
        workspace, data, size = None, 0, measure(samples, id_count) if measure else 0
        if size and torch:
            data = (workspace := indices.new_empty(size, dtype=torch.uint8)).data_ptr()
        elif size:
            data = addressof(c_char.from_buffer(workspace := np.empty(size, np.uint8)))  # type: ignore[arg-type]
        batch = _BATCH.pack(
            _BATCH_BYTES,
            ids_data, id_count, ids_tail,
            ends_data, end_count, ends_tail,
            factors[0], factors[1], factors[2],
            target[0], target[1], target[2],
            data, size,
        )  # fmt: skip
        offset_at = (c_int64 if end_bytes == 8 else c_int32).from_address
        leaves_ids = self._gpu is None and (
            offset_at(ends_data).value > 0
            or offset_at(ends_data + end_bytes * (end_count - 1)).value < id_count
        )
        return batch, out, leaves_ids, workspace


class Stagers(dict[type, Stager | None]):
    """A lookup's, by the type of a batch's ids."""

    def __init__(self, features: int, columns: int, device: Device) -> None:
        self._arguments = features, columns, device

    def __missing__(self, kind: type) -> Stager | None:
        device, torch = self._arguments[2], sys.modules.get("torch")
        if kind is np.ndarray and device == CPU:
            return self.setdefault(kind, Stager(np, *self._arguments))
        if torch and kind is torch.Tensor and (device == CPU or device.is_cuda):
            return self.setdefault(kind, Stager(torch, *self._arguments))
        return None
