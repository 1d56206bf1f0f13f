"""Parquet files, and folders of their parts. Each column of lists of floats is a table."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from embq._errors import FileError
from embq._sources.blocks import BLOCK_BYTES, reader_of_blocks
from embq._sources.files import files_of, reading
from embq._sources.source import Source, SourceTensor


def _open(path: Path) -> Any:
    """With a buffer it holds a few pages at a time, and not a whole row group."""
    return parquet.ParquetFile(pa.OSFile(str(path)), buffer_size=1 << 20, pre_buffer=False)


def _element_of(kind: Any) -> Any:
    """The type of a list's items, or None."""
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if hasattr(kind, "value_field") else None


def _dtype_of(kind: Any) -> str:
    is_number = pa.types.is_floating(kind) or pa.types.is_integer(kind)
    return np.dtype(kind.to_pandas_dtype()).name if is_number else re.split(r"\W", str(kind))[0]


def _columns_of(schema: Any) -> dict[str, Any]:
    """What the parts must agree on. Writers guess the other columns' types part by part."""
    return {
        field.name: (_element_of(field.type), pa.types.is_floating(field.type) and field.type)
        for field in schema
    }


def _numbered_columns(schema: Any) -> list[str]:
    """Such as 0, 1, 2 or dim_1, dim_2: a matrix as pandas saves it."""
    series: dict[str, list[tuple[int, str]]] = {}
    for field in schema:
        found = re.fullmatch(r"(.*?)(\d{1,9})", field.name)
        if found and pa.types.is_floating(field.type):
            series.setdefault(found[1], []).append((int(found[2]), field.name))
    longest = max(map(sorted, series.values()), key=lambda one: len(one), default=[])
    numbers = [number for number, _ in longest]
    is_whole = (
        len(numbers) > 1 and numbers[0] < 2 and numbers == list(range(numbers[0], numbers[-1] + 1))
    )
    return [name for _, name in longest] if is_whole else []


def _refuse_first(is_bad: Any, path: Path, column: str, first_row: int, fault: str) -> None:
    if (row := compute.index(is_bad, True).as_py()) >= 0:
        raise FileError(f"'{path}': row {first_row + row} of column '{column}' {fault}")


def _matrix(lists: Any, dim: int, *place: Any) -> Any:
    """`place` is the file, the column and the first row."""
    lists = getattr(lists, "storage", lists)
    _refuse_first(lists.is_null(), *place, "is null")  # type: ignore[call-arg]
    is_ragged = compute.not_equal(compute.list_value_length(lists), dim)
    _refuse_first(is_ragged, *place, f"does not have {dim} values, as the first does")  # type: ignore[call-arg]
    if (values := lists.flatten()).null_count:
        has_null = values.is_null().to_numpy(zero_copy_only=False).reshape(-1, dim).any(1)
        _refuse_first(pa.array(has_null), *place, "has a null value")  # type: ignore[call-arg]
    return values.to_numpy(zero_copy_only=False).reshape(len(lists), dim)


class _Columns:
    def __init__(self, files: list[Path], stem: str) -> None:
        self.files, self.rows = files, 0
        for path in files:
            with reading(path), _open(path) as file:
                if path is files[0]:
                    self.schema = file.schema_arrow
                if _columns_of(file.schema_arrow) != _columns_of(self.schema):
                    raise FileError(f"'{path}' has other columns than '{files[0].name}'")
                self.rows += file.metadata.num_rows
        lists = [field for field in self.schema if _element_of(field.type) is not None]
        self.dims = {field.name: self._first_length(field) for field in lists}
        has_table = any(pa.types.is_floating(_element_of(field.type)) for field in lists)
        self.numbered = [] if has_table else _numbered_columns(self.schema)
        self.stem = stem
        self.wide_dtype = np.result_type(
            np.float16, *(_dtype_of(self.schema.field(name).type) for name in self.numbered)
        )

    def _batches(self, columns: list[str], rows: int) -> Iterator[tuple[Any, Path, int]]:
        for path in self.files:
            with reading(path), _open(path) as file:
                first_row = 0
                for batch in file.iter_batches(rows, columns=columns):
                    yield batch, path, first_row
                    first_row += batch.num_rows

    def _first_length(self, field: Any) -> int:
        for batch, path, _ in self._batches([field.name], 1):
            first = getattr(batch[0], "storage", batch[0])
            if pa.types.is_floating(_element_of(field.type)):
                _refuse_first(first.is_null(), path, field.name, 0, "is null")
            return int(compute.list_value_length(first)[0].as_py() or 0)
        return int(getattr(field.type, "list_size", 0))

    def tensors(self) -> Iterator[SourceTensor]:
        if numbered := set(self.numbered):
            yield SourceTensor(self.stem, (self.rows, len(numbered)), self.wide_dtype.name)
        for field in self.schema:
            if field.name in self.dims:
                shape = (self.rows, self.dims[field.name])
                yield SourceTensor(field.name, shape, _dtype_of(_element_of(field.type)))
            elif field.name not in numbered:
                yield SourceTensor(field.name, (self.rows,), _dtype_of(field.type))

    def blocks(self, name: str) -> Iterator[Any]:
        is_wide = bool(self.numbered) and name == self.stem
        dim = len(self.numbered) if is_wide else self.dims.get(name, 1)
        columns = self.numbered if is_wide else [name]
        for batch, path, first_row in self._batches(columns, max(1, BLOCK_BYTES // (8 * dim))):
            if name in self.dims and not is_wide:
                yield _matrix(batch[0], dim, path, name, first_row)
                continue
            for column in columns:
                if batch[column].null_count:
                    _refuse_first(batch[column].is_null(), path, column, first_row, "is null")
            values = [batch[column].to_numpy(zero_copy_only=False) for column in columns]
            yield np.stack(values, 1).astype(self.wide_dtype) if is_wide else values[0]


def read_source(path: Path) -> Source:
    files, warnings = files_of(path, "parquet")
    columns = _Columns(files, path.absolute().stem)
    tensors = list(columns.tensors())
    if others := [tensor.name for tensor in tensors if len(tensor.shape) == 1]:
        listed = ", ".join(f"'{name}'" for name in others[:5]) + ", ..." * (len(others) > 5)
        warnings.append(
            f"'{path}': only vectors are kept, in the order of the rows, and {listed} "
            f"{'is' if len(others) == 1 else 'are'} left out"
        )
    return Source(tensors, reader_of_blocks(columns.blocks, path), path, warnings)
