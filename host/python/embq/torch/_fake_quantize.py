"""The fake quantizer as a module, and its state."""

import contextlib
import warnings
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

import embq
from embq._devices import DeviceLike
from embq._formats import format_name, format_number
from embq._observer import SCHEMES
from embq.torch import _write_back
from embq.torch._tensor_like import eager
from embq.torch._weight import probe

_OWN_KEYS = ("format", "scheme", "averaging")
_SWITCHES = ("observer_enabled", "fake_quant_enabled")
_ENDS = ("min_val", "max_val")
_PYTORCH = "activation_post_process."
_PYTORCH_KEYS = ("scale", "zero_point", "eps", _PYTORCH + "eps")
_TOPS = {name: 2**of.bits - 1 for name, of in embq.formats().items() if of.family == "affine"}


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, source: Tensor, result: list[Tensor], mask: Tensor | None) -> Tensor:
        context.save_for_backward(mask)
        return result[0].to(source.dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (mask,) = context.saved_tensors
        if mask is None:
            return gradient, None, None
        if gradient.dtype == torch.float64:
            return gradient.where(mask.bool(), 0), None, None
        return embq.fake_quantize_backward(gradient, mask), None, None


def straight_through(source: Tensor, result: Tensor, mask: Tensor | None = None) -> Tensor:
    """Gives `result`, and passes the gradient to `source` where `mask`, if any, is not 0."""
    return _StraightThrough.apply(source, [result], mask)  # type: ignore[no-any-return, no-untyped-call]


class FakeQuantize(nn.Module):
    """Observes a matrix's rows while training, and gives them quantized and decoded.

    Its ranges are no buffers, which DistributedDataParallel would broadcast at every step.
    """

    def __init__(
        self,
        format: str = "int8",
        rows: int = 0,
        *,
        scheme: str = "current",
        averaging: float = 0.01,
        device: DeviceLike | None = None,
    ) -> None:
        super().__init__()
        place = torch.empty(0, device=device).device
        self._observer = embq.Observer(rows, format, place, scheme=scheme, averaging=averaging)
        self.origin = 0  # a checksum of the ranges that it last loaded

    @property
    def observer(self) -> embq.Observer:
        _write_back.apply_changes()
        return self._observer

    @property
    def device(self) -> torch.device:
        return torch.device(self._observer.device)

    @property
    def format(self) -> str:
        return self._observer.format

    @property
    def scheme(self) -> str:
        return str(self.observer.scheme)

    @property
    def averaging(self) -> float:
        return float(self.observer.averaging)

    @property
    def observer_enabled(self) -> bool:
        return not self.observer.is_frozen

    @property
    def fake_quant_enabled(self) -> bool:
        return not self.observer.is_off

    def enable_observer(self, enabled: bool = True) -> None:
        """Lets training steps move the ranges."""
        self.observer.is_frozen = not enabled

    def disable_observer(self) -> None:
        """Freezes the ranges."""
        self.enable_observer(False)

    def enable_fake_quant(self, enabled: bool = True) -> None:
        """Makes the forward pass use quantized values."""
        self.observer.is_off = not enabled

    def disable_fake_quant(self) -> None:
        """Passes values and gradients through unchanged."""
        self.enable_fake_quant(False)

    def ranges(self) -> Tensor:
        """A copy of each row's least and greatest, on the CPU, or on meta if it is."""
        if self.device.type == "meta":
            return torch.empty(self.observer.rows, 2, dtype=torch.float32, device="meta")
        return torch.from_numpy(self.observer.ranges())

    @property
    def min_val(self) -> Tensor:
        return self.ranges()[:, 0]

    @property
    def max_val(self) -> Tensor:
        return self.ranges()[:, 1]

    def extra_repr(self) -> str:
        return f"{self.format!r}, rows={self.observer.rows}, scheme={self.scheme!r}"

    @eager
    def forward(self, values: Tensor, ids: Tensor | None = None) -> Tensor:
        """`ids` says which rows of the table these are. Without ids, it grows to have them all."""
        observer = self.observer
        if ids is None and values.dim() == 2 and len(values) > observer.rows:
            observer.resize(len(values))
        if self.training:
            observer.observe(values, ids=ids)
        if observer.is_off:
            return values
        faked = observer.fake_quantize(values, ids=ids)
        return straight_through(values, faked.output, faked.mask)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "FakeQuantize":
        device, _ = probe(fn, self.device, torch.float32)
        if device != self.device:
            self._observer = self.observer.to(device)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """torch.load's map_location moves `home`, and with it the observer."""
        state = dict(super().__getstate__())  # type: ignore[no-untyped-call]
        on_host = self.observer.to("meta" if self.device.type == "meta" else "cpu")
        return state | {"_observer": on_host, "home": torch.empty(0, device=self.device)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        home = state.pop("home")
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if self.device.type != "meta":
            self._observer = self._observer.to(home.device)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        with torch.inference_mode(False), torch.device("cpu"):
            ends = [one.contiguous().clone() for one in self.ranges().unbind(1)]
            state = {
                "format": torch.tensor(format_number(self.format)),
                "scheme": torch.tensor(SCHEMES[self.scheme]),
                "averaging": torch.tensor(self.averaging, dtype=torch.float32),
                **{key: torch.tensor([getattr(self, key)], dtype=torch.uint8) for key in _SWITCHES},
                **dict(zip(_ENDS, ends, strict=True)),
            }
            lent = _write_back.hand_out(state, self._load)
        destination.update({prefix + key: tensor for key, tensor in lent.items()})

    def take(self, observer: embq.Observer) -> None:
        """Takes over an observer of its own format and device."""
        self._observer = observer
        self.origin = 0 if self.device.type == "meta" else zlib.crc32(observer.ranges())

    def _load(self, state: Mapping[str, Tensor], device: torch.device | None = None) -> None:
        """`state` has its own names. That of PyTorch's lacks the format and the scheme."""
        least, greatest = (state[key] for key in _ENDS)
        if least.dim() != 1 or least.shape != greatest.shape:
            raise embq.ArgumentError(
                f"min_val is {list(least.shape)} and max_val {list(greatest.shape)}, but both must "
                "have one value for each row"
            )
        scalars = {key: state[key] for key in (*_OWN_KEYS, *_SWITCHES) if key in state}
        if wrong := [key for key, tensor in scalars.items() if tensor.numel() != 1]:
            raise embq.ArgumentError(f"{wrong[0]} must be one number")
        values = {key: tensor.item() for key, tensor in scalars.items() if not tensor.is_meta}
        if "format" in values and (saved := format_name(int(values["format"]))) != self.format:
            raise embq.ArgumentError(
                f"the state is for {saved}, but the module is for {self.format}"
            )
        old = self._observer
        new = embq.Observer(0, old.format, device or old.device)
        number = int(values.get("scheme", SCHEMES[old.scheme]))
        new.scheme = dict(enumerate(SCHEMES)).get(number, number)
        new.averaging = values.get("averaging", old.averaging)
        new.is_frozen = not values.get("observer_enabled", not old.is_frozen)
        new.is_off = not values.get("fake_quant_enabled", not old.is_off)
        if new.device == "meta":
            new.resize(len(least))
        else:
            new.set_ranges(torch.stack([least, greatest], dim=1).float())
        self.take(new)

    def _warn_of_another_width(self, state: Mapping[str, Tensor]) -> None:
        scale, width = state.get("scale"), state["max_val"] - state["min_val"]
        if scale is None or scale.shape != width.shape or scale.is_meta or not scale.numel():
            return
        top = float((width / scale).median())
        if any(
            abs(top / other - 1) < 0.01 for other in set(_TOPS.values()) - {_TOPS.get(self.format)}
        ):
            warnings.warn(
                f"the state was trained with {round(top) + 1} codes, not those of {self.format}",
                stacklevel=2,
            )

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
        _write_back.apply_changes()
        state = {
            key.removeprefix(prefix): one
            for key, one in state_dict.items()
            if key.startswith(prefix)
        }
        is_pytorchs = any(key.startswith(_PYTORCH) for key in state)
        for end in _ENDS:
            for key in {_PYTORCH + end, _PYTORCH + end + "s"} & state.keys():
                state[end] = state.pop(key)
        wanted = (*_ENDS, *_SWITCHES, *(() if is_pytorchs else _OWN_KEYS))
        known = (*wanted, *(_PYTORCH_KEYS if is_pytorchs else ()))
        unexpected_keys += [prefix + key for key in state if key not in known]
        if absent := [prefix + key for key in wanted if key not in state]:
            missing_keys += absent
            return
        assigns = local_metadata.get("assign_to_params_buffers") and self.device.type == "meta"
        try:
            self._load(state, state["min_val"].device if assigns else None)
            self._warn_of_another_width(state)
        except embq.ArgumentError as error:
            error_msgs.append(f"observer '{prefix.rstrip('.')}': {error}")


# model.apply(torch.ao.quantization.disable_observer) and its like then reach it too.
with contextlib.suppress(ImportError):
    from torch.ao.quantization.fake_quantize import FakeQuantizeBase

    FakeQuantizeBase.register(FakeQuantize)
