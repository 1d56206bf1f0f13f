"""Running a sharded lookup beside the caller's own work.

Sharded lookups must not overlap each other. So all that are started on a GPU share one stream, and
on the CPU those of a group share one thread. Whatever else communicates there first waits for them.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import embq
from embq._communicator import Lane
from embq.torch._tensor_like import eager


def _in_thread(lane: Lane, run: Callable[[], Any]) -> Callable[[], Any]:
    if lane.side is None:
        lane.side = ThreadPoolExecutor(1, "embq-lookup")
    is_inference, wants_gradient = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def run_as_caller() -> Any:
        with torch.inference_mode(is_inference), torch.set_grad_enabled(wants_gradient):
            return run()

    future: Future[Any] = lane.side.submit(run_as_caller)
    lane.finish_started = lambda: wait([future])
    return future.result


def _in_stream(lane: Lane, run: Callable[[], Any], gpu: int) -> Callable[[], Any]:
    cuda: Any = torch.cuda
    if lane.side is None:  # other ranks wait for this work, so it goes first
        lane.side = cuda.Stream(gpu, priority=-1)
    side, starting = lane.side, cuda.current_stream(gpu)
    side.wait_stream(starting)
    try:
        with cuda.stream(side):
            result = run()
    except BaseException:  # an earlier batch's fault is raised after this one has been queued
        starting.wait_stream(side)
        raise
    done = side.record_event()
    lane.finish_started = lambda: cuda.current_stream(gpu).wait_stream(side)

    def finish() -> Any:
        starting.wait_event(done)  # there the batch's memory is used again, once it is freed
        cuda.current_stream(gpu).wait_event(done)
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.is_cuda:
                tensor.record_stream(cuda.current_stream(gpu))
        return result

    return finish


@eager
def follow_started(lane: Lane) -> None:
    """A compiled graph would drop the wait, or move it."""
    lane.clear()


def _is_same(given: Any, started: Any) -> bool:
    """Whether an argument has the same keys and memory. It reads no values."""
    if given is started:
        return True
    if isinstance(given, torch.Tensor) and isinstance(started, torch.Tensor):
        places = {
            (one.device, one.data_ptr(), one.dtype, one.shape, one.stride())
            for one in (given, started)
        }
        return len(places) == 1
    if hasattr(given, "inverse_indices_or_none") and type(given) is type(started):
        if given.stride_per_key() != started.stride_per_key():
            return False
        # Lengths or offsets that only one has were made from the others.
        bags = ("lengths_or_none", "offsets_or_none")
        pairs = [(getattr(given, part)(), getattr(started, part)()) for part in bags]
        return any(one is not None and _is_same(one, other) for one, other in pairs) and all(
            _is_same(getattr(given, part)(), getattr(started, part)())
            for part in ("keys", "values", "weights_or_none", "inverse_indices_or_none")
        )
    if isinstance(given, list | tuple) and isinstance(started, list | tuple):
        return len(given) == len(started) and all(map(_is_same, given, started))
    return isinstance(given, str) and given == started


class StartedLookup:
    """A lookup that a sharded collection's `start` has begun."""

    def __init__(self, module: Any, batch: tuple[Any, ...]) -> None:
        self._module, self._batch, self._lane = module, batch, module.communicator._lane
        device, run = module.token.device, partial(module._look_up, *batch)
        if device.type == "cuda":
            self._finish = _in_stream(self._lane, run, device.index)
        else:
            self._finish = _in_thread(self._lane, run)
        self._finish_all = self._lane.finish_started

    def wait(self) -> Any:
        """Gives its result, or raises its error. On a GPU only the current stream waits."""
        try:
            result = self._finish()
        except Exception:  # but after Ctrl-C it may still be running
            self._forget()
            raise
        self._forget()
        return result

    def _forget(self) -> None:
        if self._module._started is self:
            self._module._started = None
        if self._lane.finish_started is self._finish_all:
            self._lane.finish_started = None

    @eager
    def _take_for(self, *batch: Any) -> Any:
        result = self.wait()
        if not _is_same(batch, self._batch):
            raise embq.ArgumentError(
                "a lookup was started for other features or tensors; call the module with those, "
                "or wait for it first"
            )
        return result
