"""State that is handed out as a copy, and written back if it is changed in place.

A state_dict's tensors are the module's own, and torch.distributed.checkpoint.load relies on it.
Where that cannot be, such a change reaches the module at its next use.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor

State = dict[str, Tensor]


class _Copy:
    def __init__(self, state: State, write_back: Callable[[State], None]) -> None:
        self.state = state
        self.versions = self.current_versions()
        self.write_back = weakref.WeakMethod(write_back)
        self.users = len(state)

    def current_versions(self) -> list[int]:
        return [tensor._version for tensor in self.state.values()]

    def drop_user(self) -> None:
        self.users -= 1
        if not self.users and self.versions == self.current_versions():
            _retire(self)


outstanding: dict[_Copy, Any] = {}
switches: list[Callable[[bool], None]] = []  # each is told whether any are outstanding
_switching = threading.RLock()
os.register_at_fork(
    before=_switching.acquire, after_in_parent=_switching.release, after_in_child=_switching.release
)


def _tell_switches() -> None:
    with _switching:
        for switch in switches:
            switch(bool(outstanding))


def _retire(copy: _Copy) -> None:
    outstanding.pop(copy, None)
    _tell_switches()


def hand_out(state: State, write_back: Callable[[State], None]) -> State:
    """`write_back` is a method. The tensors were made outside inference mode."""
    copy = _Copy(state, write_back)
    outstanding[copy] = None
    _tell_switches()
    aliases = {key: tensor.detach() for key, tensor in state.items()}
    for alias in aliases.values():
        weakref.finalize(alias, copy.drop_user).atexit = False
    return aliases


def apply_changes() -> None:
    for copy in list(outstanding):
        if (versions := copy.current_versions()) == copy.versions:
            continue
        copy.versions = versions
        if not copy.users:
            _retire(copy)
        if write_back := copy.write_back():
            write_back(copy.state)
