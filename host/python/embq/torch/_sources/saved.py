"""Opening what torch.save wrote, alone or in parts, or else a distributed checkpoint."""

import errno
import json
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

import embq
from embq._borrowing import FLOAT8S, dtype_name
from embq._sources.files import check_archive_size, files_of, open_or_identify, warnings_of_unread
from embq._sources.source import check_tensor_count, some_rows
from embq.torch._sources.distributed import DistributedCheckpoint, file_within
from embq.torch._sources.inert import Inert, pickle_module

_MODEL = "pytorch_model.bin"
_ARCHIVES_OWN_MEMBERS = 6  # such as its pickle and its version
_MOST_VALUES, _MOST_DEPTH = 1_000_000, 100


class Tensors(Protocol):
    """Tensors by name. Those of `outline` may be on meta, and names are tied if theirs are."""

    outline: dict[str, Tensor]
    warnings: list[str]

    def read(self, name: str, first_row: int, rows: int) -> Tensor: ...


class _Loaded:
    outline: dict[str, Tensor]
    warnings: list[str]

    def read(self, name: str, first_row: int, rows: int) -> Tensor:
        piece: Tensor = some_rows(self.outline[name], first_row, rows)
        return piece


def _children(value: Any) -> Iterable[tuple[Any, Any]]:
    """Those of a container, or of a whole pickled module under the names of its state_dict."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if not isinstance(value, Inert):
        return ()
    if isinstance(value.state, dict) and "_modules" in value.state:
        groups = [value.state.get(key, {}) for key in ("_parameters", "_buffers", "_modules")]
        unsaved = value.state.get("_non_persistent_buffers_set", ())
        if isinstance(unsaved, Inert):  # an early protocol pickles a set as a call
            unsaved = next(iter(unsaved.arguments), ())
        return [child for group in groups for child in _children(group) if child[0] not in unsaved]
    return value.items.items()


def _holds_matrix(value: Any) -> bool:
    waiting, seen = [value], set()
    while waiting:
        if isinstance(value := waiting.pop(), Tensor) and value.dim() == 2:
            return True
        if isinstance(value, Inert | Mapping | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            waiting += [child for _, child in _children(value)]
            waiting += [value.arguments, value.state] if isinstance(value, Inert) else []
    return False


def _is_numpy_matrix(value: Inert) -> bool:
    state = value.state if "numpy" in value.stands_for and isinstance(value.state, tuple) else ()
    return len(state) == 5 and isinstance(state[1], tuple) and len(state[1]) == 2


def _load(path: Path) -> Any:
    """PyTorch's own guard goes first, and refuses for good what is not a plain pickle."""
    is_zip = zipfile.is_zipfile(path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return torch.load(path, "cpu", weights_only=True, mmap=is_zip)
        except pickle.UnpicklingError:
            if open_or_identify(path) != "torch":
                raise
        return torch.load(path, "cpu", pickle_module(), weights_only=False, mmap=is_zip)


class _SavedFile(_Loaded):
    def __init__(self, path: Path) -> None:
        check_archive_size(path, _ARCHIVES_OWN_MEMBERS)
        try:
            saved = _load(path)
        except Exception as error:
            # Seeking in a file that is cut short gives EINVAL.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            raise embq.FileError(f"'{path}': {_explain(error)}") from error
        self.outline, self.warnings, self._path = {}, [], path
        self._visits_left = _MOST_VALUES
        self._plain_scales: dict[str, Any] = {}
        self._add(saved, "", ())
        if any(dtype_name(tensor.dtype) in FLOAT8S for tensor in self.outline.values()):
            self._add_plain_scales()

    def _add_plain_scales(self) -> None:
        for name, value in self._plain_scales.items():
            if isinstance(value, int | float):
                self.outline.setdefault(name, torch.tensor(float(value), dtype=torch.float64))
            else:
                self.warnings.append(f"'{name}' is no tensor or float, so it scales no FP8 table")

    def _add(self, value: Any, name: str, parents: tuple[int, ...]) -> None:
        """Shared containers are followed under each name, so a small file can have very many."""
        self._visits_left -= 1
        if self._visits_left < 0 or len(parents) > _MOST_DEPTH:
            raise embq.FileError(
                f"'{self._path}' is past the limit of {_MOST_VALUES} values or {_MOST_DEPTH} levels"
            )
        if isinstance(value, Tensor):
            if name in self.outline:
                raise embq.FileError(f"'{self._path}': two tensors are called '{name}'")
            self.outline[name or self._path.stem] = value
            check_tensor_count(len(self.outline), self._path)
            return
        if id(value) in parents:
            return
        children = list(_children(value))
        if isinstance(value, Inert) and not children:
            self._leave_out(value, name or self._path.stem)
        for key, child in children:
            path = f"{name}.{key}" if name else str(key)
            if "scale" in str(key) and isinstance(child, int | float | Inert | list | tuple):
                self._plain_scales[path] = child
            if isinstance(child, Tensor | Inert | Mapping | list | tuple):
                self._add(child, path, (*parents, id(value)))

    def _leave_out(self, value: Inert, name: str) -> None:
        if not _holds_matrix(value) and not _is_numpy_matrix(value):
            return
        kinds = [one.stands_for for one in value.arguments if hasattr(one, "stands_for")]
        kind = next(iter(kinds), value.stands_for)
        if kind.startswith("torchrec."):
            raise embq.FileError(
                f"'{self._path}': '{name}' is a {kind}; for TorchRec's quantized state see the "
                "manual's page on PyTorch"
            )
        self.warnings.append(
            f"left out: '{name}', a {kind} with a matrix in it, which only its own code could "
            "read; save it as a plain tensor"
        )


def _explain(error: Exception) -> str:
    if found := re.search(r"GLOBAL (\S+)", str(error)):
        return f"it names {found[1]}, and loading that could run code; save a state_dict"
    if "TorchScript" in str(error):
        return "it is a TorchScript program, and loading that could run code; save its state_dict"
    return "it is damaged or cut short, or is not from torch.save; copy or download it again"


class _SavedFiles(_Loaded):
    """A folder of them with no index."""

    def __init__(self, folder: Path) -> None:
        files, self.warnings = files_of(folder, "torch")
        if parts := [one for one in files if one.name.startswith("pytorch_model")]:
            files, self.warnings = parts, warnings_of_unread(folder, parts)
        if not files:
            raise embq.FileError(
                f"'{folder}' has no .metadata as a distributed checkpoint does, and no {_MODEL} "
                "or other torch.save file"
            )
        self.outline = {}
        for file in files:
            part = _SavedFile(file)
            for name in part.outline.keys() & self.outline.keys():
                raise embq.FileError(f"'{name}' is in '{file}' and in another file; give one file")
            self.outline |= part.outline
            self.warnings += part.warnings


class _SavedParts(_Loaded):
    """A Hugging Face model that is saved in several files."""

    def __init__(self, index: Path) -> None:
        try:
            listed = json.loads(index.read_bytes())["weight_map"]
            homes = {name: Path(file) for name, file in listed.items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise embq.FileError(f"'{index}' is not an index with a \"weight_map\"") from error
        check_tensor_count(len(homes), index)
        files = {
            file: _SavedFile(file_within(index.parent, file))
            for file in sorted(set(homes.values()))
        }
        parts = {file: one.outline for file, one in files.items()}
        self.warnings = [text for one in files.values() for text in one.warnings]
        self.warnings += warnings_of_unread(index.parent, [index.parent / one for one in files])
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
        model = _SavedFile(path / _MODEL)
        model.warnings += warnings_of_unread(path, [path / _MODEL])
        return model
    if (path / ".metadata").is_file():
        return DistributedCheckpoint(path)
    if any(path.glob("*.distcp")):
        raise embq.FileError(f"'{path}' has no .metadata, without which its .distcp files are lost")
    return _SavedFiles(path)
