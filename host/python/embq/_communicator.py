"""Communicators: one rank's link to the others."""

import ctypes
import hashlib
import json
import os
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial, wraps
from types import GeneratorType
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from embq import _errors as errors
from embq import _interrupts, _structs
from embq._devices import CPU, Device, DeviceLike, current_stream, parse_device
from embq._library import Handle, c, c_text, owning, whole

_VERDICT_BYTES = 512
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Message(NamedTuple):
    """A buffer that a transport must send to the rank `peer`, or fill from it."""

    memory: memoryview
    peer: int
    is_send: bool


def _options(timeout: float | None, blocking: bool = False) -> _structs.CommunicatorOptions:
    if timeout is not None and not timeout > 0:
        raise errors.ArgumentError(f"the timeout is {timeout} seconds")
    milliseconds = 0 if timeout is None else max(1, round(timeout * 1000))
    return _structs.CommunicatorOptions(whole(milliseconds, "the timeout"), bool(blocking))


Exchange = Callable[[list[Message]], None]
_STARTED = struct.Struct("NNqN")  # the arguments of a transport's `start`


def _messages_in(started: bytearray) -> list[Message]:
    _, address, count, _ = _STARTED.unpack(started)
    started[:] = bytes(len(started))
    return [
        Message(
            memoryview((ctypes.c_uint8 * one.bytes).from_address(one.data)).cast("B"),
            one.peer,
            one.is_send,
        )
        for one in ctypes.cast(address, ctypes.POINTER(_structs.Message))[:count]
    ]


def _polls(exchange: Exchange, started: bytearray) -> Generator[int | None, Any, None]:
    """A transport's `poll`, which delivers what `start` has noted.

    What a signal's handler raises as a function starts is lost in ctypes. A generator resumes
    inside its `try`.
    """
    failure = ctypes.create_string_buffer(_VERDICT_BYTES)
    try:
        done = yield None
        while True:
            if messages := _messages_in(started):
                exchange(messages)
            done[0] = True
            done = yield None
    except GeneratorExit:
        raise
    except BaseException as error:  # it cannot pass through C
        if not isinstance(error, Exception):
            _interrupts.keep(error)
        text = " ".join(f"{type(error).__name__}: {error}".split())
        failure.value = text.encode(errors="replace")[: _VERDICT_BYTES - 1]
    while True:
        yield ctypes.addressof(failure)


class Lane:
    """Where started lookups run beside the caller, one after another.

    Communicators that must not work at the same time share one.
    """

    def __init__(self) -> None:
        self.side: Any = None  # a stream, or a thread
        self.finish_started: Callable[[], object] | None = None

    def clear(self) -> None:
        """What the caller does next then comes after them."""
        if self.finish_started is not None:
            self.finish_started()


class Communicator:
    """Make one with a class method. Timeouts are in seconds, and are 300 by default."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self._lane = handle, Lane()
        info = _structs.CommunicatorInfo()
        c.communicator_get_info(self._handle, info)
        self.rank: int = info.rank
        self.ranks: int = info.ranks
        self._device = Device(info.device.kind, info.device.index)

    @property
    def device(self) -> str:
        return str(self._device)

    def __repr__(self) -> str:
        return f"embq.Communicator(rank {self.rank} of {self.ranks} on {self._device})"

    @staticmethod
    def make_nccl_id() -> bytes:
        """One rank makes it, and hands it to the others for `nccl`."""
        made = _structs.NcclId()
        c.nccl_make_id(made)
        return bytes(made)

    @classmethod
    def nccl(
        cls,
        id: bytes,
        rank: int,
        ranks: int,
        device: DeviceLike,
        timeout: float | None = None,
        *,
        blocking: bool = False,
    ) -> "Communicator":
        """Collective. Each rank has a GPU of its own.

        With `blocking`, NCCL starts no thread for each exchange. But the timeout then misses a rank
        that dies or stalls during set-up or a first message, or while nobody checks the lookups.
        """
        if len(id) != ctypes.sizeof(_structs.NcclId):
            raise errors.ArgumentError(f"the id has {len(id)} bytes, and is not from make_nccl_id")
        place = (whole(rank, "rank", 32), whole(ranks, "ranks", 32), parse_device(device).struct)
        given = _structs.NcclId.from_buffer_copy(id)
        handle = owning(c.communicator_free)
        return cls(
            handle.made_by(c.communicator_create_nccl, given, *place, _options(timeout, blocking))
        )

    @classmethod
    def launched(
        cls,
        id_path: str | os.PathLike[str],
        timeout: float | None = None,
        *,
        blocking: bool = False,
    ) -> "Communicator":
        """Collective. NCCL among the processes of torchrun, srun or mpirun, via that file."""
        path = c_text(id_path, "the path")
        handle = owning(c.communicator_free)
        return cls(
            handle.made_by(c.communicator_create_launched, path, _options(timeout, blocking))
        )

    @classmethod
    def threads(cls, ranks: int, timeout: float | None = None) -> list["Communicator"]:
        """One for each of this process's threads, on the CPU."""
        made = (ctypes.c_void_p * max(whole(ranks, "ranks", 24), 1))()
        c.communicator_create_threads(made, ranks, _options(timeout))
        return [cls(Handle(address, c.communicator_free)) for address in made]

    @classmethod
    def from_exchange(
        cls, exchange: Callable[[list[Message]], None], rank: int, ranks: int
    ) -> "Communicator":
        """On the CPU, over a function that delivers all the messages at once, or else raises.

        It keeps its own deadline.
        """
        return cls._over(exchange, rank, ranks)

    @classmethod
    def _over(
        cls, exchange: Exchange, rank: int, ranks: int, give_up: Callable[[], bool] | None = None
    ) -> "Communicator":
        """`give_up` is the transport's `abort`."""
        started = bytearray(_STARTED.size)
        next(polls := _polls(exchange, started))
        transport = _structs.Transport(
            id(polls),
            whole(rank, "rank", 32),
            whole(ranks, "ranks", 32),
            CPU,
            _structs.START(partial(_STARTED.pack_into, started, 0)),
            _structs.POLL(GeneratorType.send),
        )
        if give_up:
            transport.abort = _structs.ABORT(lambda _: give_up())
        handle = owning(c.communicator_free, transport, polls)
        return cls(handle.made_by(c.communicator_create, transport, None))

    def _take_turn(self) -> None:
        """Collectives have a stream of their own, which would run beside the caller's lookups."""
        self._lane.clear()
        if self._device.is_cuda:
            c.communicator_wait(self._handle, current_stream(self._device))

    def _share_failure(self, failure: BaseException | None) -> str:
        text = f"rank {self.rank}: {str(failure) or type(failure).__name__}" if failure else ""
        own = ctypes.create_string_buffer(_VERDICT_BYTES)
        own.value = text.encode(errors="replace")[: _VERDICT_BYTES - 1]
        everyones = (type(own) * self.ranks)()
        c.communicator_gather(self._handle, own, _VERDICT_BYTES, everyones)
        own.value = next((one.value for one in everyones if one.value), b"")
        c.communicator_broadcast(self._handle, own, _VERDICT_BYTES)
        return own.value.decode(errors="replace")

    def _require_same(self, value: object, what: str) -> None:
        """Collective. Fails on every rank unless `value` has the same repr on all."""
        own = hashlib.sha256(repr(value).encode()).digest()
        first = ctypes.create_string_buffer(own, len(own))
        c.communicator_broadcast(self._handle, first, len(own))
        with self.together():
            if first.raw != own:
                raise errors.ArgumentError(f"this rank and rank 0 have different {what}")

    def _gather_into(self, everyones: Any, own: Any) -> Any:
        """Collective. Each rank's vector becomes a row of the first, which it gives."""
        c.communicator_gather(self._handle, own.ctypes.data, own.nbytes, everyones.ctypes.data)
        c.communicator_broadcast(self._handle, everyones.ctypes.data, everyones.nbytes)
        return everyones

    def _gather_vectors(self, own: Any) -> list[Any]:
        """Collective. Gives each rank's vector, whatever their lengths."""
        lengths = self._gather_into(np.empty(self.ranks, np.int64), np.array([len(own)], np.int64))
        with self.together():
            padded = np.zeros(max(*lengths, 1), own.dtype)
            padded[: len(own)] = own
            everyones = np.empty((self.ranks, len(padded)), own.dtype)
        self._gather_into(everyones, padded)
        return [row[:length] for row, length in zip(everyones, lengths, strict=True)]

    def _gather_everywhere(self, value: Any) -> list[Any]:
        """Collective. Gives each rank's `value`, which goes as JSON."""
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        return [json.loads(one.tobytes()) for one in self._gather_vectors(text)]

    @contextmanager
    def together(self) -> Iterator[None]:
        """Collective. If the block raises on any rank, it does on all, so none is left waiting."""
        self._take_turn()
        try:
            yield
        except Exception as failure:
            with suppress(errors.PeerError):
                self._share_failure(failure)
            raise
        except GeneratorExit:
            raise
        except BaseException as interrupt:  # the others are told, but hardly waited for
            with suppress(errors.Error), _interrupts.stopping_on([interrupt]):
                self._share_failure(interrupt)
                _interrupts.mark_as_told(interrupt)
            raise
        with self._leaving_on_interrupt():
            verdict = self._share_failure(None)
        if verdict:
            raise errors.RankError(verdict)

    @contextmanager
    def _leaving_on_interrupt(self) -> Iterator[None]:
        """An interrupt between two collective steps breaks it, so that no rank is left waiting."""
        try:
            yield
        except (KeyboardInterrupt, SystemExit) as interrupt:
            if self.ranks > 1 and not _interrupts.was_told(interrupt):
                c.communicator_abort(self._handle)
            raise


def together(communicator: Communicator | None) -> AbstractContextManager[None]:
    return communicator.together() if communicator else nullcontext()


def collective(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a function of several collective steps, which may be given a communicator."""

    @wraps(function)
    def guarded(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        for one in (*arguments, *named.values()):
            if isinstance(one, Communicator):
                with one._leaving_on_interrupt():
                    return function(*arguments, **named)
        return function(*arguments, **named)

    return guarded
