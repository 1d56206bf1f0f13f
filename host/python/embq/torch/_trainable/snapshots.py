"""Copies of trained tables for serving, which later steps leave alone."""

from typing import Any

import numpy as np

import embq
from embq._live import mapping as mappings
from embq._table import quantize_shards
from embq.torch._trainable.table import TrainedTable


def _values_of(holder: TrainedTable, shard: embq.Shard, first: int, rows: int) -> Any:
    values = np.empty((rows, shard.table.dim), np.float32)
    holder.read((first, shard.first_column), values=values)
    return values


def _copy_of(holder: TrainedTable, shard: embq.Shard, format: str) -> embq.Table:
    table = shard.table
    if table.device == "meta":
        return embq.Table.empty(*table.shape, format, "meta")
    if table.format == format:
        return table.to("cpu")
    packed = np.empty((table.rows, embq.row_bytes(format, table.dim)), np.uint8)
    for first, rows in holder.pieces(shard.first_row, table.rows):
        at = first - shard.first_row
        embq.pack(_values_of(holder, shard, first, rows), format, out=packed[at : at + rows])
    return embq.Table.from_packed(packed, format, table.dim)


def snapshot(
    holder: TrainedTable, format: str, name: str, communicator: embq.Communicator
) -> embq.Table:
    """Collective. This rank's shards, on the host. Another format takes in the remainders."""
    table = holder.table()
    is_cut = any(one.first_column for one in table.shards) and format != table.format
    with communicator.together():
        _ = holder.optimizer.steps  # it waits for those that are queued
        mapping = mappings.read_from(table._handle)
        if len(table.shards) == 1:
            return _copy_of(holder, table.shards[0], format)._given(mapping)
        if not is_cut:
            shards = [one._replace(table=_copy_of(holder, one, format)) for one in table.shards]
            return embq.Table.join(shards, name)._given(mapping)
        own = [
            (
                _values_of(holder, one, one.first_row, one.table.rows),
                one.first_row,
                one.first_column,
            )
            for one in holder.own_shards()
        ]
    copy = quantize_shards(own, table.shape, communicator, format, "minmax", name, None)
    with communicator.together():
        return copy._given(mapping)
