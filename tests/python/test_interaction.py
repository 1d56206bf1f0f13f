"""The dot interaction against DLRM's own expression, and the real libraries' symbols."""

import re
import subprocess
from ctypes import CDLL, Structure, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p, sizeof
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
CPU, CUDA = 1, 2
DTYPES = {torch.float32: 1, torch.float16: 2, torch.bfloat16: 3}


class Device(Structure):
    _fields_ = (("kind", c_int), ("index", c_int))


class View(Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int64) for name in ("rows", "columns", "stride")),
        ("dtype", c_int),
        ("device", Device),
    )


class Options(Structure):
    _fields_ = (("size", c_size_t), ("device", Device), ("dtype", c_int))


class Batch(Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, View) for name in ("dense", "pooled", "output")),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
    )


def dlrm(dense, pooled):
    vectors = torch.cat([dense, pooled], dim=1).view(len(dense), -1, dense.shape[1])
    products = torch.bmm(vectors, vectors.transpose(1, 2))
    rows, columns = torch.tril_indices(vectors.shape[1], vectors.shape[1], offset=-1)
    return torch.cat([dense, products[:, rows, columns]], dim=1)


def interact(build, device, dense, pooled, output):
    library = CDLL(str(ROOT / "build" / build / "lib" / "libembq.so"))
    library.embq_last_error.restype = c_char_p
    memories = []

    def call(name, *arguments):
        assert getattr(library, f"embq_{name}")(*arguments) == 0, library.embq_last_error()

    def allocate(size):
        memories.append(c_void_p())
        call("memory_alloc", byref(memories[-1]), device, c_size_t(size))
        return memories[-1]

    def view(tensor, data=None, place=None):
        place = place or Device(CPU, 0)
        return View(data or tensor.data_ptr(), *tensor.shape, 0, DTYPES[tensor.dtype], place)

    def placed(tensor):
        there = view(tensor, allocate(tensor.nbytes), device)
        call("copy", byref(view(tensor)), byref(there), None)
        return there

    handle, size = c_void_p(), c_size_t()
    samples, dim = dense.shape
    options = Options(sizeof(Options), device, DTYPES[dense.dtype])
    features = c_int64(pooled.shape[1] // dim)
    call("interaction_create", byref(handle), features, c_int64(dim), byref(options))
    call("interaction_workspace_size", handle, c_int64(samples), byref(size))
    views = map(placed, (dense, pooled, output))
    batch = Batch(sizeof(Batch), *views, allocate(size.value), size)
    call("interaction_run", handle, byref(batch), None)
    call("copy", byref(batch.output), byref(view(output)), None)
    library.embq_interaction_free(handle)
    for memory in memories:
        library.embq_memory_free(memory, device)
    return output


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("build", "kind"), [("release", CPU), ("sim", CUDA)])
def test_it_matches_pytorch_within_the_stated_tolerance(build, kind, dtype):
    torch.manual_seed(0)
    dim = 128
    dense, pooled = torch.randn(16, dim).to(dtype), torch.randn(16, 26 * dim).to(dtype)
    exact = dlrm(dense.double(), pooled.double())
    ours = interact(build, Device(kind, 0), dense, pooled, torch.zeros_like(exact, dtype=dtype))
    magnitude = dlrm(dense.double().abs(), pooled.double().abs())
    tolerance = dim * 2.0**-23 * magnitude + torch.finfo(dtype).eps / 2 * exact.abs() + 2.0**-25
    assert torch.equal(ours[:, :dim], dense)
    assert ((ours.double() - exact).abs() <= tolerance).all()
    assert ((ours.double() - dlrm(dense, pooled).double()).abs() <= 2 * tolerance).all()


@pytest.mark.parametrize("name", ["nccl", "cublas"])
def test_the_real_library_has_every_function_that_is_used(name):
    cache = (ROOT / "build/release/CMakeCache.txt").read_text()
    folder = Path(re.search("EMBQ_CUDART:FILEPATH=(.*)", cache)[1]).parent
    if not (found := sorted(folder.glob(f"lib{name}.so.*"))):
        pytest.skip(f"the toolkit has no {name}")
    used = re.findall(rf"X\([^,]+,\s+({name}\w+),", (ROOT / "cuda" / f"{name}_api.h").read_text())
    command = ["nm", "-D", "--defined-only", "--without-symbol-versions", found[0]]
    symbols = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert len(used) > 5
    assert set(used) <= set(symbols)
