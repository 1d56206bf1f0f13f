"""Plans, communicators and sharded lookups, with ranks as threads."""

import gc
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from support import GpuArray, W

import embq
import embq.torch
from embq.torch._ops.tables import register_sharded, sharded_lookups

WEIGHT = np.arange(56.0).reshape(7, 8)
SPEC = [
    {"name": kind, "rows": 7, "dim": 8, "format": "fp16", "kind": kind, "ids_per_bag": 2}
    for kind in ("replicate", "table", "row", "column")
]


def on_ranks(work, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(work, arguments))


def serve(communicator, plan):
    tables = embq.load("model", plan=plan, communicator=communicator)
    own = [shard.table.device == communicator.device for shard in tables["row"].shards]
    assert own == [rank == communicator.rank for rank in plan.to_dict()["tables"][2]["ranks"]]
    lookup = embq.Lookup(
        [tables[one["name"]] for one in SPEC], communicator=communicator, plan=plan
    )
    batch = [np.array([communicator.rank, 6] * 4), np.arange(0, 9, 2)]
    out = np.zeros((1, 32), np.float32)
    on_gpu = communicator.device != "cpu"
    with communicator.together():
        if on_gpu:
            *batch, out = (GpuArray(one, communicator.device) for one in (*batch, out))
    lookup(*batch, out=out)
    lookup.check()
    expected = np.tile(WEIGHT[communicator.rank] + WEIGHT[6], (1, 4))
    assert np.array_equal(out.numpy() if on_gpu else out, expected)
    embq.save("again", tables, communicator=communicator)
    return lookup


@pytest.fixture
def _model():
    embq.save("model", {one["name"]: embq.quantize(WEIGHT, "fp16") for one in SPEC})


@pytest.mark.usefixtures("_model")
def test_ranks_on_the_cpu_serve_and_save():
    plan = embq.Plan(SPEC, 3, batch=1, device="cpu")
    lookups = on_ranks(lambda own: serve(own, plan), embq.Communicator.threads(3, timeout=20))
    assert np.array_equal(embq.load("again")["column"].dequantize(), WEIGHT)

    def one_rank_errs(rank):
        if rank == 1:
            with pytest.raises(TypeError, match="indices is a str"):
                lookups[rank]("0", None)
        else:
            assert lookups[rank](np.array([3] * 4), np.arange(5))[0, 16] == 24

    on_ranks(one_rank_errs, range(3))


@pytest.mark.cuda
@pytest.mark.usefixtures("_model", "gpu")
def test_ranks_on_gpus_serve_and_save():
    ranks, id = min(embq.cuda_device_count(), 3), embq.Communicator.make_nccl_id()
    plan = embq.Plan(SPEC, ranks, batch=1)
    on_ranks(
        lambda rank: serve(embq.Communicator.nccl(id, rank, ranks, f"cuda:{rank}", 60), plan),
        range(ranks),
    )
    assert np.array_equal(embq.load("again")["row"].dequantize(), WEIGHT)


@pytest.mark.cuda
@pytest.mark.usefixtures("_model")
def test_a_check_keeps_its_timeout_after_a_module_was_dropped(torch_gpu):
    """Freeing the module's lookup would wait for the GPU, which waits for the dead rank."""
    if embq.cuda_device_count() < 2:
        pytest.skip("it needs two GPUs")
    id, plan = embq.Communicator.make_nccl_id(), embq.Plan(SPEC, 2, batch=1)
    lookups = on_ranks(
        lambda rank: serve(embq.Communicator.nccl(id, rank, 2, f"cuda:{rank}", 3), plan), range(2)
    )
    module = embq.torch.quantize(torch.nn.Embedding(3, 4)).to(torch_gpu)
    module(torch.tensor([1]).to(torch_gpu))
    del module
    gc.collect()
    register_sharded(token := torch.empty(1), lookups[1])
    batch = [np.zeros(4, "i8"), np.arange(5), np.zeros((1, 32), "f4")]
    ids, offsets, out = (GpuArray(one, torch_gpu) for one in batch)
    lookups[1](ids, offsets, out=out)
    try:
        with pytest.raises(embq.PeerError, match="rank"):
            embq.torch.check(None)
    finally:
        del sharded_lookups[token.data_ptr()]


@pytest.mark.cuda
@pytest.mark.usefixtures("_model", "simulated_gpu")
def test_collectives_come_after_the_lookups_of_another_communicator(monkeypatch):
    """The simulator ends the process if two communicators of a GPU work in no order."""
    monkeypatch.delenv("NCCL_LAUNCH_ORDER_IMPLICIT", raising=False)
    ids, plan = [embq.Communicator.make_nccl_id() for _ in range(2)], embq.Plan(SPEC, 2, batch=1)

    def work(rank):
        gpu = f"cuda:{rank}"
        first, second = (embq.Communicator.nccl(id, rank, 2, gpu, 60) for id in ids)
        lookup = serve(first, plan)
        follower = embq.follow("model", plan=plan, communicator=second)
        with second.together():
            batch = [np.full(4, 3), np.arange(5), np.zeros((1, 32), "f4")]
            *batch, out = (GpuArray(one, gpu) for one in batch)
        for step in (
            follower.advance,
            partial(embq.save, "two", follower.tables, communicator=second),
        ):
            lookup(*batch, out=out)
            step()
        assert np.array_equal(out.numpy()[0], np.tile(WEIGHT[3], 4))
        return lookup, follower, batch, out

    on_ranks(work, range(2))


@pytest.mark.cuda
def test_a_process_with_no_launcher_is_rank_0_of_1(gpu):
    assert repr(embq.Communicator.launched("id")) == "embq.Communicator(rank 0 of 1 on cuda:0)"


@pytest.mark.usefixtures("_model")
def test_one_ranks_failure_is_every_ones():
    def load(own):
        with pytest.raises(embq.StorageError if own.rank else embq.RankError, match="absent"):
            embq.load("absent" if own.rank else "model", communicator=own)
        if own.rank == 0:
            with pytest.raises(ConnectionError, match="timed out"):
                embq.load("model", communicator=own)
        return own

    on_ranks(load, embq.Communicator.threads(2, timeout=1))


def test_ranks_with_columns_of_a_table_get_the_bytes_of_the_whole():
    weight = np.array(W, np.float32)

    def quantize_and_save(communicator):
        first = 2 * communicator.rank
        own = weight[:, first : first + 2]
        table = embq.quantize_together(own, weight.shape, communicator, "int4", first_column=first)
        embq.save("model", {"w": table}, communicator=communicator)

    on_ranks(quantize_and_save, embq.Communicator.threads(2, timeout=20))
    assert np.array_equal(embq.load("model")["w"].packed(), embq.pack(weight, "int4"))


@pytest.mark.usefixtures("_model")
def test_a_plan_is_read_edited_and_applied(tmp_path):
    plan = embq.Plan(SPEC, 2, batch=4, wire="fp16", memory_bytes=[10**6, 10**7])
    (tmp_path / "plan").write_text(plan.to_json())
    fields = plan.to_dict()
    in_words = embq.Plan(SPEC, 2, batch=4, wire="fp16", memory_bytes=["1MB", 10**7])
    assert embq.Plan(SPEC, 2, memory_bytes="2GiB").to_dict()["memory_bytes"] == 2 << 30
    for same in (in_words, embq.Plan("plan"), embq.Plan(fields), pickle.loads(pickle.dumps(plan))):
        assert same.to_json() == plan.to_json()
    fields["tables"][1]["ranks"] = [1]
    placed = embq.place(embq.load("model"), embq.Plan(fields), 0)
    assert [placed[name].device for name in ("replicate", "table", "row")] == ["cpu", "meta", None]
    with pytest.raises(MemoryError, match="more on each rank"):
        embq.Plan(SPEC, 2, memory_bytes=100)


@pytest.mark.parametrize(("seed", "memory"), [(40, 48_664_112), (131, 30_065_440)])
def test_many_tables_fit_where_only_a_search_with_no_spare_replicas_finds_room(seed, memory):
    dice = random.Random(seed)
    tables = [
        {"name": f"t{number}", "rows": 10 ** dice.randint(2, 6), "dim": dice.choice([16, 64, 128])}
        | {"format": "int8", "ids_per_bag": dice.choice([1, 2, 10, 100])}
        for number in range(dice.choice([30, 100, 300]))
    ]
    plan = embq.Plan(tables, 64, batch=64, memory_bytes=memory)
    assert len(embq.Plan(plan.to_dict()).to_dict()["tables"]) == 100
