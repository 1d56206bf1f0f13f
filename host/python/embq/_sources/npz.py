"""What numpy.savez and savez_compressed write. An array of objects is never unpickled."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from embq._sources.blocks import BLOCK_BYTES, reader_of_blocks
from embq._sources.files import check_archive_size, files_of, merged, reading
from embq._sources.source import Source, SourceTensor


def _read_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first_version = npy.read_magic(member) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(member)


def _blocks(member: IO[bytes]) -> Iterator[Any]:
    shape, is_column_major, dtype = _read_header(member)
    shape = shape or (1,)
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    step = shape[0] if is_column_major else max(1, BLOCK_BYTES // row_bytes)
    for first in range(0, shape[0], step):
        rows = min(step, shape[0] - first)
        values = np.frombuffer(member.read(rows * row_bytes), dtype)
        yield values.reshape((rows, *shape[1:]), order="F" if is_column_major else "C")


def _read_archive(path: Path) -> Source:
    tensors, warnings, members = [], [], {}
    with reading(path):
        check_archive_size(path)
        archive = zipfile.ZipFile(path)  # it closes with the source
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                warnings.append(f"'{entry.filename}' in '{path}' is no array, and is not read")
                continue
            with archive.open(entry) as member:
                shape, _, dtype = _read_header(member)
                stored = entry.file_size - member.tell()
            if not dtype.hasobject and stored != math.prod(shape) * dtype.itemsize:
                raise EOFError(f"'{entry.filename}' has {stored} bytes for {list(shape)}")
            members[name := entry.filename.removesuffix(".npy")] = entry
            tensors.append(SourceTensor(name, shape, dtype.name))
            if dtype.hasobject:
                warnings.append(f"'{name}' holds pickled objects, which embq never loads")

    def start(name: str) -> Iterator[Any]:
        with reading(path), archive.open(members[name]) as member:
            yield from _blocks(member)

    return Source(tensors, reader_of_blocks(start, path), path, warnings)


def read_source(path: Path) -> Source:
    files, warnings = files_of(path, "npz")
    return merged(map(_read_archive, files), path, warnings)
