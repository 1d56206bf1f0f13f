"""The lookups as PyTorch's operators, which take only tensors and numbers.

libembq_torch defines them where it can, and otherwise they are defined here with the same schemas.
Their shapes and gradients are always Python's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops import effects

from embq.torch import _write_back
from embq.torch._ops import gradient, in_python, shapes
from embq.torch._ops.in_python import KERNEL_DTYPES, flatten_bags
from embq.torch._ops.native import native
from embq.torch._tensor_like import is_jit_tracing

_BATCH = "Tensor indices, Tensor? offsets, Tensor? weights"
_KEYS = "int[]? keys=None, int key_count=0, Tensor? batch_sizes=None, Tensor? inverse_indices=None"
_LOOKUP = (
    f"Tensor[] tables, int[] features, {_BATCH}, int dtype, bool tolerate_bad_ids=False, {_KEYS}"
)
_BEFORE_SIZES = 3  # of the arguments after the dtype
_ONE_TABLE = "Tensor table, int[] feature, Tensor indices"

# torch.library.custom_op would add 20 microseconds to each call.
_library = torch.library.Library("embq", "FRAGMENT")
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}


def _define(
    name: str,
    arguments: str,
    run: Callable[..., Any],
    predict: Callable[..., Any],
    has_native: bool = True,
) -> Any:
    if not (native and has_native):
        _library.define(f"{name}({arguments}) -> Tensor")
        _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"embq::{name}", predict, lib=_library)
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.embq, packet), overload or "default")
    IMPLEMENTATIONS[operator] = run
    return operator


_lookup = _define("lookup.many", _LOOKUP, in_python.lookup, shapes.lookup)
_embedding = _define("lookup.embedding", _ONE_TABLE, in_python.embedding, shapes.embedding)
_bag = _define(
    "lookup.bag",
    f"{_ONE_TABLE}, Tensor? offsets, Tensor? weights, bool include_last_offset",
    in_python.bag,
    shapes.bag,
)
_differentiable = _define("differentiable_lookup", _LOOKUP, in_python.lookup, shapes.lookup)
_sharded = _define(
    "sharded_lookup",
    f"Tensor token, int features, int columns, {_BATCH}, int dtype, bool is_pooled=True, {_KEYS}",
    in_python.sharded_lookup,
    shapes.sharded_lookup,
)
_no_gradient = _define(
    "no_gradient_for_per_sample_weights",
    "Tensor output, Tensor weights",
    in_python.no_gradient,
    shapes.no_gradient,
)
_weights_gradient = _define(
    "weights_gradient", gradient.ARGUMENTS, gradient.compute, gradient.predict, False
)
torch.library.register_autograd(
    _differentiable, gradient.backward, setup_context=gradient.set_up_context, lib=_library
)
torch.library.register_autograd(_no_gradient, gradient.refuse, lib=_library)

# A compiler may move or drop a pure operator, and the ranks' messages would then cross.
effects._register_effectful_op(_sharded, effects._EffectType.ORDERED)

# The compiler's CUDA graphs must leave these out. Each rank would capture the first by its own
# batches, the second is also for sizes that are read on the host, and the third waits for the GPU.
# The stable C functions cannot give an operator a tag.
if hasattr(torch.Tag, "cudagraph_unsafe"):
    for _operator in (_sharded, _differentiable, _weights_gradient):
        _operator._tags = [*_operator.tags, torch.Tag.cudagraph_unsafe]


def _as_first_release(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Release 0.1's operator has a ScalarType as its last argument."""
    return lambda *call: operator(*call[:-1], _number_of(call[-1])).to(call[-1])


def _number_of(dtype: torch.dtype) -> int:
    """For a dtype that no kernel writes, it is float32's."""
    return KERNEL_DTYPES.get(dtype, 1)


def _as(dtype: torch.dtype, output: Tensor) -> Tensor:
    return output if dtype in KERNEL_DTYPES else output.to(dtype)


_define(
    "lookup",
    f"Tensor[] tables, int[] features, {_BATCH}, ScalarType dtype",
    _as_first_release(in_python.lookup),
    _as_first_release(shapes.lookup),
)
if native:
    # Release 0.1's traced programs have a constant list of tables, which only a copy leaves whole.
    for _key in ("CPU", "CUDA"):
        _library.impl("lookup", _as_first_release(_lookup), _key)
    _write_back.switches.append(native.make_switch(_write_back.apply_changes))


def _wants_gradient(weights: Tensor | None) -> bool:
    if weights is None:
        return False
    # jit.trace checks that it gets the same graph again without gradients.
    return (weights.requires_grad and torch.is_grad_enabled()) or is_jit_tracing()


def lookup(
    tables: list[Tensor],
    features: list[int],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    dtype: torch.dtype,
    *rest: Any,
) -> Tensor:
    has_sizes = len(rest) > _BEFORE_SIZES
    is_special = _wants_gradient(weights) or (has_sizes and torch.compiler.is_compiling())
    operator = _differentiable if is_special else _lookup
    if is_jit_tracing():
        tables = [*tables, indices]  # see host/torch/operators.c
    return _as(
        dtype, operator(tables, features, indices, offsets, weights, _number_of(dtype), *rest)
    )


def embedding(
    table: Tensor, feature: Sequence[int], dtype: torch.dtype, tolerates: bool, indices: Tensor
) -> Tensor:
    number = KERNEL_DTYPES.get(dtype, 0)
    rows: Tensor = _embedding(table, [*feature, number or 1, int(tolerates)], indices)
    return rows if number else rows.to(dtype)


def bag(
    table: Tensor,
    feature: list[int],
    dtype: torch.dtype,
    tolerates: bool,
    batch: tuple[Tensor, Tensor | None, Tensor | None, bool],
) -> Tensor:
    """`batch` has the ids, the offsets, the weights and include_last_offset."""
    if dtype not in KERNEL_DTYPES or _wants_gradient(batch[2]):
        return lookup([table], feature, *flatten_bags(*batch), dtype, tolerates)
    return _bag(table, [*feature, KERNEL_DTYPES[dtype], int(tolerates)], *batch)  # type: ignore[no-any-return]


def sharded_lookup(
    token: Tensor,
    features: int,
    columns: int,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
    *rest: Any,
) -> Tensor:
    factors = None if weights is None else weights.detach()
    output = _as(
        dtype,
        _sharded(token, features, columns, indices, offsets, factors, _number_of(dtype), *rest),
    )
    return _no_gradient(output, weights) if _wants_gradient(weights) else output
