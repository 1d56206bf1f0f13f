"""The tables and lookups that lie over tensors' memory, by address, until that is freed.

What is prepared for a table depends only on its address, device, format, shape and kind of mapping.
So it is right for whatever comes to lie there, but for the host's copy of a GPU's mapping.
"""

import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple

from torch import Tensor

import embq
from embq._borrowing import Family, torch_device
from embq._devices import META, layout_id
from embq._formats import format_name, format_number
from embq._library import c
from embq._live.mapping import KINDS
from embq._lookup import POOLINGS
from embq._lookup.faults import sum_faults
from embq._making import open_table
from embq._table import share_of_table
from embq.torch._ops.native import native

_POOLING_NAMES = list(POOLINGS)
HOT_ROWS, LAYOUTS, _MAPPING_ALIGNMENT = 128, 256, 64  # see host/torch/prepared.h


class Feature(NamedTuple):
    """The operators' integers, which come once for each table. Exported programs store them."""

    layout: int
    format: int
    rows: int
    dim: int
    pooling: int
    has_padding_id: int
    padding_id: int


def features_of(tables: Sequence[Tensor], numbers: Sequence[int]) -> list[Feature]:
    """A traced program has one more tensor than tables: see host/torch/operators.c."""
    width = len(Feature._fields)
    if not numbers or len(numbers) not in (width * len(tables), width * (len(tables) - 1)):
        raise embq.ArgumentError(f"there are {len(numbers)} integers for {len(tables)} tables")
    return [Feature(*numbers[at : at + width]) for at in range(0, len(numbers), width)]


_watched: "weakref.WeakKeyDictionary[Any, set[int]]" = weakref.WeakKeyDictionary()  # by storage
_tables: dict[int, dict[tuple[Any, ...], embq.Table]] = {}
# Those that Python runs. Each key begins with a tuple of addresses.
_lookups: dict[tuple[Any, ...], embq.Lookup] = {}
# For each address, its lookups' keys. Each is alone in a list, which the first to use it empties.
_holders_of_keys: dict[int, list[list[tuple[Any, ...]]]] = {}
_retired: list[embq.Lookup] = []
sharded_lookups: "weakref.WeakValueDictionary[int, embq.Lookup]" = weakref.WeakValueDictionary()


def forget(address: int) -> None:
    if native:
        native.forget(address)
    _tables.pop(address, None)
    for holder in _holders_of_keys.pop(address, ()):
        lookup = _lookups.pop(holder.pop(), None) if holder else None
        # Freeing waits for the GPU, which would break a graph that is being captured.
        if lookup and lookup.device != "cpu":
            _retired.append(lookup)


def watch(memory: Tensor) -> None:
    """Forgets its address once it is freed."""
    if type(memory) is Tensor and not memory.is_meta:
        storage, address = memory.untyped_storage(), memory.data_ptr()
        if address not in (addresses := _watched.setdefault(storage, set())):
            addresses.add(address)
            weakref.finalize(storage, forget, address).atexit = False


def share_table(memory: Tensor, table: embq.Table) -> embq.Table:
    """Offers `table`, which lives in `memory`, as the one that all use, and gives that one."""
    watch(memory)
    address = memory.data_ptr()
    if native:
        shared = native.share_table(table, address)
    else:
        shared = embq.Table(share_of_table(table._handle.address), Family.TORCH)
    key = (table._device, format_number(table.format), *table.shape, table.mapping)
    return _tables.setdefault(address, {}).setdefault(key, shared)


def holds_hot_rows(memory: Tensor) -> bool:
    """Its table's rows are then in host memory, and only the shared table knows where."""
    if type(memory) is not Tensor or memory.device.type != "cuda":
        return False
    return any(table._hot_bytes for table in _tables.get(memory.data_ptr(), {}).values())


def mapping_start(size: int) -> int:
    """Where its mapping lies in the memory of a table of that size."""
    return size + -size % _MAPPING_ALIGNMENT


def mapping_memory(table: embq.Table, memory: Tensor) -> tuple[int, int]:
    """Its address and size."""
    start = mapping_start(table._info().memory_bytes)
    return memory.data_ptr() + start, max(len(memory) - start, 0)


def open_mapping(table: embq.Table, memory: Tensor, kind: str | None) -> embq.Table:
    """Gives a table that lives in `memory` the mapping that follows its rows."""
    if kind:
        c.table_open_mapping(table._handle, KINDS.index(kind), *mapping_memory(table, memory))
    return table


def table_over(memory: Tensor, layout: int, format: int, rows: int, dim: int) -> embq.Table:
    """It does not keep `memory` alive. All users share it, and so its locks."""
    device = torch_device(memory, "the table")
    if device == META:
        raise embq.ArgumentError("the table is on meta, which holds no values")
    if layout % HOT_ROWS != layout_id(device) or not 0 <= layout // LAYOUTS < len(KINDS):
        raise embq.ArgumentError(
            f"the table's memory is on {device}, but was laid out for another kind of device or by "
            "another version of embq; move a module with .to(), and export it again after that"
        )
    kind = KINDS[layout // LAYOUTS]
    if known := _tables.get(memory.data_ptr(), {}).get((device, format, rows, dim, kind)):
        return known
    if layout & HOT_ROWS:
        raise embq.ArgumentError(
            "the table's memory holds only its hot rows, so it runs only while the module that "
            "made it lives"
        )
    opened = open_table(memory, rows, dim, format_name(format))
    return share_table(memory, open_mapping(opened, memory, kind))


def lookup_over(tables: Sequence[Tensor], numbers: Sequence[int], tolerates: bool) -> embq.Lookup:
    listed = tables[: len(numbers) // len(Feature._fields)]
    addresses = tuple([table.data_ptr() for table in listed])
    key = (addresses, tolerates, *numbers)
    if prepared := _lookups.get(key):
        return prepared
    _retired.clear()
    features = features_of(tables, numbers)
    prepared = embq.Lookup(
        [table_over(memory, *one[:4]) for memory, one in zip(listed, features, strict=True)],
        [_POOLING_NAMES[one.pooling] for one in features],
        [one.padding_id if one.has_padding_id else None for one in features],
        tolerate_bad_ids=tolerates,
    )
    # PyTorch's modules leave ids out of bags in silence, as do the native operators.
    prepared._warns = False
    holder = [key]
    for address in set(addresses):
        _holders_of_keys.setdefault(address, []).append(holder)
    return _lookups.setdefault(key, prepared)


def register_sharded(token: Tensor, prepared: embq.Lookup) -> None:
    """The token's address stands for the lookup, since a rank may hold no table."""
    sharded_lookups[token.data_ptr()] = prepared
    prepared._warns = False
    if native:
        native.share_lookup(prepared, token.data_ptr())
        weakref.finalize(prepared, lambda: forget(token.data_ptr())).atexit = False


def check(names: Mapping[int, str] | None) -> embq.Faults:
    """Checks the lookups that read these addresses, or all. An error gets its table's name."""
    totals, failures = [], []
    for addresses, prepared in [
        *(((address,), one) for address, one in list(sharded_lookups.items())),
        *((key[0], one) for key, one in list(_lookups.items())),
    ]:
        if found := [one for one in addresses if names is None or one in names]:
            try:
                totals.append(prepared.check())
            except (embq.BatchError, embq.RowError) as failure:
                failures.append((failure, found[0]))
    if native:
        culprit = c_void_p()
        unsharded = None if names is None else [one for one in names if one not in sharded_lookups]
        try:
            totals.append(native.check(unsharded, culprit))
        except (embq.BatchError, embq.RowError) as failure:
            failures.append((failure, culprit.value or 0))
    _retired.clear()  # only now: freeing waits for the GPU, and so for ever for a dead rank
    for error, address in failures[:1]:
        raise type(error)(f"'{name}': {error}") if (name := (names or {}).get(address)) else error
    return sum_faults(totals)
