"""A collection whose tables are spread over the ranks of a group."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn

import embq
from embq._devices import DeviceLike
from embq.torch import _group, _ops
from embq.torch._collection import Jagged, KeyedOutput, QuantizedEmbeddingBagCollection, read_jagged
from embq.torch._state import WeightHolder
from embq.torch._weight import QuantizedWeight, allocate, probe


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
        parts = []
        for row, column, rows, dim, is_own in _regions(planned, rank):
            memory = allocate(rows, dim, format, device if is_own else "meta")
            part = embq.Table.empty(rows, dim, format, name=name, memory=memory)
            parts.append(embq.Shard(part, row, column))
            if is_own and rows:
                weight = QuantizedWeight(rows, dim, format, _memory=memory)
                _ops.share_table(memory, part)
                self.shards[f"row_{row}_column_{column}"] = _OwnShard(weight)
        self._table = embq.Table.join(parts, name)

    def table(self) -> embq.Table:
        """The whole table, with the shards of other ranks on meta."""
        return self._table


def _some_rows(weight: QuantizedWeight) -> Any:
    """Enough to tell ranks that were seeded apart."""
    ids = torch.arange(0, weight.rows, weight.rows // 8 + 1, device=weight.device)
    offsets = torch.arange(2, device=weight.device) * len(ids)
    return weight.table().lookup(ids, offsets, pooling="none")[:, :8].tolist()


def _stored_name(table: str, stored: Mapping[str, Any]) -> str:
    if table in stored:
        return table
    found = [name for name in stored if f".{name}".endswith(f".embedding_bags.{table}.weight")]
    if len(found) != 1:
        raise embq.ArgumentError(
            f"the checkpoint has no table '{table}', and {len(found)} whose names end with "
            f"'embedding_bags.{table}.weight'"
        )
    return found[0]


class ShardedEmbeddingBagCollection(nn.Module):
    """Each rank brings its own batch and gets its own output. Creating and calling are collective.

    Shards are copied from `collection`, or read from `checkpoint`, and then that may be on meta.
    Without a `plan`, one is made from `kind`, `ids_per_bag` (each a value, or a dict by table) and
    `planning`, which holds embq.Plan's keywords such as `batch` and `memory_bytes`.
    """

    token: Tensor

    def __init__(
        self,
        collection: QuantizedEmbeddingBagCollection,
        group: dist.ProcessGroup | None = None,
        *,
        device: DeviceLike | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        plan: embq.Plan | None = None,
        kind: str | Mapping[str, str] = "auto",
        ids_per_bag: float | Mapping[str, float] = 1,
        timeout: float | None = None,
        **planning: Any,
    ) -> None:
        super().__init__()
        self.routes, self.is_weighted = collection.routes, collection.is_weighted
        bags = [collection.bag(route.table) for route in self.routes]
        self.dtype = bags[0].weight.dtype
        if device is None:
            device = "cpu" if bags[0].weight.is_meta else bags[0].weight.device
        self.register_buffer("token", torch.zeros(1, dtype=torch.uint8, device=device), False)
        self.communicator = _group.communicator(group, self.token.device, timeout)
        with self.communicator.together():
            if plan and (planning or kind != "auto" or ids_per_bag != 1):
                raise embq.ArgumentError("a plan does not go with the settings for making one")
            self.plan = plan or self._make_plan(collection, kind, ids_per_bag, planning)
            self._lay_out(collection)
            if checkpoint is None:
                for name, table in self.tables().items():
                    if collection.bag(name).weight.is_meta:
                        raise embq.ArgumentError(f"'{name}' is on meta, and there is no checkpoint")
                    table.copy_from(collection.bag(name).weight.table())
        if checkpoint is not None:
            self.load(checkpoint)
        else:
            self.communicator._require_same([_some_rows(bag.weight) for bag in bags], "tables")
        self._dims = [bag.weight.dim for bag in bags]
        tables = self.tables()
        self._lookup = embq.Lookup(
            [tables[route.table] for route in self.routes],
            [bag.mode for bag in bags],
            [bag.padding_idx for bag in bags],
            communicator=self.communicator,
            plan=self.plan,
            weighted=self.is_weighted,
        )
        _ops.register_sharded(self.token, self._lookup)

    def _make_plan(
        self,
        collection: QuantizedEmbeddingBagCollection,
        kind: str | Mapping[str, str],
        ids_per_bag: float | Mapping[str, float],
        planning: Mapping[str, Any],
    ) -> embq.Plan:
        specs: dict[QuantizedWeight, dict[str, Any]] = {}
        for route in self.routes:
            weight = collection.bag(route.table).weight
            shape = {"rows": weight.rows, "dim": weight.dim, "format": weight.format}
            specs.setdefault(weight, {"name": route.table, **shape, "features": 0})["features"] += 1
        by_name = {spec["name"]: spec for spec in specs.values()}
        for key, given in (("kind", kind), ("ids_per_bag", ids_per_bag)):
            values = given if isinstance(given, Mapping) else dict.fromkeys(by_name, given)
            for name, value in values.items():
                if name not in by_name:
                    raise embq.ArgumentError(f"{key} has '{name}', which is no table")
                by_name[name][key] = value
        settings = {"weighted": self.is_weighted, "device": self.token.device.type, **planning}
        return embq.Plan(list(by_name.values()), self.communicator.ranks, **settings)

    def _lay_out(self, collection: QuantizedEmbeddingBagCollection) -> None:
        planned = {table["name"]: table for table in self.plan.to_dict()["tables"]}
        weights = {name: collection.bag(name).weight for name in collection.feature_names}
        made = {
            weight: ShardedTable(planned[name], self.communicator.rank, self.token.device)
            for name, weight in weights.items()
            if name in planned
        }
        self.embedding_bags = nn.ModuleDict()
        for name, weight in weights.items():
            if weight not in made:
                raise embq.ArgumentError(f"the plan has no table '{name}'")
            table = made[weight].table()
            if (table.format, table.shape) != (weight.format, weight.shape):
                raise embq.ArgumentError(
                    f"table '{name}' is {weight.format} {list(weight.shape)}, but the plan has "
                    f"{table.format} {list(table.shape)}"
                )
            self.embedding_bags[name] = made[weight]

    def tables(self) -> dict[str, embq.Table]:
        """Each whole table by its name, with the shards of other ranks on meta."""
        return {name: cast(ShardedTable, one).table() for name, one in self.embedding_bags.items()}

    def load(self, path: str | os.PathLike[str]) -> None:
        """Collective. A table is stored as NAME, or as [PREFIX.]embedding_bags.NAME.weight."""
        with self.communicator.together():
            stored = embq.load(path, "meta")
            tables = {_stored_name(name, stored): table for name, table in self.tables().items()}
        embq.load_into(path, tables, communicator=self.communicator)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Collective. Each rank writes its own shards of one checkpoint."""
        embq.save(path, self.tables(), communicator=self.communicator)

    def _in_order(self, batch: Jagged) -> tuple[Tensor, Tensor, Tensor | None]:
        """The bags of each route in turn. Any other order than that waits for the device."""
        starts = [batch.position(route.key) * batch.samples for route in self.routes]
        if starts == [starts[0] + at * batch.samples for at in range(len(starts))]:
            return (
                batch.values,
                batch.offsets[starts[0] : starts[-1] + batch.samples + 1],
                batch.weights,
            )
        spans = torch.stack([batch.offsets[at : at + batch.samples + 1] for at in starts])
        limits = spans[:, [0, -1]].tolist()
        if any(not 0 <= first <= end <= len(batch.values) for first, end in limits):
            raise embq.BatchError(f"the lengths do not add up to the {len(batch.values)} values")
        ends = spans.diff().reshape(-1).cumsum(0)
        values = torch.cat([batch.values[first:end] for first, end in limits])
        weights = batch.weights
        if weights is not None:
            weights = torch.cat([weights[first:end] for first, end in limits])
        return values, torch.cat([ends.new_zeros(1), ends]), weights

    def forward(
        self,
        features: Any,
        values: Tensor | None = None,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> KeyedOutput:
        try:
            batch = self._in_order(
                read_jagged(features, values, lengths, weights, self.is_weighted)
            )
        except Exception:
            with suppress(embq.ArgumentError):
                self._lookup(None, None)  # a refused batch still serves the other ranks
            raise
        features, columns = len(self.routes), sum(self._dims)
        output = _ops.sharded_lookup(self.token, features, columns, *batch, self.dtype)
        return KeyedOutput([route.output for route in self.routes], self._dims, output)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        device, dtype = probe(fn, self.token.device, self.dtype)
        if device != self.token.device:
            raise embq.ArgumentError(f"a sharded module cannot move; make a new one on {device}")
        self.dtype = dtype
        return self

    def __getstate__(self) -> Any:
        raise TypeError("a sharded module cannot be pickled or copied; use its state_dict, or save")
