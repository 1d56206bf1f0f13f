"""Hot rows: what a table says of them, and how many a trace of ids needs."""

from collections.abc import Sequence
from ctypes import c_int64
from typing import Any, NamedTuple

import numpy as np

from embq import _structs
from embq._borrowing import INDEXES, borrow
from embq._devices import CPU
from embq._formats import format_number
from embq._library import Handle, byte_count, c, whole
from embq._lookup.batches import read_indexes


class HotRows(NamedTuple):
    """A table's hot rows, as of its latest refresh. With no `slots`, it lies whole on its GPU."""

    slots: int = 0
    host_bytes: int = 0
    hot_rows: int = 0
    hits: int = 0
    misses: int = 0
    fills: int = 0

    @property
    def hit_rate(self) -> float:
        """Of all its ids so far, or NaN if it has counted none."""
        return self.hits / (self.hits + self.misses) if self.hits + self.misses else float("nan")


class TraceResult(NamedTuple):
    """The rates are of a trace's second half. The fixed rows are its most used ones."""

    slots: int
    hit_rate: float
    fixed_hit_rate: float
    fill_rate: float


def describe(table: Handle) -> HotRows | None:
    info = _structs.HotInfo()
    c.table_get_hot_info(table, info)
    return (
        HotRows(*(getattr(info, name) for name in HotRows._fields)) if info.has_hot_bytes else None
    )


def _row_list(rows: Any) -> Any:
    """As int64 on the CPU. The caller keeps it alive."""
    host = rows.cpu() if hasattr(rows, "cpu") else rows
    given = read_indexes(host, "rows", 1, CPU)
    return (
        given if given.dtype == "int64" else borrow(np.asarray(host, np.int64), "rows", INDEXES, 1)
    )


def set_rows(table: Handle, rows: Any) -> None:
    listed = _row_list(rows)
    c.table_set_hot(table, listed.view())


def rows_of(table: Handle) -> Any:
    rows, count = np.empty((describe(table) or HotRows()).slots, np.int64), c_int64()
    c.table_export_hot(table, borrow(rows, "rows", INDEXES, 1).view(), count)
    return rows[: count.value]


def divide(hot_bytes: int | str, sizes: Sequence[int]) -> list[int]:
    shares = (c_int64 * len(sizes))(*sizes)
    c.divide_hot_bytes(byte_count(hot_bytes, "hot_bytes"), shares, len(sizes), shares)
    return list(shares)


def replay_trace(
    rows: Any,
    shape: tuple[int, int],
    format: str,
    hot_bytes: int | str,
    *,
    refresh_ids: int | None = None,
) -> TraceResult:
    """The hit rate that a table of that shape would have on these row numbers. It needs no GPU.

    It refreshes after every `refresh_ids` of them, and by default 64 times in all.
    """
    options = _structs.TraceOptions(
        *(whole(size, "a size") for size in shape),
        format_number(format),
        byte_count(hot_bytes, "hot_bytes"),
        whole(refresh_ids or 0, "refresh_ids"),
    )
    listed, result = _row_list(rows), _structs.TraceResult()
    c.replay_trace(listed.view(), options, result)
    return TraceResult(*(getattr(result, name) for name in TraceResult._fields))
