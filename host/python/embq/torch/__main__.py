"""python -m embq.torch convert SRC -o CKPT"""

import argparse
import logging
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

import embq
from embq._formats import format_name, format_number
from embq._library import COMMAND_WORDING, PYTHON_WORDING, c
from embq.torch._sources.tables import TableSource


def _say(text: str) -> None:
    """A tensor's name may hold anything, such as a terminal's escapes."""
    print("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), file=sys.stderr)


def _format(text: str) -> str:
    try:
        return format_name(format_number(text))
    except embq.ArgumentError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _rule(text: str) -> str:
    _, has_format, format = text.rpartition("=")
    if has_format:
        _format(format)
    return text


class _Sayer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())


def _library_rules(options: Any) -> list[str]:
    """Here globs are Python's."""
    usual = "" if options.budget else f"={options.format or 'int8'}"
    rules = [rule if "=" in rule else rule + usual for rule in options.table]
    return [rule.replace("\\", "\\\\").replace("[^", "[\\^") for rule in rules]


def convert(options: Any) -> None:
    skips_floats = options.device.lower() == "meta" and not options.budget
    source = TableSource(options.source, options.prefix, skips_floats)
    for key, tensor in source.others.items():
        is_bytes = tensor.dtype == torch.uint8 and tensor.dim() == 2
        if not options.table and key.endswith(".weight") and is_bytes:
            raise embq.FileError(
                f"'{key}' looks like TorchRec's quantized rows, which give no format or dim; "
                "load the state into a QuantizedEmbeddingBagCollection, then "
                "use embq.torch.save"
            )
        _say(f"left out: {key}, {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}")
    if not source.tensors:
        for text in source.warnings:
            _say(f"warning: {text}")
        raise embq.FileError(f"'{options.source}' has no table that matches '{options.prefix}*'")
    logger, sayer = logging.getLogger("embq"), _Sayer()
    logger.setLevel(logging.INFO)
    logger.addHandler(sayer)
    try:
        c.set_wording(COMMAND_WORDING)
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            embq.convert(
                source,
                options.output,
                options.format,
                options.method,
                options.table and _library_rules(options),
                options.budget,
                device="cpu" if skips_floats else options.device,
                formats=options.formats,
                gpu_bytes=options.gpu_bytes,
            )
    finally:
        c.set_wording(PYTHON_WORDING)
        logger.removeHandler(sayer)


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
    formats = command.add_mutually_exclusive_group()
    formats.add_argument("--format", type=_format, help="int8 by default")
    formats.add_argument(
        "--budget", metavar="SIZE", help="choose each table's format, so that all fit in this size"
    )
    command.add_argument("--formats", metavar="FORMAT,...", help="those that --budget chooses from")
    command.add_argument(
        "--gpu-bytes", action="store_true", help="--budget counts the bytes that a GPU takes"
    )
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
    except KeyboardInterrupt:
        _say("embq: interrupted")
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
