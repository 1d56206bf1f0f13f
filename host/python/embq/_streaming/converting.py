"""Turning a source into a checkpoint."""

from collections.abc import Mapping, Sequence
from ctypes import Array, c_int

from embq import _structs
from embq._checkpoint import DELTA, DISCARD_STORED_ROWS, Path, stored_entries
from embq._devices import CPU, DeviceLike, parse_device
from embq._errors import ArgumentError, DtypeError
from embq._formats import format_name, format_number, method_number
from embq._library import byte_count, c, c_text, choice
from embq._live.mapping import KINDS, MODULOS, Unknown, unknown_numbers
from embq._streaming.sources import Shapes, SourceLike, open_source, texts
from embq._streaming.watching import Progress, Watch

Patterns = str | Sequence[str] | None
Tensors = str | Mapping[str, str] | None


def _listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def table_patterns(tables: Patterns) -> list[str]:
    """An empty list would read as "all tables", which its author is unlikely to have meant."""
    items = _listed(tables)
    if not items and tables is not None:
        raise ArgumentError("tables is empty, so there is nothing to take; None takes them all")
    return items


def format_choice(formats: Patterns, gpu_bytes: bool) -> tuple[Array[c_int], int, bool]:
    """The last fields of the options that convert and evaluate."""
    names = formats.split(",") if isinstance(formats, str) else _listed(formats)
    if not names and formats is not None:
        raise ArgumentError("formats is empty, so there is nothing to choose from")
    return (c_int * len(names))(*map(format_number, names)), len(names), bool(gpu_bytes)


def _rule(pattern: str, format: str | None) -> _structs.TableRule:
    name = None if format is None else format_name(format_number(format)).encode()
    return _structs.TableRule(c_text(pattern, "a table's pattern"), name)


def _rules(tables: Patterns | Mapping[str, str]) -> list[_structs.TableRule]:
    if isinstance(tables, Mapping):
        # In embq.torch.quantize None skips a table, which here would be taken.
        if None in tables.values():
            raise ArgumentError(
                "tables gives None as a format; to skip a table, do not match it, and to take it "
                "in the usual format, give a list such as ['*', 'genres=fp16']"
            )
        return [_rule(pattern, tables[pattern]) for pattern in table_patterns(list(tables))]
    parts = [text.rpartition("=") for text in table_patterns(tables)]
    return [
        _rule(before, after) if equals else _rule(after, None) for before, equals, after in parts
    ]


def _mapping_rules(tensors: Tensors, kind: str) -> list[_structs.MappingRule]:
    named = {"*": tensors} if isinstance(tensors, str) else {} if tensors is None else tensors
    if not isinstance(named, Mapping) or not all(isinstance(one, str) for one in named.values()):
        raise DtypeError("keys and remap name one of the source's tensors, or one for each table")
    return [
        _structs.MappingRule(
            c_text(pattern, "a table's pattern"), c_text(name, "a tensor's name"), KINDS.index(kind)
        )
        for pattern, name in named.items()
    ]


def _formats_in(path: Path) -> dict[str, str]:
    return {name: format_name(entry.format) for name, entry in stored_entries(path)}


def convert(
    source: SourceLike,
    path: Path,
    format: str | None = None,
    method: str = "minmax",
    tables: Patterns | Mapping[str, str] = None,
    budget: int | str | None = None,
    progress: Progress = None,
    *,
    meta: Patterns = None,
    device: DeviceLike | None = None,
    discard_stored_rows: bool = False,
    expect: Shapes = None,
    ranks: int | None = None,
    delta: bool = False,
    keys: Tensors = None,
    remap: Tensors = None,
    mapping: str | None = None,
    unknown: Unknown = None,
    formats: Patterns = None,
    gpu_bytes: bool = False,
) -> dict[str, str]:
    """Quantizes a source into the checkpoint `path`, as `embq quantize` does, in little memory.

    `source` is a path, a mapping of names to arrays, or a `Source`. The format is int8 by default.
    `tables` takes only the tables that match: a list of "GLOB" or "GLOB=FORMAT", or a mapping of
    globs to formats. Those that match `meta` keep only their shape. A `budget`, in bytes or such as
    "80GB", chooses each table's format from `formats`: by default all but the trellis ones. With
    `gpu_bytes` it counts what a GPU takes. The result is the format of each table that it wrote.
    It fails unless the tables in `expect` have those (rows, dim), and a folder of each rank's
    safetensors has the files of that many `ranks`. `delta` is as in `save`.

    `mapping` and `unknown` are as in `quantize`. So are `keys` and `remap`, but they name one of
    the source's tensors, or map globs of tables to such names. Other tables keep a mapping that the
    source has for them, unless `mapping` is "none".

    By default it draws a bar if standard error is a terminal. `progress` may instead be True,
    False, or a function of (activity, done_bytes, total_bytes), which is called from another thread
    and cancels by returning False. What the command would say goes to the logger "embq".
    """
    if budget is not None and format is not None:
        raise ArgumentError("a budget chooses the formats, so give one only in `tables`")
    watch, rules, meta_patterns = Watch(progress), _rules(tables), _listed(meta)
    mappings = [*_mapping_rules(keys, "keys"), *_mapping_rules(remap, "array")]
    kind = 0 if mapping is None else choice(mapping, {**MODULOS, "none": 0}, "mapping")
    options = _structs.ConvertOptions(
        format_number("int8" if format is None else format),
        method_number(method),
        (_structs.TableRule * len(rules))(*rules),
        len(rules),
        texts(meta_patterns, "a meta pattern"),
        len(meta_patterns),
        0 if budget is None else byte_count(budget, "the budget"),
        parse_device(device, CPU).struct,
        DISCARD_STORED_ROWS * bool(discard_stored_rows) | DELTA * bool(delta),
        watch.address,
        (_structs.MappingRule * len(mappings))(*mappings),
        len(mappings),
        kind,
        mapping is not None and not kind,
        *unknown_numbers(unknown),
        *format_choice(formats, gpu_bytes),
    )
    watch.run(
        c.convert, c_text(path, "the path"), open_source(source, watch, expect, ranks), options
    )
    return _formats_in(path)
