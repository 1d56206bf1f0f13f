"""Recognising TorchRec's modules, and making embq's collections from them."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import fx, nn

import embq
from embq.torch import _foreign
from embq.torch._collection.bags import QuantizedEmbeddingBagCollection
from embq.torch._collection.base import Collection
from embq.torch._collection.configs import Flag
from embq.torch._collection.sequences import QuantizedEmbeddingCollection
from embq.torch._grafting import graft

CONTAINERS = ("embedding_bags", "embeddings")
_FLOAT, _QUANTIZED = "torchrec.modules.embedding_modules", "torchrec.quant.embedding_modules"
_COUNTERPARTS: dict[str, type[Collection]] = {
    "EmbeddingBagCollection": QuantizedEmbeddingBagCollection,
    "EmbeddingCollection": QuantizedEmbeddingCollection,
}
# What a collection with feature processors or managed collision calls the one inside it.
WRAPPED = {"_embedding_bag_collection", "_embedding_module"}
_FBGEMM_STATE = ("_emb_modules", "_table_name_to_quantized_weights", "tbes")


def base_of(module: nn.Module) -> type | None:
    """The one of TorchRec's four plain collections that it is or derives from."""
    for kind in type(module).__mro__:
        if kind.__name__ in _COUNTERPARTS and kind.__module__ in (_FLOAT, _QUANTIZED):
            return kind
    return None


def is_float(module: nn.Module) -> bool:
    """Its tables may have been swapped since."""
    return getattr(base_of(module), "__module__", None) == _FLOAT


def is_quantized(module: nn.Module) -> bool:
    """By TorchRec, and not yet taken over."""
    has_fbgemm = "_emb_modules" in vars(module)
    return has_fbgemm and getattr(base_of(module), "__module__", None) == _QUANTIZED


def is_batched(module: nn.Module) -> bool:
    """Whether FBGEMM runs its tables, as in sharded and fused collections, not their modules."""
    for kind in type(module).__mro__:
        package, name = kind.__module__.partition(".")[0], kind.__name__
        if package == "fbgemm_gpu" and "TableBatchedEmbedding" in name:
            return True
        if package == "torchrec" and name.startswith(("Sharded", "Fused")):
            return "Embedding" in name and not module._modules.keys() & WRAPPED
    return False


def batched_tables(name: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The modules that stand for such a module's tables, or else itself."""
    holders = [(key, module._modules[key]) for key in CONTAINERS if key in module._modules]
    for container, holder in holders:
        for table, stand_in in holder._modules.items():  # type: ignore[union-attr]
            yield f"{name}.{container}.{table}".lstrip("."), stand_in  # type: ignore[misc]
    if not holders:
        yield name, module


def counterpart_of(module: nn.Module) -> type[Collection]:
    base = base_of(module)
    return _COUNTERPARTS[base.__name__] if base else type(module)  # type: ignore[return-value]


def configs_of(module: Any) -> list[Any]:
    """In the order of its results."""
    if counterpart_of(module)._container == "embeddings":
        return list(module.embedding_configs())
    configs = module.embedding_bag_configs()
    if is_float(module):
        return list(configs)
    ranks = {
        pooling: at for at, pooling in enumerate(dict.fromkeys(one.pooling for one in configs))
    }
    return sorted(configs, key=lambda config: ranks[config.pooling])


def flag_of(module: Any) -> Any:
    is_pooled = counterpart_of(module)._container == "embedding_bags"
    return Flag(module.is_weighted() if is_pooled else module.need_indices())


def fused(module: Any, modules: Any) -> Collection:
    """A collection with the features of TorchRec's, over quantized modules for its tables."""
    keys = {config.name: config.feature_names for config in configs_of(module)}
    made = counterpart_of(module)._sharing(
        {name: modules[name] for name in keys}, keys, flag_of(module)
    )
    made._was_float = is_float(module)
    return made


def losses_of_quantized(module: Any) -> Iterator[str]:
    if not module.output_dtype().is_floating_point:
        yield f"its {module.output_dtype()} output"
    if any(getattr(config, "use_virtual_table", False) for config in configs_of(module)):
        yield "its virtual tables"


def take_over(module: Any) -> Collection:
    """A collection with the bytes of TorchRec's quantized one."""
    kind = counterpart_of(module)
    made = kind(configs_of(module), flag_of(module), "meta", module.output_dtype())
    for name, holder in made._holders().items():
        state = dict(module._modules[kind._container][name].named_buffers())
        try:
            holder.weight.take(_foreign.from_torchrec(state, holder.format, holder.embedding_dim))
        except embq.Error as error:
            raise type(error)(f"table '{name}': {error}") from None
    return made


def put_in_place(module: nn.Module, made: nn.Module) -> nn.Module:
    """`made` under TorchRec's class, so that its processors, methods and hooks stay."""
    if (base := base_of(module)) is None:
        return made
    for name in _FBGEMM_STATE:
        vars(module).pop(name, None)
        module._modules.pop(name, None)
    return graft(module, base, made)


def _keep_inverse_indices(processor: nn.Module, given: tuple[Any, ...], result: Any) -> None:
    """Pickles name this function, and the next."""
    if isinstance(result, fx.Proxy) or any(isinstance(one, fx.Proxy) for one in given):
        return
    if given and hasattr(result, "_inverse_indices") and result._inverse_indices is None:
        result._inverse_indices = given[0].inverse_indices_or_none()


def _refuse_uneven(wrapper: nn.Module, given: tuple[Any, ...]) -> None:
    if given and not isinstance(given[0], fx.Proxy) and given[0].variable_stride_per_key():
        raise embq.ArgumentError(
            "TorchRec's dict of feature processors drops each key's batch size; use a "
            "FeatureProcessorsCollection, such as PositionWeightedModuleCollection"
        )


def guard_processors(model: nn.Module, is_ours: Callable[[nn.Module], bool]) -> None:
    """TorchRec's processors drop what a batch with a size for each key needs after them."""
    for module in model.modules():
        inner = module._modules.get("_embedding_bag_collection") or module
        for name in ("feature_processor", "_feature_processors") if is_ours(inner) else ():
            if isinstance(processor := module._modules.get(name), nn.ModuleDict):
                if _refuse_uneven not in module._forward_pre_hooks.values():
                    module.register_forward_pre_hook(_refuse_uneven)
            elif processor and _keep_inverse_indices not in processor._forward_hooks.values():
                processor.register_forward_hook(_keep_inverse_indices)


def fuse_swapped(model: nn.Module) -> None:
    """Gives one lookup to each float collection all of whose tables have been swapped."""
    for module in [one for one in model.modules() if is_float(one)]:
        kind = counterpart_of(module)
        holders: Any = module._modules[kind._container]
        if all(isinstance(one, kind._table_kind) for one in holders.values()) and len(holders):
            made = fused(module, holders)
            made._modules[kind._container] = holders
            put_in_place(module, made)
    guard_processors(model, lambda module: isinstance(module, Collection))
