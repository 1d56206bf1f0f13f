"""Code that was written for a float weight: subclasses, and reading or writing `.weight`."""

import copy
import pickle

import numpy as np
import pytest
import torch
from support import W, assert_same_bits
from torch import nn
from torch.nn import functional

import embq
import embq.torch
from embq.torch import QuantizedEmbedding, QuantizedWeight

IDS = torch.tensor([1, 2])
traces_reads = pytest.mark.skipif(
    torch.__version__ < (2, 10), reason="its compiler breaks the graph"
)


def pair(kind=nn.Embedding, device="cpu", format="fp32"):
    floats = kind(3, 4)
    floats.weight.data = torch.tensor(W)
    return embq.torch.quantize(copy.deepcopy(floats).to(device), format), floats.requires_grad_(
        False
    )


READS = {
    "slice": lambda w: w[:2] + 1,
    "row": lambda w: w[-1],
    "element": lambda w: w[1, 2][None],
    "steps and columns": lambda w: w[::2, 1:],
    "no rows": lambda w: w[5:],
    "list": lambda w: w[[2, -3, 2]],
    "ids": lambda w: w[torch.tensor([[0, 2], [1, 1]])],
    "one id": lambda w: w[torch.tensor(1)],
    "ids and columns": lambda w: w[np.array([2, 0]), [1, 3]],
    "mask": lambda w: w[torch.tensor([True, False, True])],
    "new axis": lambda w: w[None, ..., 0],
    "rows in turn": lambda w: torch.stack(list(w)),
    "arithmetic": lambda w: (2 * w - w / 4) ** 2 + -w + (torch.ones(4) - w),
    "comparison": lambda w: (w > 11).float(),
    "transposed": lambda w: torch.ones(2, 4) @ w.T + torch.ones(2, 4) @ w.t(),
    "product": lambda w: torch.ones(2, 3) @ w + (w @ torch.ones(4)).sum(),
    "function": lambda w: torch.cat([w, functional.normalize(w, dim=1)]),
    "method": lambda w: w.norm(dim=1) + w.max(1).values + w.detach().cpu().sum(),
    "linear": lambda w: functional.linear(torch.ones(2, 4), w, torch.ones(3)),
    "embedding": lambda w: functional.embedding(IDS, w, padding_idx=1),
    "bag": lambda w: functional.embedding_bag(IDS[None], w, mode="max", padding_idx=-1),
    "index_select": lambda w: w.index_select(0, IDS) + torch.index_select(w, 1, IDS).sum(),
    "numpy": lambda w: torch.tensor(np.array(w) + w.data.numpy()),
    "facts": lambda w: w.new_tensor(
        [w.dim(), w.ndim, w.numel(), len(w), w.size(1), w.is_cuda, w.requires_grad]
    ),
    "copies": lambda w: copy.deepcopy(w.data) + pickle.loads(pickle.dumps(w[:])),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_gives_what_the_float_weight_does(read):
    ours, theirs = pair()
    assert_same_bits(read(ours.weight), read(theirs.weight.data))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "slice",
        "row",
        "ids",
        "arithmetic",
        "transposed",
        "function",
        "method",
        "linear",
        "embedding",
        "bag",
        "index_select",
    ],
)
@traces_reads
def test_a_read_compiles_and_exports(name):
    class Reading(nn.Module):
        def forward(self, offset):
            return READS[name](self.table.weight) + offset

    torch.compiler.reset()
    model, offset = Reading(), torch.zeros(1)
    model.table, _ = pair()
    assert_same_bits(
        torch.compile(model, fullgraph=True, backend="aot_eager")(offset), model(offset)
    )
    assert_same_bits(torch.export.export(model, (offset,)).module()(offset), model(offset))


def test_an_index_and_a_lookup_decode_only_their_rows(monkeypatch):
    module, decoded = QuantizedEmbedding(10**6, 4), []
    decode = QuantizedWeight._decode
    monkeypatch.setattr(
        QuantizedWeight, "_decode", lambda w, ids: decoded.append(ids.numel()) or decode(w, ids)
    )
    weight = module.weight
    weight[5], weight[:2], weight[IDS], weight[IDS, :2], functional.embedding(IDS, weight)
    weight[7] = 1
    assert weight.dim == 4 and not weight.requires_grad and decoded == [1, 2, 2, 2, 2, 1]
    with pytest.raises(IndexError, match="id -1000001 "):
        weight[-1_000_001]


WRITES = [
    "m.weight.data = W + 100",
    "m.weight = nn.Parameter(W + 100, False)",
    "m.weight.data = torch.ones(5, 2)",
    "m.weight.data.copy_(W + 100)",
    "m.weight.copy_(W + 100)",
    "m.weight.data += 100",
    "m.weight += 100",
    "m.weight.data[1] = 5",
    "m.weight[1] = W[2]",
    "m.weight[[2, 1]] = W[:2]",
    "m.weight[1:, 2] *= 3",
    "m.weight[W > 11] = 0",
    "m.weight[1].zero_()",
    "m.weight[1][2] = 7",
    "m.weight.T[0] = 9",
    "m.weight.detach().view(-1)[5:7].fill_(4)",
    "m.weight.unbind()[2].add_(1)",
    "nn.init.constant_(m.weight, 3)",
    "nn.init.zeros_(m.weight[1])",
    "torch.add(W, 1, out=m.weight)",
    "functional.threshold(m.weight, 11, 0, inplace=True)",
    "m.weight.clone().zero_(); (m.weight + 1).zero_()",
    "m.weight[[1]].zero_(); W.clone().copy_(m.weight)",
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_does_what_it_does_to_the_float_weight(write):
    ours, theirs = pair()
    for module in (ours, theirs):
        exec(write, globals() | {"m": module, "W": torch.tensor(W)})
    assert isinstance(ours.weight, QuantizedWeight)
    assert_same_bits(ours(torch.arange(3)), theirs(torch.arange(3)))


def test_a_write_is_quantized_in_place_and_leaves_other_rows_bytes(device):
    module = QuantizedEmbedding.from_pretrained(torch.randn(3, 4).to(device), "int4")
    before, address = module.weight.packed(), module.weight.memory.data_ptr()
    if device == "cpu":
        module.weight.data[1] = torch.tensor(W[1])
        assert_same_bits(module.weight.packed()[::2], before[::2])
        assert_same_bits(module.weight.packed()[1], embq.pack(torch.tensor(W), "int4")[1])
    module.weight.data = (torch.tensor(W) + 100).to(device)
    assert module(IDS.to(device))[0, 0] == 110 and module.weight.memory.data_ptr() == address


def test_a_write_that_cannot_take_effect_is_refused():
    module, _ = pair(format="int4")
    with pytest.raises(embq.RowError, match="NaN"):
        module.weight[1, 0] = torch.nan
    with pytest.raises(ValueError, match="read-only"):
        module.weight.data.numpy()[1] = 0
    with pytest.raises(embq.DtypeError, match="weight is a NoneType"):
        module.weight = None
    with pytest.raises(ValueError, match="max_norm"):
        functional.embedding(IDS, module.weight, max_norm=1)
    assert module(IDS)[:, 0].tolist() == [10, 20]


class Doubled(nn.Embedding):
    def __init__(self, *shape):
        super().__init__(*shape)
        self.register_buffer("factor", torch.tensor(2.0))
        self.norm = nn.Linear(4, 4)
        self.shift = 0

    def forward(self, input):
        return super().forward(input + self.shift) * self.factor


class Called(nn.EmbeddingBag):
    def __call__(self, input):
        return super().__call__(input[None]) * 2


class Computing(nn.Embedding):
    def forward(self, input):
        cast = self.weight.to(torch.float64)[: input.shape[0]].float()
        return nn.Embedding.forward(self, input) + cast + self.weight.half()[input]


@pytest.mark.parametrize("kind", [Doubled, Called, Computing])
def test_a_subclass_keeps_its_own_code(kind):
    ours, theirs = pair(kind, format="int8")
    assert (
        isinstance(ours, kind)
        and ours.format == "int8"
        and "weight" not in dict(ours.named_parameters())
    )
    for module in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_same_bits(module(IDS), theirs(IDS))
    assert ours.weight.dtype == torch.float32


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Doubled, Computing])
@traces_reads
def test_a_subclass_compiles_as_one_graph(kind):
    ours, theirs = pair(kind)
    assert_same_bits(torch.compile(ours, fullgraph=True, backend="aot_eager")(IDS), theirs(IDS))
    assert_same_bits(torch.export.export(ours, (IDS,)).module()(IDS), theirs(IDS))


def test_a_subclass_keeps_its_own_state(device):
    ours, _ = pair(Doubled, device, "int8")
    assert ours(IDS.to(device))[:, 0].tolist() == [20, 40]
    state = ours.state_dict()
    assert state.keys() == {"factor", "norm.weight", "norm.bias", "packed_weight", "packed_format"}
    other = embq.torch.quantize(Doubled(3, 4))
    other.load_state_dict(state | {"factor": torch.tensor(3.0)})
    assert other(IDS)[0, 0] == 30
    del state["factor"]
    assert other.load_state_dict(state, strict=False) == (["factor"], [])
    with pytest.raises(ValueError, match="cannot keep the forward of Doubled, or its factor, norm"):
        embq.torch.prepare_qat(Doubled(3, 4))


def test_outside_a_forward_pass_the_weight_converts_as_a_module():
    module, _ = pair()
    assert module.weight.half() is module.weight and module(IDS).dtype == torch.float16


def test_a_tied_layer_can_compute_with_the_quantized_table():
    model = nn.Sequential(nn.Embedding(5000, 1000), nn.Linear(1000, 5000))
    model[1].weight = model[0].weight
    with pytest.raises(ValueError, match="keep_ties=True gives it the quantized table"):
        embq.torch.quantize(model)
    embq.torch.quantize(model, keep_ties=True)
    assert model[1].weight is model[0].weight
    assert model.state_dict().keys() == {"0.packed_weight", "0.packed_format", "1.bias"}
    decoded = model[0].weight.dequantize()
    torch.testing.assert_close(
        model(IDS), decoded[IDS] @ decoded.T + model[1].bias, atol=1e-3, rtol=1e-5
    )


def test_forward_hooks_keep_running_until_they_are_removed():
    module = nn.Embedding.from_pretrained(torch.tensor(W))
    module.register_forward_pre_hook(lambda _, given: given[0] - 1)
    doubling = module.register_forward_hook(lambda _, __, rows: 2 * rows)
    with pytest.raises(ValueError, match="cannot keep its forward hooks"):
        embq.torch.prepare_qat(module)
    ours = embq.torch.quantize(module, "int2")
    assert ours.format == "int2" and ours(IDS)[:, 0].tolist() == [0, 20]
    doubling.remove()
    assert ours(IDS)[:, 0].tolist() == [0, 10]
