"""Tables, lookups and checkpoints, against PyTorch's own operators."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import FORMATS, OPERATORS, W, assert_same_bits, operator, random_bags

import embq


@pytest.mark.parametrize("format", OPERATORS)
def test_rows_of_any_magnitude_and_every_pooling(device, format):
    weight = torch.randn(600, 36) * torch.logspace(-9, 3, 600)[:, None]
    weight[::3] += torch.randn(200, 1)
    packed = operator(format, "prepack")(weight)
    table = embq.quantize(weight.to(device), format)
    assert (table.device, table.shape, table.nbytes) == (device, (600, 36), packed.numel())
    assert_same_bits(table.packed(), packed)
    assert_same_bits(embq.pack(weight.to(device), format), packed)
    values = operator(format, "rowwise_offsets")(packed, torch.arange(600), torch.arange(600))
    assert torch.equal(table.dequantize().cpu(), values)
    assert torch.equal(embq.unpack(packed.to(device), format, 36).cpu(), values)

    ids, offsets = torch.randint(600, (700,)).int(), torch.arange(0, 701, 7).int()
    weights = torch.randn(700)
    add_up = operator(format, "rowwise_offsets")
    sums = add_up(packed, ids, offsets, include_last_offset=True)
    batch = (ids.to(device), offsets.to(device))
    values = table.dequantize().cpu()
    for pooling, expected in {
        "sum": sums,
        "mean": sums / 7,
        "max": values[ids].view(100, 7, 36).amax(1),
        "none": values[ids],
    }.items():
        result = table.lookup(*batch, pooling=pooling)
        assert str(result.device) == device
        assert_same_bits(result, expected)
    weighted = add_up(packed, ids, offsets, per_sample_weights=weights, include_last_offset=True)
    assert_same_bits(table.lookup(*batch, weights.to(device)), weighted)
    assert_same_bits(table.lookup(*batch, dtype=torch.bfloat16), sums.bfloat16())
    table.check()


def test_features_have_their_own_tables_pooling_and_padding(device):
    a = embq.quantize(torch.tensor(W), "fp32", device=device)
    b = embq.quantize(-torch.tensor(W)[:, :2], "fp16", device=device)
    lookup = embq.Lookup([a, b, a], ["sum", "max", "mean"], [None, 0, 1])
    batch = (torch.tensor([0, 1, 2] * 3).to(device), torch.tensor([0, 3, 6, 9]).to(device))
    out = torch.full((1, 12), torch.nan).to(device)
    lookup(*batch, out=out[:, 1:11])
    assert out.tolist()[0][1:11] == [30, 33, 36, 39, -10, -11, 10, 11, 12, 13]
    assert lookup(batch[0][:0], batch[1][:1]).shape == (0, 10)
    assert lookup(batch[0][:0], batch[1] * 0).tolist() == [[0] * 10]
    with pytest.raises(ValueError, match="there are 3 offsets"):
        lookup(batch[0], batch[1][:3], out=out[:, 1:11])


def test_bad_ids_can_be_counted_instead(device):
    lookup = embq.Lookup([embq.quantize(torch.tensor(W).to(device))], tolerate_bad_ids=True)
    batch = (torch.tensor([1, 2**32 + 1, -1]).to(device), torch.tensor([0, 3]).to(device))
    assert lookup(*batch)[0, 0] == 10
    assert (lookup.check().bad_ids, lookup.check().bad_ids) == (2, 0)


def test_writing_to_a_tensor_tells_autograd():
    table, out = embq.quantize(torch.tensor(W)), torch.ones(1, 4)
    product = (torch.ones(4, requires_grad=True) * out).sum()
    table.lookup(torch.tensor([1]), torch.tensor([0, 1]), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_codes_are_kept(device):
    scale, zero_point = torch.rand(50) + 0.1, torch.rand(50) * 15
    tensor = torch.quantize_per_channel(torch.randn(50, 16), scale, zero_point, 0, torch.quint8)
    table = embq.prepack(
        *(one.to(device) for one in (tensor.int_repr(), scale, zero_point)), "int8"
    )
    ids, offsets = random_bags(50, 9)
    prepacked = torch.ops.quantized.embedding_bag_prepack(tensor)
    expected = torch.ops.quantized.embedding_bag_byte(prepacked, ids, offsets[:-1])
    assert_same_bits(table.lookup(ids.to(device), offsets.to(device)), expected)


@pytest.mark.parametrize("format", FORMATS)
def test_a_table_survives_copies_pickles_and_moves(device, format):
    rows = embq.pack(torch.randn(5, 7), format)
    table = embq.Table.from_packed(rows, format, dim=7, device=device, name="t")
    expected = rows.clone()
    rows.zero_()
    for other in (
        copy.deepcopy(table),
        pickle.loads(pickle.dumps(table)),
        table.to("cpu").to(device),
    ):
        assert repr(other) == f"embq.Table('t', {format} [5, 7] on {device})"
        assert_same_bits(other.packed(), expected)
    moved = embq.Table.from_packed(expected.to(device), format, 7, "cpu")
    assert_same_bits(moved.packed(), expected)


def test_checkpoints_keep_ties_and_meta_and_open_in_the_command(device, command):
    table = embq.quantize(torch.tensor(W).to(device), "int4")
    later = embq.quantize(torch.empty(10**9, 64, device="meta"))
    embq.save("model", {"a": table, "tied": table, "later": later})
    assert embq.load("model")["a"].device == "cpu"
    loaded = embq.load("model", device)
    assert loaded["a"] is loaded["tied"] and loaded["a"].device == device
    assert repr(loaded["later"]) == "embq.Table('later', int8 [1000000000, 64] on meta)"
    assert_same_bits(loaded["a"].packed(), table.packed())
    with pytest.raises(ValueError, match="meta"):
        loaded["later"].lookup(np.array([0]), np.array([0, 1]))
    with pytest.raises(ValueError, match="holds rows of table"):
        embq.save("model", {"a": table.to("meta")})

    embq.save("model", {"a": table})
    command("export", "model", "-o", "rows")
    assert_same_bits(
        pytest.importorskip("safetensors.torch").load_file("rows")["a"],
        embq.load("model", mmap=True)["a"].packed(),
    )
    larger = embq.Table.empty(5, 4, "int4", device)
    with pytest.raises(ValueError, match=r"int4 \[3, 4\].*int4 \[5, 4\]"):
        embq.load_into("model", {"a": larger})
    embq.load_into("model", {"a": larger}, grow=True)
    assert_same_bits(larger.packed()[:3], table.packed())


def test_threads_share_a_lookup_and_each_gets_its_own_error():
    embq.set_num_threads(2)
    assert embq.get_num_threads() == 2
    table = embq.quantize(np.arange(400.0).reshape(100, 4), "fp32")

    def look_up(id):
        try:
            return table.lookup(np.array([id]), np.array([0, 1]))[0, 0]
        except IndexError as error:
            return int(str(error).split("id ")[1].split()[0]) * 4

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(look_up, range(200))) == list(range(0, 800, 4))
    embq.set_num_threads(0)


def test_a_copy_gives_an_empty_table_its_values_or_leaves_it_as_it_was():
    source, table = embq.quantize(torch.tensor(W), "int4"), embq.Table.empty(3, 4, "int4")
    table.copy_from(source)
    with pytest.raises(ValueError, match="int8"):
        table.copy_from(embq.quantize(torch.zeros(3, 4), "int8"))
    assert_same_bits(table.packed(), source.packed())


def test_a_meta_table_replaces_stored_rows_only_when_told_to():
    embq.save("model", {"w": embq.quantize(torch.tensor(W))})
    meta = {"w": embq.Table.empty(3, 4, device="meta")}
    with pytest.raises(ValueError, match="holds rows of table 'w'"):
        embq.save("model", meta)
    assert embq.load("model")["w"].device == "cpu"
    embq.save("model", meta, discard_stored_rows=True)
    assert embq.load("model")["w"].device == "meta"


def test_one_feature_with_no_pooling_needs_no_offsets(device):
    table = embq.quantize(torch.tensor(W).to(device), "fp16")
    ids = torch.tensor([2, 0, 2]).to(device)
    assert embq.Lookup([table], pooling="none")(ids, None).cpu().tolist() == [W[2], W[0], W[2]]
    for lookup in (embq.Lookup([table]), embq.Lookup([table, table], pooling="none")):
        with pytest.raises(TypeError, match="offsets is None, but"):
            lookup(ids, None)


@pytest.mark.parametrize("hint", [1, 500, [1, 40.5], [None, 2]])
def test_a_hint_of_the_bags_lengths_changes_no_result(device, hint):
    table = embq.quantize(torch.randn(50, 24).to(device), "int4")
    batch = [part.to(device) for part in random_bags(50, 2 * 9)]
    hinted = embq.Lookup([table, table], ids_per_bag=hint)
    assert_same_bits(hinted(*batch), embq.Lookup([table, table])(*batch))


def test_a_hint_must_be_a_number_of_ids():
    table = embq.quantize(torch.tensor(W))
    with pytest.raises(TypeError, match="ids_per_bag is a str"):
        embq.Lookup([table], ids_per_bag="few")
    with pytest.raises(ValueError, match="ids_per_bag"):
        embq.Lookup([table], ids_per_bag=-1)
