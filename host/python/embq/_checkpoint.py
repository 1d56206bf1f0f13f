"""Saving and loading checkpoints."""

import ctypes
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from embq import _structs
from embq._borrowing import Family
from embq._communicator import Communicator, collective, together
from embq._devices import CPU, DeviceLike, parse_device
from embq._errors import ArgumentError, DtypeError
from embq._library import Handle, byte_count, c, c_text, choice, owning, whole
from embq._observer import Observer
from embq._plan import Plan
from embq._table import Table, share_of_table

Path = str | os.PathLike[str]

DISCARD_STORED_ROWS, DELTA = 1, 4
FILLS = {"zero": 0, "mean": 1}
_GROW, _TRUNCATE, MAP, COPY_ON_WRITE, ROWS_ONLY = 1, 2, 32, 128, 256


class OptimizerLike(Protocol):
    """An `embq.Optimizer`, which itself loads."""

    _handle: Handle

    @property
    def steps(self) -> int: ...


Optimizers = OptimizerLike | Sequence[OptimizerLike] | None


def _optimizer_fields(given: Optimizers) -> dict[str, Any]:
    listed = given if isinstance(given, Sequence) else [] if given is None else [given]
    if odd := [one for one in listed if not hasattr(one, "_copy_rows")]:
        raise DtypeError(f"optimizer is a {type(odd[0]).__name__}, not an embq.Optimizer")
    handles = (ctypes.c_void_p * len(listed))(*(one._handle.address for one in listed))
    return {"optimizers": handles, "optimizer_count": len(listed)} if listed else {}


def resizing_flags(grow: bool, truncate: bool) -> int:
    return _GROW * bool(grow) | _TRUNCATE * bool(truncate)


def stored_entries(path: Path) -> Iterator[tuple[str, _structs.CheckpointEntry]]:
    """Each table under each of its names. An entry's pointers last only until the last is taken."""
    checkpoint = open_checkpoint(path, None)
    for index in range(c.checkpoint_count(checkpoint)):
        c.checkpoint_get_entry(checkpoint, index, entry := _structs.CheckpointEntry())
        for name in (entry.name, *entry.aliases[: entry.alias_count]):
            yield name.decode(), entry


def model_of(tables: Mapping[str, Table]) -> Handle:
    if not isinstance(tables, Mapping):
        raise DtypeError(f"tables is a {type(tables).__name__}, and must map names to tables")
    for name, table in tables.items():
        if not isinstance(table, Table):
            raise DtypeError(f"{name!r} is a {type(table).__name__}, not an embq table")
        table._settle()
    entries = (_structs.NamedTable * len(tables))(
        *(
            _structs.NamedTable(c_text(name, "a table's name"), table._handle.address)
            for name, table in tables.items()
        )
    )
    model = owning(c.model_free, list(tables.values()))
    return model.made_by(c.model_create, entries, len(entries))


def tables_of(model: Handle | int) -> dict[str, Table]:
    by_address: dict[int, Table] = {}
    tables = {}
    for index in range(c.model_count(model)):
        name = c.model_name(model, index)
        address = c.model_table(model, name)
        if address not in by_address:
            by_address[address] = Table(share_of_table(address), Family.NUMPY)
        tables[name.decode()] = by_address[address]
    return tables


def open_checkpoint(path: Path, communicator: Communicator | None) -> Handle:
    with together(communicator):
        checkpoint = owning(c.checkpoint_free).made_by(c.checkpoint_open, c_text(path, "the path"))
    if communicator:
        c.checkpoint_agree(checkpoint, communicator._handle)
    return checkpoint


@collective
def save(
    path: Path,
    tables: Mapping[str, Table],
    *,
    observers: Mapping[str, Observer] | None = None,
    plan: Plan | None = None,
    communicator: Communicator | None = None,
    discard_stored_rows: bool = False,
    delta: bool = False,
    optimizer: Optimizers = None,
) -> int:
    """Writes the folder `path`, and gives its version. A table with several names is stored once.

    With `delta`, only the rows and keys that differ from the checkpoint there are added to it.
    `observers` are stored beside the tables of their names, and so is the state of an `optimizer`,
    or of each in a list. `plan` gives each of its ranks a file. `communicator` makes the save
    collective, with each rank writing its own shards. `discard_stored_rows` lets a meta table
    replace stored rows.
    """
    with together(communicator):
        model, folder = model_of(tables), c_text(path, "the path")
        for name, observer in (observers or {}).items():
            c.model_set_observer(model, c_text(name, "a table's name"), observer._handle)
        trained = _optimizer_fields(optimizer)
    version = ctypes.c_int64()
    options = _structs.SaveOptions(
        DISCARD_STORED_ROWS * bool(discard_stored_rows) | DELTA * bool(delta),
        plan=plan._handle.address if plan else None,
        communicator=communicator._handle.address if communicator else None,
        version=ctypes.addressof(version),
        **trained,
    )
    c.checkpoint_save(folder, model, options)
    return version.value


def load_options(
    device: DeviceLike | None,
    plan: Plan | None,
    rank: int | None,
    communicator: Communicator | None,
    flags: int,
    hot_bytes: int | str | None,
) -> _structs.LoadOptions:
    if plan and rank is None:
        if not communicator:
            raise ArgumentError("a plan needs a rank or a communicator")
        rank = communicator.rank
    return _structs.LoadOptions(
        parse_device(device, communicator._device if communicator else CPU),
        flags,
        plan=plan._handle.address if plan else None,
        rank=whole(rank or 0, "rank", 32),
        hot_bytes=byte_count(hot_bytes, "hot_bytes"),
    )


@collective
def load(
    path: Path,
    device: DeviceLike | None = None,
    *,
    plan: Plan | None = None,
    rank: int | None = None,
    communicator: Communicator | None = None,
    mmap: bool = False,
    hot_bytes: int | str | None = None,
) -> dict[str, Table]:
    """Every table of a checkpoint, on the CPU by default. Tied names lead to one table.

    With a `plan`, only the shards of `rank` are read. A `communicator` gives the rank and the
    device, and makes sure that all ranks read one save. `mmap` serves CPU tables from the files.
    `hot_bytes` is the most of the GPU's memory that all the tables take together, as in `quantize`.
    """
    checkpoint = open_checkpoint(path, communicator)
    with together(communicator):
        options = load_options(device, plan, rank, communicator, MAP * bool(mmap), hot_bytes)
        return tables_of(owning(c.model_free).made_by(c.model_load, checkpoint, options))


@collective
def load_into(
    path: Path,
    tables: Mapping[str, Table],
    *,
    grow: bool = False,
    truncate: bool = False,
    fill: str = "zero",
    communicator: Communicator | None = None,
    rows_only: bool = False,
    optimizer: Optimizers = None,
) -> None:
    """Gives values to tables that exist. They keep their devices, and on failure their values.

    With `grow` a table may have more rows than are stored, which `fill` ("zero" or "mean") sets.
    With `truncate` it may have fewer. It takes the stored mapping too, unless `rows_only` is set.
    An `optimizer` gets its state too, as from `Optimizer.load`.
    """
    checkpoint = open_checkpoint(path, communicator)
    with together(communicator):
        options = _structs.LoadOptions(
            flags=resizing_flags(grow, truncate) | ROWS_ONLY * bool(rows_only),
            fill=choice(fill, FILLS, "fill"),
            **_optimizer_fields(optimizer),
        )
        c.model_load_into(model_of(tables), checkpoint, options)


def load_observer(path: Path, name: str, observer: Observer) -> None:
    """Gives it the rows, ranges and settings saved with a table. It keeps its format and device."""
    c.observer_load(observer._handle, open_checkpoint(path, None), c_text(name, "the name"), None)


def _load_one(checkpoint: Handle, name: str, options: _structs.LoadOptions) -> Table:
    wanted = c_text(name, "the name")
    return Table(owning(c.table_free).made_by(c.table_load, checkpoint, wanted, options))


def load_region(path: Path, name: str, region: tuple[int, int, int, int], fill: str) -> Table:
    """Part of a table, on the CPU. It may pass the last stored row."""
    wanted = _structs.Region(*region)
    options = _structs.LoadOptions(
        CPU, _GROW | ROWS_ONLY, choice(fill, FILLS, "fill"), ctypes.addressof(wanted)
    )
    return _load_one(open_checkpoint(path, None), name, options)


def map_privately(path: Path, names: Iterable[str]) -> list[Table]:
    """Tables that are served from one save's files, and whose changes do not reach those."""
    checkpoint = open_checkpoint(path, None)
    options = _structs.LoadOptions(CPU, MAP | COPY_ON_WRITE)
    return [_load_one(checkpoint, name, options) for name in names]


def place(
    tables: Mapping[str, Table], plan: Plan, rank: int, device: DeviceLike | None = None
) -> dict[str, Table]:
    """What `rank` holds of each table: its own shards on `device`, and the others on meta."""
    model = model_of(tables)
    c.model_place(model, plan._handle, whole(rank, "rank", 32), parse_device(device, CPU).struct)
    # A table that already lies so is kept, with whatever memory it was lent.
    kept = {table._handle.address: table for table in tables.values()}
    return {name: kept.get(one._handle.address, one) for name, one in tables_of(model).items()}
