"""Loading the modules of sentence-transformers that are one table, and no transformers model."""

from functools import wraps
from typing import Any

import torch

from embq.torch._quantize import swap_float
from embq.torch._state import FORMAT, ROWS, from_own, read_format
from embq.torch._weight import QuantizedWeight


def install(kind: Any, table: str) -> None:
    """Its `load` reads the state, and gives the weight of the module `table` to its constructor."""
    read, construct = kind.load_torch_weights.__func__, kind.__init__

    @wraps(read)
    def load_torch_weights(*args: Any, **kwargs: Any) -> Any:
        state = read(*args, **kwargs)
        if isinstance(state, dict) and (rows := state.get(f"{table}.{ROWS}")) is not None:
            state[f"{table}.weight"] = from_own(rows, *read_format(state.get(f"{table}.{FORMAT}")))
        return state

    @wraps(construct)
    def take_quantized(
        self: Any, tokenizer: Any, embedding_weights: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        if not isinstance(embedding_weights, QuantizedWeight):
            construct(self, tokenizer, embedding_weights, *args, **kwargs)
            return
        with torch.device("meta"):
            construct(self, tokenizer, torch.empty(embedding_weights.shape), *args, **kwargs)
        setattr(self, table, swap_float(getattr(self, table), embedding_weights))

    kind.load_torch_weights, kind.__init__ = classmethod(load_torch_weights), take_quantized
