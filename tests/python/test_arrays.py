"""What crosses between Python and the library: arrays, errors, threads and structs."""

import ctypes
import gc
import re
import subprocess
import sys
import threading
import tracemalloc
import weakref
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Lent, W, assert_same_bits, operator

import embq
from embq import _library, _structs
from embq._borrowing import FLOATS, borrow
from embq._lookup import fast_path

ROOT = Path(__file__).parents[2]
KINDS = {
    "numpy": torch.Tensor.numpy,
    "torch": lambda tensor: tensor,
    "dlpack": Lent,
    "old dlpack": lambda tensor: Lent(tensor, is_old=True),
}
IDS, OFFSETS = torch.tensor([0, 1, 2]), torch.tensor([0, 3])


def test_importing_it_imports_no_torch_and_the_library_links_neither():
    program = "import sys, embq; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
    linked = subprocess.check_output(["ldd", _library.library_path()], text=True)
    assert "libc.so" in linked
    assert not re.search("libpython|libtorch|libc10", linked)


def test_a_missing_library_is_an_import_error_that_says_what_to_do(monkeypatch):
    monkeypatch.setenv("EMBQ_LIBRARY", "absent.so")
    ran = subprocess.run([sys.executable, "-c", "import embq"], capture_output=True, text=True)
    assert re.search("ImportError: .*absent.so.*EMBQ_LIBRARY", ran.stderr)


def test_the_structs_have_the_sizes_and_offsets_of_the_headers():
    checks = [f"sizeof(embq_batch) == {fast_path._BATCH.size}"]
    for name, kind in vars(_structs).items():
        if getattr(kind, "__module__", "") == _structs.__name__ and hasattr(kind, "_fields_"):
            c_name = "embq" + re.sub("([A-Z])", r"_\1", name).lower()
            if name != "Sized":
                checks.append(f"sizeof({c_name}) == {ctypes.sizeof(kind)}")
                for field, _ in kind._fields_:
                    place = getattr(kind, field)
                    checks.append(f"offsetof({c_name}, {field}) == {place.offset}")
                    checks.append(f"sizeof((({c_name} *)0)->{field}) == {place.size}")
    assert len(checks) > 200
    source = "#include <embq/embq.h>\n" + "".join(f'_Static_assert({c}, "");\n' for c in checks)
    compile = ["gcc", "-fsyntax-only", f"-I{ROOT}/include", "-xc", "-"]
    subprocess.run(compile, input=source, text=True, check=True)


def test_the_signatures_have_the_arguments_of_the_headers():
    headers = "".join(path.read_text() for path in (ROOT / "include/embq").glob("*.h"))
    declared = dict(re.findall(r"^EMBQ_API [^(]*?embq_(\w+)\(([^)]*)\);", headers, re.MULTILINE))
    sizes = {"int64_t": 8, "uint64_t": 8, "size_t": 8, "embq_device": 8}
    for name, (_, *kinds) in _library.SIGNATURES.items():
        listed = [] if declared[name] == "void" else declared[name].split(",")
        wanted = [8 if "*" in one else sizes.get(one.split()[0], 4) for one in listed]
        assert [ctypes.sizeof(kind) for kind in kinds] == wanted, name


@pytest.mark.parametrize("kind", KINDS)
def test_results_match_the_inputs(kind):
    given, weight = KINDS[kind], torch.randn(3, 8)
    expected = {"numpy": np.ndarray, "torch": torch.Tensor}.get(kind, embq.Array)
    table = embq.quantize(given(weight), "int4")
    rows = operator("int4", "prepack")(weight)
    values = operator("int4", "rowwise_offsets")(rows, IDS, IDS)
    for ours, theirs in [
        (embq.pack(given(weight), "int4"), rows),
        (table.packed(), rows),
        (embq.unpack(given(rows), "int4", dim=8), values),
        (table.dequantize(), values),
        (table.lookup(given(IDS), given(torch.arange(4))), values),
    ]:
        assert type(ours) is expected
        assert_same_bits(torch.from_dlpack(ours), theirs)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [*product(KINDS, [torch.float32, torch.float16]), *product(list(KINDS)[1:], [torch.bfloat16])],
)
def test_a_strided_matrix_is_read_and_written_where_it_lies(kind, dtype):
    given, whole = KINDS[kind], torch.randn(12, 16).to(dtype)
    window = whole[1::2, 3:11]
    assert borrow(given(window), "weight", FLOATS, 2).fields()[:4] == (
        *(window.data_ptr(), 6, 8),
        32 * whole.itemsize,
    )
    rows = operator("int8", "prepack")(window.float().contiguous())
    assert_same_bits(torch.from_dlpack(embq.pack(given(window))), rows)
    before, out = whole.clone(), given(window)
    assert embq.unpack(given(rows), out=out) is out
    before[1::2, 3:11] = operator("int8", "rowwise_offsets")(rows, *[torch.arange(6)] * 2)
    assert_same_bits(whole, before)


AWKWARD = {
    "transposed": lambda array: np.asfortranarray(array),
    "every other column": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "float64": lambda array: array.astype(np.float64),
    "big-endian": lambda array: array.astype(">f4"),
    "unaligned": lambda array: np.frombuffer(b"." + array.tobytes(), "f4", -1, 1).reshape(9, 4),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_any_other_layout_gives_the_same_bytes(name):
    weight = torch.randn(9, 4).numpy()
    assert_same_bits(embq.pack(AWKWARD[name](weight)), embq.pack(weight))
    assert_same_bits(embq.quantize(AWKWARD[name](weight)).packed(), embq.pack(weight))


@pytest.mark.parametrize("given", [KINDS["torch"], Lent])
def test_transposed_and_broadcast_bfloat16_and_strided_ids(given):
    weight = torch.randn(4, 3).bfloat16().T
    table = embq.quantize(given(weight))
    assert_same_bits(torch.from_dlpack(table.packed()), embq.pack(weight.float().contiguous()))
    wide = embq.pack(given(weight[:1].contiguous().expand(2, 4)))
    assert_same_bits(torch.from_dlpack(wide), embq.pack(weight[[0, 0]]))
    pooled = table.lookup(given(torch.tensor([2, 9, 1, 9])[::2]), given(torch.tensor([0, 2])))
    assert_same_bits(torch.from_dlpack(pooled), table.lookup(torch.tensor([2, 1]), IDS[::2]))


@pytest.mark.parametrize(("order", "most"), [("C", 1 << 20), ("F", 40 << 20)])
def test_a_large_matrix_is_never_copied_whole_and_its_bad_row_is_named(order, most):
    weight = np.ones((1 << 19, 64), np.float32, order)
    out = np.empty((len(weight), 20), np.uint8)
    weight[-2, 5] = np.nan
    tracemalloc.start()
    with pytest.raises(ValueError, match=f"row {len(weight) - 2}"):
        embq.pack(weight, "int2", out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < most


def test_an_array_outlives_its_maker_and_keeps_bfloat16():
    table = embq.quantize(Lent(torch.tensor(W)), "fp32")
    result = table.lookup(Lent(IDS), Lent(OFFSETS), dtype="bfloat16")
    memory = weakref.ref(result._memory)
    tensor = torch.from_dlpack(result)
    del table, result
    assert tensor.dtype == torch.bfloat16 and tensor[0, 0] == 30
    assert memory() is not None
    del tensor
    assert memory() is None


def test_numpy_takes_an_array():
    assert np.asarray(embq.quantize(Lent(torch.tensor(W)), "fp32").dequantize()).tolist() == W


def test_lent_memory_lives_as_long_as_the_tables_lookups():
    memory = torch.empty(embq.Table.memory_size(3, 4, "int8", "cpu"), dtype=torch.uint8)
    lookup = embq.Lookup([embq.quantize(torch.tensor(W), memory=memory)])
    lent = weakref.ref(memory)
    del memory
    gc.collect()
    assert lent() is not None and lookup(IDS, OFFSETS)[0, 0] == 30
    del lookup
    assert lent() is None


def test_other_threads_run_during_a_call():
    """With so long a switch interval, the other thread runs only if the call gives up the GIL."""
    weight, gate, ticks = np.ones((1 << 19, 64), np.float32), threading.Lock(), []
    out = np.empty((len(weight), 72), np.uint8)
    views = [borrow(one, "", (one.dtype.name,), 2).view() for one in (weight, out)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        gate.acquire()
        other = threading.Thread(target=lambda: (gate.acquire(), ticks.append(1)))
        other.start()
        gate.release()
        assert not ticks
        for _ in range(20):
            _library.c.quantize(*views, None, None)
        assert ticks
    finally:
        sys.setswitchinterval(interval)
    other.join()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda t: t.lookup(IDS + 1, OFFSETS), IndexError, "id 3 at indices.2. is outside"),
        (lambda t: t.lookup(IDS, torch.tensor([0, 2, 1, 3])), IndexError, "must not decrease"),
        (lambda t: t.lookup(IDS, OFFSETS, torch.ones(2)), ValueError, "2 weights for 3 ids"),
        (lambda t: t.lookup(IDS, OFFSETS[:0]), ValueError, "there are 0 offsets"),
        (lambda t: t.lookup("12", OFFSETS), TypeError, "indices is a str"),
        (lambda t: t.lookup(IDS.float(), OFFSETS), TypeError, "indices has dtype float32"),
        (lambda t: t.lookup(IDS, OFFSETS, IDS), TypeError, "weights has dtype int64"),
        (lambda t: t.lookup(IDS[None], OFFSETS), ValueError, "indices has shape .1, 3."),
        (lambda t: t.lookup(IDS.to("meta"), OFFSETS), ValueError, "on meta, but the lookup is"),
        (lambda t: t.lookup(IDS.to_sparse(), OFFSETS), TypeError, "sparse"),
        (lambda t: t.lookup(IDS, OFFSETS, pooling="avg"), ValueError, "pooling cannot be 'avg'"),
        (lambda t: t.lookup(IDS, OFFSETS, padding_id=2**64), ValueError, "does not fit 64 bits"),
        (lambda t: t.lookup(IDS, OFFSETS, out=torch.empty(2, 4)), ValueError, "2, 4.*1, 4"),
        (lambda t: t.lookup(IDS, OFFSETS, dtype=torch.int32), TypeError, "dtype is int32"),
        (lambda t: t.dequantize(torch.empty(2, 4)), ValueError, "2, 4.*3, 4"),
        (lambda t: t.dequantize(torch.empty(4, 3).T), ValueError, "rows contiguous"),
        (lambda t: t.dequantize(read_only(np.empty((3, 4), "f4"))), ValueError, "writable"),
        (lambda t: t.dequantize(Lent(read_only(np.empty((3, 4), "f4")))), ValueError, "writable"),
        (lambda t: t.to("cuda:99"), RuntimeError, "cuda:99"),
        (lambda t: t.to("tpu"), ValueError, "tpu"),
        (lambda t: embq.Lookup([]), ValueError, "features, not 0"),
        (lambda t: embq.Lookup([t, t], ["sum"]), ValueError, "1 entries for 2 features"),
        (lambda t: embq.Lookup([torch.ones(2, 2)]), TypeError, "not a Tensor"),
        (lambda t: embq.pack(torch.ones(2, 2), "int3"), ValueError, "int3"),
        (lambda t: embq.pack(torch.ones(2, 0)), ValueError, "dim is 0"),
        (lambda t: embq.pack(torch.ones(2, 2), method="best"), ValueError, "method cannot be"),
        (lambda t: embq.pack(np.full((1, 2), 1e300)), ValueError, "row 0"),
        (lambda t: embq.quantize(torch.tensor(W) * 1e4, "int4", name="w"), ValueError, "'w'.*int8"),
        (lambda t: embq.unpack(t.packed(), "int4"), ValueError, "dim is needed"),
        (lambda t: embq.unpack(t.packed(), "int4", dim=4), ValueError, "3, 12"),
        (lambda t: embq.prepack(IDS[None], *[torch.ones(1)] * 2), TypeError, "codes has dtype"),
        (lambda t: embq.Table.empty(1 << 46, 64), MemoryError, "out of memory"),
        (lambda t: embq.load("absent"), OSError, "absent"),
        (lambda t: embq.save("a\0b", {"t": t}), ValueError, "NUL"),
        (lambda t: embq.set_num_threads(-1), ValueError, "-1"),
    ],
)
def test_errors_are_ordinary_exceptions_that_name_the_cause(call, kind, message):
    with pytest.raises(kind, match=message) as raised:
        call(embq.quantize(torch.tensor(W)))
    assert isinstance(raised.value, embq.Error)
