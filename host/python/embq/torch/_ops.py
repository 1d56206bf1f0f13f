"""The lookup as a custom operator, and the prepared lookups behind it.

The operator takes only tensors and integers. What it prepares depends only on those and on the
tables' addresses, so it is cached under them until that memory is freed.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from embq import ArgumentError, Lookup, Table
from embq._borrowing import Family, torch_device
from embq._devices import META, layout_id
from embq._formats import format_name, format_number
from embq._library import Handle, c
from embq._lookup import POOLINGS
from embq._table import open_table
from embq.torch import _write_back

_POOLING_NAMES = list(POOLINGS)
_KERNEL_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


class Feature(NamedTuple):
    """The operator's integers, which come once for each table. Exported programs store them."""

    layout: int
    format: int
    rows: int
    dim: int
    pooling: int
    has_padding_id: int
    padding_id: int


def _features_of(tables: Sequence[Tensor], numbers: Sequence[int]) -> list[Feature]:
    width = len(Feature._fields)
    if not tables or len(numbers) != width * len(tables):
        raise ArgumentError(f"there are {len(numbers)} integers for {len(tables)} tables")
    return [Feature(*numbers[at : at + width]) for at in range(0, len(numbers), width)]


_tables: dict[tuple[Any, ...], Table] = {}
_lookups: dict[tuple[Any, ...], Lookup] = {}  # each key begins with a tuple of addresses
_sharded: "weakref.WeakValueDictionary[int, Lookup]" = weakref.WeakValueDictionary()
_retired: list[Lookup] = []


def _forget(key: tuple[Any, ...]) -> None:
    _tables.pop(key, None)
    for other in list(_lookups):
        lookup = _lookups.pop(other, None) if key[0] in other[0] else None
        # Freeing waits for the GPU, which would break a graph that is being captured.
        if lookup and lookup.device != "cpu":
            _retired.append(lookup)


def share_table(memory: Tensor, table: Table) -> None:
    """Makes `table`, which lives in `memory`, the one that table_over gives."""
    key = (memory.data_ptr(), table._device, format_number(table.format), *table.shape)
    unowned = Table(Handle(c.table_retain(table._handle), c.table_free), Family.TORCH)
    if _tables.setdefault(key, unowned) is unowned:
        weakref.finalize(memory.untyped_storage(), _forget, key).atexit = False


def table_over(memory: Tensor, layout: int, format: int, rows: int, dim: int) -> Table:
    """It does not keep `memory` alive. All users share it, and so its locks."""
    device = torch_device(memory, "the table")
    if device == META:
        raise ArgumentError("the table is on meta, which holds no values")
    if layout != layout_id(device):
        raise ArgumentError(
            f"the table's memory is on {device}, but was laid out for another kind of device or by "
            "another version of embq; move a module with .to(), and export it again after that"
        )
    key = (memory.data_ptr(), device, format, rows, dim)
    if key not in _tables:
        share_table(memory, open_table(memory, rows, dim, format_name(format)))
    return _tables[key]


def _prepare(tables: Sequence[Tensor], numbers: Sequence[int]) -> Lookup:
    _retired.clear()
    features = _features_of(tables, numbers)
    return Lookup(
        [table_over(memory, *one[:4]) for memory, one in zip(tables, features, strict=True)],
        [_POOLING_NAMES[one.pooling] for one in features],
        [one.padding_id if one.has_padding_id else None for one in features],
    )


def _call(
    lookup: Lookup,
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    if _write_back.outstanding:
        _write_back.apply_changes()
    if dtype in _KERNEL_DTYPES:
        return lookup(indices, offsets, weights, dtype=dtype)  # type: ignore[no-any-return]
    return lookup(indices, offsets, weights).to(dtype)  # type: ignore[no-any-return]


def _run(
    tables: list[Tensor],
    features: list[int],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    key = (tuple([table.data_ptr() for table in tables]), *features)
    prepared = _lookups.get(key) or _lookups.setdefault(key, _prepare(tables, features))
    return _call(prepared, indices, offsets, weights, dtype)


def _predict(
    tables: list[Tensor],
    features: list[int],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    for table in tables:
        if table.device != indices.device:
            raise ArgumentError(f"indices is on {indices.device}, but a table is on {table.device}")
    listed = _features_of(tables, features)
    if listed[0].pooling == POOLINGS["none"]:
        return indices.new_empty((indices.shape[0], listed[0].dim), dtype=dtype)
    if offsets is None:
        raise ArgumentError("a pooled lookup needs offsets")
    samples = (offsets.shape[0] - 1) // len(listed)
    return indices.new_empty((samples, sum(one.dim for one in listed)), dtype=dtype)


def _run_sharded(
    token: Tensor,
    features: int,
    columns: int,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    if (prepared := _sharded.get(token.data_ptr())) is None:
        raise ArgumentError("a sharded lookup runs only while the module that made it lives")
    return _call(prepared, indices, offsets, weights, dtype)


def _predict_sharded(
    token: Tensor,
    features: int,
    columns: int,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    return indices.new_empty(((offsets.shape[0] - 1) // features, columns), dtype=dtype)


# torch.library.custom_op would add 20 microseconds to each call.
_library = torch.library.Library("embq", "FRAGMENT")
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}


def _define(name: str, arguments: str, run: Callable[..., Any], predict: Callable[..., Any]) -> Any:
    batch = "Tensor indices, Tensor? offsets, Tensor? weights, ScalarType dtype"
    _library.define(f"{name}({arguments}, {batch}) -> Tensor")
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"embq::{name}", predict, lib=_library)
    operator = getattr(torch.ops.embq, name).default
    IMPLEMENTATIONS[operator] = run
    return operator


_lookup = _define("lookup", "Tensor[] tables, int[] features", _run, _predict)
_sharded_lookup = _define(
    "sharded_lookup", "Tensor token, int features, int columns", _run_sharded, _predict_sharded
)


@torch.library.custom_op("embq::no_gradient_for_per_sample_weights", mutates_args=())
def _refuse_gradient(output: Tensor, weights: Tensor) -> Tensor:
    """It has no backward pass, so asking for one is an error rather than a silent zero."""
    return output.clone()


_refuse_gradient.register_fake(lambda output, weights: torch.empty_like(output))


def _weighted(
    operator: Any,
    which: tuple[Any, ...],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    if weights is None:
        return operator(*which, indices, offsets, None, dtype)  # type: ignore[no-any-return]
    output: Tensor = operator(*which, indices, offsets, weights.detach().float(), dtype)
    if weights.requires_grad and torch.is_grad_enabled():
        return _refuse_gradient(output, weights)  # type: ignore[no-any-return]
    return output


def lookup(
    tables: list[Tensor],
    features: list[int],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    return _weighted(_lookup, (tables, features), indices, offsets, weights, dtype)


def register_sharded(token: Tensor, prepared: Lookup) -> None:
    """The token's address stands for the lookup, since a rank may hold no table."""
    _sharded[token.data_ptr()] = prepared


def sharded_lookup(
    token: Tensor,
    features: int,
    columns: int,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    return _weighted(_sharded_lookup, (token, features, columns), indices, offsets, weights, dtype)


def lookups_over(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Lookup]]:
    """The prepared lookups that use any of these, each with the first name that leads to it."""
    _retired.clear()
    names: dict[int, str] = {}
    for name, tensor in tensors:
        if tensor.dtype == torch.uint8 and not tensor.is_meta and tensor.layout == torch.strided:
            names.setdefault(tensor.data_ptr(), name)
    for addresses, prepared in [
        *(((address,), one) for address, one in list(_sharded.items())),
        *((key[0], one) for key, one in list(_lookups.items())),
    ]:
        if found := [names[address] for address in addresses if address in names]:
            yield found[0], prepared
