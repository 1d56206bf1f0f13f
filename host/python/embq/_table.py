"""Tables: quantized rows in the layout that their device's lookups read fastest."""

import sys
from collections.abc import Iterable
from ctypes import c_int64, c_size_t, pointer
from functools import partial
from typing import Any, NamedTuple

from embq import _structs
from embq._arrays import output, read
from embq._borrowing import BYTES, CONVERTED, FLOATS, Borrowed, Family, borrow
from embq._devices import (
    CPU,
    META,
    Device,
    DeviceLike,
    current_stream,
    parse_device,
    wait_for_stream,
)
from embq._errors import ArgumentError
from embq._formats import (
    PACKED,
    dim_of,
    format_name,
    format_number,
    layout_number,
    method_number,
    row_bytes,
)
from embq._library import Handle, byte_count, c, c_text, owning, seed_of, whole
from embq._live import hot
from embq._live import mapping as mappings
from embq._live.hot import HotRows
from embq._live.mapping import IdMap, Unknown
from embq._lookup import Lookup
from embq._lookup.batches import read_indexes, read_keys
from embq._lookup.faults import Faults, sum_faults
from embq._observer import Observer


class Shard(NamedTuple):
    """A table that is part of a larger one, and where in that one it begins."""

    table: "Table"
    first_row: int = 0
    first_column: int = 0


def share_of_table(address: int | None, *borrowed: object) -> Handle:
    """One more hold on a table, which no KeyboardInterrupt can part from its handle."""
    handle = owning(c.table_free, *borrowed)
    any(map(setattr, [handle._as_parameter_], ["value"], map(c.table_retain, [address])))
    return handle


class Placing:
    """Where a new table goes: onto a device, or into memory that the caller lends."""

    def __init__(
        self,
        format: str,
        device: DeviceLike | None,
        default: Device,
        name: str,
        memory: Any,
        hot_bytes: int | str | None = None,
    ) -> None:
        self.memory = (
            None if memory is None else borrow(memory, "memory", BYTES, 1, parse_device(device))
        )
        self.device = parse_device(device, self.memory.device if self.memory else default)
        self.options = _structs.TableOptions(
            format_number(format),
            device=self.device,
            name=c_text(name, "the name"),
            hot_bytes=byte_count(hot_bytes, "hot_bytes"),
        )
        if self.memory and self.device != META:
            if not self.memory.is_writable or not self.memory.has_contiguous_rows():
                raise ArgumentError("memory must be writable and contiguous")
            self.options.memory = self.memory.data
            self.options.memory_bytes = self.memory.shape[0]

    def reserve(self, wanted: IdMap | None, rows: int, capacity: int | None) -> int:
        """Gives the table's rows, if it is made from `rows` rows."""
        total = mappings.choose_capacity(wanted, rows, capacity)
        self.options.capacity = total if total > rows else 0
        return total

    def table(self, family: Family, create: Any, *arguments: object) -> "Table":
        handle = owning(c.table_free, self.memory)
        handle.made_by(create, *arguments, self.options, current_stream(self.device))
        return Table(handle, family)


class Table:
    """Make one with `quantize`, `prepack`, `load` or `Table.from_packed`.

    Its results are of the library that it was made from, and numpy's if it was loaded.
    """

    def __init__(self, handle: Handle, family: Family = Family.NUMPY) -> None:
        self._handle = handle
        self._family = family
        self._lookups: dict[tuple[str, int | None], Lookup] = {}

    @classmethod
    def from_packed(
        cls,
        rows: Any,
        format: str = "int8",
        dim: int | None = None,
        device: DeviceLike | None = None,
        *,
        layout: str = "packed",
        name: str = "",
        memory: Any = None,
        keys: Any = None,
        remap: Any = None,
        mapping: str | None = None,
        unknown: Unknown = None,
        capacity: int | None = None,
        hot_bytes: int | str | None = None,
    ) -> "Table":
        """Copies portable rows, or FBGEMM's with `layout="tbe"`. `dim` may be needed to tell.

        The keywords from `keys` on are as in `quantize`.
        """
        wanted = mappings.from_options(keys, remap, mapping, unknown)
        data, number = read(rows, "rows", BYTES, 2, parse_device(device)), layout_number(layout)
        if dim is None and number != PACKED:
            raise ArgumentError("dim is needed, since TBE rows may be padded")
        source = _structs.PrepackSource(number, dim_of(format, data.shape[1], dim), data.fields())
        placing = Placing(format, device, data.device, name, memory, hot_bytes)
        placing.reserve(wanted, data.shape[0], capacity)
        return prepacked(source, data, placing)._given(wanted)

    @classmethod
    def empty(
        cls,
        rows: int,
        dim: int,
        format: str = "int8",
        device: DeviceLike | None = None,
        *,
        name: str = "",
        memory: Any = None,
        hot_bytes: int | str | None = None,
    ) -> "Table":
        """A table that has no values until `copy_from`, `fill_random` or `load_into` gives some."""
        placing = Placing(format, device, CPU, name, memory, hot_bytes)
        return placing.table(Family.NUMPY, c.table_create, whole(rows, "rows"), whole(dim, "dim"))

    @classmethod
    def join(cls, shards: Iterable[Shard], name: str = "") -> "Table":
        """One table made of others, which cover it once. Nothing is copied."""
        listed = [Shard(*shard) for shard in shards]
        structs = (_structs.Shard * len(listed))(
            *(
                _structs.Shard(
                    table._handle.address, whole(row, "first_row"), whole(column, "first_column")
                )
                for table, row, column in listed
            )
        )
        handle = owning(c.table_free, listed)
        handle.made_by(c.table_join, structs, len(listed), c_text(name, "the name"))
        return cls(handle, listed[0].table._family)

    @staticmethod
    def memory_size(
        rows: int, dim: int, format: str, device: DeviceLike, *, hot_bytes: int | str | None = None
    ) -> int:
        """The bytes that it takes there, and so that `memory` needs: uint8, aligned to 64."""
        size = c_size_t()
        options = Placing(format, device, Device(0, 0), "", None, hot_bytes).options
        c.table_memory_size(whole(rows, "rows"), whole(dim, "dim"), options, size, None)
        return size.value

    def _info(self) -> _structs.TableInfo:
        info = _structs.TableInfo()
        c.table_get_info(self._handle, info)
        return info

    @property
    def _device(self) -> Device:
        device = self._info().device
        return Device(device.kind, device.index)

    @property
    def name(self) -> str:
        return str(self._info().name.decode(errors="replace"))

    @property
    def rows(self) -> int:
        return int(self._info().rows)

    @property
    def dim(self) -> int:
        return int(self._info().dim)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.dim

    @property
    def format(self) -> str:
        return format_name(self._info().format)

    @property
    def device(self) -> str | None:
        """Such as "cuda:1", or None if its shards lie on several."""
        return str(self._device) if self._device.kind else None

    @property
    def nbytes(self) -> int:
        """The size of its portable rows."""
        return int(self._info().bytes)

    @property
    def shards(self) -> list[Shard]:
        """By row and then by column. A table that is not sharded is its own only shard."""
        found = []
        for index in range(self._info().shard_count):
            shard = _structs.Shard()
            c.table_get_shard(self._handle, index, shard)
            handle = share_of_table(shard.table, self._handle)
            found.append(Shard(Table(handle, self._family), shard.first_row, shard.first_column))
        return found or [Shard(self)]

    @property
    def mapping(self) -> str | None:
        """How it turns ids into rows: by "keys", an "array", "modulo" or "floor_modulo"."""
        return mappings.KINDS[self._info().mapping]

    @property
    def unknown(self) -> Unknown:
        """What a lookup does with a key that it lacks: "error", "skip", or a row to read."""
        outline = mappings.outline_of(self._handle)
        return outline.unknown if outline else None

    @property
    def key_count(self) -> int:
        """The number of its keys, or the length of its array."""
        return int(mappings.describe(self._handle).count)

    @property
    def hot(self) -> HotRows | None:
        """None unless it was made with `hot_bytes`, or a plan gave it a hot share."""
        return hot.describe(self._handle)

    @property
    def _hot_bytes(self) -> int | None:
        """With which a copy on a GPU would have as many slots."""
        return int(self._info().memory_bytes) if (self.hot or HotRows()).slots else None

    def refresh(self) -> None:
        """Makes the rows that recent lookups used most the hot ones. Call it every second or so.

        Lookups and graph replays may go on meanwhile, but no graph may be captured.
        """
        c.table_refresh(self._handle)

    def hot_rows(self) -> Any:
        """The numbers of its hot rows in rising order, as int64 on the CPU."""
        return self._as_result(hot.rows_of(self._handle))

    def set_hot(self, rows: Any) -> None:
        """Makes those row numbers the hot ones. Where they compete for slots, earlier ones win."""
        hot.set_rows(self._handle, rows)

    def _as_result(self, numbers: Any) -> Any:
        torch = sys.modules.get("torch") if self._family is Family.TORCH else None
        return torch.from_numpy(numbers) if torch else numbers

    def keys(self) -> Any:
        """Its keys in rising order, as int64 on the CPU. For an array, the unpruned ids."""
        keys, rows = mappings.entries_of(self._handle)
        return self._as_result(keys[rows >= 0] if self.mapping == "array" else keys)

    def find(self, ids: Any) -> Any:
        """The row that each id has to itself, or else -1, as int64 on the CPU."""
        return self._as_result(mappings.find_rows(self._handle, ids))

    def set_mapping(
        self,
        keys: Any = None,
        rows: Any = None,
        *,
        remap: Any = None,
        mapping: str | None = None,
        unknown: Unknown = None,
    ) -> None:
        """Replaces its mapping with one as `quantize` takes, or with none.

        Key `i` has row `rows[i]`, or by default row `i`. Keys may share a row, and rows that have
        none are free. The kind of mapping cannot change while a `Lookup` has the table. Given
        only `unknown`, it keeps its keys or its array.
        """
        wanted: IdMap | None
        if unknown is not None and all(one is None for one in (keys, rows, remap, mapping)):
            wanted = mappings.with_unknown(self._handle, unknown)
        else:
            wanted = mappings.from_options(keys, remap, mapping, unknown, rows)
        if (wanted and wanted.kind) != self.mapping:
            self._lookups.clear()
        self._settle()
        mappings.give(self._handle, wanted)

    def _given(self, wanted: IdMap | None) -> "Table":
        if wanted:
            mappings.give(self._handle, wanted)
        return self

    def __repr__(self) -> str:
        name = f"{self.name!r}, " if self.name else ""
        mapping = f", by {self.mapping}" if self.mapping else ""
        return f"embq.Table({name}{self.format} {list(self.shape)} on {self._device}{mapping})"

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self.rows if self._device == META else self._export(PACKED, 1, None, Family.NUMPY)
        known = (rows, self.format, self.dim, self.device, self.name, self._family.name)
        hot_bytes = self._hot_bytes if self._device.is_cuda else None
        restore = partial(_unpickle, hot_bytes=hot_bytes) if hot_bytes else _unpickle
        return restore, (*known, *(mappings.read_from(self._handle) or ()))

    def _settle(self) -> None:
        """Some calls take no stream, so what is queued for the table must end first."""
        for device in {shard.table._device for shard in self.shards}:
            wait_for_stream(device)

    def _output(
        self, out: Any, dtypes: tuple[str, ...], dtype: Any, columns: int, family: Family
    ) -> tuple[Any, Borrowed, int]:
        device = self._device
        if family is Family.TORCH and "torch" not in sys.modules:
            family = Family.NUMPY
        stays = family is Family.DLPACK or (
            family is Family.TORCH and device.is_cuda and sys.modules["torch"].cuda.is_available()
        )
        place = device if stays and device.is_cuda else CPU
        if not device.kind:
            self._settle()
        out, target = output(out, dtypes, dtype, family, (self.rows, columns), place)
        return out, target, current_stream(device if device.is_cuda else target.device)

    def _export(self, layout: int, row_align: int, out: Any, family: Family) -> Any:
        columns = -(-row_bytes(self.format, self.dim) // row_align) * row_align
        out, target, stream = self._output(out, BYTES, None, columns, family)
        c.table_export(self._handle, 0, layout, target.view(), stream)
        return out

    def packed(self, out: Any = None, *, layout: str = "packed", row_align: int = 1) -> Any:
        """Its portable rows, or with `layout="tbe"` FBGEMM's, whose `row_align` may be 16."""
        number = layout_number(layout)
        if row_align not in ((1,) if number == PACKED else (1, 16)):
            raise ArgumentError(f"row_align is {row_align}; it is 1, or 16 for the TBE layout")
        return self._export(number, row_align, out, self._family)

    def dequantize(self, out: Any = None, *, dtype: Any = None) -> Any:
        """Its decoded values, as float32 by default."""
        out, target, stream = self._output(out, FLOATS, dtype, self.dim, self._family)
        c.table_dequantize(self._handle, 0, target.view(), stream)
        return out

    def to(
        self,
        device: DeviceLike,
        *,
        memory: Any = None,
        capacity: int | None = None,
        hot_bytes: int | str | None = None,
    ) -> "Table":
        """A copy on `device`. With `capacity` it has that many rows, and the new ones are free."""
        self._settle()
        placing = Placing(self.format, device, CPU, self.name, memory, hot_bytes)
        placing.reserve(None, self.rows, capacity)
        return placing.table(self._family, c.table_to, self._handle)

    def copy_from(self, source: "Table") -> None:
        """Takes the values and mapping of a table of its shape and format, or stays as it was."""
        source._settle()
        c.table_copy_from(self._handle, source._handle)

    def fill_random(self, low: float, high: float, seed: int = 0) -> "Table":
        """Draws even values where it lies, and gives itself. Any shards get the same bytes.

        It needs no float copy. Shards that `place` has given this rank get their memory.
        """
        self._settle()
        c.table_fill_random(self._handle, _structs.RandomOptions(seed_of(seed), low, high))
        return self

    def _store(self, call: Any, ids: Any, new_rows: Any, options: _structs.UpdateOptions) -> None:
        values = read(
            new_rows,
            "new_rows" if call is c.table_update else "values",
            (*FLOATS, *CONVERTED),
            2,
            self._device,
        )
        if self.mapping and not options.by_row:
            named = read_keys(ids, "ids" if call is c.table_update else "keys", values.device)
        else:
            named = read_indexes(ids, "ids", 1, values.device)
        if values.device != self._device:
            self._settle()
        call(self._handle, named.view(), values.view(), options, current_stream(values.device))

    def update(
        self,
        ids: Any,
        new_rows: Any,
        method: str = "minmax",
        *,
        observer: Observer | None = None,
        by_row: bool = False,
    ) -> None:
        """Quantizes float rows into the table in place. The last of a repeated id wins.

        A bad id or row changes nothing. Shards on meta are skipped, so every rank takes all of it.
        The ids are those of a lookup, or with `by_row` row numbers even if it has a mapping.
        """
        watched = observer and observer._handle.address
        options = _structs.UpdateOptions(method_number(method), watched, bool(by_row))
        self._store(c.table_update, ids, new_rows, options)

    def upsert(self, keys: Any, values: Any, method: str = "minmax") -> None:
        """As `update`, but keys that it lacks take its lowest free rows.

        With too few it raises `OutOfMemoryError` and changes nothing.
        """
        self._store(c.table_upsert, keys, values, _structs.UpdateOptions(method_number(method)))

    def erase(self, keys: Any, *, missing_ok: bool = False) -> int:
        """Removes keys, all or none, and frees their rows. It returns how many it removed.

        A key that it lacks is an error, unless `missing_ok` is set.
        """
        named, erased = read_keys(keys, "keys", CPU), c_int64()
        options = _structs.EraseOptions(bool(missing_ok), pointer(erased))
        c.table_erase(self._handle, named.view(), options, current_stream(named.device))
        return erased.value

    def lookup(
        self,
        indices: Any,
        offsets: Any = None,
        weights: Any = None,
        pooling: str = "sum",
        out: Any = None,
        *,
        padding_id: int | None = None,
        dtype: Any = None,
    ) -> Any:
        """As a `Lookup` of this table alone."""
        key = (pooling, padding_id)
        if (prepared := self._lookups.get(key)) is None:
            prepared = self._lookups.setdefault(key, Lookup([self], pooling, padding_id))
        return prepared(indices, offsets, weights, out, dtype=dtype)

    def check(self) -> Faults:
        """As `Lookup.check`, for the calls of `lookup`."""
        counts, failures = [], []
        for prepared in list(self._lookups.values()):
            try:
                counts.append(prepared.check())
            except IndexError as failure:
                failures.append(failure)
        if failures:
            raise failures[0]
        return sum_faults(counts)


def _unpickle(
    rows: Any,
    format: str,
    dim: int,
    device: str | None,
    name: str,
    family: str,
    *mapping: Any,
    hot_bytes: int | None = None,
) -> Table:
    wanted = IdMap(*mapping) if mapping else None
    if isinstance(rows, int):
        return Table.empty(rows, dim, format, "meta", name=name)._given(wanted)
    table = Table.from_packed(rows, format, dim, device, name=name, hot_bytes=hot_bytes)
    return Table(table._given(wanted)._handle, Family[family])


def prepacked(source: _structs.PrepackSource, data: Borrowed, placing: Placing) -> Table:
    if data.device.is_cuda and placing.device not in (data.device, META):
        options = placing.options
        beside = Placing(format_name(options.format), None, data.device, "", None)
        beside.options.name = options.name
        table = beside.table(data.family, c.table_prepack, source)
        return placing.table(data.family, c.table_to, table._handle)
    return placing.table(data.family, c.table_prepack, source)
