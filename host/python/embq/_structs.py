"""The C API's structs. A test holds their sizes and offsets to the headers."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
    sizeof,
)
from typing import Any, ClassVar


def _each(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(Structure):
    """One that begins with its size. Arguments fill the fields after that."""

    _fields_: ClassVar[Any] = (("struct_size", c_size_t),)

    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__(sizeof(self), *values, **named)


class Device(Structure):
    _fields_ = (("kind", c_int), ("index", c_int32))


class View(Structure):
    _fields_ = (
        ("data", c_void_p),
        *_each(c_int64, "rows columns row_stride_bytes"),
        ("dtype", c_int),
        ("device", Device),
    )


class Region(Structure):
    _fields_ = _each(c_int64, "first_row rows first_column columns")


class FormatTraits(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("family", c_int),
        ("bits", c_int32),
        *_each(c_int, "stored_dtype scale_dtype"),
        ("layouts", c_uint32),
        *_each(c_bool, "has_methods uses_ranges splits_by_column takes_observer"),
    )


class QuantizeOptions(Sized):
    _fields_ = (
        *_each(c_int, "format method"),
        ("name", c_char_p),
        ("first_row", c_int64),
        ("observer", c_void_p),
    )


class TableOptions(Sized):
    _fields_ = (
        *_each(c_int, "format method"),
        ("device", Device),
        ("name", c_char_p),
        ("first_row", c_int64),
        ("memory", c_void_p),
        ("memory_bytes", c_size_t),
        ("home", Device),
        ("observer", c_void_p),
        *_each(c_int64, "capacity hot_bytes"),
    )


class PrepackSource(Sized):
    _fields_ = (("layout", c_int), ("dim", c_int64), *_each(View, "data scale zero_point"))


class TableInfo(Sized):
    _fields_ = (
        ("name", c_char_p),
        *_each(c_int64, "rows dim row_bytes bytes memory_bytes"),
        *_each(Device, "device home"),
        *_each(c_int, "format kind"),
        *_each(c_bool, "has_values is_mapped"),
        ("shard_count", c_int64),
        ("base", c_void_p),
        ("region", Region),
        ("memory", c_void_p),
        ("mapping", c_int),
    )


class HotInfo(Sized):
    _fields_ = (
        ("has_hot_bytes", c_bool),
        *_each(c_int64, "slots host_bytes hot_rows hits misses fills"),
    )


class TraceOptions(Sized):
    _fields_ = (
        *_each(c_int64, "rows dim"),
        ("format", c_int),
        *_each(c_int64, "hot_bytes refresh_ids"),
    )


class TraceResult(Sized):
    _fields_ = (("slots", c_int64), *_each(c_double, "hit_rate fixed_hit_rate fill_rate"))


class Mapping(Sized):
    _fields_ = (
        *_each(c_int, "kind unknown"),
        ("unknown_row", c_int64),
        *_each(View, "keys rows"),
        ("capacity", c_int64),
        ("memory", c_void_p),
        ("memory_bytes", c_size_t),
    )


class MappingInfo(Sized):
    _fields_ = (
        *_each(c_int, "kind unknown"),
        *_each(c_int64, "unknown_row count capacity memory_bytes"),
        ("has_entries", c_bool),
    )


class Shard(Structure):
    _fields_ = (("table", c_void_p), *_each(c_int64, "first_row first_column"))


class NamedTable(Structure):
    _fields_ = (("name", c_char_p), ("table", c_void_p))


class Feature(Sized):
    _fields_ = (
        ("table", c_void_p),
        ("pooling", c_int),
        ("has_padding_id", c_bool),
        ("padding_id", c_int64),
        ("ids_per_bag", c_double),
        *_each(c_int64, "id_capacity batch"),
    )


class LookupOptions(Sized):
    _fields_ = (("flags", c_uint64), *_each(c_void_p, "communicator plan"), ("batch", c_int64))


class Batch(Sized):
    _fields_ = (
        *_each(View, "indices offsets weights output"),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        *_each(View, "batch_sizes inverse_indices first_bags"),
        ("bag_form", c_int),
    )


class Faults(Sized):
    _fields_ = _each(
        c_int64,
        "bad_ids bad_bags feature sample id dropped_bags wire_overflows unknown_keys kept_rows",
    )


class OptimizerOptions(Sized):
    _fields_ = (
        ("kind", c_int),
        *_each(c_float, "learning_rate eps"),
        ("gradient_wire", c_int),
        *_each(c_uint64, "seed flags"),
        *_each(c_int64, "batch id_capacity"),
        *_each(POINTER(c_int64), "batches id_capacities remainder_rows"),
    )


class OptimizerInfo(Sized):
    _fields_ = (
        ("kind", c_int),
        *_each(c_float, "learning_rate eps"),
        *_each(c_int64, "steps state_bytes buffer_bytes"),
    )


class TrainedInfo(Sized):
    _fields_ = (("seed", c_uint64), ("remainder_rows", c_int64))


class TrainedRows(Sized):
    _fields_ = (*_each(c_int64, "first_row first_column"), *_each(View, "values sums remainder"))


class RandomOptions(Sized):
    _fields_ = (("seed", c_uint64), *_each(c_float, "low high"))


_OPTIMIZERS = (("optimizers", POINTER(c_void_p)), ("optimizer_count", c_int64))


class SaveOptions(Sized):
    _fields_ = (
        ("flags", c_uint64),
        *_each(c_void_p, "sharding plan communicator progress"),
        *_OPTIMIZERS,
        ("version", c_void_p),
    )


class LoadOptions(Sized):
    _fields_ = (
        ("device", Device),
        ("flags", c_uint64),
        ("fill", c_int),
        *_each(c_void_p, "region sharding plan"),
        ("rank", c_int32),
        ("hot_bytes", c_int64),
        *_OPTIMIZERS,
    )


class FollowOptions(Sized):
    _fields_ = (
        ("load", POINTER(LoadOptions)),
        *_each(c_void_p, "model communicator names"),
        ("name_count", c_int64),
        *_each(c_void_p, "context pause resume"),
    )


class PlanOptions(Sized):
    _fields_ = (
        ("ranks", c_int32),
        ("wire", c_int),
        *_each(c_int64, "batch memory_bytes"),
        ("rank_memory_bytes", POINTER(c_int64)),
        ("flags", c_uint64),
        ("device_kind", c_int),
        ("host_memory_bytes", c_int64),
        *_each(c_int32, "group_ranks gpus_per_host"),
    )


class CommunicatorOptions(Sized):
    _fields_ = (("timeout_ms", c_int64), ("flags", c_uint64))


class CommunicatorInfo(Sized):
    _fields_ = (
        *_each(c_int32, "rank ranks"),
        ("device", Device),
        ("timeout_ms", c_int64),
        ("is_broken", c_bool),
    )


class NcclId(Structure):
    _fields_ = (("bytes", c_char * 128),)


class Message(Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t), ("peer", c_int32), ("is_send", c_bool))


START = CFUNCTYPE(c_void_p, c_size_t, c_size_t, c_int64, c_size_t)
POLL = CFUNCTYPE(c_void_p, py_object, POINTER(c_bool))
ABORT = CFUNCTYPE(c_bool, c_void_p)


class Transport(Sized):
    _fields_ = (
        ("context", c_void_p),
        *_each(c_int32, "rank ranks"),
        ("device", Device),
        ("start", START),
        ("poll", POLL),
        ("abort", ABORT),
        ("free", c_void_p),
    )


class InteractionOptions(Sized):
    _fields_ = (("device", Device), ("dtype", c_int))


class InteractionBatch(Sized):
    _fields_ = (
        *_each(View, "dense pooled output"),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
    )


class ObserverSettings(Sized):
    _fields_ = (
        *_each(c_int, "format scheme"),
        ("averaging", c_float),
        *_each(c_bool, "is_frozen is_off"),
    )


class ObserverInfo(Sized):
    _fields_ = (("first_row", c_int64), ("ranges", View))


class FakeBatch(Sized):
    _fields_ = _each(View, "ids values output mask rows")


class UpdateOptions(Sized):
    _fields_ = (("method", c_int), ("observer", c_void_p), ("by_row", c_bool))


class EraseOptions(Sized):
    _fields_ = (("missing_ok", c_bool), ("erased", POINTER(c_int64)))


class FloatShard(Sized):
    _fields_ = (*_each(c_int64, "rows dim first_row first_column"), ("values", View))


class Sharding(Sized):
    _fields_ = (("kind", c_int), ("count", c_int64), ("devices", c_void_p))


class ResizeOptions(Sized):
    _fields_ = (("flags", c_uint64), ("fill", c_int), ("truncate", c_bool), ("progress", c_void_p))


class CheckpointEntry(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("aliases", POINTER(c_char_p)),
        *_each(c_int64, "alias_count rows dim row_bytes shard_count"),
        ("format", c_int),
        *_each(c_bool, "is_meta has_observer"),
        ("observer_format", c_int),
        *_each(c_int64, "key_count key_capacity"),
        *_each(c_int, "mapping unknown"),
        *_each(c_int64, "unknown_row remainder_rows"),
        ("has_optimizer", c_bool),
    )


ADVANCE = CFUNCTYPE(c_bool, c_void_p, c_char_p, c_int64, c_int64)
NOTE = CFUNCTYPE(None, c_void_p, c_char_p)
ON_TABLE = CFUNCTYPE(None, c_void_p, POINTER(CheckpointEntry), c_char_p)
READ = CFUNCTYPE(c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p)


class Progress(Sized):
    _fields_ = (("context", c_void_p), ("advance", ADVANCE), ("note", NOTE))


SHOULD_STOP = CFUNCTYPE(c_bool, c_void_p)
NOTE_WAIT = CFUNCTYPE(None, py_object, c_char_p)


class Watcher(Sized):
    _fields_ = (
        ("context", py_object),
        ("should_stop", SHOULD_STOP),
        ("note_wait", NOTE_WAIT),
        ("interval_ms", c_int64),
    )


class VerifyOptions(Sized):
    _fields_ = (*_each(c_void_p, "progress context"), ("on_table", ON_TABLE))


class SourceTensor(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("aliases", POINTER(c_char_p)),
        ("alias_count", c_int64),
        ("dtype", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int64),
        *_each(c_bool, "is_meta is_quantized"),
        ("format", c_int),
    )


class SourceEntry(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("aliases", POINTER(c_char_p)),
        *_each(c_int64, "alias_count rank rows columns"),
        *_each(c_bool, "has_floats has_mapping"),
    )


class SourceReader(Sized):
    _fields_ = (
        ("context", c_void_p),
        ("origin", c_char_p),
        ("read", READ),
        ("warnings", POINTER(c_char_p)),
        ("warning_count", c_int64),
    )


class TableRule(Structure):
    _fields_ = _each(c_char_p, "pattern format")


class MappingRule(Structure):
    _fields_ = (*_each(c_char_p, "pattern tensor"), ("kind", c_int))


_FORMAT_CHOICE = (
    ("formats", POINTER(c_int)),
    ("format_count", c_int64),
    ("counts_gpu_bytes", c_bool),
)


class ConvertOptions(Sized):
    _fields_ = (
        *_each(c_int, "format method"),
        ("tables", POINTER(TableRule)),
        ("table_count", c_int64),
        ("meta_patterns", POINTER(c_char_p)),
        *_each(c_int64, "meta_count budget_bytes"),
        ("device", Device),
        ("flags", c_uint64),
        ("progress", c_void_p),
        ("mappings", POINTER(MappingRule)),
        ("mapping_count", c_int64),
        ("mapping", c_int),
        ("drops_mappings", c_bool),
        ("unknown", c_int),
        ("unknown_row", c_int64),
        *_FORMAT_CHOICE,
    )


class Score(Sized):
    _fields_ = (
        *_each(c_int, "format method"),
        ("bytes", c_int64),
        ("refusal", c_char_p),
        *_each(c_double, "mean_error worst_error"),
        ("worst_row", c_int64),
        ("cosine", c_double),
        *_each(c_bool, "is_larger_than_fp16 loses_values"),
    )


class TableReport(Sized):
    _fields_ = (
        ("name", c_char_p),
        *_each(c_int64, "rows dim sampled_rows checked_rows"),
        ("scores", POINTER(POINTER(Score))),
        ("score_count", c_int64),
    )


class EvaluateOptions(Sized):
    _fields_ = (
        ("patterns", POINTER(c_char_p)),
        *_each(c_int64, "pattern_count sample_rows"),
        ("has_seed", c_bool),
        ("seed", c_uint64),
        ("progress", c_void_p),
        *_FORMAT_CHOICE,
    )


ON_REPORT = CFUNCTYPE(c_bool, c_void_p, POINTER(TableReport))
