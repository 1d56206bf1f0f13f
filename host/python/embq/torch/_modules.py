"""Quantized counterparts of nn.Embedding and nn.EmbeddingBag."""

from typing import Any, TypeVar

import torch
from torch import Tensor

import embq
from embq._devices import DeviceLike
from embq.torch import _foreign, _ops
from embq.torch._state import WeightHolder
from embq.torch._weight import QuantizedWeight

MODES = ("sum", "mean", "max")

_Module = TypeVar("_Module", bound="_QuantizedModule")


def even_offsets(like: Tensor, bags: int, length: int) -> Tensor:
    return torch.arange(bags + 1, device=like.device) * length


def flatten_bags(
    input: Tensor, offsets: Tensor | None, weights: Tensor | None, mode: str, has_last_offset: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """nn.EmbeddingBag's arguments as vectors, with one more offset than bags."""
    if weights is not None and mode != "sum":
        raise NotImplementedError(f"per_sample_weights need mode 'sum', not {mode!r}")
    if weights is not None and weights.shape != input.shape:
        raise ValueError(
            f"per_sample_weights has shape {list(weights.shape)}, but input {list(input.shape)}"
        )
    if input.dim() == 2:
        if offsets is not None:
            raise ValueError("a 2-D input has a bag in each row, so offsets must be None")
        if input.is_nested:
            return input.values(), input.offsets(), None if weights is None else weights.values()  # type: ignore[attr-defined]
        flat = None if weights is None else weights.reshape(-1)
        return input.reshape(-1), even_offsets(input, input.shape[0], input.shape[1]), flat
    if input.dim() != 1:
        raise ValueError(f"input has shape {list(input.shape)}, and must be 1-D or 2-D")
    if offsets is None or offsets.dim() != 1:
        raise ValueError("a 1-D input needs 1-D offsets")
    # As in PyTorch, only where it costs no wait.
    if offsets.is_cpu and not torch.compiler.is_compiling() and len(offsets) and offsets[0]:
        raise ValueError(f"offsets[0] is {int(offsets[0])}, and must be 0")
    if not has_last_offset:
        offsets = torch.cat([offsets, offsets.new_full((1,), input.shape[0])])
    return input, offsets, weights


def _as_weight(source: Any, format: str | None, method: str) -> QuantizedWeight:
    if isinstance(source, QuantizedWeight):
        weight = source
    elif isinstance(source, embq.Table):
        weight = QuantizedWeight.from_table(source)
    elif source.is_quantized:
        weight = _foreign.from_pytorch(source)
    else:
        return QuantizedWeight.from_float(source, format or "int8", method)
    if format is not None and format.lower() != weight.format:
        raise embq.ArgumentError(f"the weight is {weight.format} already, not {format}")
    return weight


class _QuantizedModule(WeightHolder):
    def __init__(self, weight: QuantizedWeight, padding_idx: int | None) -> None:
        super().__init__()
        if padding_idx is not None and not -weight.rows <= padding_idx < weight.rows:
            raise embq.ArgumentError(f"padding_idx is {padding_idx}, outside {weight.rows} rows")
        self.weight = weight
        self.padding_idx = None if padding_idx is None else padding_idx % weight.rows

    @classmethod
    def from_pretrained(
        cls: type[_Module],
        weight: Tensor | embq.Table | QuantizedWeight,
        format: str | None = None,
        method: str = "minmax",
        **options: Any,
    ) -> _Module:
        """Quantizes a float matrix, or takes a per-channel quantized one or a table as it is.

        Another module's `weight` is shared. `options` are the constructor's keywords.
        """
        made = _as_weight(weight, format, method)
        return cls(*made.shape, _weight=made, **options)  # type: ignore[call-arg]

    @property
    def num_embeddings(self) -> int:
        return self.weight.rows

    @property
    def embedding_dim(self) -> int:
        return self.weight.dim

    @property
    def format(self) -> str:
        return self.weight.format

    def _describe(self, **settings: object) -> str:
        shown = {"format": self.format, **settings, "padding_idx": self.padding_idx}
        words = [f"{name}={value!r}" for name, value in shown.items() if value not in (None, "")]
        return f"{type(self).__name__}({self.weight.rows}, {self.weight.dim}, {', '.join(words)})"


class QuantizedEmbedding(_QuantizedModule):
    """As in nn.Embedding, `padding_idx` does not change a lookup: it gives that row."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        format: str = "int8",
        *,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        _weight: QuantizedWeight | None = None,
    ) -> None:
        weight = _weight or QuantizedWeight(num_embeddings, embedding_dim, format, device, dtype)
        super().__init__(weight.to(device=device, dtype=dtype), padding_idx)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        ids = input.reshape(-1)
        rows = _ops.lookup([weight.memory], weight.feature("none"), ids, None, None, weight.dtype)
        return rows.view(*input.shape, weight.dim)

    def __repr__(self) -> str:
        return self._describe()


class QuantizedEmbeddingBag(_QuantizedModule):
    """An nn.EmbeddingBag over a quantized table. It takes the same calls, and has no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        format: str = "int8",
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        _weight: QuantizedWeight | None = None,
    ) -> None:
        if mode not in MODES:
            raise embq.ArgumentError(f"mode cannot be {mode!r}; choose from {' '.join(MODES)}")
        weight = _weight or QuantizedWeight(num_embeddings, embedding_dim, format, device, dtype)
        super().__init__(weight.to(device=device, dtype=dtype), padding_idx)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def feature(self) -> list[int]:
        """Its table's shape, format, pooling and padding, as embq's operators take them."""
        return self.weight.feature(self.mode, self.padding_idx)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weight = self.weight
        batch = flatten_bags(
            input, offsets, per_sample_weights, self.mode, self.include_last_offset
        )
        return _ops.lookup([weight.memory], self.feature(), *batch, weight.dtype)

    def __repr__(self) -> str:
        return self._describe(mode=self.mode, include_last_offset=self.include_last_offset or None)
