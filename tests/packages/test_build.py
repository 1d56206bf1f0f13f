"""What is built and installed, as a program that links it sees it."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from running import run

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    build, installed = ROOT / "build" / "abi", tmp_path_factory.mktemp("prefix")
    run("cmake", "--preset", "abi", "-DEMBQ_TESTS=OFF", cwd=ROOT)
    run("cmake", "--build", build)
    run("cmake", "--install", build, "--prefix", installed)
    return installed


def test_a_build_without_cuda_runs_and_says_so(prefix):
    assert "Device: cpu" in run(prefix / "bin" / "embq", "demo")
    refused = subprocess.run([prefix / "bin/embq", "demo", "--device", "cuda"], capture_output=True)
    assert refused.returncode == 1
    assert b"built without CUDA" in refused.stderr


def build_program_of(page, prefix, folder, libraries):
    (program,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (folder / "main.c").write_text(program)
    flags = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{prefix}/include"]
    run("gcc", *flags, "main.c", *libraries, cwd=folder)
    return folder / "a.out"


@pytest.mark.parametrize("link", ["shared", "static", "static with CUDA"])
def test_the_manuals_c_program(prefix, tmp_path, link):
    cache = (ROOT / "build/two-chips/CMakeCache.txt").read_text()
    cudart = re.search("EMBQ_CUDART:FILEPATH=(.*)", cache)[1]
    libraries = {
        "shared": [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lembq"],
        "static": [prefix / "lib/libembq.a", "-ljansson", "-lm"],
        "static with CUDA": [ROOT / "build/two-chips/lib/libembq.a", cudart, "-ljansson", "-lm"],
    }[link]
    assert run(build_program_of("c-api.md", prefix, tmp_path, libraries)) == "20 10\n"


def test_the_manuals_sharding_program(prefix, tmp_path):
    libraries = [prefix / "lib/libembq.a", "-ljansson", "-lm"]
    program = build_program_of("models.md", prefix, tmp_path, libraries)
    run(program, ROOT / "tests/fixtures/checkpoint-v1", tmp_path / "model")
    tables = json.loads(run(prefix / "bin/embq", "inspect", tmp_path / "model", "--json"))["tables"]
    assert [shard["rows"] for shard in tables[2]["shards"]] == [3, 2]


def test_the_installed_operators_need_no_pytorch_to_link_and_say_when_it_is_missing(
    prefix, tmp_path
):
    (tmp_path / "main.c").write_text(
        "#include <embq/torch.h>\n#include <stdio.h>\n"
        "int main(void) {\n"
        "  return !embq_torch_is_registered() || puts(embq_torch_last_error()) < 0; }"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(user C)\nfind_package(embq REQUIRED)\n"
        "add_executable(main main.c)\ntarget_link_libraries(main PRIVATE embq::torch)\n"
    )
    run("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert "2.10" in run(tmp_path / "build/main")


def test_the_headers_compile_as_cpp(prefix):
    flags = ["-fsyntax-only", "-Wall", "-Wpedantic", "-Werror", f"-I{prefix}/include"]
    assert run("g++", *flags, "-xc++", "-", input="#include <embq/embq.h>") == ""


def declared_in(*headers):
    text = "".join(path.read_text() for path in headers)
    return set(re.findall(r"^EMBQ_API [^(]*?(embq_\w+)\(", text, re.MULTILINE))


def test_the_libraries_export_their_headers_functions_and_no_others():
    declared = declared_in(*ROOT.glob("include/embq/*.h"))
    operators = declared_in(ROOT / "include/embq/torch.h", ROOT / "host/torch/for_python.h")
    mpi = {"embq_mpi_start", "embq_mpi_transport"}
    for library, names in [
        ("libembq.so", declared - mpi - operators),
        ("libembq_torch.so", operators),
        ("libembq_mpi.so", mpi),
    ]:
        symbols = run("nm", "-D", "--defined-only", ROOT / "build/two-chips/lib" / library)
        assert set(re.findall(r" [^A] (\w+)", symbols)) == names


CALLS_B = "void embq_a(void) {\n  embq_b();\n}\n"
CALLS_A = "void embq_b(void) {\n  embq_a();\n}\n"


@pytest.mark.parametrize(
    ("files", "problems"),
    [
        (
            {"host/cpu/a.c": '#include "host/table/table.h"\n#include <cuda.h>\n'},
            ["may not include"] * 2,
        ),
        ({"host/cli/a.c": '#include "host/table/table.h"\n'}, ["may not include"]),
        ({"host/triton/a.c": '#include "host/base/error.h"\n'}, ["may not include"]),
        ({"host/new/a.c": ""}, ["in no layer"]),
        (
            {"host/cpu/a.c": CALLS_B, "host/table/b.c": "void embq_b(void) {\n}\n"},
            ["may not call embq_b"],
        ),
        ({"host/cpu/a.c": CALLS_B, "host/cpu/b.c": CALLS_A}, ["a circle"]),
        ({"cuda/a.c": '#include "cuda/b.h"\n', "cuda/b.c": '#include "cuda/a.h"\n'}, ["a circle"]),
        (
            {"host/python/p/a.py": "from p import b", "host/python/p/b.py": "from .a import x"},
            ["a circle"],
        ),
        ({f"perf/{n}.{e}": "" for n in range(21) for e in "ch"}, ["perf has 21 units"]),
        ({f"perf/{n}.{e}": "" for n in range(20) for e in "ch"}, []),
        (
            {"host/cpu/a.c": CALLS_B, "host/cpu/b.c": "void embq_b(void) {\n  /* embq_a() */\n}\n"},
            [],
        ),
    ],
)
def test_the_layer_check_finds_each_kind_of_problem(tmp_path, files, problems):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    checked = subprocess.run(
        [ROOT / "scripts/check_layers.py", tmp_path], capture_output=True, text=True
    )
    assert checked.returncode == bool(problems)
    for line, problem in zip(checked.stderr.splitlines(), problems, strict=True):
        assert problem in line


@pytest.mark.parametrize("name", ["nccl", "cublas"])
def test_the_real_library_has_every_function_that_is_used(name):
    cache = (ROOT / "build/two-chips/CMakeCache.txt").read_text()
    folder = Path(re.search("EMBQ_CUDART:FILEPATH=(.*)", cache)[1]).parent
    if not (found := sorted(folder.glob(f"lib{name}.so.*"))):
        pytest.skip(f"the toolkit has no {name}")
    used = re.findall(
        rf"X\([^,]+,\s+({name}\w+),", (ROOT / f"cuda/libraries/{name}_api.h").read_text()
    )
    command = ["nm", "-D", "--defined-only", "--without-symbol-versions", found[0]]
    symbols = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert len(used) > 5
    assert set(used) <= set(symbols)


@pytest.mark.release
def test_the_release_preset_has_every_chip():
    def chips(kind):
        listed = run("cuobjdump", f"--list-{kind}", ROOT / "build/release/lib/libembq.so")
        return {int(chip) for chip in re.findall(r"\.sm_(\d+)\.", listed)}

    assert chips("elf") >= {80, 86, 89, 90}
    assert chips("ptx") == {80, max(chips("elf"))}


def test_the_manuals_way_to_run_some_cases():
    page = (ROOT / "docs/testing.md").read_text()
    (command,) = re.findall(r"^build/sanitize/.*", page, re.MULTILINE)
    assert re.search(r"Passing: [1-9]", run("bash", "-c", f"{command} 2>&1", cwd=ROOT))
