"""The backend in the real Triton. tests/triton has what needs a stand-in for it."""

import json
import queue
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from servers import eventually, inputs_of, own_triton, serve, version_of, write_features
from support import FORMATS, assert_same_bits, random_bags

import embq
import embq.torch
from embq._library import library_path

pytestmark = pytest.mark.usefixtures("_triton")

ROWS = 200
PLACES = [
    "cpu",
    "cpu,cpu,cpu",
    pytest.param("cuda:0", marks=pytest.mark.cuda),
    pytest.param("cuda:1,cuda:0", marks=pytest.mark.cuda),
]


@pytest.fixture(params=PLACES)
def devices(request):
    """Options that place the tables so that results have an unsharded lookup's bits."""
    if "cuda" in request.param:
        request.getfixturevalue("gpu")
        if embq.cuda_device_count() <= request.param.count(","):
            pytest.skip("it needs two GPUs")
    place = [f"--devices={request.param}", "--shard=column"]
    return ["--max-samples=64", *(place if "," in request.param else [f"--device={request.param}"])]


def save_tables(formats=("int4", "int8")):
    tables = {
        f"t{index}": embq.quantize(torch.randn(ROWS, 24 + index), format)
        for index, format in enumerate(formats)
    }
    embq.save("model", dict(reversed(tables.items())))
    return embq.Lookup(list(tables.values()))


def pooled_of(result):
    return result.as_numpy("pooled")[0].copy()


def refusal_of(client, *arguments, **others):
    from tritonclient.utils import InferenceServerException

    with pytest.raises(InferenceServerException) as raised:
        client(*arguments, **others)
    return raised.value


@pytest.mark.parametrize("splits", [True, False], ids=["others", "trellises"])
def test_both_protocols_give_the_librarys_bits(devices, splits):
    formats = [name for name in FORMATS if embq.formats()[name].splits_by_column == splits]
    lookup = save_tables(formats)
    devices = devices if splits else [option.replace("=column", "=table") for option in devices]
    with serve("model", *devices) as server:
        for protocol in ("http", "grpc"):
            with server.client(protocol) as client:
                for samples in (0, 1, 7, 64):
                    ids, offsets = random_bags(ROWS, len(formats) * samples, longest=30)
                    for others in ({}, {"weights": torch.randn(len(ids))}):
                        result = client(ids, offsets, **others)
                        assert version_of(result) == 0
                        assert_same_bits(pooled_of(result), lookup(ids, offsets, **others))


def test_a_request_in_json_has_pooled_as_its_first_output():
    lookup = save_tables()
    inputs = [
        {"name": name, "datatype": "INT64", "shape": [1, len(data)], "data": data}
        for name, data in (("ids", [1, 2, 3]), ("offsets", [0, 2, 3]))
    ]
    with serve("model") as server:
        status, text = server.fetch("/v2/models/embq/infer", json.dumps({"inputs": inputs}))
        assert status == 200
        first = json.loads(text)["outputs"][0]
        assert (first["name"], first["datatype"], first["shape"]) == ("pooled", "FP32", [1, 1, 49])
        expected = lookup(torch.tensor([1, 2, 3]), torch.tensor([0, 2, 3]))
        assert_same_bits(torch.tensor([first["data"]]), expected)
        for entry in inputs:
            entry["shape"] = [3, 1]
        status, text = server.fetch("/v2/models/embq/infer", json.dumps({"inputs": inputs}))
        assert status == 400 and "must have the shape [1, n]" in text


def test_keys_poolings_batch_sizes_and_sequences(devices):
    keys = torch.randint(-(2**62), 2**62, (ROWS,))
    users = embq.quantize(torch.randn(ROWS, 16), "int4", keys=keys, unknown="skip")
    items = embq.quantize(torch.randn(ROWS, 8), "int8")
    embq.save("model", {"users": users, "items": items})
    features = write_features(
        {"table": "users", "pooling": "mean"},
        {"table": "items", "pooling": "max", "padding_id": -1},
        {"table": "items", "pooling": "none", "output": "history"},
    )
    pooled = embq.Lookup([users, items], pooling=["mean", "max"], padding_id=[None, -1])
    ids = torch.cat([keys[:2], torch.tensor([5, 1, -1, 2, 3, 4, 9, 8, 9])])
    offsets, sizes = torch.tensor([0, 3, 5, 6, 8, 11]), [1, 3, 1]
    with serve("model", features, *devices) as server, server.client() as client:
        for inverse in (None, [[0, 0], [2, 0]]):
            given = {} if inverse is None else {"inverse_indices": inverse}
            result = client(ids, offsets, batch_sizes=sizes, **given)
            expansion = torch.tensor(inverse or [[0, 0, 0], [0, 1, 2]])
            expected = pooled(
                ids[:8], offsets[:5], batch_sizes=sizes[:2], inverse_indices=expansion
            )
            assert_same_bits(pooled_of(result), expected)
            assert_same_bits(result.as_numpy("history")[0].copy(), items.dequantize()[ids[8:]])
        refusal = refusal_of(client, ids, offsets, batch_sizes=sizes, weights=torch.ones(8))
        assert "max pooling, which takes none" in refusal.message()
        assert server.metric("embq_unknown_keys_total") == 2
        assert server.metric("embq_ids_total", table="users", model="embq") == 6
        assert server.metric("embq_ids_total", table="items") == 16


def send_together(server, batches):
    """Each result or error, from requests that the server is sure to take as one batch."""
    answers = [queue.SimpleQueue() for _ in batches]
    with server.client("grpc") as client:
        for answer, (ids, offsets) in zip(answers, batches, strict=True):
            inputs = inputs_of(client.module, ids=ids, offsets=offsets)
            client.triton.async_infer(
                "embq", inputs, lambda result, error, answer=answer: answer.put(error or result)
            )
        return [answer.get(timeout=60) for answer in answers]


def test_ragged_requests_are_merged_and_a_bad_one_fails_alone(devices):
    lookup = save_tables()
    batches = [random_bags(ROWS, 2 * samples) for samples in (1, 5, 2, 0, 9, 3, 1, 4)]
    together = ["--max-requests=8", "--batch-delay-us=100000000", "--max-ids=400"]
    with serve("model", *devices, *together) as server:
        for result, batch in zip(send_together(server, batches), batches, strict=True):
            assert_same_bits(pooled_of(result), lookup(*batch))
        assert server.metric("nv_inference_exec_count") == 1

        bad = {
            1: ([7, ROWS], [0, 1, 2], "feature 1, table 't1': id 200 at indices[1] is outside"),
            2: ([7, 8], [0, 1], "2 * samples + 1 offsets"),
            4: ([7] * 401, [0, 1, 401], "401 ids, and this model's max_ids is 400"),
            6: ([], [0] * 131, "65 samples, and this model's max_samples is 64"),
        }
        mixed = [bad.get(index, batch)[:2] for index, batch in enumerate(batches)]
        for index, answer in enumerate(send_together(server, mixed)):
            if index in bad:
                assert answer.status() == "StatusCode.INVALID_ARGUMENT"
                assert bad[index][2] in answer.message()
            else:
                assert_same_bits(pooled_of(answer), lookup(*batches[index]))
        kinds = ("bad_id", "malformed", "oversized", "internal")
        assert [server.metric("embq_faults_total", kind=kind) for kind in kinds] == [1, 1, 2, 0]


@pytest.mark.parametrize("kind", ["auto", "replicate", "table", "row", "plan"])
def test_each_way_to_shard(kind, command):
    tables = {name: torch.randint(9, (ROWS, 16)).float() for name in "ab"}  # sums are exact
    tables = {name: embq.quantize(values, "fp16") for name, values in tables.items()}
    embq.save("model", tables)
    Path("plan").write_bytes(command("plan", "model", "--ranks=3", "--shard=row", "--json"))
    option = "--plan=plan" if kind == "plan" else f"--shard={kind}"
    batch = random_bags(ROWS, 40)
    with serve("model", "--devices=cpu,cpu,cpu", option) as server, server.client() as client:
        assert_same_bits(pooled_of(client(*batch)), embq.Lookup(list(tables.values()))(*batch))


def test_many_sharded_features_each_get_a_share_of_the_ids():
    embq.save("model", {f"t{index:03}": embq.quantize(torch.ones(4, 4)) for index in range(256)})
    with serve("model", "--devices=cpu,cpu", "--shard=row") as server, server.client() as client:
        assert resident_megabytes(server.triton_pid) < 1000  # with all the ids, it is over 4,000
        assert pooled_of(client([1] * 16384, [0] + [16384] * 256))[0, 0] == 16384
        refusal = refusal_of(client, [1] * 16385, [0] + [16385] * 256)
        assert "its max_ids is 16384, which a features file can raise" in refusal.message()


def test_eight_clients_beside_a_trainer_that_publishes_a_hundred_deltas(devices):
    last, hot_rows = 100, 4
    weights = {"a": torch.randn(2000, 16), "b": torch.randn(2000, 8)}
    ids, offsets = torch.arange(hot_rows).repeat(2), torch.arange(2 * hot_rows + 1)
    expected, seen, has_ended = [], [set() for _ in range(8)], threading.Event()

    def publish():
        tables = [embq.quantize(weight, "int4") for weight in weights.values()]
        expected.append(embq.Lookup(tables)(ids, offsets))
        embq.torch.publish(weights, "model", "int4", delta=True).result()

    def keep_asking(server, number):
        with server.client(("http", "grpc")[number % 2]) as client:
            while last not in seen[number] and not has_ended.is_set():
                result = client(ids, offsets)
                version = version_of(result)
                assert version >= max(seen[number], default=0)
                assert_same_bits(pooled_of(result), expected[version])
                seen[number].add(version)

    publish()
    with serve("model", "--poll-ms=2", *devices) as server, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(keep_asking, server, number) for number in range(8)]
        try:
            for version in range(1, last + 1):
                for weight in weights.values():
                    weight[:hot_rows] = torch.randn_like(weight[:hot_rows])
                    weight[torch.randint(2000, (40,))] += 1
                publish()
                eventually(
                    lambda version=version: (
                        any(version in versions for versions in seen)
                        or any(client.done() for client in clients)
                    )
                )
            for client in clients:
                client.result(timeout=60)
        finally:
            has_ended.set()
        assert set().union(*seen) >= set(range(1, last + 1))
        assert len(list(Path("model").iterdir())) < last, "it should have met a compaction"
        assert server.metric("nv_inference_request_failure") == 0
        assert server.metric("embq_refresh_failures_total") == 0


def test_a_damaged_or_mismatched_save_leaves_the_old_one_serving(devices):
    def table(rows=ROWS):
        return {"t": embq.quantize(torch.randn(rows, 8), "int8")}

    def point_at(folder):
        Path("next").symlink_to(folder)
        Path("next").replace("model")

    first, second, batch = table(), table(), random_bags(ROWS, 5)
    embq.save("first", first)
    shutil.copytree("first", "second")
    embq.save("second", second)
    shutil.copytree("second", "damaged")
    (data,) = Path("damaged").glob("*.safetensors")
    data.write_bytes(data.read_bytes()[:-9] + bytes(9))
    embq.save("longer", table(ROWS + 1))
    shutil.copystat("damaged/manifest.json", "longer/manifest.json")  # as a coarse clock has them
    causes = {"damaged": "damaged", "longer": "the checkpoint now has", "absent": "no such folder"}
    point_at("first")
    with serve("model", "--poll-ms=5", *devices) as server, server.client() as client:
        for count, (folder, cause) in enumerate(causes.items(), 1):
            point_at(folder)
            eventually(lambda count=count: server.metric("embq_refresh_failures_total") == count)
            assert cause in server.log.split("stays at version 0")[count]
            result = client(*batch)
            assert version_of(result) == 0 and server.is_ready()
            assert_same_bits(pooled_of(result), embq.Lookup([first["t"]])(*batch))
        point_at("second")
        eventually(lambda: server.metric("embq_checkpoint_version") == 1)
        assert_same_bits(pooled_of(client(*batch)), embq.Lookup([second["t"]])(*batch))
        assert server.metric("embq_refresh_failures_total") == len(causes)


def test_the_versions_age_counts_from_its_save():
    save_tables()
    subprocess.run(["touch", "--date=1 hour ago", "model/manifest.json"], check=True)
    with serve("model", "--poll-ms=10") as server:
        age = server.metric("embq_checkpoint_age_seconds")
        assert 3600 <= age < 3700
        eventually(lambda: server.metric("embq_checkpoint_age_seconds") > age)
        save_tables()
        eventually(lambda: server.metric("embq_checkpoint_age_seconds") < 100)
        assert abs(server.metric("embq_checkpoint_timestamp_seconds") - time.time()) < 100


def expect_a_stalled_rank_to_make_it_unready(server):
    with server.client() as client:
        client([1, 2], [0, 1, 2])
        refusal = refusal_of(client, [13, 2], [0, 1, 2])
        assert refusal.status() == "503" and "timed out after 1 s" in refusal.message()
        eventually(lambda: not server.is_ready())
        refusal_of(client, [1, 2], [0, 1, 2])
    assert "model 'embq' has failed" in server.log


STALLING = ["--devices=cpu,cpu", "--shard=row", "--timeout=1"]
PLANTED = {"LD_PRELOAD": str(library_path().parent / "libstalled_rank.so")}


def test_a_stalled_rank_makes_the_model_unready_and_no_request_hangs():
    save_tables()
    with serve("model", *STALLING, **PLANTED) as server:
        expect_a_stalled_rank_to_make_it_unready(server)
        assert server.fetch("/v2/health/ready")[0] != 200
        server.process.terminate()
        server.process.wait(timeout=30)


def test_under_model_control_a_failed_model_leaves_the_others_serving(command):
    save_tables()
    command("export", "model", "-o", "models", "--as=triton", *STALLING)
    command("export", "model", "-o", "models", "--as=triton", "--name=other")
    control = ["--model-control-mode=explicit", "--load-model=*"]
    with own_triton("models", *control, **PLANTED) as server:
        expect_a_stalled_rank_to_make_it_unready(server)
        assert server.fetch("/v2/models/other/ready")[0] == 200
        assert server.fetch("/v2/repository/models/embq/load", "")[0] == 200
        with server.client() as client:
            assert version_of(client([1, 2], [0, 1, 2])) == 0


def test_a_replaced_model_that_fails_leaves_its_successor_serving(command):
    save_tables()
    command("export", "model", "-o", "models", "--as=triton", *STALLING[:2], "--timeout=3")
    control = ["--model-control-mode=explicit", "--load-model=embq"]
    with own_triton("models", *control, **PLANTED) as server, server.client() as client:
        stalled = client.triton.async_infer(
            "embq", inputs_of(client.module, ids=[13, 2], offsets=[0, 1, 2])
        )
        Path("models/embq/1/libtriton_embq.so").touch()
        assert server.fetch("/v2/repository/models/embq/load", "")[0] == 200
        with pytest.raises(Exception, match="timed out after 3 s"):
            stalled.get_result()
        eventually(lambda: "has failed" in server.log)
        time.sleep(0.2)
        assert server.is_ready() and version_of(client([1, 2], [0, 1, 2])) == 0


def test_two_copies_of_the_backend_keep_their_metrics_apart(command):
    save_tables()
    command("export", "model", "-o", "models", "--as=triton")
    control = ["--model-control-mode=explicit", "--load-model=embq"]
    with own_triton("models", *control) as server, server.client() as client:
        for library in Path("models/embq/1").iterdir():
            library.rename(Path("models/embq", library.name))
        client.triton.load_model("embq")
        eventually(lambda: "models/embq/1" not in server.fetch("/metrics", service="metrics")[1])
        client([1, 2], [0, 1, 2])
        assert server.metric("embq_ids_total", backend="models/embq") == 2


def test_an_exported_model_can_move_be_reloaded_and_use_shared_memory(command):
    from tritonclient.utils import shared_memory

    lookup, (ids, offsets) = save_tables(), random_bags(ROWS, 6)
    command("export", "model", "-o", "written", "--as=triton", "--instances=2")
    config = Path("written/embq/config.pbtxt")
    config.write_text(config.read_text().replace(str(Path("model").absolute()), "tables"))
    Path("model").rename("written/embq/tables")
    Path("written").rename("models")
    control = ["--model-control-mode=explicit", "--load-model=embq"]
    with own_triton("models", *control) as server, server.client() as client:
        loaded = Path(f"/proc/{server.process.pid}/maps").read_text().split()
        assert {str(path.absolute()) for path in Path("models/embq/1").iterdir()} <= set(loaded)
        for _ in range(2):
            Path("models/embq/1/libtriton_embq.so").touch()
            client.triton.load_model("embq")
            assert_same_bits(pooled_of(client(ids, offsets)), lookup(ids, offsets))
        assert server.metric("embq_ids_total") >= len(ids)

        key, size = f"/embq-test-{server.port}", 3 * 49 * 4
        region = shared_memory.create_shared_memory_region("out", key, size)
        try:
            client.triton.register_system_shared_memory("out", key, size)
            output = client.module.InferRequestedOutput("pooled")
            output.set_shared_memory("out", size)
            inputs = inputs_of(client.module, ids=ids, offsets=offsets)
            client.triton.infer("embq", inputs, outputs=[output])
            served = shared_memory.get_contents_as_numpy(region, np.float32, [3, 49]).copy()
        finally:
            shared_memory.destroy_shared_memory_region(region)
        assert_same_bits(served, lookup(ids, offsets))


def test_an_export_refuses_a_checkpoint_that_has_another_width_now(command):
    save_tables()
    command("export", "model", "-o", "models", "--as=triton")
    embq.save("model", {name: embq.quantize(torch.randn(9, 4)) for name in ("t0", "t1")})
    with pytest.raises(AssertionError, match=r"dims \[-1, 8\].*export the model again"):
        own_triton("models").__enter__()


def resident_megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


@pytest.mark.release
@pytest.mark.parametrize("place", ["--device=cpu", "--devices=cpu,cpu"])
def test_memory_stays_flat_over_a_hundred_thousand_requests(place):
    """One request in ten fails, and a delta comes with every thousand."""
    from tritonclient.utils import InferenceServerException

    weights, batches = {"t": torch.randn(ROWS, 32)}, [random_bags(ROWS, n) for n in range(1, 10)]
    batches.append(([ROWS], [0, 1]))
    embq.torch.publish(weights, "model", "int4").result()

    def send(server, protocol):
        failures = 0
        with server.client(protocol) as client:
            for batch in batches * 25:
                try:
                    client(*batch)
                except InferenceServerException:
                    failures += 1
        return failures

    sharding = ["--shard=row"] if "," in place else []
    with serve("model", place, *sharding, "--poll-ms=20") as server, ThreadPoolExecutor(4) as pool:
        sizes = []
        for thousand in range(110):
            weights["t"][thousand] += 1
            embq.torch.publish(weights, "model", "int4", delta=True).result()
            assert sum(pool.map(send, [server] * 4, ["http", "grpc"] * 2)) == 100
            sizes.append(resident_megabytes(server.triton_pid))
        print(f"resident MB after each 10,000 requests: {sizes[9::10]}", file=sys.stderr)
        assert server.metric("nv_inference_request_success") == 99_000
        assert max(sizes[10:]) < sizes[9] + 3  # under 30 bytes a request
