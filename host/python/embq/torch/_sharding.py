"""Sharding all of a model's collections for serving."""

import copy
import os
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

import embq
from embq._devices import DeviceLike
from embq.torch import _group, _loading, _quantize, _swapping
from embq.torch._collection import torchrec
from embq.torch._collection.base import Collection
from embq.torch._collection.sharded import (
    ShardedCollection,
    ShardedEmbeddingBagCollection,
    ShardedEmbeddingCollection,
    refuse_table_losses,
)
from embq.torch._collection.stored import match_collections, match_whole_names
from embq.torch._keys import managed
from embq.torch._swapping import label
from embq.torch._weight import QuantizedWeight

_SHARDED = {
    "embedding_bags": ShardedEmbeddingBagCollection,
    "embeddings": ShardedEmbeddingCollection,
}


def _is_collection(module: nn.Module) -> bool:
    return (
        isinstance(module, Collection | ShardedCollection) or torchrec.base_of(module) is not None
    )


def _weight_names(name: str, module: Any) -> dict[str, str]:
    container = torchrec.counterpart_of(module)._container
    return {
        table: f"{name}.{container}.{table}.weight".lstrip(".")
        for table in module._modules[container]
    }


def _with_own_rows(name: str, module: Any) -> Collection:
    if torchrec.is_quantized(module):
        return torchrec.take_over(module)
    kind = torchrec.counterpart_of(module)
    holders = module._modules[kind._container]
    for table, holder in holders.items():
        if not isinstance(holder, kind._table_kind):
            raise embq.ArgumentError(
                f"table '{table}' of {label(name, module)} is in floats; give a checkpoint, or "
                "call embq.torch.quantize first"
            )
    return torchrec.fused(module, holders) if torchrec.base_of(module) else module


def _outline(module: Any, stored: Mapping[str, embq.Table], shared: dict[int, Any]) -> Collection:
    """The collection on meta, in the formats that are stored. `shared` keeps tied tables so."""
    kind, is_foreign = torchrec.counterpart_of(module), torchrec.is_quantized(module)
    if is_foreign:
        dtype, flag = module.output_dtype(), torchrec.flag_of(module)
        holders = kind(torchrec.configs_of(module), flag, "meta", dtype)._holders()
    else:
        holders = module._modules[kind._container]
    outlines: dict[str, Any] = {}
    for table, holder in holders.items():
        shape, saved = tuple(holder.weight.shape), stored[table]
        if shape != saved.shape:
            raise embq.ArgumentError(
                f"table '{table}' is {list(shape)}, but the checkpoint has {list(saved.shape)}"
            )
        weight = QuantizedWeight(*saved.shape, saved.format, "meta", holder.weight.dtype)
        outlines[table] = _quantize.counterpart(holder, shared.setdefault(id(saved), weight))
        outlines[table].tolerate_bad_ids = getattr(holder, "tolerate_bad_ids", False)
    if torchrec.base_of(module):
        return torchrec.fused(module, outlines)
    outline: Collection = copy.copy(module)
    outline._modules = {kind._container: nn.ModuleDict(outlines)}
    return outline


def _own_options(
    source: Collection, everyone: list[Collection], options: dict[str, Any]
) -> dict[str, Any]:
    """The part of the options that concerns one collection."""
    own = dict(options)
    for key in ("kind", "ids_per_bag"):
        if isinstance(given := own.get(key), Mapping):
            if unknown := given.keys() - {name for one in everyone for name in one.feature_names}:
                raise embq.ArgumentError(f"{key} has '{min(unknown)}', which is no table")
            own[key] = {name: given[name] for name in given if name in source.feature_names}

    def size_of(one: Collection) -> int:
        return 1 + sum(holder.weight.table().nbytes for holder in one._holders().values())

    for key in ("memory_bytes", "host_memory_bytes"):
        if not (budget := own.get(key)):
            continue
        part, total = size_of(source), sum(map(size_of, everyone))
        shares = [
            max(one * part // total, 1) for one in ([budget] if isinstance(budget, int) else budget)
        ]
        own[key] = shares[0] if isinstance(budget, int) else shares
    return own


def _whole_tables(
    model: nn.Module, inside: set[nn.Module], stored: Mapping[str, embq.Table], device: torch.device
) -> tuple[dict[nn.Module, QuantizedWeight], dict[str, embq.Table]]:
    """Memory for the stored tables that are in no collection, by module and by stored name."""
    found = _swapping.names_of(model, lambda one: _quantize.is_float(one) and one not in inside)
    wanted = {f"{names[0]}.weight": module for module, names in found.items()}
    matched = match_whole_names(list(wanted), stored)
    weights, targets, shared = {}, {}, {}
    for name, module in wanted.items():
        weight: Any = module.weight
        if name not in matched:
            if weight.is_meta:
                raise embq.ArgumentError(
                    f"'{name}' is on meta, and the checkpoint does not have it"
                )
            continue
        _swapping.refuse_losses(found[module][0], module, _swapping.losses_of_float(module))
        if id(saved := stored[matched[name]]) not in shared:
            shape = (weight.shape[0], weight.shape[1], saved.format)
            made = _loading.unloaded(*shape, device, saved)
            shared[id(saved)], targets[matched[name]] = made
            made[0].dtype = weight.dtype
        weights[module] = shared[id(saved)]
    _quantize.refuse_other_users(model, {module: found[module][0] for module in weights})
    return weights, targets


def _targets_of(
    model: nn.Module,
    made: Mapping[nn.Module, Any],
    names: Mapping[nn.Module, Mapping[str, str]],
    stored: Mapping[str, embq.Table],
) -> tuple[dict[str, embq.Table], list[tuple[managed.ManagedTable, str]]]:
    """What each stored table is loaded into, and the managed shards with their stored names."""
    shards = {
        holder: (names[module][table], sharded._modules[sharded._unsharded._container][table])
        for module, sharded in made.items()
        for table, holder in getattr(module, sharded._unsharded._container).items()
    }
    managed_shards = []
    for wrapper in managed.wrappers_of(model):
        tables = [
            (one, *shards[one.holder]) for one in managed.tables_of(wrapper) if one.holder in shards
        ]
        has_keys = all(stored[name].mapping == "keys" for _, name, _ in tables)
        for table, name, own in tables:
            if table.is_handed_over and not stored[name].mapping:
                own._has_managed_keys = True
                own._give_mapping(managed.own_mapping(table.holder.weight))
            elif not table.is_handed_over and not (has_keys and managed.can_hand_over(wrapper)):
                own._is_behind_a_manager = True
            managed_shards.append((table._replace(holder=own), name))
    targets = {name: own._load_target(stored[name]) for name, own in shards.values()}
    return targets, managed_shards


def shard(
    model: nn.Module,
    group: dist.ProcessGroup | None = None,
    *,
    device: DeviceLike | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    plan: embq.Plan | Mapping[str, embq.Plan] | None = None,
    timeout: float | None = None,
    **options: Any,
) -> nn.Module:
    """Collective. Swaps the model's collections for sharded ones, in place, and returns it.

    With a `checkpoint`, they may be TorchRec's float ones and on meta, and take the stored formats.
    Every rank then also loads any stored table that is in no collection. `plan` may be a dict by
    collection, and `options` are ShardedEmbeddingBagCollection's. If it fails, the model is
    unchanged.
    """
    names = {
        module: found[0] for module, found in _swapping.names_of(model, _is_collection).items()
    }
    if device is None:
        places: Any = (one.device for one in names if not isinstance(one, ShardedCollection))
        device = next((one for one in places if torch.device(one).type != "meta"), "cpu")
    place = torch.empty(0, device=device).device
    communicator = _group.communicator(
        group, place, timeout, blocking=bool(options.get("blocking"))
    )
    whole: dict[nn.Module, QuantizedWeight] = {}
    targets: dict[str, embq.Table] = {}
    managed_shards: list[tuple[managed.ManagedTable, str]] = []
    with communicator.together():
        _quantize.refuse_batched(model, "int8", "sharded for serving")
        for module, name in names.items():
            if isinstance(module, ShardedCollection):
                raise embq.ArgumentError(f"{label(name, module)} is sharded already")
            _quantize.refuse_collection_losses(name, module)
            refuse_table_losses(label(name, module), module)
        if not names:
            raise embq.ArgumentError("the model has no collection of TorchRec's or embq's to shard")
        if isinstance(plan, Mapping) and plan.keys() != set(names.values()):
            raise embq.ArgumentError(f"plan must have one for each of {sorted(names.values())}")
        if checkpoint is None:
            sources = {module: _with_own_rows(name, module) for module, name in names.items()}
        else:
            stored, shared = embq.load(checkpoint, "meta"), dict[int, Any]()
            keys = {module: _weight_names(name, module) for module, name in names.items()}
            matched = match_collections(
                [key for own in keys.values() for key in own.values()], stored
            )
            sources = {
                module: _outline(
                    module, {table: stored[matched[key]] for table, key in own.items()}, shared
                )
                for module, own in keys.items()
            }
            inside = {one for module in names for one in module.modules()}
            whole, targets = _whole_tables(model, inside, stored, place)
        settings = {
            module: _own_options(one, list(sources.values()), options)
            for module, one in sources.items()
        }
    communicator._require_same(list(names.values()), "collections")
    made = {
        module: _SHARDED[source._container](
            source,
            device=place,
            plan=plan[names[module]] if isinstance(plan, Mapping) else plan,
            _communicator=communicator,
            _is_loaded_later=checkpoint is not None,
            **settings[module],
        )
        for module, source in sources.items()
    }
    if checkpoint is not None:
        stored_names = {
            module: {table: matched[key] for table, key in own.items()}
            for module, own in keys.items()
        }
        with communicator.together():
            shards, managed_shards = _targets_of(model, made, stored_names, stored)
        embq.load_into(checkpoint, targets | shards, communicator=communicator)
        for sharded in made.values():
            sharded._prepare()
        for table, name in managed_shards:
            if table.holder._is_behind_a_manager:
                managed.take_keys_of(table, shards[name])
    tolerates = bool(options.get("tolerate_bad_ids"))
    replacements = {
        module: _quantize.swap_float(module, one, tolerates) for module, one in whole.items()
    }
    replacements |= {module: torchrec.put_in_place(module, one) for module, one in made.items()}
    model = _swapping.replace(model, replacements)
    torchrec.guard_processors(model, lambda module: isinstance(module, ShardedCollection))
    managed.hand_over(model)
    for table, name in managed_shards:
        managed.note_load(table, name, stored[name])
    return model
