"""Batches in which each feature has its own number of bags."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchrec
from support import assert_same_bits

import embq
from embq._arrays import Workspaces
from embq._borrowing import Family
from embq._devices import CPU, parse_device

SIZES, DIMS = [1, 5, 2], [8, 4, 12]
INVERSE = [[0, 0, 0, 0, 0], [4, 2, 0, 1, 3], [1, 1, 0, 1, 0]]
LENGTHS = [9, 1, 0, 2, 1, 1, 3, 4]


@pytest.fixture
def weights():
    return [torch.randint(-9, 9, (20, dim)).float() for dim in DIMS]


def bags(device="cpu"):
    offsets = torch.tensor([0, *np.cumsum(LENGTHS)])
    return torch.randint(20, (sum(LENGTHS),)).to(device), offsets.to(device)


def test_first_bags_let_features_come_in_any_order(weights, device):
    tables = [embq.quantize(one.to(device), "fp32") for one in weights[:2]]
    lookup, (ids, offsets) = embq.Lookup(tables), bags(device)
    every_bag = [one.lookup(ids, offsets).cpu() for one in tables]
    out = torch.empty(3, sum(DIMS[:2]), device=device)
    assert lookup(ids, offsets, out=out, first_bags=[5, 0]) is out
    assert_same_bits(out.cpu(), torch.cat([every_bag[0][5:], every_bag[1][:3]], 1))
    in_turn = lookup(ids, offsets, batch_sizes=[1, 2], first_bags=[7, 3]).cpu()
    assert_same_bits(in_turn, torch.cat([every_bag[0][7], every_bag[1][3:5].flatten()]))
    with pytest.raises(ValueError, match="first_bags needs out or batch_sizes"):
        lookup(ids, offsets, first_bags=[5, 0])
    with pytest.raises(ValueError, match="first_bags"):
        lookup(ids, offsets, out=out, first_bags=[6, 0])


def test_the_expanded_result_is_torchrecs(weights):
    names = ["user", "item", "context"]
    configs = [
        torchrec.EmbeddingBagConfig(20, dim, name, feature_names=[name])
        for name, dim in zip(names, DIMS, strict=True)
    ]
    theirs = torchrec.EmbeddingBagCollection(configs)
    theirs.load_state_dict(
        {f"embedding_bags.{n}.weight": w for n, w in zip(names, weights, strict=True)}
    )
    ids, offsets = bags()
    inverse = torch.tensor(INVERSE)
    batch = torchrec.KeyedJaggedTensor(
        names,
        ids,
        offsets=offsets,
        stride_per_key_per_rank=[[size] for size in SIZES],
        inverse_indices=(names, inverse),
    )
    lookup = embq.Lookup([embq.quantize(weight, "fp32") for weight in weights])
    ours = lookup(ids, offsets, batch_sizes=batch.stride_per_key(), inverse_indices=inverse)
    assert_same_bits(ours, theirs(batch).values().detach())


@pytest.mark.filterwarnings("ignore:offsets run from")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_come_in_turn_or_expanded(weights, device, dtype):
    tables = [embq.quantize(weight.to(device), "int4") for weight in weights]
    ids, offsets = bags(device)
    factors = torch.rand(len(ids)).to(device)
    starts = np.cumsum([0, *SIZES])
    alone = [
        embq.Lookup([table])(ids, offsets[start : start + size + 1], factors, dtype=dtype).cpu()
        for table, start, size in zip(tables, starts, SIZES, strict=False)
    ]
    lookup = embq.Lookup(tables)
    flat = lookup(ids, offsets, factors, dtype=dtype, batch_sizes=np.array(SIZES))
    assert_same_bits(flat.cpu(), torch.cat([part.flatten() for part in alone]))
    out = torch.empty(5, sum(DIMS), dtype=dtype).to(device)
    inverse = torch.tensor(INVERSE, dtype=torch.int32).to(device)
    assert lookup(ids, offsets, factors, out, batch_sizes=SIZES, inverse_indices=inverse) is out
    expected = torch.cat([part[index] for part, index in zip(alone, INVERSE, strict=True)], 1)
    assert_same_bits(out.cpu(), expected)


@pytest.mark.cuda
def test_a_workspace_that_is_outgrown_is_kept_for_graphs(gpu):
    workspaces, device = Workspaces(), parse_device(gpu, CPU)
    first = weakref.ref(workspaces.get(100, Family.DLPACK, device).owner[1])
    assert workspaces.get(101, Family.DLPACK, device).shape == (200,)
    assert first() is not None


def test_a_bad_inverse_index_is_raised_and_counted(weights):
    lookup = embq.Lookup([embq.quantize(weights[0].numpy())] * 2, tolerate_bad_ids=True)
    ids, offsets, out = np.arange(3), np.arange(4), np.ones((2, 16), np.float32)
    with pytest.raises(embq.BatchError, match=r"inverse_indices\[0\]\[1\] is 1"):
        lookup(
            ids, offsets, out=out, batch_sizes=[1, 2], inverse_indices=np.array([[0, 1], [0, 1]])
        )
    assert not out[1, :8].any() and out[1, 8:].any()
    assert lookup.check().bad_bags == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batch_sizes": [3]}, embq.ArgumentError, "1 batch_sizes for 2 features"),
        ({"batch_sizes": [4, -1]}, embq.ArgumentError, r"batch_sizes\[1\] is -1"),
        ({"batch_sizes": [2, 10**8]}, embq.ArgumentError, "add up to 100000002 bags"),
        ({"batch_sizes": 3}, embq.DtypeError, "batch_sizes is a int"),
        ({"batch_sizes": [1.5, 1.5]}, TypeError, "is 1.5, and must be an integer"),
        ({"batch_sizes": [1, 2], "out": np.empty((3, 8), np.float32)}, embq.ArgumentError, "1-D"),
        ({"batch_sizes": [1, 2], "inverse_indices": np.zeros(2, int)}, embq.ArgumentError, "2-D"),
        ({"inverse_indices": np.zeros((2, 2), int)}, embq.ArgumentError, "no batch_sizes"),
    ],
)
def test_a_wrong_call_names_its_cause(weights, options, error, message):
    lookup = embq.Lookup([embq.quantize(weights[0].numpy())] * 2)
    with pytest.raises(error, match=message):
        lookup(np.arange(3), np.arange(4), **options)


def test_a_sharded_lookup_takes_a_batch_for_each_feature(weights):
    names = ["a", "b", "c"]
    tables = {
        name: embq.quantize(w, "fp32", name=name) for name, w in zip(names, weights, strict=True)
    }
    kinds = dict(zip(names, ["row", "column", "replicate"], strict=True))
    spec = [
        {"name": n, "rows": 20, "dim": t.dim, "format": "fp32", "kind": kinds[n], "ids_per_bag": 9}
        for n, t in tables.items()
    ]
    plan = embq.Plan({"tables": spec}, ranks=2)
    ids, offsets = bags()
    options = {"batch_sizes": SIZES, "inverse_indices": torch.tensor(INVERSE)}

    def serve(communicator):
        own = embq.place(tables, plan, communicator.rank)
        lookup = embq.Lookup(own.values(), communicator=communicator, plan=plan, batch=[1, 5, None])
        result = lookup(ids, offsets, **options)
        with pytest.raises(embq.ArgumentError, match="feature 0 has 2 bags"):
            lookup(ids, offsets, batch_sizes=[2, 4, 2])
        return result

    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(serve, embq.Communicator.threads(2)):
            assert_same_bits(result, embq.Lookup(tables.values())(ids, offsets, **options))
