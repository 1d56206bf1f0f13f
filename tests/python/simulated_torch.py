"""Torch's CUDA tensors, on the simulator.

Each is a CPU tensor that claims to be on a GPU, and whose storage has a twin in the simulator's
memory. embq is given the twin. Torch's own operators run on the CPU, between a download and an
upload in the current stream, which is not the default one.
"""

import contextlib
import weakref

import torch
from support import copy_bytes, made_by, new_stream
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import embq
from embq._devices import CPU, parse_device
from embq._library import c
from embq.torch import _ops

# These neither read values nor wait.
SHAPES_ONLY = {
    *("__get__", "__len__", "__hash__", "dim", "size", "stride", "numel", "untyped_storage"),
    *("is_contiguous", "is_neg", "is_inference", "is_floating_point", "view", "detach"),
    "_has_compatible_shallow_copy_type",
    "__set__",
}


class Stream:
    def __init__(self, index, priority=0):
        self.index, self.device = index, parse_device(f"cuda:{index}").struct
        self.cuda_stream = new_stream(f"cuda:{index}")

    def record_event(self):
        return made_by(c.event_record, self.device, self.cuda_stream)

    def wait_event(self, event):
        c.event_follow(event, self.device, self.cuda_stream)

    def wait_stream(self, other):
        self.wait_event(other.record_event())


class SimulatedCuda(TorchFunctionMode):
    def __init__(self, monkeypatch):
        super().__init__()
        self.twins = weakref.WeakKeyDictionary()
        self.streams = {index: Stream(index) for index in range(2)}
        for name, stand_in in {
            "is_available": lambda: True,
            "is_initialized": lambda: True,
            "current_device": lambda: 0,
            "current_stream": lambda index: self.streams[index],
            "Stream": Stream,
            "stream": self.using,
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)  # no twin is reused

    @contextlib.contextmanager
    def using(self, stream):
        before, self.streams[stream.index] = self.streams[stream.index], stream
        try:
            yield
        finally:
            self.streams[stream.index] = before

    def twin(self, value):
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
        if not is_plain or value.is_quantized or value.layout != torch.strided or value.is_nested:
            return None
        return self.twins.get(value.untyped_storage())

    def transfer(self, tensor, to_gpu):
        twin, storage = self.twin(tensor), tensor.untyped_storage()
        ends = [(storage.data_ptr(), CPU), (twin._memory.address, twin._device)]
        source, target = ends if to_gpu else ends[::-1]
        copy_bytes(
            *source, *target, storage.nbytes(), self.streams[twin._device.ordinal].cuda_stream
        )

    def place(self, tensor, device):
        storage = tensor.untyped_storage()
        self.twins[storage] = embq.Array((storage.nbytes(),), "uint8", parse_device(device))
        self.transfer(tensor, to_gpu=True)

    def describe(self, func, tensor, twin):
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        return {
            "device": torch.device(twin.device),
            "is_cuda": True,
            "is_cpu": False,
            "get_device": twin._device.ordinal,
            "data_ptr": tensor.numel()
            and twin._memory.address + tensor.storage_offset() * tensor.itemsize,
        }.get(name)

    def move(self, tensor, device, dtype):
        twin = self.twin(tensor)
        device = torch.device(device or (twin.device if twin else tensor.device))
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda:0")
        if twin and str(device) == twin.device and dtype in (None, tensor.dtype):
            return tensor
        if twin:
            self.transfer(tensor, to_gpu=False)
        if device.type != "cuda":
            return tensor.to(device, dtype, copy=bool(twin))
        moved = tensor.to("cpu", dtype, copy=True)
        self.place(moved, device)
        return moved

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        twin = self.twin(args[0]) if args else None
        if twin and (fact := self.describe(func, args[0], twin)) is not None:
            return fact
        if name in SHAPES_ONLY or func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        if func in _ops.IMPLEMENTATIONS and any(map(self.twin, tree_leaves(args))):
            with self:
                return _ops.IMPLEMENTATIONS[func](*args, **kwargs)
        if name == "grad":  # autograd knows only the CPU's copies
            for storage in list(self.twins):
                self.transfer(torch.empty(0, dtype=torch.uint8).set_(storage), to_gpu=False)
            return func(*args, **kwargs)
        if name == "__deepcopy__":
            return self.run_on_cpu(lambda tensor: func(tensor, args[1]), args[:1], {})
        if name in ("cpu", "to") and not kwargs.get("copy"):
            wanted = torch._C._nn._parse_to(*args[1:], **kwargs) if name == "to" else ("cpu", None)
            return self.move(args[0], *wanted[:2])
        return self.run_on_cpu(func, args, kwargs)

    def run_on_cpu(self, func, args, kwargs):
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        on_gpu = [one for one in tensors if self.twin(one)]
        devices = {
            self.twin(one).device if self.twin(one) else "cpu" for one in tensors if one.dim()
        }
        if len(devices) > 1 and func.__name__ not in ("copy_", "__getitem__"):
            raise RuntimeError(f"{func.__name__} was given tensors on {devices}")
        device = str(kwargs.get("device") or (self.twin(on_gpu[0]).device if on_gpu else ""))
        if device.startswith("cuda") and "device" in kwargs:
            kwargs["device"] = "cpu"
        for tensor in on_gpu:
            self.transfer(tensor, to_gpu=False)
        result = func(*args, **kwargs)
        for tensor in on_gpu:
            self.transfer(tensor, to_gpu=True)
        for tensor in tree_leaves(result) if device.startswith("cuda") else []:
            is_new = isinstance(tensor, torch.Tensor) and all(tensor is not t for t in tensors)
            if is_new and not self.twin(tensor) and tensor.layout == torch.strided:
                self.place(tensor, device)
        return result
