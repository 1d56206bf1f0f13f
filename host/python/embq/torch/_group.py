"""A communicator among the ranks of a torch.distributed group."""

import os
import time
import warnings
import weakref
from concurrent.futures import Future, ThreadPoolExecutor, TimeoutError
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

import embq
from embq._communicator import Lane
from embq._devices import DeviceLike, parse_device
from embq._interrupts import QUIET_SECONDS, YOUNG_SECONDS, is_stopping, logger

_TAG = 0x656D6271  # keeps these messages apart from the program's own
_DEFAULT_TIMEOUT = 300.0

# Two communicators at work together would mix their messages in a group, and may deadlock on a GPU.
_group_lanes: "weakref.WeakKeyDictionary[Any, Lane]" = weakref.WeakKeyDictionary()
_gpu_lanes: dict[str, Lane] = {}


def _tag_of(message: torch.Tensor) -> int:
    """gloo aborts the process over a message of another size. So sizes never meet, and time out."""
    return _TAG + 2 + len(message) % 268_435_399


class _GroupLink:
    """gloo moves a message on only within a wait that ignores signals, so a thread does that."""

    def __init__(self, group: dist.ProcessGroup, timeout: float) -> None:
        self._group, self._timeout = group, timeout
        self._waiter = ThreadPoolExecutor(1, "embq-gloo")
        self._latest: Future[None] | None = None

    def _deliver(self, messages: list[embq.Message]) -> None:
        group, deadline = self._group, time.monotonic() + self._timeout
        tensors = [torch.frombuffer(message.memory, dtype=torch.uint8) for message in messages]
        for work in [
            (group.send if message.is_send else group.recv)([tensor], message.peer, _tag_of(tensor))
            for message, tensor in zip(messages, tensors, strict=True)
        ]:
            work.wait(timedelta(seconds=max(deadline - time.monotonic(), 0.001)))

    def exchange(self, messages: list[embq.Message]) -> None:
        try:
            self._latest = None
            self._latest = latest = self._waiter.submit(self._deliver, messages)
        except RuntimeError:  # Python is exiting, and starts no more work on other threads
            self._deliver(messages)
            return
        if not _ends_within(latest, YOUNG_SECONDS if is_stopping() else QUIET_SECONDS):
            if is_stopping():
                raise InterruptedError("it gave up telling the other ranks of an interrupt")
            place = f"rank {self._group.rank()} of {self._group.size()}"
            logger.warning("waiting for another rank, on %s, for up to %g s", place, self._timeout)
        latest.result()

    def give_up(self) -> bool:
        """A wait that times out closes the group's connections, which ends every rank's waits."""
        for peer in range(self._group.size()):
            if peer != self._group.rank():
                with suppress(RuntimeError):
                    never = self._group.recv([torch.empty(1)], peer, _TAG + 1)
                    never.wait(timedelta(milliseconds=1))
        return self._latest is not None and _ends_within(self._latest, YOUNG_SECONDS)


def _ends_within(future: Future[None], seconds: float) -> bool:
    with suppress(TimeoutError):
        future.exception(seconds)
    return future.done()


def _over_group(group: dist.ProcessGroup, timeout: float) -> embq.Communicator:
    link = _GroupLink(group, timeout)
    return embq.Communicator._over(link.exchange, group.rank(), group.size(), link.give_up)


def beside(group: dist.ProcessGroup, name: str, timeout: float) -> embq.Communicator:
    """Collective. It has a gloo group of its own among the same ranks.

    `new_group` would need the whole job, or else hang if the ranks belong to different numbers of
    groups, since that goes into the group's name.
    """
    if not isinstance(group, dist.ProcessGroup):
        raise embq.ArgumentError("this process is not in the group")
    c10d: Any = dist.distributed_c10d
    store = c10d.PrefixStore(name, c10d._get_process_group_store(group))
    own = c10d.ProcessGroupGloo(store, group.rank(), group.size(), timedelta(seconds=timeout))
    return _over_group(own, timeout)


def _warn_of_unordered_launches() -> None:
    """NCCL reads the variable once, which may be long past. So setting it here would be no cure."""
    if os.environ.get("NCCL_LAUNCH_ORDER_IMPLICIT") == "1" and not os.environ.get("EMBQ_NCCL"):
        return
    remedy = (
        "EMBQ_NCCL may be another copy than torch's, and two copies cannot order their launches"
        if os.environ.get("EMBQ_NCCL")
        else "Or start every rank with NCCL_LAUNCH_ORDER_IMPLICIT=1, which training beside "
        "DistributedDataParallel always needs"
    )
    warnings.warn(
        "embq's NCCL communicator and torch's can deadlock if they work at once. Wait for torch's "
        "asynchronous collectives before each sharded lookup, and begin none between a start and "
        f"its result. {remedy}.",
        RuntimeWarning,
        stacklevel=3,
    )


def communicator(
    group: dist.ProcessGroup | None = None,
    device: DeviceLike = "cpu",
    timeout: float | None = None,
    *,
    blocking: bool = False,
) -> embq.Communicator:
    """Collective. On a GPU it is a new NCCL communicator. On the CPU it is the group itself.

    `blocking` is as in `embq.Communicator.nccl`.
    """
    if group is None and not dist.is_initialized():
        raise embq.ArgumentError("call torch.distributed.init_process_group first, or give a group")
    group = group or dist.group.WORLD
    if not isinstance(group, dist.ProcessGroup):
        raise embq.ArgumentError("this process is not in the group")
    place = parse_device(device)
    has_cpu_backend = "cpu" in str(dist.get_backend_config(group))
    if not place.is_cuda:
        if not has_cpu_backend:
            raise embq.ArgumentError("ranks on the cpu need a group with a backend such as gloo")
        made = _over_group(group, _DEFAULT_TIMEOUT if timeout is None else timeout)
        made._lane = _group_lanes.setdefault(group, made._lane)
        return made
    if "nccl" in str(dist.get_backend_config(group)) and group.size() > 1:
        _warn_of_unordered_launches()
    lane = _gpu_lanes.setdefault(str(place), Lane())
    lane.clear()  # the broadcast may use torch's NCCL
    shared: list[bytes | str] = [b""]
    if group.rank() == 0:
        try:
            shared[0] = embq.Communicator.make_nccl_id()
        except embq.Error as error:  # the others must not be left waiting
            shared[0] = str(error)
    carrier = torch.device("cpu" if has_cpu_backend else str(place))
    dist.broadcast_object_list(shared, dist.get_global_rank(group, 0), group, carrier)
    if isinstance(shared[0], str):
        raise embq.DeviceError(f"rank 0: {shared[0]}")
    made = embq.Communicator.nccl(
        shared[0], group.rank(), group.size(), str(place), timeout, blocking=blocking
    )
    made._lane = lane
    return made
