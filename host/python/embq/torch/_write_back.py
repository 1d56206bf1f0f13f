"""State that is handed out as a copy, and written back if it is changed in place.

A state_dict's tensors are the module's own, and torch.distributed.checkpoint.load relies on it.
Where that cannot be, such a change reaches the module at its next use.
"""

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor

State = dict[str, Tensor]


class _Loan:
    def __init__(self, state: State, write_back: Callable[[State], None]) -> None:
        self.state = state
        self.versions = self.current_versions()
        self.write_back = weakref.WeakMethod(write_back)
        self.borrowers = len(state)

    def current_versions(self) -> list[int]:
        return [tensor._version for tensor in self.state.values()]

    def give_up(self) -> None:
        self.borrowers -= 1
        if not self.borrowers and self.versions == self.current_versions():
            outstanding.pop(self, None)


outstanding: dict[_Loan, Any] = {}


def lend(state: State, write_back: Callable[[State], None]) -> State:
    """`write_back` is a method. The tensors were made outside inference mode."""
    loan = _Loan(state, write_back)
    outstanding[loan] = None
    aliases = {key: tensor.detach() for key, tensor in state.items()}
    for alias in aliases.values():
        weakref.finalize(alias, loan.give_up).atexit = False
    return aliases


def settle() -> None:
    for loan in list(outstanding):
        if (versions := loan.current_versions()) == loan.versions:
            continue
        loan.versions = versions
        if not loan.borrowers:
            outstanding.pop(loan, None)
        if write_back := loan.write_back():
            write_back(loan.state)
