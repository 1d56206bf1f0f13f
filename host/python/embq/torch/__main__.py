"""python -m embq.torch convert SRC -o CKPT"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch

import embq
from embq._formats import format_name, format_number
from embq.torch import _foreign, _state
from embq.torch._sources import Source, open_source
from embq.torch._swapping import matches, winning_rules

_PYTORCH_SUFFIX = "_packed_params._packed_weight"


def _say(text: str) -> None:
    """A tensor's name may hold anything, such as a terminal's escapes."""
    print("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), file=sys.stderr)


def _format(text: str) -> str:
    try:
        return format_name(format_number(text))
    except embq.ArgumentError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _rule(text: str) -> tuple[str, str | None]:
    pattern, has_format, format = text.rpartition("=")
    return (pattern, _format(format)) if has_format else (text, None)


def _table_name(key: str, source: Source) -> str | None:
    """That which the float weight has, or had. None if the tensor is no table."""
    tensor = source.outline[key]
    if tensor.dim() != 2 or tensor.shape[1] == 0:
        return None
    if (
        key.endswith(_state.ROWS)
        and key.removesuffix(_state.ROWS) + _state.FORMAT in source.outline
    ):
        return key.removesuffix(_state.ROWS) + "weight"
    if tensor.is_quantized:
        return key.removesuffix(_PYTORCH_SUFFIX) + "weight" * key.endswith(_PYTORCH_SUFFIX)
    is_parameter = key.endswith(("weight_qscale", "weight_qbias"))
    return key if tensor.is_floating_point() and not is_parameter else None


def _convert_table(key: str, name: str, format: str, source: Source, options: Any) -> embq.Table:
    tensor = source.read(key)
    if tensor.is_quantized:
        return _foreign.from_pytorch(tensor).table()
    if not tensor.is_floating_point():
        stated = source.read(key.removesuffix(_state.ROWS) + _state.FORMAT)
        return _state.from_own(tensor, *_state.read_format(stated)).table()
    if tensor.is_meta:
        return embq.quantize(tensor, format, name=name)
    table = embq.quantize(tensor, format, options.method, options.device, name=name)
    return table if table.device in ("cpu", "meta") else table.to("cpu")


def _choose(source: Source, options: Any) -> list[tuple[dict[str, str], str]]:
    """For each table, the names of its keys, of which tied ones have several, and its format."""
    tied: dict[Any, dict[str, str]] = {}
    for key in source.outline:
        if name := _table_name(key, source):
            if name.startswith(options.prefix):
                tied.setdefault(source.identity(key), {})[key] = name.removeprefix(options.prefix)
        elif (
            not options.table
            and key.endswith(".weight")
            and source.outline[key].dtype == torch.uint8
        ):
            raise embq.FileError(
                f"'{key}' looks like TorchRec's quantized rows, which give no format or dim; "
                "load the state into a QuantizedEmbeddingBagCollection, then "
                "use embq.torch.save"
            )
    names = [name for group in tied.values() for name in group.values()]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise embq.FileError(f"two tables would be called '{twice[0]}'")
    rules = [
        (pattern, format or options.format) for pattern, format in options.table or [("*", "")]
    ]
    for pattern, _ in rules:
        if not any(matches(name, pattern) for name in names):
            raise embq.FileError(f"'{options.source}' has no table that matches '{pattern}'")
    chosen = []
    for group in tied.values():
        formats = set(winning_rules(rules, list(group.values())))
        if len(formats) > 1:
            raise embq.ArgumentError(
                f"{list(group.values())} are tied, but --table sets them apart"
            )
        chosen += [(group, format) for format in formats]
    return chosen


def convert(options: Any) -> None:
    source = open_source(options.source)
    if re.search(r"-\d{5}-of-\d{5}\.bin$", options.source.name):
        _say(f"warning: '{options.source}' is one part of a model; give its folder for them all")
    tables: dict[str, embq.Table] = {}
    chosen: set[str] = set()
    for group, format in _choose(source, options):
        key, name = next(iter(group.items()))
        try:
            table = _convert_table(key, name, format, source, options)
        except embq.Error as error:
            raise (
                error if f"'{name}'" in str(error) else type(error)(f"'{name}': {error}")
            ) from None
        tables |= dict.fromkeys(group.values(), table)
        chosen |= group.keys()
        _say(f"{', '.join(group.values())}: {table.rows} x {table.dim}, {table.format}")
    embq.save(options.output, tables)
    for key, tensor in source.outline.items():
        if key not in chosen and not key.endswith(_state.FORMAT):
            _say(f"left out {key}: {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}")
    _say(f"wrote {options.output}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m embq.torch")
    command = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "convert",
        help="quantize a torch.save file or a distributed checkpoint",
        description="Quantizes each 2-D float tensor. One that PyTorch or embq.torch has quantized "
        "already keeps its bytes. No code from the source is run.",
    )
    command.add_argument("source", type=Path, metavar="SRC", help="the file, or the folder")
    command.add_argument("-o", "--output", type=Path, metavar="CKPT", required=True)
    command.add_argument("--format", type=_format, default="int8", help="int8 by default")
    command.add_argument("--method", type=str.lower, choices=["minmax", "mse"], default="minmax")
    command.add_argument(
        "--table",
        type=_rule,
        action="append",
        metavar="GLOB[=FORMAT]",
        help="take only these tables; may repeat; an exact name wins, then the last match",
    )
    command.add_argument(
        "--prefix", default="", help="take only names that begin so, such as 'model.', and drop it"
    )
    command.add_argument("--device", default="auto", help="auto (the default), cpu, cuda:N or meta")
    try:
        convert(parser.parse_args())
    except (embq.Error, OSError) as error:
        _say(f"embq: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
