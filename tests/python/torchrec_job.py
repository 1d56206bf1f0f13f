"""Run under torchrun: TorchRec trains and embq publishes, and then embq serves what it wrote."""

import copy
import os
import warnings
from pathlib import Path

import pytest
import recommenders
import torch
import torch.distributed as dist
import torchrec
from recommenders import KEYS, assert_same_result, by_torchrec, jagged, uneven
from support import assert_same_bits
from torch import nn
from torch.distributed._shard.sharded_tensor import Shard, ShardedTensor, ShardMetadata
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingEnv, ShardingPlan
from torchrec.models.dlrm import DLRM, DLRMTrain

import embq
import embq.torch

CPU = torch.device("cpu")
KINDS = {
    "data_parallel": sharding_plan.data_parallel(),
    "table_wise": sharding_plan.table_wise(rank=1),
    "row_wise": sharding_plan.row_wise(),
    "column_wise": sharding_plan.column_wise(ranks=[1, 0, 1, 1]),
    "table_row_wise": sharding_plan.table_row_wise(host_index=0),
    "grid": sharding_plan.grid_shard(host_indexes=[0]),
}
# TorchRec cannot run a data-parallel sequence table on the CPU.
SEQUENCE_KINDS = ("table_wise", "row_wise", "column_wise")
DIM = 16


def in_parallel(model, path, kinds, as_dtensors=False):
    collection = model.get_submodule(path)
    is_pooled = hasattr(collection, "embedding_bags")
    _apply_optimizer_in_backward(
        torchrec.optim.RowWiseAdagrad, collection.parameters(), {"lr": 0.1}
    )
    sharder = (EmbeddingBagCollectionSharder if is_pooled else EmbeddingCollectionSharder)()
    placed = sharding_plan.construct_module_sharding_plan(
        collection, {name: KINDS[name] for name in kinds}, sharder, 2, 2, "cpu"
    )
    environment = ShardingEnv(2, dist.get_rank(), dist.group.WORLD, output_dtensor=as_dtensors)
    return DistributedModelParallel(
        model, environment, CPU, ShardingPlan({path: placed}), [sharder]
    )


def new_dlrm(device="meta"):
    torch.manual_seed(0)
    tables = [torchrec.EmbeddingBagConfig(21, DIM, name, feature_names=[name]) for name in KINDS]
    return DLRM(
        torchrec.EmbeddingBagCollection(tables, device=torch.device(device)), 3, [DIM], [8, 1]
    )


class NextItem(nn.Module):
    def __init__(self, device="meta"):
        super().__init__()
        torch.manual_seed(0)
        tables = [
            torchrec.EmbeddingConfig(21, DIM, name, feature_names=[name]) for name in SEQUENCE_KINDS
        ]
        self.history = torchrec.EmbeddingCollection(tables, torch.device(device))
        self.positions = nn.Embedding(6, DIM)
        self.reader = nn.GRU(DIM, 4, batch_first=True)

    def forward(self, batch):
        found = self.history(batch)
        steps = sum(found[key].to_padded_dense(6) for key in SEQUENCE_KINDS)
        return self.reader(steps + self.positions.weight)[0][:, -1]


def own_batch(keys, seed, samples=4):
    torch.manual_seed(seed + 100 * dist.get_rank())
    return jagged(list(keys), samples=samples)


def whole_state(model):
    """The oracle gathers what embq must not."""
    state = {}
    for key, tensor in model.state_dict().items():
        if type(tensor) is torch.Tensor:
            state[key] = tensor.clone()
            continue
        if isinstance(tensor, ShardedTensor):
            own = [(one.tensor, one.metadata.shard_offsets) for one in tensor.local_shards()]
        else:
            own = zip(
                tensor.to_local().local_shards(), tensor.to_local().local_offsets(), strict=False
            )
        state[key] = torch.zeros(tuple(tensor.shape))
        for values, (row, column) in own:
            state[key][row : row + len(values), column : column + values.shape[1]] = values
        dist.all_reduce(state[key])
    return state


def assert_published(state, names, format):
    stored = embq.load("model")
    assert stored.keys() == set(names), stored.keys()
    for name, table in stored.items():
        assert_same_bits(table.packed(), embq.pack(state[name], format))
    dist.barrier()


def train(model, step):
    dense = torch.optim.SGD(
        [
            one
            for name, one in model.named_parameters()
            if "parallel" in name or ".embedding" not in name
        ],
        0.1,
    )
    before = whole_state(model)
    for seed in range(3):
        dense.zero_grad()
        step(seed).backward()
        dense.step()
    state = whole_state(model)
    assert not any(torch.equal(state[key], before[key]) for key in state if ".embedding" in key)
    return state


def dlrm(as_dtensors):
    from torchrec.datasets.utils import Batch

    path = "model.sparse_arch.embedding_bag_collection"
    trainer = in_parallel(DLRMTrain(new_dlrm()), path, KINDS, as_dtensors)
    state = train(
        trainer,
        lambda seed: trainer(
            Batch(torch.ones(4, 3), own_batch(KINDS, seed), torch.tensor([0, 1, 1, 0]))
        )[0],
    )
    names = [f"{path}.embedding_bags.{name}.weight" for name in KINDS]
    ways = {
        "int8": trainer.state_dict(),
        "tq2": trainer.state_dict(),
        "tq4": trainer,
        "int2": trainer,
        "int4": trainer,
    }
    for format, given in ways.items():
        embq.torch.publish(given, "model", format).result()
        assert_published(state, names, format)
    if as_dtensors:
        return
    refuse_what_would_go_wrong_in_silence(trainer, path)

    floats = new_dlrm("cpu")
    floats.load_state_dict({key.removeprefix("model."): one for key, one in state.items()})
    theirs, ours = by_torchrec(floats, "int4"), new_dlrm()
    kinds = {"row_wise": "row", "column_wise": "column", "table_wise": "table", "grid": "column"}
    assert embq.torch.shard(ours, checkpoint="model", kind=kinds, batch=8, ids_per_bag=6) is ours
    ours.load_state_dict(
        {key: one for key, one in floats.state_dict().items() if "bags" not in key}, strict=False
    )
    alone = embq.torch.quantize(new_dlrm(), "int4")
    embq.torch.load(alone, "model")
    for keys in (list(KINDS), ["unused", *reversed(KINDS)]):
        batch = own_batch(keys, 9, samples=3 + dist.get_rank())
        dense = torch.randn(batch.stride(), 3)
        torch.testing.assert_close(ours(dense, batch), theirs(dense, batch), atol=1e-6, rtol=1e-6)
        pooled, expected = (
            one.sparse_arch.embedding_bag_collection(batch) for one in (ours, theirs)
        )
        assert type(pooled) is torchrec.KeyedTensor
        assert_same_result(alone.sparse_arch.embedding_bag_collection(batch), expected)
        assert all(torch.equal(pooled[key], expected[key]) for key in KINDS if key != "row_wise")


def trellis_tables_are_published_as_deltas_and_served_by_row():
    from torchrec.datasets.utils import Batch

    path = "model.sparse_arch.embedding_bag_collection"
    trainer = in_parallel(DLRMTrain(new_dlrm()), path, KINDS)
    embq.torch.publish(trainer, "model", "tq4").result()
    options = {"checkpoint": "model", "batch": 8, "ids_per_bag": 6}
    with pytest.raises(ValueError, match="tq4 cannot be cut by column"):
        embq.torch.shard(new_dlrm(), kind="column", **options)
    labels = torch.tensor([0, 1, 1, 0])
    state = train(
        trainer, lambda seed: trainer(Batch(torch.ones(4, 3), own_batch(KINDS, seed, 4), labels))[0]
    )
    embq.torch.publish(trainer, "model", "tq4", delta=True).result()
    assert_published(state, [f"{path}.embedding_bags.{name}.weight" for name in KINDS], "tq4")
    alone = embq.torch.quantize(new_dlrm(), "tq4")
    embq.torch.load(alone, "model")
    batch = own_batch(KINDS, 9)
    expected = alone.sparse_arch.embedding_bag_collection(batch).values()
    for kind in ("row", "table"):
        served = embq.torch.shard(new_dlrm(), kind=kind, **options).sparse_arch
        torch.testing.assert_close(
            served.embedding_bag_collection(batch).values(), expected, atol=1e-6, rtol=0
        )


def refuse_what_would_go_wrong_in_silence(trainer, path):
    parameters = dict(trainer.named_parameters())
    for kind, message in (("row_wise", "shape"), ("table_wise", "shape"), ("grid", "shape")):
        key = f"{path}.embedding_bags.{kind}.weight"
        with pytest.raises(ValueError, match=f"'{key}': the ranks' tensors differ, with {message}"):
            embq.torch.publish({key: parameters[key]}, "model", "int4")
    with pytest.raises(ValueError, match="the ranks' tensors differ"):
        embq.torch.publish(parameters, "model", "int4")
    halves = torch.ones(1000, 4)
    halves[-1] = dist.get_rank()
    with pytest.raises(ValueError, match="other values on rank 0 than on rank 1"):
        embq.torch.publish({"halves": halves}, "model", "int4")
    for change in (embq.torch.quantize, embq.torch.prepare_qat):
        with pytest.raises(ValueError, match=f"'{path}.embedding_bags.data_parallel' cannot be"):
            change(trainer)
    with pytest.raises(embq.Error, match="cannot be sharded for serving"):
        embq.torch.shard(trainer, checkpoint="model")
    with pytest.raises(ValueError, match=r"'embedding_bags\.data_parallel' is from prepare_qat"):
        in_parallel(embq.torch.prepare_qat(DLRMTrain(new_dlrm("cpu"))), path, KINDS)


def sequence_model():
    trainer = in_parallel(NextItem(), "history", SEQUENCE_KINDS)
    state = train(trainer, lambda seed: trainer(own_batch(SEQUENCE_KINDS, seed)).square().sum())
    tables = [f"history.embeddings.{name}.weight" for name in SEQUENCE_KINDS]
    with pytest.warns(UserWarning, match="'positions.weight' and .* are left out"):
        embq.torch.publish(trainer.state_dict(), "model", "int8h").result()
    assert_published(state, tables, "int8h")
    embq.torch.publish(trainer, "model", "int8h").result()
    assert_published(state, [*tables, "positions.weight"], "int8h")

    floats = NextItem("cpu")
    floats.load_state_dict(state)
    theirs = embq.torch.quantize(by_torchrec(floats, "int8h"), {"positions": "int8h"})
    ours = embq.torch.shard(NextItem(), checkpoint="model", kind="row", batch=8, ids_per_bag=6)
    ours.reader.load_state_dict(floats.reader.state_dict())
    for keys in (SEQUENCE_KINDS, ["unused", *reversed(SEQUENCE_KINDS)]):
        batch = own_batch(keys, 9, samples=3 + dist.get_rank())
        assert_same_result(ours.history(batch), theirs.history(batch))
        assert_same_bits(ours(batch), theirs(batch))


def every_collection():
    def model(place):
        torch.manual_seed(0)
        made = {
            "bags": recommenders.bags(True, place),
            "sequences": recommenders.sequences(True, place),
        }
        return nn.ModuleDict(made | {"processed": recommenders.processed(place)})

    floats, options = model("cpu"), {"kind": "column", "batch": 8, "ids_per_bag": 6}
    theirs = by_torchrec(floats, "int4")
    embq.torch.publish(floats, "model", "int4").result()
    swapped = embq.torch.quantize(copy.deepcopy(floats), "int4")
    alone = embq.torch.ShardedEmbeddingBagCollection(swapped["bags"], **options)
    for ours in (
        embq.torch.shard(model("meta"), checkpoint="model", memory_bytes=10**6, **options),
        embq.torch.shard(by_torchrec(floats, "int2"), checkpoint="model", **options),
        embq.torch.shard(by_torchrec(floats, "int4"), **options),
        embq.torch.shard(copy.deepcopy(swapped), **options),
        {"bags": alone},
    ):
        torch.manual_seed(dist.get_rank())
        keys = ["unused", *KEYS[::-1]] if dist.get_rank() else KEYS
        for name in ours:
            assert_same_result(ours[name](batch := jagged(keys, True)), theirs[name](batch))
            short, even = uneven(keys, True)
            expected = swapped[name](short) if name == "sequences" else theirs[name](even)
            assert_same_result(ours[name](short), expected)

    tolerant = embq.torch.shard(model("meta"), checkpoint="model", tolerate_bad_ids=True, **options)
    bad = torchrec.KeyedJaggedTensor(
        KEYS, torch.tensor([0, 0, 99, 0]), torch.ones(4), torch.ones(4).int()
    )
    assert (
        not tolerant["bags"](bad)["y"].any() and not tolerant["sequences"](bad)["y"].values().any()
    )
    assert embq.torch.check(tolerant).bad_ids == 2
    with pytest.raises(RuntimeError, match="a sharded lookup gives none"):
        tolerant["processed"](jagged()).values().sum().backward()
    embq.torch.save(tolerant, "again")
    assert embq.load("again").keys() == embq.load("model").keys()

    outline, hooked = model("meta"), model("meta")
    hooked["bags"].embedding_bags["b"].register_forward_hook(lambda *_: None)
    for given, settings, message in [
        (outline, {}, "table 'a' of 'bags' is in floats; give a checkpoint"),
        (outline, {"checkpoint": "model", "kind": {"d": "row"}}, "kind has 'd', which is no table"),
        (recommenders.bags(), {"checkpoint": "model"}, "both 'bags.*' and 'processed"),
        (
            nn.ModuleDict({"other": recommenders.sequences(True)}),
            {"checkpoint": "model"},
            "none whose name ends with 'other.embeddings",
        ),
        (hooked, {"checkpoint": "model"}, "table 'b' of 'bags' has hooks"),
        (new_dlrm(), {"checkpoint": "model"}, "has no table 'data_parallel'"),
        (nn.Linear(1, 1), {}, "has no collection"),
        (tolerant, {}, "'bags' is sharded already"),
    ]:
        with pytest.raises(embq.Error, match=message):
            embq.torch.shard(given, **settings)
    assert type(outline["bags"]) is torchrec.EmbeddingBagCollection
    with pytest.raises(ValueError, match="would lose the forward"):
        embq.torch.ShardedEmbeddingBagCollection(theirs["processed"])
    with pytest.raises(ValueError, match="table 'b' of the EmbeddingBagCollection has hooks"):
        embq.torch.ShardedEmbeddingBagCollection(hooked["bags"])


def from_rectangles(whole, rectangles):
    own = [
        Shard(
            whole(row, column, rows, columns),
            ShardMetadata([row, column], [rows, columns], f"rank:{rank}/cpu"),
        )
        for rank, row, column, rows, columns in rectangles
        if rank == dist.get_rank()
    ]
    shape = [max(one[1 + axis] + one[3 + axis] for one in rectangles) for axis in (0, 1)]
    return ShardedTensor._init_from_local_shards(own, shape)


def any_rectangles():
    torch.manual_seed(0)
    weight = torch.randn(9, 7)
    pinwheel = [(0, 0, 0, 3, 5), (1, 0, 5, 6, 2), (0, 6, 2, 3, 5), (1, 3, 0, 6, 2), (1, 3, 2, 3, 3)]
    table = from_rectangles(
        lambda r, c, rows, columns: weight[r : r + rows, c : c + columns].clone(), pinwheel
    )
    for format in ("int4", "tq4"):
        embq.torch.publish({"table": table}, "model", format).result()
        assert_published({"table": weight}, ["table"], format)


def no_table_is_gathered():
    rows, columns = 3_000_000, 32
    table = from_rectangles(
        lambda *_: torch.ones(rows, columns),
        [(rank, 0, rank * columns, rows, columns) for rank in (0, 1)],
    )
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from what is in use
    before = peak_bytes()
    embq.torch.publish({"table": table}, "model", "int4").result()
    assert peak_bytes() - before < rows * embq.row_bytes("int4", columns) + (20 << 20)


def a_trellis_gathers_a_few_rows_at_a_time():
    rows, columns = 1_000_003, 32
    torch.manual_seed(0)
    period = torch.randn(1001, 2 * columns)
    table = from_rectangles(
        lambda _, first, *__: period[:, first : first + columns].half().repeat(1000, 1)[:rows],
        [(rank, 0, rank * columns, rows, columns) for rank in (0, 1)],
    )
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_bytes()
    embq.torch.publish({"table": table}, "model", "tq2").result()
    assert peak_bytes() - before < rows // 2 * embq.row_bytes("tq2", 2 * columns) + (30 << 20)
    assert_same_bits(
        embq.load("model")["table"].packed(), embq.pack(period.half(), "tq2").repeat(1000, 1)[:rows]
    )
    dist.barrier()


def peak_bytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) << 10


def main():
    warnings.filterwarnings("error", module="embq|__main__", category=UserWarning)
    dist.init_process_group("gloo")
    dlrm(as_dtensors=False)
    dlrm(as_dtensors=True)
    trellis_tables_are_published_as_deltas_and_served_by_row()
    sequence_model()
    every_collection()
    any_rectangles()
    no_table_is_gathered()
    a_trellis_gathers_a_few_rows_at_a_time()
    dist.barrier()
    print("done", flush=True)
    os._exit(0)  # gloo's threads can abort an interpreter that exits just after a collective


if __name__ == "__main__":
    main()
