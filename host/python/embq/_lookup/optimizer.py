"""Optimizers: training a lookup's tables in place."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from ctypes import c_int64
from numbers import Real
from typing import Any

import numpy as np

from embq import _structs
from embq._arrays import keep_for_gpu, read
from embq._borrowing import BYTES, CONVERTED, SINGLES
from embq._checkpoint import Path, model_of, open_checkpoint, resizing_flags
from embq._communicator import together
from embq._devices import CPU, current_stream, has_chosen_stream, release_finished_arrays
from embq._errors import ArgumentError, DtypeError
from embq._formats import formats
from embq._library import c, choice, owning, seed_of, whole
from embq._lookup import Lookup, for_each, listed_numbers
from embq._lookup.batches import read_indexes, warn_of_unused_ids
from embq._lookup.fast_path import Staged
from embq._lookup.faults import Faults, read_faults
from embq._plan import WIRES
from embq._table import Table

KINDS = {"sgd": 0, "rowwise_adagrad": 1}
_ALL_ROWS = -1
_LEAST_FLOAT = 2.0**-149

Counts = int | Sequence[int | None] | None


def _number(value: Any, what: str) -> float:
    if not isinstance(value, Real) and getattr(value, "shape", None) != ():
        raise DtypeError(f"{what} is a {type(value).__name__}, and must be a number")
    return float(value)


def _positive(given: Counts, features: int, what: str) -> Any:
    """A C array, with 0 for each that is not given."""
    each = for_each(listed_numbers(given), features, what)
    if bad := [one for one in each if one is not None and whole(one, what) < 1]:
        raise ArgumentError(f"{what} is {bad[0]}, and must be at least 1")
    return (c_int64 * features)(*(one or 0 for one in each))


def _remainders(given: Counts, tables: Sequence[Any]) -> Any:
    """One number is meant for the tables that can have a remainder."""
    each = for_each(given := listed_numbers(given), len(tables), "remainder_rows")
    has_codes = [formats()[table.format].uses_ranges for table in tables]
    if not isinstance(given, Sequence) and any(has_codes):
        each = [given if own else None for own in has_codes]
    if bad := [one for one in each if one is not None and whole(one, "remainder_rows") < 0]:
        raise ArgumentError(f"remainder_rows is {bad[0]}")
    return (c_int64 * len(tables))(*(_ALL_ROWS if one is None else one for one in each))


class Optimizer:
    """Trains all the tables of a `Lookup` in place. `kind` is "sgd" or "rowwise_adagrad".

    `batch` is the most bags, and `id_capacity` the most ids, that a feature has in one step. Each
    may be a list with one for each feature. `samples` is the most that inverse indices expand to,
    if that is more. Without both `batch` and `id_capacity`, it makes room as it goes, which waits
    for a GPU now and then. A sharded one instead takes its lookup's; creating it and stepping are
    then collective.

    `remainder_rows` is how many of the first rows of an 8-bit table keep a hidden byte an element,
    which holds what quantizing lost. By default all do. `gradient_wire` is "fp32", "fp16" or
    "bf16", to which gradients are rounded. `seed` is for stochastic rounding.
    """

    def __init__(
        self,
        lookup: Lookup,
        kind: str = "rowwise_adagrad",
        lr: float = 0.01,
        eps: float = 1e-8,
        seed: int = 0,
        batch: Counts = None,
        id_capacity: Counts = None,
        *,
        samples: int | None = None,
        remainder_rows: Counts = None,
        gradient_wire: str = "fp32",
        tolerate_bad_gradients: bool = False,
    ) -> None:
        if not isinstance(lookup, Lookup):
            raise DtypeError(f"an optimizer takes an embq.Lookup, not a {type(lookup).__name__}")
        self._lookup, features = lookup, lookup._features
        with together(lookup._communicator):
            if not _number(eps, "eps") >= _LEAST_FLOAT:
                raise ArgumentError(f"eps is {eps}, and must be above 0 as a float32")
            options = _structs.OptimizerOptions(
                choice(kind, KINDS, "the optimizer"),
                _number(lr, "lr"),
                eps,
                choice(gradient_wire, WIRES, "gradient_wire"),
                seed_of(seed),
                bool(tolerate_bad_gradients),
                batch=_positive(samples, 1, "samples")[0],
                batches=_positive(batch, features, "batch"),
                id_capacities=_positive(id_capacity, features, "id_capacity"),
                remainder_rows=_remainders(remainder_rows, lookup._tables),
            )
        self._handle = owning(c.optimizer_free, lookup._handle)
        self._handle.made_by(c.optimizer_create, lookup._handle, options)
        self._kind, self._lr = kind.lower(), float(lr)
        is_sized = all((*options.batches[:features], *options.id_capacities[:features]))
        self._grows = not is_sized and not lookup._communicator

    def __repr__(self) -> str:
        return f"embq.Optimizer({self._kind}, lr={self._lr:g}, for {self._lookup!r})"

    def _info(self) -> _structs.OptimizerInfo:
        info = _structs.OptimizerInfo()
        c.optimizer_get_info(self._handle, info)
        return info

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def lr(self) -> float:
        """Setting it is queued in the current stream, so a graph's later replays follow it."""
        return self._lr

    @lr.setter
    def lr(self, rate: float) -> None:
        stream = current_stream(self._lookup._device)
        c.optimizer_set_learning_rate(self._handle, _number(rate, "lr"), stream)
        self._lr = float(rate)

    @property
    def eps(self) -> float:
        return float(self._info().eps)

    @property
    def steps(self) -> int:
        """How many it has taken, once those that are queued have ended."""
        return int(self._info().steps)

    @steps.setter
    def steps(self, count: int) -> None:
        c.optimizer_set_steps(self._handle, whole(count, "steps"))

    @property
    def state_bytes(self) -> int:
        """Of the sums of squares and the remainders on this rank's device."""
        return int(self._info().state_bytes)

    @property
    def buffer_bytes(self) -> int:
        """Of its messages and scratch memory there."""
        return int(self._info().buffer_bytes)

    def step(
        self,
        indices: Any,
        offsets: Any,
        gradient: Any,
        weights: Any = None,
        *,
        batch_sizes: Sequence[int] | None = None,
        inverse_indices: Any = None,
        first_bags: Sequence[int] | None = None,
    ) -> None:
        """Updates the batch's rows. `gradient` is that of the lookup's output for the same batch.

        Bad ids add nothing, and raise `BatchError`. A row whose gradient is not finite stays as it
        was, and raises `RowError` unless `tolerate_bad_gradients` is set. The other rows are
        updated all the same. A GPU only queues the step, and raises those in `check` or in a later
        step.
        """
        lookup = self._lookup
        stream = current_stream(lookup._device)
        if lookup._communicator:
            lookup._communicator._lane.clear()
        try:
            refuse_gradient_of(weights)
            placing = (batch_sizes, inverse_indices, first_bags)
            is_even = all(one is None for one in placing)
            usual = self._stage_usual(indices, offsets, weights, gradient) if is_even else None
            used: list[Any] = []
            if usual:
                batch = _structs.Batch.from_buffer_copy(usual[0])
            else:
                batch, _, used = lookup._stage(
                    indices, offsets, weights, gradient, None, *placing, True
                )
        except Exception:
            if lookup._communicator:  # a refused batch still takes the other ranks' step
                with suppress(ArgumentError):
                    c.optimizer_step(self._handle, None, None, stream)
            raise
        if self._grows:
            c.optimizer_reserve(self._handle, batch, batch.output, stream)
        try:
            c.optimizer_step(self._handle, batch, batch.output, stream)
        finally:
            if lookup._is_on_gpu and used:
                keep_for_gpu(lookup._device, None, *used)
        may_leave_ids = usual[2] if usual else used[1] and first_bags is None
        if lookup._warns and may_leave_ids:
            warn_of_unused_ids(
                read_indexes(offsets, "offsets", 1, CPU).fields(), batch.indices.rows
            )

    def _stage_usual(
        self, indices: Any, offsets: Any, weights: Any, gradient: Any
    ) -> Staged | None:
        lookup = self._lookup
        stager = lookup._stagers[type(indices)] if lookup._is_pooled else None
        if (
            not stager
            or gradient is None
            or (lookup._is_on_gpu and has_chosen_stream(lookup._device))
        ):
            return None
        measure = lookup._even_workspace_size if lookup._resolves else None
        return stager.stage(indices, offsets, weights, gradient, None, measure, is_gradient=True)

    def check(self) -> Faults:
        """As `Lookup.check`, for the steps. `kept_rows` counts those left as they were."""
        faults = _structs.Faults()
        try:
            c.optimizer_check(self._handle, faults, current_stream(self._lookup._device))
        finally:
            release_finished_arrays()
        return read_faults(faults)

    def load(
        self,
        path: Path,
        tables: Mapping[str, Table] | None = None,
        *,
        grow: bool = False,
        truncate: bool = False,
    ) -> None:
        """Takes the state, step, eps and seeds that `save` stored with its tables, but no rows.

        `tables` gives their names, unless they have them, as loaded ones do. With `grow` new rows
        start afresh, and with `truncate` the state of others is dropped. It is collective if
        sharded.
        """
        checkpoint = open_checkpoint(path, self._lookup._communicator)
        with together(self._lookup._communicator):
            options = _structs.LoadOptions(flags=resizing_flags(grow, truncate))
            model = None if tables is None else model_of(tables)
            c.optimizer_load(self._handle, checkpoint, model, options)

    def _table_info(self, table: Table) -> _structs.TrainedInfo:
        info = _structs.TrainedInfo()
        c.optimizer_get_table(self._handle, table._handle, info)
        return info

    def _copy_rows(self, call: Any, table: Table, start: tuple[int, int], **arrays: Any) -> None:
        """`arrays` are any of an embq_trained_rows' views."""
        rows, used = _structs.TrainedRows(*(whole(one, "first_row") for one in start)), []
        for name, array in arrays.items():
            if array is not None:
                dtypes = BYTES if name == "remainder" else (*SINGLES, *CONVERTED)
                used.append(read(array, name, dtypes, 1 if name == "sums" else 2))
                setattr(rows, name, used[-1].fields())
        call(self._handle, table._handle, rows)

    def _rows_from(self, table: Table, first_row: int, rows: int | None) -> int:
        count = table.rows - whole(first_row, "first_row") if rows is None else whole(rows, "rows")
        if not 0 <= first_row <= first_row + count <= table.rows:
            raise ArgumentError(f"a table of {table.rows} rows has no {count} from row {first_row}")
        return count

    def values(self, table: Table, first_row: int = 0, rows: int | None = None) -> Any:
        """The rows as it trains them, with their remainders: float32 on the CPU.

        This rank holds all of them.
        """
        values = np.empty((self._rows_from(table, first_row, rows), table.dim), np.float32)
        self._copy_rows(c.optimizer_read, table, (first_row, 0), values=values)
        return table._as_result(values)

    def sums(self, table: Table, first_row: int = 0, rows: int | None = None) -> Any:
        """As `values`, for each row's sum of squares."""
        sums = np.empty(self._rows_from(table, first_row, rows), np.float32)
        self._copy_rows(c.optimizer_read, table, (first_row, 0), sums=sums)
        return table._as_result(sums)

    def set_rows(
        self, table: Table, values: Any = None, sums: Any = None, *, first_row: int = 0
    ) -> None:
        """Quantizes float32 rows from the CPU into the table, and keeps what that loses.

        Either array may be left out. Each rank stores as much as it holds.
        """
        self._copy_rows(c.optimizer_write, table, (first_row, 0), values=values, sums=sums)


def refuse_gradient_of(weights: Any) -> None:
    if getattr(weights, "requires_grad", False):
        raise ArgumentError(
            "the weights require a gradient, which embq's optimizer does not compute; detach them"
        )
