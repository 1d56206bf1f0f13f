"""What collections give: TorchRec's own types for TorchRec's batches."""

from abc import ABC
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree


class KeyedOutput(ABC):  # noqa: B024
    """Pooled features side by side, read like TorchRec's KeyedTensor.

    For a KeyedJaggedTensor a collection gives a real KeyedTensor, which counts as an instance.
    """

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        is_torchrecs = other.__name__ == "KeyedTensor" and other.__module__.startswith("torchrec.")
        return True if is_torchrecs and cls is KeyedOutput else NotImplemented

    def __init__(self, keys: Sequence[str], length_per_key: Sequence[int], values: Tensor) -> None:
        self._keys = list(keys)
        self._length_per_key = list(length_per_key)
        self._values = values

    def keys(self) -> list[str]:
        """The features' names, in the order of their columns."""
        return self._keys

    def values(self) -> Tensor:
        """All features as one tensor, [samples, sum of dims]."""
        return self._values

    def length_per_key(self) -> list[int]:
        """Each feature's dim."""
        return self._length_per_key

    def offset_per_key(self) -> list[int]:
        """Each feature's first column, and then the number of columns."""
        return [0, *accumulate(self._length_per_key)]

    def key_dim(self) -> int:
        """The axis of `values` along which the features lie."""
        return 1

    def device(self) -> torch.device:
        """Where `values` lies."""
        return self._values.device

    def to_dict(self) -> dict[str, Tensor]:
        """Each feature's columns, by its name."""
        parts = torch.split(self._values, self._length_per_key, dim=1)
        return dict(zip(self._keys, parts, strict=True))

    def __getitem__(self, key: str) -> Tensor:
        return self.to_dict()[key]

    def __repr__(self) -> str:
        return f"KeyedOutput({self._keys}, {self._values!r})"


_pytree.register_pytree_node(
    KeyedOutput,
    lambda output: ([output.values()], [output.keys(), output.length_per_key()]),
    lambda values, context: KeyedOutput(context[0], context[1], next(iter(values))),
    serialized_type_name="embq.torch.KeyedOutput",
)


def keyed_output(names: list[str], dims: list[int], values: Tensor, is_torchrecs: bool) -> Any:
    if not is_torchrecs:
        return KeyedOutput(names, dims, values)
    from torchrec.sparse.jagged_tensor import KeyedTensor

    return KeyedTensor(names, dims, values)


def jagged_outputs(
    names: list[str],
    rows: Sequence[Tensor],
    lengths: Sequence[Tensor],
    ids: Sequence[Tensor | None],
) -> dict[str, Any]:
    from torchrec.sparse.jagged_tensor import JaggedTensor

    return {name: JaggedTensor(rows[at], ids[at], lengths[at]) for at, name in enumerate(names)}
