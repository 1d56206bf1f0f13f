"""A quantized model's tables: listing them, checking their lookups and saving them."""

import os
from collections.abc import Iterator

import torch
from torch import nn

import embq
from embq._lookup.faults import sum_faults
from embq.torch import _publishing, _training_files
from embq.torch._collection.sharded import ShardedCollection
from embq.torch._collection.shards import ShardedTable
from embq.torch._keys import managed
from embq.torch._ops import tables as prepared
from embq.torch._publishing.sources import unwrap
from embq.torch._state import WeightHolder
from embq.torch._trainable.collection import TrainableEmbeddingBagCollection, trainables_of
from embq.torch._weight import QuantizedWeight

Holder = QuantizedWeight | ShardedTable


def check(model: nn.Module | None) -> embq.Faults:
    """Waits for the current stream, and raises a fault that the model's lookups met on a GPU.

    It gives the counts since the last check, such as of bad ids that were tolerated. Given None,
    or a model that hides its tables as a traced or an AOTInductor one does, it covers the process.
    With a sharded module it also waits for the lookups that `start` has begun.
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
    return sum_faults(
        [prepared.check(names), *(one.check() for one in trainables_of(model).values())]
    )


def holders_of(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Holder]]:
    if isinstance(module, ShardedTable | WeightHolder):
        yield prefix + "weight", module if isinstance(module, ShardedTable) else module.weight
    for name, child in () if isinstance(module, ShardedTable) else module._modules.items():
        if child is not None:
            yield from holders_of(child, f"{prefix}{name}.")


def communicator_of(model: nn.Module) -> embq.Communicator | None:
    kinds = (ShardedCollection, TrainableEmbeddingBagCollection)
    found = (one.communicator for one in model.modules() if isinstance(one, kinds))
    return next(filter(None, found), None)


def tables(model: nn.Module) -> dict[str, embq.Table]:
    """The model's quantized tables, not copied, under the names that their float weights had."""
    holders = dict(holders_of(unwrap(model)))
    made = {holder: holder.table() for holder in holders.values()}
    trained = {
        name: holder.table()
        for prefix, one in trainables_of(unwrap(model)).items()
        for name, holder in one._holders(prefix).items()
    }
    return {name: made[holder] for name, holder in holders.items()} | trained


def managers_of(model: nn.Module) -> dict[Holder, managed.ManagedTable]:
    return {
        holder: table
        for table in managed.managed_tables(model)
        for _, holder in holders_of(table.holder)
    }


def require_tables(found: object) -> None:
    if not found:
        raise embq.ArgumentError("the model has no tables from quantize or prepare_qat")


def save(
    model: nn.Module,
    path: str | os.PathLike[str],
    *,
    delta: bool = False,
    discard_stored_rows: bool = False,
) -> None:
    """Writes the model's tables as a checkpoint: those of `prepare_qat` as floats with their
    observers, and those of a TrainableEmbeddingBagCollection with their optimizer's state.

    With a sharded module or DTensors it is collective. The keywords are as in `embq.save`.
    """
    model = unwrap(model)
    communicator = communicator_of(model)
    training = _training_files.training_modules(model)
    if not communicator and any(hasattr(module.weight, "placements") for module, _ in training):
        communicator = _publishing.idle_channel(None).communicator
    floats, observers = _training_files.float_tables(model, communicator)
    require_tables(found := tables(model) | floats)
    keyed = {
        holder: managed.with_keys_of(table, holder.table())
        for holder, table in managers_of(model).items()
        if not table.is_handed_over
    }
    found |= {name: keyed[holder] for name, holder in holders_of(model) if holder in keyed}
    embq.save(
        path,
        found,
        observers=observers,
        optimizer=[one.optimizer for one in trainables_of(model).values()],
        communicator=communicator,
        delta=delta,
        discard_stored_rows=discard_stored_rows,
    )
