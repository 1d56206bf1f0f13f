"""Numpy arrays, torch tensors and DLPack producers, as the views that the library takes."""

import sys
import warnings
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from embq import _dlpack
from embq._devices import CPU, CUDA_KIND, META, UNSET, Device, current_stream
from embq._errors import ArgumentError, DtypeError
from embq._structs import View

DTYPE_NUMBERS = {"float32": 1, "float16": 2, "bfloat16": 3, "uint8": 4, "int32": 5, "int64": 6}
FLOATS = ("float32", "float16", "bfloat16")
FLOAT8S = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
CONVERTED = ("float64", *FLOAT8S)  # these are copied to float32 on their way to the library
INDEXES = ("int32", "int64")
BYTES = ("uint8",)
SINGLES = ("float32",)


class Family(Enum):
    NUMPY = 1
    TORCH = 2
    DLPACK = 3


@dataclass(slots=True)
class Borrowed:
    """An array's memory, which stays valid while this lives."""

    owner: Any
    family: Family
    data: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: str
    item_bytes: int
    device: Device
    is_writable: bool = True

    def has_contiguous_rows(self) -> bool:
        """Whether the library can take it as it is."""
        shape, strides = self.shape, self.strides
        if 0 in shape or self.device == META:
            return True
        return (
            self.data % self.item_bytes == 0
            and (shape[-1] == 1 or strides[-1] == 1)
            and (len(shape) == 1 or shape[0] == 1 or strides[0] >= shape[1])
        )

    def fields(self) -> tuple[Any, ...]:
        """Those of an embq_view, which ctypes takes in the place of a nested struct."""
        shape = self.shape
        number = DTYPE_NUMBERS[self.dtype]
        if len(shape) == 1:
            return (self.data, shape[0], 1, 0, number, self.device)
        is_strided = shape[0] > 1 and shape[1] > 0 and self.device != META
        stride = self.strides[0] * self.item_bytes if is_strided else 0
        return (self.data, *shape, stride, number, self.device)

    def view(self) -> View:
        return View(*self.fields())

    def some_rows(self, first: int, count: int) -> "Borrowed":
        rows = min(count, self.shape[0] - first)
        return replace(
            self,
            owner=self.owner[first : first + rows]
            if self.family is not Family.DLPACK
            else self.owner,
            data=self.data + first * self.strides[0] * self.item_bytes,
            shape=(rows, *self.shape[1:]),
        )


_dtype_names: dict[object, str] = {}


def dtype_name(dtype: Any) -> str:
    """Such as "float32", for a name or for numpy's or torch's dtype."""
    if (name := _dtype_names.get(dtype)) is None:
        text = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype)
        name = _dtype_names[dtype] = text.removeprefix("torch.")
    return name


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[1], 1) if len(shape) == 2 else (1,)


def _from_numpy(array: Any) -> Borrowed:
    size = array.itemsize or 1
    if not array.dtype.isnative or any(stride % size for stride in array.strides):
        copy = np.array(array, array.dtype.newbyteorder("="), order="C")
        return replace(_from_numpy(copy), is_writable=False)
    strides = tuple([stride // size for stride in array.strides])
    data, name = array.ctypes.data, dtype_name(array.dtype)
    return Borrowed(
        array, Family.NUMPY, data, array.shape, strides, name, size, CPU, array.flags.writeable
    )


def torch_device(tensor: Any, what: str) -> Device:
    device = tensor.device
    kind = device.type
    if kind == "cuda":
        return Device(CUDA_KIND, device.index)
    if kind in ("cpu", "meta"):
        return CPU if kind == "cpu" else META
    raise ArgumentError(f"{what} is on {device}, not the CPU or a CUDA GPU")


def _from_torch(tensor: Any, what: str, torch: Any) -> Borrowed:
    device = CPU if tensor.is_cpu else torch_device(tensor, what)
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise DtypeError(f"{what} is a sparse or nested tensor, and must be a dense one")
    if tensor.is_neg():
        return replace(_from_torch(tensor.resolve_neg(), what, torch), is_writable=False)
    data, name = tensor.data_ptr(), dtype_name(tensor.dtype)
    if not data and tensor.numel() and device != META:
        raise DtypeError(f"{what} is a {type(tensor).__name__}, which has no memory of its own")
    return Borrowed(
        tensor, Family.TORCH, data, tensor.shape, tensor.stride(), name, tensor.itemsize, device
    )


def _from_dlpack(producer: Any, what: str, near: Device) -> Borrowed:
    device = _dlpack.device_of(producer, what, near)
    capsule = _dlpack.capsule_of(producer, current_stream(device) if device.is_cuda else None)
    tensor, is_writable = _dlpack.open_capsule(capsule)
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else contiguous_strides(shape)
    data, size = (tensor.data or 0) + tensor.byte_offset, max(tensor.bits // 8, 1)
    owner = (capsule, producer)
    return Borrowed(
        owner, Family.DLPACK, data, shape, strides, tensor.dtype, size, device, is_writable
    )


def borrow(
    array: Any, what: str, dtypes: tuple[str, ...], dimensions: int, near: Device = UNSET
) -> Borrowed:
    """Any strides pass here; see _arrays.readable. `near` is the call's device, if it has one."""
    torch = sys.modules.get("torch")
    if isinstance(array, np.ndarray):
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            warnings.warn(f"{what} has a mask, which embq ignores", stacklevel=2)
        borrowed = _from_numpy(array)
    elif torch is not None and isinstance(array, torch.Tensor):
        borrowed = _from_torch(array, what, torch)
    elif hasattr(array, "__dlpack__"):
        borrowed = _from_dlpack(array, what, near)
    else:
        raise DtypeError(
            f"{what} is a {type(array).__name__}, and must be a numpy array, a torch tensor "
            "or a DLPack producer"
        )
    if borrowed.dtype not in dtypes:
        raise DtypeError(f"{what} has dtype {borrowed.dtype}, and must be {' or '.join(dtypes)}")
    if len(borrowed.shape) != dimensions:
        raise ArgumentError(f"{what} has shape {list(borrowed.shape)}, and must be {dimensions}-D")
    return borrowed
