"""embq.Optimizer. tests/conformance/optimizer holds its arithmetic to the oracle."""

import fbgemm_gpu.split_table_batched_embeddings_ops_training as fbgemm
import numpy as np
import pytest
import torch
from support import ROOT, GpuArray, assert_same_bits, random_bags

import embq

KINDS = {"sgd": "EXACT_SGD", "rowwise_adagrad": "EXACT_ROWWISE_ADAGRAD"}


def fbgemm_trainer(weights, features, kind, pooling):
    place = (fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)
    module = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(*one.shape, *place) for one in weights],
        features,
        optimizer=fbgemm.OptimType[KINDS[kind]],
        learning_rate=0.05,
        pooling_mode=fbgemm.PoolingMode[pooling.upper()],
    )
    for theirs, ours in zip(module.split_embedding_weights(), weights, strict=True):
        theirs.copy_(ours)
    return module


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_fp32_tables_have_the_bits_of_fbgemms(kind, is_weighted):
    features = [0, 0, 1, 2, 2] if kind == "sgd" else [0, 1, 2]
    weights = [torch.randn(40, dim) for dim in (8, 64, 132)]
    theirs = fbgemm_trainer(weights, features, kind, "sum")
    tables = [embq.quantize(one, "fp32") for one in weights]
    optimizer = embq.Optimizer(embq.Lookup([tables[at] for at in features]), kind, 0.05)
    for _ in range(10):
        ids, offsets = random_bags(40, 200 * len(features), 12)
        factors = torch.randn(len(ids)) if is_weighted else None
        pooled = theirs(ids, offsets, factors)
        pooled.backward(gradient := torch.randn(pooled.shape))
        optimizer.step(ids, offsets, gradient, factors)
    for table, expected in zip(tables, theirs.split_embedding_weights(), strict=True):
        assert_same_bits(table.dequantize(), expected)
    if kind != "sgd":
        for table, (sums,) in zip(tables, theirs.split_optimizer_states(), strict=True):
            assert_same_bits(optimizer.sums(table), sums)


def test_a_shared_table_under_adagrad_has_the_bits_that_fbgemm_gives_one_feature():
    """For a table of several features, FBGEMM adds the squares in another order."""
    weight, (ids, offsets) = torch.randn(40, 64), random_bags(40, 200)
    table, gradient = embq.quantize(weight, "fp32"), torch.randn(100, 128)
    embq.Optimizer(embq.Lookup([table, table]), lr=0.05).step(ids, offsets, gradient)
    one, two = (fbgemm_trainer([weight], [0] * n, "rowwise_adagrad", "sum") for n in (1, 2))
    one(ids, offsets).backward(torch.cat(gradient.chunk(2, dim=1)))
    two(ids, offsets).backward(gradient)
    assert_same_bits(table.dequantize(), one.split_embedding_weights()[0])
    assert (table.dequantize() - two.split_embedding_weights()[0]).abs().max() < 1e-6


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("pooling", "uses"), [("sum", 256), ("sum", 5000), ("mean", 60)])
def test_long_runs_and_means_are_as_close_to_fbgemms_as_the_manual_says(kind, pooling, uses):
    weight = torch.randn(1, 16)
    theirs, table = fbgemm_trainer([weight], [0], kind, pooling), embq.quantize(weight, "fp32")
    ids, offsets = torch.zeros(uses, dtype=torch.int64), torch.arange(0, uses + 1, 4)
    if pooling == "mean":
        offsets = torch.arange(0, uses + 1, 3)
    theirs(ids, offsets).backward(gradient := torch.randn(len(offsets) - 1, 16))
    embq.Optimizer(embq.Lookup([table], pooling), kind, 0.05).step(ids, offsets, gradient)
    expected = theirs.split_embedding_weights()[0]
    limit = 0 if uses == 256 else 1e-5 * expected.abs().max()
    assert (table.dequantize() - expected).abs().max() <= limit


def trained(device, format="int8", rows=20, **options):
    table = embq.Table.empty(rows, 8, format, device, name="w")
    table.fill_random(-1, 1, seed=3)
    return table, embq.Optimizer(embq.Lookup([table]), lr=0.1, **options)


def take_steps(optimizer, seeds, place=lambda array: array):
    for seed in seeds:
        random = np.random.default_rng(seed)
        batch = random.integers(20, size=30), np.arange(0, 31, 3), random.random((10, 8), "f")
        optimizer.step(*map(place, batch))
    optimizer.check()


def assert_same_state(ours, theirs, rows=20):
    (table, optimizer), (expected, oracle) = ours, theirs
    assert_same_bits(table.to("cpu").packed()[:rows], expected.packed()[:rows])
    assert_same_bits(optimizer.values(table, 0, rows), oracle.values(expected, 0, rows))
    assert_same_bits(optimizer.sums(table, 0, rows), oracle.sums(expected, 0, rows))
    assert optimizer.steps == oracle.steps


@pytest.mark.cuda
@pytest.mark.parametrize("sizes", [{}, {"batch": 10, "id_capacity": 30}])
def test_a_gpu_takes_any_librarys_arrays_and_gives_the_cpus_bytes(gpu, sizes):
    ours, theirs = trained(gpu, **sizes), trained("cpu")
    for _, optimizer in (ours, theirs):
        optimizer.lr = 0.3
    take_steps(ours[1], range(3), lambda array: GpuArray(array, gpu))
    take_steps(theirs[1], range(3))
    assert_same_state(ours, theirs)


def test_tensors_of_any_layout_and_float_type_give_the_same_step(device):
    ids, offsets = random_bags(20, 10)
    gradient = torch.randn(10, 8).bfloat16()
    expected = trained("cpu")
    expected[1].step(ids.tolist(), offsets.tolist(), gradient.float().numpy())
    for given in (gradient, gradient.float(), gradient.double(), gradient.T.contiguous().T):
        ours, given = trained(device), given.to(device)
        version = given._version
        ours[1].step(ids.to(device), offsets.int().to(device), given)
        assert given._version == version
        assert_same_state(ours, expected)


@pytest.mark.parametrize("format", ["bf16", "int8", "int4"])
def test_a_run_resumes_from_its_checkpoint_with_more_rows(format):
    unbroken, first = trained("cpu", format, seed=5), trained("cpu", format, seed=5)
    take_steps(unbroken[1], range(4))
    take_steps(first[1], range(2))
    embq.save("run", {"w": first[0]}, optimizer=first[1])
    grown = trained("cpu", format, rows=25)
    embq.load_into("run", {"w": grown[0]}, optimizer=grown[1], grow=True)
    embq.resize("run", "resized", "w", 22)
    embq.reshard("resized", "cut", 3, kind="row")
    loaded = embq.load("cut")
    assert loaded.keys() == {"w"}
    again = loaded["w"], embq.Optimizer(embq.Lookup([loaded["w"]]), lr=0.1)
    again[1].load("cut")
    for resumed in (grown, again):
        take_steps(resumed[1], range(2, 4))
        assert_same_state(resumed, unbroken)
        assert not resumed[1].sums(resumed[0], 20).any()


def test_keys_train_their_rows_and_unknown_ones_train_none():
    weight, keys = torch.randn(4, 8), torch.tensor([70, -3, 2**60, 9])
    keyed, plain = embq.quantize(weight, keys=keys, unknown="skip"), embq.quantize(weight)
    gradient, optimizer = torch.randn(2, 8), embq.Optimizer(embq.Lookup([keyed]))
    optimizer.step(torch.tensor([2**60, 5, 70, 70]), torch.tensor([0, 3, 4]), gradient)
    embq.Optimizer(embq.Lookup([plain])).step([2, 0, 0], [0, 2, 3], gradient)
    assert_same_bits(keyed.packed(), plain.packed())
    assert optimizer.check().unknown_keys == 1


def test_floats_that_are_set_keep_more_than_the_format_does():
    table, optimizer = trained("cpu", "int4")
    weight = torch.randn(15, 8)
    optimizer.set_rows(table, weight, torch.arange(15.0), first_row=5)
    assert_same_bits(table.packed()[5:], embq.pack(weight, "int4"))
    assert np.abs(optimizer.values(table, 5) - weight.numpy()).max() < 0.002
    assert optimizer.sums(table, 18, 2).tolist() == [13, 14]
    assert optimizer.state_bytes == 20 * (8 + 4)
    with pytest.raises(ValueError, match="20 rows has no 3 from row 18"):
        optimizer.values(table, 18, 3)


def test_a_bad_gradient_is_an_error_unless_it_is_tolerated():
    gradient = np.array([[1] * 8, [np.nan] * 8], np.float32)
    table, optimizer = trained("cpu")
    before = table.packed()
    with pytest.raises(embq.RowError, match="'w': the gradient of row 7 is not finite"):
        optimizer.step([6, 7], [0, 1, 2], gradient)
    assert np.flatnonzero((table.packed() != before).any(1)).tolist() == [6]
    _, tolerant = trained("cpu", tolerate_bad_gradients=True)
    tolerant.step([6, 7], [0, 1, 2], gradient)
    assert "kept_rows=1" in repr(tolerant.check())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "adam"}, "'adam'.*sgd.*rowwise_adagrad"),
        ({"eps": 0}, "eps is 0"),
        ({"eps": "small"}, "eps is a str"),
        ({"seed": -1}, "seed is -1"),
        ({"batch": 0}, "batch is 0"),
        ({"id_capacity": [1, 2]}, "id_capacity"),
        ({"remainder_rows": -2}, "remainder_rows is -2"),
        ({"format": "int4", "remainder_rows": 5}, "int4"),
        ({"format": "int2"}, "int2"),
        ({"gradient_wire": "int8"}, "int8"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(embq.Error, match=message):
        trained("cpu", **options)


def test_bad_steps_are_named_and_change_nothing():
    table, optimizer = trained("cpu", batch=2, id_capacity=3)
    before, ids, offsets = table.packed(), torch.tensor([1, 2]), torch.tensor([0, 1, 2])
    for arguments, message in [
        ((ids, offsets, None), "gradient"),
        ((ids, offsets, torch.ones(2, 7)), "gradient"),
        ((ids, offsets, torch.ones(3, 8)), "gradient|offsets"),
        ((ids, offsets, torch.ones(2, 8), torch.ones(2, requires_grad=True)), "detach them"),
        ((torch.arange(4), torch.tensor([0, 1, 4]), torch.ones(2, 8)), "4 ids"),
    ]:
        with pytest.raises(embq.Error, match=message):
            optimizer.step(*arguments)
    with pytest.raises(ValueError, match="learning rate is nan"):
        optimizer.lr = float("nan")
    with pytest.raises(TypeError, match="Lookup, not a Table"):
        embq.Optimizer(table)
    assert_same_bits(table.packed(), before)
    assert (optimizer.steps, optimizer.lr) == (0, 0.1)
    with pytest.warns(UserWarning, match="in no bag"):
        optimizer.step(ids, torch.tensor([0, 1]), torch.ones(1, 8))


@pytest.mark.parametrize("format", ["fp32", "fp16", "int8", "int8h", "int4"])
def test_the_manual_gives_the_bytes_that_a_row_takes(format):
    def planned(dim, training):
        tables = [{"name": "w", "rows": 10**6, "dim": dim, "format": format}]
        return embq.Plan(tables, 1, training=training).to_dict()["costs"][0]["table_bytes"] // 10**6

    figures = []
    for dim in (32, 128):
        table = embq.Table.empty(1, dim, format, "cpu").fill_random(0, 1)
        figures += [table.nbytes + embq.Optimizer(embq.Lookup([table])).state_bytes]
        figures += [planned(dim, True)]
    quoted = " | ".join(map(str, [f"`{format}`", *figures, planned(128, False)]))
    assert quoted in (ROOT / "docs/optimizers.md").read_text()
