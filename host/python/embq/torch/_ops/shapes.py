"""The operators on meta and fake tensors: the shapes of their results."""

from collections.abc import Sequence

from torch import Tensor

import embq
from embq._lookup import POOLINGS
from embq.torch._ops.in_python import DTYPE_AT, DTYPES_BY_NUMBER
from embq.torch._ops.tables import features_of


def _require_one_device(tables: Sequence[Tensor], indices: Tensor) -> None:
    for table in tables:
        if table.device != indices.device:
            raise embq.ArgumentError(
                f"indices is on {indices.device}, but a table is on {table.device}"
            )


def sharded_lookup(
    token: Tensor,
    features: int,
    columns: int,
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    dtype: int,
    is_pooled: bool = True,
    keys: Sequence[int] | None = None,
    key_count: int = 0,
    batch_sizes: Tensor | None = None,
    inverse_indices: Tensor | None = None,
) -> Tensor:
    if not is_pooled:
        rows = indices.shape[0]
    elif offsets is None:
        raise embq.ArgumentError("a pooled lookup needs offsets")
    elif inverse_indices is not None:
        rows = inverse_indices.shape[1]
    else:
        rows = (offsets.shape[0] - 1) // (key_count if keys else features)
    return indices.new_empty((rows, columns), dtype=DTYPES_BY_NUMBER[dtype])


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
    _require_one_device(tables, indices)
    listed = features_of(tables, features)
    is_pooled = listed[0].pooling != POOLINGS["none"]
    columns = sum(one.dim for one in listed) if is_pooled else listed[0].dim
    batch = (indices, offsets, weights, dtype)
    return sharded_lookup(indices, len(listed), columns, *batch, is_pooled, *keyed)  # type: ignore[arg-type]


def _result_of_one(table: Tensor, feature: list[int], indices: Tensor, *sizes: int) -> Tensor:
    _require_one_device([table], indices)
    dim = features_of([table], feature[:DTYPE_AT])[0].dim
    return indices.new_empty((*sizes, dim), dtype=DTYPES_BY_NUMBER[feature[DTYPE_AT]])


def embedding(table: Tensor, feature: list[int], indices: Tensor) -> Tensor:
    return _result_of_one(table, feature, indices, *indices.shape)


def bag(
    table: Tensor,
    feature: list[int],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    include_last_offset: bool,
) -> Tensor:
    bags = indices.shape[0] if offsets is None else offsets.shape[0] - int(include_last_offset)
    return _result_of_one(table, feature, indices, bags)


def no_gradient(output: Tensor, weights: Tensor) -> Tensor:
    return output.new_empty(output.shape)
