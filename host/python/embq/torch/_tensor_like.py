"""What lets code that was written for a float weight use a quantized one.

Lookups and indexing decode only the rows that they name, and anything else decodes the table.
Where torch would give a view, a write to the result is quantized into the table.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map

import embq

_PIECE_ELEMENTS = 1 << 22
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_WRITERS = {"__setitem__", *(f"__i{name}__" for name in (*_OPERATORS, "div"))}
_READERS = (
    *(f"__{side}{name}__" for name in (*_OPERATORS, "matmul") for side in ("", "r")),
    *("__neg__", "__pos__", "__abs__", "__lt__", "__le__", "__gt__", "__ge__", "__array__"),
)
_ATTRIBUTES = frozenset(name for name in dir(Tensor) if not name.startswith("_"))
_METHODS = frozenset(name for name in _ATTRIBUTES if callable(getattr(Tensor, name)))
# These need neither its values nor its shape.
_OF_ANY_TENSOR = {
    *("requires_grad", "grad", "grad_fn", "is_leaf", "layout", "ndim", "ndimension", "itemsize"),
    *("is_cpu", "is_cuda", "is_sparse", "is_nested", "is_quantized", "is_floating_point"),
    *("element_size", "get_device", "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"),
}

# torch.compiler.disable, but it does not import the compiler, which takes seconds.
eager = _disable_dynamo


def _writes(name: str, kwargs: dict[str, Any]) -> bool:
    is_in_place = name in _WRITERS or (name.endswith("_") and not name.endswith("__"))
    return is_in_place or kwargs.get("out") is not None or bool(kwargs.get("inplace"))


is_jit_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]


def is_traced() -> bool:
    return torch.compiler.is_compiling() or is_jit_tracing()


class _Origin(NamedTuple):
    weight: "TensorLike"
    ids: Tensor
    rows: Tensor

    def is_under(self, tensor: Any) -> bool:
        is_dense = type(tensor) is Tensor and tensor.layout == torch.strided
        return is_dense and tensor.untyped_storage() is self.rows.untyped_storage()

    def lend(self, view: Tensor) -> Tensor:
        lent = view.as_subclass(DecodedRows)
        lent._origin = self
        return lent


class DecodedRows(Tensor):
    """A view of rows that were decoded from a table. Writing to it changes those rows there too."""

    _origin: _Origin

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(issubclass(kind, TensorLike) for kind in types):
            return NotImplemented
        lent = [one for one in tree_leaves((args, kwargs)) if isinstance(one, cls)]
        origins = list({id(one._origin): one._origin for one in lent}.values())
        before = (
            [(one, one.rows.clone()) for one in origins] if _writes(func.__name__, kwargs) else []
        )
        with torch._C.DisableTorchFunctionSubclass():
            if func.__name__ in ("__deepcopy__", "__reduce_ex__", "__repr__"):
                return func(args[0].as_subclass(Tensor), *args[1:], **kwargs)
            result = func(*args, **kwargs)
        for (weight, ids, rows), old in before:
            if bool((changed := (rows != old).any(1)).any()):
                weight._update(ids[changed], rows[changed].detach())
        if func.__name__ in ("numpy", "__array__"):
            result.flags.writeable = False  # a write through it could not be seen
        if func.__name__ == "__get__" and func.__self__.__name__ in ("_base", "grad"):
            return result

        def keep_origin(one: Any) -> Any:
            return next((origin.lend(one) for origin in origins if origin.is_under(one)), one)

        return (
            tree_map(keep_origin, result) if type(result) in (tuple, list) else keep_origin(result)
        )


class _Dim(int):
    """A table's dim, which can also be called as `Tensor.dim` is."""

    def __call__(self) -> int:
        return 2


def _is_inside_a_forward_pass() -> bool:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "forward":
        frame = frame.f_back
    return frame is not None


class TensorLike(nn.Module):
    rows: int
    dtype: torch.dtype
    memory: Tensor
    _columns: int

    def _decode(self, ids: Tensor) -> Tensor:
        raise NotImplementedError

    def _pool(self, batch: Sequence[Any], mode: str, padding_idx: int | None) -> Tensor:
        raise NotImplementedError

    def _update(self, ids: Tensor, rows: Tensor) -> None:
        raise NotImplementedError

    @property
    def dim(self) -> int:
        """The length of a row."""
        return _Dim(self._columns)

    def numel(self) -> int:
        """As Tensor.numel."""
        return self.rows * self._columns

    def _ids_of(self, rows: slice) -> Tensor:
        if is_traced():  # the bounds may be symbols
            return torch.arange(self.rows, device=self.memory.device)[rows]
        span = range(self.rows)[rows]
        if span.step < 0:
            raise ValueError("step must be greater than zero")
        return torch.arange(len(span), device=self.memory.device) * span.step + span.start

    def _view(self, ids: Tensor | None = None) -> Tensor:
        ids = self._ids_of(slice(None)) if ids is None else ids
        rows = self._decode(ids)
        return rows if is_traced() or rows.is_meta else _Origin(self, ids, rows).lend(rows)

    def _as_ids(self, rows: Any) -> Tensor | None:
        """An index of whole numbers as ids, and None for any other."""
        if isinstance(rows, (list, Tensor)) or type(rows).__name__ == "ndarray":
            ids = torch.as_tensor(rows, device=self.memory.device)
            if ids.dtype in (torch.int32, torch.int64):
                return torch.where((ids < 0) & (ids >= -self.rows), ids + self.rows, ids)
        return None

    def _narrow(self, index: Any) -> tuple[Tensor, tuple[Any, ...]]:
        """The decoded rows that an index needs, and the index into those."""
        rows, *rest = index if isinstance(index, tuple) and index else (index,)
        if isinstance(rows, slice):
            return self._view(self._ids_of(rows)), (slice(None), *rest)
        if isinstance(rows, int) and not isinstance(rows, bool):
            return self._view(self._as_ids([rows])), (0, *rest)
        if (ids := self._as_ids(rows)) is not None and not is_traced():
            distinct, places = ids.unique(return_inverse=True)
            return self._view(distinct), (places, *rest)
        return self._view(), index

    def __getitem__(self, index: Any) -> Tensor:
        if (ids := self._as_ids(index)) is not None and ids.dim() > 0:
            return self._decode(ids)
        rows, inner = self._narrow(index)
        return rows[inner]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._refuse_traced_write()
        rows, inner = self._narrow(index)
        rows[inner] = value

    def __len__(self) -> int:
        return self.rows

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name not in _ATTRIBUTES:
            return super().__getattr__(name)
        if name in _OF_ANY_TENSOR:
            return getattr(torch.empty(0, 0, dtype=self.dtype, device=self.memory.device), name)
        if name == "data_ptr":
            return self.memory.data_ptr
        if name in _METHODS:
            return lambda *args, **kwargs: _as_tensor_does(name, self, *args, **kwargs)
        return getattr(self._view(), name)

    @staticmethod
    def _refuse_traced_write() -> None:
        if is_traced():
            raise embq.ArgumentError("a quantized weight cannot be written in a compiled graph")

    def _linear(self, input: Tensor, bias: Tensor | None) -> Tensor:
        step = max(_PIECE_ELEMENTS // self._columns, 1)
        pieces = [slice(first, first + step) for first in range(0, max(self.rows, 1), step)]
        results = [
            functional.linear(
                input, self._decode(self._ids_of(one)), None if bias is None else bias[one]
            )
            for one in pieces
        ]
        return torch.cat(results, -1)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _SHORTCUTS and (result := _SHORTCUTS[func](*args, **kwargs)) is not None:
            return result
        # Dynamo cannot read a function's name.
        name = "" if torch.compiler.is_dynamo_compiling() else getattr(func, "__name__", "")
        return _on_decoded(func, name, args, kwargs)


def _on_decoded(func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    written: Any = kwargs.get("out", args[0] if args else kwargs.get("tensor"))
    is_written = _writes(name, kwargs) and isinstance(written, TensorLike)
    if is_written:
        written._refuse_traced_write()
    args, kwargs = tree_map(
        lambda one: one._view() if isinstance(one, TensorLike) else one, (args, kwargs)
    )
    result = func(*args, **kwargs)
    return written if is_written else result


def _refuse_max_norm(max_norm: float | None) -> None:
    if max_norm is not None:
        raise embq.ArgumentError("max_norm would change a quantized weight at every lookup")


def _embedding(
    input: Tensor,
    weight: TensorLike,
    padding_idx: Any = None,
    max_norm: Any = None,
    *_: Any,
    **__: Any,
) -> Tensor:
    _refuse_max_norm(max_norm)
    return weight._decode(input)


def _embedding_bag(
    input: Tensor,
    weight: TensorLike,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    _refuse_max_norm(max_norm)
    padding = None if padding_idx is None else range(weight.rows)[padding_idx]
    return weight._pool((input, offsets, per_sample_weights, include_last_offset), mode, padding)


def _linear(input: Any, weight: Any, bias: Any = None) -> Tensor | None:
    is_usual = isinstance(weight, TensorLike) and isinstance(input, Tensor)
    return weight._linear(input, bias) if is_usual else None


def _index_select(input: Any, dim: int, index: Tensor, **options: Any) -> Tensor | None:
    return input._decode(index.reshape(-1)) if dim in (0, -2) and not options else None


# Each gives None for a call that it leaves to the general way.
_SHORTCUTS: dict[Any, Callable[..., Tensor | None]] = {
    functional.embedding: _embedding,
    torch.embedding: lambda weight, indices, *_, **__: weight._decode(indices),
    functional.embedding_bag: _embedding_bag,
    functional.linear: _linear,
    torch.index_select: _index_select,
    Tensor.index_select: _index_select,
}


def _as_tensor_does(name: str, self: TensorLike, *args: Any, **kwargs: Any) -> Any:
    if name == "index_select" and (rows := _index_select(self, *args, **kwargs)) is not None:
        return rows
    return _on_decoded(
        lambda own, *rest, **options: getattr(own, name)(*rest, **options),
        name,
        (self, *args),
        kwargs,
    )


def _convert(name: str, self: TensorLike, *args: Any, **kwargs: Any) -> Any:
    """A module's `to` and its like change it. In a forward pass, code means a tensor's."""
    if torch.compiler.is_compiling() or _is_inside_a_forward_pass():
        return _as_tensor_does(name, self, *args, **kwargs)
    return getattr(nn.Module, name)(self, *args, **kwargs)


def _method(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(name, self, *args, **kwargs)


for _name in (*_READERS, *(name for name in _WRITERS if name != "__setitem__")):
    setattr(TensorLike, _name, _method(_as_tensor_does, _name))
for _name in ("to", "cpu", "cuda", "type", "float", "double", "half", "bfloat16"):
    setattr(TensorLike, _name, _method(_convert, _name))
