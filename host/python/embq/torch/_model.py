"""A quantized model's tables: checking their lookups, saving them and loading them."""

import os
from collections.abc import Iterator

import torch
from torch import nn

import embq
from embq._devices import DeviceLike
from embq.torch import _ops, _publishing, _training_files
from embq.torch._sharded import ShardedEmbeddingBagCollection, ShardedTable
from embq.torch._state import WeightHolder
from embq.torch._weight import QuantizedWeight, allocate


def check(model: nn.Module) -> None:
    """Waits for the current stream, and raises a fault that the model's lookups met on a GPU."""
    # An exported program holds these as plain attributes.
    tensors = [
        (prefix.removesuffix("weight").rstrip("."), tensor)
        for prefix, module in model.named_modules()
        for tensor in (*module._buffers.values(), *vars(module).values())
        if isinstance(tensor, torch.Tensor)
    ]
    failures = []
    for name, lookup in _ops.lookups_over(tensors):
        try:
            lookup.check()
        except (embq.BatchError, embq.RowError) as failure:
            failures.append(type(failure)(f"'{name}': {failure}") if name else failure)
    if failures:
        raise failures[0]


def _holders(
    module: nn.Module, prefix: str = ""
) -> Iterator[tuple[str, QuantizedWeight | ShardedTable]]:
    if isinstance(module, ShardedTable | WeightHolder):
        yield prefix + "weight", module if isinstance(module, ShardedTable) else module.weight
        return
    for name, child in module._modules.items():
        if child is not None:
            yield from _holders(child, f"{prefix}{name}.")


def _communicator_of(model: nn.Module) -> embq.Communicator | None:
    sharded = (one for one in model.modules() if isinstance(one, ShardedEmbeddingBagCollection))
    return next((one.communicator for one in sharded), None)


def tables(model: nn.Module) -> dict[str, embq.Table]:
    """The model's quantized tables, not copied, under the names that their float weights had."""
    holders = dict(_holders(_publishing.unwrap(model)))
    made = {holder: holder.table() for holder in holders.values()}
    return {name: made[holder] for name, holder in holders.items()}


def _require_tables(found: object) -> None:
    if not found:
        raise embq.ArgumentError("the model has no tables from quantize or prepare_qat")


def save(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Writes the model's tables as a checkpoint: those in training as floats, with their observers.

    With a sharded module or DTensors it is collective.
    """
    model = _publishing.unwrap(model)
    communicator = _communicator_of(model)
    training = _training_files.training_modules(model)
    if not communicator and any(hasattr(module.weight, "placements") for module, _ in training):
        communicator = _publishing.idle_channel(None).communicator
    floats, observers = _training_files.float_tables(model, communicator)
    _require_tables(found := tables(model) | floats)
    embq.save(path, found, observers=observers, communicator=communicator)


def load(
    model: nn.Module,
    path: str | os.PathLike[str],
    device: DeviceLike = "cpu",
    *,
    grow: bool = False,
    truncate: bool = False,
    fill: str = "zero",
) -> None:
    """Gives the model's tables a checkpoint's values, as `embq.load_into` does.

    Tables keep their devices, but quantized ones on meta go to `device`.
    """
    model = _publishing.unwrap(model)
    holders, targets = dict(_holders(model)), tables(model)
    training = _training_files.training_modules(model)
    _require_tables(holders or training)
    stored = embq.load(path, "meta") if training else {}
    commits = []
    for module, names in training:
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
    communicator = _communicator_of(model)
    embq.load_into(
        path, targets, grow=grow, truncate=truncate, fill=fill, communicator=communicator
    )
    for old, (new, _) in fresh.items():
        old.take(new)
    for commit in commits:
        commit()
