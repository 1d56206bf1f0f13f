"""Bytes and sums equal to those of PyTorch's CPU operators, bit for bit."""

from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

WORDS = "embeddings.word_embeddings.weight"
OPERATORS = {"int8": "byte", "int4": "4bit", "int2": "2bit"}


def operator(name, what):
    return getattr(torch.ops.quantized, f"embedding_bag_{OPERATORS[name]}_{what}")


def assert_same_bits(ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))


@pytest.fixture(scope="session")
def minilm():
    return hf_hub_download(
        "sentence-transformers/all-MiniLM-L6-v2",
        "model.safetensors",
        revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    )


@pytest.mark.parametrize("name", OPERATORS)
def test_minilm_word_embeddings(embq, minilm, name):
    weight = load_file(minilm)[WORDS]
    assert weight.shape == (30522, 384)
    packed = operator(name, "prepack")(weight)
    embq("quantize", minilm, "-o", "model", "--format", name, "--table", WORDS)
    embq("export", "model", "-o", "rows")
    assert_same_bits(load_file("rows")[WORDS], packed)

    torch.manual_seed(0)
    ids = torch.randperm(len(weight))  # every row, in bags of 0 to 60 ids and a long last one
    ends = torch.randint(61, (900,)).cumsum(0)
    offsets = torch.cat([torch.tensor([0]), ends, torch.tensor([len(ids)])])
    batch = {f"{WORDS}.indices": ids, f"{WORDS}.offsets": offsets}
    for weights in (None, torch.randn(len(ids))):
        save_file(batch if weights is None else batch | {f"{WORDS}.weights": weights}, "batch")
        embq("lookup", "model", "--batch", "batch", "-o", "sums")
        expected = operator(name, "rowwise_offsets")(
            packed, ids, offsets, per_sample_weights=weights, include_last_offset=True
        )
        assert_same_bits(load_file("sums")[WORDS], expected)


@pytest.mark.parametrize("name", OPERATORS)
def test_rows_of_any_magnitude_and_every_pooling(embq, name):
    torch.manual_seed(1)
    weight = torch.randn(600, 36) * torch.logspace(-9, 3, 600)[:, None]
    weight[::3] += torch.randn(200, 1)
    save_file({"w": weight}, "source")
    embq("quantize", "source", "-o", "model", "--format", name)
    packed = operator(name, "prepack")(weight)
    (data_file,) = Path("model").glob("*.safetensors")
    assert_same_bits(load_file(data_file)["w"], packed)

    ids = torch.randint(600, (700,), dtype=torch.int32)
    offsets = torch.arange(0, 701, 7, dtype=torch.int32)
    save_file({"w.indices": ids, "w.offsets": offsets}, "batch")
    sums = operator(name, "rowwise_offsets")(packed, ids, offsets, include_last_offset=True)
    embq("export", "model", "-o", "values", "--as", "float")
    values = load_file("values")["w"]
    singles = operator(name, "rowwise_offsets")(packed, torch.arange(600), torch.arange(600))
    assert torch.equal(values, singles)
    expected = {
        "mean": sums / 7,
        "max": torch.nn.functional.embedding_bag(
            ids, values, offsets, mode="max", include_last_offset=True
        ),
        "none": values[ids],
    }
    for pooling, result in expected.items():
        embq("lookup", "model", "--batch", "batch", "-o", "pooled", "--pooling", pooling)
        assert_same_bits(load_file("pooled")["w"], result)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "dtype"), [("int8", torch.quint8), ("int4", torch.quint4x2)])
def test_per_channel_codes(embq, name, dtype):
    torch.manual_seed(2)
    scale, zero_point = torch.rand(50) + 0.1, torch.rand(50) * 15
    tensor = torch.quantize_per_channel(torch.randn(50, 16) * 3, scale, zero_point, 0, dtype)
    codes = tensor.int_repr()
    if name == "int4":
        codes = torch.stack([codes & 15, codes >> 4], dim=-1).reshape(50, 16)
    save_file({"w": codes, "w.scale": scale, "w.zero_point": zero_point}, "source")
    embq("prepack", "source", "-o", "model", "--from", "codes", "--format", name)
    ids, offsets = torch.arange(50), torch.arange(0, 51, 5)
    save_file({"w.indices": ids, "w.offsets": offsets}, "batch")
    embq("lookup", "model", "--batch", "batch", "-o", "sums")
    look_up = getattr(torch.ops.quantized, f"embedding_bag_{OPERATORS[name]}")
    prepacked = torch.ops.quantized.embedding_bag_prepack(tensor)
    expected = look_up(prepacked, ids, offsets, include_last_offset=True)
    assert_same_bits(load_file("sums")["w"], expected)
