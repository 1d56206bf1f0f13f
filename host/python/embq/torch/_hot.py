"""Keeping a model's tables in host memory, with their hot rows on a GPU."""

from collections.abc import Iterable

import torch
from torch import nn

import embq
from embq._devices import DeviceLike
from embq._live import hot
from embq.torch._model import Holder, holders_of, require_tables, tables
from embq.torch._publishing.sources import unwrap
from embq.torch._weight import QuantizedWeight


def share_hot_bytes(
    holders: Iterable[Holder], hot_bytes: int | str, device: DeviceLike
) -> dict[QuantizedWeight, int]:
    place, weights = torch.empty(0, device=device).device, []
    if place.type != "cuda":
        raise embq.ArgumentError(f"hot rows are for a GPU, but the device is {place}")
    for holder in dict.fromkeys(holders):
        if not isinstance(holder, QuantizedWeight):
            raise embq.ArgumentError(
                "a sharded module's plan gives it hot rows; shard it with host_memory_bytes"
            )
        weights.append(holder)
    require_tables(weights)
    sizes = [embq.Table.memory_size(one.rows, one.dim, one.format, place) for one in weights]
    return dict(zip(weights, hot.divide(hot_bytes, sizes), strict=True))


def offload(model: nn.Module, hot_bytes: int | str, device: DeviceLike = "cuda") -> nn.Module:
    """Moves the model's quantized tables to a GPU, where their rows take `hot_bytes` together.

    Those that need more keep their rows in host memory. The rest of the model stays where it is, so
    call `model.to(device)` next. It returns the model, which is unchanged if this fails.
    """
    holders = dict(holders_of(unwrap(model)))
    if absent := [name for name, one in holders.items() if getattr(one, "is_meta", False)]:
        raise embq.ArgumentError(f"'{absent[0]}' is on meta; give hot_bytes to embq.torch.load")
    shares = share_hot_bytes(holders.values(), hot_bytes, device)
    moved = {weight: weight._moved(device, share) for weight, share in shares.items()}
    for weight, new in moved.items():
        weight.take(new)
    return model


def refresh(model: nn.Module) -> embq.HotRows:
    """Calls `Table.refresh` on the model's tables that have hot rows, and adds up their counts.

    It has no timeout. So a thread that runs sharded lookups calls `check` before it.
    """
    found = list(dict.fromkeys(tables(model).values()))
    require_tables(found)
    if {shard.table.device for one in found for shard in one.shards} - {"meta"} == {"cpu"}:
        raise embq.ArgumentError("the model's tables are on cpu, so they have no hot rows")
    totals = embq.HotRows()
    for table in filter(lambda one: one.hot, found):
        table.refresh()
        totals = embq.HotRows(*map(sum, zip(totals, table.hot or (), strict=True)))
    return totals
