"""Reading torch.save files and distributed checkpoints without running code from them."""

import enum
import errno
import json
import math
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint import metadata as records

import embq
from embq.torch._swapping import identity_of

_MODEL = "pytorch_model.bin"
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


class Source:
    """Tensors by name. Those of `outline` may be on meta."""

    outline: dict[str, Tensor]

    def read(self, name: str) -> Tensor:
        return self.outline[name]

    def identity(self, name: str) -> Any:
        """Equal for names that are tied."""
        return identity_of(self.outline[name])


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten(item, f"{name}.{key}" if name else str(key))


class _SavedFile(Source):
    def __init__(self, path: Path) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except Exception as error:
            # Seeking in a file that is cut short gives EINVAL.
            if isinstance(error, OSError) and error.errno != errno.EINVAL:
                raise
            found = re.search(r"GLOBAL (\S+)", str(error))
            reason = (
                f"it names {found[1]}, and loading that could run code; save a state_dict"
                if found
                else "it is damaged, or is not from torch.save; `embq quantize` reads safetensors"
            )
            if found and found[1].startswith("torchrec."):
                reason += ", or for TorchRec's quantized state see the manual's page on PyTorch"
            raise embq.FileError(f"'{path}': {reason}") from error
        self.outline = {}
        for name, tensor in _flatten(saved, ""):
            if name in self.outline:
                raise embq.FileError(f"'{path}': two tensors are called '{name}'")
            self.outline[name or path.stem] = tensor


class _SavedParts(Source):
    """A Hugging Face model that is saved in several files."""

    def __init__(self, index: Path) -> None:
        try:
            listed = json.loads(index.read_bytes())["weight_map"]
            homes = {name: Path(file) for name, file in listed.items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise embq.FileError(f"'{index}' is not an index with a \"weight_map\"") from error
        parts = {
            file: _SavedFile(_file_within(index.parent, file)).outline
            for file in sorted(set(homes.values()))
        }
        self.outline = {name: one for part in parts.values() for name, one in part.items()}
        for name, file in homes.items():
            if name not in parts[file]:
                raise embq.FileError(f"'{index}' puts '{name}' in '{file}', which does not hold it")
            self.outline[name] = parts[file][name]


def _file_within(folder: Path, name: Path) -> Path:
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
        if not path.is_file():
            raise embq.FileError(
                f"'{folder}' has no .metadata as a distributed checkpoint does, and no {_MODEL}"
            )
        try:
            with path.open("rb") as file:
                self.metadata: records.Metadata = _MetadataUnpickler(file).load()
            files = {Path(place.relative_path) for place in self.metadata.storage_data.values()}
        except Exception as error:
            raise embq.FileError(f"'{path}' cannot be read: {error}") from error
        for name in sorted(files):
            _file_within(folder, name)

    def read_metadata(self, *arguments: Any, **named: Any) -> records.Metadata:
        return self.metadata


class _DistributedCheckpoint(Source):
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

    def read(self, name: str) -> Tensor:
        state = {name: torch.empty_like(self.outline[name], device="cpu")}
        stored = sum(math.prod(chunk.sizes) for chunk in self._entries[name].chunks)
        if stored != state[name].numel():
            raise embq.FileError(f"its shards have {stored} of its {state[name].numel()} elements")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that no process group has been started
                dcp.load(state, storage_reader=self._reader, no_dist=True)  # type: ignore[attr-defined]
        except dcp.CheckpointException as error:  # type: ignore[attr-defined]
            ((cause, _),) = error.failures.values()
            reason = str(cause).partition("\n")[0]
            raise embq.FileError(f"'{self._folder}' is damaged: {reason}") from cause
        return state[name]


def open_source(path: Path) -> Source:
    if not path.is_dir():
        return _SavedFile(path)
    if (index := path / f"{_MODEL}.index.json").exists():
        return _SavedParts(index)
    return _SavedFile(path / _MODEL) if (path / _MODEL).exists() else _DistributedCheckpoint(path)
