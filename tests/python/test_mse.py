"""PyTorch reads the rows of the mse method, and its own search finds no better ones."""

import numpy as np
import pytest
import torch

import embq
import embq.torch

OPERATORS = {"int8": "byte", "int4": "4bit", "int2": "2bit"}


def operator(format, what):
    return getattr(torch.ops.quantized, f"embedding_bag_{OPERATORS[format]}_{what}")


def mean_error(weight, rows, format):
    return ((operator(format, "unpack")(rows) - weight).norm(dim=1) / weight.norm(dim=1)).mean()


@pytest.mark.parametrize("format", OPERATORS)
def test_pytorch_sums_the_rows_to_the_same_bits(format):
    weight, ids, offsets = torch.randn(50, 64), torch.randint(50, (40,)), torch.tensor([0, 7, 40])
    table = embq.quantize(weight, format, method="mse")
    assert torch.equal(table.packed(), embq.pack(weight, format, method="MSE"))
    assert mean_error(weight, table.packed(), format) < mean_error(
        weight, embq.pack(weight, format), format
    )
    sums = operator(format, "rowwise_offsets")(
        table.packed(), ids, offsets, include_last_offset=True
    )
    assert torch.equal(table.lookup(ids, offsets), sums)


@pytest.mark.parametrize("format", ["int4", "int2"])
@pytest.mark.parametrize("dim", [16, 64, 256])
def test_the_error_is_below_that_of_optimized_qparams(format, dim):
    weight = torch.randn(1000, dim)
    theirs = operator(format, "prepack")(weight, True)
    ours = embq.pack(weight, format, method="mse")
    assert mean_error(weight, ours, format) < mean_error(weight, theirs, format)


def test_modules_and_the_command_take_the_method(command):
    bag = torch.nn.EmbeddingBag(30, 24, mode="sum")
    expected = embq.pack(bag.weight.detach(), "int4", method="mse")
    np.save("w.npy", bag.weight.detach().numpy())
    command("quantize", "w.npy", "-o", "model", "--format", "int4", "--method", "mse")
    assert np.array_equal(embq.load("model")["w"].packed(), expected)
    served = embq.torch.quantize(bag, "int4", method="mse")
    assert torch.equal(served(torch.arange(30).view(30, 1)), embq.unpack(expected, "int4", dim=24))
