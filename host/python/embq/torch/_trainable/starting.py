"""Where a trained table's first values come from: a random draw, or another trainer's files."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import embq
from embq import _structs
from embq._arrays import read
from embq._borrowing import SINGLES
from embq._checkpoint import load_region
from embq._library import Handle, c
from embq._streaming.sources import open_source
from embq._streaming.watching import Watch
from embq.torch._collection.stored import match_collections
from embq.torch._publishing.parts import is_sharded
from embq.torch._trainable.table import TrainedTable

Reader = Callable[[int, int], Any]  # gives float32 rows, from the first and their number


def drawn_range(config: Any) -> tuple[float, float]:
    """TorchRec's, which by default is 1 / sqrt(rows) on either side of 0."""
    own = getattr(config, "init_fn", None)
    if isinstance(own, partial) and not has_own_start(config):
        return own.keywords.get("a", 0), own.keywords.get("b", 1)
    bound = math.sqrt(1 / max(config.num_embeddings, 1))
    least, greatest = config.weight_init_min, config.weight_init_max
    return -bound if least is None else least, bound if greatest is None else greatest


def has_own_start(config: Any) -> bool:
    own = getattr(config, "init_fn", None)
    return own is not None and getattr(own, "func", None) is not torch.nn.init.uniform_


def run_own_start(holder: TrainedTable, start: Callable[[torch.Tensor], Any], seed: int) -> None:
    """Each piece has a seed of its own, so the values do not depend on the shards."""
    own = {first + rows: first for first, rows in holder.own_pieces()}
    table = holder.table()
    for first, rows in holder.pieces(0, table.rows):
        if any(first < end and begin < first + rows for end, begin in own.items()):
            values = torch.empty(rows, table.dim, dtype=torch.float32, device="cpu")
            with torch.random.fork_rng([]), torch.no_grad():
                torch.default_generator.manual_seed(hash((seed, first)))
                start(values)
            holder.write((first, 0), values=values)


def _fill(holder: TrainedTable, values: Reader, sums: Reader | None = None) -> None:
    holder.clear_state()
    for first, rows in holder.own_pieces():
        holder.write((first, 0), values=values(first, rows), sums=sums and sums(first, rows))


def refuse_other_shape(name: str, stored: tuple[int, ...], table: embq.Table) -> None:
    if stored != table.shape:
        raise embq.ArgumentError(
            f"the checkpoint has {list(stored)} for '{name}', but the table is {list(table.shape)}"
        )


def convert_stored(holder: TrainedTable, path: str | os.PathLike[str], name: str) -> None:
    """From a table of an embq checkpoint that has another format."""
    dim = holder.table().dim
    _fill(
        holder,
        lambda first, rows: load_region(path, name, (first, rows, 0, dim), "zero").dequantize(),
    )


class _Tensor(NamedTuple):
    number: int
    shape: tuple[int, ...]
    has_mapping: bool


def _list_floats(source: Handle) -> dict[str, _Tensor]:
    found = {}
    for index in range(c.source_count(source)):
        c.source_get_entry(source, index, entry := _structs.SourceEntry())
        shape = (entry.rows, entry.columns)[: entry.rank]
        for name in (entry.name, *entry.aliases[: entry.alias_count]) if entry.has_floats else ():
            found[name.decode()] = _Tensor(index, shape, entry.has_mapping)
    return found


def _read_rows(source: Handle, tensor: _Tensor, first: int, rows: int) -> Any:
    values = np.empty((rows, *tensor.shape[1:]), np.float32)
    c.source_read(source, tensor.number, first, read(values, "values", SINGLES, values.ndim).view())
    return values


def _find_sums(tensors: Mapping[str, _Tensor], name: str, rows: int) -> _Tensor | None:
    """TorchRec's optimizers keep it as ...embedding_bags.TABLE.weight.TABLE.momentum1."""
    table = name.split(".")[-2] if "." in name else name
    found = [key for key in tensors if key.endswith(f"{table}.weight.{table}.momentum1")]
    if len(found) > 1:
        found = [key for key in found if name.split(".", 1)[-1] in key] or found
    if len(found) == 1 and tensors[found[0]].shape == (rows,):
        return tensors[found[0]]
    if found:
        warnings.warn(
            f"'{found[0]}' is not the one sum of squares for each row of '{name}', as in "
            "TorchRec's column shards, so those sums start at zero",
            stacklevel=4,
        )
    return None


def _start_from(source: Handle, holders: Mapping[str, TrainedTable]) -> None:
    tensors = _list_floats(source)
    matrices = {name: one for name, one in tensors.items() if len(one.shape) == 2}
    names = match_collections(list(holders), matrices)
    for name, holder in holders.items():
        refuse_other_shape(names[name], matrices[names[name]].shape, holder.table())
        if matrices[names[name]].has_mapping and not holder.table().mapping:
            raise embq.ArgumentError(
                f"'{names[name]}' has a map of its ids, such as managed collision's; to keep it, "
                "start from what embq.convert(source, out, 'fp32') writes, with resume=False"
            )
    for name, holder in holders.items():
        sums = _find_sums(tensors, names[name], holder.table().rows) if holder.keeps_sums else None
        values = partial(_read_rows, source, matrices[names[name]])
        _fill(holder, values, sums and partial(_read_rows, source, sums))


def _flattened(state: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The arrays in a dict such as {"model": ..., "optimizer": ..., "step": 7}."""
    for key, value in state.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif is_sharded(value):
            raise embq.DtypeError(
                f"'{prefix}{key}' is sharded; save the state with torch.distributed.checkpoint, "
                "and give its folder"
            )
        elif hasattr(value, "shape"):
            yield f"{prefix}{key}", value


def start_from_floats(holders: Mapping[str, TrainedTable], given: Any) -> None:
    """`given` is a source of `embq.convert`. Each rank reads only the rows that it holds."""
    watch = Watch(False)
    given = dict(_flattened(given)) if isinstance(given, dict) else given
    watch.run(_start_from, open_source(given, watch, None, None), holders)
