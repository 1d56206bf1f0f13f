"""Making tables from floats, from codes, and over memory that holds one."""

from collections.abc import Sequence
from typing import Any

from embq import _structs
from embq._arrays import is_readable, read, readable
from embq._borrowing import BYTES, SINGLES, Family
from embq._communicator import Communicator, collective
from embq._devices import (
    CPU,
    META,
    DeviceLike,
    current_stream,
    parse_device,
)
from embq._formats import (
    BITSTREAM,
    CODES,
    format_number,
    method_number,
)
from embq._library import c, c_text, owning, whole
from embq._live import mapping as mappings
from embq._live.mapping import Unknown
from embq._observer import Observer
from embq._rows import borrow_weight, pack_borrowed
from embq._table import Placing, Table, prepacked


def quantize(
    weight: Any,
    format: str = "int8",
    method: str = "minmax",
    device: DeviceLike | None = None,
    *,
    name: str = "",
    memory: Any = None,
    observer: Observer | None = None,
    keys: Any = None,
    remap: Any = None,
    mapping: str | None = None,
    unknown: Unknown = None,
    capacity: int | None = None,
    hot_bytes: int | str | None = None,
) -> Table:
    """Quantizes a float matrix into a table, which by default lies where `weight` does.

    `name` is what messages call it. `memory` is for it to live in; see `Table.memory_size`.
    With an `observer`, rows are quantized within its ranges.

    Lookups take row numbers, unless one of three keywords is given. `keys` has each row's 64-bit
    key. `remap` has each id's row, or -1 if it was pruned. `mapping` is "modulo" or "floor_modulo".
    `unknown` is what a lookup does with a key that the table lacks, or a pruned id: "error" (the
    default for keys), "skip" (for pruned ids), or a row to read. `capacity` is the table's rows,
    if it is to have free ones for `Table.upsert`.

    `hot_bytes` is the most of a GPU's memory that it takes, such as 2**30 or "1GiB". If its rows
    need more, they lie in host memory, and `Table.refresh` keeps the most used ones on the GPU.
    """
    wanted = mappings.from_options(keys, remap, mapping, unknown)
    values = borrow_weight(weight, parse_device(device))
    placing = Placing(format, device, values.device, name, memory, hot_bytes)
    total = placing.reserve(wanted, values.shape[0], capacity)
    placing.options.method = method_number(method)
    placing.options.observer = observer and observer._handle.address
    if placing.device == META:
        placing.options.capacity = 0
        return placing.table(values.family, c.table_create, total, values.shape[1])._given(wanted)
    if is_readable(values) and values.device in (CPU, META, placing.device):
        return placing.table(values.family, c.table_quantize, values.view())._given(wanted)
    options = _structs.QuantizeOptions(
        placing.options.format,
        placing.options.method,
        placing.options.name,
        observer=placing.options.observer,
    )
    rows = pack_borrowed(values, format, options, None)
    return Table.from_packed(
        rows,
        format,
        values.shape[1],
        device,
        name=name,
        memory=memory,
        capacity=capacity,
        hot_bytes=hot_bytes,
    )._given(wanted)


def quantize_together(
    values: Any,
    shape: tuple[int, int],
    communicator: Communicator,
    format: str = "int8",
    method: str = "minmax",
    *,
    first_row: int = 0,
    first_column: int = 0,
    name: str = "",
    observer: Observer | None = None,
) -> Table:
    """Collective. Quantizes this rank's shard of a table of `shape`, to the whole table's bytes.

    `values` is None on a rank that has none. The shards of other ranks are on meta.
    """
    own = [] if values is None else [(values, first_row, first_column)]
    return quantize_shards(own, shape, communicator, format, method, name, observer)


@collective
def quantize_shards(
    shards: Sequence[tuple[Any, int, int]],
    shape: tuple[int, int],
    communicator: Communicator,
    format: str,
    method: str,
    name: str,
    observer: Observer | None,
) -> Table:
    """Collective. Each of this rank's shards is its values, its first row and its first column."""
    with communicator.together():
        size = [whole(one, "a size") for one in shape]
        own, listed = [], []
        for values, *start in shards:
            own.append(readable(borrow_weight(values, communicator._device), "values"))
            place = [whole(one, "a size") for one in start]
            listed.append(_structs.FloatShard(*size, *place, own[-1].fields()))
        listed = listed or [_structs.FloatShard(*size)]
        options = _structs.TableOptions(
            format_number(format),
            method_number(method),
            name=c_text(name, "the name"),
            observer=observer and observer._handle.address,
        )
    stream = max((current_stream(one.device) for one in own), default=0)
    array = (_structs.FloatShard * len(listed))(*listed)
    handle = owning(c.table_free).made_by(
        c.table_quantize_shards_together, array, len(listed), communicator._handle, options, stream
    )
    return Table(handle, own[0].family if own else Family.NUMPY)


def prepack(
    codes: Any,
    scale: Any,
    zero_point: Any,
    format: str = "int8",
    device: DeviceLike | None = None,
    *,
    dim: int | None = None,
    name: str = "",
    memory: Any = None,
) -> Table:
    """A table of values (code - zero_point) * scale, with one float32 of those for each row.

    `codes` is uint8 [rows, dim]. With `dim`, it is a vector packed across the whole table, as in
    PyTorch's quint4x2.
    """
    data = read(codes, "codes", BYTES, 2 if dim is None else 1, parse_device(device))
    scales = read(scale, "scale", SINGLES, 1, data.device)
    zeros = read(zero_point, "zero_point", SINGLES, 1, data.device)
    layout, columns = (CODES, data.shape[1]) if dim is None else (BITSTREAM, whole(dim, "dim"))
    source = _structs.PrepackSource(layout, columns, data.fields(), scales.fields(), zeros.fields())
    return prepacked(source, data, Placing(format, device, data.device, name, memory))


def open_table(memory: Any, rows: int, dim: int, format: str) -> Table:
    """A table over memory that holds one already. The caller keeps that alive."""
    options = Placing(format, None, CPU, "", memory).options
    shape = whole(rows, "rows"), whole(dim, "dim")
    return Table(owning(c.table_free).made_by(c.table_open, *shape, options))
