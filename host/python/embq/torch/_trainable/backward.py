"""A lookup whose backward pass is the optimizer's step."""

import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

import embq
from embq.torch._collection.batches import Bags
from embq.torch._ops.in_python import KERNEL_DTYPES, Placing, look_up
from embq.torch._trainable.schedule import FusedOptimizer

_INVERSE_AT = 3  # in a batch's keyed arguments


def _torchrec_divides() -> bool:
    switch = sys.modules.get("torchrec.distributed.comm_ops")
    return bool(switch.get_gradient_division()) if switch else True


@dataclass
class Stepping:
    lookup: embq.Lookup
    optimizer: embq.Optimizer
    schedule: FusedOptimizer
    ranks: int
    divides: bool | None
    latest: tuple[int | None, Any] = (None, None)  # the last step's backward pass and stream

    def _follow_other_streams(self, gpu: int) -> None:
        """Autograd runs each step in its lookup's stream, but steps share their buffers."""
        (earlier_pass, earlier), own = self.latest, torch.cuda.current_stream(gpu)
        self.latest = torch._C._current_graph_task_id(), own
        if earlier_pass == self.latest[0] and earlier != own:
            own.wait_stream(earlier)

    def step(self, saved: tuple[Any, ...], placing: Placing, gradient: Tensor) -> None:
        values, offsets, weights, inverse = saved
        if self.lookup._is_on_gpu:
            self._follow_other_streams(self.lookup._device.ordinal)
        if self.ranks > 1 and (_torchrec_divides() if self.divides is None else self.divides):
            gradient = gradient * (1 / self.ranks)  # torch's division differs between CPU and GPU
        self.schedule.send_learning_rate()
        step = partial(
            self.optimizer.step,
            values,
            offsets,
            gradient,
            weights,
            batch_sizes=placing.batch_sizes,
            inverse_indices=inverse,
            first_bags=placing.first_bags,
        )
        try:
            step()
        except embq.OutOfMemoryError:
            if self.ranks > 1 or not self.lookup._is_on_gpu:
                raise
            torch.cuda.empty_cache()  # the buffers had to grow, and torch may keep what is free
            step()


class TrainedLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _anchor: Tensor, stepping: Stepping, batch: Bags) -> Tensor:
        """The anchor needs a gradient, so that autograd comes back here.

        It is new each time, because a backward pass ends by waiting for its leaves' streams.
        """
        inverse = batch.keyed[_INVERSE_AT] if len(batch.keyed) > _INVERSE_AT else None
        dtype = KERNEL_DTYPES[torch.float32]
        output, ctx.placing = look_up(stepping.lookup, *batch[:3], dtype, *batch.keyed)
        ctx.stepping, ctx.has_stepped = stepping, False
        ctx.save_for_backward(*batch[:3], inverse)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None]:
        if ctx.has_stepped:
            raise embq.ArgumentError(
                "this is a second backward pass over one forward, and the first has updated "
                "the tables; add up the losses, and call backward once"
            )
        saved, ctx.has_stepped = ctx.saved_tensors, True
        ctx.stepping.step(saved, ctx.placing, gradient)
        return None, None, None
