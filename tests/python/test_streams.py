"""Devices, streams and lifetimes on a GPU, through DLPack."""

import gc

import numpy as np
import pytest
import torch
from support import GpuArray, W, new_stream

import embq

pytestmark = pytest.mark.cuda

WEIGHT = np.array(W, np.float32)


def batch_on(gpu, *ids):
    return GpuArray(np.array(ids), gpu), GpuArray(np.array([0, len(ids)]), gpu)


def test_results_lie_on_the_inputs_gpu(gpu):
    table = embq.quantize(GpuArray(WEIGHT, gpu), "fp16")
    result = table.lookup(*batch_on(gpu, 0, 1, 2))
    assert table.device == result.device == table.packed().device == gpu
    assert result.__dlpack_device__() == (2, int(gpu[-1]))
    assert result.numpy().tolist() == [[30, 33, 36, 39]]
    assert table.lookup(*batch_on(gpu, 2, 1), pooling="none").numpy().tolist() == W[:0:-1]
    assert embq.unpack(embq.pack(GpuArray(WEIGHT, gpu), "bf16"), "bf16").numpy().tolist() == W
    assert embq.quantize(WEIGHT, device="auto").device == "cuda:0"


@pytest.mark.parametrize("view", [np.transpose, lambda w: w[:, ::2], lambda w: w[::2, 1:]])
def test_strided_arrays(gpu, view):
    table = embq.quantize(GpuArray(WEIGHT, gpu, view))
    assert np.array_equal(table.packed().numpy(), embq.pack(view(WEIGHT)))


def test_a_batch_is_never_moved_for_the_caller(gpu):
    ids, offsets = batch_on(gpu, 0)
    with pytest.raises(ValueError, match=f"indices is on cpu, but the lookup is on {gpu}"):
        embq.quantize(WEIGHT, device=gpu).lookup(np.array([0]), offsets)
    with pytest.raises(ValueError, match=f"offsets is on {gpu}, but the lookup is on cpu"):
        embq.quantize(WEIGHT).lookup(np.array([0]), offsets)
    if gpu != "cuda:0":
        with pytest.raises(ValueError, match=f"on {gpu}, but the lookup is on cuda:0"):
            embq.quantize(WEIGHT, device="cuda:0").lookup(ids, offsets)


class ManagedArray(GpuArray):
    """DLPack gives managed memory the number 0, whichever GPU made it."""

    def __dlpack_device__(self):
        return 13, 0


def test_managed_memory_is_on_the_calls_gpu(gpu):
    table = embq.quantize(ManagedArray(WEIGHT, gpu), "fp32", device=gpu)
    ids, offsets = ManagedArray(np.array([1, 2]), gpu), ManagedArray(np.array([0, 2]), gpu)
    out = ManagedArray(np.zeros((1, 4), np.float32), gpu)
    table.lookup(ids, offsets, out=out)
    table.check()
    assert out.numpy().tolist() == [[30, 32, 34, 36]]
    with embq.use_stream(new_stream(gpu), gpu):
        assert embq.quantize(ManagedArray(WEIGHT, gpu)).device == gpu


def test_a_bad_id_is_raised_by_check_once(gpu):
    table = embq.quantize(WEIGHT, device=gpu, name="users")
    result = table.lookup(*batch_on(gpu, 1, 7))
    with pytest.raises(IndexError, match=r"table 'users': id 7 at indices\[1\]"):
        table.check()
    table.check()
    assert result.numpy()[0, 0] == 10


def test_producers_are_told_the_stream(gpu):
    table, stream = embq.quantize(WEIGHT, device=gpu), new_stream(gpu)
    ids, offsets = batch_on(gpu, 1)
    table.lookup(ids, offsets)
    with embq.use_stream(stream, gpu):
        table.lookup(ids, offsets)
        table.check()
    assert ids.streams == offsets.streams == [1, stream]


def test_work_goes_to_torchs_current_stream(torch_gpu):
    table = embq.quantize(torch.tensor(W).to(torch_gpu))
    stream = torch.cuda.current_stream(int(torch_gpu[-1])).cuda_stream
    ids, offsets = batch_on(torch_gpu, 2)
    out = GpuArray(np.zeros((1, 4), np.float32), torch_gpu)
    table.lookup(ids, offsets, out=out)
    assert ids.streams == [stream or 1]
    assert out.numpy(stream)[0, 0] == 20


def test_a_consumers_stream_waits_for_the_result(gpu):
    """The simulator aborts if the second stream reads too early."""
    table = embq.quantize(WEIGHT, "fp32", device=gpu)
    with embq.use_stream(new_stream(gpu), gpu):
        pooled = table.lookup(*batch_on(gpu, 1, 2))
    with embq.use_stream(new_stream(gpu), gpu):
        assert embq.quantize(pooled, "fp32").dequantize().numpy()[0, 0] == 30


def test_inputs_live_until_the_gpu_has_read_them_and_no_longer(simulated_gpu):
    lookup = embq.Lookup([embq.quantize(WEIGHT, device=simulated_gpu)])
    with embq.use_stream(new_stream(simulated_gpu), simulated_gpu):
        ids, offsets = batch_on(simulated_gpu, 1, 2)
        freed, result = ids.freed, lookup(ids, offsets)
        del ids, offsets
        gc.collect()
        assert not freed
        lookup.check()
        assert freed and result.numpy()[0, 0] == 30

        all_freed = []
        for _ in range(20):
            ids, offsets = batch_on(simulated_gpu, 0)
            all_freed.append(ids.freed)
            lookup(ids, offsets)
        assert all(all_freed[:15])


def test_a_side_stream_and_a_graph_of_torchs(real_gpu):
    import embq.torch

    bag = embq.torch.QuantizedEmbeddingBag.from_pretrained(torch.tensor(W), mode="sum").to(real_gpu)
    ids, graph = torch.zeros(1, 2, dtype=torch.int64, device=real_gpu), torch.cuda.CUDAGraph()
    with torch.cuda.device(real_gpu), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        torch.cuda._sleep(100_000_000)
        assert bag(ids.fill_(1))[0, 0] == 20
        with torch.cuda.graph(graph):
            result = bag(ids)
        ids.fill_(2)
        graph.replay()
        assert result[0, 0] == 40
        embq.torch.check(bag)
