"""A collection of tables that gives a row for each id."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

import embq
from embq._devices import DeviceLike
from embq.torch import _ops
from embq.torch._collection.base import Collection
from embq.torch._collection.batches import Sequences, read_sequences
from embq.torch._collection.configs import Flag, TableConfig
from embq.torch._collection.outputs import jagged_outputs
from embq.torch._grafting import call_as_leaf
from embq.torch._modules import QuantizedEmbedding


def split_rows(names: list[str], batch: Sequences, rows: Tensor, needs_ids: bool) -> dict[str, Any]:
    ids = batch.values.split(batch.counts) if needs_ids else [None] * len(names)
    return jagged_outputs(names, rows.split(batch.counts), batch.lengths, ids)


class QuantizedEmbeddingCollection(Collection):
    """It has the names of TorchRec's EmbeddingCollection, and loads its quantized state.

    All its tables have one dim. With `need_indices`, each result has its ids as its weights.
    """

    _container = "embeddings"
    _table_kind = QuantizedEmbedding
    embeddings: nn.ModuleDict

    def __init__(
        self,
        tables: Iterable[Any],
        need_indices: bool = False,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        *,
        tolerate_bad_ids: bool = False,
    ) -> None:
        super().__init__()
        self.need_indices = Flag(need_indices)
        self._add_tables(
            tables,
            lambda config: QuantizedEmbedding(
                config.num_embeddings,
                config.embedding_dim,
                config.format,
                padding_idx=config.padding_idx,
                device=device,
                dtype=dtype,
                tolerate_bad_ids=tolerate_bad_ids,
            ),
        )
        if len(dims := {config.embedding_dim for config in self._configs()}) > 1:
            raise embq.ArgumentError(f"its tables must have one dim, not {sorted(dims)}")

    def embedding_configs(self) -> list[TableConfig]:
        """A config for each table, as it is now."""
        return self._configs()

    def embedding_dim(self) -> int:
        """That of every table."""
        return self._configs()[0].embedding_dim

    def forward(self, features: Any) -> dict[str, Any]:
        """Takes a KeyedJaggedTensor, and gives a JaggedTensor for each feature, by one lookup."""
        if isinstance(features, Proxy):
            return call_as_leaf(self, features)  # type: ignore[no-any-return]
        if (own := self._arguments()) is None:
            return self._graft.base.forward(self, features)  # type: ignore[no-any-return, union-attr]
        batch = read_sequences(own.keys, features)
        try:
            rows = _ops.lookup(
                own.tables, own.features, *batch[:2], None, own.dtype, own.tolerates, *batch.keyed
            )
        except embq.BatchError as error:
            raise self._name_table(error) from None
        return split_rows(own.names, batch, rows, self.need_indices())
