"""embq.torch.quantize, and the modules that it makes."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from conftest import IS_SIMULATED
from support import FORMATS, W, assert_same_bits, random_bags
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized

import embq
import embq.torch
from embq.torch import QuantizedEmbedding, QuantizedEmbeddingBag, _swapping
from embq.torch._ops import tables


def exact(kind, device="cpu", **options):
    """Its values are small whole numbers, so that every order of adding gives the same bits."""
    weight = torch.randint(-50, 50, (20, 6)).float().to(device)
    return kind.from_pretrained(weight, **options)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("padding_idx", [None, 3, -1])
def test_a_bag_takes_and_gives_what_pytorchs_does(device, mode, last, padding_idx):
    theirs = exact(nn.EmbeddingBag, mode=mode, include_last_offset=last, padding_idx=padding_idx)
    ours = embq.torch.quantize(copy.deepcopy(theirs).to(device), "fp16")
    assert (ours.mode, ours.padding_idx) == (mode, theirs.padding_idx)
    ids, offsets = random_bags(20, 30)
    offsets = offsets if last else offsets[:-1]
    square = torch.randint(20, (7, 5))
    calls = [(ids, offsets), (ids.int(), offsets.int()), (square,), (square.T,), (square[:0],)]
    if mode == "sum":
        calls += [
            (ids, offsets, torch.randint(4, ids.shape).float()),
            (square, None, square.float()),
        ]
    for call in calls:
        result = ours(*(None if one is None else one.to(device) for one in call))
        assert str(result.device) == device
        theirs.include_last_offset = last and call[0].dim() == 1  # else torch 2.5 drops a bag
        assert torch.equal(result.cpu(), theirs(*call))
    embq.torch.check(ours)


def test_a_nested_input():
    theirs = exact(nn.EmbeddingBag, mode="sum", include_last_offset=True)
    ids = torch.nested.nested_tensor_from_jagged(*random_bags(20, 5))
    assert torch.equal(
        embq.torch.quantize(copy.deepcopy(theirs), "fp16")(ids), theirs(ids.values(), ids.offsets())
    )


@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 3, 4)])
def test_an_embedding_takes_any_shape_and_gives_the_padding_row_as_it_is(device, shape):
    theirs = exact(nn.Embedding, padding_idx=1)
    ours = embq.torch.quantize(copy.deepcopy(theirs).to(device), "bf16")
    ids = torch.randint(3, shape)
    assert ours.padding_idx == 1
    assert torch.equal(ours(ids.to(device)).cpu(), theirs(ids))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ((torch.tensor([0]),), "needs 1-D offsets"),
        ((torch.tensor([[0]]), torch.tensor([0])), "offsets must be None"),
        ((torch.tensor([0, 1]), torch.tensor([1])), "is 1, and must be 0"),
        ((torch.tensor([[[0]]]),), "1-D or 2-D"),
        ((torch.tensor([[0]]), None, torch.ones(2)), "per_sample_weights has shape"),
        ((torch.tensor([[0.0]]),), "indices has dtype float32"),
    ],
)
def test_a_wrong_call_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        QuantizedEmbeddingBag(3, 4, mode="sum")(*call)


def test_the_weights_of_a_bag_get_their_gradient(device):
    weights = torch.ones(1, 2).to(device).requires_grad_()
    bag = QuantizedEmbeddingBag.from_pretrained(torch.tensor(W), mode="sum").to(device)
    output = bag(torch.tensor([[1, 2]]).to(device), None, weights)
    assert output[0, 0] == 30
    if device == "cpu" or not IS_SIMULATED:  # autograd's threads do not see the simulator's tensors
        assert torch.autograd.grad(output.sum(), weights)[0].tolist() == [[46, 86]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("last", [False, True])
def test_that_gradient_is_pytorchs(dtype, last):
    theirs = exact(nn.EmbeddingBag, mode="sum", padding_idx=3, include_last_offset=last).to(dtype)
    ours = embq.torch.quantize(copy.deepcopy(theirs.requires_grad_()), "fp16")
    ids, offsets = random_bags(20, 30)
    weights = torch.randn(len(ids), dtype=dtype, requires_grad=True)
    upstream = torch.randint(5, (30, 6)).to(dtype)
    call = (ids, offsets if last else offsets[:-1], weights)
    found, expected = (torch.autograd.grad(one(*call), weights, upstream) for one in (ours, theirs))
    assert found[0].dtype == dtype and torch.equal(found[0], expected[0])


def test_tolerated_bad_ids_add_nothing_and_are_counted(device):
    weight = torch.tensor(W).to(device)
    floats = {
        "bag": nn.EmbeddingBag.from_pretrained(weight),
        "rows": nn.Embedding.from_pretrained(weight),
    }
    model = embq.torch.quantize(nn.ModuleDict(floats), tolerate_bad_ids=True)
    ids = torch.tensor([[1, 3, -1, 2]]).to(device)
    assert model["bag"](ids)[0, 0] == 15
    assert model["rows"](ids)[0, :, 0].tolist() == [10, 0, 0, 20]
    assert embq.torch.check(model) == (4, 0, 0, 0)
    assert embq.torch.check(model).bad_ids == 0
    model["bag"].tolerate_bad_ids = False
    with pytest.raises(embq.BatchError, match="id 3 "):
        model["bag"](ids)
        embq.torch.check(None)


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@pytest.mark.parametrize("change", [embq.torch.quantize, embq.torch.prepare_qat])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_an_embedding_takes_nested_ids(layout, change):
    module = change(nn.Embedding.from_pretrained(torch.tensor(W), freeze=False))
    ids = torch.nested.nested_tensor([torch.tensor([0, 1]), torch.tensor([2])], layout=layout)
    rows = module(ids)
    assert rows.layout == layout and [one[:, 0].tolist() for one in rows.unbind()] == [
        [0, 10],
        [20],
    ]
    assert layout is torch.strided or rows.shape[1] == ids.shape[1]
    assert rows.requires_grad == (change is embq.torch.prepare_qat)


def misaligned(tensor):
    data = bytearray(b"." + tensor.numpy().tobytes())
    return torch.frombuffer(data, dtype=tensor.dtype, offset=1).view(tensor.shape)


def test_tensors_at_odd_addresses_as_mapped_files_have_them():
    floats = nn.EmbeddingBag.from_pretrained(misaligned(torch.tensor(W)), mode="sum")
    call = (torch.tensor([1, 2]), torch.tensor([0]), torch.tensor([2.0, 1]))
    assert embq.torch.quantize(floats)(*map(misaligned, call))[0, 0] == 40


@pytest.mark.parametrize("change", [embq.torch.quantize, embq.torch.prepare_qat])
def test_a_model_with_no_tables_is_a_warning(change):
    with pytest.warns(UserWarning, match="the Linear has no embedding tables"):
        change(nn.Linear(1, 1))


def test_many_exact_names_are_not_each_tried_on_every_module(monkeypatch):
    tried = []
    monkeypatch.setattr(_swapping, "fnmatchcase", lambda *call: tried.append(call))
    model = nn.ModuleList(nn.Embedding(1, 1) for _ in range(50))
    embq.torch.quantize(model, {str(at): "fp16" for at in range(50)})
    assert model[49].format == "fp16" and not tried


def test_a_bad_id_is_raised_at_once_or_by_check(device):
    model = embq.torch.quantize(nn.ModuleDict({"users": exact(nn.EmbeddingBag, device)}))
    with pytest.raises(IndexError, match="id 20 " if device == "cpu" else "'users': .*id 20 "):
        model["users"](torch.tensor([[1, 20]]).to(device))
        embq.torch.check(model)
    embq.torch.check(model)


def test_each_table_can_have_its_own_format():
    def model():
        return nn.ModuleDict({name: exact(nn.Embedding) for name in ("a1", "a2", "b", "c")})

    def formats(choice):
        return [
            getattr(one, "format", None) for one in embq.torch.quantize(model(), choice).values()
        ]

    assert formats({"a1": "INT2", "a*": "int4", "c": None, "*": "int8"}) == [
        "int2",
        "int4",
        "int8",
        None,
    ]
    assert formats({"b": "fp16"}) == [None, None, "fp16", None]
    assert formats(lambda name, module: "int4" if name < "b" else None) == [
        "int4",
        "int4",
        None,
        None,
    ]
    with pytest.raises(ValueError, match="'d' matches no embedding module"):
        formats({"d": "int8"})
    with pytest.raises(ValueError, match="int3"):
        embq.torch.quantize(nn.Linear(1, 1), "int3")


def tied_model(device="cpu"):
    bag, other = exact(nn.EmbeddingBag, device), exact(nn.Embedding, device)
    other.weight = bag.weight
    later = nn.EmbeddingBag(10**9, 64, device="meta")
    return nn.ModuleDict({"bag": bag, "again": nn.Sequential(bag), "other": other, "later": later})


def assert_tied(model):
    assert model["bag"] is model["again"][0] and model["bag"].weight is model["other"].weight
    assert model["later"].weight.is_meta and model["later"].num_embeddings == 10**9


def test_what_is_shared_stays_so_meta_stays_meta_and_a_second_call_changes_nothing(device):
    model = tied_model(device).eval()
    expected = embq.pack(model["bag"].weight, "int4")
    assert embq.torch.quantize(model, "int4") is model
    assert_tied(model)
    assert not model["bag"].training and isinstance(model["other"], QuantizedEmbedding)
    assert_same_bits(model["bag"].weight.packed(), expected)
    before = list(model.modules())
    with pytest.warns(UserWarning, match="'bag' stays int4, since it is quantized already"):
        embq.torch.quantize(model, {"bag": "int2", "*": "int4"})
    assert list(model.modules()) == before and model["bag"].format == "int4"
    assert model["later"](torch.empty(5, 3, dtype=torch.int64, device="meta")).shape == (5, 64)
    with pytest.raises(ValueError, match="a table is on meta"):
        model["later"](torch.tensor([[0]]))


def with_hook(module):
    module.register_full_backward_hook(lambda *_: None)
    return module


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.EmbeddingBag(3, 4, max_norm=1), "'odd' cannot keep max_norm"),
        (lambda: with_hook(nn.Embedding(3, 4)), "'odd' cannot keep its backward hooks"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Embedding(3, 4)), "parametrized"),
        (lambda: nn.Embedding.from_pretrained(torch.tensor([[0], [torch.nan]])), "'odd'.*row 1"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name_and_nothing_is_swapped(make, message):
    model = nn.ModuleDict({"usual": nn.Embedding(3, 4), "odd": make()})
    with pytest.raises(ValueError, match=message):
        embq.torch.quantize(model)
    assert type(model["usual"]) is nn.Embedding
    assert embq.torch.quantize(model, {"odd": None, "*": "int8"})["usual"].format == "int8"


def test_ties_that_cannot_hold_are_refused():
    model = nn.ModuleDict({"words": nn.Embedding(3, 4), "head": nn.Linear(4, 3)})
    model["head"].weight = model["words"].weight
    with pytest.raises(ValueError, match=r"'words' cannot keep its tie to 'head\.weight'"):
        embq.torch.quantize(model)
    assert embq.torch.quantize(model, untie=True)["words"].format == "int8"
    with pytest.raises(ValueError, match="'bag' and 'other' share a weight"):
        embq.torch.quantize(tied_model(), {"other": "int4", "*": "int8"})
    with pytest.raises(ValueError, match="are one module"):
        embq.torch.quantize(tied_model(), {"bag": "int4", "again.0": "int8"})


@pytest.mark.parametrize("format", FORMATS)
def test_to_moves_the_table_and_sets_the_outputs_dtype(device, format):
    bag, ids = embq.torch.quantize(exact(nn.EmbeddingBag), format), torch.randint(20, (4, 3))
    expected, rows = bag(ids), bag.weight.packed()
    for dtype in (torch.float16, torch.bfloat16, torch.float64):
        assert_same_bits(bag.to(device, dtype)(ids.to(device)), expected.to(dtype))
    assert str(bag.weight.device) == device
    assert_same_bits(bag.cpu().float()(ids), expected)
    assert_same_bits(bag.weight.packed(), rows)
    with pytest.raises(NotImplementedError, match="meta"):
        bag.to("meta").to("cpu")
    assert bag.to_empty(device=device)(ids.to(device)).tolist() == [[0] * 6] * 4


@pytest.mark.cuda
def test_memory_that_was_moved_behind_the_modules_back_is_refused(torch_gpu):
    bag = QuantizedEmbeddingBag(3, 4)
    bag.weight.memory = bag.weight.memory.to(torch_gpu)
    with pytest.raises(ValueError, match="laid out for another kind of device"):
        bag(torch.tensor([[0]]).to(torch_gpu))


def through_torch_save(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(
        io.BytesIO(file.getvalue()), {"cuda:0": "cpu", "cuda:1": "cpu"}, weights_only=False
    )


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), through_torch_save]
)
def test_a_copy_has_its_own_memory_and_the_same_ties(device, duplicate):
    model, ids = embq.torch.quantize(tied_model(device), "int4"), torch.tensor([[1, 2]])
    expected = model["bag"](ids.to(device))
    twin = duplicate(model)
    model["bag"].load_state_dict(QuantizedEmbeddingBag(20, 6, "int4").state_dict())
    assert_tied(twin)
    assert_same_bits(twin["bag"](ids.to(twin["bag"].weight.device)), expected)


@pytest.mark.parametrize("share", [nn.Module.share_memory, ForkingPickler.dumps])
def test_sharing_memory_leaves_borrowed_tables_valid(share):
    module = QuantizedEmbedding.from_pretrained(torch.randn(50000, 64))
    table, state, expected = module.weight.table(), module.state_dict(), module.weight.packed()
    share(module)
    for rows in (table.packed(), state["packed_weight"], module.weight.packed()):
        assert_same_bits(rows, expected)
    assert module.weight.memory.is_shared() == (share is nn.Module.share_memory)


def test_a_freed_module_leaves_nothing_behind(device):
    before = len(tables._lookups), len(tables._tables)
    for value in range(20):
        weight = torch.full((2, 4), float(value))
        module = QuantizedEmbedding.from_pretrained(weight.to(device))
        assert module(torch.tensor(1).to(device))[0] == value
    del module
    assert len(tables._lookups) <= before[0] and len(tables._tables) <= before[1]


@pytest.mark.parametrize("bits", [8, 4])
def test_pytorchs_quantized_modules_and_their_state_are_taken_over(device, bits):
    theirs = nn.ModuleDict({"bag": nn.EmbeddingBag(20, 8, mode="sum"), "rows": nn.Embedding(20, 8)})
    dtype = torch.quint8 if bits == 8 else torch.quint4x2
    for name, kind in (("bag", quantized.EmbeddingBag), ("rows", quantized.Embedding)):
        observer = quantization.PerChannelMinMaxObserver(
            0, dtype, torch.per_channel_affine_float_qparams
        )
        weight = observer(theirs[name].weight.detach())
        tensor = torch.quantize_per_channel(weight, *observer.calculate_qparams(), 0, dtype)
        theirs[name] = kind(20, 8, _weight=tensor, dtype=dtype)
    ids, offsets = random_bags(20, 9)
    expected = theirs["bag"](ids, offsets[:-1]), theirs["rows"](ids)
    bag = QuantizedEmbeddingBag(20, 8, f"int{bits}", mode="sum")
    loaded = nn.ModuleDict({"bag": bag, "rows": QuantizedEmbedding(20, 8, f"int{bits}")}).to(device)
    loaded.load_state_dict(theirs.state_dict())
    with pytest.warns(UserWarning, match=r"stays int[84], since it is quantized already"):
        taken = embq.torch.quantize(theirs, "int2")
    for ours in (loaded, taken.to(device)):
        assert ours["bag"].format == f"int{bits}"
        assert_same_bits(ours["bag"](ids.to(device), offsets[:-1].to(device)), expected[0])
        assert_same_bits(ours["rows"](ids.to(device)), expected[1])


@pytest.mark.parametrize(
    ("dtype", "top"), [(torch.quint8, 255), (torch.quint4x2, 15), (torch.quint2x4, 3)]
)
def test_a_per_channel_tensor_of_an_odd_dim(dtype, top):
    values = torch.randint(top + 1, (7, 5)) * 0.5 - 1
    tensor = torch.quantize_per_channel(
        values, torch.full((7,), 0.5), torch.full((7,), 2.0), 0, dtype
    )
    assert torch.equal(QuantizedEmbedding.from_pretrained(tensor).weight.dequantize(), values)


def test_other_quantized_tensors_are_refused_and_an_ignored_mode_is_pointed_out():
    with pytest.raises(ValueError, match="for each row"):
        QuantizedEmbedding.from_pretrained(
            torch.quantize_per_tensor(torch.ones(2, 2), 1, 0, torch.quint8)
        )
    with pytest.warns(UserWarning, match="ignored it and gave sums"):
        assert embq.torch.quantize(quantized.EmbeddingBag(3, 4, mode="mean")).mode == "mean"
