"""The handle by which PyTorch's schedulers set a fused optimizer's learning rate."""

import sys
from collections.abc import Callable
from typing import Any

import torch

import embq
from embq._devices import Device, Event


def is_capturing(device: Device) -> bool:
    return device.is_cuda and Event(device).is_captured


class FusedOptimizer(torch.optim.Optimizer):
    """It has one group, whose "lr" the next backward pass takes. It has no state of its own.

    The tables are updated in the backward pass, so `step` and `zero_grad` only pass the learning
    rate on, which a captured graph needs. TorchRec's CombinedOptimizer takes it.
    """

    def __init__(self, optimizer: embq.Optimizer) -> None:
        defaults = {"lr": optimizer.lr, "_save_param_groups": False}
        torch.optim.Optimizer.__init__(self, [torch.empty(0)], defaults)
        self.param_groups[0]["params"].clear()  # torch takes no group that is empty at first
        self._optimizer, self._sent = optimizer, optimizer.lr
        self.params: dict[str, torch.Tensor] = {}

    def send_learning_rate(self) -> None:
        """A graph that captured the setting would undo the schedule at each replay."""
        group, optimizer = self.param_groups[0], self._optimizer
        if optimizer.lr != self._sent:  # it was set there
            group["lr"] = self._sent = optimizer.lr
        if float(group["lr"]) != self._sent and not is_capturing(optimizer._lookup._device):
            optimizer.lr = float(group["lr"])
            self._sent = optimizer.lr

    def state_dict(self) -> Any:
        """TorchRec's way leaves the learning rate out, but its wrappers add params that need it."""
        return super().state_dict() if self.params else torch.optim.Optimizer.state_dict(self)

    def load_state_dict(self, state_dict: Any) -> None:
        if self.params:
            super().load_state_dict(state_dict)
        else:
            torch.optim.Optimizer.load_state_dict(self, state_dict)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        self.send_learning_rate()
        return closure() if closure else None

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.send_learning_rate()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise embq.ArgumentError("it trains only its tables; give parameters another optimizer")
        torch.optim.Optimizer.add_param_group(self, param_group)

    def save_param_groups(self, save: bool) -> None:
        self.defaults["_save_param_groups"] = save

    def post_load_state_dict(self) -> None:
        self.send_learning_rate()


def fuse(optimizer: embq.Optimizer) -> FusedOptimizer:
    """In a program that has TorchRec, it is a KeyedOptimizer too."""
    keyed = sys.modules.get("torchrec.optim.keyed")
    bases = (FusedOptimizer, keyed.KeyedOptimizer) if keyed else (FusedOptimizer,)
    made: FusedOptimizer = type("FusedOptimizer", bases, {})(optimizer)
    return made
