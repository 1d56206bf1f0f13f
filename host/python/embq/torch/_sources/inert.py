"""Unpickling a torch.save file that holds objects beside its tensors, with none of their code run.

Only the functions that rebuild plain tensors are looked up. Any other name gives a stand-in, which
keeps what the pickle feeds it and does nothing.
"""

import pickle
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch

# No model needs these, so a file that names one is refused as PyTorch refuses it.
_SUSPECT_MODULES = ("os", "posix", "nt", "sys", "subprocess")
_REBUILDERS = {
    *("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_qtensor"),
    "_rebuild_meta_tensor_no_storage",
}


class Inert:
    """What an object of the class `stands_for` was given."""

    stands_for = ""
    arguments: Any = ()
    state: Any = None

    def __new__(cls, *arguments: Any, **named: Any) -> "Inert":
        made = super().__new__(cls)
        made.arguments, made.items = (*arguments, *named.values()), {}
        return made

    def __init__(self, *arguments: Any, **named: Any) -> None:
        self.items: dict[Any, Any]

    def __call__(self, *arguments: Any) -> "Inert":
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value


def _stand_in(name: str) -> type[Inert]:
    return type("Inert", (Inert,), {"stands_for": name})


def _from_type(rebuild: Callable[..., Any], kind: Any, arguments: Any, _state: Any) -> Any:
    """A subclass's values may mean anything, such as packed codes."""
    tensor = rebuild(*arguments)
    is_plain = kind.stands_for in ("torch.Tensor", "torch.nn.parameter.Parameter")
    return tensor if is_plain else kind(tensor)


_SUBSTITUTES: dict[tuple[str, str], Callable[..., Any]] = {
    ("torch._tensor", "_rebuild_from_type_v2"): _from_type,
    ("torch._utils", "_rebuild_parameter_with_state"): lambda data, *_: data,
    ("torch._utils", "_rebuild_parameter"): lambda data, *_: data,
    ("collections", "OrderedDict"): OrderedDict,
    ("torch", "Size"): torch.Size,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module in _SUSPECT_MODULES:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is refused")
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype | torch.qscheme):
            return vars(torch)[name]
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return types.SimpleNamespace(dtype=torch.uint8)
        function = _SUBSTITUTES.get((module, name))
        if not function and module == "torch._utils" and name in _REBUILDERS:
            function = vars(torch._utils)[name]
        # A pickle can set attributes of whatever it is given, so it gets nothing that is shared.
        return (lambda *given: function(*given)) if function else _stand_in(f"{module}.{name}")

    def load(self) -> Any:
        """Files from before PyTorch 1.6 have each module's source, which is not to be acted on."""
        if theirs := getattr(self, "persistent_load", None):
            self.persistent_load = lambda key: (  # type: ignore[method-assign]
                theirs(key) if key[0] in ("storage", b"storage") else key[1]
            )
        return super().load()


def pickle_module() -> Any:
    """For torch.load."""
    return types.SimpleNamespace(
        __name__=__name__,
        Unpickler=_Unpickler,
        load=lambda file, **options: _Unpickler(file, **options).load(),
    )
