"""The operators themselves, which are native or Python's as the torch allows."""

import os
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from support import W, random_bags
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import embq
import embq.torch
from embq.torch import QuantizedEmbedding, QuantizedEmbeddingBag, _ops
from embq.torch._ops.native import native

LOOKUP, IDS = torch.ops.embq.lookup, torch.tensor([1, 2])


def weight(format="int8"):
    return embq.torch.QuantizedWeight.from_float(torch.tensor(W), format)


def test_they_are_native_from_torch_2_10():
    is_wanted = torch.__version__ >= (2, 10) and os.environ.get("EMBQ_TORCH_OPERATORS") != "python"
    registered = torch._C._dispatch_dump("embq::lookup.many")
    assert (
        "CompositeExplicitAutograd[alias]: registered at libembq_torch" in registered
    ) == is_wanted
    assert Path(embq.torch.library_path()).is_file()


@pytest.mark.slow
@pytest.mark.skipif(not native, reason="the whole run has them")
def test_pythons_operators_have_the_same_schemas_and_pass_the_same_tests():
    script = "import embq.torch._ops as o; print(*(one._schema for one in o.IMPLEMENTATIONS))"
    settings = os.environ | {"EMBQ_TORCH_OPERATORS": "python"}
    theirs = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    assert theirs.split() == " ".join(str(one._schema) for one in _ops.IMPLEMENTATIONS).split()
    names = ["operators", "modules", "compile", *["torchrec"] * bool(find_spec("torchrec"))]
    files = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "not slow", *files], env=settings, check=True
    )


@pytest.mark.parametrize("form", ["mean", "none", "first", "keys", "embedding", "bag"])
def test_an_operator_passes_torchs_own_checks(form):
    table, (ids, offsets) = weight(), random_bags(3, 6)
    two = (
        [table.memory] * 2,
        table.feature("none" if form == "none" else "mean") * 2,
        ids,
        offsets,
        None,
        2,
    )
    operator, call = {
        "first": (LOOKUP.default, (*two[:-1], torch.float64)),
        "keys": (LOOKUP.many, (*two, True, [2, 0], 3)),
        "embedding": (LOOKUP.embedding, (table.memory, [*table.feature("none"), 2, 0], ids[None])),
        "bag": (
            LOOKUP.bag,
            (table.memory, [*table.feature("max"), 3, 0], ids, offsets[:-1], None, False),
        ),
    }.get(form, (LOOKUP.many, two))
    assert set(torch.library.opcheck(operator, call).values()) == {"SUCCESS"}


def test_a_module_calls_one_operator_and_nothing_else():
    class Seen(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **(kwargs or {}))

    rows, bag, seen = QuantizedEmbedding(3, 4), QuantizedEmbeddingBag(3, 4, mode="sum"), []
    square, starts, factors = IDS[None], torch.tensor([0]), torch.ones(2).half()
    with Seen():
        rows(square), bag(square), bag(IDS, starts, factors)
    assert seen == ["embq.lookup.embedding", "embq.lookup.bag", "embq.lookup.bag"]


def test_whatever_lies_at_an_address_is_what_is_looked_up():
    arena = torch.zeros(4096, dtype=torch.uint8)
    for shift, format, added in [
        (0, "int8", 0),
        (0, "int8", 100),
        (0, "int4", 0),
        (0, "fp32", 7),
        (3, "fp32", 0),
    ]:
        table = embq.torch.QuantizedWeight.from_float(torch.tensor(W) + added, format)
        memory = arena[shift : shift + len(table.memory)].copy_(table.memory)
        assert LOOKUP.embedding(memory, [*table.feature("none"), 1, 0], IDS)[1, 0] == 20 + added
    with (
        pytest.raises(embq.ArgumentError, match="the memory has 10 bytes, but the table needs")
        if native
        else pytest.raises(embq.ArgumentError)
    ):
        LOOKUP.embedding(arena[5:15], [*table.feature("none"), 1, 0], IDS)


def test_a_freed_modules_counts_do_not_reach_the_next_one():
    for _ in range(20):
        module = QuantizedEmbedding(3, 4, tolerate_bad_ids=True)
        assert embq.torch.check(module).bad_ids == 0
        module(IDS + 5)
        del module


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({1: [1]}, embq.ArgumentError, "1 integers for 1 tables"),
        ({1: [9, 0, 3, 4, 0, 0, 0]}, embq.ArgumentError, "laid out for another"),
        ({1: [1, 77, 3, 4, 0, 0, 0]}, embq.ArgumentError, "77"),
        ({2: IDS.float()}, embq.DtypeError, "indices has dtype float32"),
        ({2: IDS[None]}, embq.ArgumentError, "must be 1-D"),
        ({2: IDS.to_sparse()}, embq.ArgumentError, "sparse"),
        ({2: IDS + 2}, embq.BatchError, "id 3 "),
        ({3: None}, embq.ArgumentError, "offsets"),
        ({4: torch.ones(3)}, embq.ArgumentError, "3 weights for 2 ids"),
        ({7: [1], 8: 1}, embq.ArgumentError, "keys.* but there are 1"),
        ({7: [1], 8: 2}, embq.ArgumentError, "1 bags cannot be dealt to 2 keys"),
    ],
)
def test_a_wrong_call_raises_embqs_own_error(change, kind, message):
    table = weight()
    call = [
        [table.memory],
        table.feature("sum"),
        IDS,
        torch.tensor([0, 2]),
        None,
        1,
        False,
        None,
        0,
    ]
    assert LOOKUP.many(*call)[0, 0] == 30
    with pytest.raises(kind, match=message):
        LOOKUP.many(*(change.get(at, one) for at, one in enumerate(call)))


def test_a_lookup_sees_all_of_an_update_or_none():
    module = QuantizedEmbeddingBag(50_000, 16, "fp32", mode="max")
    ids = torch.arange(50_000)
    module(ids[None, :1])
    is_done = threading.Event()

    def update():
        for value in range(40):
            module.weight.table().update(ids, torch.full((50_000, 16), float(value)))
        is_done.set()

    writer = threading.Thread(target=update)
    writer.start()
    seen = set()
    while not is_done.is_set():
        seen.add(len(module(ids[:, None]).unique()))
    writer.join()
    assert seen == {1}


def test_an_exported_models_tolerated_ids_are_counted():
    model = embq.torch.quantize(nn.Sequential(nn.Embedding(3, 4)), tolerate_bad_ids=True)
    program = torch.export.export(model, (IDS,)).module()
    embq.torch.check(None)
    program(IDS + 1), program(IDS + 2)
    assert embq.torch.check(program).bad_ids == 3
    program(IDS + 1)
    assert embq.torch.check(None).bad_ids == 1
