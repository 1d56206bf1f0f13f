"""A quantized weight in a state_dict.

It is `packed_weight`, the portable rows, and `packed_format`, zeros of the shape
[the format's number + 1, dim]. A loader that writes in place checks only shapes.
`weight` is left to TorchRec's rows, which have the same shape and another order of bytes.
Any mapping follows, as `weight.mapping_rules` and so on.
"""

import warnings
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import embq
from embq._formats import format_name, format_number
from embq.torch import _foreign
from embq.torch._keys import state as key_state
from embq.torch._keys.memory import allocate
from embq.torch._weight import QuantizedWeight

ROWS, FORMAT = "packed_weight", "packed_format"
_PYTORCH, _PYTORCH_DTYPE = "_packed_params._packed_weight", "_packed_params.dtype"
_KEYS = (
    *(ROWS, FORMAT, _PYTORCH, _PYTORCH_DTYPE, "weight", "weight_qscale", "weight_qbias"),
    *(f"weight.{name}" for name in key_state.NAMES),
)


class _Leave(NamedTuple):
    resize: bool = False
    grow: bool = False
    truncate: bool = False


_NO_LEAVE = _Leave()
_leave: ContextVar[_Leave] = ContextVar("leave", default=_NO_LEAVE)


def load_state_dict(
    model: nn.Module,
    state: Mapping[str, Any],
    strict: bool = True,
    assign: bool = False,
    *,
    resize: bool = False,
    grow: bool = False,
    truncate: bool = False,
) -> Any:
    """`model.load_state_dict`, for tables that differ from the saved ones.

    With `resize`, a module takes the saved rows, dim and format. With `grow` it may have more
    rows, which become zeros, and with `truncate` fewer.
    """
    if resize and (grow or truncate):
        raise embq.ArgumentError("resize does not go with grow or truncate")
    token = _leave.set(_Leave(resize, grow, truncate))
    try:
        return model.load_state_dict(state, strict, assign)
    finally:
        _leave.reset(token)


@dataclass
class _Load:
    """What one load_state_dict call has done to a weight that several modules may share."""

    errors: list[str]  # the call's own list, which tells it from other calls
    given_by: str | None = None
    missing: list[str] = field(default_factory=list)


_saves: "weakref.WeakKeyDictionary[QuantizedWeight, tuple[str, weakref.ref[Tensor]]]"
_saves = weakref.WeakKeyDictionary()
_loads: "weakref.WeakKeyDictionary[QuantizedWeight, _Load]" = weakref.WeakKeyDictionary()


def current_leave() -> _Leave:
    return _leave.get()


def read_format(tensor: Any) -> tuple[str, int]:
    if not isinstance(tensor, Tensor) or tensor.dim() != 2:
        raise embq.ArgumentError(f"{FORMAT} must be a matrix, whose shape gives the format and dim")
    return format_name(tensor.shape[0] - 1), tensor.shape[1]


def from_own(rows: Tensor, format: str, dim: int, device: Any = None) -> QuantizedWeight:
    if rows.dim() != 2:
        raise embq.ArgumentError(f"{ROWS} has shape {list(rows.shape)}, and must be 2-D")
    memory = allocate(len(rows), dim, format, device or rows.device)
    embq.Table.from_packed(rows, format, dim, memory=memory)
    return QuantizedWeight(len(rows), dim, format, _memory=memory)


def _read(found: Mapping[str, Any], weight: QuantizedWeight, assigns: bool) -> QuantizedWeight:
    """The saved table, on the device that it is to have."""
    device = None if weight.is_meta and assigns else "cpu" if weight._hot_bytes else weight.device
    for key, value in found.items():
        if key != _PYTORCH_DTYPE and not isinstance(value, Tensor):
            raise embq.DtypeError(f"{key} is a {type(value).__name__}, not a tensor")
    if ROWS in found:
        return from_own(found[ROWS], *read_format(found.get(FORMAT)), device)
    if _PYTORCH in found or found["weight"].is_quantized:
        return _foreign.from_pytorch(found.get(_PYTORCH, found.get("weight")), device)
    if found["weight"].dtype != torch.uint8:
        raise embq.DtypeError(
            f"the state has a {found['weight'].dtype} weight, but the module is {weight.format}; "
            "load it before quantizing"
        )
    return _foreign.from_torchrec(found, weight.format, weight.dim, device)


def _fit(saved: QuantizedWeight, weight: QuantizedWeight, leave: _Leave) -> QuantizedWeight:
    if leave.resize or (saved.shape, saved.format) == (weight.shape, weight.format):
        return saved
    only_rows_differ = (saved.dim, saved.format) == (weight.dim, weight.format)
    way = "grow" if weight.rows > saved.rows else "truncate"
    if not only_rows_differ or not getattr(leave, way):
        raise embq.ArgumentError(
            f"the state has {saved.format} {list(saved.shape)}, but the module is {weight.format} "
            f"{list(weight.shape)}; embq.torch.load_state_dict takes resize=True"
            + (f" or {way}=True" if only_rows_differ else "")
        )
    kept = saved.packed()[: weight.rows]
    rows = torch.cat([kept, kept.new_zeros(weight.rows - len(kept), kept.shape[1])])
    return from_own(rows, weight.format, weight.dim, saved.device)


class WeightHolder(nn.Module):
    """A module whose `weight` is saved and loaded under its own name."""

    weight: QuantizedWeight
    _may_resize = True
    _has_managed_keys = False  # TorchRec's module then has them in its own state

    # torch.distributed.checkpoint wants an attribute for each key of the state.
    def packed_weight(self) -> Tensor:
        """The portable rows, as they appear in a state_dict."""
        return self.weight.state()

    def packed_format(self) -> Tensor:
        """Zeros whose shape tells a state_dict the format and the dim."""
        shape = (format_number(self.weight.format) + 1, self.weight.dim)
        return torch.zeros(
            shape, dtype=torch.uint8, device="meta" if self.weight.is_meta else "cpu"
        )

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # A shared weight goes under its first name alone, since safetensors refuses shared tensors.
        key, earlier = _saves.get(self.weight, ("", None))
        if earlier and key in destination and destination[key] is earlier():
            return
        rows = destination[prefix + ROWS] = self.packed_weight()
        destination[prefix + FORMAT] = self.packed_format()
        for name, tensor in (
            {} if self._has_managed_keys else self.weight._mapping_state()
        ).items():
            destination[f"{prefix}weight.{name}"] = tensor
        _saves[self.weight] = (prefix + ROWS, weakref.ref(rows))

    def _load_weight(self, found: Mapping[str, Any], assigns: bool, given_by: str | None) -> None:
        weight = self.weight
        leave = _leave.get() if self._may_resize else _NO_LEAVE
        mapping = key_state.from_state(found, "weight.")
        if weight.mapping and not mapping:
            if not self._has_managed_keys:
                raise embq.ArgumentError(
                    f"the module maps ids by {weight.mapping}, but the state has no mapping"
                )
            mapping = weight._read_mapping()
        read = _read(found, weight, assigns)
        saved = _fit(read, weight, leave)
        if mapping and not mapping.has_entries and saved.rows != read.rows:
            raise embq.ArgumentError("its ids are taken modulo its rows, so those cannot change")
        saved._give_mapping(mapping)
        is_alike = (saved.shape, saved.format) == (weight.shape, weight.format)
        if given_by is not None:
            if not is_alike or not (saved.is_meta or torch.equal(saved.packed(), weight.packed())):
                raise embq.RowError(f"it is tied to '{given_by}', which has other values")
        elif (is_alike or weight._hot_bytes) and not weight.is_meta:
            weight._copy_or_take(saved)
        else:
            if saved.is_meta and not all(getattr(one, "is_meta", True) for one in found.values()):
                warnings.warn(
                    "a table on meta takes no values; load with assign=True", stacklevel=2
                )
            weight.take(saved)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, [], error_msgs
        )
        found = {key: state_dict[prefix + key] for key in _KEYS if prefix + key in state_dict}
        if strict:
            others = {*self._parameters, *self._buffers, *self._modules} - {
                "weight"
            }  # a subclass's
            names = [key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)]
            unexpected_keys.extend(
                prefix + name
                for name in names
                if name not in _KEYS and name.split(".")[0] not in others
            )
        load = _loads.get(self.weight)
        if load is None or load.errors is not error_msgs:
            load = _loads[self.weight] = _Load(error_msgs)
        if not found.keys() & {ROWS, _PYTORCH, "weight"}:
            if load.given_by is None:
                load.missing += [prefix + ROWS, prefix + FORMAT]
                missing_keys += load.missing[-2:]
            return
        missing_keys[:] = [key for key in missing_keys if key not in load.missing]
        assigns = local_metadata.get("assign_to_params_buffers", False)
        try:
            self._load_weight(found, assigns, load.given_by)
        except (embq.ArgumentError, embq.RowError) as error:
            error_msgs.append(f"table '{prefix}weight': {error}")
        load.given_by = load.given_by or prefix + "weight"
