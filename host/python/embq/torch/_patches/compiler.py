"""A fault of torch 2.5's compiler, which would stop it from running a sharded lookup."""

from typing import Any

import torch


def keep_argument_types(lowering: Any) -> None:
    """Before 2.6, Inductor casts all the tensors that an ordered operator takes to one type."""
    ordered = torch.ops.higher_order.with_effects
    casting = lowering.lowerings[ordered]

    def lower(token: Any, operator: Any, *args: Any, **kwargs: Any) -> Any:
        chosen = casting.__wrapped__ if operator.namespace == "embq" else casting
        return chosen(token, operator, *args, **kwargs)

    lowering.lowerings[ordered] = lower
