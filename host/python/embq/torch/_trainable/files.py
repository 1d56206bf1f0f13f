"""Loading trained tables: to resume a run, or to start one from other tables."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import embq
from embq._checkpoint import stored_entries
from embq._communicator import together
from embq._live import mapping as mappings
from embq.torch._collection.stored import match_collections
from embq.torch._trainable.starting import convert_stored, refuse_other_shape, start_from_floats
from embq.torch._trainable.table import TrainedTable


def is_checkpoint(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return is_path and os.path.isfile(os.path.join(source, "manifest.json"))


def stored_mapping(path: Any, name: str, outline: embq.Table) -> mappings.IdMap | None:
    """A table on meta takes no keys, so this one has a row on the CPU."""
    if not outline.mapping:
        return None
    shards = [
        embq.Shard(embq.Table.empty(rows, outline.dim, outline.format, device), first, 0)
        for first, rows, device in ((0, 1, "cpu"), (1, outline.rows - 1, "meta"))
    ]
    embq.load_into(path, {name: (table := embq.Table.join(shards))})
    return mappings.read_from(table._handle)


def load_trained(
    holders: Mapping[str, TrainedTable], source: Any, resume: bool | None, **resizing: Any
) -> None:
    """Collective. The holders are one collection's, by the names of their weights."""
    first = next(iter(holders.values()))
    optimizer, communicator = first.optimizer, first.communicator
    with together(communicator):
        if not is_checkpoint(source):
            if resume or resizing.get("grow") or resizing.get("truncate"):
                raise embq.ArgumentError("resume, grow and truncate need an embq checkpoint")
            start_from_floats(holders, source)
            optimizer.steps = 0
            return
        stored = embq.load(source, "meta")
        named = {
            saved: holders[name] for name, saved in match_collections(list(holders), stored).items()
        }
        has_state = any(one.has_optimizer for name, one in stored_entries(source) if name in named)
    tables = {name: holder.table() for name, holder in named.items()}
    if resume or (has_state and resume is None):
        embq.load_into(source, tables, optimizer=optimizer, communicator=communicator, **resizing)
        return
    alike = {name: one for name, one in tables.items() if one.format == stored[name].format}
    with together(communicator):
        for name in sorted(tables.keys() - alike.keys()):
            refuse_other_shape(name, stored[name].shape, tables[name])
    embq.load_into(source, alike, communicator=communicator, **resizing)
    with together(communicator):
        for name, holder in named.items():
            if name in alike:
                holder.clear_state()
            else:
                if mapping := stored_mapping(source, name, stored[name]):
                    mappings.give(tables[name]._handle, mapping)
                convert_stored(holder, source, name)
        optimizer.steps = 0
    if resume is None:
        warnings.warn(
            f"'{source}' has no optimizer's state, so that starts afresh; give resume=False if you "
            "mean that",
            stacklevel=3,
        )
