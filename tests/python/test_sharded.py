"""The sharded module, with ranks from torch.distributed."""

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
def test_one_rank_on_a_gpu_makes_its_own_nccl_communicator(torch_gpu, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        whole, sharded = sharded_job.serve(torch_gpu)
        assert sharded.communicator.device == torch_gpu
        sharded_job.compare(sharded, whole, torch_gpu, samples=4)
        sharded_job.err(whole, sharded, torch_gpu)
    finally:
        dist.destroy_process_group()


def test_a_group_is_needed():
    with pytest.raises(ValueError, match="init_process_group"):
        embq.torch.ShardedEmbeddingBagCollection(sharded_job.collection(1))
