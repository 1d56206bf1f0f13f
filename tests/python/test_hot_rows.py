"""Tables that exceed a GPU's memory, or a process's."""

import copy
import io
import os
import pickle
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from files import PROGRAM
from safetensors.numpy import save_file
from support import assert_same_bits, random_bags
from torch import nn

import embq
import embq.torch

ROWS, DIM, HOT_BYTES = 600, 16, 4000


@pytest.mark.cuda
@pytest.mark.parametrize("keys", [None, torch.arange(ROWS) * 7])
def test_a_table_gives_the_cpus_bits_and_says_how_it_fares(torch_gpu, keys):
    weight = torch.randn(ROWS, DIM)
    plain = embq.quantize(weight, keys=keys)
    table = embq.quantize(weight, device=torch_gpu, keys=keys, hot_bytes=HOT_BYTES)
    assert plain.hot is None and table.hot.hot_rows == 0 and table.hot.host_bytes > plain.nbytes
    ids, offsets = torch.arange(10) * 7, torch.tensor([0, 4, 10])
    lookup = embq.Lookup([table])
    for _ in range(4):
        pooled = lookup(ids.to(torch_gpu), offsets.to(torch_gpu))
        assert_same_bits(pooled, embq.Lookup([plain])(ids, offsets))
        table.refresh()
    assert table.hot.hit_rate == 0.75
    assert table.hot_rows().tolist() == (ids if keys is None else ids // 7).tolist()

    twin = pickle.loads(pickle.dumps(table))
    twin.set_hot(table.hot_rows())
    assert twin.hot[:3] == table.hot[:3]
    assert_same_bits(twin.packed(), plain.packed())
    twin.set_hot([5, 3])
    assert twin.hot_rows().tolist() == [3, 5]


@pytest.mark.cuda
def test_loads_and_followers_take_hot_bytes(gpu):
    source = embq.quantize(np.ones((ROWS, DIM), np.float32))
    embq.save("c", {"w": source})
    slots = embq.load("c", gpu, hot_bytes="4kB")["w"].hot.slots
    assert slots == source.to(gpu, hot_bytes=HOT_BYTES).hot.slots > 0
    assert embq.follow("c", gpu, hot_bytes=HOT_BYTES).tables["w"].hot.slots == slots
    assert 3000 < embq.Table.memory_size(ROWS, DIM, "int8", gpu, hot_bytes=HOT_BYTES) <= HOT_BYTES


def test_wrong_uses_are_named():
    table = embq.quantize(torch.randn(ROWS, DIM))
    with pytest.raises(ValueError, match=r"for a GPU.*mmap=True"):
        table.to("cpu", hot_bytes=HOT_BYTES)
    with pytest.raises(ValueError, match="hot_bytes is 0 bytes"):
        table.to("cpu", hot_bytes=0)
    with pytest.raises(ValueError, match="made without hot_bytes"):
        table.refresh()
    with pytest.raises(ValueError, match="mmap=True"):
        embq.Lookup([table], prefetch=True)
    with pytest.raises(ValueError, match="for a GPU"):
        embq.torch.offload(make_model(), HOT_BYTES, "cpu")
    with pytest.raises(ValueError, match="no hot rows"):
        embq.torch.refresh(make_model())


def test_a_trace_is_replayed_without_a_gpu():
    rows = np.arange(1000, dtype=np.int32) % 8
    result = embq.replay_trace(rows, (ROWS, DIM), "int8", HOT_BYTES)
    assert result.slots < ROWS and result[1:] == (1, 1, 0)
    assert embq.replay_trace(rows, (ROWS, DIM), "int8", "4kB", refresh_ids=1000).hit_rate == 0


def make_model(seed=0):
    torch.manual_seed(seed)
    model = nn.ModuleDict(
        {
            "bag": nn.EmbeddingBag(ROWS, DIM, include_last_offset=True),
            "rows": nn.Embedding(ROWS, DIM),
            "small": nn.Embedding(3, DIM),
        }
    )
    embq.torch.quantize(model, {"bag": "int4", "*": "tq4"})
    model["keyed"] = embq.torch.QuantizedEmbedding.from_pretrained(
        torch.randn(ROWS, DIM), keys=torch.arange(ROWS).flip(0)
    )
    model["both"] = embq.torch.QuantizedEmbeddingBagCollection.from_modules({"f": model["bag"]})
    return model


def results_of(model, device):
    torch.manual_seed(1)
    ids, offsets = (one.to(device) for one in random_bags(ROWS, 5))
    return [
        model["bag"](ids, offsets),
        model["rows"](ids),
        model["small"](ids % 3),
        model["keyed"](ids),
        model["both"](["f"], ids, offsets.diff()).values(),
    ]


def assert_serves(model, expected, device):
    """Once to warm its rows, and once from them."""
    hits = []
    for _ in range(2):
        for ours, theirs in zip(
            results_of(model, device), results_of(expected, "cpu"), strict=True
        ):
            assert_same_bits(ours, theirs)
        hits.append(embq.torch.refresh(model).hits)
    assert hits[1] - hits[0] > 30
    memory = [model[name].weight.memory for name in ("bag", "rows", "small")]
    assert sum(map(len, memory)) <= 3 * HOT_BYTES


def through_pickle(model):
    """A stand-in for a CUDA tensor would come back on the CPU, so empty ones go by their device."""

    class Writer(pickle.Pickler):
        def persistent_id(self, value):
            return str(value.device) if type(value) is torch.Tensor and not value.numel() else None

    class Reader(pickle.Unpickler):
        def persistent_load(self, device):
            return torch.empty(0, device=device)

    Writer(written := io.BytesIO()).dump(model)
    return Reader(io.BytesIO(written.getvalue())).load()


@pytest.mark.cuda
def test_an_offloaded_model_is_served_copied_saved_and_moved(torch_gpu):
    plain, other = make_model(), make_model(2)
    model = embq.torch.offload(make_model(), 3 * HOT_BYTES, torch_gpu).to(torch_gpu)
    assert_serves(model, plain, torch_gpu)
    assert model["small"].weight.table().hot is None
    twin = copy.deepcopy(model)
    assert_serves(through_pickle(model), plain, torch_gpu)
    model.load_state_dict(other.state_dict())
    assert_serves(model, other, torch_gpu)
    assert_serves(twin, plain, torch_gpu)
    plain.load_state_dict(model.state_dict())
    embq.torch.save(model, "c")
    embq.torch.load(twin, "c")
    assert_serves(twin, plain, torch_gpu)
    for ours, theirs in zip(
        results_of(model.to("cpu"), "cpu"), results_of(other, "cpu"), strict=True
    ):
        assert_same_bits(ours, theirs)


@pytest.mark.cuda
@pytest.mark.parametrize("place", ["meta", "cpu"])
def test_a_model_follows_deltas_with_hot_rows(torch_gpu, place):
    plain, model = make_model(), make_model(2).to(place)
    embq.torch.save(plain, "c")
    follower = embq.torch.follow(model, "c", torch_gpu, hot_bytes=3 * HOT_BYTES)
    assert_serves(model, plain, torch_gpu)
    for name in ("bag", "keyed"):
        plain[name].weight.table().update(torch.arange(ROWS // 2), torch.randn(ROWS // 2, DIM))
    embq.torch.save(plain, "c", delta=True)
    assert follower.advance()
    assert_serves(model, plain, torch_gpu)


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["auto", "row", "replicate"])
def test_a_sharded_module_gets_hot_rows_from_its_plan(torch_gpu, _one_rank, kind):
    torch.manual_seed(0)
    bags = embq.torch.quantize(nn.ModuleDict({"f": nn.EmbeddingBag(20_000, DIM, mode="sum")}))
    whole = embq.torch.QuantizedEmbeddingBagCollection.from_modules(bags)
    memory = {"memory_bytes": 100_000, "host_memory_bytes": 10**7}
    sharded = embq.torch.ShardedEmbeddingBagCollection(
        whole, device=torch_gpu, kind=kind, batch=5, ids_per_bag=6, **memory
    )
    ids, offsets = random_bags(20_000, 5)
    for _ in range(2):
        pooled = sharded(["f"], ids.to(torch_gpu), offsets.diff().to(torch_gpu))
        assert_same_bits(pooled.values(), whole(["f"], ids, offsets.diff()).values())
        totals = embq.torch.refresh(sharded)
    assert totals.hit_rate == 0.5
    sharded.load_state_dict(sharded.state_dict())
    sharded.save("c")
    assert_same_bits(next(iter(embq.load("c").values())).packed(), bags["f"].weight.packed())


@pytest.fixture
def large_table():
    """Saved as "model", with a batch whose ids lie in many pages."""
    rows = 500_000
    seed = embq.pack(np.random.default_rng(0).standard_normal((999, 128), np.float32), "fp16")
    table = embq.Table.from_packed(np.resize(seed, (rows, seed.shape[1])), "fp16")
    embq.save("model", {"w": table})
    return table, np.random.default_rng(1).permutation(rows)[:1000], np.arange(0, 1001, 10)


def test_a_mapped_checkpoint_may_exceed_the_memory_limit(large_table):
    (table, ids, offsets), limit = large_table, 32 << 20
    assert table.nbytes > 3 * limit
    save_file({"w.indices": ids, "w.offsets": offsets}, "batch")
    command = [PROGRAM, "lookup", "model", "--batch=batch", "--output=out", "--device=cpu"]

    def errors_of(*options):
        ran = subprocess.run(
            ["prlimit", f"--data={limit}", *command, *options],
            env=os.environ | {"EMBQ_NUM_THREADS": "1"},
            stderr=subprocess.PIPE,
            text=True,
        )
        return ran.returncode and ran.stderr

    assert "out of memory" in errors_of()
    for options in (["--map"], ["--map", "--prefetch"]):
        assert not errors_of(*options)
        assert Path("out").read_bytes().endswith(embq.Lookup([table])(ids, offsets).tobytes())
        Path("out").unlink()


def test_prefetching_spares_a_lookup_its_page_faults(large_table):
    table, ids, offsets = large_table

    def faults_of(prefetch):
        lookup = embq.Lookup(embq.load("model", mmap=True).values(), prefetch=prefetch)
        with next(Path("model").glob("*.safetensors")).open("rb") as file:  # loading has read it
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_majflt
        assert_same_bits(lookup(ids, offsets), embq.Lookup([table])(ids, offsets))
        return resource.getrusage(resource.RUSAGE_SELF).ru_majflt - before

    if subprocess.check_output(["stat", "-f", "-c%T", "."]).strip() in (b"tmpfs", b"ramfs"):
        pytest.skip("this file system keeps its pages in memory")
    assert faults_of(False) > len(ids) // 2
    assert faults_of(True) < len(ids) // 8
