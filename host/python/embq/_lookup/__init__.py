"""Prepared lookups over many tables."""

import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ctypes import addressof, c_int64, c_size_t
from numbers import Real
from typing import Any, Protocol

from embq import _structs
from embq._arrays import Workspaces, keep_for_gpu, output, read
from embq._borrowing import CONVERTED, DTYPE_NUMBERS, FLOATS
from embq._communicator import Communicator, collective, together
from embq._devices import CPU, Device, current_stream, has_chosen_stream, release_finished_arrays
from embq._errors import ArgumentError, DtypeError
from embq._library import Handle, c, choice, owning, whole
from embq._lookup import fast_path
from embq._lookup.batches import read_indexes, read_weights, warn_of_unused_ids
from embq._lookup.faults import Faults, read_faults
from embq._plan import Plan

POOLINGS = {"sum": 0, "mean": 1, "max": 2, "none": 3}
_TOLERATE_BAD_IDS, _WEIGHTED, _PREFETCH_PAGES = 1, 2, 4


class TableLike(Protocol):
    """An `embq.Table`, which itself makes lookups."""

    _handle: Handle

    @property
    def _device(self) -> Device: ...

    @property
    def dim(self) -> int: ...

    @property
    def mapping(self) -> str | None: ...

    @property
    def _hot_bytes(self) -> int | None: ...


def for_each(value: Any, count: int, what: str) -> Sequence[Any]:
    if isinstance(value, str) or not isinstance(value, Sequence):
        return [value] * count
    if len(value) != count:
        raise ArgumentError(f"{what} has {len(value)} entries for {count} features")
    return value


def listed_numbers(value: Any) -> Any:
    """An array as a list, and anything else as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def _read_list(numbers: Any, what: str) -> Any:
    if not isinstance(listed := listed_numbers(numbers), Sequence):
        raise DtypeError(f"{what} is a {type(numbers).__name__}, and must be a list of numbers")
    return (c_int64 * len(listed))(*(whole(one, f"each of {what}") for one in listed))


def _view_of(numbers: Any) -> tuple[Any, ...]:
    return (addressof(numbers), len(numbers), 1, 0, DTYPE_NUMBERS["int64"], CPU)


def _device_of(table: TableLike) -> Device:
    """Row shards on the CPU may have an empty one elsewhere."""
    return table._device if table._device.kind else CPU


def _feature(
    table: TableLike,
    pooling: str,
    padding_id: int | None,
    id_capacity: int | None,
    ids_per_bag: float | None,
    batch: int | None,
) -> _structs.Feature:
    if not hasattr(table, "_handle"):
        raise DtypeError(f"a lookup takes embq tables, not a {type(table).__name__}")
    if not isinstance(ids_per_bag, Real | None):
        raise DtypeError(f"ids_per_bag is a {type(ids_per_bag).__name__}, and must be a number")
    if table.mapping and padding_id is not None and 2**63 <= padding_id < 2**64:
        padding_id = operator.index(padding_id) - 2**64
    return _structs.Feature(
        table._handle.address,
        choice(pooling, POOLINGS, "pooling"),
        padding_id is not None,
        whole(padding_id or 0, "padding_id"),
        ids_per_bag=ids_per_bag or 0,
        id_capacity=whole(id_capacity or 0, "id_capacity"),
        batch=whole(batch or 0, "batch"),
    )


class Lookup:
    """One call for all of a model's features. `tables` has an entry for each, and may repeat.

    `pooling`, `padding_id`, `id_capacity` and `ids_per_bag` are one value, or a list with one for
    each feature. The last is a hint: the mean length of its bags, by which a GPU picks its kernels.
    With a `communicator` and a `plan` it is sharded: creating and calling it are then collective.
    `batch` is then the most bags that a feature has in one call, and may also be a list.
    With `prefetch`, it asks the system for a batch's pages of mapped tables before it reads any.
    """

    @collective
    def __init__(
        self,
        tables: Iterable[TableLike],
        pooling: str | Sequence[str] = "sum",
        padding_id: int | Sequence[int | None] | None = None,
        *,
        tolerate_bad_ids: bool = False,
        communicator: Communicator | None = None,
        plan: Plan | None = None,
        batch: int | Sequence[int | None] | None = None,
        id_capacity: int | Sequence[int | None] | None = None,
        weighted: bool = False,
        ids_per_bag: float | Sequence[float | None] | None = None,
        prefetch: bool = False,
    ) -> None:
        with together(communicator):
            listed = list(tables)
            count = len(listed)
            batch = listed_numbers(batch)
            has_batches = isinstance(batch, Sequence)
            features = (_structs.Feature * count)(
                *map(
                    _feature,
                    listed,
                    for_each(pooling, count, "pooling"),
                    for_each(padding_id, count, "padding_id"),
                    for_each(id_capacity, count, "id_capacity"),
                    for_each(ids_per_bag, count, "ids_per_bag"),
                    for_each(batch if has_batches else None, count, "batch"),
                )
            )
            options = _structs.LookupOptions(
                _TOLERATE_BAD_IDS * bool(tolerate_bad_ids)
                | _WEIGHTED * bool(weighted)
                | _PREFETCH_PAGES * bool(prefetch),
                communicator._handle.address if communicator else None,
                plan._handle.address if plan else None,
                0 if isinstance(batch, Sequence) else whole(batch or 0, "batch"),
            )
        self._handle = owning(c.lookup_free, [table._handle for table in listed], communicator)
        self._handle.made_by(c.lookup_create, features, count, options)
        self._communicator, self._tables = communicator, listed
        self._device = communicator._device if communicator else _device_of(listed[0])
        self._features, self._tolerates = count, bool(tolerate_bad_ids)
        self._warns = self._device == CPU  # of ids in no bag, which a GPU would have to wait to see
        self._is_pooled = features[0].pooling != POOLINGS["none"]
        self._columns = sum(table.dim for table in listed) if self._is_pooled else listed[0].dim
        self._dims = [table.dim for table in listed]
        self._workspaces = Workspaces()
        self._is_on_gpu = self._device.is_cuda
        self._stagers = fast_path.Stagers(count, self._columns, self._device)
        self._has_mapping = any(table.mapping for table in listed)
        self._resolves = self._has_mapping or any(table._hot_bytes for table in listed)

    @property
    def device(self) -> str:
        return str(self._device)

    @property
    def columns(self) -> int:
        """The width of its output."""
        return self._columns

    def __repr__(self) -> str:
        return f"embq.Lookup({self._features} features, {self._columns} columns, on {self._device})"

    def _workspace_size(self, batch: _structs.Batch) -> int:
        size = c_size_t()
        c.lookup_batch_workspace_size(self._handle, batch, size)
        return size.value

    def _even_workspace_size(self, samples: int, ids: int) -> int:
        size = c_size_t()
        with suppress(ArgumentError):  # running the batch says what is wrong with it
            c.lookup_workspace_size(self._handle, samples, ids, size)
        return size.value

    def _stage(
        self,
        indices: Any,
        offsets: Any,
        weights: Any,
        out: Any,
        dtype: Any,
        batch_sizes: Any = None,
        inverse_indices: Any = None,
        first_bags: Any = None,
        is_gradient: bool = False,
    ) -> tuple[_structs.Batch, Any, list[Any]]:
        """With `is_gradient`, `out` is read in place of being written."""
        device = self._device
        ids = read_indexes(indices, "indices", 1, device, self._tolerates, self._has_mapping)
        is_one_bag = offsets is None and self._features == 1 and not self._is_pooled
        if offsets is None and not is_one_bag:
            raise DtypeError("offsets is None, but only one feature with no pooling needs none")
        ends = None if is_one_bag else read_indexes(offsets, "offsets", 1, device)
        factors = None if weights is None else read_weights(weights, device)
        if ids.device != device:
            raise ArgumentError(f"indices is on {ids.device}, but the lookup is on {device}")
        batch = _structs.Batch(
            ids.fields(), ends.fields() if ends else (), factors.fields() if factors else ()
        )
        used = [ids, ends, factors]
        bags = max(ends.shape[0] - 1, 0) if ends else 1
        samples, stray = divmod(bags, self._features)
        shape: tuple[int, ...] = (samples, self._columns)
        if first_bags is not None:  # only the call itself reads these lists
            batch.kept_firsts = _read_list(first_bags, "first_bags")
            batch.first_bags, stray = _view_of(batch.kept_firsts), 0
            if out is None and batch_sizes is None:
                raise ArgumentError("first_bags needs out or batch_sizes, to tell the samples")
            shape = (*getattr(out, "shape", shape)[:1], self._columns)
        if batch_sizes is not None:
            sizes = batch.kept_sizes = _read_list(batch_sizes, "batch_sizes")
            batch.batch_sizes = _view_of(sizes)
            self._workspace_size(batch)  # refuses bad sizes before an output is made from them
            stray = sum(sizes) - bags if first_bags is None else 0
            shape = (0 if stray else sum(map(operator.mul, sizes, self._dims)),)
        if inverse_indices is not None:
            used.append(inverse := read_indexes(inverse_indices, "inverse_indices", 2, device))
            batch.inverse_indices = inverse.fields()
            shape = (inverse.shape[1], self._columns)
        if not self._is_pooled:
            shape = (ids.shape[0], self._columns)
        # The library explains a wrong number of offsets, which `out` would be blamed for here.
        if is_gradient:
            target = read(out, "gradient", (*FLOATS, *CONVERTED), len(shape), device)
        else:
            out, target = output(None if stray else out, FLOATS, dtype, ids.family, shape, device)
        used.append(target)
        batch.output = target.fields()
        may_need_workspace = (
            (device.is_cuda and ends)
            or self._resolves
            or batch.batch_sizes.data
            or batch.first_bags.data
        )
        if may_need_workspace and (size := self._workspace_size(batch)):
            used.append(workspace := self._workspaces.get(size, ids.family, device))
            batch.workspace, batch.workspace_bytes = workspace.data, size
        return batch, out, used

    def __call__(
        self,
        indices: Any,
        offsets: Any,
        weights: Any = None,
        out: Any = None,
        *,
        dtype: Any = None,
        batch_sizes: Sequence[int] | None = None,
        inverse_indices: Any = None,
        first_bags: Sequence[int] | None = None,
    ) -> Any:
        """Gives [samples, sum of dims], or with no pooling [ids, dim], as float32 by default.

        Bag `f * samples + s` is that of feature `f` and sample `s`, and `offsets` has one more
        entry than there are bags. For one feature with no pooling it may be None. A GPU raises a
        bad id in `check`, or in a later call. Ids and offsets may have any integer type, and
        weights any float type, or they may be lists. int32, int64 and float32 are not copied.

        With `batch_sizes`, each feature has its own number of bags, and each bag is pooled once.
        The result is then one vector, with each feature's [bags, dim] in turn. With
        `inverse_indices` of shape [features, samples] as well, it is [samples, sum of dims], and
        sample `s` gets the result of bag `inverse_indices[f][s]` of feature `f`.

        With `first_bags`, the bags of feature `f` start at bag `first_bags[f]`, so the batch may
        have the features in any order. It needs `batch_sizes`, or `out` to tell the samples.
        """
        device, on_gpu = self._device, self._is_on_gpu
        stream = current_stream(device) if on_gpu else 0
        is_even = batch_sizes is None and inverse_indices is None and first_bags is None
        stager = self._stagers[type(indices)] if is_even and self._is_pooled else None
        if stager and not (on_gpu and has_chosen_stream(device)):
            measure = self._even_workspace_size if self._resolves else None
            if staged := stager.stage(indices, offsets, weights, out, dtype, measure):
                c.lookup_run(self._handle, staged[0], stream)
                if staged[2]:
                    ends = read_indexes(offsets, "offsets", 1, device)
                    warn_of_unused_ids(ends.fields(), len(indices))
                return staged[1]
        try:
            batch, out, used = self._stage(
                indices, offsets, weights, out, dtype, batch_sizes, inverse_indices, first_bags
            )
        except Exception:
            if self._communicator:  # a refused batch still serves the other ranks
                with suppress(ArgumentError):
                    c.lookup_run(self._handle, None, stream)
            raise
        try:
            c.lookup_run(self._handle, bytes(batch), stream)
        finally:
            if on_gpu:  # an error may be an earlier batch's, with this one queued
                keep_for_gpu(device, out, *used)
        if self._warns and used[1] and first_bags is None:
            warn_of_unused_ids(used[1].fields(), used[0].shape[0])
        return out

    def check(self) -> Faults:
        """Waits for the current stream, and raises a fault that a GPU met since the last one."""
        if self._communicator:
            self._communicator._lane.clear()
        faults = _structs.Faults()
        try:
            c.lookup_check(self._handle, faults, current_stream(self._device))
        finally:
            release_finished_arrays()
        return read_faults(faults)
