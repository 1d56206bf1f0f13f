"""A quantized model's tables: checking their lookups, saving them and loading them."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import nullcontext

import torch
from torch import nn

import embq
from embq._checkpoint import map_privately
from embq._devices import DeviceLike
from embq.torch import _publishing, _training_files
from embq.torch._collection.sharded import ShardedCollection
from embq.torch._collection.shards import ShardedTable
from embq.torch._collection.stored import match_whole_names
from embq.torch._ops import tables as prepared
from embq.torch._publishing.sources import unwrap
from embq.torch._state import WeightHolder
from embq.torch._weight import QuantizedWeight, allocate


def check(model: nn.Module | None) -> embq.Faults:
    """Waits for the current stream, and raises a fault that the model's lookups met on a GPU.

    It gives the counts since the last check, such as of bad ids that were tolerated. Given None,
    or a model that hides its tables as a traced or an AOTInductor one does, it covers the process.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        return prepared.check(None)
    names: dict[int, str] = {}
    for prefix, module in model.named_modules():
        # An exported program holds these as plain attributes.
        for tensor in (*module._buffers.values(), *vars(module).values()):
            if (
                isinstance(tensor, torch.Tensor)
                and tensor.dtype == torch.uint8
                and tensor.layout == torch.strided
            ):
                names.setdefault(tensor.data_ptr(), prefix.removesuffix("weight").rstrip("."))
    return prepared.check(names)


def _holders(
    module: nn.Module, prefix: str = ""
) -> Iterator[tuple[str, QuantizedWeight | ShardedTable]]:
    if isinstance(module, ShardedTable | WeightHolder):
        yield prefix + "weight", module if isinstance(module, ShardedTable) else module.weight
    for name, child in () if isinstance(module, ShardedTable) else module._modules.items():
        if child is not None:
            yield from _holders(child, f"{prefix}{name}.")


def _communicator_of(model: nn.Module) -> embq.Communicator | None:
    sharded = (one for one in model.modules() if isinstance(one, ShardedCollection))
    return next((one.communicator for one in sharded), None)


def tables(model: nn.Module) -> dict[str, embq.Table]:
    """The model's quantized tables, not copied, under the names that their float weights had."""
    holders = dict(_holders(unwrap(model)))
    made = {holder: holder.table() for holder in holders.values()}
    return {name: made[holder] for name, holder in holders.items()}


def _require_tables(found: object) -> None:
    if not found:
        raise embq.ArgumentError("the model has no tables from quantize or prepare_qat")


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Writes the model's tables as a checkpoint: those in training as floats, with their observers.

    With a sharded module or DTensors it is collective.
    """
    model = unwrap(model)
    communicator = _communicator_of(model)
    training = _training_files.training_modules(model)
    if not communicator and any(hasattr(module.weight, "placements") for module, _ in training):
        communicator = _publishing.idle_channel(None).communicator
    floats, observers = _training_files.float_tables(model, communicator)
    _require_tables(found := tables(model) | floats)
    embq.save(path, found, observers=observers, communicator=communicator)


def _map(
    holders: Mapping[str, QuantizedWeight | ShardedTable],
    path: str | os.PathLike[str],
    stored: Mapping[str, embq.Table],
    device: DeviceLike,
) -> None:
    names: dict[QuantizedWeight, str] = {}
    for name, holder in holders.items():
        if (
            isinstance(holder, ShardedTable)
            or torch.device(device if holder.is_meta else holder.device).type != "cpu"
        ):
            raise embq.ArgumentError(f"table '{name}': only a whole table on cpu can be mapped")
        if holder not in names or names[holder] not in stored:
            names[holder] = name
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
    for weight, table in mapped.items():
        if is_in_shards := len(table.shards) > 1:
            warnings.warn(
                f"table '{names[weight]}' is stored in shards, and a module needs one block of "
                "memory, so it is read and not mapped; embq.reshard(path, path, 1) joins them",
                stacklevel=3,
            )
        maps = table.rows and not is_in_shards
        weight.take((QuantizedWeight._over_mapped if maps else QuantizedWeight.from_table)(table))


def load(
    model: nn.Module,
    path: str | os.PathLike[str],
    device: DeviceLike = "cpu",
    *,
    grow: bool = False,
    truncate: bool = False,
    fill: str = "zero",
    mmap: bool = False,
) -> None:
    """Gives the model's tables a checkpoint's values, as `embq.load_into` does.

    Tables keep their devices, but quantized ones on meta go to `device`. With `mmap`, CPU
    tables are served from the checkpoint's files, whose pages processes share. A write to such a
    table changes only this process's copy. The stored names may have a prefix more, or less.
    """
    model = unwrap(model)
    holders, targets = dict(_holders(model)), tables(model)
    training = _training_files.training_modules(model)
    _require_tables(holders or training)
    communicator = _communicator_of(model)
    with communicator.together() if communicator else nullcontext():
        stored = embq.load(path, "meta")
        wanted = [*holders, *(name for _, names in training for name in names)]
        renamed = {} if stored.keys() & wanted else match_whole_names(wanted, stored)
    holders = {renamed.get(name, name): one for name, one in holders.items()}
    targets = {renamed.get(name, name): one for name, one in targets.items()}
    if mmap:
        if grow or truncate or training:
            raise embq.ArgumentError("mmap does not go with grow, truncate or tables in training")
        _map(holders, path, stored, device)
        return
    commits = []
    for module, own_names in training:
        names = [renamed.get(name, name) for name in own_names]
        if (name := next((name for name in names if name in stored), None)) is None:
            raise embq.ArgumentError(f"'{os.fspath(path)}' has no table '{names[0]}'")
        commits.append(
            _training_files.prepare_load(module, name, stored[name], path, grow, truncate, fill)
        )
    fresh: dict[QuantizedWeight, tuple[QuantizedWeight, embq.Table]] = {}
    for name, old in holders.items():
        if isinstance(old, QuantizedWeight) and old.is_meta:
            if old not in fresh:
                shape = (old.rows, old.dim, old.format)
                memory = allocate(*shape, device)
                fresh[old] = (
                    QuantizedWeight(*shape, _memory=memory),
                    embq.Table.empty(*shape, memory=memory),
                )
            targets[name] = fresh[old][1]
    embq.load_into(
        path, targets, grow=grow, truncate=truncate, fill=fill, communicator=communicator
    )
    for old, (new, _) in fresh.items():
        old.take(new)
    for commit in commits:
        commit()
