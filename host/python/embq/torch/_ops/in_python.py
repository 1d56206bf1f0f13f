"""The operators of host/torch/operators.c, for a torch that is too old for that library."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

import embq
from embq.torch import _write_back
from embq.torch._ops.tables import lookup_over, sharded_lookups
from embq.torch._tensor_like import is_traced

KERNEL_DTYPES = {torch.float32: 1, torch.float16: 2, torch.bfloat16: 3}  # as embq_dtype has them
DTYPES_BY_NUMBER = {number: dtype for dtype, number in KERNEL_DTYPES.items()}
DTYPE_AT, TOLERANCE_AT = 7, 8  # among the integers of an operator of one table


def place_features(
    features: int, bags: int, keys: Sequence[int] | None, key_count: int, batch_sizes: Tensor | None
) -> tuple[list[int], list[int]]:
    """Each feature's first bag, and how many it has."""
    key_count = key_count if keys else features
    sizes = [bags // max(key_count, 1)] * key_count if batch_sizes is None else batch_sizes.tolist()
    if len(sizes) != key_count or sum(sizes) != bags:
        raise embq.ArgumentError(f"{bags} bags cannot be dealt to {key_count} keys")
    if keys and any(not 0 <= key < key_count for key in keys):
        raise embq.ArgumentError(f"keys is {list(keys)}, but there are {key_count}")
    starts, own = list(accumulate(sizes, initial=0)), keys or range(features)
    return [starts[key] for key in own], [sizes[key] for key in own]


class Placing(NamedTuple):
    """What a lookup is told of a batch that is uneven, or has its keys in another order."""

    first_bags: list[int] | None = None
    batch_sizes: list[int] | None = None
    samples: int | None = None  # where it cannot tell


def place_batch(
    prepared: embq.Lookup,
    offsets: Tensor | None,
    keys: Sequence[int] | None,
    key_count: int,
    batch_sizes: Tensor | None,
) -> Placing:
    if offsets is None or (not keys and batch_sizes is None):
        return Placing()
    bags = len(offsets) - 1
    firsts, sizes = place_features(prepared._features, bags, keys, key_count, batch_sizes)
    if batch_sizes is None:
        return Placing(firsts, None, sizes[0])
    return Placing(firsts if keys else None, sizes)


def serve_other_ranks(prepared: embq.Lookup) -> None:
    """For a rank whose own batch was refused."""
    if prepared._communicator:
        with suppress(embq.ArgumentError):
            prepared(None, None)


def look_up(
    prepared: embq.Lookup,
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    dtype: int,
    keys: Sequence[int] | None = None,
    key_count: int = 0,
    batch_sizes: Tensor | None = None,
    inverse_indices: Tensor | None = None,
) -> tuple[Tensor, Placing]:
    written = DTYPES_BY_NUMBER[dtype]
    out = None
    try:
        if _write_back.outstanding:
            _write_back.apply_changes()
        placing = place_batch(prepared, offsets, keys, key_count, batch_sizes)
        if placing.samples is not None:
            out = indices.new_empty((placing.samples, prepared.columns), dtype=written)
    except Exception:
        serve_other_ranks(prepared)
        raise
    result: Tensor = prepared(
        indices,
        offsets,
        None if weights is None else weights.float(),
        out,
        dtype=written,
        batch_sizes=placing.batch_sizes,
        inverse_indices=inverse_indices,
        first_bags=placing.first_bags,
    )
    return result, placing


def lookup(
    tables: list[Tensor],
    features: list[int],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    dtype: int,
    tolerate_bad_ids: bool = False,
    *keyed: object,
) -> Tensor:
    prepared = lookup_over(tables, features, tolerate_bad_ids)
    return look_up(prepared, indices, offsets, weights, dtype, *keyed)[0]  # type: ignore[arg-type]


def _look_up_one(table: Tensor, feature: list[int], *batch: Tensor | None) -> Tensor:
    prepared = lookup_over([table], feature[:DTYPE_AT], bool(feature[TOLERANCE_AT]))
    return look_up(prepared, *batch, feature[DTYPE_AT])[0]  # type: ignore[arg-type, call-arg]


def embedding(table: Tensor, feature: list[int], indices: Tensor) -> Tensor:
    rows = _look_up_one(table, feature, indices.reshape(-1), None, None)
    return rows.view(*indices.shape, rows.shape[1])


def even_offsets(like: Tensor, bags: int, length: int) -> Tensor:
    return torch.arange(bags + 1, device=like.device) * length


def flatten_bags(
    indices: Tensor, offsets: Tensor | None, weights: Tensor | None, has_last_offset: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Checked arguments of nn.EmbeddingBag as vectors, with one more offset than bags."""
    if offsets is None:
        flat = None if weights is None else weights.reshape(-1)
        return indices.reshape(-1), even_offsets(indices, indices.shape[0], indices.shape[1]), flat
    # As in PyTorch, only where it costs no wait.
    if offsets.is_cpu and not is_traced() and offsets.numel() and offsets[0]:
        raise embq.ArgumentError(f"offsets[0] is {int(offsets[0])}, and must be 0")
    if not has_last_offset:
        offsets = torch.cat([offsets, offsets.new_full((1,), indices.shape[0])])
    return indices, offsets, weights


def bag(
    table: Tensor,
    feature: list[int],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    include_last_offset: bool,
) -> Tensor:
    batch = flatten_bags(indices, offsets, weights, include_last_offset)
    return _look_up_one(table, feature, *batch)


def sharded_lookup(
    token: Tensor,
    features: int,
    columns: int,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    dtype: int,
    is_pooled: bool = True,
    *keyed: object,
) -> Tensor:
    if (prepared := sharded_lookups.get(token.data_ptr())) is None:
        raise embq.ArgumentError("a sharded lookup runs only while the module that made it lives")
    return look_up(prepared, indices, offsets, weights, dtype, *keyed)[0]  # type: ignore[arg-type]


def no_gradient(output: Tensor, weights: Tensor) -> Tensor:
    return output.clone()
