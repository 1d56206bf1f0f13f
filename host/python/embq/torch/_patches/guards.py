"""Errors for two things that other libraries would get wrong in silence."""

from functools import wraps
from typing import Any

import embq
from embq.torch._state import FORMAT, ROWS
from embq.torch._training import TrainingModule


def refuse_to_shard_training(sharded: Any) -> None:
    """TorchRec rebuilds a collection from its configs, which drops the modules of prepare_qat."""
    construct = sharded.__init__

    @wraps(construct)
    def checked(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        for name, table in module.named_modules():
            if isinstance(table, TrainingModule):
                raise embq.ArgumentError(
                    f"'{name}' is from prepare_qat, and sharding its collection would train it in "
                    "floats; leave that collection unsharded, or train it in floats and use "
                    "embq.torch.publish"
                )
        construct(self, module, *args, **kwargs)

    sharded.__init__ = checked


def check_stored_shapes(planner: Any) -> None:
    """Before 2.6, a distributed checkpoint fills a tensor from one of any other shape."""
    plan = planner.create_default_local_load_plan

    @wraps(plan)
    def checked(state_dict: Any, metadata: Any, *args: Any, **kwargs: Any) -> Any:
        for key, tensor in state_dict.items():
            saved = getattr(metadata.state_dict_metadata.get(key), "size", None)
            if key.endswith((ROWS, FORMAT)) and saved is not None and saved != tensor.shape:
                raise embq.ArgumentError(
                    f"'{key}' is stored as {list(saved)}, but the module's is "
                    f"{list(tensor.shape)}, so the table has another format or shape"
                )
        return plan(state_dict, metadata, *args, **kwargs)

    planner.create_default_local_load_plan = checked
