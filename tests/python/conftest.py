"""EMBQ_LIBRARY picks the build. With the simulator's, tests marked `cuda` run on its GPU 1."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch  # before the simulator, which otherwise takes the place of torch's own libraries

ROOT = Path(__file__).parents[2]
LIBRARY = Path(os.environ.get("EMBQ_LIBRARY") or ROOT / "build/two-chips/lib/libembq.so").absolute()
IS_SIMULATED = any(LIBRARY.parent.glob("libnccl.so*")) and not torch.cuda.is_available()
os.environ["EMBQ_LIBRARY"] = str(LIBRARY)
if IS_SIMULATED:  # tests/torch runs the native operators there
    os.environ["EMBQ_TORCH_OPERATORS"] = "python"
os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT / "host/python"), *sys.path])


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    config.addinivalue_line("filterwarnings", "error::pytest.PytestUnraisableExceptionWarning")
    config.addinivalue_line("filterwarnings", "ignore::DeprecationWarning")
    config.addinivalue_line("filterwarnings", "ignore:.*(quantize_per|TypedStorage):UserWarning")


@pytest.fixture(autouse=True)
def _scratch_folder_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_error_names_another_interface(monkeypatch):
    import embq
    from embq._library import COMMAND_WORDING, PYTHON_WORDING

    of_c = r"\bEMBQ_(LOAD|SAVE|LOOKUP|BAGS)| embq_[a-z]| options\."
    foreign = {
        PYTHON_WORDING: rf"{of_c}|(?<!install) --(?!target)[a-z]|['`]embq [a-z]",
        COMMAND_WORDING: rf"{of_c}|=True| embq\.[a-z]",  # some tests run a command's main here
    }
    found, wordings = [], [PYTHON_WORDING]
    raise_kept, set_wording = embq._interrupts.raise_kept, embq._c.set_wording

    def follow(wording):
        wordings.append(wording)
        set_wording(wording)

    def watch(has_failed=True):
        text = embq._c.last_error().decode(errors="replace") if has_failed else ""
        if re.search(foreign[wordings[-1]], text):
            found.append(text)
        raise_kept(has_failed)

    monkeypatch.setattr(embq._c, "set_wording", follow)
    monkeypatch.setattr(embq._interrupts, "raise_kept", watch)
    yield
    assert not found


@pytest.fixture
def gpu():
    """The name of the last GPU up to the second, for arrays that are not torch's."""
    import embq

    if not (count := embq.cuda_device_count()):
        assert not os.environ.get("EMBQ_REQUIRE_GPU"), "there is no GPU"
        pytest.skip("there is no GPU")
    return f"cuda:{min(count, 2) - 1}"


@pytest.fixture
def torch_gpu(gpu, monkeypatch):
    if not IS_SIMULATED:
        yield gpu
        return
    from simulated_torch import SimulatedCuda

    with SimulatedCuda(monkeypatch):
        yield gpu


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("torch_gpu")


@pytest.fixture
def real_gpu(gpu):
    if IS_SIMULATED:
        pytest.skip("it needs torch's own CUDA kernels")
    return gpu


@pytest.fixture
def simulated_gpu(gpu):
    if not IS_SIMULATED:
        pytest.skip("it relies on the simulator, whose streams run only when waited for")
    return gpu


@pytest.fixture
def command():
    """Runs the embq command of the same build."""

    def run(*arguments):
        program = LIBRARY.parent.parent / "bin" / "embq"
        return subprocess.run([program, *arguments], check=True, stdout=subprocess.PIPE).stdout

    return run


@pytest.fixture
def _triton():
    """scripts/test installs the server, and names it."""
    if not os.environ.get("EMBQ_TRITON"):
        pytest.skip("EMBQ_TRITON names no tritonserver")


@pytest.fixture
def _one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()
