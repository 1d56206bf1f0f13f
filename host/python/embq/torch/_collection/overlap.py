"""Running a sharded lookup beside the caller's own work.

A communicator's lookups must not overlap each other. So all that are started share one stream, or
one thread, and whatever else uses the communicator first waits for them.
"""

import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import zip_longest
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import embq

_sides: "weakref.WeakKeyDictionary[embq.Communicator, Any]" = weakref.WeakKeyDictionary()


def _in_thread(communicator: embq.Communicator, run: Callable[[], Any]) -> Callable[[], Any]:
    if communicator not in _sides:
        _sides[communicator] = ThreadPoolExecutor(1, "embq-lookup")
    is_inference, wants_gradient = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def run_as_caller() -> Any:
        with torch.inference_mode(is_inference), torch.set_grad_enabled(wants_gradient):
            return run()

    future: Future[Any] = _sides[communicator].submit(run_as_caller)
    communicator._finish_started = lambda: wait([future])
    return future.result


def _in_stream(
    communicator: embq.Communicator, run: Callable[[], Any], gpu: int
) -> Callable[[], Any]:
    cuda: Any = torch.cuda
    if communicator not in _sides:  # other ranks wait for this work, so it goes first
        _sides[communicator] = cuda.Stream(gpu, priority=-1)
    side, starting = _sides[communicator], cuda.current_stream(gpu)
    side.wait_stream(starting)
    communicator._finish_started = lambda: cuda.current_stream(gpu).wait_stream(side)
    try:
        with cuda.stream(side):
            result = run()
    except BaseException:  # an earlier batch's fault is raised after this one has been queued
        starting.wait_stream(side)
        raise
    done = side.record_event()

    def finish() -> Any:
        starting.wait_event(done)  # there the batch's memory is used again, once it is freed
        cuda.current_stream(gpu).wait_event(done)
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and tensor.is_cuda:
                tensor.record_stream(cuda.current_stream(gpu))
        return result

    return finish


class StartedLookup:
    """A lookup that a sharded collection's `start` has begun."""

    def __init__(self, module: Any, batch: tuple[Any, ...]) -> None:
        self._module, self._batch = module, batch
        communicator, device = module.communicator, module.token.device
        run = partial(module._look_up, *batch)
        if device.type == "cuda":
            self._finish = _in_stream(communicator, run, device.index)
        else:
            self._finish = _in_thread(communicator, run)
        self._finish_all = communicator._finish_started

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
        module, communicator = self._module, self._module.communicator
        if module._started is self:
            module._started = None
        if communicator._finish_started is self._finish_all:
            communicator._finish_started = None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _take_for(self, *batch: Any) -> Any:
        if any(given is not started for given, started in zip_longest(batch, self._batch)):
            raise embq.ArgumentError(
                "a lookup has been started for other features; call the module with those, or wait "
                "for it first"
            )
        return self.wait()
