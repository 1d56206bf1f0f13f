"""From float modules to training ones, and from those to quantized ones."""

import warnings
from itertools import chain
from typing import Any

import torch.distributed as dist
from torch import nn

import embq
from embq.torch import _swapping
from embq.torch._collection import torchrec
from embq.torch._fake_quantize import FakeQuantize
from embq.torch._quantize import choose_tables, counterpart, is_float, refuse_other_users
from embq.torch._swapping import Formats, identity_of, label
from embq.torch._training import Peers, QATEmbedding, QATEmbeddingBag, TrainingModule
from embq.torch._weight import QuantizedWeight

_SETTINGS = ("padding_idx", "scale_grad_by_freq", "sparse")
_BAG_SETTINGS = ("mode", "include_last_offset")


def _training_module(module: Any, fake: FakeQuantize, peers: Peers) -> TrainingModule:
    is_bag = isinstance(module, nn.EmbeddingBag)
    settings = {name: getattr(module, name) for name in _SETTINGS + _BAG_SETTINGS * is_bag}
    made = (QATEmbeddingBag if is_bag else QATEmbedding)(
        len(module.weight), module.weight.shape[1], device="meta", **settings
    )
    made.weight, made.weight_fake_quant, made.peers = module.weight, fake, peers
    return made


def prepare_qat(
    model: nn.Module,
    format: Formats = "int8",
    *,
    scheme: str = "current",
    averaging: float = 0.01,
    group: dist.ProcessGroup | None = None,
    sync: bool = True,
    untie: bool = False,
) -> nn.Module:
    """Swaps the model's embedding modules, in place, for ones that train through quantization.

    They keep their parameters. `format` and `untie` are as for `quantize`. Under torch.distributed
    a training step is collective over `group`, unless `sync` is False.
    """
    names, formats = choose_tables(model, format, "trained through quantization")
    floats: dict[nn.Module, str] = {}
    for module, name in names.items():
        if (
            isinstance(module, TrainingModule)
            and module.weight_fake_quant.format == formats[module]
        ):
            continue
        if isinstance(module, TrainingModule) or not is_float(module):
            warnings.warn(
                f"{label(name, module)} stays as it is, since it is quantized or prepared already; "
                f"to train it for {formats[module]}, prepare the float model",
                stacklevel=2,
            )
            continue
        losses = chain(_swapping.losses_of_float(module), _swapping.losses_of_subclass(module))
        _swapping.refuse_losses(floats.setdefault(module, name), module, losses)
    if not untie:
        refuse_other_users(model, floats)
    fakes: dict[Any, tuple[str, FakeQuantize]] = {}
    replacements: dict[nn.Module, nn.Module] = {}
    for module, name in floats.items():
        weight = module.get_parameter("weight")
        if (key := identity_of(weight)) not in fakes:
            settings: dict[str, Any] = {"scheme": scheme, "averaging": averaging}
            fakes[key] = (
                name,
                FakeQuantize(formats[module], len(weight), device=weight.device, **settings),
            )
        first, fake = fakes[key]
        _swapping.refuse_two_formats(first, fake.format, name, formats[module])
        replacements[module] = _training_module(module, fake, Peers(group, sync))
    return _swapping.replace(model, replacements)


def convert(model: nn.Module) -> nn.Module:
    """Swaps the modules of `prepare_qat`, in place, for quantized ones with their eval output."""
    names = _swapping.names_of(model, lambda module: isinstance(module, TrainingModule))
    weights: dict[FakeQuantize, QuantizedWeight] = {}
    replacements: dict[nn.Module, nn.Module] = {}
    for module, (name, *_) in names.items():
        assert isinstance(module, TrainingModule)
        _swapping.refuse_losses(name, module, _swapping.losses_of_any(module))
        if hasattr(module.weight, "placements"):
            raise embq.ArgumentError(f"{label(name, module)} is a DTensor; use embq.torch.publish")
        if (fake := module.weight_fake_quant) not in weights:
            weights[fake] = QuantizedWeight.from_float(
                module.weight, fake.format, name=name, observer=module.observer()
            )
        replacements[module] = counterpart(module, weights[fake])
    model = _swapping.replace(model, replacements)
    torchrec.fuse_swapped(model)
    return model
