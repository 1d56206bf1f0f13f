"""Run under torchrun: observers across ranks, and publishing."""

import os
import sys

import pytest
import torch
import torch.distributed as dist
from support import assert_same_bits
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DeviceMesh,
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)

import embq
import embq.torch


def assert_same_on_all_ranks(tensor):
    gathered = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, tensor.detach().cpu())
    for other in gathered:
        assert_same_bits(other, tensor)


def prepared(device, sparse=False):
    torch.manual_seed(0)
    model = nn.Sequential(nn.EmbeddingBag(101, 8, sparse=sparse), nn.Linear(8, 1)).to(device)
    return embq.torch.prepare_qat(model, "int4", scheme="moving_average", averaging=0.3)


def train(model, device):
    """The ranks have disjoint ids, and different numbers of them."""
    rank, optimizer = dist.get_rank(), torch.optim.SGD(model.parameters(), 0.5)
    for step in range(4):
        optimizer.zero_grad()
        model(
            torch.arange(10 * rank, 11 * rank + step % 2, device=device)[:, None]
        ).square().sum().backward()
        optimizer.step()


def observers_stay_equal(device):
    for sparse in (False, True) if device == "cpu" else (False,):
        model = prepared(device, sparse)
        train(nn.parallel.DistributedDataParallel(model), device)
        ranges = model[0].weight_fake_quant.ranges()
        assert_same_on_all_ranks(ranges)
        assert_same_on_all_ranks(model[0].weight)
        touched = [
            10 * rank + at for rank in range(dist.get_world_size()) for at in range(rank + 1)
        ]
        assert ranges[:, 0].isfinite().nonzero().flatten().tolist() == touched
    is_last = dist.get_rank() == dist.get_world_size() - 1
    with pytest.raises(IndexError, match="id 101 "):
        model(torch.tensor([[101 * is_last]], device=device))
    if dist.get_rank() == 0:
        model.eval()(torch.tensor([[1]], device=device))  # alone
        model.train().load_state_dict(model.state_dict())
    if dist.get_world_size() > 1:
        with pytest.raises(ValueError, match="observers differ"):
            model(torch.tensor([[1]], device=device))


def unsynced_observers_see_only_their_own_ids(device):
    model = embq.torch.prepare_qat(nn.Sequential(nn.EmbeddingBag(101, 8)).to(device), sync=False)
    model(torch.tensor([[dist.get_rank()]], device=device))
    observed = model[0].weight_fake_quant.min_val.isfinite().nonzero().flatten()
    assert observed.tolist() == [dist.get_rank()]


def publish_dtensors(kind, device):
    ranks = dist.get_world_size()
    line = init_device_mesh(kind, (ranks,))
    grid = init_device_mesh(kind, (ranks // 2, 2) if ranks % 2 == 0 else (ranks, 1))
    torch.manual_seed(1)
    weight, large = torch.randn(5, 7, device=device), torch.randn(1 << 17, 8, device=device)
    tables = {
        "rows": distribute_tensor(weight, line, [Shard(0)]),
        "columns": distribute_tensor(weight, line, [Shard(1)]),
        "both": distribute_tensor(weight, grid, [Shard(0), Shard(1)]),
        "twice": distribute_tensor(weight, grid, [Shard(0), Shard(0)]),
        "replicas": distribute_tensor(weight, grid, [Replicate(), Shard(1)]),
        "alone": distribute_tensor(weight, DeviceMesh(kind, [ranks - 1]), [Replicate()]),
        "plain": weight,
        "large": large,
    }
    expected = {name: embq.pack(large if name == "large" else weight, "int4") for name in tables}
    small = {name: tensor for name, tensor in tables.items() if name != "large"}
    embq.torch.publish(small, "trellis", "tq4").result()
    for table in embq.load("trellis").values():
        assert_same_bits(table.packed(), embq.pack(weight, "tq4"))
    published = embq.torch.publish(tables, "model", "int4")
    for tensor in tables.values():  # training goes on
        (tensor.to_local() if isinstance(tensor, DTensor) else tensor).zero_()
    dist.all_reduce(weight)
    published.result()
    stored = embq.load("model")
    for name, rows in expected.items():
        assert_same_bits(stored[name].packed(), rows)

    with pytest.raises(ValueError, match="'sums': it is placed as Partial"):
        embq.torch.publish({"sums": DTensor.from_local(weight, line, [Partial()])}, "model", "int4")
    if dist.get_rank() == 0:
        tables["columns"].to_local()[3, 0] = torch.nan
    with pytest.raises(ValueError, match=r"'columns'.*row 3 has a NaN"):
        embq.torch.publish(tables, "model", "int4")
    with pytest.warns(RuntimeWarning, match="publishing failed"):
        failed = embq.torch.publish({"plain": weight}, "absent/model", "int4")
        with pytest.raises(OSError, match="absent"):
            failed.result()
        embq.torch.publish({"plain": weight}, "other", "int4").result()


def train_fully_sharded(kind, device):
    mesh = init_device_mesh(kind, (dist.get_world_size(),))
    model, resumed = (fully_shard(prepared(device), mesh=mesh) for _ in range(2))
    train(model, device)
    embq.torch.save(model, "floats")
    embq.torch.load(resumed, "floats")
    embq.torch.publish(resumed, "served").result()
    whole = embq.quantize(model[0].weight.full_tensor(), "int4", observer=model[0].observer())
    assert_same_bits(embq.load("served")["0.weight"].packed(), whole.packed())


def publish_from_overlapping_groups():
    """Rank 1 is in one group more than rank 0."""
    first, _ = dist.new_group([0, 1]), dist.new_group([1, 2])
    if dist.get_rank() < 2:
        embq.torch.publish({"t": torch.ones(9, 4)}, "of_two", "int8", group=first).result()
        assert embq.load("of_two")["t"].dequantize().min() == 1


def main(kind, backend):
    device = "cpu" if kind == "cpu" else f"cuda:{os.environ['LOCAL_RANK']}"
    if kind != "cpu":
        torch.cuda.set_device(device)
    dist.init_process_group(backend)
    observers_stay_equal(device)
    unsynced_observers_see_only_their_own_ids(device)
    publish_dtensors(kind, device)
    train_fully_sharded(kind, device)
    if dist.get_world_size() > 2:
        publish_from_overlapping_groups()
    dist.barrier()
    os._exit(0)  # gloo's threads can abort an interpreter that exits just after a collective


if __name__ == "__main__":
    main(*sys.argv[1:])
