"""Giving a model's tables a checkpoint's values, once or as it changes."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext

import torch
from torch import nn

import embq
from embq import _structs
from embq._checkpoint import map_privately
from embq._devices import DeviceLike
from embq._live import mapping as mappings
from embq._live.follower import start_following
from embq.torch import _training_files
from embq.torch._collection.shards import ShardedTable
from embq.torch._collection.stored import match_whole_names
from embq.torch._hot import share_hot_bytes
from embq.torch._keys import managed
from embq.torch._keys.memory import allocate
from embq.torch._model import Holder, communicator_of, holders_of, managers_of, require_tables
from embq.torch._ops import tables
from embq.torch._publishing.sources import unwrap
from embq.torch._trainable.collection import trainables_of
from embq.torch._trainable.files import load_trained
from embq.torch._weight import QuantizedWeight


def _room_for(stored: embq.Table | None, rows: int) -> mappings.IdMap | None:
    """The outline of the stored mapping in a table of `rows` rows."""
    if not stored or not (outline := mappings.outline_of(stored._handle)):
        return None
    added = max(rows - stored.rows, 0) if outline.kind == "keys" else 0
    return mappings.IdMap(outline.kind, None, outline.capacity + added)


def unloaded(
    rows: int,
    dim: int,
    format: str,
    device: DeviceLike,
    stored: embq.Table | None,
    hot_bytes: int | None = None,
) -> tuple[QuantizedWeight, embq.Table]:
    """A weight that has room for the stored mapping, and the table that gives it its values."""
    room = _room_for(stored, rows)
    memory = allocate(rows, dim, format, device, room, hot_bytes)
    weight = QuantizedWeight(rows, dim, format, _memory=memory, _mapping=room)
    if weight._hot_bytes:
        return weight, weight.table()
    table = embq.Table.empty(rows, dim, format, memory=memory)
    if room and not memory.is_meta:
        tables.open_mapping(table, memory, room.kind)
    return weight, table


class _Load:
    """What a checkpoint's tables are loaded into, and what changes in the model after that."""

    def __init__(self, model: nn.Module, path: str | os.PathLike[str]) -> None:
        holders = dict(holders_of(model))
        self.training = _training_files.training_modules(model)
        require_tables(holders or self.training)
        self.communicator, self.managers = communicator_of(model), managers_of(model)
        with self.communicator.together() if self.communicator else nullcontext():
            self.stored = stored = embq.load(path, "meta")
            wanted = [*holders, *(name for _, names in self.training for name in names)]
            self.renamed = {} if stored.keys() & wanted else match_whole_names(wanted, stored)
        self.holders = {self.renamed.get(name, name): one for name, one in holders.items()}
        self.names: dict[Holder, str] = {}
        for name, holder in self.holders.items():
            if self.names.get(holder) not in stored:
                self.names[holder] = name
        self.commits: list[Callable[[], object]] = []
        self.hot_shares: dict[QuantizedWeight, int] = {}

    def in_front_of(self, holder: Holder) -> managed.ManagedTable | None:
        manager = self.managers.get(holder)
        return manager if manager and not manager.is_handed_over else None

    def keeps_keys(self, holder: Holder) -> bool:
        """A checkpoint may have only the rows of managed collision, whose map is in a state."""
        stored = self.stored.get(self.names[holder])
        is_managed = holder in self.managers and self.managers[holder].is_handed_over
        return is_managed and stored is not None and not stored.mapping

    def _weight_target(
        self, weight: QuantizedWeight, device: DeviceLike, is_served: bool
    ) -> embq.Table:
        is_plain = self.in_front_of(weight) or self.keeps_keys(weight)
        stored = None if is_plain else self.stored.get(self.names[weight])
        room = _room_for(stored, weight.rows)
        if weight.mapping and stored and not room:
            raise embq.ArgumentError(
                f"table '{self.names[weight]}': the module maps ids by {weight.mapping}, but the "
                "checkpoint has no mapping"
            )
        share = self.hot_shares.get(weight)
        if not weight.is_meta and not share and (not room or weight._has_room_for(room)):
            return weight._by_row() if is_plain else weight.table()
        place = device if weight.is_meta or share else weight.device
        hot_bytes = share or weight._hot_bytes
        new, table = unloaded(weight.rows, weight.dim, weight.format, place, stored, hot_bytes)
        if is_served and not new.is_meta:  # lookups must take the locks that the follower takes
            tables.share_table(new.memory, table)
        if self.keeps_keys(weight):
            self.commits.append(lambda: new._give_mapping(managed.own_mapping(weight)))
        self.commits.append(lambda: weight.take(new))
        return table

    def _target(self, holder: Holder, device: DeviceLike, is_served: bool) -> embq.Table:
        if isinstance(holder, QuantizedWeight):
            table = self._weight_target(holder, device, is_served)
        else:
            table = holder.table()
        manager = self.in_front_of(holder)
        if manager or (isinstance(holder, ShardedTable) and self.keeps_keys(holder)):
            table = embq.Table.join(table.shards, table.name)  # this takes any stored mapping
        if manager:
            self.commits.append(lambda: managed.take_keys_of(manager, table))
        return table

    def targets(
        self, device: DeviceLike, hot_bytes: int | str | None, is_served: bool = False
    ) -> dict[str, embq.Table]:
        with self.communicator.together() if self.communicator else nullcontext():
            if hot_bytes is not None:
                self.hot_shares = share_hot_bytes(self.names, hot_bytes, device)
            made = {holder: self._target(holder, device, is_served) for holder in self.names}
        return {name: made[holder] for name, holder in self.holders.items()}

    def commit(self) -> None:
        for step in self.commits:
            step()
        for holder, manager in self.managers.items():
            if (name := self.names.get(holder, "")) in self.stored:
                managed.note_load(manager, name, self.stored[name])


def _check_mappable(loading: _Load, device: DeviceLike) -> dict[QuantizedWeight, str]:
    weights = {}
    for holder, name in loading.names.items():
        if (
            isinstance(holder, ShardedTable)
            or torch.device(device if holder.is_meta else holder.device).type != "cpu"
        ):
            raise embq.ArgumentError(f"table '{name}': only a whole table on cpu can be mapped")
        weights[holder] = name
    return weights


def _map(loading: _Load, path: str | os.PathLike[str], device: DeviceLike) -> None:
    names = _check_mappable(loading, device)
    mapped = dict(zip(names, map_privately(path, names.values()), strict=True))
    for weight, table in mapped.items():
        if (table.format, table.shape) != (weight.format, weight.shape):
            raise embq.ArgumentError(
                f"table '{names[weight]}': the checkpoint has {table.format} {list(table.shape)}, "
                f"but the module is {weight.format} {list(weight.shape)}"
            )
        if table.device == "meta":
            raise embq.ArgumentError(
                f"table '{names[weight]}' was saved on meta, with no rows to map"
            )
        if weight.mapping and not table.mapping and not loading.keeps_keys(weight):
            raise embq.ArgumentError(
                f"table '{names[weight]}': the module maps ids by {weight.mapping}, but the "
                "checkpoint has no mapping"
            )
    for weight, table in mapped.items():
        mapping = None
        if manager := loading.in_front_of(weight):
            managed.take_keys_of(manager, table)
        else:
            mapping = mappings.read_from(table._handle) or managed.own_mapping(weight)
        if is_read := mapping or len(table.shards) > 1:
            warnings.warn(
                f"table '{names[weight]}' {'has a mapping' if mapping else 'is stored in shards'}, "
                "and a module needs one block of memory, so it is read and not mapped"
                + ("" if mapping else "; embq.reshard(path, path, 1) joins them"),
                stacklevel=3,
            )
        if table.rows and not is_read:
            weight.take(QuantizedWeight._over_mapped(table))
        else:
            weight.take(QuantizedWeight._of_rows(table, mapping))


def load(
    model: nn.Module,
    path: str | os.PathLike[str],
    device: DeviceLike = "cpu",
    *,
    grow: bool = False,
    truncate: bool = False,
    fill: str = "zero",
    mmap: bool = False,
    hot_bytes: int | str | None = None,
) -> None:
    """Gives the model's tables a checkpoint's values and mappings, as `embq.load_into` does.

    Tables keep their devices, but quantized ones on meta go to `device`. With `mmap`, CPU
    tables are served from the checkpoint's files, whose pages processes share. A write to such a
    table changes only this process's copy. The stored names may have a prefix more, or less.
    With `hot_bytes`, all the tables go to the GPU `device`, as in `offload`. A
    TrainableEmbeddingBagCollection is loaded first, as by its own `load`.
    """
    model = unwrap(model)
    if trainables := trainables_of(model):
        if mmap or hot_bytes:
            raise embq.ArgumentError("mmap and hot_bytes do not go with tables in training")
        for prefix, one in trainables.items():
            load_trained(one._holders(prefix), path, None, grow=grow, truncate=truncate, fill=fill)
        if not any(holders_of(model)) and not _training_files.training_modules(model):
            return
    loading = _Load(model, path)
    if mmap:
        if grow or truncate or hot_bytes or loading.training:
            raise embq.ArgumentError(
                "mmap does not go with grow, truncate, hot_bytes or tables in training"
            )
        _map(loading, path, device)
        loading.commit()
        return
    for module, own_names in loading.training:
        names = [loading.renamed.get(name, name) for name in own_names]
        if (name := next((name for name in names if name in loading.stored), None)) is None:
            raise embq.ArgumentError(f"'{os.fspath(path)}' has no table '{names[0]}'")
        stored = loading.stored[name]
        loading.commits.append(
            _training_files.prepare_load(module, name, stored, path, grow, truncate, fill)
        )
    embq.load_into(
        path,
        loading.targets(device, hot_bytes),
        grow=grow,
        truncate=truncate,
        fill=fill,
        communicator=loading.communicator,
    )
    loading.commit()


class _ModelFollower(embq.Follower):
    memories: Mapping[QuantizedWeight, torch.Tensor]

    def advance(self) -> bool:
        if any(weight.memory is not memory for weight, memory in self.memories.items()):
            raise embq.ArgumentError("a table has been moved or replaced; follow the model afresh")
        return super().advance()


def follow(
    model: nn.Module,
    path: str | os.PathLike[str],
    device: DeviceLike = "cpu",
    *,
    hot_bytes: int | str | None = None,
) -> embq.Follower:
    """Reads the model's tables from a checkpoint, and gives a follower that keeps them up to date.

    Each module's call sees one version. With a sharded module, this and `advance` are collective.
    `device` and `hot_bytes` are as in `load`.
    """
    loading = _Load(unwrap(model), path)
    if loading.training:
        raise embq.ArgumentError("tables from prepare_qat cannot follow a checkpoint; use convert")
    for holder, name in loading.names.items():
        if loading.in_front_of(holder) or loading.keeps_keys(holder):
            raise embq.ArgumentError(
                f"table '{name}' cannot follow, since its map of ids would fall behind: "
                + (
                    "TorchRec's managed collision still runs in front of it"
                    if loading.in_front_of(holder)
                    else "the checkpoint has no keys for it"
                )
            )
    targets = loading.targets(device, hot_bytes, is_served=True)
    follower = _ModelFollower(
        *start_following(path, targets, _structs.LoadOptions(), loading.communicator)
    )
    loading.commit()
    follower.memories = {
        one: one.memory for one in loading.names if isinstance(one, QuantizedWeight)
    }
    return follower
