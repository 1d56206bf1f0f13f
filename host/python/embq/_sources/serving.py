"""Reading a source for the `embq` command, which starts this with a socket as standard input.

It first sends the list of tensors as JSON. Then each request is three int64: a tensor's index, a
first row and a number of rows. Each reply is an int64 length and that many bytes, or a negative
length and an error's text.
"""

import json
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from embq._library import COMMAND_WORDING, c
from embq._sources.files import read_file
from embq._sources.source import Source, bytes_of_rows, copy_rows, stored_dtype

_REQUEST = struct.Struct("3q")


def _send(link: socket.socket, data: Any, sign: int = 1) -> None:
    link.sendall(struct.pack("q", sign * len(data)))
    link.sendall(data)


def _listing(source: Source) -> bytes:
    tensors = [
        tensor._asdict() | {"dtype": stored_dtype(tensor), "shape": list(tensor.shape)}
        for tensor in source.tensors
    ]
    text = json.dumps({"tensors": tensors, "warnings": source.warnings}, ensure_ascii=False)
    return text.encode(errors="replace")


def _serve(link: socket.socket, source: Source) -> None:
    _send(link, _listing(source))
    while request := link.recv(_REQUEST.size, socket.MSG_WAITALL):
        index, first_row, rows = _REQUEST.unpack(request)
        data = np.empty(bytes_of_rows(source.tensors[index], rows), np.uint8)
        copy_rows(source, index, first_row, rows, data.ctypes.data)
        _send(link, data)


def main() -> None:
    c.set_wording(COMMAND_WORDING)
    link = socket.socket(fileno=0)
    try:
        _serve(link, read_file(Path(sys.argv[1]), sys.argv[2]))
    except Exception as error:
        with suppress(OSError):  # the command has gone
            _send(link, (str(error) or type(error).__name__).encode(errors="replace"), -1)
