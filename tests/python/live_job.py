"""Run under torchrun: a sharded TorchRec trainer publishes deltas, and a sharded server follows."""

import json
import os
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torchrec
from managed import CPU, TABLES, new_managed, raw_batch, values_of, weight_name
from support import assert_same_bits
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingEnv, ShardingPlan
from torchrec_job import KINDS, in_parallel, own_batch

import embq
import embq.torch


def delta_count():
    return len(json.loads(Path("model/manifest.json").read_text()).get("deltas", []))


def assert_as_a_full_publish(trainer, format, unknown=None):
    embq.torch.publish(trainer, "full", format, unknown=unknown).result()
    for name, expected in embq.load("full").items():
        table = embq.load("model")[name]
        assert_same_bits(table.packed(), expected.packed())
        if expected.mapping:
            assert (table.keys() == expected.keys()).all()
            assert (table.find(table.keys()) == expected.find(table.keys())).all()
    dist.barrier()


def every_kind_of_sharding():
    def new_trainer():
        torch.manual_seed(0)
        tables = [
            torchrec.EmbeddingBagConfig(900, 16, name, feature_names=[name]) for name in KINDS
        ]
        model = nn.Sequential(torchrec.EmbeddingBagCollection(tables, device=torch.device("meta")))
        return in_parallel(model, "0", KINDS)

    trainer = new_trainer()
    for step in range(4):
        if step == 2:
            state, trainer = trainer.state_dict(), new_trainer()
            trainer.load_state_dict(state)
        trainer(own_batch(KINDS, step)).values().square().sum().backward()
        given = trainer.state_dict() if step % 2 else trainer
        embq.torch.publish(given, "model", "int4", delta=True).result()
        assert delta_count() == step
        assert_as_a_full_publish(trainer, "int4")


def new_managed_trainer():
    model = nn.Sequential(new_managed(device="meta"))
    _apply_optimizer_in_backward(torch.optim.SGD, model.parameters(), {"lr": 0.1})
    sharder = ManagedCollisionEmbeddingBagCollectionSharder()
    by_rows = {name: sharding_plan.row_wise() for name in TABLES}
    placed = sharding_plan.construct_module_sharding_plan(model[0], by_rows, sharder, 2, 2, "cpu")
    environment = ShardingEnv(2, dist.get_rank(), dist.group.WORLD)
    return DistributedModelParallel(model, environment, CPU, ShardingPlan({"0": placed}), [sharder])


def known_ids(batch):
    """A sharded trainer has a row for unknown ids in each shard, and a table only one."""
    stored = embq.load("model")
    for name in TABLES:
        table, own = stored[f"0.{weight_name(name)}"], batch[name].values()
        own.copy_(own.where(torch.from_numpy(table.find(own)) >= 0, int(table.keys()[-1])))
    return batch


def managed_collision():
    trainer, rank = new_managed_trainer(), dist.get_rank()

    def train_and_publish(step):
        values_of(trainer.train()(raw_batch(10 * step + rank, 1000))).sum().backward()
        given = trainer.state_dict() if step % 2 else trainer
        with pytest.warns(UserWarning, match="a row for them in each shard"):
            assert embq.torch.publish(given, "model", "fp32", delta=step > 0).result() > step - 1

    def assert_serves(server, seed):
        batch = known_ids(raw_batch(10 * seed + rank, 1000))
        with torch.no_grad():
            torch.testing.assert_close(values_of(server(batch)), values_of(trainer.eval()(batch)))

    def new_server(kind, **options):
        model = nn.Sequential(new_managed(**options)).eval()
        return embq.torch.shard(model, checkpoint="model", kind=kind, ids_per_bag=3)

    train_and_publish(0)
    servers = [new_server(kind, device="meta") for kind in ("row", "column", "table", "replicate")]
    followers = [embq.torch.follow(server, "model") for server in servers]
    for step in range(1, 6):
        if step == 3:
            state, trainer = trainer.state_dict(), new_managed_trainer()
            trainer.load_state_dict(state)
        train_and_publish(step)
        assert delta_count() == 1 or step > 1
        assert_as_a_full_publish(trainer, "fp32", "skip")
        for server, follower in zip(servers, followers, strict=True):
            assert follower.advance()
            assert_serves(server, step)

    in_front = new_server("row", returns_ids=True)
    in_front[0]._embedding_module.load("model")
    assert_serves(in_front, 5)
    with pytest.raises(embq.ArgumentError, match="still runs in front"):
        embq.torch.follow(in_front, "model")
    alone = embq.torch.quantize(nn.Sequential(new_managed()), "fp32")
    embq.torch.load(alone, "model")
    copied = embq.torch.shard(alone, kind="row", ids_per_bag=3)
    assert_serves(copied, 5)
    blank = embq.torch.quantize(nn.Sequential(new_managed()), "fp32")
    blank = embq.torch.shard(blank, kind="row", ids_per_bag=3)
    blank.load_state_dict(copied.state_dict())
    assert_serves(blank, 5)


def sharded_keys():
    def new_collection(keys):
        bag = embq.torch.QuantizedEmbeddingBag.from_pretrained(torch.eye(4), keys=keys, mode="sum")
        whole = embq.torch.QuantizedEmbeddingBagCollection.from_modules({"x": bag})
        return embq.torch.ShardedEmbeddingBagCollection(whole, kind="row")

    first, second = new_collection([7, 8, -1, 9]), new_collection([1, 2, 3, 4])
    second.load_state_dict(first.state_dict())
    ids = torch.tensor([-1]).view(torch.uint64)
    assert second(["x"], ids, torch.ones(1, dtype=torch.int64)).values().tolist() == [[0, 0, 1, 0]]


def main():
    warnings.filterwarnings("error", module="embq|__main__", category=UserWarning)
    dist.init_process_group("gloo")
    every_kind_of_sharding()
    managed_collision()
    sharded_keys()
    dist.barrier()
    print("done", flush=True)
    os._exit(0)  # gloo's threads can abort an interpreter that exits just after a collective


if __name__ == "__main__":
    main()
