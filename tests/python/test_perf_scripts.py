"""The scripts under perf/. Nothing here depends on how long anything takes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from servers import free_port

import embq

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "perf"))

from racing import cases, peers, targets, timing  # noqa: E402
from racing.timing import Pair, Runner, Times  # noqa: E402


def run_script(name, *arguments, status=0):
    ran = subprocess.run(
        [sys.executable, ROOT / "perf" / name, *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT / "host/python")},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == status, ran.stderr
    return ran.stdout + ran.stderr


@pytest.mark.slow
def test_every_peer_agrees_in_every_group():
    lines = run_script("peers.py", "--check").splitlines()
    for group in targets.CPU_GROUPS:
        rivals = "one thread" if group.startswith("threads") else "PyTorch FBGEMM"
        rivals, cases = ("PyTorch", 8) if group == "mse" else (rivals, 12)
        rivals = "float module" if group.startswith("embedding") else rivals
        if group.startswith("model"):
            rivals, cases = ("one thread", 3) if group == "model-threads" else ("FBGEMM", 12)
        if group.startswith("torchrec"):
            rivals, cases = "TorchRec, q TorchRec, f", 6
        assert (
            sum(line.startswith(f"{group} ") and f"{rivals} agree" in line for line in lines)
            == cases
        )


def test_the_gpu_groups_peers_agree_on_the_cpu_too():
    subject = cases.Subject("int4", 128, torch.device("cpu"), is_tiny=True)
    pairs = list(targets.GPU_GROUPS["dim-128"].case(subject))
    assert [pair.peer for pair in pairs] == ["PyTorch", "PyTorch fp16", "FBGEMM"]
    for pair in pairs:
        timing.check(pair)


@pytest.mark.slow
@pytest.mark.skipif(not torch.cpu._is_avx2_supported(), reason="there is no AVX2")
def test_the_peers_can_be_held_to_avx2():
    printed = run_script("peers.py", "--check", "--avx2", "--group", "cached")
    assert "of AVX2" in printed and printed.count("PyTorch FBGEMM agree") == 12


@pytest.mark.slow
def test_every_long_call_is_stopped():
    printed = run_script("stopping.py", "--megabytes", "1", "--tables", "10")
    assert "Table.update" in printed and printed.count("embq export model -o rows") == 2


def test_wrong_calls_are_explained():
    assert "'fast' is none of model" in run_script("peers.py", "--group", "fast", status=2)
    assert "races tq4" in run_script("peers.py", "--group", "cached", "--format", "tq4", status=2)
    assert "not 'cuda:99'" in run_script("peers.py", "--device", "cuda:99", status=2)
    assert "no folder '/absent'" in run_script("peers.py", "--json", "/absent/x", status=2)


@pytest.mark.parametrize(("theirs", "tolerance"), [([-0.0, 1], 0), ([0, 1.1], 0.02), ([0.0], 1)])
def test_a_different_result_is_not_raced(theirs, tolerance):
    ours = Runner(lambda _: torch.tensor([0.0, 1]))
    with pytest.raises(timing.DisagreementError, match="embq and it"):
        timing.check(Pair("it", ours, Runner(lambda _: torch.tensor(theirs)), tolerance))


def test_rivals_take_turns_in_changing_order(monkeypatch):
    order = []

    class Scripted(Runner):
        def seconds(self, calls, device):
            order.append(self.run)
            return {"a": 1, "b": 6}[self.run]

    monkeypatch.setattr(timing, "RACE_SECONDS", 1000)
    pair = Pair("it", Scripted("a"), Scripted("b", repeats=2))
    assert timing.race([pair], torch.device("cpu"))["it"].ratio == 3
    assert "".join(order[4:]) == ("baab" * timing.ROUNDS)[: 2 * timing.ROUNDS]


def test_a_whole_model_is_held_to_each_batch_and_to_the_mean():
    row = {1: Times(1, 1.3), 64: Times(1, 2.4), 2048: Times(1, 2.4)}
    model = targets.CPU_GROUPS["model"]
    assert list(model.misses("int4", "FBGEMM", row, False)) == ["batch 1 is under 1.4"]
    assert list(model.misses("tq4", "FBGEMM", row, False))[1:] == ["the mean is under 2.3"]


def test_a_trellis_model_is_checked_against_its_own_rows():
    subject = cases.Subject("tq4", 128, torch.device("cpu"), is_tiny=True, batch=3)
    (pair,) = targets.CPU_GROUPS["model"].case(subject)
    timing.check(pair)
    pair.expected[2, -1] += 0.01
    with pytest.raises(timing.DisagreementError):
        timing.check(pair)


def test_a_slow_dim_or_a_low_mean_is_a_miss():
    row = {32: Times(1, 0.9), 64: Times(1, 2.4)}
    slow, low = "dim 32 is under 0.95", "the mean is under 1.5"
    large = targets.CPU_GROUPS["large"]
    assert list(large.misses("int8", "PyTorch", row, False)) == [slow, low]
    assert list(large.misses("int8", "PyTorch", row, True)) == [slow]
    assert list(large.misses("int8", "FBGEMM", row, False)) == [slow]
    assert not list(large.misses("int8", "PyTorch", {32: Times(1, 1.5)}, False))


def test_a_step_that_one_row_serializes_is_a_miss(tmp_path):
    listed = [
        {"name": f"step/int8/dim128/{rows}/ids20/uniform/batch65536/cold", "samples_ns": [time]}
        | {"limit": {"samples_ns": [25]}}
        for rows, time in (("uncached", 100), ("one-row", 400))
    ]
    (tmp_path / "results").write_text(json.dumps({"device": "cuda:0", "cases": listed}))
    table = run_script("gpu_targets.py", tmp_path / "results", "absent", "--steps", status=1)
    assert "with spread ids | 0.50 | 0.250 | MISSED" in table and "lookup | | 0.250 |" in table


def test_the_optimizers_benchmark_races_equal_tables(monkeypatch, capsys):
    import optimizer_step

    monkeypatch.setattr(optimizer_step, "BAGS", 8)
    monkeypatch.setattr(timing, "ROUNDS", 1)
    for kind in optimizer_step.KINDS:
        assert not [one for one in optimizer_step.against_fbgemm(500, kind) if "differ" in one]
    assert capsys.readouterr().out.count("FBGEMM's fp32") == 12


def test_gpu_targets_are_met_missed_or_unmeasured(tmp_path):
    results, raced = tmp_path / "results", tmp_path / "peers"
    assert run_script("gpu_targets.py", results, raced).count("|  | unmeasured |") == 19

    def case(name, samples):
        return {"name": name, "samples_ns": samples, "limit": {"samples_ns": [90, 90, 1]}}

    listed = [
        case("lookup/int8/dim128/uncached/ids20/uniform/batch65536/cold", [100, 100, 999]),
        case("lookup/int4/dim128/uncached/ids20/uniform/batch65536/cold", []),
        case("lookup/int2/dim128/uncached/ids1/uniform/batch65536/cold", [180]),
        case("mlperf/int4/32GiB/batch8192/cold", [90]),
        case("mlperf/tq4/32GiB/batch8192/cold", [60]),
        case("quantize/int2/dim128/1GiB/cold", [120]),
        case("hot/int8/dim128/10percent/ids20/zipf/batch65536/cold", [450]) | {"hit_rate": 0.88},
    ]
    results.write_text(json.dumps({"device": "cuda:0", "cases": listed}))
    row = {"group": "dim-128", "format": "int4", "peer": "PyTorch fp16", "mean_ratio": 2.5}
    raced.write_text(json.dumps({"rows": [row]}))
    table = run_script("gpu_targets.py", results, raced, status=1)
    assert "`int8` lookup of 20 ids a bag, over the gather | 0.85 | 0.900 | met" in table
    assert "`int4` lookup of 20 ids a bag, over the gather | 0.85 |  | unmeasured" in table
    assert "`int2` quantize, over a copy | 0.80 | 0.750 | MISSED" in table
    assert "`int2` lookup of 1 id a bag, over the gather | 0.85 | 0.500 | MISSED" in table
    assert "`int4` lookup of MLPerf's model, over the gather | 0.85 | 1.000 | met" in table
    assert "| 2.00 | 2.500 | met" in table
    assert "`tq4` lookup of MLPerf's model, over the gather | 0.85 | 1.500 | met" in table
    assert "`tq4` lookup of MLPerf's model, over `int4` | | 1.500" in table
    assert table.count(", over `int") == 1
    table = run_script("gpu_targets.py", results, raced, "--hot")
    assert "FBGEMM's with as large a cache | 1.00 |  | unmeasured" in table
    assert "10% hot, over all on the GPU | | 0.200" in table and "hit rate | | 0.880" in table


@pytest.mark.cuda
def test_the_race_of_hot_rows_gives_its_rival_the_same_rows_and_bytes(torch_gpu, monkeypatch):
    given = []

    def rival(tables, cache_bytes):
        given.append((tables[0].nbytes, cache_bytes))
        return embq.Lookup(tables)

    monkeypatch.setattr(peers, "has_fbgemm", lambda _: True)
    monkeypatch.setattr(peers, "fbgemm_lookup", rival)
    subject = cases.Subject("int4", 128, torch.device(torch_gpu), is_tiny=True)
    (pair,) = targets.GPU_GROUPS["hot-rows"].case(subject)
    timing.check(pair)
    assert given[0][1] == given[0][0] // 10


def test_the_planner_and_cold_pages_are_timed():
    printed = run_script("planning.py", "--tables", "200", "--ranks", "32")
    assert "groups of" in printed and printed.count("no plan") == 1
    printed = run_script("cold_pages.py", "--rows", "9999", "--rounds", "1")
    assert printed.count("major faults") == 2


def test_hit_rates_are_given_beside_the_fixed_rows_and_lru():
    steady = run_script("hit_rates.py", "--rows", "8192").splitlines()[2].partition(": ")[2]
    ours, fixed, lru, _ = (float(cell.split(" / ")[-1]) for cell in steady.split(" | "))
    assert 60 < lru < ours < fixed < 90


def test_the_trellis_benchmark_times_lookups_and_encoding():
    printed = run_script(
        "trellis.py", "lookup", "encoding", "--large-mib", "1", "--rounds", "1", "--no-targets"
    )
    assert printed.count("over int") == 12 and printed.count("ns a value") == 2


def test_the_ranking_benchmark_times_each_way():
    printed = run_script("ranking.py", "--candidates", "3", "--rounds", "2")
    assert [line.split(",")[0] for line in printed.splitlines()] == ["even", "uneven", "uneven"]


@pytest.mark.slow
def test_keyed_lookups_agree_with_plain_ones_and_with_torchrec():
    printed = run_script("keys.py", "--keys", "5000", "--no-targets")
    assert "bytes a key: 18." in printed
    assert printed.count("keys over rows") == printed.count("TorchRec over embq") == 2


def test_the_delta_benchmarks_followers_have_the_writers_rows():
    printed = run_script("deltas.py", "--rows", "20000", "--no-targets")
    assert printed.count("applying over loading") == printed.count("longest lookup") == 2


@pytest.mark.usefixtures("_triton")
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_serving_benchmark_gets_the_librarys_results(protocol):
    options = ["--most-rows=100", "--seconds=0.05", f"--port={free_port()}", "--no-targets"]
    printed = run_script("serving.py", *options, "--clients", "1", "3", "--protocol", protocol)
    rows = [line.split() for line in printed.splitlines()[1:5]]
    assert [row[:2] for row in rows] == [["1", "1"], ["1", "3"], ["64", "1"], ["64", "3"]]
    assert all(float(row[2]) > 0 and float(row[7]) > 0 for row in rows)
