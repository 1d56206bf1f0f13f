"""DLRM's dot interaction."""

from ctypes import c_size_t
from typing import Any

from embq import _structs
from embq._arrays import Workspaces, keep_for_gpu, output, read
from embq._borrowing import DTYPE_NUMBERS, FLOATS, dtype_name
from embq._devices import CPU, DeviceLike, current_stream, parse_device
from embq._library import c, choice, owning, whole


class Interaction:
    """The dense vector, and then the dot product of each pair among it and the pooled vectors."""

    def __init__(
        self, features: int, dim: int, device: DeviceLike | None = None, dtype: Any = "float32"
    ) -> None:
        self._device = parse_device(device, CPU)
        self._dtypes = (dtype_name(dtype),)
        number = choice(self._dtypes[0], {name: DTYPE_NUMBERS[name] for name in FLOATS}, "dtype")
        options = _structs.InteractionOptions(self._device, number)
        shape = (whole(features, "features"), whole(dim, "dim"))
        self._handle = owning(c.interaction_free).made_by(c.interaction_create, *shape, options)
        self._columns = dim + features * (features + 1) // 2
        self._workspaces = Workspaces()

    def __call__(self, dense: Any, pooled: Any, out: Any = None) -> Any:
        """Takes [samples, dim] and [samples, features * dim]."""
        first = read(dense, "dense", self._dtypes, 2, self._device)
        rest = read(pooled, "pooled", self._dtypes, 2, self._device)
        shape, device = (first.shape[0], self._columns), first.device
        out, target = output(out, self._dtypes, None, first.family, shape, device)
        size = c_size_t()
        c.interaction_workspace_size(self._handle, shape[0], size)
        workspace = self._workspaces.get(size.value, first.family, device)
        batch = _structs.InteractionBatch(
            first.fields(), rest.fields(), target.fields(), workspace.data, size.value
        )
        c.interaction_run(self._handle, batch, current_stream(self._device))
        if device.is_cuda:
            keep_for_gpu(device, out, first, rest, target, workspace)
        return out
