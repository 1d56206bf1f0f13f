"""Oracles, and a stand-in for another library's CUDA arrays."""

import ctypes
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import torch

import embq
from embq._devices import CPU, parse_device
from embq._library import c, library_path
from embq._result import numpy_over
from embq._structs import Device, View

ROOT = Path(__file__).parents[2]
W = [[0.0, 1, 2, 3], [10, 11, 12, 13], [20, 21, 22, 23]]
OPERATORS = {"int8": "byte", "int4": "4bit", "int2": "2bit"}
FORMATS = list(embq.formats())


def operator(format, what):
    return getattr(torch.ops.quantized, f"embedding_bag_{OPERATORS[format]}_{what}")


def assert_same_bits(ours, theirs):
    ours, theirs = (torch.as_tensor(one).detach().cpu().contiguous() for one in (ours, theirs))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert not ours.numel() or torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))


def random_bags(rows, bags, longest=6):
    """Ids, and one more offset than bags."""
    lengths = torch.randint(longest + 1, (bags,))
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.cumsum(0)])
    return torch.randint(rows, (int(offsets[-1]),)), offsets


def torchrun(ranks, *arguments):
    """On loopback."""
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    place = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    settings["NCCL_LAUNCH_ORDER_IMPLICIT"] = "1"  # jobs use torch's NCCL beside embq's
    ran = subprocess.run(
        [*launcher, *place, *map(str, arguments)],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert ran.returncode == 0, ran.stderr[-6000:]
    return ran.stdout


def made_by(create, *arguments):
    address = ctypes.c_void_p()
    create(address, *arguments)
    return address.value


def new_stream(device):
    create = ctypes.CDLL(os.environ["EMBQ_LIBRARY"]).embq_stream_create
    create.argtypes = [ctypes.POINTER(ctypes.c_void_p), Device]
    return made_by(create, parse_device(device).struct)


def copy_bytes(source, source_device, target, target_device, size, stream=0):
    c.copy(
        View(source, size, 1, 0, 4, source_device),
        View(target, size, 1, 0, 4, target_device),
        stream,
    )


class Lent:
    """Any array behind DLPack alone. An old one knows only the protocol's first version."""

    def __init__(self, array, is_old=False):
        self.array, self.is_old = array, is_old

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        if self.is_old and "max_version" in options:
            raise TypeError("__dlpack__() got an unexpected keyword argument 'max_version'")
        return self.array.__dlpack__(**options)


class GpuArray:
    """A CUDA DLPack producer, which notes the streams that it is given and when it is freed."""

    def __init__(self, values, device, view=lambda array: array):
        values = np.ascontiguousarray(values)
        self.device, self.streams, self.freed = parse_device(device), [], []
        self.address = made_by(c.memory_alloc, self.device.struct, max(values.nbytes, 1))
        copy_bytes(values.ctypes.data, CPU, self.address, self.device, values.nbytes)
        owner = type("Owner", (), {})()
        weakref.finalize(owner, self.freed.append, True)
        weakref.finalize(owner, c.memory_free, self.address, self.device.struct)
        self.whole = numpy_over(owner, self.address, values.shape, values.dtype.name)
        self.carrier = view(self.whole)

    def __dlpack_device__(self):
        return 2, self.device.ordinal

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        capsule = self.carrier.__dlpack__()
        tensor, _ = embq._dlpack.open_capsule(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule

    def numpy(self, stream=0):
        result = np.empty(self.whole.shape, self.whole.dtype)
        copy_bytes(self.address, self.device, result.ctypes.data, CPU, result.nbytes, stream)
        return result


def build_c_program(source):
    """Links it to the library under test, into the current folder."""
    flags = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT}/include"]
    linking = [library_path(), f"-Wl,-rpath,{library_path().parent}"]
    subprocess.run(["gcc", *flags, source, *linking], check=True)
    return Path("a.out").absolute()
