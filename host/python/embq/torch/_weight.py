"""A quantized table as a module's weight."""

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import embq
from embq._borrowing import Family, torch_device
from embq._devices import CPU, DeviceLike, layout_id
from embq._formats import format_name, format_number
from embq._library import choice
from embq._live import mapping as mappings
from embq._live.mapping import KINDS, IdMap
from embq._lookup import POOLINGS
from embq._result import numpy_over
from embq._table import share_of_table
from embq.torch import _ops, _write_back
from embq.torch._keys import state as key_state
from embq.torch._keys.memory import allocate, has_values, measured
from embq.torch._ops import tables as _tables
from embq.torch._tensor_like import DecodedRows, TensorLike, is_jit_tracing

# What modules have worked out from their tables. Any change to a table or its module empties it.
derived: "weakref.WeakKeyDictionary[nn.Module, Any]" = weakref.WeakKeyDictionary()


def probe(
    convert: Callable[[Tensor], Tensor], device: torch.device, dtype: torch.dtype
) -> tuple[torch.device, torch.dtype]:
    """What the function that Module.to and its like apply would make of a float weight."""
    result = convert(torch.empty(1, dtype=dtype, device=device))
    if not result.dtype.is_floating_point:
        raise embq.DtypeError(f"a lookup's output cannot be {result.dtype}")
    return result.device, result.dtype


def check_bags(
    input: Tensor, offsets: Tensor | None, weights: Tensor | None, has_last_offset: bool, mode: str
) -> tuple[Tensor, Tensor | None, Tensor | None, bool]:
    """nn.EmbeddingBag's arguments, with a nested input taken apart."""
    if weights is not None and mode != "sum":
        raise NotImplementedError(f"per_sample_weights need mode 'sum', not {mode!r}")
    if weights is not None and not is_jit_tracing() and weights.shape != input.shape:
        raise ValueError(
            f"per_sample_weights has shape {list(weights.shape)}, but input {list(input.shape)}"
        )
    if input.dim() == 2:
        if offsets is not None:
            raise ValueError("a 2-D input has a bag in each row, so offsets must be None")
        if input.is_nested:
            flat = None if weights is None else weights.values()
            return input.values(), input.offsets(), flat, True  # type: ignore[attr-defined]
    elif input.dim() != 1:
        raise ValueError(f"input has shape {list(input.shape)}, and must be 1-D or 2-D")
    elif offsets is None or offsets.dim() != 1:
        raise ValueError("a 1-D input needs 1-D offsets")
    return input, offsets, weights, has_last_offset


def map_nested(rows_of: Callable[[Tensor], Tensor], ids: Any) -> Tensor:
    """The rows of nested ids, nested in the same way."""
    if ids.layout != torch.jagged:
        parts = ids.unbind()
        rows = rows_of(torch.cat([one.reshape(-1) for one in parts]))
        pieces = zip(rows.split([one.numel() for one in parts]), parts, strict=True)
        return torch.nested.as_nested_tensor([own.unflatten(0, one.shape) for own, one in pieces])
    rows = rows_of(ids.values())
    return torch.nested.nested_tensor_from_jagged(
        rows, ids.offsets(), ids.lengths(), ids._ragged_idx
    )


class QuantizedWeight(TensorLike):
    """A table in its device's own layout, which modules may share.

    `dtype` is that of a lookup's output, and follows `.half()`, `.double()`, `.type()` and so on.
    A new one is zeros. Its memory is no buffer, which DistributedDataParallel would broadcast.

    It stands in for a float weight: torch's functions, operators and indexing read its decoded
    values, and a write is quantized into it. Those go by row, even if it has a mapping.
    The attributes named `mapping_*` only stand for those keys of its state.
    """

    _outline: IdMap | None = None  # on meta it may have its entries too
    # torch.distributed.checkpoint wants an attribute for each key of the state.
    mapping_rules = mapping_keys = mapping_rows = None

    def __init__(
        self,
        rows: int,
        dim: int,
        format: str = "int8",
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        *,
        _memory: Tensor | None = None,
        _mapping: IdMap | None = None,
    ) -> None:
        super().__init__()
        self.dtype = dtype or torch.get_default_dtype()
        if _memory is None:
            self._fill_with_zeros(rows, dim, format, device, _mapping)
        else:
            self._adopt(_memory, rows, dim, format, _mapping)

    @classmethod
    def from_float(
        cls,
        weight: Tensor,
        format: str = "int8",
        method: str = "minmax",
        *,
        device: DeviceLike | None = None,
        name: str = "",
        observer: embq.Observer | None = None,
    ) -> "QuantizedWeight":
        """Quantizes a float matrix. `name` is what errors call it."""
        if not isinstance(weight, Tensor):
            raise embq.DtypeError(f"weight is a {type(weight).__name__}, and must be a tensor")
        if weight.dim() != 2:
            raise embq.ArgumentError(f"weight has shape {list(weight.shape)}, and must be 2-D")
        weight = weight.as_subclass(Tensor) if isinstance(weight, DecodedRows) else weight
        rows, dim = weight.shape
        memory = allocate(rows, dim, format, weight.device if device is None else device)
        if weight.is_meta and not memory.is_meta:
            raise embq.ArgumentError(f"weight is on meta, and has no values for {memory.device}")
        embq.quantize(weight, format, method, name=name, memory=memory, observer=observer)
        return cls(rows, dim, format, dtype=weight.dtype, _memory=memory)

    @classmethod
    def from_table(
        cls, table: embq.Table, device: DeviceLike | None = None, dtype: torch.dtype | None = None
    ) -> "QuantizedWeight":
        """Copies a table and its mapping, by default on its own device."""
        has_entries = mappings.describe(table._handle).has_entries
        mapping = (mappings.read_from if has_entries else mappings.outline_of)(table._handle)
        return cls._of_rows(table, mapping, device, dtype)

    @classmethod
    def _of_rows(
        cls,
        table: embq.Table,
        mapping: IdMap | None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        capacity: int | None = None,
        hot_bytes: int | None = None,
    ) -> "QuantizedWeight":
        """A copy of a table's rows, with `mapping` in place of any that it has.

        On a GPU it has hot rows if the table does. `mapping` is then the table's, if that has one.
        """
        shape = (table.rows if capacity is None else capacity, table.dim, table.format)
        mapping = measured(mapping, shape[0])
        place = torch.empty(0, device=device or table.device or "cpu").device
        hot_bytes = hot_bytes or (table._hot_bytes if place.type == "cuda" else None)
        memory = allocate(*shape, place, mapping, hot_bytes)
        made = cls(*shape, dtype=dtype, _memory=memory, _mapping=mapping)
        if not made._hot_bytes:
            table.to(memory.device, memory=memory, capacity=capacity)
            return made
        rows = table if shape[0] == table.rows else table.to("cpu", capacity=capacity)
        (made.table() if table.mapping else made._by_row()).copy_from(rows)
        return made

    def _moved(self, device: DeviceLike, hot_bytes: int | None) -> "QuantizedWeight":
        return self._of_rows(
            self._by_row(), self._read_mapping(), device, self.dtype, None, hot_bytes
        )

    @property
    def _hot_bytes(self) -> int | None:
        return self._by_row()._hot_bytes if self._layout & _tables.HOT_ROWS else None

    @classmethod
    def _over_mapped(cls, table: embq.Table) -> "QuantizedWeight":
        """It keeps the table, and so its pages, alive."""
        size = embq.Table.memory_size(*table.shape, table.format, "cpu")
        with torch.inference_mode(False):
            memory = torch.from_numpy(numpy_over(table, table._info().memory, (size,), "uint8"))
        _tables.forget(memory.data_ptr())
        return cls(*table.shape, table.format, _memory=memory)

    def _adopt(
        self, memory: Tensor, rows: int, dim: int, format: str, mapping: IdMap | None
    ) -> None:
        self.memory = memory
        # What torch._dynamo.mark_static_address sets. A CUDA graph would otherwise copy the table.
        vars(memory)["_dynamo_static_input_type"] = "unguarded"
        _tables.watch(memory)
        self.rows, self._columns = int(rows), int(dim)
        self._format_number = format_number(format)
        self.format = format_name(self._format_number)
        self._layout = layout_id(torch_device(memory, "the table"))
        self._layout += _tables.HOT_ROWS * _tables.holds_hot_rows(memory)
        self._layout += _tables.LAYOUTS * KINDS.index(mapping.kind if mapping else None)
        if mapping and memory.is_meta and has_values(mapping):  # checked, and in a table's order
            holder = embq.Table.empty(rows, dim, format, "meta")._given(mapping)
            mapping = mappings.read_from(holder._handle)
        if mapping or self._outline:
            self._outline = mapping.outline() if mapping and not memory.is_meta else mapping

    def _fill_with_zeros(
        self, rows: int, dim: int, format: str, device: DeviceLike | None, mapping: IdMap | None
    ) -> None:
        mapping = measured(mapping, rows)
        memory = allocate(rows, dim, format, device, mapping)
        if not memory.is_meta:
            # Zero bytes are rows of zeros in every layout. Creating a table sets up the rest.
            memory[: embq.Table.memory_size(rows, dim, format, memory.device)].zero_()
            embq.Table.empty(rows, dim, format, memory=memory)
        self._adopt(memory, rows, dim, format, mapping)

    @property
    def mapping(self) -> str | None:
        """As `Table.mapping`. Its `table()` has the keys, and can change them."""
        return self._outline.kind if self._outline else None

    def _read_mapping(self) -> IdMap | None:
        if self.is_meta or not self._outline:
            return self._outline
        return mappings.read_from(self.table()._handle)

    def _has_room_for(self, mapping: IdMap | None) -> bool:
        own = self._outline
        if not own or not mapping:
            return not own and not mapping
        return own.kind == mapping.kind and mapping.memory_bytes <= own.memory_bytes

    def _give_mapping(self, mapping: IdMap | None) -> None:
        """In place if it can be, so that captured graphs keep their addresses."""
        mapping = measured(mapping, self.rows)
        if self.is_meta:
            self._fill_with_zeros(self.rows, self.dim, self.format, "meta", mapping)
        elif mapping and not has_values(mapping):
            raise embq.ArgumentError("the mapping is on meta, which holds no values")
        elif not self._has_room_for(mapping):
            self.take(self._of_rows(self._by_row(), mapping))
        elif mapping:
            mappings.give(self.table()._handle, mapping)

    def _mapping_state(self) -> dict[str, Tensor]:
        mapping = self._read_mapping()
        return key_state.to_state(mapping, self._write_back_mapping) if mapping else {}

    def _write_back_mapping(self, state: dict[str, Tensor]) -> None:
        self._give_mapping(key_state.from_state(state))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Its holder loads the mapping, with the rows."""
        own = {prefix + name for name in key_state.NAMES}
        others = {key: one for key, one in state_dict.items() if key not in own}
        super()._load_from_state_dict(others, prefix, *rest)

    @property
    def shape(self) -> torch.Size:
        return torch.Size((self.rows, self._columns))

    @property
    def device(self) -> torch.device:
        return self.memory.device

    @property
    def is_meta(self) -> bool:
        return self.memory.is_meta

    def table(self) -> embq.Table:
        """The same memory as an embq table, until the module is moved or resized."""
        return self._table_in(self._layout)

    def _by_row(self) -> embq.Table:
        """Its rows with no mapping. If it has one, changes to this do not wait for lookups."""
        return self._table_in(self._layout % _tables.LAYOUTS)

    def _table_in(self, layout: int) -> embq.Table:
        if self.is_meta:
            return embq.Table.empty(self.rows, self.dim, self.format, "meta")
        _write_back.apply_changes()
        shared = _tables.table_over(self.memory, layout, self._format_number, *self.shape)
        return embq.Table(share_of_table(shared._handle.address, self.memory), Family.TORCH)

    def packed(self) -> Tensor:
        """A copy of its portable rows on the CPU, or on meta if it is."""
        shape = (self.rows, embq.row_bytes(self.format, self.dim))
        rows = torch.empty(shape, dtype=torch.uint8, device="meta" if self.is_meta else "cpu")
        return rows if self.is_meta else self.table().packed(rows)

    def state(self) -> Tensor:
        """Its portable rows as a state_dict has them: writing to those changes the table."""
        with torch.inference_mode(False):
            if self.is_meta or not self.rows:
                return self.packed()
            if self.device.type == "cuda":
                return _write_back.hand_out({"rows": self.packed()}, self._write_back)["rows"]
            # Through numpy it gets a storage without the slack, as safetensors requires.
            return torch.from_numpy(self._portable_rows(self.memory).numpy())

    def _portable_rows(self, host_memory: Tensor) -> Tensor:
        width = embq.row_bytes(self.format, self.dim)
        return host_memory[: self.rows * width].view(self.rows, width)

    def _write_back(self, state: dict[str, Tensor]) -> None:
        if not self.is_meta:
            self._by_row().copy_from(embq.Table.from_packed(state["rows"], self.format, self.dim))

    def size(self, dim: int | None = None) -> Any:
        """As Tensor.size."""
        return self.shape if dim is None else self.shape[dim]

    def dequantize(self) -> Tensor:
        """Its decoded values, in float32 on its device."""
        values = torch.empty(self.shape, dtype=torch.float32, device=self.device)
        return values if self.is_meta else self.table().dequantize(values)

    def feature(self, pooling: str, padding_id: int | None = None) -> list[int]:
        """Its layout, format, shape, pooling and padding, as embq's operators take them."""
        how = POOLINGS[pooling] if pooling in POOLINGS else choice(pooling, POOLINGS, "mode")
        padding = (0, 0) if padding_id is None else (1, padding_id)
        return [self._layout, self._format_number, self.rows, self._columns, how, *padding]

    def _feature_by_row(self, pooling: str, padding_id: int | None = None) -> list[int]:
        return [self._layout % _tables.LAYOUTS, *self.feature(pooling, padding_id)[1:]]

    def _decode(self, ids: Tensor) -> Tensor:
        return self._look_up(ids, self._feature_by_row("none"), False)

    def _look_up(self, ids: Tensor, feature: list[int], tolerates: bool) -> Tensor:
        if ids.is_nested:
            return map_nested(lambda flat: self._look_up(flat, feature, tolerates), ids)
        return _ops.embedding(self.memory, feature, self.dtype, tolerates, ids)

    def _pool(self, batch: Sequence[Any], mode: str, padding_idx: int | None) -> Tensor:
        return self._look_up_bags(batch, mode, self._feature_by_row(mode, padding_idx), False)

    def _look_up_bags(
        self, batch: Sequence[Any], mode: str, feature: list[int], tolerates: bool
    ) -> Tensor:
        input, offsets, weights, has_last_offset = batch
        checked = check_bags(input, offsets, weights, has_last_offset, mode)
        return _ops.bag(self.memory, feature, self.dtype, tolerates, checked)

    def _update(self, ids: Tensor, rows: Tensor) -> None:
        self.table().update(ids, rows, by_row=True)

    def _in_place_of(self, values: Tensor) -> "QuantizedWeight":
        """Floats that are to replace its rows, in its format and with its mapping."""
        new = self.from_float(values, self.format)
        if self.mapping and new.rows != self.rows:
            raise embq.ArgumentError(
                f"a weight with a mapping has {self.rows} rows, and cannot be given {new.rows}"
            )
        new._give_mapping(self._read_mapping())
        return new

    def _copy_or_take(self, new: "QuantizedWeight") -> None:
        hot_bytes = None if new.is_meta else self._hot_bytes
        fits = (new.shape, new.format) == (self.shape, self.format)
        stays = hot_bytes or new.device == self.device
        if fits and stays and not self.is_meta and self._has_room_for(new._outline):
            self.table().copy_from(new.table())  # captured graphs keep their addresses
        else:
            self.take(new._moved(self.device, hot_bytes) if hot_bytes else new)

    def __setattr__(self, name: str, value: Any) -> None:
        derived.clear()
        if name != "data":
            super().__setattr__(name, value)
            return
        new = value if isinstance(value, QuantizedWeight) else self._in_place_of(value)
        self._copy_or_take(new)
        self.dtype = new.dtype

    def extra_repr(self) -> str:
        return f"{self.rows}, {self.dim}, format={self.format!r}" + (
            f", mapping={self.mapping!r}" if self.mapping else ""
        )

    def take(self, other: "QuantizedWeight") -> None:
        """Takes over another's memory, shape, format and mapping."""
        self._adopt(other.memory, other.rows, other.dim, other.format, other._outline)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantizedWeight":
        device, dtype = probe(fn, self.device, self.dtype)
        if self.is_meta or device.type == "meta":
            self._fill_with_zeros(self.rows, self.dim, self.format, device, self._outline)
        elif device != self.device:
            self.take(QuantizedWeight.from_table(self.table(), device))
        elif self.memory.is_cpu and fn(torch.empty(1, device="cpu")).is_shared():
            # A copy, since sharing in place would move it under those who have borrowed it.
            memory = self.memory if self.memory.is_shared() else self.memory.clone().share_memory_()
            self._adopt(memory, self.rows, self.dim, self.format, self._outline)
        self.dtype = dtype
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "QuantizedWeight":
        """It stays on the device, which pickling's state would leave."""
        _write_back.apply_changes()
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        _tables.watch(twin.memory)
        if self._hot_bytes:  # that memory does not hold the table
            twin.take(self._moved(self.device, self._hot_bytes))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """A GPU's layout is private, so the CPU's is pickled, which begins with portable rows."""
        state = dict(super().__getstate__())  # type: ignore[no-untyped-call]
        if not self.is_meta and not (self.device.type == "cpu" and self.memory.is_shared()):
            # A copy, since multiprocessing's pickler moves the memory that it is given.
            state["memory"] = self.from_table(self._by_row(), "cpu").memory
        if state.pop("_outline", None):
            state["mapping"] = tuple(self._read_mapping() or ())
        if self._hot_bytes:
            state["hot_bytes"] = self._hot_bytes
        state["dim"] = state.pop("_columns")
        # torch.load's map_location moves `home`, and with it the table.
        return state | {"home": torch.empty(0, device=self.device)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        home, state["_columns"] = state.pop("home"), state.pop("dim")
        mapping = IdMap(*state.pop("mapping")) if "mapping" in state else None
        hot_bytes = state.pop("hot_bytes", None)
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        memory, shape = self.memory, (self.rows, self.dim, self.format)
        if memory.is_meta or home.is_meta:
            self._fill_with_zeros(*shape, "meta", mapping)
        elif (
            home.is_cpu and memory.is_shared() and self._layout % _tables.LAYOUTS == layout_id(CPU)
        ):
            self._adopt(memory, *shape, mapping)
        elif hot_bytes and home.device.type == "cuda":
            rows = embq.Table.from_packed(self._portable_rows(memory).cpu(), self.format, self.dim)
            self.take(self._of_rows(rows, mapping, home.device, hot_bytes=hot_bytes))
        else:
            mapping = measured(mapping, self.rows)
            fresh = allocate(*shape, home.device, mapping)
            embq.Table.from_packed(self._portable_rows(memory), self.format, self.dim, memory=fresh)
            self._adopt(fresh, *shape, mapping)
