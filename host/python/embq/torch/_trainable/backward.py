"""A lookup whose backward pass is the optimizer's step."""

import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

import embq
from embq.torch._collection.batches import Bags
from embq.torch._ops.in_python import KERNEL_DTYPES, look_up, place_batch
from embq.torch._trainable.schedule import FusedOptimizer


class Stepping(NamedTuple):
    lookup: embq.Lookup
    optimizer: embq.Optimizer
    schedule: FusedOptimizer
    ranks: int
    divides: bool | None


def _torchrec_divides() -> bool:
    switch = sys.modules.get("torchrec.distributed.comm_ops")
    return bool(switch.get_gradient_division()) if switch else True


class TrainedLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _anchor: Tensor, stepping: Stepping, batch: Bags) -> Tensor:
        """The anchor needs a gradient, so that autograd comes back here."""
        keyed: Any = (*batch.keyed, *(None, 0, None, None)[len(batch.keyed) :])
        keys, key_count, sizes, inverse = keyed
        dtype = KERNEL_DTYPES[torch.float32]
        output = look_up(stepping.lookup, *batch[:3], dtype, *batch.keyed)
        ctx.stepping, ctx.has_stepped = stepping, False
        ctx.placing = place_batch(stepping.lookup, batch.offsets, keys, key_count, sizes)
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
        values, offsets, weights, inverse = ctx.saved_tensors
        ctx.has_stepped, stepping = True, ctx.stepping
        divides = _torchrec_divides() if stepping.divides is None else stepping.divides
        if divides and stepping.ranks > 1:
            gradient = gradient / stepping.ranks
        stepping.schedule.send_learning_rate()
        stepping.optimizer.step(
            values,
            offsets,
            gradient,
            weights,
            batch_sizes=ctx.placing.batch_sizes,
            inverse_indices=inverse,
            first_bags=ctx.placing.first_bags,
        )
        return None, None, None
