"""Finding a model's embedding modules, and putting others in their places."""

from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

import embq
from embq._formats import format_name, format_number

Formats: TypeAlias = str | Mapping[str, str | None] | Callable[[str, nn.Module], str | None]

_HOOKS = {
    "forward hooks": ("_forward_hooks", "_forward_pre_hooks"),
    "backward hooks": ("_backward_hooks", "_backward_pre_hooks"),
    "state_dict hooks": (
        "_state_dict_hooks",
        "_state_dict_pre_hooks",
        "_load_state_dict_pre_hooks",
        "_load_state_dict_post_hooks",
    ),
}


def _inside_wrapper(module: nn.Module) -> nn.Module | None:
    """A state_dict's names leave out TorchRec's wrapper, and the DistributedDataParallel in it."""
    inner = module._modules.get("_dmp_wrapped_module")
    return inner.module if isinstance(inner, nn.parallel.DistributedDataParallel) else inner


def names_of(
    model: nn.Module,
    wanted: Callable[[nn.Module], bool],
    is_closed: Callable[[nn.Module], bool] = lambda _: False,
) -> dict[nn.Module, list[str]]:
    """All the names of each module that is wanted. Nothing is looked for inside a closed one.

    TorchRec's sharded modules hide their children from `named_modules`.
    """
    found: dict[nn.Module, list[str]] = {}
    waiting = [("", model)]
    while waiting:
        name, module = waiting.pop()
        if wanted(module):
            found.setdefault(module, []).append(name)
        if (inner := _inside_wrapper(module)) is not None:
            waiting.append((name, inner))
        elif not is_closed(module):
            children = [(key, one) for key, one in module._modules.items() if one is not None]
            waiting += [(f"{name}.{key}" if name else key, one) for key, one in reversed(children)]
    return found


def label(name: str, module: nn.Module) -> str:
    return f"'{name}'" if name else f"the {type(module).__name__}"


def choose_formats(
    formats: Formats, modules: Mapping[nn.Module, list[str]]
) -> dict[nn.Module, str]:
    """The format of each module that is to have one."""
    globs: list[str] = []
    if isinstance(formats, Mapping):
        every_name = {name for names in modules.values() for name in names}
        globs = sorted(
            (key for key in formats if set(key) & set("*?[")), key=lambda key: key != "*"
        )
        for pattern in formats:
            if pattern not in every_name and not any(matches(name, pattern) for name in every_name):
                alike = min(every_name, key=lambda name: (pattern not in name, name), default=None)
                hint = f"; they have names such as '{alike}'" if alike else ""
                raise embq.ArgumentError(f"'{pattern}' matches no embedding module{hint}")
    elif not callable(formats):
        format_number(formats)
    chosen = {}
    for module, names in modules.items():
        wishes = {
            wish and format_name(format_number(wish))
            for wish in _wishes(formats, globs, module, names)
        }
        if len(wishes) > 1:
            raise embq.ArgumentError(f"{names} are one module, but are given different formats")
        if wish := next(iter(wishes), None):
            chosen[module] = wish
    return chosen


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _wishes(
    formats: Formats, globs: list[str], module: nn.Module, names: list[str]
) -> list[str | None]:
    if isinstance(formats, str):
        return [formats]
    if callable(formats):
        return [formats(name, module) for name in names]
    # Exact names win, or else the last glob that matches, or else "*".
    exact = [formats[name] for name in names if name in formats]
    return exact or [formats[key] for key in globs if any(matches(n, key) for n in names)][-1:]


def losses_of_any(module: nn.Module) -> Iterator[str]:
    """What the module that replaces it would not do."""
    for kind, attributes in _HOOKS.items():
        if any(getattr(module, attribute) for attribute in attributes):
            yield f"its {kind}"
    if type(module).__call__ is not nn.Module.__call__:
        yield f"the __call__ of {type(module).__name__}"
    if "forward" in vars(module):
        yield "its own forward"


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def extras_of(module: nn.Module) -> set[str]:
    return {*module._parameters, *module._buffers, *module._modules} - {"weight"}


def losses_of_float(module: nn.Module) -> Iterator[str]:
    """What a quantized module could not do, even underneath a subclass of PyTorch's."""
    kept = ("the __call__", "its forward hooks")
    yield from (loss for loss in losses_of_any(module) if not loss.startswith(kept))
    if module.max_norm is not None:
        yield "max_norm"
    weight = module._parameters.get("weight")
    if weight is None:
        yield "its parametrized weight"
    elif type(weight) not in (nn.Parameter, Tensor) or weight.layout != torch.strided:
        yield f"a weight that is a {type(weight).__name__} with layout {weight.layout}"


def losses_of_subclass(module: nn.Module) -> Iterator[str]:
    """What a module that replaces a float one would not do besides."""
    base = nn.EmbeddingBag if isinstance(module, nn.EmbeddingBag) else nn.Embedding
    for name in ("forward", "__call__"):
        if getattr(type(module), name) is not getattr(base, name):
            yield f"the {name} of {type(module).__name__}"
    if has_forward_hooks(module):
        yield "its forward hooks"
    if extra := extras_of(module):
        yield f"its {', '.join(sorted(extra))}"


def refuse_losses(name: str, module: nn.Module, losses: Iterator[str]) -> None:
    if listed := list(losses):
        raise embq.ArgumentError(
            f"{label(name, module)} cannot keep {', or '.join(listed)}; "
            f"to leave it as it is, give {{{name!r}: None, '*': FORMAT}} as the format"
        )


def refuse_two_formats(first: str, first_format: str, name: str, format: str) -> None:
    if format != first_format:
        raise embq.ArgumentError(
            f"'{first}' and '{name}' share a weight, but are given different formats"
        )


def identity_of(tensor: Tensor) -> Any:
    """Equal for tensors that are one weight."""
    if type(tensor) not in (nn.Parameter, Tensor) or tensor.layout != torch.strided:
        return id(tensor)
    address = tensor.data_ptr()
    return (address, tensor.shape, tensor.stride(), tensor.dtype) if address else id(tensor)


def replace(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> nn.Module:
    for old, new in replacements.items():
        if new is not old:
            new.train(old.training)
    for parent in names_of(model, lambda _: True):
        for name, child in list(parent._modules.items()):
            if child is not None and replacements.get(child, child) is not child:
                setattr(parent, name, replacements[child])
    return replacements.get(model, model)
