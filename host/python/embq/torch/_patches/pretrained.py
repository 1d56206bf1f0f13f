"""Quantized tables in transformers' save_pretrained and from_pretrained.

A saved model's config lists its tables, and its files hold each as a state_dict does. They also
hold a short text under the float weight's name. With no embq, transformers skips the unknown method
and would make up the missing weight, but it refuses one of the wrong shape.
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
import transformers
from torch import nn
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

import embq
from embq._formats import format_number
from embq.torch import _quantize, _swapping
from embq.torch._state import FORMAT, ROWS, WeightHolder, from_own, read_format
from embq.torch._weight import QuantizedWeight

_METHOD, _VERSION = "embq", 1
_LIST_TIES = "get_expanded_tied_weights_keys"  # transformers 4 has no such method
_NOTICE = b"This table is quantized. Import embq.torch before you load the model."


class EmbqConfig(QuantizationConfigMixin):
    """`tables` has each one's format and modules. `untied` names floats that were tied to one."""

    def __init__(
        self, tables: Any = (), untied: Any = (), version: int = _VERSION, **_: Any
    ) -> None:
        if version != _VERSION:
            raise embq.FileError(f"the model was saved by a later embq, with version {version}")
        self.quant_method = _METHOD  # type: ignore[assignment]
        self.tables, self.untied, self.version = list(tables), list(untied), version


def _at(model: nn.Module, name: str) -> Any:
    """The parameter or module of that name, or None."""
    found: Any = model
    for step in name.split("."):
        found = getattr(found, step, None)
    return found


def _is_quantized(model: nn.Module, name: str) -> bool:
    return isinstance(_at(model, name), QuantizedWeight)


def _own_name(model: Any, saved: str) -> str | None:
    """The model may have been saved with a head and be loaded without, or the reverse."""
    prefix = f"{model.base_model_prefix}."
    choices = (saved, saved.removeprefix(prefix), prefix + saved)
    return next((name for name in choices if _at(model, name) is not None), None)


class EmbqQuantizer(HfQuantizer):
    """While the files are read, a float module has buffers for its rows, and a weight on meta."""

    requires_calibration = True  # a float model is quantized by embq.torch.quantize
    is_trainable = True

    def is_serializable(self, *args: Any, **kwargs: Any) -> bool:
        return True

    def validate_environment(self, *args: Any, **kwargs: Any) -> None:
        if not hasattr(transformers.PreTrainedModel, _LIST_TIES):
            raise embq.ArgumentError(
                "a model with quantized tables loads in transformers 5 or later"
            )

    def _process_model_before_weight_loading(self, model: Any, **kwargs: Any) -> Any:
        config: Any = self.quantization_config
        ties = dict(getattr(model, "all_tied_weights_keys", {}))
        self._tables: list[tuple[str, list[str]]] = []
        for table in config.tables:
            names = [own for name in table["modules"] if (own := _own_name(model, name))]
            if names:
                self._tables.append((table["format"], names))
                self._set_aside(model, table["format"], names)
        by_weight = {f"{name}.weight": names for _, names in self._tables for name in names}
        untied = {_own_name(model, name) for name in config.untied}
        self._users: list[tuple[str, str]] = []  # a tensor's name, and a module of its table
        for pair in ties.items():
            if owners := [by_weight[name][0] for name in pair if name in by_weight]:
                del model.all_tied_weights_keys[pair[0]]
                self._users += [
                    (name, owners[0])
                    for name in pair
                    if name not in by_weight and name not in untied
                ]
        for table in config.tables:
            owner = next(filter(None, (_own_name(model, one) for one in table["modules"])), None)
            users = filter(None, (_own_name(model, one) for one in table.get("users", ())))
            self._users += [(name, owner) for name in users if owner]
        for name, _ in self._users:
            _keep_on_meta(*_parent_of(model, name))
        ignored = {
            rf"(^|\.){re.escape(name)}\.(weight|{ROWS}|{FORMAT})$"
            for table in config.tables
            for name in table["modules"]
        }
        known = model._keys_to_ignore_on_load_unexpected or []  # a list or a set, by version
        is_set = isinstance(model._keys_to_ignore_on_load_unexpected, set)
        model._keys_to_ignore_on_load_unexpected = (set if is_set else list)({*known, *ignored})
        return model

    @staticmethod
    def _set_aside(model: Any, format: str, names: list[str]) -> None:
        for name in names:
            if not _quantize.is_float(module := model.get_submodule(name)):
                raise embq.FileError(
                    f"'{name}' was saved as a table, but is a {type(module).__name__}"
                )
            _keep_on_meta(module, "weight")
        holder = model.get_submodule(names[0])
        rows, dim = holder.weight.shape
        shapes = {
            ROWS: (rows, embq.row_bytes(format, dim)),
            FORMAT: (format_number(format) + 1, dim),
        }
        for key, shape in shapes.items():
            holder.register_buffer(key, torch.empty(shape, dtype=torch.uint8, device="meta"))

    def _process_model_after_weight_loading(self, model: Any, **kwargs: Any) -> Any:
        weights: dict[nn.Module, QuantizedWeight] = {}
        for format, names in self._tables:
            holder = model.get_submodule(names[0])
            rows, marker = holder._buffers.pop(ROWS), holder._buffers.pop(FORMAT)
            shape = list(holder.weight.shape)
            was_read = all(getattr(one, "_is_hf_initialized", False) for one in (rows, marker))
            if not was_read and "disk" in getattr(model, "hf_device_map", {}).values():
                raise embq.ArgumentError(
                    f"table '{names[0]}' was not read, and a table cannot be offloaded to disk; "
                    "give it a device in the device_map"
                )
            if not was_read or (len(rows), *read_format(marker)) != (shape[0], format, shape[1]):
                raise embq.FileError(
                    f"the files have no {format} table '{names[0]}' of shape {shape}"
                )
            try:
                weight = from_own(rows, format, holder.weight.shape[1])
            except embq.Error as error:
                raise type(error)(f"table '{names[0]}': {error}") from None
            weight.dtype = holder.weight.dtype
            weights |= {model.get_submodule(name): weight for name in names}
        for name, owner in self._users:
            user, own = _parent_of(model, name)
            _quantize.tie(user, own, weight := weights[model.get_submodule(owner)])
            _bring_to_table(user, weight.device)
        _swapping.replace(model, {one: _swap_dispatched(one, weights[one]) for one in weights})
        # It is now as embq.torch.quantize leaves a model, which can be cast and trained.
        for name in ("hf_quantizer", "quantization_method", "is_quantized"):
            vars(model).pop(name, None)
        for config in (one.config for one in model.modules() if hasattr(one, "base_model_prefix")):
            vars(config).pop("quantization_config", None)
            vars(config).pop("_is_quantized", None)
        return model


def _bring_to_table(user: Any, device: torch.device) -> None:
    """A device map is made while the tie is hidden, so it may have put the layer elsewhere."""
    if (hook := getattr(user, "_hf_hook", None)) is not None:
        hook.execution_device = device
        for tensor in (*user.parameters(recurse=False), *user.buffers(recurse=False)):
            tensor.data = tensor.data if tensor.is_meta else tensor.data.to(device)


def _swap_dispatched(module: nn.Module, weight: QuantizedWeight) -> nn.Module:
    """Under a device map, a hook of accelerate's brings each module its inputs."""
    if not hasattr(module, "_hf_hook"):
        return _quantize.swap_float(module, weight)
    from accelerate import hooks

    hooks.remove_hook_from_module(module)
    vars(module).pop("forward", None)  # that leaves the float module's own here
    hook = hooks.AlignDevicesHook(weight.device, io_same_device=True)
    return hooks.add_hook_to_module(_quantize.swap_float(module, weight), hook)  # type: ignore[no-any-return]


def _parent_of(model: nn.Module, name: str) -> tuple[nn.Module, str]:
    path, _, own = name.rpartition(".")
    return model.get_submodule(path), own


def _keep_on_meta(module: nn.Module, name: str) -> None:
    """A plain attribute is neither loaded nor allocated, and code that reads it still runs."""
    if (weight := module._parameters.pop(name, None)) is not None:
        vars(module)[name] = stand_in = torch.empty_like(weight, device="meta")
        stand_in._is_hf_initialized = True  # type: ignore[attr-defined]


def _describe(model: Any, ties: Mapping[str, str]) -> EmbqConfig:
    tables: dict[nn.Module, dict[str, Any]] = {}
    holders = _swapping.names_of(model, lambda one: isinstance(one, QuantizedWeight))
    for weight, names in holders.items():
        own = [name for name in names if isinstance(_parent_of(model, name)[0], WeightHolder)]
        tables[weight] = {
            "format": weight.format,
            "modules": [name.removesuffix(".weight") for name in own],
        }
        if users := [name for name in names if name not in own]:
            tables[weight]["users"] = users
    broken = (pair for pair in ties.items() if any(_is_quantized(model, name) for name in pair))
    untied = {name for pair in broken for name in pair if not _is_quantized(model, name)}
    return EmbqConfig(tables.values(), sorted(untied))


@contextmanager
def _marked(model: Any, config: EmbqConfig | None) -> Iterator[None]:
    """A model that was built from a saved one's config has a list that is not its own."""
    other = getattr(model.config, "quantization_config", None)
    method = (
        other.get("quant_method")
        if isinstance(other, dict)
        else getattr(other, "quant_method", None)
    )
    if method == _METHOD:
        del model.config.quantization_config
    elif other is not None and config is not None:
        raise embq.ArgumentError(
            f"a config has room for one quantization method, and this model has {method} too; "
            "save the tables with embq.torch.save instead"
        )
    if config is not None:
        model.config.quantization_config = config
    try:
        yield
    finally:
        if config is not None:
            del model.config.quantization_config


def _showing_tables(model: nn.Module) -> nn.Module:
    """A stand-in with quantized weights among its buffers, where tied names are looked for."""
    named = model.named_modules(remove_duplicate=False)
    if not (tables := [pair for pair in named if isinstance(pair[1], QuantizedWeight)]):
        return model
    shown = object.__new__(type(model))
    vars(shown).update(
        vars(model), named_buffers=lambda **options: [*model.named_buffers(**options), *tables]
    )
    return shown


def _tie_of_head(model: Any) -> dict[str, str]:
    if (head := model.get_output_embeddings()) is None:
        return {}
    names = {module: f"{name}.weight" for name, module in model.named_modules()}
    return {names[head]: names[model.get_input_embeddings()]}


def install(pretrained: Any) -> None:
    register_quantization_config(_METHOD)(EmbqConfig)
    register_quantizer(_METHOD)(EmbqQuantizer)
    save, list_ties = pretrained.save_pretrained, getattr(pretrained, _LIST_TIES, _tie_of_head)

    # Marking the model when it is quantized would miss one of which only a part was given.
    @wraps(save)
    def save_pretrained(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(one, QuantizedWeight) for one in self.modules()):
            with _marked(self, None):
                return save(self, *args, **kwargs)
        call = inspect.signature(save).bind(self, *args, **kwargs)
        state = dict(call.arguments.get("state_dict") or self.state_dict())
        for key in [key for key in state if key.endswith(f".{ROWS}")]:
            state[key.removesuffix(ROWS) + "weight"] = torch.tensor(
                list(_NOTICE), dtype=torch.uint8
            )
        call.arguments["state_dict"] = state
        ties = {
            f"{prefix}.{target}".lstrip("."): f"{prefix}.{source}".lstrip(".")
            for prefix, part in self.named_modules()
            if isinstance(part, pretrained)
            for target, source in list_ties(_showing_tables(part)).items()
        }
        with _marked(self, _describe(self, ties)):
            return save(*call.args, **call.kwargs)

    # quantize has settled a table's ties, so tie_weights leaves them as they are.
    @wraps(list_ties)
    def list_float_ties(self: Any, *args: Any, **kwargs: Any) -> dict[str, str]:
        pairs = list_ties(_showing_tables(self), *args, **kwargs).items()
        return dict(pair for pair in pairs if not any(_is_quantized(self, name) for name in pair))

    @wraps(measure := pretrained.get_memory_footprint)
    def get_memory_footprint(self: Any, *args: Any, **kwargs: Any) -> Any:
        tables = (one for one in self.modules() if isinstance(one, QuantizedWeight))
        return measure(self, *args, **kwargs) + sum(one.memory.nbytes for one in tables)

    pretrained.save_pretrained = save_pretrained
    pretrained.get_memory_footprint = get_memory_footprint
    if hasattr(pretrained, _LIST_TIES):
        setattr(pretrained, _LIST_TIES, list_float_ties)
