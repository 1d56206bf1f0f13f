"""One rank of scripts/gpu/launch-ranks: a module's lookup, started beside a dense model's work.

It checks the results, with NCCL blocking and not. On a real GPU it also times each way.
"""

import contextlib
import time

import torch
import torch.distributed as dist
from beside_torch import join_ranks, stand_ins
from torch import nn

import embq
import embq.torch

NAMES = ["a", "b", "c", "d"]
KINDS = {"a": "row", "b": "column", "c": "table", "d": "table"}


def make_modules(gpu, rows, samples, length):
    torch.manual_seed(0)
    bags = nn.ModuleDict(
        {
            name: nn.EmbeddingBag.from_pretrained(
                torch.randint(99, (rows, 128)).float(), mode="sum"
            )
            for name in NAMES
        }
    )
    whole = embq.torch.QuantizedEmbeddingBagCollection.from_modules(
        embq.torch.quantize(bags, "fp16")
    )
    settings = {"kind": KINDS, "batch": samples, "ids_per_bag": length, "timeout": 60}
    return whole, {
        blocking: embq.torch.ShardedEmbeddingBagCollection(
            whole, device=gpu, blocking=blocking, **settings
        )
        for blocking in (False, True)
    }


def microseconds(step, steps=50):
    """For each step: the host's, and those until the GPU has ended."""
    step()
    dist.barrier()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(steps):
        step()
    queued = time.perf_counter()
    torch.cuda.synchronize()
    return [round((end - began) * 1e6 / steps) for end in (queued, time.perf_counter())]


def try_module(sharded, batch, expected, layer, is_real):
    def in_turn():
        return layer @ layer, sharded(*batch)

    def overlapped():
        sharded.start(*batch)
        return in_turn()

    for step in (in_turn, overlapped, overlapped, in_turn):
        dense, pooled = step()
        embq.torch.check(sharded)
        assert torch.equal(pooled.values().cpu(), expected) and dense[0, 0].item() == len(layer)
    if not is_real:
        return "not timed"
    host, alone = microseconds(lambda: sharded(*batch))
    return (
        f"a lookup takes {alone} us, and {host} us of the host; with dense work "
        f"{microseconds(in_turn)[1]} us in turn, and {microseconds(overlapped)[1]} us overlapped"
    )


def main():
    rank, _, gpu, is_real = join_ranks()
    rows, samples, length, width = (200_000, 8192, 20, 2048) if is_real else (30, 3, 2, 8)
    with contextlib.nullcontext() if is_real else stand_ins(), torch.no_grad():
        whole, modules = make_modules(gpu, rows, samples, length)
        torch.manual_seed(rank)
        lengths = torch.full((len(NAMES) * samples,), length)
        ids = torch.randint(rows, (len(lengths) * length,))
        expected = whole(NAMES, ids, lengths).values()
        batch, layer = (NAMES, ids.to(gpu), lengths.to(gpu)), torch.ones(width, width).to(gpu)
        said = [try_module(one, batch, expected, layer, is_real) for one in modules.values()]
        del modules
    dist.barrier()
    if rank == 0:
        print(f"Note: nonblocking NCCL: {said[0]}. Blocking: {said[1]}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
