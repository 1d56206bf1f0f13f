"""Many tables behind one lookup, with TorchRec's inputs and names. TorchRec is not imported."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.utils import _pytree

import embq
from embq._devices import DeviceLike
from embq.torch import _foreign, _ops
from embq.torch._modules import QuantizedEmbeddingBag


@dataclass
class TableConfig:
    """One table of a collection. TorchRec's EmbeddingBagConfig may be given in its place."""

    name: str
    num_embeddings: int
    embedding_dim: int
    feature_names: Sequence[str] = ()  # by default, the table's name
    format: str = "int8"
    pooling: str = "sum"
    padding_idx: int | None = None


def _read_config(config: Any) -> TableConfig:
    if isinstance(config, TableConfig):
        return config
    return TableConfig(
        config.name,
        getattr(config, "num_embeddings_post_pruning", None) or config.num_embeddings,
        config.embedding_dim,
        config.feature_names,
        _foreign.torchrec_format(config.data_type),
        config.pooling.name.lower(),
    )


class KeyedOutput:
    """Pooled features side by side, read like TorchRec's KeyedTensor."""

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


class Jagged(NamedTuple):
    """A batch: the bags of each key in turn."""

    keys: list[str]
    values: Tensor
    offsets: Tensor
    weights: Tensor | None
    samples: int

    def position(self, key: str) -> int:
        if key not in self.keys:
            raise embq.ArgumentError(f"the batch has no feature '{key}', only {self.keys}")
        return self.keys.index(key)


def read_jagged(
    features: Any,
    values: Tensor | None,
    lengths: Tensor | None,
    weights: Tensor | None,
    is_weighted: bool,
) -> Jagged:
    if hasattr(features, "lengths"):
        if values is not None or lengths is not None or weights is not None:
            raise embq.ArgumentError("a KeyedJaggedTensor has its own values, lengths and weights")
        if hasattr(features, "variable_stride_per_key") and features.variable_stride_per_key():
            raise embq.ArgumentError("every key must have the same number of samples")
        values, lengths = features.values(), features.lengths()
        weights = features.weights() if is_weighted else None
        features = features.keys()
    if values is None or lengths is None:
        raise embq.ArgumentError("give a KeyedJaggedTensor, or keys, values and lengths")
    if (weights is not None) != is_weighted:
        given = "no weights" if weights is None else "weights"
        raise embq.ArgumentError(f"the batch has {given}, but is_weighted is {is_weighted}")
    keys = list(features)
    if not keys or len(set(keys)) < len(keys) or lengths.numel() % len(keys) != 0:
        raise embq.ArgumentError(f"{lengths.numel()} lengths cannot be dealt to the keys {keys}")
    ends = lengths.reshape(-1).cumsum(0)
    offsets = torch.cat([ends.new_zeros(1), ends])
    return Jagged(keys, values, offsets, weights, lengths.numel() // len(keys))


class Route(NamedTuple):
    key: str
    table: str
    output: str


def list_routes(feature_names: Mapping[str, Sequence[str]]) -> list[Route]:
    """A feature of several tables has an output for each, called feature@table as in TorchRec."""
    uses = Counter(key for keys in feature_names.values() for key in keys)
    return [
        Route(key, table, f"{key}@{table}" if uses[key] > 1 else key)
        for table, keys in feature_names.items()
        for key in keys
    ]


class QuantizedEmbeddingBagCollection(nn.Module):
    """It has the names of TorchRec's EmbeddingBagCollection, and loads its quantized state."""

    def __init__(
        self,
        tables: Iterable[Any],
        is_weighted: bool = False,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.is_weighted = is_weighted
        self.embedding_bags = nn.ModuleDict()
        self.feature_names: dict[str, list[str]] = {}
        for config in map(_read_config, tables):
            if config.name in self.embedding_bags:
                raise embq.ArgumentError(f"two tables are called '{config.name}'")
            if not config.name or "." in config.name or hasattr(self.embedding_bags, config.name):
                raise embq.ArgumentError(
                    f"a table cannot be called '{config.name}', since nn.ModuleDict takes no name "
                    "that is empty, has a dot or is one of its attributes"
                )
            self.feature_names[config.name] = list(config.feature_names or [config.name])
            self.embedding_bags[config.name] = QuantizedEmbeddingBag(
                config.num_embeddings,
                config.embedding_dim,
                config.format,
                mode=config.pooling,
                include_last_offset=True,
                padding_idx=config.padding_idx,
                device=device,
                dtype=dtype,
            )
        if not self.feature_names:
            raise embq.ArgumentError("there are no tables")
        self.routes = list_routes(self.feature_names)

    @classmethod
    def from_modules(
        cls,
        bags: Mapping[str, QuantizedEmbeddingBag],
        feature_names: Mapping[str, Sequence[str]] | None = None,
        is_weighted: bool = False,
    ) -> "QuantizedEmbeddingBagCollection":
        """Shares the modules. `feature_names` has the keys of any table that is not its own key."""
        keys = feature_names or {}
        if unknown := keys.keys() - bags.keys():
            raise embq.ArgumentError(f"feature_names has '{min(unknown)}', which is no table")
        for name, bag in bags.items():
            if not isinstance(bag, QuantizedEmbeddingBag):
                raise embq.DtypeError(f"'{name}' is a {type(bag).__name__}; quantize it first")
        made = cls(
            [TableConfig(name, 0, 1, keys.get(name, ())) for name in bags], is_weighted, "meta"
        )
        made.embedding_bags.update(bags)
        return made

    def embedding_bag_configs(self) -> list[TableConfig]:
        """A config for each table, as it is now."""
        bags = {name: self.bag(name) for name in self.feature_names}
        return [
            TableConfig(
                name,
                bag.num_embeddings,
                bag.embedding_dim,
                self.feature_names[name],
                bag.format,
                bag.mode,
                bag.padding_idx,
            )
            for name, bag in bags.items()
        ]

    def bag(self, table: str) -> QuantizedEmbeddingBag:
        """The module that holds the table of this name."""
        return cast(QuantizedEmbeddingBag, self.embedding_bags[table])

    def _runs(self, batch: Jagged) -> list[tuple[int, list[int]]]:
        """Lists of routes whose keys are neighbours in the batch, each with where it starts."""
        runs: list[tuple[int, list[int]]] = []
        for position, index in sorted(
            [(batch.position(route.key), index) for index, route in enumerate(self.routes)]
        ):
            fitting = [routes for first, routes in runs if first + len(routes) == position]
            if fitting:
                fitting[0].append(index)
            else:
                runs.append((position, [index]))
        return runs

    def forward(
        self,
        features: Any,
        values: Tensor | None = None,
        lengths: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> KeyedOutput:
        """Takes a KeyedJaggedTensor, or its keys and the rest.

        It is one lookup if the batch has the collection's keys side by side, in any order.
        """
        batch = read_jagged(features, values, lengths, weights, self.is_weighted)
        bags = [self.bag(route.table) for route in self.routes]
        dims = [bag.weight.dim for bag in bags]
        names = [route.output for route in self.routes]
        parts: dict[int, Tensor] = {}
        for first, indexes in self._runs(batch):
            output = _ops.lookup(
                [bags[index].weight.memory for index in indexes],
                [number for index in indexes for number in bags[index].feature()],
                batch.values,
                batch.offsets[first * batch.samples : (first + len(indexes)) * batch.samples + 1],
                batch.weights,
                bags[0].weight.dtype,
            )
            if indexes == list(range(len(bags))):
                return KeyedOutput(names, dims, output)
            columns = torch.split(output, [dims[index] for index in indexes], dim=1)
            parts.update(zip(indexes, columns, strict=True))
        return KeyedOutput(names, dims, torch.cat([parts[at] for at in range(len(bags))], dim=1))
