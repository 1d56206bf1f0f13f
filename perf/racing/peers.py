"""Each library's way to hold a table, to look it up and to quantize."""

import importlib
import importlib.util
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

import embq

PYTORCH, PYTORCH_FP16, FBGEMM = "PyTorch", "PyTorch fp16", "FBGEMM"
BITS = {"int8": 8, "int8h": 8, "int4": 4, "int2": 2, "tq4": 4}
TRELLISES = ("tq4",)
SEED_ROWS = 4093

LookUp = Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]


def repeated(seed: torch.Tensor, rows: int) -> torch.Tensor:
    return seed.repeat(rows // len(seed) + 1, 1)[:rows]


def made_up_table(format: str, rows: int, dim: int, device: torch.device) -> embq.Table:
    seed = embq.pack(torch.randn(SEED_ROWS, dim), format)
    return embq.Table.from_packed(repeated(seed.to(device), rows), format, dim)


def pytorch_operator(format: str, job: str) -> Any:
    width = "byte" if BITS[format] == 8 else f"{BITS[format]}bit"
    return getattr(torch.ops.quantized, f"embedding_bag_{width}_{job}").default


def pytorch_takes(format: str, device: torch.device) -> bool:
    return device.type == "cpu" or format != "int2"


def pytorch_lookup(table: embq.Table) -> LookUp:
    operator = pytorch_operator(table.format, "rowwise_offsets")
    rows = table.packed(torch.empty_like(table.packed()))  # in memory that PyTorch allocates

    def look_up(ids: torch.Tensor, offsets: torch.Tensor, weights: torch.Tensor | None) -> Any:
        return operator(rows, ids, offsets, False, 0, False, weights, None, True)

    return look_up


def pytorch_fp16_lookup(table: embq.Table) -> LookUp:
    rows = table.dequantize(dtype=torch.float16)

    def look_up(ids: torch.Tensor, offsets: torch.Tensor, weights: torch.Tensor | None) -> Any:
        return torch.nn.functional.embedding_bag(
            ids, rows, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    return look_up


@cache
def has_fbgemm(device: torch.device) -> bool:
    if importlib.util.find_spec("fbgemm_gpu") is None:
        return False
    variant = getattr(importlib.import_module("fbgemm_gpu"), "__variant__", "")
    return device.type == "cpu" or variant != "cpu"


def fbgemm_format(format: str) -> str:
    """FBGEMM's inference tables keep fp16 parameters at 8 bits too, and it has no trellis."""
    return "int8h" if BITS[format] == 8 else f"int{BITS[format]}"


def fbgemm_dim(format: str, dim: int, device: torch.device) -> int:
    """The least dim from `dim` on that FBGEMM takes."""
    step = 8 // BITS[format] if device.type == "cpu" else 32 // BITS[format]
    return -(-dim // step) * step


def fbgemm_lookup(tables: list[embq.Table], cache_bytes: int = 0) -> Any:
    """Its table-batched inference operator, at its fastest: scripted, and trusting the ids.

    With `cache_bytes`, its rows lie in host memory, behind a cache whose rows take that much.
    """
    inference = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_inference")
    device = torch.device(str(tables[0].device))
    on_cpu = device.type == "cpu"
    location = inference.EmbeddingLocation.HOST if on_cpu else inference.EmbeddingLocation.DEVICE
    location = inference.EmbeddingLocation.MANAGED_CACHING if cache_bytes else location
    set_bytes = 32 * 16 * -(-embq.row_bytes(tables[0].format, tables[0].dim) // 16)
    row_align = 1 if on_cpu else 16
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [
            ("", table.rows, table.dim, inference.SparseType(f"int{BITS[table.format]}"), location)
            for table in tables
        ],
        output_dtype=inference.SparseType.FP32,
        bounds_check_mode=inference.BoundsCheckMode.NONE,
        device=device,
        row_alignment=row_align,
        cache_sets=cache_bytes // set_bytes,
    )
    module.initialize_weights()
    held = module.split_embedding_weights(split_scale_shifts=False)
    for table, (rows, _) in zip(tables, held, strict=True):
        rows.copy_(
            table.packed(torch.empty_like(rows, device=device), layout="tbe", row_align=row_align)
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about annotations in FBGEMM's source
        return torch.jit.script(module)


def fbgemm_quantize(values: torch.Tensor, format: str) -> Any:
    if format == "int8":
        return torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(values)
    return torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(values, BITS[format])
