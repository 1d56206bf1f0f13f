"""What one rank holds of a tensor that may be sharded."""

import hashlib
from typing import Any, NamedTuple

import torch
from torch import Tensor

import embq

_SAMPLED_ROWS = 256


class Part(NamedTuple):
    values: Tensor
    first_row: int = 0
    first_column: int = 0


def own_part(tensor: Any) -> Part:
    """What this rank has of a tensor, which may be a DTensor."""
    if len(tensor.shape) != 2:
        raise embq.ArgumentError(f"it has shape {list(tensor.shape)}, and must be 2-D")
    if not hasattr(tensor, "placements"):
        return Part(tensor.detach())
    mesh = tensor.device_mesh
    if (coordinate := mesh.get_coordinate()) is None:
        return Part(tensor.to_local().detach().new_empty(0, 0))
    starts, sizes = [0, 0], list(tensor.shape)
    for axis, placement in enumerate(tensor.placements):
        if type(placement).__name__ == "Shard":
            cut = placement.dim % 2
            step = -(-sizes[cut] // mesh.size(axis))
            skipped = min(coordinate[axis] * step, sizes[cut])
            starts[cut], sizes[cut] = starts[cut] + skipped, min(step, sizes[cut] - skipped)
        elif not placement.is_replicate():
            raise embq.ArgumentError(f"it is placed as {placement!r}, not by Shard or Replicate")
    values = tensor.to_local().detach()
    if values.numel() != sizes[0] * sizes[1]:
        raise embq.ArgumentError(f"its shard is {list(values.shape)}, where torch cuts {sizes}")
    return Part(values.view(sizes) if not values.numel() else values, *starts)


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "placements") or hasattr(tensor, "local_shards")


def own_parts(tensor: Any) -> list[Part]:
    """The same for a ShardedTensor or TorchRec's DTensors, of which a rank may have several."""
    if len(tensor.shape) == 2 and hasattr(tensor, "local_shards"):
        found = [(one.tensor, one.metadata.shard_offsets) for one in tensor.local_shards()]
    elif hasattr(local := getattr(tensor, "_local_tensor", None), "local_offsets"):
        found = list(zip(local.local_shards(), local.local_offsets(), strict=False))  # type: ignore[union-attr]
    else:
        return [own_part(tensor)]
    for values, _ in found:
        if not isinstance(values, Tensor):
            raise embq.DtypeError(f"a shard is a {type(values).__name__}, which is not in memory")
    return [Part(values.detach(), *start) for values, start in found]


def describe(part: Part) -> tuple[list[int], str]:
    """Its place and shape, and a digest of some of its rows."""
    values = part.values
    region = [part.first_row, part.first_column, *values.shape]
    if values.is_meta or not values.numel():
        return region, ""
    count = min(len(values), _SAMPLED_ROWS)
    rows = torch.arange(count, device=values.device) * (len(values) - 1) // max(count - 1, 1)
    sample = values.index_select(0, rows).cpu().view(torch.uint8).numpy()
    return region, hashlib.blake2b(sample.tobytes(), digest_size=8).hexdigest()
