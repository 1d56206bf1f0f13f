"""Quantizing a whole model."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.ao.nn import quantized as pytorch

import embq
from embq.torch import _foreign, _swapping
from embq.torch._collection import torchrec
from embq.torch._collection.shards import ShardedTable
from embq.torch._grafting import graft
from embq.torch._keys import managed
from embq.torch._modules import QuantizedEmbedding, QuantizedEmbeddingBag
from embq.torch._swapping import Formats, identity_of, label
from embq.torch._trainable.table import TrainedTable
from embq.torch._training import TrainingModule
from embq.torch._weight import QuantizedWeight

_OURS = (QuantizedEmbedding, QuantizedEmbeddingBag, ShardedTable)


def is_float(module: nn.Module) -> bool:
    return isinstance(module, nn.Embedding | nn.EmbeddingBag) and not isinstance(module, _OURS)


def _holds_tables(module: nn.Module) -> bool:
    is_quantized = isinstance(module, (pytorch.Embedding, *_OURS)) or torchrec.is_quantized(module)
    return is_quantized or is_float(module)


def _batched_tables(model: nn.Module) -> dict[nn.Module, list[str]]:
    found: dict[nn.Module, list[str]] = {}
    for module, names in _swapping.names_of(
        model, torchrec.is_batched, torchrec.is_quantized
    ).items():
        for name, table in (one for own in names for one in torchrec.batched_tables(own, module)):
            found.setdefault(table, []).append(name)
    return found


def refuse_batched(model: nn.Module, formats: Formats, action: str) -> dict[nn.Module, list[str]]:
    """Gives the names of the modules that hold tables, unless one with a format is out of reach."""
    batched = _batched_tables(model)
    names = _swapping.names_of(model, _holds_tables, torchrec.is_batched) | batched
    for module in _swapping.choose_formats(formats, names):
        if module in batched:
            raise embq.ArgumentError(
                f"{label(names[module][0], module)} cannot be {action}, since it is a sharded or "
                "fused table that FBGEMM runs; train it in floats, write it with "
                "embq.torch.publish, and serve a plain model with embq.torch.load or "
                "embq.torch.shard"
            )
    return names


def choose_tables(
    model: nn.Module, formats: Formats, action: str
) -> tuple[dict[nn.Module, str], dict[nn.Module, str]]:
    """The first name, and the format, of each table that is to have one."""
    names = refuse_batched(model, formats, action)
    if trained := [name for name, one in model.named_modules() if isinstance(one, TrainedTable)]:
        warnings.warn(
            f"'{trained[0]}' is trained in place, so it cannot be {action}; embq.torch.publish "
            "writes it in any format",
            stacklevel=3,
        )
    elif not names:
        warnings.warn(
            f"the {type(model).__name__} has no embedding tables to be {action}", stacklevel=3
        )
    chosen = _swapping.choose_formats(formats, names)
    return {module: names[module][0] for module in chosen}, chosen


def counterpart(module: Any, weight: QuantizedWeight) -> nn.Module:
    """The quantized module with the settings of one of PyTorch's."""
    padding_idx = getattr(module, "padding_idx", None)
    if not isinstance(module, nn.EmbeddingBag | pytorch.EmbeddingBag | QuantizedEmbeddingBag):
        return QuantizedEmbedding.from_pretrained(weight, padding_idx=padding_idx)
    return QuantizedEmbeddingBag.from_pretrained(
        weight,
        padding_idx=padding_idx,
        mode=module.mode,
        include_last_offset=module.include_last_offset,
    )


def swap_float(module: nn.Module, weight: QuantizedWeight, tolerates: bool = False) -> nn.Module:
    """What takes a float module's place. One that is more than PyTorch's is changed in place."""
    made = counterpart(module, weight)
    made.tolerate_bad_ids = tolerates  # type: ignore[assignment]
    base = nn.EmbeddingBag if isinstance(module, nn.EmbeddingBag) else nn.Embedding
    is_more = _swapping.extras_of(module) or _swapping.has_forward_hooks(module)
    if type(module) is base and not is_more:
        return made
    for name in ("weight", "num_embeddings", "embedding_dim"):
        vars(module).pop(name, None)
    return graft(module, base, made)


def _take_over_pytorch(name: str, module: Any) -> nn.Module:
    _swapping.refuse_losses(name, module, _swapping.losses_of_any(module))
    if type(module).forward not in (pytorch.Embedding.forward, pytorch.EmbeddingBag.forward):
        _swapping.refuse_losses(name, module, iter([f"the forward of {type(module).__name__}"]))
    if getattr(module, "pruned_weights", False):
        raise embq.ArgumentError(
            f"{label(name, module)} has pruned_weights, and only its caller has their mapping; use "
            "QuantizedEmbeddingBag.from_pretrained(module.weight(), remap=MAPPING, mode='sum')"
        )
    if getattr(module, "mode", "sum") != "sum":
        warnings.warn(
            f"{label(name, module)} has mode {module.mode!r}, which embq keeps; "
            "PyTorch's quantized module ignored it and gave sums",
            stacklevel=4,
        )
    return counterpart(module, _foreign.from_pytorch(module.weight()))


def refuse_collection_losses(name: str, module: nn.Module) -> None:
    if torchrec.is_quantized(module):
        _swapping.refuse_losses(name, module, torchrec.losses_of_quantized(module))
    if "forward" in vars(module) or not torchrec.base_of(module):
        _swapping.refuse_losses(name, module, _swapping.losses_of_any(module))


def _is_replaced_whole(module: nn.Module) -> bool:
    """TorchRec's plain collection of quantized bags becomes embq's, which pickles without it."""
    return type(module) is torchrec.base_of(module) and "embedding_bags" in module._modules


def _take_over(name: str, module: nn.Module) -> nn.Module:
    if not torchrec.is_quantized(module):
        return _take_over_pytorch(name, module)
    refuse_collection_losses(name, module)
    if _is_replaced_whole(module):
        _swapping.refuse_losses(name, module, _swapping.losses_of_any(module))
    return torchrec.take_over(module)


def _warn_unless_held(name: str, module: nn.Module, format: str) -> None:
    held = {
        one.format for one in module.modules() if isinstance(one, QuantizedWeight | ShardedTable)
    }
    if others := sorted(held - {format}):
        warnings.warn(
            f"{name} stays {' and '.join(others)}, since it is quantized already; for {format}, "
            "quantize the float model",
            stacklevel=3,
        )


def _other_users(
    model: nn.Module, swapped: Mapping[nn.Module, str]
) -> list[tuple[nn.Module, str, nn.Module]]:
    """Each module that has a swapped one's weight, the name of that tensor, and the swapped one."""
    owners = {identity_of(module._parameters["weight"]): module for module in swapped}  # type: ignore[arg-type]
    return [
        (module, name, owner)
        for prefix, module in model.named_modules()
        if module not in swapped
        for name, tensor in (
            *module.named_parameters(prefix, False),
            *module.named_buffers(prefix, False),
        )
        if (owner := owners.get(identity_of(tensor))) is not None
    ]


def refuse_other_users(
    model: nn.Module, swapped: Mapping[nn.Module, str], advice: str = ""
) -> None:
    for _, name, owner in _other_users(model, swapped):
        raise embq.ArgumentError(
            f"'{swapped[owner]}' cannot keep its tie to '{name}', which is not being quantized; "
            f"untie=True leaves that one in floats{advice}"
        )


def tie(module: nn.Module, name: str, weight: QuantizedWeight) -> None:
    """Gives a layer that computes with a table's weight the quantized one."""
    delattr(module, name)
    module.add_module(name, weight)


def quantize(
    model: nn.Module,
    format: Formats = "int8",
    method: str = "minmax",
    *,
    untie: bool = False,
    keep_ties: bool = False,
    tolerate_bad_ids: bool = False,
) -> nn.Module:
    """Swaps the model's embedding modules for quantized ones, in place, and returns it.

    `format` is one for all tables, a dict from module names or globs, or a function of the name and
    the module. A table with none, or None, is left alone. PyTorch's and TorchRec's quantized
    modules are taken over with the bytes that they have. If it fails, the model is unchanged.

    A layer that shares a table's weight keeps the floats with `untie`, or with `keep_ties` computes
    with the quantized table. With `tolerate_bad_ids`, `check` counts those and they add nothing.
    """
    if untie and keep_ties:
        raise embq.ArgumentError("untie does not go with keep_ties")
    names, formats = choose_tables(model, format, "quantized")
    floats = {module: name for module, name in names.items() if is_float(module)}
    for module, name in floats.items():
        if isinstance(module, TrainingModule):
            raise embq.ArgumentError(f"{label(name, module)} is from prepare_qat; use convert")
        _swapping.refuse_losses(name, module, _swapping.losses_of_float(module))
    if not (untie or keep_ties):
        refuse_other_users(model, floats, ", and keep_ties=True gives it the quantized table")
    by_tensor: dict[Any, tuple[str, QuantizedWeight]] = {}
    weights: dict[nn.Module, QuantizedWeight] = {}
    taken: dict[nn.Module, nn.Module] = {}
    for module, name in names.items():
        if module in floats:
            values: torch.Tensor = module.get_parameter("weight")
            if (key := identity_of(values)) not in by_tensor:
                by_tensor[key] = (
                    name,
                    QuantizedWeight.from_float(values, formats[module], method, name=name),
                )
            first, weights[module] = by_tensor[key]
            _swapping.refuse_two_formats(first, weights[module].format, name, formats[module])
        elif not isinstance(module, _OURS):
            taken[module] = _take_over(name, module)
            taken[module].tolerate_bad_ids = tolerate_bad_ids  # type: ignore[assignment]
            if formats[module] != "int8":  # the default asks for nothing
                _warn_unless_held(label(name, module), taken[module], formats[module])
        else:
            _warn_unless_held(label(name, module), module, formats[module])
    for user, name, owner in _other_users(model, floats) if keep_ties else ():
        tie(user, name.rpartition(".")[2], weights[owner])
    for module in names:
        if tolerate_bad_ids and isinstance(module, QuantizedEmbedding | QuantizedEmbeddingBag):
            module.tolerate_bad_ids = True
    replacements = {
        module: swap_float(module, one, tolerate_bad_ids) for module, one in weights.items()
    }
    for module, made in taken.items():
        replacements[module] = (
            made if _is_replaced_whole(module) else torchrec.put_in_place(module, made)
        )
    model = _swapping.replace(model, replacements)
    torchrec.fuse_swapped(model)
    managed.hand_over(model)
    return model
