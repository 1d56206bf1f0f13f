"""scripts/run and scripts/gpu-check, as their users call them."""

import os
import re
import shutil
import signal
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GPU_CHECK = ROOT / "scripts/gpu-check"
# An H100, and a card that is too old.
NVIDIA_SMI = """case $* in
    *compute_cap*) printf '9.0\\n7.5\\n9.0\\n' ;;
    *name*) echo 'Stand-in, 580.1' ;;
    *) echo 'GPU 0' ;;
    esac"""


def run(*command, status=0, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == status, ran.stderr
    return ran


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a script first on the PATH."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")

    def add(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return add


@pytest.fixture
def checkout(tmp_path):
    """One that has never been built."""
    unwanted = shutil.ignore_patterns(".git", "build", ".gpu-bundle", ".*_cache")
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=unwanted)


def test_the_first_run_shows_its_progress_and_the_second_builds_nothing(checkout):
    # These take most of the time, and other builds have them.
    run(
        "cmake",
        "--preset",
        "release",
        "-B",
        "build/local",
        "-DEMBQ_CUDA=OFF",
        "-DEMBQ_VECTOR_KERNELS=OFF",
        cwd=checkout,
    )
    first = run(checkout / "scripts/run")
    assert "Device: " in first.stdout
    assert "for other GPUs set CUDAARCHS" in first.stderr
    shown = [int(percent) for percent in re.findall(r"building, (\d+)%", first.stderr)]
    assert shown == sorted(shown) and len(shown) >= 10 and shown[-1] == 100
    second = run(checkout / "scripts/run", "--version")
    assert (second.stdout.split()[0], second.stderr) == ("embq", "")
    expect_it_to_find_its_own_triton(checkout)


def expect_it_to_find_its_own_triton(checkout):
    """Only a Triton that has started can find the damage."""
    for data in (model := checkout / "tests/fixtures/checkpoint-v2").glob("*-v1-0*.safetensors"):
        data.write_bytes(data.read_bytes()[:-300] + bytes(300))
    (checkout / "features.json").write_text('{"features": [{"table": "keys"}]}')
    options = [f"--features={checkout}/features.json", "--port=19000"]
    unnamed = os.environ | {"EMBQ_TRITON": ""}
    failed = run(checkout / "scripts/run", "serve", model, *options, status=1, env=unnamed)
    assert "damaged" in failed.stderr and "Triton ended before it was ready" in failed.stderr


@pytest.mark.parametrize(
    ("listed", "chips"),
    [
        ("9.0 9.0", "90-real"),
        ("9.0 7.5 8.6", "86-real;90-real"),
        ("99.0", "80-virtual"),
        ("7.5", ""),
    ],
)
def test_the_chips_that_are_built_for_are_those_present(stand_in, listed, chips):
    stand_in("nvidia-smi", f"printf '%s\\n' {listed}")
    asking = 'source "$1" && find_nvcc && present_chips'
    assert run("bash", "-c", asking, "ask", ROOT / "scripts/setup.sh").stdout.strip() == chips


@pytest.mark.release
def test_a_first_run_for_a_named_gpu(checkout):
    ran = run(checkout / "scripts/run", env=os.environ | {"CUDAARCHS": "86-real"})
    assert "Device: " in ran.stdout
    listed = run("cuobjdump", "--list-elf", checkout / "build/local/lib/libembq.so").stdout
    assert set(re.findall(r"\.(sm_\d+)\.", listed)) == {"sm_86"}


def test_the_stages_are_listed_and_a_wrong_one_is_refused():
    names = [line.split()[0] for line in run(GPU_CHECK, "--list").stdout.splitlines()]
    assert names[:2] == ["main", "nccl"]
    refused = run(GPU_CHECK, "--only", "main,mian", status=2).stderr
    assert f"no stage 'mian'; choose from {' '.join(names)}" in refused


def rehearsal(folder, *options):
    return [GPU_CHECK, "--rehearse", "--output", folder, *options]


def section(folder, stage):
    """The folder must hold only the report and one whole archive."""
    assert sorted(path.name for path in folder.iterdir()) == ["logs.tar.gz", "report.md"]
    with tarfile.open(folder / "logs.tar.gz") as archive:
        assert f"./{stage}/build.log" in archive.getnames()
    return (folder / "report.md").read_text().split(f"\n## {stage}\n")[1].split("\n## ")[0]


def test_the_report_keeps_the_stages_of_earlier_runs(tmp_path):
    run(*rehearsal(tmp_path / "first", "--only", "time-rows"))
    second = run(*rehearsal(tmp_path / "second", "--only", "time-cached"))
    assert "time-rows" not in second.stderr
    assert "| time-rows | passed" in section(tmp_path / "second", "time-rows")
    assert "| time-lookups | passed" in section(tmp_path / "second", "time-cached")


@pytest.fixture
def _a_build_that_hangs(stand_in):
    stand_in("cmake", "echo hanging; exec sleep 600")


@pytest.mark.usefixtures("_a_build_that_hangs")
def test_a_stage_ends_at_its_time_limit_and_the_next_one_runs(tmp_path):
    run(*rehearsal(tmp_path / "out", "--only", "large,time-rows", "--seconds", "3"), status=1)
    for stage in ("large", "time-rows"):
        rows = section(tmp_path / "out", stage)
        assert re.search(r"\| build \| FAILED after \d+ s, at its time limit", rows)
        assert "not run: no build" in rows


@pytest.mark.usefixtures("_a_build_that_hangs")
def test_a_check_that_is_stopped_leaves_its_report(tmp_path):
    report = tmp_path / "out" / "report.md"
    log = ROOT / "build/gpu-rehearsal/results/large/build.log"
    log.unlink(missing_ok=True)
    with subprocess.Popen(rehearsal(report.parent, "--only", "large")) as check:
        while check.poll() is None and not (log.exists() and log.read_text()):
            time.sleep(0.05)
        meanwhile = report.read_text()
        check.terminate()
    assert check.returncode == 128 + signal.SIGTERM
    assert "| build | started, and has not finished |" in meanwhile
    assert "| build | STOPPED by SIGTERM |" in section(report.parent, "large")


def test_a_pass_in_which_no_message_was_sent_says_so(tmp_path):
    run(*rehearsal(tmp_path, "--only", "nccl"), env=os.environ | {"CUDASIM_DEVICES": "1"})
    rows = section(tmp_path, "nccl")
    assert "not run" not in rows
    assert re.search(r"\| lookups \| passed .* of 2 processes sent [1-9]", rows)
    assert re.search(r"\| graph-on-threads \| passed .* no message was sent", rows)


@pytest.mark.release
@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="it is for a host with no GPU")
def test_a_gpu_host_builds_for_its_chip_and_passes_nothing_that_did_not_run(checkout, stand_in):
    stand_in("nvidia-smi", NVIDIA_SMI)
    stand_in("compute-sanitizer", 'echo "$*"; while [[ $1 == --* ]]; do shift 2; done; exec "$@"')
    run(checkout / "scripts/gpu-check", "--only", "tests,sanitizer", status=1)
    build = checkout / "build/gpu-check"
    assert "ARCHITECTURES:UNINITIALIZED=90-real\n" in (build / "CMakeCache.txt").read_text()
    for stage, passes in [("tests", ["build", "a-skip-fails"]), ("sanitizer", ["build"])]:
        assert re.findall(r"\| (\S+) \| passed", section(build / "report", stage)) == passes
    asked = (build / "results/sanitizer/memcheck-short.log").read_text()
    assert "--report-api-errors no --kernel-name kns=embq" in asked
