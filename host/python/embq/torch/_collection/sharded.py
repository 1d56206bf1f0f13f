"""Collections whose tables are spread over the ranks of a group."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.fx import Proxy

import embq
from embq._devices import DeviceLike
from embq.torch import _group, _ops
from embq.torch._collection import torchrec
from embq.torch._collection.bags import QuantizedEmbeddingBagCollection
from embq.torch._collection.base import Collection
from embq.torch._collection.batches import read_bags, read_sequences
from embq.torch._collection.configs import TableConfig, by_table
from embq.torch._collection.outputs import KeyedOutput, keyed_output
from embq.torch._collection.overlap import StartedLookup, follow_started
from embq.torch._collection.sequences import QuantizedEmbeddingCollection, split_rows
from embq.torch._collection.shards import ShardedTable
from embq.torch._collection.stored import match_collections
from embq.torch._grafting import call_as_leaf
from embq.torch._ops import tables as prepared
from embq.torch._ops.in_python import serve_other_ranks
from embq.torch._swapping import has_forward_hooks
from embq.torch._weight import QuantizedWeight, probe


def _some_rows(weight: QuantizedWeight) -> Any:
    """Enough to tell ranks that were seeded apart."""
    ids = torch.arange(0, weight.rows, weight.rows // 8 + 1, device=weight.device)
    offsets = torch.arange(2, device=weight.device) * len(ids)
    return weight._by_row().lookup(ids, offsets, pooling="none")[:, :8].tolist()


def refuse_table_losses(what: str, module: Any) -> None:
    """A sharded collection never calls its tables' modules."""
    kind = torchrec.counterpart_of(module)
    plain = (
        nn.Embedding.forward,
        nn.EmbeddingBag.forward,
        kind._table_kind.forward,
        nn.Module.forward,
    )
    for table, holder in module._modules[kind._container].items():
        if has_forward_hooks(holder) or type(holder).forward not in plain:
            raise embq.ArgumentError(
                f"table '{table}' of {what} has hooks or a forward of its own, "
                "which a sharded collection would not call"
            )


class ShardedCollection(nn.Module):
    _unsharded: ClassVar[type[Collection]]
    token: Tensor
    _started: StartedLookup | None = None

    def __init__(
        self,
        collection: nn.Module,
        group: dist.ProcessGroup | None = None,
        *,
        device: DeviceLike | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        plan: embq.Plan | None = None,
        kind: str | Mapping[str, str] = "auto",
        ids_per_bag: float | Mapping[str, float] = 1,
        timeout: float | None = None,
        tolerate_bad_ids: bool | None = None,
        blocking: bool = False,
        _communicator: embq.Communicator | None = None,
        _is_loaded_later: bool = False,
        **planning: Any,
    ) -> None:
        super().__init__()
        source = self._as_unsharded(collection)
        self.routes, self._configs = source.routes, source._configs()
        self.is_weighted = getattr(source, "is_weighted", False)
        self.need_indices = getattr(source, "need_indices", False)
        self.dtype, self._was_float = source.output_dtype(), source._was_float
        if device is None:
            device = "cpu" if source.device.type == "meta" else source.device
        # Inductor would inline a frozen constant of up to 8 elements, and so lose its address.
        self.register_buffer("token", torch.zeros(16, dtype=torch.uint8, device=device), False)
        self.communicator = _communicator or _group.communicator(
            group, self.token.device, timeout, blocking=blocking
        )
        weights = {name: source._holders()[name].weight for name in source.feature_names}
        is_copied = checkpoint is None and not _is_loaded_later
        with self.communicator.together():
            if plan and (planning or kind != "auto" or ids_per_bag != 1):
                raise embq.ArgumentError("a plan does not go with the settings for making one")
            self.plan = plan or self._make_plan(weights, kind, ids_per_bag, planning)
            self._lay_out(weights)
            for name, table in self.tables().items() if is_copied else ():
                if weights[name].is_meta:
                    raise embq.ArgumentError(f"'{name}' is on meta, and there is no checkpoint")
                table.copy_from(weights[name].table())
        if is_copied:
            self.communicator._require_same([_some_rows(one) for one in weights.values()], "tables")
        elif checkpoint is not None:
            self.load(checkpoint)
        self._tolerates = source.tolerate_bad_ids if tolerate_bad_ids is None else tolerate_bad_ids
        if not _is_loaded_later:
            self._prepare()

    def _as_unsharded(self, module: Any) -> Collection:
        if torchrec.counterpart_of(module) is not self._unsharded and not isinstance(
            module, self._unsharded
        ):
            raise embq.DtypeError(
                f"a {type(self).__name__} is made from a {self._unsharded.__name__} or TorchRec's "
                f"like of it, not from a {type(module).__name__}; use embq.torch.shard"
            )
        base: Any = torchrec.base_of(module)
        if base and type(module).forward not in (base.forward, self._unsharded.forward):
            raise embq.ArgumentError(
                f"it would lose the forward of {type(module).__name__}; use embq.torch.shard"
            )
        refuse_table_losses(f"the {type(module).__name__}", module)
        if isinstance(module, Collection):
            return module
        if torchrec.is_quantized(module):
            return torchrec.take_over(module)
        return torchrec.fused(module, module._modules[self._unsharded._container])

    def _make_plan(
        self,
        weights: Mapping[str, QuantizedWeight],
        kind: str | Mapping[str, str],
        ids_per_bag: float | Mapping[str, float],
        planning: Mapping[str, Any],
    ) -> embq.Plan:
        specs: dict[QuantizedWeight, dict[str, Any]] = {}
        for route in self.routes:
            weight = weights[route.table]
            shape = {"rows": weight.rows, "dim": weight.dim, "format": weight.format}
            specs.setdefault(weight, {"name": route.table, **shape, "features": 0})["features"] += 1
        by_name = {spec["name"]: spec for spec in specs.values()}
        for key, given in (("kind", kind), ("ids_per_bag", ids_per_bag)):
            for name, value in by_table(given, by_name, key).items():
                by_name[name][key] = value
        settings = {
            "weighted": bool(self.is_weighted),
            "device": self.token.device.type,
            **planning,
        }
        return embq.Plan(list(by_name.values()), self.communicator.ranks, **settings)

    def _lay_out(self, weights: Mapping[str, QuantizedWeight]) -> None:
        plan = self.plan.to_dict()
        planned = {
            table["name"]: (table, partial(self.plan._hot_bytes, index))
            for index, table in enumerate(plan["tables"])
        }
        rank = self.communicator.rank % plan.get("group_ranks", self.communicator.ranks)
        made = {
            weight: ShardedTable(*planned[name], rank, self.token.device)
            for name, weight in weights.items()
            if name in planned
        }
        self.add_module(self._unsharded._container, holders := nn.ModuleDict())
        for name, weight in weights.items():
            if weight not in made:
                raise embq.ArgumentError(f"the plan has no table '{name}'")
            table = made[weight].table()
            if (table.format, table.shape) != (weight.format, weight.shape):
                raise embq.ArgumentError(
                    f"table '{name}' is {weight.format} {list(weight.shape)}, but the plan has "
                    f"{table.format} {list(table.shape)}"
                )
            holders[name] = made[weight]

    def _prepare(self) -> None:
        """Collective. The tables have their values."""
        is_pooled = self._unsharded is QuantizedEmbeddingBagCollection
        tables, by_name = self.tables(), {config.name: config for config in self._configs}
        configs = [by_name[route.table] for route in self.routes]
        self._keys = [route.key for route in self.routes]
        self._names = [route.output for route in self.routes]
        self._dims = [config.embedding_dim for config in configs]
        self._lookup = embq.Lookup(
            [tables[config.name] for config in configs],
            [config.pooling if is_pooled else "none" for config in configs],
            [config.padding_idx if is_pooled else None for config in configs],
            tolerate_bad_ids=self._tolerates,
            communicator=self.communicator,
            plan=self.plan,
            weighted=bool(self.is_weighted),
        )
        prepared.register_sharded(self.token, self._lookup)

    @property
    def device(self) -> torch.device:
        """Where this rank's shards lie."""
        return self.token.device

    @property
    def tolerate_bad_ids(self) -> bool:
        """It is fixed when the module is made."""
        return bool(self._tolerates)

    def _start(self, *batch: Any) -> StartedLookup:
        if self._started:
            raise embq.ArgumentError("the result of its last start has not been taken")
        self._started = StartedLookup(self, batch)
        return self._started

    def _look_up_or_take(self, *batch: Any) -> Any:
        if self._started is not None:
            return self._started._take_for(*batch)
        if self.communicator._lane.finish_started is not None:  # another module's
            follow_started(self.communicator._lane)
        return self._look_up(*batch)

    def _look_up(self, features: Any, *rest: Any) -> Any:
        raise NotImplementedError

    def tables(self) -> dict[str, embq.Table]:
        """Each whole table by its name, with the shards of other ranks on meta."""
        holders: Any = self._modules[self._unsharded._container]
        return {name: one.table() for name, one in holders.items()}

    def load(self, path: str | os.PathLike[str]) -> None:
        """Collective. A table is stored as NAME, or under the name of its float weight."""
        holders: Any = self._modules[self._unsharded._container]
        own = {f"{self._unsharded._container}.{name}.weight": one for name, one in holders.items()}
        with self.communicator.together():
            stored = embq.load(path, "meta")
            names = match_collections(list(own), stored)
            targets = {
                names[name]: one._load_target(stored[names[name]]) for name, one in own.items()
            }
        embq.load_into(path, targets, communicator=self.communicator)

    def save(self, path: str | os.PathLike[str], *, delta: bool = False) -> None:
        """Collective. Each rank writes its own shards of one checkpoint."""
        embq.save(path, self.tables(), communicator=self.communicator, delta=delta)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        device, dtype = probe(fn, self.token.device, self.dtype)
        if device != self.token.device:
            raise embq.ArgumentError(f"a sharded module cannot move; make a new one on {device}")
        self.dtype = self.dtype if self._was_float else dtype
        for name, child in self.named_children() if recurse else ():
            if name != self._unsharded._container:  # such as TorchRec's feature processors
                child._apply(fn)
        return self

    def __getstate__(self) -> Any:
        raise TypeError("a sharded module cannot be pickled or copied; use its state_dict, or save")


class ShardedEmbeddingBagCollection(ShardedCollection):
    """Each rank brings its own batch and gets its own output. Creating and calling are collective.

    `collection` is embq's, or TorchRec's if it or `quantize` has quantized that. Shards are copied
    from it, or read from `checkpoint`, and then it may be on meta. Without a `plan`, one is made
    from `kind`, `ids_per_bag` (each a value, or a dict by table) and `planning`, which holds
    embq.Plan's keywords such as `batch` and `memory_bytes`.
    `blocking` is as in `embq.Communicator.nccl`.
    """

    _unsharded = QuantizedEmbeddingBagCollection
    embedding_bags: nn.ModuleDict

    def embedding_bag_configs(self) -> list[TableConfig]:
        """A config for each whole table."""
        return self._configs

    def forward(
        self,
        features: Any,
        values: Tensor | None = None,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> KeyedOutput:
        if isinstance(features, Proxy) or isinstance(values, Proxy):
            return call_as_leaf(self, features, values, lengths, weights)  # type: ignore[no-any-return]
        return self._look_up_or_take(features, values, lengths, weights)  # type: ignore[no-any-return]

    def start(
        self,
        features: Any,
        values: Tensor | None = None,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> StartedLookup:
        """Collective. Begins a lookup beside the caller's work: on a GPU in another stream.

        The next call of the module, which must have the same keys and tensors, gives its result. So
        does `wait` on what this returns. The batch must not change until then.
        """
        return self._start(features, values, lengths, weights)

    def _look_up(self, features: Any, *rest: Any) -> Any:
        values, lengths, weights = rest
        is_weighted = True if self.is_weighted else False  # noqa: SIM210
        try:
            batch = read_bags(self._keys, is_weighted, features, values, lengths, weights)
        except Exception:
            serve_other_ranks(self._lookup)
            raise
        call = (self.token, len(self._keys), sum(self._dims), *batch[:3])
        output = _ops.sharded_lookup(*call, self.dtype, True, *batch.keyed)
        return keyed_output(self._names, self._dims, output, batch.is_torchrecs)


class ShardedEmbeddingCollection(ShardedCollection):
    """The same as ShardedEmbeddingBagCollection, for a collection that gives a row for each id."""

    _unsharded = QuantizedEmbeddingCollection
    embeddings: nn.ModuleDict

    def embedding_configs(self) -> list[TableConfig]:
        """A config for each whole table."""
        return self._configs

    def forward(self, features: Any) -> dict[str, Any]:
        if isinstance(features, Proxy):
            return call_as_leaf(self, features)  # type: ignore[no-any-return]
        return self._look_up_or_take(features)  # type: ignore[no-any-return]

    def start(self, features: Any) -> StartedLookup:
        """As in ShardedEmbeddingBagCollection."""
        if hasattr(features, "length_per_key"):
            features.lengths()  # the batch keeps them, so they must be made in the caller's stream
        return self._start(features)

    def _look_up(self, features: Any, *rest: Any) -> Any:
        try:
            batch = read_sequences(self._keys, features)
        except Exception:
            serve_other_ranks(self._lookup)
            raise
        shape = (len(self._keys), self._dims[0])
        rows = _ops.sharded_lookup(
            self.token, *shape, *batch[:2], None, self.dtype, False, *batch.keyed
        )
        return split_rows(self._names, batch, rows, self.need_indices())  # type: ignore[operator]
