#!/usr/bin/env python3
"""Times requests for MLPerf's features through Triton, against the same lookups in this process.

EMBQ_TRITON names tritonserver. It fails if a response differs from the library's result, or if the
target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tritonclient.grpc
import tritonclient.http
from numpy.typing import NDArray
from racing import mlperf
from racing.mlperf import DIM
from tritonclient.utils import InferenceServerException

import embq
from embq._library import library_path

BLOCK_ROWS, DISTINCT_IDS, TURNS = 4096, 1_000_000, 10
TARGET_SAMPLES, MOST_OF_THE_LOOKUP = 64, 1.3
JSON_BYTES = "Inference-Header-Content-Length"
COLUMNS = (
    *("samples", "clients", "requests/s", "median us", "p99 us", "merged"),
    *("lookup us", "backend us", "ratio", "Triton us"),
)

Batch = tuple[NDArray[np.int64], NDArray[np.int64]]


def make_tables(most_rows: int, format: str) -> dict[str, embq.Table]:
    values = np.random.default_rng(0).standard_normal((BLOCK_ROWS, DIM), np.float32)
    block = np.asarray(embq.pack(values, format))
    return {
        f"t{index:02}": embq.Table.from_packed(
            np.resize(block, (min(rows, most_rows), block.shape[1])), format, dim=DIM
        )
        for index, rows in enumerate(mlperf.ROWS)
    }


def make_batches(tables: dict[str, embq.Table], samples: int) -> list[Batch]:
    """Enough of them that their rows do not stay in the caches."""
    random, lengths = np.random.default_rng(1), np.array(mlperf.IDS_PER_BAG)
    offsets = np.concatenate([[0], np.repeat(lengths, samples).cumsum()])
    limits = np.repeat([table.rows for table in tables.values()], lengths * samples)
    return [(random.integers(limits), offsets) for _ in range(DISTINCT_IDS // len(limits) + 1)]


def lookup_seconds(lookup: embq.Lookup, batches: list[Batch]) -> float:
    out = lookup(*batches[0])
    began = time.perf_counter()
    for batch in batches:
        lookup(*batch, out=out)
    return (time.perf_counter() - began) / len(batches)


class Spent(NamedTuple):
    """The server's totals so far. The backend's seconds are Triton's three compute times."""

    lookups: int
    backend_seconds: float
    cpu_seconds: float


class Server(NamedTuple):
    process: "subprocess.Popen[bytes]"
    port: int

    def client(self) -> Any:
        return tritonclient.http.InferenceServerClient(f"127.0.0.1:{self.port}")

    def is_ready(self) -> bool:
        with suppress(OSError, InferenceServerException), self.client() as client:
            return bool(client.is_model_ready("embq"))
        return False

    def give_backend_a_core(self) -> None:
        """Triton's compute times are by the clock, so they would count waiting for a core too."""
        *others, own = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, others or [own])
        for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
            is_backend = (thread / "comm").read_text() == "embq-instance\n"
            os.sched_setaffinity(int(thread.name), [own] if is_backend else others or [own])

    def spent(self) -> Spent:
        with self.client() as client:
            sizes = client.get_inference_statistics("embq")["model_stats"][0]["batch_stats"]
        steps = ("compute_input", "compute_infer", "compute_output")
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return Spent(
            sum(size["compute_infer"]["count"] for size in sizes),
            sum(size[step]["ns"] for size in sizes for step in steps) / 1e9,
            sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9,
        )


@contextmanager
def serving(folder: Path, port: int) -> Iterator[Server]:
    """It starts Triton itself, because `embq serve` closes the route to the statistics."""
    export = ["export", str(folder / "tables"), f"--output={folder / 'models'}", "--as=triton"]
    program = library_path().parents[1] / "bin/embq"
    subprocess.run([program, *export, "--device=cpu", "--threads=1"], check=True)
    flags = [f"--model-repository={folder / 'models'}", "--log-info=false"]
    for offset, service in enumerate(("http", "grpc", "metrics")):
        flags += [f"--{service}-address=127.0.0.1", f"--{service}-port={port + offset}"]
    with subprocess.Popen([os.environ["EMBQ_TRITON"], *flags], stdout=sys.stderr) as process:
        try:
            server = Server(process, port)
            while not server.is_ready():
                if process.poll() is not None:
                    sys.exit("Triton ended before it was ready")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


def inputs_of(module: Any, batch: Batch) -> list[Any]:
    return [
        module.InferInput(name, [1, len(values)], "INT64").set_data_from_numpy(values[None])
        for name, values in zip(("ids", "offsets"), batch, strict=True)
    ]


class HttpClient:
    """It reads into one buffer. tritonclient copies a response several times, which on this host
    would take cores and caches from the server."""

    def __init__(self, server: Server) -> None:
        self.connection = HTTPConnection("127.0.0.1", server.port)
        self.buffer = memoryview(np.empty(1 << 20, np.uint8).data)
        self.close = self.connection.close

    @staticmethod
    def encode(batch: Batch) -> Any:
        inputs = inputs_of(tritonclient.http, batch)
        outputs = [tritonclient.http.InferRequestedOutput("pooled")]
        return tritonclient.http.InferenceServerClient.generate_request_body(inputs, outputs)

    def send(self, request: Any) -> Any:
        body, json_bytes = request
        self.connection.request("POST", "/v2/models/embq/infer", body, {JSON_BYTES: json_bytes})
        with self.connection.getresponse() as response:
            end = response.readinto(self.buffer)
            return self.buffer[int(response.headers[JSON_BYTES]) : end]


class GrpcClient:
    def __init__(self, server: Server) -> None:
        self.client = tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{server.port + 1}")
        self.close = self.client.close

    @staticmethod
    def encode(batch: Batch) -> Any:
        return inputs_of(tritonclient.grpc, batch)

    def send(self, request: Any) -> Any:
        return self.client.infer("embq", request).as_numpy("pooled")


CLIENTS: dict[str, type[HttpClient | GrpcClient]] = {"http": HttpClient, "grpc": GrpcClient}


class Load(NamedTuple):
    server: Server
    connect: type[HttpClient | GrpcClient]
    batches: list[Batch]
    requests: list[Any]
    clients: int

    def latencies_of(self, client_number: int, end: float) -> list[float]:
        """Each client sends its next request as soon as it has a response."""
        first = len(self.requests) * client_number // self.clients
        requests = islice(cycle(self.requests), first, None)
        latencies: list[float] = []
        with closing(self.connect(self.server)) as client:
            while (began := time.perf_counter()) < end or not latencies:
                client.send(next(requests))
                latencies.append(time.perf_counter() - began)
        return latencies

    def latencies(self, seconds: float) -> list[float]:
        ends = [time.perf_counter() + seconds] * self.clients
        with ThreadPoolExecutor(self.clients) as pool:
            lists = pool.map(self.latencies_of, range(self.clients), ends)
            return [latency for latencies in lists for latency in latencies]


def measure(load: Load, lookup: embq.Lookup, seconds: float) -> tuple[list[float], float]:
    """The figures of a row after its first two, and the ratio. The two sides take turns."""
    load.latencies(seconds / TURNS)
    before, alone, latencies, elapsed = load.server.spent(), [], [], 0.0
    for _ in range(TURNS):
        alone.append(lookup_seconds(lookup, load.batches))
        began = time.perf_counter()
        latencies += load.latencies(seconds / TURNS)
        elapsed += time.perf_counter() - began
    count = len(latencies)
    lookups, backend, cpu = (np.array(load.server.spent()) - before) / count
    own = statistics.median(alone)
    figures = [count / elapsed, *1e6 * np.percentile(latencies, [50, 99]), 1 / lookups]
    return [*figures, 1e6 * own, 1e6 * backend, backend / own, 1e6 * (cpu - backend)], backend / own


def show(*cells: str | float) -> None:
    def text_of(cell: str | float) -> str:
        has_decimals = isinstance(cell, float) and cell < 10
        return cell if isinstance(cell, str) else f"{cell:.{2 if has_decimals else 0}f}"

    print("".join(f"{text_of(cell):>12}" for cell in cells), flush=True)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most-rows", type=int, default=16_000_000, help="of any one table")
    parser.add_argument("--format", default="int4")
    parser.add_argument("--protocol", choices=CLIENTS, default="http")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32])
    parser.add_argument("--seconds", type=float, default=4, help="for each row of the table")
    parser.add_argument("--port", type=int, default=8000, help="the first of three, on loopback")
    parser.add_argument("--share-cores", action="store_true", help="keep no core for the backend")
    parser.add_argument("--no-targets", action="store_true", help="fail only if results differ")
    arguments = parser.parse_args()
    if not os.environ.get("EMBQ_TRITON"):
        parser.error("EMBQ_TRITON must name tritonserver")
    if min(arguments.most_rows, *arguments.clients) < 1:
        parser.error("--most-rows and --clients must be at least 1")
    return arguments


def main() -> int:
    arguments = read_arguments()
    connect = CLIENTS[arguments.protocol]
    embq.set_num_threads(1)
    tables = make_tables(arguments.most_rows, arguments.format)
    lookup, ratios = embq.Lookup(list(tables.values())), {}
    with tempfile.TemporaryDirectory() as folder:
        embq.save(Path(folder) / "tables", tables)
        with serving(Path(folder), arguments.port) as server:
            if not arguments.share_cores:
                server.give_backend_a_core()
            show(*COLUMNS)
            for samples in (1, TARGET_SAMPLES):
                batches = make_batches(tables, samples)
                requests = [connect.encode(batch) for batch in batches]
                with closing(connect(server)) as client:
                    served = client.send(requests[0]).tobytes()
                if served != np.asarray(lookup(*batches[0])).tobytes():
                    sys.exit("the server's result differs from the library's")
                for clients in arguments.clients:
                    load = Load(server, connect, batches, requests, clients)
                    figures, ratios[clients] = measure(load, lookup, arguments.seconds)
                    show(samples, clients, *figures)
    worst = max(ratios.values())
    verdict = "" if worst <= MOST_OF_THE_LOOKUP else ", MISSED"
    print(
        f"backend over lookup at {TARGET_SAMPLES} samples: at most {worst:.2f}, "
        f"target {MOST_OF_THE_LOOKUP}{verdict}"
    )
    return int(bool(verdict) and not arguments.no_targets)


if __name__ == "__main__":
    sys.exit(main())
