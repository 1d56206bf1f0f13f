"""Observers: a range for each row of a table, within which it is quantized."""

from typing import Any, NamedTuple

import numpy as np

from embq import _structs
from embq._arrays import keep_for_gpu, output, read
from embq._borrowing import BYTES, CONVERTED, FLOATS, SINGLES, Borrowed, borrow
from embq._devices import CPU, META, Device, DeviceLike, current_stream, parse_device
from embq._errors import ArgumentError
from embq._formats import format_name, format_number, row_bytes
from embq._library import c, choice, owning, whole
from embq._lookup.batches import read_indexes

SCHEMES = {"current": 0, "moving_average": 1}


class Faked(NamedTuple):
    """The fake-quantized values, a mask with 0 where one was clipped, and their portable rows."""

    output: Any
    mask: Any  # uint8, with 0 where a value was clipped
    rows: Any  # portable


def _setting(name: str, read_as: Any, write_as: Any) -> Any:
    def get(self: "Observer") -> Any:
        return read_as(getattr(self._settings(), name))

    def set(self: "Observer", value: Any) -> None:
        settings = self._settings()
        setattr(settings, name, write_as(value))
        c.observer_set_settings(self._handle, settings)

    return property(get, set)


def _averaging(value: float) -> float:
    if not 0 < np.float32(value) <= 1:
        raise ArgumentError(f"averaging is {value}, and must be above 0 and up to 1")
    return float(value)


class Observer:
    """For `rows` rows of a table from `first_row`. An unobserved row has its own range.

    `scheme` is "current" or "moving_average", whose ends move by `m += averaging * (new - m)`.
    While `is_frozen` it does not observe, and while `is_off` it does not fake-quantize.
    """

    scheme = _setting("scheme", list(SCHEMES).__getitem__, lambda s: choice(s, SCHEMES, "scheme"))
    averaging = _setting("averaging", float, _averaging)
    is_frozen = _setting("is_frozen", bool, bool)
    is_off = _setting("is_off", bool, bool)

    def __init__(
        self,
        rows: int = 0,
        format: str = "int8",
        device: DeviceLike | None = None,
        *,
        scheme: str = "current",
        averaging: float = 0.01,
        first_row: int = 0,
    ) -> None:
        self._device = parse_device(device, CPU)
        settings = _structs.ObserverSettings(
            format_number(format), choice(scheme, SCHEMES, "scheme"), _averaging(averaging)
        )
        place = (whole(first_row, "first_row"), whole(rows, "rows"), self._device.struct)
        self._handle = owning(c.observer_free).made_by(c.observer_create, *place, settings)

    def _settings(self) -> _structs.ObserverSettings:
        settings = _structs.ObserverSettings()
        c.observer_get_settings(self._handle, settings)
        return settings

    def _info(self) -> _structs.ObserverInfo:
        info = _structs.ObserverInfo()
        c.observer_get_info(self._handle, info)
        return info

    @property
    def format(self) -> str:
        return format_name(self._settings().format)

    @property
    def rows(self) -> int:
        return int(self._info().ranges.rows)

    @property
    def first_row(self) -> int:
        return int(self._info().first_row)

    @property
    def device(self) -> str:
        return str(self._device)

    def __repr__(self) -> str:
        return f"embq.Observer({self.rows} rows, {self.format}, {self.scheme}, on {self._device})"

    def resize(self, rows: int) -> None:
        """New rows are unobserved."""
        c.observer_resize(self._handle, whole(rows, "rows"))

    def ranges(self) -> Any:
        """A numpy copy of each row's least and greatest, which are inf and -inf until observed."""
        own = self._info().ranges
        copy = np.empty((own.rows, 2), np.float32)
        c.copy(own, borrow(copy, "", SINGLES, 2).view(), current_stream(self._device))
        return copy

    def set_ranges(self, ranges: Any) -> None:
        """Takes float32 [rows, 2] from any device, and that number of rows."""
        given = read(ranges, "ranges", SINGLES, 2, self._device)
        if given.shape[1] != 2 or (given.device == META and self._device != META):
            raise ArgumentError(f"ranges is {list(given.shape)} on {given.device}, not [rows, 2]")
        self.resize(given.shape[0])
        gpu = self._device if self._device.is_cuda else given.device
        c.copy(given.view(), self._info().ranges, current_stream(gpu))

    def _copy(self, device: Device) -> "Observer":
        copy = Observer(self.rows, self.format, str(device), first_row=self.first_row)
        c.observer_set_settings(copy._handle, self._settings())
        if self._device != META:
            c.copy(self._info().ranges, copy._info().ranges, 0)
        return copy

    def to(self, device: DeviceLike) -> "Observer":
        """A copy on `device`. One from meta is unobserved."""
        return self._copy(parse_device(device))

    def __getstate__(self) -> dict[str, Any]:
        names = ("rows", "format", "device", "scheme", "averaging", "first_row")
        state = {name: getattr(self, name) for name in (*names, "is_frozen", "is_off")}
        return state | {"ranges": None if self._device == META else self.ranges()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_frozen, is_off, ranges = (state.pop(key) for key in ("is_frozen", "is_off", "ranges"))
        Observer.__init__(self, **state)
        self.is_frozen, self.is_off = is_frozen, is_off
        if ranges is not None:
            self.set_ranges(ranges)

    def observe(self, values: Any, *, ids: Any = None) -> None:
        """Moves the ranges of the rows `ids`, which have these values. Without ids, of all rows."""
        given = read(values, "values", (*FLOATS, *CONVERTED), 2, self._device)
        named = None if ids is None else read_indexes(ids, "ids", 1, self._device)
        c.observe(self._handle, named and named.view(), given.view(), current_stream(self._device))

    def _fake(self, values: Any, ids: Any, wants_values: bool) -> Faked:
        given = read(values, "values", (*FLOATS, *CONVERTED), 2, self._device)
        named = None if ids is None else read_indexes(ids, "ids", 1, self._device)
        rows, dim = given.shape

        def new(dtype: str, columns: int) -> tuple[Any, Borrowed]:
            return output(None, (dtype,), None, given.family, (rows, columns), given.device)

        batch = _structs.FakeBatch(named.fields() if named else (), given.fields())
        made = dict.fromkeys(Faked._fields)
        shapes = {"output": (given.dtype, dim), "mask": ("uint8", dim)} if wants_values else {}
        for name, shape in (shapes | {"rows": ("uint8", row_bytes(self.format, dim))}).items():
            if name != "rows" or not self.is_off:
                made[name], borrowed = new(*shape)
                setattr(batch, name, borrowed.view())
        c.fake_quantize(self._handle, batch, current_stream(self._device))
        return Faked(**made)

    def fake_quantize(self, values: Any, *, ids: Any = None) -> Faked:
        """The values quantized and decoded, their mask, and unless it is off their rows."""
        return self._fake(values, ids, wants_values=True)


def fake_quantize_backward(gradient: Any, mask: Any, out: Any = None) -> Any:
    """The gradient, with zeros where the mask is 0."""
    given = read(gradient, "gradient", FLOATS, 2)
    marks = read(mask, "mask", BYTES, 2, given.device)
    rows, dim = given.shape
    out, target = output(out, (given.dtype,), None, given.family, (rows, dim), given.device)
    c.fake_quantize_backward(
        given.view(), marks.view(), target.view(), current_stream(given.device)
    )
    if given.device.is_cuda:
        keep_for_gpu(given.device, out, given, marks, target)
    return out
