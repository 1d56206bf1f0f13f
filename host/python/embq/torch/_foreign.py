"""Tables that PyTorch or TorchRec has quantized, taken over with their bytes unchanged."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

import embq
from embq._devices import DeviceLike
from embq.torch._keys.memory import allocate
from embq.torch._weight import QuantizedWeight

PYTORCH_FORMATS = {torch.quint8: "int8", torch.quint4x2: "int4", torch.quint2x4: "int2"}
_PER_CHANNEL = (torch.per_channel_affine, torch.per_channel_affine_float_qparams)
_TORCHREC_FORMATS = {
    "INT8": "int8h",
    "INT4": "int4",
    "INT2": "int2",
    "FP16": "fp16",
    "BF16": "bf16",
    "FP32": "fp32",
}
_TORCHREC_CLASSES = {"UInt4Tensor": "int4", "UInt2Tensor": "int2"}


def pytorch_format(tensor: Tensor) -> str:
    if tensor.dtype not in PYTORCH_FORMATS:
        raise embq.DtypeError(f"it is {tensor.dtype}, and must be quint8, quint4x2 or quint2x4")
    if tensor.dim() != 2 or tensor.qscheme() not in _PER_CHANNEL or tensor.q_per_channel_axis():
        raise embq.ArgumentError("it must be a matrix with a scale and a zero point for each row")
    return PYTORCH_FORMATS[tensor.dtype]


def from_pytorch(tensor: Tensor, device: DeviceLike | None = None) -> QuantizedWeight:
    """A per-channel quantized tensor."""
    format, (rows, dim) = pytorch_format(tensor), tensor.shape
    memory = allocate(rows, dim, format, device or tensor.device)
    parameters = (tensor.q_per_channel_scales().float(), tensor.q_per_channel_zero_points().float())
    packing = None if format == "int8" else dim
    embq.prepack(tensor.int_repr(), *parameters, format, dim=packing, memory=memory)
    return QuantizedWeight(rows, dim, format, dtype=torch.float32, _memory=memory)


def torchrec_format(data_type: Any) -> str:
    """The format for one of TorchRec's DataType values."""
    if data_type.name not in _TORCHREC_FORMATS:
        raise embq.ArgumentError(f"embq has no format for TorchRec's {data_type.name}")
    return _TORCHREC_FORMATS[data_type.name]


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.uint8 else tensor.contiguous().view(torch.uint8)


def from_torchrec(
    state: Mapping[str, Tensor], format: str, dim: int, device: DeviceLike | None = None
) -> QuantizedWeight:
    """`state` has "weight", and in the split form "weight_qscale" and "weight_qbias" too.

    Neither form says what format and dim it has, so only its width can be checked.
    """
    weight = state["weight"]
    if (stated := _TORCHREC_CLASSES.get(type(weight).__name__)) is not None:
        if stated != format:
            raise embq.ArgumentError(f"the state is {stated}, but the module is {format}")
        weight = weight.elem  # type: ignore[attr-defined]
    if format == "int8":
        raise embq.ArgumentError("TorchRec's 8-bit rows have fp16 scales, so they need int8h")
    if weight.dim() != 2:
        raise embq.ArgumentError(f"weight has shape {list(weight.shape)}, and must be 2-D")
    parameters = [state[key] for key in ("weight_qscale", "weight_qbias") if key in state]
    if parameters:
        shapes = {(one.dtype, *one.shape) for one in parameters}
        allowed = {(torch.float16, len(weight), 1), (torch.uint8, len(weight), 2)}
        if len(parameters) != 2 or not shapes <= allowed or not format.startswith("int"):
            raise embq.ArgumentError(
                f"weight_qscale and weight_qbias must both be float16 [{len(weight)}, 1], "
                "and go only with int8h, int4 and int2"
            )
        weight = torch.cat([*map(_bytes_of, parameters), weight], dim=1)
    memory = allocate(len(weight), dim, format, device or weight.device)
    embq.Table.from_packed(weight, format, dim, layout="tbe", memory=memory)
    return QuantizedWeight(len(weight), dim, format, dtype=torch.float32, _memory=memory)
