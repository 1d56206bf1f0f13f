"""Opening what torch.save wrote, alone or in parts, or else a distributed checkpoint."""

import errno
import json
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

import embq
from embq.torch._sources.distributed import DistributedCheckpoint, file_within

_MODEL = "pytorch_model.bin"


class Tensors(Protocol):
    """Tensors by name. Those of `outline` may be on meta, and names are tied if theirs are."""

    outline: dict[str, Tensor]

    def read(self, name: str, first_row: int, rows: int) -> Tensor: ...


class _Loaded:
    outline: dict[str, Tensor]

    def read(self, name: str, first_row: int, rows: int) -> Tensor:
        return self.outline[name][first_row : first_row + rows]


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten(item, f"{name}.{key}" if name else str(key))


class _SavedFile(_Loaded):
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


class _SavedParts(_Loaded):
    """A Hugging Face model that is saved in several files."""

    def __init__(self, index: Path) -> None:
        try:
            listed = json.loads(index.read_bytes())["weight_map"]
            homes = {name: Path(file) for name, file in listed.items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise embq.FileError(f"'{index}' is not an index with a \"weight_map\"") from error
        parts = {
            file: _SavedFile(file_within(index.parent, file)).outline
            for file in sorted(set(homes.values()))
        }
        self.outline = {name: one for part in parts.values() for name, one in part.items()}
        for name, file in homes.items():
            if name not in parts[file]:
                raise embq.FileError(f"'{index}' puts '{name}' in '{file}', which does not hold it")
            self.outline[name] = parts[file][name]


def open_tensors(path: Path) -> Tensors:
    if not path.is_dir():
        return _SavedFile(path)
    if (index := path / f"{_MODEL}.index.json").exists():
        return _SavedParts(index)
    if (path / _MODEL).exists():
        return _SavedFile(path / _MODEL)
    if not (path / ".metadata").is_file():
        raise embq.FileError(
            f"'{path}' has no .metadata as a distributed checkpoint does, and no {_MODEL}"
        )
    return DistributedCheckpoint(path)
