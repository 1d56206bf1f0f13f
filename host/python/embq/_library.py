"""Loading libembq, and calling it. ctypes releases the GIL for every call."""

import ctypes
import operator
import os
from collections.abc import Callable, Mapping
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from functools import partial
from pathlib import Path
from typing import Any, SupportsIndex

from embq import _errors as errors
from embq import _interrupts
from embq import _structs as s

_STATUS = object()  # stands for a result that is an embq_status
COMMAND_WORDING, PYTHON_WORDING = 1, 2
_OUT = POINTER(c_void_p)
_VIEW = POINTER(s.View)
_TABLE_OPTIONS = POINTER(s.TableOptions)
_LOAD_OPTIONS = POINTER(s.LoadOptions)
_RANK_OPTIONS = POINTER(s.CommunicatorOptions)

# Each function's result, and then its arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "version": (c_char_p,),
    "set_watcher": (_STATUS, POINTER(s.Watcher)),
    "set_wording": (_STATUS, c_int),
    "format_parse": (_STATUS, c_char_p, POINTER(c_int)),
    "format_name": (c_char_p, c_int),
    "format_get_traits": (_STATUS, c_int, POINTER(s.FormatTraits)),
    "row_bytes": (c_int64, c_int, c_int64),
    "device_parse": (_STATUS, c_char_p, POINTER(s.Device)),
    "cuda_device_count": (_STATUS, POINTER(c_int32)),
    "set_num_threads": (_STATUS, c_int32),
    "get_num_threads": (c_int32,),
    "memory_alloc": (_STATUS, _OUT, s.Device, c_size_t),
    "memory_free": (None, c_void_p, s.Device),
    "stream_wait": (_STATUS, c_void_p, s.Device),
    "event_record": (_STATUS, _OUT, s.Device, c_void_p),
    "event_query": (_STATUS, c_void_p, s.Device, POINTER(c_bool)),
    "event_follow": (_STATUS, c_void_p, s.Device, c_void_p),
    "event_free": (None, c_void_p, s.Device),
    "copy": (_STATUS, _VIEW, _VIEW, c_void_p),
    "quantize": (_STATUS, _VIEW, _VIEW, POINTER(s.QuantizeOptions), c_void_p),
    "dequantize": (_STATUS, _VIEW, c_int, _VIEW, c_void_p),
    "table_quantize": (_STATUS, _OUT, _VIEW, _TABLE_OPTIONS, c_void_p),
    "table_prepack": (_STATUS, _OUT, POINTER(s.PrepackSource), _TABLE_OPTIONS, c_void_p),
    "table_create": (_STATUS, _OUT, c_int64, c_int64, _TABLE_OPTIONS, c_void_p),
    "table_to": (_STATUS, _OUT, c_void_p, _TABLE_OPTIONS, c_void_p),
    "table_open": (_STATUS, _OUT, c_int64, c_int64, _TABLE_OPTIONS),
    "table_memory_size": (_STATUS, c_int64, c_int64, _TABLE_OPTIONS, POINTER(c_size_t), c_void_p),
    "table_layout_id": (c_int32, s.Device),
    "table_retain": (c_void_p, c_void_p),
    "table_free": (None, c_void_p),
    "table_get_info": (_STATUS, c_void_p, POINTER(s.TableInfo)),
    "table_copy_from": (_STATUS, c_void_p, c_void_p),
    "table_fill_random": (_STATUS, c_void_p, POINTER(s.RandomOptions)),
    "table_export": (_STATUS, c_void_p, c_int64, c_int, _VIEW, c_void_p),
    "table_dequantize": (_STATUS, c_void_p, c_int64, _VIEW, c_void_p),
    "table_join": (_STATUS, _OUT, POINTER(s.Shard), c_int64, c_char_p),
    "table_get_shard": (_STATUS, c_void_p, c_int64, POINTER(s.Shard)),
    "table_update": (_STATUS, c_void_p, _VIEW, _VIEW, POINTER(s.UpdateOptions), c_void_p),
    "table_upsert": (_STATUS, c_void_p, _VIEW, _VIEW, POINTER(s.UpdateOptions), c_void_p),
    "table_erase": (_STATUS, c_void_p, _VIEW, POINTER(s.EraseOptions), c_void_p),
    "table_set_mapping": (_STATUS, c_void_p, POINTER(s.Mapping), c_void_p),
    "table_open_mapping": (_STATUS, c_void_p, c_int, c_void_p, c_size_t),
    "table_get_mapping": (_STATUS, c_void_p, POINTER(s.MappingInfo)),
    "table_export_mapping": (_STATUS, c_void_p, _VIEW, _VIEW, POINTER(c_int64)),
    "table_find_rows": (_STATUS, c_void_p, _VIEW, _VIEW, c_void_p),
    "table_get_hot_info": (_STATUS, c_void_p, POINTER(s.HotInfo)),
    "table_refresh": (_STATUS, c_void_p),
    "table_set_hot": (_STATUS, c_void_p, _VIEW),
    "table_export_hot": (_STATUS, c_void_p, _VIEW, POINTER(c_int64)),
    "divide_hot_bytes": (_STATUS, c_int64, POINTER(c_int64), c_int64, POINTER(c_int64)),
    "replay_trace": (_STATUS, _VIEW, POINTER(s.TraceOptions), POINTER(s.TraceResult)),
    "mapping_memory_size": (_STATUS, c_int, c_int64, POINTER(c_size_t)),
    "table_quantize_shards_together": (
        _STATUS,
        _OUT,
        POINTER(s.FloatShard),
        c_int64,
        c_void_p,
        _TABLE_OPTIONS,
        c_void_p,
    ),
    "table_load": (_STATUS, _OUT, c_void_p, c_char_p, _LOAD_OPTIONS),
    "observer_create": (_STATUS, _OUT, c_int64, c_int64, s.Device, POINTER(s.ObserverSettings)),
    "observer_free": (None, c_void_p),
    "observer_get_info": (_STATUS, c_void_p, POINTER(s.ObserverInfo)),
    "observer_get_settings": (_STATUS, c_void_p, POINTER(s.ObserverSettings)),
    "observer_set_settings": (_STATUS, c_void_p, POINTER(s.ObserverSettings)),
    "observer_resize": (_STATUS, c_void_p, c_int64),
    "observer_load": (_STATUS, c_void_p, c_void_p, c_char_p, _LOAD_OPTIONS),
    "observe": (_STATUS, c_void_p, _VIEW, _VIEW, c_void_p),
    "fake_quantize": (_STATUS, c_void_p, POINTER(s.FakeBatch), c_void_p),
    "fake_quantize_backward": (_STATUS, _VIEW, _VIEW, _VIEW, c_void_p),
    "model_set_observer": (_STATUS, c_void_p, c_char_p, c_void_p),
    "lookup_create": (_STATUS, _OUT, POINTER(s.Feature), c_int64, POINTER(s.LookupOptions)),
    "lookup_free": (None, c_void_p),
    "lookup_workspace_size": (_STATUS, c_void_p, c_int64, c_int64, POINTER(c_size_t)),
    "lookup_batch_workspace_size": (_STATUS, c_void_p, POINTER(s.Batch), POINTER(c_size_t)),
    "lookup_run": (_STATUS, c_void_p, c_char_p, c_void_p),
    "lookup_check": (_STATUS, c_void_p, POINTER(s.Faults), c_void_p),
    "optimizer_create": (_STATUS, _OUT, c_void_p, POINTER(s.OptimizerOptions)),
    "optimizer_free": (None, c_void_p),
    "optimizer_step": (_STATUS, c_void_p, POINTER(s.Batch), _VIEW, c_void_p),
    "optimizer_reserve": (_STATUS, c_void_p, POINTER(s.Batch), _VIEW, c_void_p),
    "optimizer_check": (_STATUS, c_void_p, POINTER(s.Faults), c_void_p),
    "optimizer_set_learning_rate": (_STATUS, c_void_p, c_float, c_void_p),
    "optimizer_get_info": (_STATUS, c_void_p, POINTER(s.OptimizerInfo)),
    "optimizer_set_steps": (_STATUS, c_void_p, c_int64),
    "optimizer_get_table": (_STATUS, c_void_p, c_void_p, POINTER(s.TrainedInfo)),
    "optimizer_set_seed": (_STATUS, c_void_p, c_void_p, c_uint64),
    "optimizer_read": (_STATUS, c_void_p, c_void_p, POINTER(s.TrainedRows)),
    "optimizer_write": (_STATUS, c_void_p, c_void_p, POINTER(s.TrainedRows)),
    "optimizer_load": (_STATUS, c_void_p, c_void_p, c_void_p, _LOAD_OPTIONS),
    "model_create": (_STATUS, _OUT, POINTER(s.NamedTable), c_int64),
    "model_free": (None, c_void_p),
    "model_count": (c_int64, c_void_p),
    "model_name": (c_char_p, c_void_p, c_int64),
    "model_table": (c_void_p, c_void_p, c_char_p),
    "model_place": (_STATUS, c_void_p, c_void_p, c_int32, s.Device),
    "model_load": (_STATUS, _OUT, c_void_p, _LOAD_OPTIONS),
    "model_load_into": (_STATUS, c_void_p, c_void_p, _LOAD_OPTIONS),
    "checkpoint_open": (_STATUS, _OUT, c_char_p),
    "checkpoint_free": (None, c_void_p),
    "checkpoint_agree": (_STATUS, c_void_p, c_void_p),
    "checkpoint_save": (_STATUS, c_char_p, c_void_p, POINTER(s.SaveOptions)),
    "checkpoint_count": (c_int64, c_void_p),
    "checkpoint_get_entry": (_STATUS, c_void_p, c_int64, POINTER(s.CheckpointEntry)),
    "checkpoint_reshard": (_STATUS, c_char_p, c_void_p, POINTER(s.SaveOptions)),
    "checkpoint_resize": (_STATUS, c_char_p, c_void_p, c_char_p, c_int64, POINTER(s.ResizeOptions)),
    "follower_create": (_STATUS, _OUT, c_char_p, POINTER(s.FollowOptions)),
    "follower_free": (None, c_void_p),
    "follower_model": (c_void_p, c_void_p),
    "follower_version": (c_int64, c_void_p),
    "follower_advance": (_STATUS, c_void_p, POINTER(c_bool)),
    "verify": (_STATUS, c_char_p, POINTER(s.VerifyOptions)),
    "source_open_or_identify": (_STATUS, _OUT, c_char_p, POINTER(c_char_p)),
    "source_expect_shape": (_STATUS, c_void_p, c_char_p, c_int64, c_int64),
    "source_expect_ranks": (_STATUS, c_void_p, c_int32),
    "source_create": (_STATUS, _OUT, POINTER(s.SourceTensor), c_int64, POINTER(s.SourceReader)),
    "source_count": (c_int64, c_void_p),
    "source_get_entry": (_STATUS, c_void_p, c_int64, POINTER(s.SourceEntry)),
    "source_read": (_STATUS, c_void_p, c_int64, c_int64, _VIEW),
    "source_free": (None, c_void_p),
    "size_parse": (_STATUS, c_char_p, POINTER(c_int64)),
    "convert": (_STATUS, c_char_p, c_void_p, POINTER(s.ConvertOptions)),
    "evaluate": (_STATUS, c_void_p, s.ON_REPORT, c_void_p, POINTER(s.EvaluateOptions)),
    "plan_from_json": (_STATUS, _OUT, c_char_p, POINTER(s.PlanOptions)),
    "plan_to_json": (_STATUS, c_void_p, _OUT),
    "plan_get_hot_bytes": (_STATUS, c_void_p, c_int64, c_int64, POINTER(c_int64)),
    "plan_free": (None, c_void_p),
    "nccl_make_id": (_STATUS, POINTER(s.NcclId)),
    "communicator_create_nccl": (
        *(_STATUS, _OUT, POINTER(s.NcclId)),
        *(c_int32, c_int32, s.Device, _RANK_OPTIONS),
    ),
    "communicator_create_launched": (_STATUS, _OUT, c_char_p, _RANK_OPTIONS),
    "communicator_create_threads": (_STATUS, _OUT, c_int32, _RANK_OPTIONS),
    "communicator_create": (_STATUS, _OUT, POINTER(s.Transport), _RANK_OPTIONS),
    "communicator_free": (None, c_void_p),
    "communicator_abort": (None, c_void_p),
    "communicator_get_info": (_STATUS, c_void_p, POINTER(s.CommunicatorInfo)),
    "communicator_wait": (_STATUS, c_void_p, c_void_p),
    "communicator_broadcast": (_STATUS, c_void_p, c_void_p, c_size_t),
    "communicator_gather": (_STATUS, c_void_p, c_void_p, c_size_t, c_void_p),
    "interaction_create": (_STATUS, _OUT, c_int64, c_int64, POINTER(s.InteractionOptions)),
    "interaction_free": (None, c_void_p),
    "interaction_workspace_size": (_STATUS, c_void_p, c_int64, POINTER(c_size_t)),
    "interaction_run": (_STATUS, c_void_p, POINTER(s.InteractionBatch), c_void_p),
}

ERRORS = (
    errors.ArgumentError,
    errors.RowError,
    errors.BatchError,
    errors.OutOfMemoryError,
    errors.DeviceError,
    errors.StorageError,
    errors.FileError,
    errors.PeerError,
    errors.CancelledError,
)


def library_path() -> Path:
    named = os.environ.get("EMBQ_LIBRARY")
    return Path(named).absolute() if named else Path(__file__).parent / "lib" / "libembq.so"


def _raise_if_failed(status: int, function: object, arguments: object) -> None:
    _interrupts.raise_kept(status != 0)
    if status:
        kind = ERRORS[status - 1] if status <= len(ERRORS) else errors.Error
        raise kind(c.last_error().decode(errors="replace"))


class _Functions:
    """The functions of SIGNATURES. Those that give a status raise it."""

    def __init__(self) -> None:
        try:
            library = ctypes.CDLL(os.fspath(library_path()))
            functions = {name: library[f"embq_{name}"] for name in SIGNATURES}
        except (OSError, AttributeError) as error:
            raise ImportError(
                f"cannot load embq's library: {error}; install the package with pip, "
                "or set EMBQ_LIBRARY to a libembq.so of this version or later"
            ) from None
        for name, (result, *arguments) in SIGNATURES.items():
            function = functions[name]
            function.argtypes = arguments
            function.restype = c_int if result is _STATUS else result
            if result is _STATUS:
                function.errcheck = _raise_if_failed  # type: ignore[assignment]
            setattr(self, name, function)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(name)


c = _Functions()
c.set_wording(PYTHON_WORDING)
_interrupts.install(c.set_watcher)


class Handle:
    """Owns something that the library made, and keeps alive whatever that borrows."""

    _release: Callable[[], object] = tuple
    # Built-in functions alone: in Python code, a Ctrl-C would be lost and might skip the freeing.
    __del__ = property(operator.attrgetter("_release"))

    def __init__(
        self, address: int | None, free: Callable[..., None], *borrowed: object, on: object = None
    ) -> None:
        self._as_parameter_, self._borrowed = c_void_p(address), borrowed
        self._release = partial(free, self._as_parameter_, *([] if on is None else [on]))

    def made_by(self, create: Callable[..., None], *arguments: object) -> "Handle":
        """Takes what a function gives through its first argument.

        The library writes straight into this, so that no KeyboardInterrupt can come in between.
        """
        create(self._as_parameter_, *arguments)
        return self

    @property
    def address(self) -> int | None:
        return self._as_parameter_.value

    def __reduce__(self) -> str:
        raise TypeError("this embq object cannot be pickled or copied")


def owning(free: Callable[..., None], *borrowed: object, on: object = None) -> Handle:
    """An empty handle, for `made_by`. `on` is the device, if `free` takes one."""
    return Handle(None, free, *borrowed, on=on)


def whole(value: SupportsIndex, what: str, bits: int = 64) -> int:
    """Checks an integer that ctypes would cut short in silence."""
    if not hasattr(value, "__index__"):
        raise errors.DtypeError(f"{what} is {value!r}, and must be an integer")
    number = operator.index(value)
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise errors.ArgumentError(f"{what} is {number}, which does not fit {bits} bits")
    return number


def seed_of(value: SupportsIndex) -> int:
    if not 0 <= (seed := whole(value, "seed", 65)) < 2**64:
        raise errors.ArgumentError(f"seed is {seed}, outside 0 to 2**64 - 1")
    return seed


def c_text(text: str | os.PathLike[str], what: str) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise errors.ArgumentError(f"{what} holds a NUL character")
    return encoded


def byte_count(size: int | str | None, what: str) -> int:
    """Of a number, or of a text such as "2GB". None gives 0."""
    if isinstance(size, str):
        parsed = c_int64()
        c.size_parse(c_text(size, what), parsed)
        return parsed.value
    if size is not None and whole(size, what) < 1:
        raise errors.ArgumentError(f"{what} is {size} bytes")
    return operator.index(size or 0)


def choice(name: str, numbers: Mapping[str, int], what: str) -> int:
    if not isinstance(name, str) or name.lower() not in numbers:
        raise errors.ArgumentError(f"{what} cannot be {name!r}; choose from {' '.join(numbers)}")
    return numbers[name.lower()]
