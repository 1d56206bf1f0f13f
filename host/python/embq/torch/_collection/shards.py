"""One rank's part of a sharded table."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

import embq
from embq._live import mapping as mappings
from embq._live.mapping import IdMap
from embq.torch import _write_back
from embq.torch._keys import state as key_state
from embq.torch._keys.memory import allocate
from embq.torch._ops import tables
from embq.torch._state import WeightHolder
from embq.torch._weight import QuantizedWeight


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

    _has_managed_keys = False  # as in WeightHolder
    _is_behind_a_manager = False  # TorchRec's module turns ids into its row numbers
    mapping_rules = mapping_keys = mapping_rows = None  # as in QuantizedWeight

    def __init__(
        self,
        planned: Mapping[str, Any],
        hot_bytes: Callable[[int], int],
        rank: int,
        device: torch.device,
    ) -> None:
        """`hot_bytes` gives each shard's."""
        super().__init__()
        self.shards = nn.ModuleDict()
        format, name = planned["format"], planned["name"]
        self.format, parts = format, []
        for index, (row, column, rows, dim, is_own) in enumerate(_regions(planned, rank)):
            place = device if is_own else "meta"
            memory = allocate(rows, dim, format, place, None, hot_bytes(index) or None, name)
            weight = QuantizedWeight(rows, dim, format, _memory=memory)
            if weight._hot_bytes:
                part = weight.table()
            else:
                part = embq.Table.empty(rows, dim, format, name=name, memory=memory)
            parts.append(embq.Shard(part, row, column))
            if is_own and rows:
                tables.share_table(memory, part)
                self.shards[f"row_{row}_column_{column}"] = _OwnShard(weight)
        self._table = embq.Table.join(parts, name)

    def table(self) -> embq.Table:
        """The whole table, with the shards of other ranks on meta."""
        _write_back.apply_changes()
        return self._table

    def _load_target(self, stored: embq.Table) -> embq.Table:
        """Its rows in a table of their own, if the stored mapping is not to be its."""
        if self._is_behind_a_manager or (self._has_managed_keys and not stored.mapping):
            return embq.Table.join(self._table.shards, self._table.name)
        return self.table()

    def _read_mapping(self) -> IdMap | None:
        return mappings.read_from(self.table()._handle)

    def _give_mapping(self, mapping: IdMap | None) -> None:
        mappings.give(self._table._handle, mapping)

    def _write_back_mapping(self, state: dict[str, Tensor]) -> None:
        self._give_mapping(key_state.from_state(state))

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        if not self._has_managed_keys and (mapping := self._read_mapping()):
            state = key_state.to_state(mapping, self._write_back_mapping)
            destination.update({prefix + name: tensor for name, tensor in state.items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        own = {prefix + name for name in key_state.NAMES}
        others = {key: one for key, one in state_dict.items() if key not in own}
        lists = (missing_keys, unexpected_keys, error_msgs)
        super()._load_from_state_dict(others, prefix, local_metadata, strict, *lists)
        try:
            if mapping := key_state.from_state(state_dict, prefix):
                self._give_mapping(mapping)
            elif self._table.mapping and not self._has_managed_keys:
                missing_keys += [prefix + name for name in key_state.names_of(self._table.mapping)]
        except embq.ArgumentError as error:
            error_msgs.append(f"table '{prefix}weight': {error}")
