"""A collection's batch, as the operators take it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import embq
from embq.torch._tensor_like import is_jit_tracing, is_traced


def _positions(wanted: list[str], keys: list[str], what: str) -> list[int]:
    """Where each of `wanted` is among `keys`. It is empty if the two are the same."""
    if wanted == keys and len(set(keys)) == len(keys):
        return []
    places = {key: at for at, key in enumerate(keys)}
    if len(places) < len(keys):
        raise embq.ArgumentError(f"a key is repeated among {keys}")
    for key in wanted:
        if key not in places:
            raise embq.ArgumentError(f"{what} no feature '{key}', only {keys}")
    return [places[key] for key in wanted]


def _offsets_of(lengths: Tensor, has_fbgemm: bool) -> Tensor:
    flat = lengths if lengths.dim() == 1 else lengths.reshape(-1)
    # One operator is quicker than two, but a traced program must not come to need FBGEMM.
    if has_fbgemm and flat.is_cpu and not is_traced() and flat.numel():
        return torch.ops.fbgemm.asynchronous_complete_cumsum.default(flat.contiguous())  # type: ignore[no-any-return]
    return torch.constant_pad_nd(flat.cumsum(0), (1, 0))


def _as_jagged(features: Any) -> Any:
    if not hasattr(features, "batch_size"):
        return features
    from torchrec.sparse.tensor_dict import maybe_td_to_kjt

    return maybe_td_to_kjt(features, None)


def _expansion(features: Any, wanted: list[str]) -> tuple[Tensor, ...]:
    """Each key's number of bags and each feature's inverse indices, unless the batch is even."""
    given = features.inverse_indices_or_none()
    if given is None and not features.variable_stride_per_key():
        return ()
    sizes = features.stride_per_key()
    if given is not None:
        names, inverse = given
        if order := _positions(wanted, list(names), "inverse_indices has"):
            inverse = torch.stack([inverse[at] for at in order])
        return torch.tensor(sizes, device="cpu"), inverse
    by_key = dict(zip(features.keys(), sizes, strict=True))
    samples = max(by_key[key] for key in wanted)
    if odd := [key for key in wanted if by_key[key] not in (1, samples)]:
        raise embq.ArgumentError(
            f"'{odd[0]}' has {by_key[odd[0]]} bags and another key {samples}, so the batch needs "
            "inverse_indices"
        )
    counting = torch.arange(samples, device=features.values().device)
    inverse = torch.stack([counting % max(by_key[key], 1) for key in wanted])
    return torch.tensor(sizes, device="cpu"), inverse


class Bags(NamedTuple):
    values: Tensor
    offsets: Tensor
    weights: Tensor | None
    keyed: tuple[Any, ...]  # the operators' arguments from `keys` on
    is_torchrecs: bool


def read_bags(
    wanted: list[str],
    is_weighted: bool,
    features: Any,
    values: Tensor | None,
    lengths: Tensor | None,
    weights: Tensor | None,
) -> Bags:
    """`wanted` has each feature's key."""
    features, offsets = _as_jagged(features), None
    is_torchrecs = hasattr(features, "inverse_indices_or_none")
    if hasattr(features, "lengths"):
        if values is not None or lengths is not None or weights is not None:
            raise embq.ArgumentError("a KeyedJaggedTensor has its own values, lengths and weights")
        keys, values = list(features.keys()), features.values()
        offsets = features.offsets_or_none() if is_torchrecs else None
        lengths = features.lengths() if offsets is None else None
        if is_weighted:
            weights = features.weights_or_none() if is_torchrecs else features.weights()
    else:
        keys = list(features)
    if offsets is None and lengths is not None:
        offsets = _offsets_of(lengths, is_torchrecs)
    if values is None or offsets is None:
        raise embq.ArgumentError("give a KeyedJaggedTensor, or keys, values and lengths")
    if (weights is not None) != is_weighted:
        given = "no weights" if weights is None else "weights"
        raise embq.ArgumentError(f"the batch has {given}, but is_weighted is {is_weighted}")
    order = _positions(wanted, keys, "the batch has")
    expansion = _expansion(features, wanted) if is_torchrecs else ()
    if not expansion and not is_jit_tracing() and (offsets.shape[0] - 1) % len(keys) != 0:
        raise embq.ArgumentError(
            f"{offsets.shape[0] - 1} lengths cannot be dealt to the keys {keys}"
        )
    keyed = (order or None, len(keys), *expansion) if order or expansion else ()
    return Bags(values, offsets, weights, keyed, is_torchrecs)


class Sequences(NamedTuple):
    """Each feature's ids in turn."""

    values: Tensor
    offsets: Tensor
    keyed: tuple[Any, ...]
    counts: list[int]  # of each feature's ids
    lengths: Sequence[Tensor]


def read_sequences(wanted: list[str], features: Any) -> Sequences:
    """As in TorchRec, it waits for a GPU unless the batch knows its length_per_key."""
    features = _as_jagged(features)
    if not hasattr(features, "length_per_key"):
        raise embq.DtypeError(f"the batch is a {type(features).__name__}, not a KeyedJaggedTensor")
    order = _positions(wanted, list(features.keys()), "the batch has")
    values, counts, sizes = features.values(), features.length_per_key(), features.stride_per_key()
    if not torch.compiler.is_compiling() and (min(counts) < 0 or sum(counts) > len(values)):
        raise embq.BatchError(f"the lengths do not add up to the {len(values)} values")
    values, flat = values.narrow(0, 0, sum(counts)), features.lengths().reshape(-1)
    lengths = flat.split(sizes)
    if order:
        parts = values.split(counts)
        lengths, counts, sizes = ([each[at] for at in order] for each in (lengths, counts, sizes))
        values, flat = torch.cat([parts[at] for at in order]), torch.cat(lengths)
    is_uneven = features.variable_stride_per_key()
    keyed = (None, 0, torch.tensor(sizes, device="cpu")) if is_uneven else ()
    return Sequences(values, _offsets_of(flat, True), keyed, counts, lengths)
