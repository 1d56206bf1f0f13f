"""Finding the keys of a batch that trained tables lack, on all ranks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

import embq
from embq._devices import CPU
from embq._lookup.batches import on_host, read_keys
from embq.torch._collection.configs import Route


def by_table(given: Any, keyed: Sequence[str], routes: Iterable[Route]) -> dict[str, list[Any]]:
    """The vectors of ids for each table that has keys."""
    if isinstance(given, Mapping):
        if odd := [name for name in given if name not in keyed]:
            raise embq.ArgumentError(f"there is no table '{odd[0]}' that has keys")
        return {name: [vector] for name, vector in given.items()}
    if not hasattr(given, "length_per_key"):
        raise embq.DtypeError(
            f"keys is a {type(given).__name__}, not a KeyedJaggedTensor or a dict by table"
        )
    if not keyed:
        raise embq.ArgumentError("no table has keys; give the module keys={NAME: []}")
    counts = given.length_per_key()
    vectors = dict(zip(given.keys(), given.values()[: sum(counts)].split(counts), strict=True))
    found: dict[str, list[Any]] = {name: [] for name in keyed}
    for route in (one for one in routes if one.table in found):
        if route.key not in vectors:
            raise embq.ArgumentError(f"the batch has no feature '{route.key}'")
        found[route.table].append(vectors[route.key])
    return found


def lacking(table: embq.Table, vectors: Iterable[Any], padding_id: int | None) -> Any:
    """Each once, in order."""
    listed = [on_host(read_keys(one, "keys", CPU), "keys") for one in vectors]
    keys = np.concatenate([np.empty(0, np.int64), *listed])
    return np.unique(keys[(np.asarray(table.find(keys)) < 0) & (keys != padding_id)])


def unite(own: Sequence[Any], communicator: embq.Communicator) -> list[Any]:
    """Collective. One message has the lengths of a rank's vectors, and then those."""
    lengths = np.array([len(one) for one in own], np.int64)
    everyones = [
        np.split(message[len(own) :], message[: len(own)].cumsum()[:-1])
        for message in communicator._gather_vectors(np.concatenate([lengths, *own]))
    ]
    return [np.unique(np.concatenate(parts)) for parts in zip(*everyones, strict=True)][: len(own)]
