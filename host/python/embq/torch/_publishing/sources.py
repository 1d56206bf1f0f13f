"""Which of a model's or a state's tensors are published, under what names and in what formats."""

import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

import embq
from embq._live.mapping import IdMap, Unknown, from_options, refuse_unknown
from embq.torch import _swapping
from embq.torch._collection import torchrec
from embq.torch._keys import managed, managed_state
from embq.torch._quantize import is_float
from embq.torch._swapping import Formats, identity_of
from embq.torch._trainable.table import TrainedTable
from embq.torch._training import TrainingModule

_TORCHREC_TABLE = re.compile(rf"(^|\.)({'|'.join(torchrec.CONTAINERS)})\.[^.]+\.weight$")


class Source(NamedTuple):
    names: list[str]
    weight: Any  # a tensor, or a TrainedTable
    format: str
    observer: embq.Observer | None = None
    id_map: managed_state.State | None = None  # that of its managed collision


def unwrap(model: nn.Module) -> nn.Module:
    """Names are those of the model inside DistributedDataParallel or torch.compile."""
    while isinstance(model, nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = model.get_submodule("_orig_mod" if hasattr(model, "_orig_mod") else "module")
    return model


_Found = tuple[dict[nn.Module, list[str]], dict[nn.Module, Tensor]]


def _tables_of_model(model: nn.Module) -> _Found:
    names = _swapping.names_of(model, is_float, torchrec.is_batched)
    weights: dict[nn.Module, Tensor] = {module: module.get_parameter("weight") for module in names}
    batched = _swapping.names_of(
        model,
        torchrec.is_batched,
        lambda one: torchrec.is_batched(one) or torchrec.is_quantized(one),
    )
    for module, prefixes in batched.items():
        # Its parameters are bare shards. Only its state says where they lie.
        state = {
            key: one for key, one in module.state_dict().items() if _TORCHREC_TABLE.search(key)
        }
        stand_ins = dict(torchrec.batched_tables("", module))
        for name, weight in state.items() or [("weight", None)]:
            table = name.removesuffix("weight").rstrip(".")
            holder = stand_ins.get(table, nn.Module())
            names[holder] = [f"{prefix}.{table}".strip(".") for prefix in prefixes]
            weights[holder] = weight  # type: ignore[assignment]
    return names, weights


def _tables_of_state(state: Mapping[str, Any], formats: Formats | None) -> _Found:
    """In the whole state of a TorchRec model, a format for everything means its tables."""
    count = len(state)
    state = {key: one for key, one in state.items() if managed_state.COLLECTION not in key}
    matrices = {key for key, one in state.items() if len(getattr(one, "shape", ())) == 2}
    sharded = {
        key
        for key, one in state.items()
        if hasattr(getattr(one, "_local_tensor", one), "local_shards")
    }
    tables = {key for key in state if _TORCHREC_TABLE.search(key)}
    keys = list(state)
    if (sharded or (tables and len(matrices) < count)) and formats is not None:
        has_bias = {key for key in matrices if key.removesuffix("weight") + "bias" in state}
        tables = (tables & (matrices | {key for key in tables if _may_be_shard(key, state)})) | (
            sharded & matrices
        )
        asked = _named_on_purpose(formats, matrices - tables)
        if not callable(formats) and (unclear := sorted(matrices - tables - has_bias - asked)):
            warnings.warn(
                f"'{unclear[0]}' and {len(unclear) - 1} more matrices are left out, since they are "
                "in no collection; to publish one, name it in the format",
                stacklevel=4,
            )
        keys = [key for key in state if key in tables or key in asked]
    names: dict[nn.Module, list[str]] = {nn.Identity(): [key] for key in keys}
    return names, {module: state[key] for module, (key,) in names.items()}


def _may_be_shard(key: str, state: Mapping[str, Any]) -> bool:
    """TorchRec gives an empty vector as the parameter of a table that other ranks hold."""
    return tuple(getattr(state[key], "shape", ())) == (0,)


def _named_on_purpose(formats: Formats, keys: set[str]) -> set[str]:
    if isinstance(formats, str):
        return set()
    if callable(formats):
        return keys
    patterns = [pattern for pattern in formats if pattern != "*"]
    return {key for key in keys if any(_swapping.matches(key, one) for one in patterns)}


def _managers_of(
    model: nn.Module | Mapping[str, Tensor],
) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """A state that has the maps of managed collision, and its modules by their prefixes in that."""
    if not isinstance(model, nn.Module):
        steps = (key.rpartition(".")[0] for key in model if managed_state.COLLECTION in key)
        return model, {f"{step}.": None for step in steps}
    state: dict[str, Any] = {}
    modules = {}
    for wrapper, names in managed.wrappers_of(unwrap(model)).items():
        collection: Any = wrapper._modules[managed_state.COLLECTION]
        for prefix in (f"{name}.{managed_state.COLLECTION}.".lstrip(".") for name in names):
            state |= {prefix + key: one for key, one in collection.state_dict().items()}
            for table, module in collection._modules[managed_state.MODULES].items():
                modules[f"{prefix}{managed_state.MODULES}.{table}."] = module
    return state, modules


def _caveat_of(module: Any, id_map: managed_state.State, unknown: Unknown) -> str | None:
    """How lookups by its keys differ from TorchRec's. `module` is None if there is only a state."""
    if getattr(module, "_input_hash_func", None):
        return "its keys are the ids that input_hash_func gives, so apply that before a lookup"
    if unknown is not None:
        return None
    if managed_state.IDENTITIES in id_map and not getattr(module, "_disable_fallback", False):
        return "an unknown id is skipped, where TorchRec's fallback gives it some row"
    shards = getattr(id_map.get(managed_state.RAW_IDS), "metadata", None)
    if shards and len(shards().shards_metadata) > 1:
        return (
            "every unknown id reads its last row, where the trainer has a row for them in each "
            "shard, so their scores differ; give unknown= to choose the rule"
        )
    return None


def _with_id_maps(
    sources: list[Source], model: nn.Module | Mapping[str, Tensor], unknown: Unknown
) -> list[Source]:
    state, modules = _managers_of(model)
    result = []
    for source in sources:
        prefixes = [managed_state.manager_of(name) for name in source.names] if modules else []
        if prefix := next((one for one in prefixes if one in modules), None):
            id_map, module = managed_state.own_state(state, prefix), modules[prefix]
            is_shared = len({id(modules.get(one or "", one)) for one in prefixes}) > 1
            if managed_state.is_known(id_map) and not is_shared and (module or len(prefixes) == 1):
                source, caveat = source._replace(id_map=id_map), _caveat_of(module, id_map, unknown)
            else:
                caveat = "its map of ids is not published, so the table takes row numbers"
            if caveat:
                warnings.warn(
                    f"'{source.names[0]}' has managed collision, and {caveat}", stacklevel=4
                )
        result.append(source)
    return result


def _warn_of_unused_formats(
    formats: Formats, chosen: dict[nn.Module, str], names: dict[nn.Module, list[str]]
) -> None:
    """A format for everything may be meant for the tables that have none of their own."""
    trained = [module for module in chosen if isinstance(module, TrainingModule)]
    for module in trained:
        is_meant = len(trained) == len(chosen) or _named_on_purpose(formats, set(names[module]))
        if is_meant and (own := module.weight_fake_quant.format) != chosen[module]:
            warnings.warn(
                f"{_swapping.label(names[module][0], module)} was trained for {own}, and is "
                f"published in that; for {chosen[module]}, publish a dict with its float weight",
                stacklevel=4,
            )


def is_trained(module: object) -> bool:
    return isinstance(module, TrainedTable)


def _has_own_keys(source: Source) -> bool:
    kind = source.weight.table().mapping if is_trained(source.weight) else None
    return bool(source.id_map) or kind in ("keys", "array")


def sources_of(
    model: nn.Module | Mapping[str, Tensor], formats: Formats | None, unknown: Unknown = None
) -> list[Source]:
    found: dict[Any, tuple[Tensor, list[str], list[Any]]] = {}
    if isinstance(model, nn.Module):
        (names, weights), suffix = _tables_of_model(unwrap(model)), ".weight"
    else:
        (names, weights), suffix = _tables_of_state(model, formats), ""
    trained = _swapping.names_of(unwrap(model), is_trained) if isinstance(model, nn.Module) else {}
    chosen: dict[nn.Module, str] = {}
    if formats is not None:
        chosen = _swapping.choose_formats(formats, names | trained)
        _warn_of_unused_formats(formats, chosen, names)
    for module, weight in weights.items():
        if isinstance(module, TrainingModule):
            how = (module.weight_fake_quant.format, module.observer())
        elif module in chosen:
            if getattr(module, "max_norm", None) is not None:
                _swapping.refuse_losses(names[module][0], module, iter(["max_norm"]))
            if not hasattr(weight, "shape"):
                raise embq.DtypeError(
                    f"'{names[module][0]}' has no float table that embq can read; publish a dict "
                    "of its tensors, or give it None as its format"
                )
            how = (chosen[module], None)  # type: ignore[assignment]
        else:
            continue
        _, aliases, ways = found.setdefault(identity_of(weight), (weight, [], []))
        aliases += [(name + suffix).lstrip(".") if suffix else name for name in names[module]]
        ways.append(how)
        _swapping.refuse_two_formats(aliases[0], ways[0][0], aliases[-1], how[0])
    if not found and not trained:
        raise embq.ArgumentError("there is nothing to publish; give a format, or use prepare_qat")
    sources = [Source(aliases, weight, *ways[0]) for weight, aliases, ways in found.values()]
    holder: Any
    for holder, prefixes in trained.items():
        format = chosen.get(holder, holder.table().format)
        sources.append(Source([f"{name}.weight" for name in prefixes], holder, format))
    return _with_id_maps(sources, model, unknown)


def given_mappings(
    sources: list[Source],
    keys: Mapping[str, Any] | None,
    remap: Mapping[str, Any] | None,
    unknown: Unknown,
) -> dict[str, IdMap | None]:
    """What `publish`'s keywords of those names ask for, by table."""
    keys, remap = ({} if one is None else one for one in (keys, remap))
    if not isinstance(keys, Mapping) or not isinstance(remap, Mapping):
        raise embq.DtypeError("keys and remap are dicts, with a vector for each table's name")
    if unknown is not None and not (keys or remap or any(map(_has_own_keys, sources))):
        refuse_unknown(unknown)
    names = {name: source for source in sources for name in source.names}
    for name in (*keys, *remap):
        if name not in names:
            raise embq.ArgumentError(
                f"'{name}' is given a mapping, but the tables have such names as "
                f"'{sources[0].names[0]}'"
            )
        if names[name].id_map:
            raise embq.ArgumentError(f"table '{name}' has the keys of its managed collision")
    return {
        name: from_options(keys.get(name), remap.get(name), None, unknown)
        for name in (*keys, *remap)
    }
