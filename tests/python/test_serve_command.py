"""`embq serve` and `embq export --as triton`: what they write, start, print and refuse."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import torch
from files import embq as run
from servers import eventually, free_port, serve, write_features
from support import W, assert_same_bits

import embq

needs_triton = pytest.mark.usefixtures("_triton")
EXPORT = ("export", "model", "-o", "models", "--as", "triton")


@pytest.fixture(autouse=True)
def _a_checkpoint():
    embq.save("model", {"users": embq.quantize(torch.tensor(W))})


def try_example(server):
    return json.loads(subprocess.check_output(["bash", "-c", server.example], timeout=60))


@needs_triton
def test_the_printed_line_works_for_tables_of_every_mapping():
    values = torch.tensor(W)
    tables = {
        "a": embq.quantize(values, keys=torch.tensor([5, 6, 7])),
        "b": embq.quantize(values, keys=torch.tensor([5, 6, 7]), unknown=1),
        "c": embq.quantize(values, mapping="modulo"),
        "d": embq.quantize(values[:0]),
    }
    embq.save("mapped", tables)
    with serve("mapped", name="my-model_2.1") as server:
        assert "feature 2: 'c', in columns 8 to 11" in server.log
        assert try_example(server)["outputs"][0]["data"] == [0] * 4 + W[1] + W[0] + [0] * 4
    with serve("mapped", write_features({"table": "a", "pooling": "none"})) as server:
        assert try_example(server)["outputs"][0]["shape"] == [1, 0, 4]


@needs_triton
def test_a_mapped_checkpoint_is_served_from_its_files():
    with serve("model", "--map", "--prefetch") as server:
        assert try_example(server)["outputs"][0]["data"] == W[0]
        assert ".safetensors" in Path(f"/proc/{server.triton_pid}/maps").read_text()


@needs_triton
def test_an_order_of_features_that_may_not_be_the_models_is_warned_of():
    embq.save("two", {name: embq.quantize(torch.tensor(W)) for name in ("users", "items")})
    for features, warns in ((), True), ((write_features({"table": "items"}),), False):
        with serve("two", *features) as server:
            assert ("warning: those are in order of name" in server.log) == warns


def test_hot_rows_are_not_served_on_a_cpu():
    said = run("serve", "model", "--hot", "1MB", "--device", "cpu", status=2).stderr
    assert "--hot is for a GPU" in said


def test_hot_rows_go_into_the_exported_configuration():
    run(*EXPORT, "--hot", "2GiB", "--hot-refresh-ms", "250")
    config = next(Path("models").glob("*/config.pbtxt")).read_text()
    assert all(word in config for word in ("hot_bytes", "2147483648", "hot_refresh_ms", "'250'"))


def listeners(pid):
    """The address and port of each TCP socket on which it listens."""
    own = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()}
    found = set()
    for table in Path("/proc/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in own:
                address, port = fields[1].split(":")
                found.add((socket.inet_ntoa(bytes.fromhex(address[-8:])[::-1]), int(port, 16)))
    return found


@needs_triton
@pytest.mark.parametrize("host", [None, "localhost", "127.0.0.2"])
def test_it_listens_on_three_ports_of_one_address(host):
    options = [f"--host={host}"] if host else []
    with serve("model", *options, AIP_MODE="PREDICTION") as server:
        address = host if host == "127.0.0.2" else "127.0.0.1"
        assert listeners(server.triton_pid) == {(address, server.port + n) for n in range(3)}
        assert try_example(server)["outputs"][0]["data"] == W[0]
        assert "authentication" not in server.log
        environment = Path(f"/proc/{server.triton_pid}/environ").read_bytes().split(b"\0")
        assert (b"CUDA_VISIBLE_DEVICES=" in environment) == (embq.cuda_device_count() == 0)


@needs_triton
def test_the_optional_routes_are_closed():
    from tritonclient.utils import InferenceServerException

    calls = {
        "get_model_config": ["embq"],
        "get_model_repository_index": [],
        "get_inference_statistics": [],
        "get_trace_settings": [],
        "get_log_settings": [],
        "get_system_shared_memory_status": [],
        "get_cuda_shared_memory_status": [],
        "load_model": ["embq"],
        "unload_model": ["embq"],
    }
    with serve("model") as server:
        for protocol in ("http", "grpc"):
            with server.client(protocol) as client:
                for name, arguments in calls.items():
                    with pytest.raises(InferenceServerException, match="restricted"):
                        getattr(client.triton, name)(*arguments)
                assert client.triton.is_server_ready() and client.triton.get_model_metadata("embq")
        words = Path(f"/proc/{server.triton_pid}/cmdline").read_text().split("\0")
        assert "--model-control-mode=none" in words
        secret = next(word for word in words if "restricted-api" in word).split("=")[-1]
        assert "\n" in secret
        assert (
            server.fetch("/v2/logging", headers={"Closed-By-Embq-Serve": secret.split()[0]})[0]
            == 403
        )


@needs_triton
def test_names_stay_text_in_the_config_the_outputs_and_the_labels():
    names = ["' } } backend: 'python", 'a"b\\n\\', "line\nbreak\t", "é 表 😀", "$(x) `y` %s {z}"]
    folder = Path('it\'s a "folder"\\\né')
    embq.save(folder, {name: embq.quantize(torch.tensor(W)) for name in names})
    pooled = [{"table": name} for name in names]
    features = write_features(*pooled, *({**entry, "pooling": "none"} for entry in pooled))
    with serve(folder, features) as server, server.client("grpc") as client:
        result = client([1] * 10, range(11))
        for name in names:
            assert_same_bits(result.as_numpy(name)[0].copy(), torch.tensor(W)[1:2])
            assert server.metric("embq_ids_total", table=name) == 2
        assert {output["name"] for output in try_example(server)["outputs"]} > set(names)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@needs_triton
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_both_processes(number):
    with serve("model") as server:
        triton = server.triton_pid
        server.process.send_signal(number)
        assert server.process.wait(timeout=30) == (-number if number == signal.SIGKILL else 0)
        eventually(lambda: has_ended(triton))
        assert number == signal.SIGKILL or not list(Path().glob("embq-*"))


@needs_triton
def test_it_fails_when_triton_does():
    with serve("model") as server:
        os.kill(server.triton_pid, signal.SIGKILL)
        assert server.process.wait(timeout=30) == 1 and "Triton ended by itself" in server.log
    (data,) = Path("model").glob("*.safetensors")
    data.write_bytes(data.read_bytes()[:-1] + b"\1")
    failed = run("serve", "model", f"--port={free_port()}", status=1)
    assert "damaged" in failed.stderr and "before it was ready" in failed.stderr
    assert not failed.stdout


@needs_triton
def test_it_finds_the_server_on_the_path_or_in_its_wheel(monkeypatch):
    program = Path(os.environ["EMBQ_TRITON"])
    packages = program.parents[3]
    for found_by in ({"PATH": str(program.parent)}, {"PYTHONPATH": str(packages)}):
        with serve("model", EMBQ_TRITON="", **found_by) as server:
            assert Path(f"/proc/{server.triton_pid}/exe").samefile(program)


def test_with_no_server_it_says_how_to_get_one(monkeypatch):
    monkeypatch.setenv("PATH", "/absent")
    monkeypatch.setenv("TMPDIR", os.getcwd())
    causes = {"": "pip install --no-deps nvidia-pytriton", "model": "which EMBQ_TRITON names"}
    for named, cause in causes.items():
        monkeypatch.setenv("EMBQ_TRITON", named)
        assert cause in run("serve", "model", f"--port={free_port()}", status=1).stderr
    assert not list(Path().glob("embq-*"))


def test_a_port_in_use_is_named():
    port = free_port()
    with socket.create_server(("127.0.0.1", port + 2)):
        said = run("serve", "model", f"--port={port}", status=1).stderr
    assert f"port {port + 2} of 127.0.0.1: Address already in use" in said


@needs_triton
def test_serve_and_export_write_the_same_repository():
    def contents(folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in files}

    options = ["--devices=cpu,cpu", "--shard=row", "--max-ids=99"]
    run(*EXPORT, *options)
    exported = contents(Path("models"))
    assert {"embq/config.pbtxt", "embq/1/libtriton_embq.so"} < exported.keys()
    with serve("model", *options):
        assert contents(next(Path().glob("embq-*"))) == exported


def test_an_export_needs_no_gpu_and_leaves_other_models_alone():
    Path("models/dense").mkdir(parents=True)
    Path("models/dense/config.pbtxt").write_text("theirs")
    for devices in ("cuda:0,cuda:1", "cuda:2,cuda:3"):
        run(*EXPORT, "--devices", devices)
        assert f"'{devices}'" in Path("models/embq/config.pbtxt").read_text()
    assert "not embq's" in run(*EXPORT, "--name=dense", status=1).stderr
    assert [path.read_text() for path in Path("models/dense").iterdir()] == ["theirs"]


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("--name ../up", 2, "--name is '../up'"),
        ("--name stats", 2, "reserves"),
        ("--shard row", 2, "--shard needs --devices"),
        ("--device meta", 2, "holds no values"),
        ("--device cpu --devices cpu,cpu", 2, "does not go with"),
        ("--devices cpu,cuda:0", 2, "all cpu, or all GPUs"),
        ("--devices cpu,cpu --instances 2", 2, "one instance"),
        ("--devices cpu,cpu --plan plan.json", 1, "for 3 ranks, but there are 2"),
        ("--max-samples 0", 2, "--max-samples"),
        ("--features absent.json", 1, "absent.json"),
        ("--features features.json", 1, "'features.json': feature 1: the checkpoint has no table"),
        ("--features features.json", 1, "it has such names as 'users'"),
        ("--features plan.json", 1, 'is not "embq-features"'),
    ],
)
def test_both_commands_refuse_wrong_options_and_write_nothing(options, status, cause):
    write_features({"table": "users"}, {"table": "items"})
    Path("plan.json").write_text(run("plan", "model", "--ranks=3", "--json").stdout)
    for command in (EXPORT, ("serve", "model", f"--port={free_port()}")):
        assert cause in run(*command, *options.split(), status=status).stderr
    assert not Path("models").exists()


def test_export_keeps_its_two_kinds_of_option_apart():
    assert "--features" in run(*EXPORT, "--table=users", status=2).stderr
    assert "only for --as triton" in run("export", "model", "-o", "f", "--name=a", status=2).stderr
    assert (
        "checkpoint itself" in run("export", "model", "-o", "model", "--as=triton", status=1).stderr
    )
