"""Copies of trained tables for serving, which later steps leave alone."""

from typing import Any

import numpy as np

import embq
from embq._live import mapping as mappings
from embq._making import quantize_shards
from embq.torch._trainable.table import TrainedTable


def _free_rows(table: embq.Table, mapping: mappings.IdMap | None) -> Any:
    """Whether each is free. Those are published as zeros, which a trellis encodes at no cost."""
    if not mapping or mapping.kind != "keys":
        return None
    is_free = np.ones(table.rows, bool)
    is_free[mapping.rows] = False
    if isinstance(mapping.unknown, int):
        is_free[mapping.unknown : mapping.unknown + 1] = False
    return is_free


def _values_of(holder: TrainedTable, shard: embq.Shard, first: int, rows: int, is_free: Any) -> Any:
    values = np.empty((rows, shard.table.dim), np.float32)
    holder.read((first, shard.first_column), values=values)
    if is_free is not None:
        values[is_free[first : first + rows]] = 0
    return values


def _copy_of(holder: TrainedTable, shard: embq.Shard, format: str, is_free: Any) -> embq.Table:
    table = shard.table
    if table.device == "meta":
        return embq.Table.empty(*table.shape, format, "meta")
    if table.format == format:
        return table.to("cpu")
    packed = np.empty((table.rows, embq.row_bytes(format, table.dim)), np.uint8)
    for first, rows in holder.pieces(shard.first_row, table.rows):
        at = first - shard.first_row
        embq.pack(
            _values_of(holder, shard, first, rows, is_free), format, out=packed[at : at + rows]
        )
    return embq.Table.from_packed(packed, format, table.dim)


def snapshot(
    holder: TrainedTable,
    format: str,
    name: str,
    communicator: embq.Communicator,
    unknown: mappings.Unknown,
) -> embq.Table:
    """Collective. This rank's shards, on the host. Another format takes in the remainders."""
    table = holder.table()
    is_cut = any(one.first_column for one in table.shards) and format != table.format
    with communicator.together():
        _ = holder.optimizer.steps  # it waits for those that are queued
        mapping = mappings.read_from(table._handle)
        if mapping and mapping.has_entries and unknown is not None:
            mapping = mapping._replace(unknown=unknown)
        is_free = _free_rows(table, mapping) if format != table.format else None
        if len(table.shards) == 1:
            return _copy_of(holder, table.shards[0], format, is_free)._given(mapping)
        if not is_cut:
            shards = [
                one._replace(table=_copy_of(holder, one, format, is_free)) for one in table.shards
            ]
            return embq.Table.join(shards, name)._given(mapping)
        own = [
            (
                _values_of(holder, one, one.first_row, one.table.rows, is_free),
                one.first_row,
                one.first_column,
            )
            for one in holder.own_shards()
        ]
    copy = quantize_shards(own, table.shape, communicator, format, "minmax", name, None)
    with communicator.together():
        return copy._given(mapping)
