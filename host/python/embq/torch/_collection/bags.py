"""A collection of pooled tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.fx import Proxy

import embq
from embq._devices import DeviceLike
from embq.torch import _ops
from embq.torch._collection.base import Collection
from embq.torch._collection.batches import read_bags
from embq.torch._collection.configs import TableConfig
from embq.torch._collection.outputs import KeyedOutput, keyed_output
from embq.torch._grafting import call_as_leaf
from embq.torch._modules import QuantizedEmbeddingBag


class QuantizedEmbeddingBagCollection(Collection):
    """It has the names of TorchRec's EmbeddingBagCollection, and loads its quantized state."""

    _container = "embedding_bags"
    _table_kind = QuantizedEmbeddingBag
    embedding_bags: nn.ModuleDict

    def __init__(
        self,
        tables: Iterable[Any],
        is_weighted: bool = False,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
        *,
        tolerate_bad_ids: bool = False,
    ) -> None:
        super().__init__()
        self.is_weighted = is_weighted
        self._add_tables(
            tables,
            lambda config: QuantizedEmbeddingBag(
                config.num_embeddings,
                config.embedding_dim,
                config.format,
                mode=config.pooling,
                include_last_offset=True,
                padding_idx=config.padding_idx,
                device=device,
                dtype=dtype,
                tolerate_bad_ids=tolerate_bad_ids,
            ),
        )

    @classmethod
    def from_modules(
        cls,
        bags: Mapping[str, QuantizedEmbeddingBag],
        feature_names: Mapping[str, Sequence[str]] | None = None,
        is_weighted: bool = False,
    ) -> "QuantizedEmbeddingBagCollection":
        """Shares the modules. `feature_names` has the keys of any table that is not its own key."""
        return cls._sharing(bags, feature_names, is_weighted)

    def embedding_bag_configs(self) -> list[TableConfig]:
        """A config for each table, as it is now."""
        return self._configs()

    def bag(self, table: str) -> QuantizedEmbeddingBag:
        """The module that holds the table of this name."""
        return cast(QuantizedEmbeddingBag, self.embedding_bags[table])

    def forward(
        self,
        features: Any,
        values: Tensor | None = None,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> KeyedOutput:
        """Takes a KeyedJaggedTensor, or its keys and the rest.

        It is one lookup, in whatever order the batch has the keys.
        """
        if isinstance(features, Proxy) or isinstance(values, Proxy):
            return call_as_leaf(self, features, values, lengths, weights)  # type: ignore[no-any-return]
        if (own := self._arguments()) is None:
            return self._graft.base.forward(self, features)  # type: ignore[no-any-return, union-attr]
        is_weighted = True if self.is_weighted else False  # noqa: SIM210
        batch = read_bags(own.keys, is_weighted, features, values, lengths, weights)
        try:
            output = _ops.lookup(
                own.tables, own.features, *batch[:3], own.dtype, own.tolerates, *batch.keyed
            )
        except embq.BatchError as error:
            raise self._name_table(error) from None
        return keyed_output(own.names, own.dims, output, batch.is_torchrecs)  # type: ignore[no-any-return]
