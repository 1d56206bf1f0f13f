"""Each package runs the main job outside the checkout, with no development packages."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from running import run

ROOT = Path(__file__).parents[2]
PYTHON = Path(sys.base_prefix) / "bin" / "python3"
# They take most of a build's time, and the wheel and the archive have them.
NO_VECTOR_KERNELS = "-DEMBQ_VECTOR_KERNELS=OFF"
MAIN_JOB = """
import numpy as np, embq
embq.save("model", {"w": embq.quantize(np.array([[0, 3], [10, 13], [20, 23]], "f4"), "int2")})
print(embq.load("model")["w"].lookup(np.array([0, 1, 2]), np.array([0, 3])))
"""
TORCH_JOB = """
import torch, embq.torch
module = embq.torch.QuantizedEmbedding.from_pretrained(torch.tensor([[0.0, 3.0]]), "int2")
print(module(torch.tensor([0])).tolist(), embq.torch.library_path())
"""


def bare(*command):
    script = Path(__file__).with_name("bare_machine")
    return run("unshare", "--map-root-user", "--mount", script, *command)


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository of the checkout as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=embq", "-c", "user.email=embq@example.invalid"]
    for words in (["init", "-b", "main"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *words, cwd=folder)
    return folder.as_uri()


def test_the_machine_is_bare():
    for header in ("jansson.h", "xxhash.h"):
        assert bare("find", "/usr/include", "-maxdepth", "1", "-name", header) == ""
        assert run("find", "/usr/include", "-maxdepth", "1", "-name", header) != ""
    assert bare("sh", "-c", f"ls -A {ROOT}; command -v nvcc; true") == ""


def expect_a_whole_repository(program, checkpoint):
    """The exported backend finds all its libraries beside it, but for the C library's."""
    bare(program, "export", checkpoint, "-o", "models", "--as", "triton")
    folder = Path("models/embq/1").resolve()
    linked = re.findall(r"(lib\w+)\.so\S* => (\S+)", bare("ldd", folder / "libtriton_embq.so"))
    own = {name for name, path in linked if Path(path).parent == folder}
    assert own == {"libembq", "libjansson"}
    assert {name for name, _ in linked} - own <= {"libc", "libm", "libdl", "librt", "libpthread"}


def install_and_run(package):
    run(PYTHON, "-m", "venv", "venv")
    bare("env", f"CMAKE_ARGS={NO_VECTOR_KERNELS}", "venv/bin/pip", "install", package)
    assert bare("venv/bin/python", "-c", MAIN_JOB) == "[[30. 39.]]\n"
    assert '"int2"' in bare("venv/bin/embq", "inspect", "model", "--json")
    (folder,) = Path("venv").absolute().glob("lib/*/site-packages/embq")
    assert (folder / "py.typed").exists()
    for binary in ("lib/libembq.so", "bin/embq"):
        linked = dict(re.findall(r"(lib[\w+]+)\.so\S* => (\S+)", bare("ldd", folder / binary)))
        assert linked.keys() <= {"libc", "libm", "libjansson", "libdl", "librt", "libpthread"}
        assert Path(linked["libjansson"]).resolve().is_relative_to(folder.resolve())
    expect_a_whole_repository("venv/bin/embq", "model")
    shutil.copytree(folder, "beside_torch/embq")
    native = os.environ | {"EMBQ_TORCH_OPERATORS": "native"}
    printed = run(sys.executable, "-c", TORCH_JOB, cwd="beside_torch", env=native)
    assert printed == f"[[0.0, 3.0]] {Path('beside_torch/embq/lib/libembq_torch.so').resolve()}\n"
    return folder


@pytest.mark.release
def test_a_wheel_with_cuda():
    one_chip = os.environ | {"CMAKE_ARGS": "-DEMBQ_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=90-real"}
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, env=one_chip)
    (wheel,) = Path().glob("embq-*-py3-none-linux_*.whl")
    folder = install_and_run(wheel)
    assert ".nv_fatbin" in run("readelf", "--sections", "--wide", folder / "lib/libembq.so")


def test_pip_install_from_git(git_url):
    install_and_run(f"git+{git_url}")


def write_program():
    (program,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/c-api.md").read_text(), re.DOTALL)
    Path("main.c").write_text(program)


def build_with_cmake(getting, *options):
    write_program()
    Path("CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(user C)\n{getting}\n"
        "add_executable(main main.c)\ntarget_link_libraries(main PRIVATE embq::embq)\n"
    )
    bare("cmake", "-B", "build", "-G", "Ninja", *options)
    bare("cmake", "--build", "build", "--target", "main")
    assert bare("build/main") == "20 10\n"


@pytest.fixture
def unpacked():
    run(
        "cpack", "--config", ROOT / "build/release/CPackConfig.cmake", "-B", Path("made").absolute()
    )
    (archive,) = Path("made").glob("embq-*.tar.gz")
    run("tar", "xf", archive)
    shutil.rmtree("made")
    return Path(archive.name.removesuffix(".tar.gz")).absolute()


@pytest.mark.release
def test_an_archive_through_find_package(unpacked):
    build_with_cmake("find_package(embq 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={unpacked}")
    assert "Device: cpu" in bare(unpacked / "bin/embq", "demo", "--device", "cpu")
    np.save("w.npy", np.ones((3, 4), "f4"))
    bare(unpacked / "bin/embq", "quantize", "w.npy", "-o", "model")
    expect_a_whole_repository(unpacked / "bin/embq", "model")
    assert (unpacked / "share/doc/embq/jansson-copyright").stat().st_size > 0


@pytest.mark.release
def test_an_archive_through_pkg_config(unpacked):
    write_program()
    asking = ["env", f"PKG_CONFIG_PATH={unpacked}/lib/pkgconfig", "pkg-config"]
    bare("gcc", "main.c", *bare(*asking, "--cflags", "--libs", "embq").split())
    assert bare("env", f"LD_LIBRARY_PATH={unpacked}/lib", "./a.out") == "20 10\n"


@pytest.mark.release
def test_fetch_content_from_git(git_url):
    build_with_cmake(
        f"include(FetchContent)\nFetchContent_Declare(embq GIT_REPOSITORY {git_url} GIT_TAG main)\n"
        "FetchContent_MakeAvailable(embq)",
        NO_VECTOR_KERNELS,
    )
