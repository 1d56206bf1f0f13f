"""Which of a file's tensors are tables, and what they are called."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import embq
from embq.torch import _foreign, _state
from embq.torch._sources.distributed import DistributedCheckpoint
from embq.torch._sources.saved import open_tensors
from embq.torch._swapping import identity_of

_PYTORCH_SUFFIX = "_packed_params._packed_weight"
_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def _table_name(key: str, outline: Mapping[str, Tensor]) -> str | None:
    """That which the float weight has, or had. None if the tensor is no table."""
    tensor = outline[key]
    if tensor.dim() != 2 or tensor.shape[1] == 0:
        return None
    if key.endswith(_state.ROWS) and key.removesuffix(_state.ROWS) + _state.FORMAT in outline:
        return key.removesuffix(_state.ROWS) + "weight"
    if tensor.is_quantized:
        return key.removesuffix(_PYTORCH_SUFFIX) + "weight" * key.endswith(_PYTORCH_SUFFIX)
    is_parameter = key.endswith(("weight_qscale", "weight_qbias"))
    return key if tensor.is_floating_point() and not is_parameter else None


class TableSource(embq.Source):
    """The tables whose names begin with `prefix`, without it. `others` are the remaining keys.

    With `skips_floats`, the float tables become meta.
    """

    def __init__(self, path: Path, prefix: str, skips_floats: bool = False) -> None:
        self._skips_floats = skips_floats
        self._stored = open_tensors(path)
        self.others: dict[str, Tensor] = {}
        self._keys: dict[str, str] = {}
        self._repacked: tuple[str, Any] | None = None
        tied: dict[Any, list[str]] = {}
        for key, tensor in self._stored.outline.items():
            name = _table_name(key, self._stored.outline)
            if name and name.startswith(prefix):
                name = name.removeprefix(prefix)
                if self._keys.setdefault(name, key) != key:
                    raise embq.FileError(f"two tables would be called '{name}'")
                tied.setdefault(identity_of(tensor), []).append(name)
            elif not key.endswith(_state.FORMAT):
                self.others[key] = tensor
        tensors = [self._describe(name, aliases) for name, *aliases in tied.values()]
        super().__init__(tensors, self._read, path)

    def _describe(self, name: str, aliases: list[str]) -> embq.SourceTensor:
        key = self._keys[name]
        tensor = self._stored.outline[key]
        is_meta = tensor.is_meta and not isinstance(self._stored, DistributedCheckpoint)
        table = embq.SourceTensor(name, tensor.shape, tensor.dtype, aliases, is_meta=is_meta)
        if tensor.is_quantized:  # one of another dtype fails when it is read, if it is taken
            return table._replace(format=_foreign.PYTORCH_FORMATS.get(tensor.dtype, "int8"))
        if tensor.is_floating_point():  # one such as float8 is widened
            table = table._replace(is_meta=is_meta or self._skips_floats)
            return table if tensor.dtype in _FLOATS else table._replace(dtype=torch.float32)
        key = key.removesuffix(_state.ROWS) + _state.FORMAT
        format, dim = _state.read_format(self._stored.outline[key])
        return table._replace(shape=(len(tensor), dim), format=format)

    def _read(self, name: str, first_row: int, rows: int) -> Any:
        key = self._keys[name]
        tensor = self._stored.outline[key]
        try:
            if tensor.layout != torch.strided:
                raise embq.DtypeError("it is a sparse tensor, and must be a dense one")
            if not tensor.is_quantized:
                piece = self._stored.read(key, first_row, rows)
                return (
                    piece.float()
                    if piece.is_floating_point() and piece.dtype not in _FLOATS
                    else piece
                )
            if not self._repacked or self._repacked[0] != key:  # PyTorch cannot slice packed codes
                self._repacked = (key, _foreign.from_pytorch(tensor).packed())
            return self._repacked[1][first_row : first_row + rows]
        except embq.Error as error:
            raise type(error)(f"'{name}': {error}") from None
