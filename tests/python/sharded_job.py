"""Run under torchrun: each rank holds a sharded module to the unsharded one."""

import copy
import os
import sys
from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from support import assert_same_bits, random_bags
from torch import nn

import embq
import embq.torch
from embq.torch import QuantizedEmbeddingBagCollection, ShardedEmbeddingBagCollection

KINDS = {"a": "row", "b": "column", "c": "table", "d": "replicate"}
KEYS = ["a", "extra", "b", "c", "d", "tied"]
SETTINGS = {"kind": KINDS, "ids_per_bag": 6, "batch": 5, "timeout": 120}


def collection(seed, is_weighted=False):
    torch.manual_seed(seed)
    modes = ["sum"] * 4 if is_weighted else ["mean", "max", "sum", "sum"]
    bags = nn.ModuleDict(
        {
            name: nn.EmbeddingBag.from_pretrained(
                torch.randint(99, (11, 7)).float(), mode=mode, padding_idx=2
            )
            for name, mode in zip(KINDS, modes, strict=True)
        }
    )
    embq.torch.quantize(bags, {"a": "fp16", "*": "int4"})
    return QuantizedEmbeddingBagCollection.from_modules(
        {**bags, "tied": bags["b"]}, {"a": ["a", "extra"]}, is_weighted
    )


def compare(sharded, whole, device, keys=KEYS, samples=None, meanwhile=None):
    torch.manual_seed(100 + dist.get_rank())
    ids, offsets = random_bags(
        11, len(keys) * (2 * dist.get_rank() % 5 if samples is None else samples)
    )
    batch = [ids, offsets.diff(), *[torch.randint(3, ids.shape).float()] * whole.is_weighted]
    placed = [one.to(device) for one in batch]
    if meanwhile:
        sharded.start(keys, *placed)
        meanwhile()
    result = sharded(keys, *placed)
    embq.torch.check(sharded)
    assert result.keys() == KEYS
    assert_same_bits(result.values(), whole(keys, *batch).values())


def serve(device, group=None):
    for is_weighted in (True, False):
        whole = collection(1, is_weighted)
        sharded = ShardedEmbeddingBagCollection(whole, group, device=device, **SETTINGS)
        compare(sharded, whole, device)
        compare(sharded, whole, device, ["unused", *KEYS[::-1]])
    return whole, sharded


def overlap(whole, sharded, device):
    gradient = torch.ones(3, device=device if dist.get_backend() == "nccl" else "cpu")
    compare(sharded, whole, device, meanwhile=lambda: dist.all_reduce(gradient))
    assert gradient[0] == dist.get_world_size()
    compare(sharded, whole, device, meanwhile=lambda: sharded.save("meanwhile"))
    batch = (KEYS, *(torch.ones(6, dtype=torch.int64).to(device) for _ in range(2)))
    started = sharded.start(*batch)
    with pytest.raises(ValueError, match="has not been taken"):
        sharded.start(*batch)
    assert sharded(list(KEYS), values=batch[1].view(-1), lengths=batch[2]) is started.wait()
    for other in [(KEYS[::-1], *batch[1:]), (KEYS, batch[1] + 1, batch[2])]:
        started = sharded.start(*batch)
        with pytest.raises(ValueError, match="other features"):
            sharded(*other)
        assert_same_bits(sharded(*batch).values(), started.wait().values())
    with pytest.raises(IndexError, match="id 11 "):
        sharded.start(KEYS, batch[1] * 11, batch[2]).wait()
        embq.torch.check(sharded)
    compare(sharded, whole, device)


def overlap_two_modules(whole, sharded, device):
    other_whole = collection(2)
    other = ShardedEmbeddingBagCollection(other_whole, device=device, **SETTINGS)
    in_turn = partial(compare, other, other_whole, device, samples=3)
    for _ in range(10 if device == "cpu" else 1):
        for second in (in_turn, partial(in_turn, meanwhile=lambda: None)):
            compare(sharded, whole, device, meanwhile=second)


def serve_in_groups(device):
    whole = collection(1)
    sharded = ShardedEmbeddingBagCollection(whole, device=device, group_ranks=1, **SETTINGS)
    assert all(one.table.device == device for one in sharded.tables()["c"].shards)
    compare(sharded, whole, device)


def save_and_load(whole, sharded, device):
    model, other = nn.ModuleDict({"sparse": sharded}), collection(2)
    own = [key for key in sharded.state_dict() if key.startswith("embedding_bags.a.")]
    assert len(own) == 2, own
    embq.torch.save(model, "model")
    dcp.save(model.state_dict(), checkpoint_id="state")
    outline = copy.deepcopy(whole).to("meta")
    plan = sharded.plan
    compare(
        ShardedEmbeddingBagCollection(outline, device=device, checkpoint="model", plan=plan),
        whole,
        device,
    )
    with pytest.raises(ValueError, match="on meta, and there is no checkpoint"):
        ShardedEmbeddingBagCollection(outline, device=device, plan=plan)

    ShardedEmbeddingBagCollection(other, device=device, plan=plan).save("other")
    sharded.load("other")
    compare(sharded, other, device)
    state = model.state_dict()
    dcp.load(state, checkpoint_id="state")
    model.load_state_dict(state)
    compare(sharded, whole, device)


def beside_data_parallel_layers(whole, sharded, device):
    model = nn.ModuleDict({"sparse": sharded, "dense": nn.Linear(2, 2).to(device)})
    nn.parallel.DistributedDataParallel(model)
    compare(sharded, whole, device)
    if dist.get_world_size() > 1:
        with pytest.raises(embq.Error, match="different tables"):
            ShardedEmbeddingBagCollection(collection(dist.get_rank()), device=device)


def err(whole, sharded, device):
    is_odd = dist.get_rank() == dist.get_world_size() - 1
    ids, lengths = (
        torch.ones(6, dtype=torch.int64).to(device),
        torch.ones(6, dtype=torch.int64).to(device),
    )
    for kind, message, wrong in [
        (IndexError, "id 11 ", (KEYS, ids * 11, lengths)),
        (ValueError, "no feature 'a'", (KEYS[1:], ids[1:], lengths[1:])),
    ]:
        if not is_odd:
            compare(sharded, whole, device)
            continue
        with pytest.raises(kind, match=message):
            sharded(*wrong)
            embq.torch.check(sharded)
    with pytest.raises(embq.Error, match="'rows'"):
        ShardedEmbeddingBagCollection(whole, device=device, kind="rows" if is_odd else "row")
    with pytest.raises(ValueError, match="cannot move"):
        sharded.to("meta")
    with pytest.raises(TypeError, match="cannot be pickled"):
        copy.deepcopy(sharded)


def outlive_a_rank(whole):
    sharded = ShardedEmbeddingBagCollection(whole, **SETTINGS | {"timeout": 5})
    if dist.get_rank() != 1:
        with pytest.raises(embq.PeerError):
            compare(sharded, whole, "cpu")
    print(f"rank {dist.get_rank()} is done", flush=True)
    os._exit(0)


def main(kind, backend):
    device = "cpu" if kind == "cpu" else f"cuda:{os.environ['LOCAL_RANK']}"
    dist.init_process_group(backend)
    whole, sharded = serve(device)
    save_and_load(whole, sharded, device)
    overlap(whole, sharded, device)
    overlap_two_modules(whole, sharded, device)
    serve_in_groups(device)
    beside_data_parallel_layers(whole, sharded, device)
    err(whole, sharded, device)
    if kind != "cpu":
        dist.destroy_process_group()
        return
    compare(torch.compile(sharded, fullgraph=True, backend="aot_eager"), whole, device, samples=3)
    some = dist.new_group([0, 2])
    if dist.get_rank() != 1:
        serve(device, some)
    dist.barrier()
    outlive_a_rank(whole)


if __name__ == "__main__":
    main(*sys.argv[1:])
