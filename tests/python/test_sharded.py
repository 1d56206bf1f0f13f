"""The sharded module, with ranks from torch.distributed."""

import time
from types import SimpleNamespace

import pytest
import sharded_job
import torch
import torch.distributed as dist
from support import torchrun

import embq.torch


@pytest.mark.slow
def test_three_processes_over_gloo():
    output = torchrun(3, sharded_job.__file__, "cpu", "gloo")
    assert output.count("is done") == 3
    assert embq.load("model")["sparse.embedding_bags.a.weight"].shape == (11, 7)


@pytest.mark.cuda
def test_a_process_for_each_gpu_over_nccl(real_gpu):
    torchrun(min(torch.cuda.device_count(), 4), sharded_job.__file__, "cuda", "nccl")
    assert "tied" in embq.load("other")


@pytest.mark.cuda
def test_one_rank_on_a_gpu_makes_its_own_nccl_communicator(torch_gpu, _one_rank):
    whole, sharded = sharded_job.serve(torch_gpu)
    assert sharded.communicator.device == torch_gpu
    sharded_job.compare(sharded, whole, torch_gpu, samples=4)
    sharded_job.overlap(whole, sharded, torch_gpu)
    sharded_job.overlap_two_modules(whole, sharded, torch_gpu)
    sharded_job.err(whole, sharded, torch_gpu)


def test_a_check_waits_for_a_started_lookup(_one_rank, monkeypatch):
    (_, sharded), ended = sharded_job.serve("cpu"), []
    monkeypatch.setattr(sharded, "_look_up", lambda *_: ended.append(time.sleep(0.2)))
    sharded.start(sharded_job.KEYS)
    embq.torch.check(sharded)
    assert ended


@pytest.mark.cuda
def test_a_refused_start_leaves_no_wait_that_would_spoil_a_capture(torch_gpu, _one_rank):
    _, sharded = sharded_job.serve(torch_gpu)
    ones = torch.ones(6, dtype=torch.int64).to(torch_gpu)
    with pytest.raises(ValueError, match="no feature 'a'"):
        sharded.start(sharded_job.KEYS[1:], ones[1:], ones[1:])
    assert sharded.communicator._lane.finish_started is None


def test_a_compiled_module_waits_for_a_started_lookup_outside_its_graph(_one_rank, monkeypatch):
    whole, sharded = sharded_job.serve("cpu")
    compiled, were_traced = torch.compile(sharded, backend="aot_eager"), []
    sharded_job.compare(compiled, whole, "cpu", samples=3)
    monkeypatch.setattr(
        sharded.communicator._lane,
        "finish_started",
        lambda: were_traced.append(torch.compiler.is_compiling()),
    )
    ones = torch.ones(6, dtype=torch.int64)
    for _ in range(2):
        compiled(sharded_job.KEYS, ones, ones)
    assert were_traced == [False, False]


@pytest.mark.parametrize("kind", ["Bag", ""])
def test_a_started_lookup_is_taken_by_a_batch_over_the_same_tensors(_one_rank, kind):
    torchrec = pytest.importorskip("torchrec")
    config = getattr(torchrec, f"Embedding{kind}Config")(9, 4, "t", feature_names=["f"])
    whole = embq.torch.quantize(getattr(torchrec, f"Embedding{kind}Collection")([config]))
    sharded = getattr(embq.torch, f"ShardedEmbedding{kind}Collection")(whole, kind="row")
    ids, offsets = torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3])
    batch = torchrec.KeyedJaggedTensor(["f"], ids, offsets=offsets)
    started = sharded.start(batch)
    result = sharded(batch.to(torch.device("cpu")))
    assert result is started.wait()
    assert torch.equal(*(one["f"] if kind else one["f"].values() for one in (result, whole(batch))))
    sharded.start(batch)
    with pytest.raises(ValueError, match="other features"):
        sharded(torchrec.KeyedJaggedTensor(["f"], ids, offsets=torch.tensor([0, 2, 3])))
    with pytest.raises(ValueError, match="no feature 'f'"):
        sharded.start(torchrec.KeyedJaggedTensor(["g"], ids, offsets=offsets)).wait()


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({}, "start every rank with NCCL_LAUNCH_ORDER_IMPLICIT=1"),
        ({"NCCL_LAUNCH_ORDER_IMPLICIT": "1", "EMBQ_NCCL": "other.so"}, "another copy than torch's"),
        ({"NCCL_LAUNCH_ORDER_IMPLICIT": "1"}, None),
    ],
)
def test_a_communicator_beside_torchs_nccl_warns_of_their_order(
    monkeypatch, recwarn, settings, warning
):
    for name in ("NCCL_LAUNCH_ORDER_IMPLICIT", "EMBQ_NCCL"):
        monkeypatch.delenv(name, raising=False)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(dist, "get_backend_config", lambda _: "cpu:gloo,cuda:nccl")
    monkeypatch.setattr(dist, "get_global_rank", lambda *_: 0)
    second_rank = SimpleNamespace(rank=lambda: 1, size=lambda: 2)

    def broadcast(shared, *_, **__):
        shared[0] = "the first rank has no NCCL"

    monkeypatch.setattr(dist, "broadcast_object_list", broadcast)
    monkeypatch.setattr(dist, "ProcessGroup", SimpleNamespace)
    with pytest.raises(embq.Error, match="the first rank has no NCCL"):
        embq.torch.communicator(second_rank, "cuda:0")
    assert [warning in str(one.message) for one in recwarn] == [True] * bool(warning)


def test_a_group_is_needed():
    with pytest.raises(ValueError, match="init_process_group"):
        embq.torch.ShardedEmbeddingBagCollection(sharded_job.collection(1))


def test_the_compiler_neither_moves_nor_drops_a_sharded_lookup(_one_rank):
    from torch._inductor.utils import run_and_get_code

    modules = [sharded_job.serve("cpu")[1] for _ in range(2)]
    ones = torch.ones(6, dtype=torch.int64)

    def both(first, second):
        for module, lengths in zip(modules, (first, second), strict=True):
            pooled = module(sharded_job.KEYS, ones, lengths).values()
        return pooled

    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        pooled, (code,) = run_and_get_code(torch.compile(both, fullgraph=True), ones, ones.int())
    assert torch.equal(pooled, both(ones, ones))
    assert code.count("= torch.ops.embq.sharded_lookup") == 2
