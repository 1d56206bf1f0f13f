"""Bytes and results against FBGEMM's and TorchRec's."""

import copy
import subprocess
import sys

import pytest
import torch
from support import assert_same_bits, random_bags

import embq
import embq.torch
from embq.torch import QuantizedEmbeddingBagCollection, TableConfig

if not torch.cuda.is_available():  # a GPU host need not have them
    import torchrec
torchrec = pytest.importorskip("torchrec")

from fbgemm_gpu.split_embedding_configs import SparseType  # noqa: E402
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (  # noqa: E402
    EmbeddingLocation,
    IntNBitTableBatchedEmbeddingBagsCodegen,
    PoolingMode,
)
from torchrec.quant import EmbeddingBagCollection as TheirCollection  # noqa: E402

BITS = {"int8h": 8, "int4": 4, "int2": 2}
DTYPES = {"int8h": torch.qint8, "int4": torch.quint4x2, "int2": torch.quint2x4, "fp16": torch.half}


@pytest.mark.parametrize("format", BITS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("dim", [8, 40, 128])
def test_fbgemms_quantizer_gives_the_same_bytes(device, format, dtype, dim):
    weight = torch.randn(3000, dim) * torch.logspace(-8, 3, 3000)[:, None]
    weight[::3] += torch.randn(1000, 1)
    weight[1] = 0.3
    weight = (weight.to(dtype) + 0).abs().where(weight.to(dtype) == 0, weight.to(dtype))  # no -0
    theirs = torch.ops.fbgemm.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(weight, BITS[format])
    assert_same_bits(embq.pack(weight.to(device), format), theirs)
    decoded = torch.ops.fbgemm.FusedNBitRowwiseQuantizedSBHalfToFloat(theirs, BITS[format])
    assert torch.equal(embq.unpack(theirs.to(device), format, dim).cpu(), decoded)


@pytest.mark.parametrize("format", [*BITS, "fp16", "fp32"])
@pytest.mark.parametrize("pooling", ["sum", "mean", "weighted"])
@pytest.mark.parametrize("row_align", [1, 16])
def test_fbgemms_inference_tables_read_our_rows(format, pooling, row_align):
    table = embq.quantize(torch.randn(50, 40), format)
    theirs = IntNBitTableBatchedEmbeddingBagsCodegen(
        [("t", 50, 40, SparseType(format.removesuffix("h")), EmbeddingLocation.HOST)],
        pooling_mode=PoolingMode.MEAN if pooling == "mean" else PoolingMode.SUM,
        output_dtype=SparseType.FP32,
        device="cpu",
        row_alignment=row_align,
    )
    theirs.initialize_weights()
    ((rows, _),) = theirs.split_embedding_weights(split_scale_shifts=False)
    assert rows.shape == table.packed(layout="tbe", row_align=row_align).shape
    table.packed(rows, layout="tbe", row_align=row_align)
    ids, offsets = (one.int() for one in random_bags(50, 200, 30))
    weights = torch.randn(len(ids)) if pooling == "weighted" else None
    ours = table.lookup(ids, offsets, weights, "mean" if pooling == "mean" else "sum")
    if pooling == "mean":  # FBGEMM multiplies by the count's reciprocal, and embq divides
        torch.testing.assert_close(ours, theirs(ids, offsets), rtol=2**-23, atol=0)
    else:
        assert_same_bits(ours, theirs(ids, offsets, weights))


def float_collection(is_weighted=False):
    mean = torchrec.PoolingType.SUM if is_weighted else torchrec.PoolingType.MEAN
    tables = [
        torchrec.EmbeddingBagConfig(30, 16, "a", feature_names=["x", "shared"]),
        torchrec.EmbeddingBagConfig(20, 8, "b", feature_names=["y"], pooling=mean),
        torchrec.EmbeddingBagConfig(25, 24, "c", feature_names=["shared", "z"]),
    ]
    return torchrec.EmbeddingBagCollection(tables, is_weighted)


def quantized_collection(format, split=False, is_weighted=False):
    floats = float_collection(is_weighted)
    observer = torch.ao.quantization.PlaceholderObserver.with_args
    floats.qconfig = torch.ao.quantization.QConfig(
        observer(dtype=torch.float), observer(dtype=DTYPES[format])
    )
    setattr(floats, "__quant_state_dict_split_scale_bias", split)
    return floats, TheirCollection.from_float(floats)


def jagged(keys, is_weighted=False):
    ids, offsets = random_bags(20, 6 * len(keys))
    weights = torch.randn(len(ids)) if is_weighted else None
    return torchrec.KeyedJaggedTensor(keys, ids, weights, offsets.diff())


def assert_same_features(ours, theirs):
    assert sorted(ours.keys()) == sorted(theirs.keys())
    for key, expected in theirs.to_dict().items():
        torch.testing.assert_close(ours[key].cpu(), expected, rtol=2**-23 * (key == "y"), atol=0)


@pytest.mark.parametrize(
    ("format", "split"), [*((f, s) for f in BITS for s in (False, True)), ("fp16", False)]
)
def test_torchrecs_state_loads_in_both_forms_with_its_bytes(device, format, split):
    floats, theirs = quantized_collection(format, split)
    state = theirs.state_dict()
    assert ("embedding_bags.a.weight_qscale" in state) == split
    ours = QuantizedEmbeddingBagCollection(theirs.embedding_bag_configs(), device=device)
    ours.load_state_dict(state)
    for name, bag in floats.embedding_bags.items():
        assert_same_bits(ours.bag(name).weight.packed(), embq.pack(bag.weight, format))
    batch = jagged(["x", "shared", "y", "z"])
    result = ours(batch.keys(), batch.values().to(device), batch.lengths().to(device))
    assert_same_features(result, theirs(batch))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("keys", [["x", "shared", "y", "z"], ["z", "unused", "y", "shared", "x"]])
def test_a_quantized_collection_is_swapped_and_keeps_its_order(is_weighted, keys):
    _, theirs = quantized_collection("int4", is_weighted=is_weighted)
    batch = jagged(keys, is_weighted)
    expected = theirs(batch)
    result = embq.torch.quantize(torch.nn.Sequential(theirs))(batch)
    assert (result.keys(), result.length_per_key()) == (expected.keys(), expected.length_per_key())
    assert result.offset_per_key() == expected.offset_per_key()
    assert result.key_dim() == expected.key_dim()
    assert_same_features(result, expected)


def test_a_float_collection_still_runs_once_its_bags_are_swapped():
    floats, batch = float_collection(is_weighted=True), jagged(["x", "shared", "y", "z"], True)
    swapped = embq.torch.quantize(copy.deepcopy(floats), "fp32")
    ours = QuantizedEmbeddingBagCollection.from_modules(
        dict(swapped.embedding_bags), {"a": ["x", "shared"], "b": ["y"], "c": ["shared", "z"]}, True
    )
    assert ours(batch).keys() == floats(batch).keys()
    assert_same_bits(ours(batch).values(), swapped(batch).values())
    torch.testing.assert_close(ours(batch).values(), floats(batch).values())


def test_torchrecs_state_of_another_width_is_refused():
    configs = quantized_collection("int2")[1].embedding_bag_configs()
    with pytest.raises(RuntimeError, match="the state is int4, but the module is int2"):
        QuantizedEmbeddingBagCollection(configs).load_state_dict(
            quantized_collection("int4")[1].state_dict()
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ((["b"], torch.tensor([0]), torch.tensor([1])), "no feature 'a'"),
        ((["a", "b"], torch.tensor([0]), torch.tensor([1])), "1 lengths cannot be dealt"),
        ((["a"], torch.tensor([0]), torch.tensor([2])), "leave the 1 ids"),
        ((["a"], torch.tensor([0]), torch.tensor([1]), torch.ones(1)), "is_weighted is False"),
        ((["a"],), "keys, values and lengths"),
    ],
)
def test_a_wrong_batch_is_refused(call, message):
    with pytest.raises(embq.Error, match=message):
        QuantizedEmbeddingBagCollection([TableConfig("a", 3, 4)])(*call)


def test_the_package_does_not_import_them():
    program = "import sys, embq.torch; assert not {'torchrec', 'fbgemm_gpu'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_name_that_torch_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="cannot be called 'items'"):
        QuantizedEmbeddingBagCollection([TableConfig("items", 3, 4)])


def test_torchrecs_dlrm_takes_a_collection():
    from torchrec.models.dlrm import DLRM

    tables = QuantizedEmbeddingBagCollection([TableConfig(name, 20, 8) for name in "xy"])
    assert DLRM(tables, 3, [8], [4, 1])(torch.ones(6, 3), jagged(["y", "x"])).shape == (6, 1)
