"""Reading some rows at a time of torch.distributed.checkpoint's own format, running no code.

Each stored shard is a torch.save archive within a larger file. Its values lie there uncompressed,
so its rows are read straight from the file, and no shard is ever held whole.
"""

import enum
import io
import math
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint import metadata as records
from torch.distributed.checkpoint import planner

import embq

_METADATA_CLASSES = {
    "torch.distributed.checkpoint.metadata": {
        *("Metadata", "MetadataIndex", "StorageMeta", "TensorProperties", "_MEM_FORMAT_ENCODING"),
        *("BytesStorageMetadata", "ChunkStorageMetadata", "TensorStorageMetadata"),
    },
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.serialization": {"_get_layout"},
    "torch": {"Size", *(name for name, one in vars(torch).items() if isinstance(one, torch.dtype))},
    "pathlib": {"PosixPath"},
    "pathlib._local": {"PosixPath"},
}


def file_within(folder: Path, name: Path) -> Path:
    if name.is_absolute() or ".." in name.parts or not (folder / name).is_file():
        raise embq.FileError(f"'{folder}' lacks its file '{name}'")
    return folder / name


def _enum_member(owner: object, name: str) -> Any:
    if not isinstance(owner, enum.EnumMeta) or name not in owner.__members__:
        raise pickle.UnpicklingError(f"it reads the attribute '{name}', which could run code")
    return owner.__members__[name]


class _MetadataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "getattr"):  # early 3.11s pickle an enum's member so
            return _enum_member
        if name not in _METADATA_CLASSES.get(module, ()):
            raise pickle.UnpicklingError(f"it names {module}.{name}, which could run code")
        return super().find_class(module, name)


class _Reader(dcp.FileSystemReader):  # type: ignore[misc, name-defined]
    """PyTorch's own reader unpickles the metadata with no limits."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        path = folder / ".metadata"
        try:
            with path.open("rb") as file:
                self.metadata: records.Metadata = _MetadataUnpickler(file).load()
            files = {Path(place.relative_path) for place in self.metadata.storage_data.values()}
        except Exception as error:
            raise embq.FileError(f"'{path}' cannot be read: {error}") from error
        for name in sorted(files):
            file_within(folder, name)
        self.set_up_storage_reader(self.metadata, True)


class _Window(io.RawIOBase):
    """Part of a file, as a file."""

    def __init__(self, file: io.FileIO, start: int, length: int) -> None:
        self._file, self._start, self._length, self._at = file, start, length, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._length)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer).cast("B")[: max(0, self._length - self._at)]
        count = os.preadv(self._file.fileno(), [wanted], self._start + self._at)
        self._at += count
        return count


class _OneShard:
    """The least of a LoadPlanner with which PyTorch's reader fills one tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def resolve_tensor(self, _item: object) -> Tensor:
        return self.tensor

    def commit_tensor(self, _item: object, _tensor: Tensor) -> None:
        pass


class _Shard:
    def __init__(self, reader: _Reader, name: str, chunk: Any, dtype: torch.dtype) -> None:
        self.offsets, self.sizes = chunk.offsets, chunk.sizes
        self._reader, self._dtype = reader, dtype
        self._index = records.MetadataIndex(name, chunk.offsets)
        self._place = reader.metadata.storage_data[self._index]
        self._path = Path(reader.path, self._place.relative_path)
        self._start = self._find_values()
        self._whole = self.load_whole() if self._start is None else None

    def _window(self, file: io.FileIO) -> _Window:
        return _Window(file, self._place.offset, self._place.length)

    def _find_values(self) -> int | None:
        """Where they start in the archive, if they lie there row by row as they do in memory."""
        with io.FileIO(self._path) as file:
            window = self._window(file)
            if getattr(self._place, "transform_descriptors", None) or not zipfile.is_zipfile(
                window
            ):
                return None
            window.seek(0)
            stored = torch.load(window, "meta", weights_only=True)  # type: ignore[arg-type]
            if (
                stored.shape != self.sizes
                or stored.dtype != self._dtype
                or not stored.is_contiguous()
            ):
                return None
            with zipfile.ZipFile(window) as archive:
                entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
                values = entries["data/0"]
                is_big_endian = (
                    "byteorder" in entries and archive.read(entries["byteorder"]) != b"little"
                )
                if is_big_endian or values.compress_type or values.file_size != stored.nbytes:
                    return None
                with archive.open(values):  # this reads its header, and stops at its data
                    return window.tell()

    def load_whole(self) -> Tensor:
        whole = torch.empty(self.sizes, dtype=self._dtype)
        zeros = torch.Size([0] * len(self.sizes))
        item = planner.ReadItem(
            planner.LoadItemType.TENSOR, self._index, zeros, self._index, zeros, self.sizes
        )
        self._reader.read_data(planner.LoadPlan([item]), _OneShard(whole)).wait()
        return whole

    def read(self, first_row: int, rows: int) -> Tensor:
        if self._whole is not None:
            return self._whole[first_row : first_row + rows]
        piece = torch.empty((rows, *self.sizes[1:]), dtype=self._dtype)
        with io.FileIO(self._path) as file:
            window = self._window(file)
            window.seek((self._start or 0) + first_row * piece[0].nbytes)
            if window.readinto(piece.view(torch.uint8).numpy()) != piece.nbytes:
                raise EOFError(f"'{self._path.name}' is cut short")
        return piece


class DistributedCheckpoint:
    """Its `outline` has each tensor on meta."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._reader = folder, _Reader(folder)
        self._entries = {
            name: entry
            for name, entry in self._reader.metadata.state_dict_metadata.items()
            if isinstance(entry, records.TensorStorageMetadata)
        }
        self.outline = {
            name: torch.empty(entry.size, dtype=entry.properties.dtype, device="meta")
            for name, entry in self._entries.items()
        }
        self.warnings: list[str] = []
        self._open: dict[tuple[str, int], _Shard] = {}  # those that the last read touched

    def _shards_of(self, name: str, first_row: int, end_row: int) -> list[_Shard]:
        entry = self._entries[name]
        wanted = [
            (name, index)
            for index, chunk in enumerate(entry.chunks)
            if math.prod(chunk.sizes) and first_row - chunk.sizes[0] < chunk.offsets[0] < end_row
        ]
        self._open = {key: self._open[key] for key in wanted if key in self._open}
        for key in wanted:
            if key not in self._open:
                self._open[key] = _Shard(
                    self._reader, name, entry.chunks[key[1]], entry.properties.dtype
                )
        return list(self._open.values())

    def read(self, name: str, first_row: int, rows: int) -> Tensor:
        """Some of its first axis."""
        whole, end_row = self.outline[name], first_row + rows
        if not whole.dim():
            entry = self._entries[name]
            return _Shard(self._reader, name, entry.chunks[0], whole.dtype).load_whole()
        stored = sum(math.prod(chunk.sizes) for chunk in self._entries[name].chunks)
        if stored != whole.numel():
            raise embq.FileError(f"its shards have {stored} of its {whole.numel()} elements")
        piece = torch.empty((rows, *whole.shape[1:]), dtype=whole.dtype)
        is_covered = torch.zeros(piece.shape, dtype=torch.bool)
        try:
            for shard in self._shards_of(name, first_row, end_row):
                first = max(first_row, shard.offsets[0])
                count = min(end_row, shard.offsets[0] + shard.sizes[0]) - first
                starts, sizes = (first - first_row, *shard.offsets[1:]), (count, *shard.sizes[1:])
                place = tuple(slice(at, at + size) for at, size in zip(starts, sizes, strict=True))
                piece[place] = shard.read(first - shard.offsets[0], count)
                is_covered[place] = True
        except (MemoryError, PermissionError):
            raise
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise embq.FileError(f"'{self._folder}' is damaged: {reason}") from error
        if not is_covered.all():
            raise embq.FileError(f"its shards leave a gap in rows {first_row} to {end_row - 1}")
        return piece
