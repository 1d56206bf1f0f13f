"""Reading any rows of a table that can only be read from its start."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from embq._errors import FileError

BLOCK_BYTES = 4 << 20


class _BlockReader:
    """`start` gives the table's rows in blocks. Asking for earlier rows starts it again."""

    def __init__(self, start: Callable[[], Iterator[Any]], origin: object) -> None:
        self._start, self._origin = start, origin
        self._blocks: Iterator[Any] | None = None
        self._block: Any = ()
        self._first_row = 0  # of that block

    def close(self) -> None:
        self._blocks, self._block, self._first_row = None, (), 0

    def read(self, first_row: int, rows: int) -> Any:
        if self._blocks is None or first_row < self._first_row:
            self.close()
            self._blocks = self._start()
        pieces = []
        while True:
            begin = first_row - self._first_row
            if begin < len(self._block):
                pieces.append(self._block[max(begin, 0) : begin + rows])
            if begin + rows <= len(self._block):
                return np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
            self._first_row += len(self._block)
            self._block = next(self._blocks, None)
            if self._block is None:
                self.close()
                raise FileError(f"'{self._origin}' has become shorter while it was being read")


def reader_of_blocks(
    start: Callable[[str], Iterator[Any]], origin: object
) -> Callable[[str, int, int], Any]:
    """A source's `read`. It keeps its place in the latest two tensors: a table and its scales."""
    reader_of = lru_cache(2)(lambda name: _BlockReader(partial(start, name), origin))
    return lambda name, first_row, rows: reader_of(name).read(first_row, rows)
