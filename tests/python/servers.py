"""Real servers on loopback, and their clients. A GPU host may lack those, so they load late."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
from files import PROGRAM

SERVICES = ("http", "grpc", "metrics")


def free_port():
    """The first of three, below those that the system gives to clients."""
    while True:
        port = random.SystemRandom().randrange(20000, 30000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for offset in range(3):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port + offset))
            return port


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def inputs_of(module, **arrays):
    inputs = []
    for name, values in arrays.items():
        dtype, text = ("f4", "FP32") if name == "weights" else ("i8", "INT64")
        row = np.asarray(values, dtype).reshape(1, -1)
        inputs.append(module.InferInput(name, row.shape, text).set_data_from_numpy(row))
    return inputs


class Client:
    def __init__(self, server, protocol):
        import tritonclient.grpc
        import tritonclient.http

        self.module, self.name = getattr(tritonclient, protocol), server.name
        port = server.port + SERVICES.index(protocol)
        self.triton = self.module.InferenceServerClient(f"127.0.0.1:{port}")

    def __call__(self, ids, offsets, **others):
        inputs = inputs_of(self.module, ids=ids, offsets=offsets, **others)
        return self.triton.infer(self.name, inputs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.triton.close()


def version_of(result):
    """It is both a parameter and an output."""
    response = result.get_response()
    if isinstance(response, dict):
        version = response["parameters"]["checkpoint_version"]
    else:
        version = response.parameters["checkpoint_version"].int64_param
    assert result.as_numpy("checkpoint_version").tolist() == [[version]]
    return version


class Server:
    """Whatever happens, its process ends with the block."""

    def __init__(self, command, port, name, environment):
        self.port, self.name, self.log_path = port, name, Path(f"server-{port}.log")
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, env=os.environ | environment
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        if self.process.returncode != -signal.SIGKILL:
            print(self.log)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def triton_pid(self):
        """Of one that `embq serve` started."""
        pid = self.process.pid
        return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def client(self, protocol="http"):
        return Client(self, protocol)

    def fetch(self, path, body=None, service="http", headers=None):
        """The status and the text."""
        port = self.port + SERVICES.index(service)
        with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def is_ready(self):
        """Triton answers for its models before it listens for metrics, which it does last."""
        assert self.process.poll() is None, self.log
        with contextlib.suppress(ConnectionError):
            self.fetch("/metrics", service="metrics")
            return self.fetch(f"/v2/models/{self.name}/ready")[0] == 200

    def metric(self, name, **labels):
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.fetch("/metrics", service="metrics")[1])
        found = [
            sample.value
            for family in families
            for sample in family.samples
            if name in (sample.name, family.name) and labels.items() <= sample.labels.items()
        ]
        assert found, name
        return sum(found)


@contextlib.contextmanager
def serve(*arguments, name="embq", **environment):
    """`embq serve`, once it is ready. Its `example` is what it printed."""
    port = free_port()
    command = [PROGRAM, "serve", *map(str, arguments), f"--port={port}", f"--name={name}"]
    environment = {"TMPDIR": os.getcwd()} | environment
    with Server(command, port, name, environment) as server:
        server.example = server.process.stdout.readline()
        assert server.example, server.log
        yield server


@contextlib.contextmanager
def own_triton(repository, *flags, name="embq", **environment):
    """A user's own server, once the model is ready."""
    port = free_port()
    command = [os.environ["EMBQ_TRITON"], f"--model-repository={repository}", *flags]
    command += ["--log-info=false", "--allow-gpu-metrics=false"]
    for offset, service in enumerate(SERVICES):
        command += [f"--{service}-address=127.0.0.1", f"--{service}-port={port + offset}"]
    with Server(command, port, name, environment) as server:
        eventually(server.is_ready)
        yield server


def write_features(*features):
    Path("features.json").write_text(json.dumps({"features": features}))
    return "--features=features.json"
