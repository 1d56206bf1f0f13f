"""One rank of scripts/gpu/launch-ranks: sharded lookups while torch's own collectives are running.

On the simulator torch's side is gloo, with stand-ins for its CUDA tensors.
"""

import contextlib
import os
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import embq
import embq.torch

STEPS = 20
WEIGHT = torch.arange(64.0 * 16).reshape(64, 16)


def stand_ins():
    sys.path.append(str(Path(__file__).parents[1] / "python"))
    from simulated_torch import SimulatedCuda

    return SimulatedCuda(pytest.MonkeyPatch())


def join_ranks():
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    gpu, is_real = f"cuda:{os.environ['LOCAL_RANK']}", torch.cuda.is_available()
    if is_real:
        torch.cuda.set_device(gpu)
    store = Path(os.environ["EMBQ_RANKS_FOLDER"], "store").as_uri()
    dist.init_process_group("nccl" if is_real else "gloo", store, rank=rank, world_size=ranks)
    return rank, ranks, gpu, is_real


def main():
    rank, ranks, gpu, is_real = join_ranks()
    communicator = embq.torch.communicator(device=gpu, timeout=60)
    spec = {"name": "w", "rows": 64, "dim": 16, "format": "fp32", "kind": "row", "ids_per_bag": 2}
    plan = embq.Plan([spec], ranks, batch=1)
    tables = embq.place({"w": embq.quantize(WEIGHT, "fp32")}, plan, rank, gpu)
    lookup = embq.Lookup([tables["w"]], communicator=communicator, plan=plan)

    with contextlib.nullcontext() if is_real else stand_ins():
        for step in range(STEPS):
            ids = [rank + step, 63 - step]  # the first rank has one row, and the last the other
            batch = torch.tensor(ids).to(gpu), torch.tensor([0, 2]).to(gpu)
            gradient = torch.full((1 << 18,), float(step), device=gpu if is_real else "cpu")
            reducing = dist.all_reduce(gradient, async_op=True)
            pooled = lookup(*batch)
            lookup.check()
            reducing.wait()
            assert torch.equal(pooled.cpu()[0], WEIGHT[ids].sum(0))
            assert gradient[-1].item() == step * ranks
    dist.barrier()
    if rank == 0:
        print(f"Note: {STEPS} lookups over {ranks} processes, beside torch's {dist.get_backend()}")
    del lookup, communicator
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
