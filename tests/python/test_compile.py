"""The lookups under torch.compile and torch.export."""

import subprocess
import sys

import pytest
import torch
from support import assert_same_bits, random_bags
from torch import nn

import embq.torch
from embq.torch import QuantizedEmbeddingBagCollection


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(20, 8, mode="sum", padding_idx=0)
        self.rows = nn.Embedding(20, 8)
        self.rows.weight = self.bag.weight
        self.other = nn.EmbeddingBag(20, 5, mode="max")
        embq.torch.quantize(self, {"other": "int8", "*": "int4"})
        self.many = QuantizedEmbeddingBagCollection.from_modules({"a": self.bag, "b": self.other})

    def forward(self, ids, offsets, weights, square):
        lengths = torch.full((2 * square.shape[0],), 2, device=square.device)
        keyed = self.many(["b", "a"], square.reshape(-1), lengths)
        return self.bag(ids, offsets, weights), self.rows(square), self.other(square), keyed["a"]


def batch(bags, device="cpu"):
    ids, offsets = random_bags(20, bags)
    given = ids, offsets[:-1].clone(), torch.randn(len(ids)), torch.randint(20, (bags + 1, 4))
    return tuple(one.to(device) for one in given)


def assert_alike(program, model, device="cpu"):
    for bags in (5, 9, 14):
        given = batch(bags, device)
        for ours, theirs in zip(program(*given), model(*given), strict=True):
            assert_same_bits(ours, theirs)


def exported(model):
    any_size = {0: torch.export.Dim.DYNAMIC}
    return torch.export.export(model, batch(7), dynamic_shapes=[any_size] * 4)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [None, True])
def test_it_compiles_as_one_graph_and_sees_a_later_load(dynamic):
    torch.compiler.reset()
    model = Model()
    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic)
    assert_alike(compiled, model)
    model.load_state_dict(Model().state_dict())
    assert_alike(compiled, model)
    ids, *rest = batch(5)
    with pytest.raises(IndexError, match="outside the table's 20 rows"):
        compiled(ids + 20, *rest)


@pytest.mark.cuda
def test_it_compiles_into_cuda_graphs(real_gpu):
    model = Model().to(real_gpu)
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for _ in range(3):
        torch.manual_seed(1)
        assert_alike(compiled, model, real_gpu)
    embq.torch.check(compiled)


@pytest.mark.slow
def test_an_exported_program_runs_in_another_process():
    model, given = Model(), batch(4)
    program = exported(model)
    assert str(program.graph).count("torch.ops.embq.lookup") == 4
    assert_alike(program.module(), model)
    torch.export.save(program, "model.pt2")
    torch.save((given, model(*given)), "batch")
    script = (
        "import torch, embq.torch\n"
        "given, expected = torch.load('batch')\n"
        "assert all(map(torch.equal, torch.export.load('model.pt2').module()(*given), expected))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("pooling", ["mean", "none"])
def test_the_operator_passes_torchs_own_checks(pooling):
    weight = Model().other.weight
    call = ([weight.memory] * 2, weight.feature(pooling) * 2, *random_bags(20, 6), None, torch.half)
    assert set(torch.library.opcheck(torch.ops.embq.lookup.default, call).values()) == {"SUCCESS"}
