"""What the two kinds of collection share."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

import embq
from embq.torch._collection.configs import Route, TableConfig, list_routes, read_configs
from embq.torch._modules import QuantizedEmbedding, QuantizedEmbeddingBag
from embq.torch._swapping import has_forward_hooks
from embq.torch._weight import derived

_Collection = TypeVar("_Collection", bound="Collection")


class Arguments(NamedTuple):
    """What a collection's call needs to know of its tables."""

    tables: list[Tensor]
    features: list[int]
    keys: list[str]
    names: list[str]
    dims: list[int]
    dtype: torch.dtype
    tolerates: bool


class Collection(nn.Module):
    _container: ClassVar[str]  # the attribute that has the tables' modules
    _table_kind: ClassVar[type[QuantizedEmbedding | QuantizedEmbeddingBag]]
    feature_names: dict[str, list[str]]
    routes: list[Route]
    # Set where it is grafted onto TorchRec's float collection. That gives float32 whatever its
    # tables' dtype, and calls each table's module, whatever that is.
    _was_float = False

    def _add_tables(self, tables: Iterable[Any], make: Callable[[TableConfig], nn.Module]) -> None:
        modules = nn.ModuleDict()
        self.add_module(self._container, modules)
        self.feature_names = {}
        for config in read_configs(tables):
            self.feature_names[config.name] = list(config.feature_names)
            modules[config.name] = make(config)
        self.routes = list_routes(self.feature_names)

    @classmethod
    def _sharing(
        cls: type[_Collection],
        modules: Mapping[str, Any],
        feature_names: Mapping[str, Sequence[str]] | None,
        flag: bool,
    ) -> _Collection:
        keys = feature_names or {}
        if unknown := keys.keys() - modules.keys():
            raise embq.ArgumentError(f"feature_names has '{min(unknown)}', which is no table")
        for name, module in modules.items():
            if not isinstance(module, cls._table_kind):
                raise embq.DtypeError(f"'{name}' is a {type(module).__name__}; quantize it first")
        made = cls([TableConfig(name, 0, 1, keys.get(name, ())) for name in modules], flag, "meta")
        made._holders().update(modules)
        return made

    def _holders(self) -> Any:
        return self._modules[self._container]

    def _configs(self) -> list[TableConfig]:
        modules = {name: self._holders()[name] for name in self.feature_names}
        return [
            TableConfig(
                name,
                module.num_embeddings,
                module.embedding_dim,
                self.feature_names[name],
                module.format,
                getattr(module, "mode", "sum"),
                module.padding_idx,
            )
            for name, module in modules.items()
        ]

    @property
    def device(self) -> torch.device:
        """Where its first table lies."""
        return self._holders()[self.routes[0].table].weight.device  # type: ignore[no-any-return]

    @property
    def tolerate_bad_ids(self) -> bool:
        """Whether all its tables do. Setting it sets theirs."""
        return all(getattr(one, "tolerate_bad_ids", False) for one in self._holders().values())

    @tolerate_bad_ids.setter
    def tolerate_bad_ids(self, tolerates: bool) -> None:
        for module in self._holders().values():
            module.tolerate_bad_ids = bool(tolerates)

    def output_dtype(self) -> torch.dtype:
        """That of its results."""
        first = self._holders()[self.routes[0].table]
        return torch.float32 if self._was_float else first.weight.dtype

    def _name_table(self, error: embq.BatchError) -> embq.BatchError:
        """The operators know a feature only by its number."""

        def named(found: re.Match[str]) -> str:
            route = self.routes[int(found[1])]
            return f"{found[0]} ('{route.key}'), table '{route.table}'"

        return embq.BatchError(re.sub(r"(?<=: )feature (\d+)(?=:)", named, str(error), count=1))

    def _is_plain(self, module: Any) -> bool:
        return type(module).forward is self._table_kind.forward and not has_forward_hooks(module)

    def _gather_arguments(self) -> Arguments | None:
        modules = [self._holders()[route.table] for route in self.routes]
        if self._was_float and not all(self._is_plain(module) for module in modules):
            return None
        return Arguments(
            [module.weight.memory for module in modules],
            [number for module in modules for number in module.feature()],
            [route.key for route in self.routes],
            [route.output for route in self.routes],
            [module.embedding_dim for module in modules],
            self.output_dtype(),
            self.tolerate_bad_ids,
        )

    def _arguments(self) -> Arguments | None:
        """None if each table's own module must be called. Gathering takes longer than a lookup."""
        if torch.compiler.is_compiling():
            return self._gather_arguments()
        modules = list(self._holders()._modules.values())
        known = derived.get(self)
        if known is None or known[0] != modules:
            known = derived[self] = (modules, self._gather_arguments())
        return known[1]
