"""A collection's tables, and which of a batch's keys lead to each."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from embq.torch import _foreign


@dataclass
class TableConfig:
    """One table of a collection. TorchRec's configs may be given in its place."""

    name: str
    num_embeddings: int
    embedding_dim: int
    feature_names: Sequence[str] = ()  # by default, the table's name
    format: str = "int8"
    pooling: str = "sum"
    padding_idx: int | None = None


def read_config(config: Any) -> TableConfig:
    if isinstance(config, TableConfig):
        return config
    return TableConfig(
        config.name,
        getattr(config, "num_embeddings_post_pruning", None) or config.num_embeddings,
        config.embedding_dim,
        config.feature_names,
        _foreign.torchrec_format(config.data_type),
        config.pooling.name.lower() if hasattr(config, "pooling") else "sum",
    )


class Route(NamedTuple):
    key: str
    table: str
    output: str


Route.__module__ = __package__


def list_routes(feature_names: Mapping[str, Sequence[str]]) -> list[Route]:
    """A feature of several tables has an output for each, called feature@table as in TorchRec."""
    uses = Counter(key for keys in feature_names.values() for key in keys)
    return [
        Route(key, table, f"{key}@{table}" if uses[key] > 1 else key)
        for table, keys in feature_names.items()
        for key in keys
    ]


class Flag(int):
    """A bool that can also be called, as TorchRec's `is_weighted` and `need_indices` are."""

    def __call__(self) -> bool:
        return bool(self)

    def __repr__(self) -> str:
        return repr(bool(self))
