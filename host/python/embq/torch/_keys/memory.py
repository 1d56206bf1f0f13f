"""The one block of memory that a module's table has: its rows or its hot ones, then any mapping."""

import numpy as np
import torch
from torch import Tensor

import embq
from embq._devices import DeviceLike
from embq._live import mapping as mappings
from embq._live.mapping import IdMap
from embq._making import open_table
from embq.torch._ops import tables


def has_values(mapping: IdMap) -> bool:
    return not mapping.has_entries or mapping.keys is not None or mapping.rows is not None


def measured(mapping: IdMap | None, rows: int) -> IdMap | None:
    """With the capacity that a table of `rows` rows needs for it."""
    if mapping is None or not mapping.has_entries or not has_values(mapping):
        return mapping
    count = mappings.count_entries(mapping)
    if mapping.kind == "array":
        return mapping._replace(capacity=count)
    sharing = 0
    if mapping.rows is not None and count and rows:
        own = mapping.rows.cpu() if isinstance(mapping.rows, Tensor) else mapping.rows
        is_taken = np.zeros(rows, bool)
        is_taken[np.asarray(own).clip(0, rows - 1)] = True  # the library names a bad row
        sharing = count - int(is_taken.sum())
    return mapping._replace(capacity=max(mapping.capacity, rows + sharing))


def allocate(
    rows: int,
    dim: int,
    format: str,
    device: DeviceLike | None,
    mapping: IdMap | None = None,
    hot_bytes: int | None = None,
    name: str = "",
) -> Tensor:
    """Memory for a table whose rows have no values. It holds `mapping`, which has been measured.

    A table that has hot rows is made here, under `name`, and shared.
    """
    with torch.inference_mode(False):
        place = torch.empty(0, device=device).device
        size = embq.Table.memory_size(rows, dim, format, place, hot_bytes=hot_bytes)
        is_hot = hot_bytes and size < embq.Table.memory_size(rows, dim, format, place)
        if mapping:
            size = tables.mapping_start(size) + mapping.memory_bytes
        memory = torch.empty(size, dtype=torch.uint8, device=place)
    if type(memory) is not Tensor or memory.is_meta:
        return memory
    tables.forget(memory.data_ptr())  # an exported program's table may have lain there
    if is_hot:
        by_row = embq.Table.empty(rows, dim, format, name=name, memory=memory, hot_bytes=hot_bytes)
        tables.share_table(memory, by_row)
    if mapping:
        if is_hot:
            table = embq.Table.join([embq.Shard(by_row)], name)
        else:
            table = open_table(memory, rows, dim, format)
        table._settle()  # torch's allocator may have reused memory that a kernel still reads
        whole = mapping if has_values(mapping) else mapping.blank()
        mappings.give(table._handle, whole, tables.mapping_memory(table, memory))
        if is_hot:
            tables.share_table(memory, table)
    return memory
