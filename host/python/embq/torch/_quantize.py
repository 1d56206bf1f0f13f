"""Quantizing a whole model."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.ao.nn import quantized as pytorch

import embq
from embq.torch import _foreign, _swapping
from embq.torch._collection import QuantizedEmbeddingBagCollection
from embq.torch._modules import QuantizedEmbedding, QuantizedEmbeddingBag
from embq.torch._swapping import Formats, identity_of, label
from embq.torch._training import TrainingModule
from embq.torch._weight import QuantizedWeight

FLOAT_MODULES = (nn.Embedding, nn.EmbeddingBag)


def _is_torchrec_quantized(module: nn.Module) -> bool:
    return any(
        kind.__module__.startswith("torchrec.quant") and kind.__name__.endswith("Collection")
        for kind in type(module).__mro__
    )


def holds_tables(module: nn.Module) -> bool:
    kinds = (*FLOAT_MODULES, pytorch.Embedding, QuantizedEmbedding, QuantizedEmbeddingBag)
    return isinstance(module, kinds) or _is_torchrec_quantized(module)


def counterpart(module: Any, weight: QuantizedWeight) -> nn.Module:
    """The quantized module with the settings of one of PyTorch's."""
    padding_idx = getattr(module, "padding_idx", None)
    if not hasattr(module, "mode"):
        return QuantizedEmbedding.from_pretrained(weight, padding_idx=padding_idx)
    settings = {"mode": module.mode, "include_last_offset": module.include_last_offset}
    return QuantizedEmbeddingBag.from_pretrained(weight, padding_idx=padding_idx, **settings)


def _take_over_pytorch(name: str, module: Any) -> nn.Module:
    if type(module).forward not in (pytorch.Embedding.forward, pytorch.EmbeddingBag.forward):
        _swapping.refuse_losses(name, module, iter([f"the forward of {type(module).__name__}"]))
    if getattr(module, "pruned_weights", False):
        _swapping.refuse_losses(name, module, iter(["pruned_weights"]))
    if getattr(module, "mode", "sum") != "sum":
        warnings.warn(
            f"{label(name, module)} has mode {module.mode!r}, which embq keeps; "
            "PyTorch's quantized module ignored it and gave sums",
            stacklevel=3,
        )
    return counterpart(module, _foreign.from_pytorch(module.weight()))


def _take_over_torchrec(name: str, module: Any) -> nn.Module:
    if type(module).__name__ != "EmbeddingBagCollection":
        _swapping.refuse_losses(name, module, iter([f"being TorchRec's {type(module).__name__}"]))
    if not module.output_dtype().is_floating_point:
        _swapping.refuse_losses(name, module, iter([f"its {module.output_dtype()} output"]))
    configs = module.embedding_bag_configs()
    poolings = [config.pooling for config in configs]
    configs = sorted(configs, key=lambda config: poolings.index(config.pooling))  # its own order
    made = QuantizedEmbeddingBagCollection(
        configs, module.is_weighted(), "meta", module.output_dtype()
    )
    for config in configs:
        weight = made.bag(config.name).weight
        state = dict(module.embedding_bags[config.name].named_buffers())
        weight.take(_foreign.from_torchrec(state, weight.format, weight.dim))
    return made


def refuse_other_users(model: nn.Module, swapped: Mapping[nn.Module, str]) -> None:
    owners = {identity_of(module.get_parameter("weight")): name for module, name in swapped.items()}
    for prefix, module in model.named_modules():
        tensors = [*module.named_parameters(prefix, False), *module.named_buffers(prefix, False)]
        for name, tensor in [] if module in swapped else tensors:
            if (owner := owners.get(identity_of(tensor))) is not None:
                raise embq.ArgumentError(
                    f"'{owner}' cannot keep its tie to '{name}', which is not being quantized; "
                    "untie=True leaves that one in floats"
                )


def quantize(
    model: nn.Module, format: Formats = "int8", method: str = "minmax", *, untie: bool = False
) -> nn.Module:
    """Swaps the model's embedding modules for quantized ones, in place, and returns it.

    `format` is one for all tables, a dict from module names or globs, or a function of the name and
    the module. A table with none, or None, is left alone. PyTorch's and TorchRec's quantized
    modules are taken over with the bytes that they have. If it fails, the model is unchanged.
    """
    names = _swapping.names_of(model, holds_tables)
    formats = _swapping.choose_formats(format, names)
    floats: dict[nn.Module, str] = {
        module: names[module][0] for module in formats if isinstance(module, FLOAT_MODULES)
    }
    for module, name in floats.items():
        if isinstance(module, TrainingModule):
            raise embq.ArgumentError(f"{label(name, module)} is from prepare_qat; use convert")
        _swapping.refuse_losses(name, module, _swapping.losses_of_float(module))
    if not untie:
        refuse_other_users(model, floats)
    weights: dict[Any, tuple[str, QuantizedWeight]] = {}
    replacements: dict[nn.Module, nn.Module] = {}
    for module, chosen in formats.items():
        name = names[module][0]
        if module in floats:
            values: torch.Tensor = module.get_parameter("weight")
            if (key := identity_of(values)) not in weights:
                weights[key] = name, QuantizedWeight.from_float(values, chosen, method, name=name)
            first, weight = weights[key]
            _swapping.refuse_two_formats(first, weight.format, name, chosen)
            replacements[module] = counterpart(module, weight)
        elif not isinstance(module, QuantizedEmbedding | QuantizedEmbeddingBag):
            _swapping.refuse_losses(name, module, _swapping.losses_of_any(module))
            take_over = (
                _take_over_torchrec if _is_torchrec_quantized(module) else _take_over_pytorch
            )
            replacements[module] = take_over(name, module)
    return _swapping.replace(model, replacements)
