"""Ids, offsets and weights of every type, in Python and in batch files."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from files import embq as run
from safetensors.torch import load_file, save_file
from support import GpuArray, Lent, W

import embq
import embq.torch

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
FAMILIES = {"numpy": np.asarray, "torch": torch.from_numpy, "dlpack": Lent}


@pytest.fixture
def table():
    return embq.quantize(np.array(W))


def first(output):
    return float(np.from_dlpack(output)[0, 0])


def look_up_file(ids, offsets, weights=None, *options, status=0):
    embq.save("model", {"w": embq.quantize(np.array(W))})
    batch = {"w.indices": ids, "w.offsets": offsets, "w.weights": weights}
    save_file({name: one for name, one in batch.items() if one is not None}, "batch")
    ran = run("lookup", "model", "--batch", "batch", "-o", "out", *options, status=status)
    return ran.stderr if status else first(load_file("out")["w"])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_ids_and_offsets_may_have_any_integer_type(table, dtype):
    ids, offsets = np.array([1, 2], dtype), np.array([0, 2], dtype)
    for family in FAMILIES.values():
        assert first(table.lookup(family(ids), family(offsets))) == 30
    assert first(table.lookup(ids.astype(ids.dtype.newbyteorder()), offsets)) == 30
    tensors = torch.from_numpy(ids), torch.from_numpy(offsets)
    assert look_up_file(*tensors) == look_up_file(*tensors, None, "--devices", "cpu,cpu") == 30
    bag = embq.torch.quantize(torch.nn.EmbeddingBag.from_pretrained(torch.tensor(W), mode="sum"))
    assert first(bag(tensors[0], tensors[1][:1])) == 30
    uneven = embq.Lookup([table])(ids, offsets, batch_sizes=[1], inverse_indices=offsets[None, :1])
    assert first(uneven) == 30
    table.update(ids[:1], np.zeros((1, 4)))
    assert first(table.lookup(ids, offsets)) == 20


@pytest.mark.parametrize("dtype", FLOATS)
def test_weights_may_have_any_float_type(table, dtype):
    batch = (
        torch.tensor([1, 2]),
        torch.tensor([0, 2]),
        torch.tensor([2, 1]).to(getattr(torch, dtype)),
    )
    assert first(table.lookup(*batch)) == look_up_file(*batch) == 40
    if "8" not in dtype:
        assert first(table.lookup(*map(Lent, batch))) == 40
    if dtype in FLOATS[:3]:
        assert first(table.lookup(*(one.numpy() for one in batch))) == 40


def test_lists_are_taken(table):
    assert table.lookup([1, 2], (0, 2), [2, 1.0])[0, 0] == 40
    assert table.lookup(range(3), pooling="none")[:, 0].tolist() == [0, 10, 20]
    assert table.lookup([], [0, 0], []).tolist() == [[0] * 4]
    assert isinstance(table.lookup(torch.tensor([1]), [0, 1]), torch.Tensor)
    for wrong, cause in [
        ([1.5], "other than integers"),
        ([True], "other than"),
        ([[1], []], "differ"),
    ]:
        with pytest.raises(embq.ArgumentError, match=cause):
            table.lookup(wrong, [0, 1])
    with pytest.raises(embq.DtypeError, match="integers of 64 bits"):
        table.lookup([2**64], [0, 1])


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_an_unsigned_id_is_never_read_as_a_negative_one(table, dtype):
    largest = np.iinfo(dtype).max
    ids, offsets = np.array([1, largest], dtype), np.array([0, 2])
    for family in FAMILIES.values():
        with pytest.raises(embq.BatchError, match=rf"{largest} at indices\[1\]"):
            table.lookup(family(ids), family(offsets), padding_id=-1)
        tolerant = embq.Lookup([table], padding_id=-1, tolerate_bad_ids=True)
        assert first(tolerant(family(ids), family(offsets))) == 10
        assert tolerant.check().bad_ids == 1
    tensors = torch.from_numpy(ids), torch.from_numpy(offsets)
    assert f"{largest} at" in look_up_file(*tensors, None, "--padding-id", "-1", status=1)
    with pytest.raises(embq.BatchError, match=r"^[^-]*$"):
        embq.torch.QuantizedEmbedding(3, 4)(tensors[0])


def test_a_narrow_negative_id_stays_negative(table):
    ids, offsets = torch.tensor([-1, 2], dtype=torch.int8), torch.tensor([0, 2])
    assert first(table.lookup(ids, offsets, padding_id=-1)) == 20
    assert look_up_file(ids, offsets, None, "--padding-id", "-1") == 20


def test_the_usual_types_are_not_copied():
    from embq._lookup.batches import read_indexes, read_weights

    for family in FAMILIES.values():
        for ids in (np.arange(4), np.arange(4, dtype="i4")):
            assert read_indexes(family(ids), "", 1, embq._devices.CPU).data == ids.ctypes.data
        weights = np.ones(4, "f4")
        assert read_weights(family(weights), embq._devices.CPU).data == weights.ctypes.data


@pytest.mark.parametrize("family", ["numpy", "torch"])
def test_memory_at_any_address_is_taken(table, family):
    def odd(values, dtype):
        data = bytearray(b"\0" + np.array(values, dtype).tobytes())
        if family == "numpy":
            return np.frombuffer(data, dtype, offset=1)
        return torch.frombuffer(data, dtype=getattr(torch, dtype), offset=1)

    for integers, floats in [("int64", "float32"), ("uint32", "float64"), ("int16", "float16")]:
        batch = odd([1, 2], integers), odd([0, 2], integers), odd([2, 1], floats)
        assert first(table.lookup(*batch)) == 40
        moved = embq.quantize(odd(W, floats).reshape(3, 4))
        assert np.array_equal(moved.packed(), table.packed())


@pytest.mark.parametrize("family", [*FAMILIES.values(), np.ndarray.tolist])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_ids_in_no_bag_get_the_commands_warning(table, family, dtype):
    ids = family(np.arange(3))
    with pytest.warns(UserWarning, match="from 0 to 2, so some of the 3 ids are in no bag") as said:
        assert first(table.lookup(ids, family(np.array([0, 2], dtype)))) == 10
    assert said[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        table.lookup(ids, family(np.array([0, 2, 3], dtype)))


@pytest.mark.cuda
def test_a_gpu_takes_other_types_and_lists(gpu):
    table = embq.quantize(np.array(W), device=gpu)
    ids = GpuArray(np.array([1, 9, 2], "u2"), gpu, lambda array: array[::2])
    weights = GpuArray(np.array([2.0, 1]), gpu)
    assert table.lookup(ids, GpuArray(np.array([0, 2], "u8"), gpu), weights).numpy()[0, 0] == 40
    assert table.lookup([1, 2], [0, 2], [2, 1]).numpy()[0, 0] == 40
    table.check()


def test_row_shards_are_served_from_their_files(table):
    embq.save("model", {"w": table})
    embq.reshard("model", "model", 2)
    mapped = embq.load("model", mmap=True)["w"]
    with open("/proc/self/maps") as maps:
        assert sum("/model/embq-" in line and str(Path.cwd()) in line for line in maps) == 2
    assert mapped.lookup([1, 2], [0, 2])[0, 0] == 30
    assert mapped.lookup([2, 0], pooling="none")[:, 0].tolist() == [20, 0]
    save_file({"w.indices": torch.tensor([1, 2]), "w.offsets": torch.tensor([0, 2])}, "batch")
    run("lookup", "model", "--batch", "batch", "-o", "out", "--map")
    assert first(load_file("out")["w"]) == 30
    model = torch.nn.ModuleDict({"t": embq.torch.QuantizedEmbedding(3, 4)})
    embq.save("model", {"t.weight": mapped})
    with pytest.warns(UserWarning, match="stored in shards.*read and not mapped"):
        embq.torch.load(model, "model", mmap=True)
    assert model["t"](torch.tensor([2]))[0, 0] == 20


def test_rarer_batches_are_taken_or_explained():
    table = embq.quantize(np.array(W), "fp32")
    assert embq.Lookup([table], "none")([np.uint64(2), 1], None)[:, 0].tolist() == [20, 10]
    for weights in (
        np.array([2, 1], np.longdouble),
        torch.tensor([2.0, 1]).to(torch.float8_e8m0fnu),
    ):
        assert table.lookup([1, 2], [0, 2], weights)[0, 0] == 40
    with pytest.raises(embq.DtypeError, match="other than integers"):
        table.lookup([1.0], [0, 1])
    with pytest.warns(UserWarning, match="indices has a mask"):
        table.lookup(np.ma.array([1, 2], mask=[0, 1]), [0, 2])
