"""One rank's part of a sharded table."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import torch
from torch import nn

import embq
from embq.torch._ops import tables
from embq.torch._state import WeightHolder
from embq.torch._weight import QuantizedWeight, allocate


class _OwnShard(WeightHolder):
    _may_resize = False

    def __init__(self, weight: QuantizedWeight) -> None:
        super().__init__()
        self.weight = weight


def _regions(planned: Mapping[str, Any], rank: int) -> list[tuple[int, int, int, int, bool]]:
    """Each shard's first row, first column, rows and columns, and whether this rank holds it."""
    rows, dim = planned["rows"], planned["dim"]
    sizes = planned.get("sizes", [rows])
    return [
        (0, start, rows, size, owner == rank)
        if planned["kind"] == "column"
        else (start, 0, size, dim, owner == rank)
        for start, size, owner in zip(
            accumulate(sizes, initial=0), sizes, planned.get("ranks", [rank]), strict=False
        )
    ]


class ShardedTable(nn.Module):
    """One table, of which this rank holds its own shards. Their names give their places."""

    def __init__(self, planned: Mapping[str, Any], rank: int, device: torch.device) -> None:
        super().__init__()
        self.shards = nn.ModuleDict()
        format, name = planned["format"], planned["name"]
        self.format, parts = format, []
        for row, column, rows, dim, is_own in _regions(planned, rank):
            memory = allocate(rows, dim, format, device if is_own else "meta")
            part = embq.Table.empty(rows, dim, format, name=name, memory=memory)
            parts.append(embq.Shard(part, row, column))
            if is_own and rows:
                weight = QuantizedWeight(rows, dim, format, _memory=memory)
                tables.share_table(memory, part)
                self.shards[f"row_{row}_column_{column}"] = _OwnShard(weight)
        self._table = embq.Table.join(parts, name)

    def table(self) -> embq.Table:
        """The whole table, with the shards of other ranks on meta."""
        return self._table
