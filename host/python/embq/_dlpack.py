"""DLPack's structs, and its capsules."""

import ctypes
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from typing import Any

from embq._devices import CPU, CUDA_KIND, Device, current_gpu
from embq._errors import ArgumentError

HOST, CUDA, PINNED, MANAGED = 1, 2, 3, 13
DEFAULT_STREAM, NO_STREAM = 1, -1  # the protocol forbids 0
TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_READ_ONLY_OR_COPIED = 3


class Tensor(Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )

    @property
    def dtype(self) -> str:
        kind = next((name for name, code in TYPE_CODES.items() if code == self.code), "type")
        return f"{kind}{self.bits}" + (f"x{self.lanes}" if self.lanes != 1 else "")


class _Versioned(Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


# Prototypes of our own, since other packages set the types of ctypes.pythonapi's attributes.
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def device_of(producer: Any, what: str, near: Device) -> Device:
    """Any GPU can use managed memory, whose number DLPack sets to 0. So that is taken to be on
    `near`, the call's device, or else on the current GPU. CuPy gives a true number all the same.
    """
    kind, ordinal = producer.__dlpack_device__()
    if kind in (HOST, PINNED):
        return CPU
    if kind == MANAGED and near.is_cuda:
        return near
    if kind == MANAGED and ordinal == 0:
        return current_gpu()
    if kind in (CUDA, MANAGED):
        return Device(CUDA_KIND, ordinal)
    raise ArgumentError(f"{what} is on DLPack device type {int(kind)}, not the CPU or a CUDA GPU")


def capsule_of(producer: Any, stream: int | None) -> object:
    """It is never marked as used, so it owns the tensor, and its producer frees that with it."""
    ordering = {} if stream is None else {"stream": stream or DEFAULT_STREAM}
    try:
        return producer.__dlpack__(**ordering, max_version=(1, 0))
    except TypeError:
        return producer.__dlpack__(**ordering)


def open_capsule(capsule: object) -> tuple[Tensor, bool]:
    """The tensor inside, and whether writing to it changes the producer's array."""
    if not _is_named(capsule, b"dltensor_versioned"):
        return Tensor.from_address(_pointer_of(capsule, b"dltensor")), True
    managed = _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise ArgumentError(f"DLPack version {managed.major} was given, and embq reads version 1")
    return managed.tensor, not managed.flags & _READ_ONLY_OR_COPIED
