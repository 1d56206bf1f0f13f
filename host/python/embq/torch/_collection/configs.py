"""A collection's tables, and which of a batch's keys lead to each."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import nn

import embq
from embq.torch import _foreign

_NO_MODULES = nn.ModuleDict()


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
    weight_init_min: float | None = None  # for training; by default 1 / sqrt(rows) either way
    weight_init_max: float | None = None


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


def read_configs(given: Iterable[Any]) -> list[TableConfig]:
    """Each has its feature names, and a name that an nn.ModuleDict takes."""
    configs: dict[str, TableConfig] = {}
    for config in map(read_config, given):
        if config.name in configs:
            raise embq.ArgumentError(f"two tables are called '{config.name}'")
        if not config.name or "." in config.name or hasattr(_NO_MODULES, config.name):
            raise embq.ArgumentError(
                f"a table cannot be called '{config.name}', since nn.ModuleDict takes no name "
                "that is empty, has a dot or is one of its attributes"
            )
        configs[config.name] = replace(
            config, feature_names=list(config.feature_names or [config.name])
        )
    if not configs:
        raise embq.ArgumentError("there are no tables")
    return list(configs.values())


def by_table(given: Any, tables: Iterable[str], what: str) -> Mapping[str, Any]:
    """A setting that is one value, or a dict by table. None is for no table."""
    if not isinstance(given, Mapping):
        return {} if given is None else dict.fromkeys(tables, given)
    if unknown := given.keys() - set(tables):
        raise embq.ArgumentError(f"{what} has '{min(unknown)}', which is no table")
    return given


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
