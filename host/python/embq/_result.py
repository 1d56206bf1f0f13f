"""The result of a call whose inputs are neither numpy's nor torch's."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from embq import _dlpack
from embq._devices import CPU, Device, Event, current_stream
from embq._library import c, owning, whole
from embq._structs import View

ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "uint8": 1, "int32": 4, "int64": 8}


def numpy_over(
    owner: object, data: int, shape: tuple[int, ...], dtype: str, strides: Any = None
) -> Any:
    """An array over memory that `owner` keeps alive. Numpy has no bfloat16, so that is uint16."""
    typestr = np.dtype("uint16" if dtype == "bfloat16" else dtype).str
    if not data:
        return np.empty(shape, typestr)
    interface = {"version": 3, "data": (data, False), "shape": tuple(shape), "typestr": typestr}
    interface["strides"] = strides
    return np.asarray(SimpleNamespace(owner=owner, __array_interface__=interface))


class Array:
    """Contiguous memory on a device, for another library's `from_dlpack`."""

    def __init__(self, shape: tuple[int, ...], dtype: str, device: Device) -> None:
        self.shape = tuple(shape)
        self.dtype = dtype
        self._device = device
        self._written: Event | None = None
        struct = device.struct
        size = whole(math.prod(shape) * ITEM_BYTES[dtype], "the array's size")
        self._memory = owning(c.memory_free, on=struct)
        self._memory.made_by(c.memory_alloc, struct, max(size, 1))

    @property
    def device(self) -> str:
        return str(self._device)

    def __repr__(self) -> str:
        return f"embq.Array({self.dtype} {list(self.shape)} on {self.device})"

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_dlpack.CUDA if self._device.is_cuda else _dlpack.HOST, self._device.ordinal)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"an embq.Array is lent only as it is, on {self.device}")
        if self._written and stream != _dlpack.NO_STREAM:
            self._written.precede(0 if stream in (None, _dlpack.DEFAULT_STREAM) else stream or 0)
        # A capsule needs a destructor in C. Numpy has one, and never reads the memory.
        carrier = numpy_over(self._memory, self._memory.address or 0, self.shape, self.dtype)
        versioned = max_version and np.lib.NumpyVersion(np.__version__) >= "2.1.0"
        capsule = carrier.__dlpack__(max_version=max_version) if versioned else carrier.__dlpack__()
        tensor, _ = _dlpack.open_capsule(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        if self.dtype == "bfloat16":
            tensor.code = _dlpack.TYPE_CODES["bfloat"]
        return capsule

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self._device != CPU or self.dtype == "bfloat16":
            raise TypeError(f"numpy cannot share {self!r}; its numpy() makes a copy")
        shared = numpy_over(self._memory, self._memory.address or 0, self.shape, self.dtype)
        return shared.astype(dtype or shared.dtype, copy=bool(copy))

    def numpy(self) -> Any:
        """A copy on the CPU. bfloat16 comes as its bits, in uint16."""
        result = numpy_over(None, 0, self.shape, self.dtype)
        stream = current_stream(self._device)
        if self._written:
            self._written.precede(stream)
        as_bytes = (result.nbytes, 1, 0, 4)
        source = View(self._memory.address, *as_bytes, self._device)
        c.copy(source, View(result.ctypes.data, *as_bytes, CPU), stream)
        return result
