"""Loops over tiny batches that leave Python out: embq's in C, and the peers' in TorchScript."""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch

import embq
from embq._library import library_path
from racing import peers
from racing.timing import Runner

Batches = list[torch.Tensor]


@cache
def _compiled_loop() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("repeat.c"), Path(folder, "repeat.so")
        compiler = os.environ.get("CC", "cc")
        subprocess.run([compiler, "-O2", "-shared", "-fPIC", source, "-o", built], check=True)
        return ctypes.CDLL(str(built)).repeat


def of_embq(table: embq.Table, batches: Batches, offsets: torch.Tensor) -> Runner:
    lookup = embq.Lookup([table])
    output = torch.empty(len(offsets) - 1, table.dim)
    staged = [bytes(lookup._stage(ids, offsets, None, output, None)[0]) for ids in batches]
    listed = (ctypes.c_char_p * len(staged))(*staged)
    repeat, lookup_run = _compiled_loop(), ctypes.CDLL(str(library_path())).embq_lookup_run

    def run(_: int) -> torch.Tensor:
        if repeat(lookup_run, ctypes.c_void_p(lookup._handle.address), listed, len(batches)):
            raise RuntimeError("embq_lookup_run failed")
        return output

    return Runner(run, repeats=len(batches))


def of_pytorch(table: embq.Table, batches: Batches, offsets: torch.Tensor) -> Runner:
    name = peers.pytorch_operator(table.format, "rowwise_offsets").name().replace("::", ".")
    # Keeping every result stops the compiler from dropping the calls.
    loop = torch.jit.CompilationUnit(f"""
def loop(rows: Tensor, batches: List[Tensor], offsets: Tensor) -> Tensor:
    last = [rows]
    for ids in batches:
        last[0] = torch.ops.{name}(rows, ids, offsets, False, 0, False, None, None, True)
    return last[0]
""").loop
    rows = table.packed()
    return Runner(lambda _: loop(rows, batches, offsets), repeats=len(batches))


class _ModuleLoop(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, batches: list[torch.Tensor], offsets: torch.Tensor) -> torch.Tensor:
        last = [offsets]
        for ids in batches:
            last[0] = self.module(ids, offsets)
        return last[0]


def of_fbgemm(table: embq.Table, batches: Batches, offsets: torch.Tensor) -> Runner:
    loop = torch.jit.script(_ModuleLoop(peers.fbgemm_lookup([table])))
    return Runner(lambda _: loop(batches, offsets), repeats=len(batches))
