"""Devices, threads, and the stream that work on a GPU goes to."""

import os
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import c_bool, c_int32
from functools import cache
from threading import Lock
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union

from embq import _structs
from embq._library import c, c_text, owning, whole

if TYPE_CHECKING:
    import torch

DeviceLike: TypeAlias = Union[str, "torch.device"]
CPU_KIND, CUDA_KIND, META_KIND = 1, 2, 3


class Device(NamedTuple):
    kind: int
    ordinal: int = 0

    def __str__(self) -> str:
        return ("several devices", "cpu", f"cuda:{self.ordinal}", "meta")[self.kind]

    @property
    def is_cuda(self) -> bool:
        return self.kind == CUDA_KIND

    @property
    def struct(self) -> _structs.Device:
        return _structs.Device(*self)


UNSET, CPU, META = Device(0), Device(CPU_KIND), Device(META_KIND)


def _torch_has_started_cuda() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.cuda.is_initialized())


def parse_device(device: DeviceLike | None, default: Device = UNSET) -> Device:
    if device is None:
        return default
    name = str(device).lower()
    if name == "cuda" and _torch_has_started_cuda():
        return Device(CUDA_KIND, sys.modules["torch"].cuda.current_device())
    parsed = _structs.Device()
    c.device_parse(c_text("cpu" if name == "cpu:0" else name, "the device"), parsed)
    return Device(parsed.kind, parsed.index)


def cuda_device_count() -> int:
    """The number of GPUs, which is 0 with no driver and in a build without CUDA."""
    count = c_int32()
    c.cuda_device_count(count)
    return count.value


def set_num_threads(threads: int) -> None:
    """Sets how many threads one CPU call or load may use. 0 means every CPU, the default."""
    c.set_num_threads(whole(threads, "threads", 32))


def get_num_threads() -> int:
    """How many threads one call on the CPU may use."""
    return int(c.get_num_threads())


@cache
def layout_id(device: Device) -> int:
    return int(c.table_layout_id(device.struct))


_chosen_streams: ContextVar[Mapping[Device, int]] = ContextVar(
    "streams", default=MappingProxyType({})
)


@contextmanager
def use_stream(stream: int, device: DeviceLike) -> Iterator[None]:
    """Sends this thread's work on `device` to a cudaStream_t, given as an integer.

    Otherwise it goes to torch's current stream, or the default stream if torch has not used CUDA.
    """
    chosen = {**_chosen_streams.get(), parse_device(device): whole(stream, "the stream")}
    token = _chosen_streams.set(chosen)
    try:
        yield
    finally:
        _chosen_streams.reset(token)


def has_chosen_stream(device: Device) -> bool:
    return device in _chosen_streams.get()


def current_gpu() -> Device:
    """The last that `use_stream` added, or else torch's current one, or else the first."""
    if chosen := [device for device in _chosen_streams.get() if device.is_cuda]:
        return chosen[-1]
    if _torch_has_started_cuda():
        return Device(CUDA_KIND, sys.modules["torch"].cuda.current_device())
    return Device(CUDA_KIND)


def current_stream(device: Device) -> int:
    if not device.is_cuda:
        return 0
    if has_chosen_stream(device):
        return _chosen_streams.get()[device]
    if _torch_has_started_cuda():
        return int(sys.modules["torch"].cuda.current_stream(device.ordinal).cuda_stream)
    return 0


def wait_for_stream(device: Device) -> None:
    if device.is_cuda:
        c.stream_wait(current_stream(device), device.struct)


class Event:
    """The end of the work that is now in a device's current stream."""

    def __init__(self, device: Device) -> None:
        struct = self._device = device.struct
        self._handle = owning(c.event_free, on=struct)
        self._handle.made_by(c.event_record, struct, current_stream(device))
        self.is_captured = self._handle.address is None

    def is_done(self) -> bool:
        done = c_bool()
        c.event_query(self._handle, self._device, done)
        return done.value

    def precede(self, stream: int) -> None:
        c.event_follow(self._handle, self._device, stream)


_in_use: dict[tuple[Device, int], deque[tuple[Event, object]]] = {}
_in_use_lock = Lock()


def _unlock_in_child() -> None:
    global _in_use, _in_use_lock
    _in_use, _in_use_lock = {}, Lock()


os.register_at_fork(after_in_child=_unlock_in_child)


def release_finished_arrays() -> None:
    ended = []  # dropped outside the lock, since that runs other libraries' code
    with _in_use_lock:
        for key, queue in list(_in_use.items()):
            while queue and queue[0][0].is_done():
                ended.append(queue.popleft())
            if not queue:
                del _in_use[key]


def keep_until_done(device: Device, borrowed: object) -> Event:
    """Keeps memory alive until the GPU has run what is queued. A graph's user keeps their own."""
    event = Event(device)
    if not event.is_captured:
        release_finished_arrays()
        with _in_use_lock:
            _in_use.setdefault((device, current_stream(device)), deque()).append((event, borrowed))
    return event
