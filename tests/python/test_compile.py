"""The lookups under torch.compile, torch.export, AOTInductor, jit.trace and torch.fx."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import ROOT, assert_same_bits, random_bags
from torch import nn

import embq
import embq.torch
from embq.torch import QuantizedEmbeddingBagCollection
from embq.torch._ops.native import native

needs_native = pytest.mark.skipif(not native, reason="the operators are Python's")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(20, 8, mode="sum", padding_idx=0)
        self.rows = nn.Embedding(20, 8)
        self.rows.weight = self.bag.weight
        self.other = nn.EmbeddingBag(20, 5, mode="max")
        embq.torch.quantize(self, {"other": "int8", "*": "int4"})
        self.many = QuantizedEmbeddingBagCollection.from_modules({"a": self.bag, "b": self.other})

    def forward(self, ids, offsets, weights, square):
        lengths = square.new_full((2 * square.shape[0],), 2)
        keyed = self.many(["b", "a"], square.reshape(-1), lengths)
        return self.bag(ids, offsets, weights), self.rows(square), self.other(square), keyed["a"]


def batch(bags, device="cpu"):
    ids, offsets = random_bags(20, bags)
    given = ids, offsets[:-1].clone(), torch.randn(len(ids)), torch.randint(20, (bags + 1, 4))
    return tuple(one.to(device) for one in given)


def assert_alike(program, model, device="cpu"):
    for bags in (5, 9, 14):
        given = batch(bags, device)
        for ours, theirs in zip(program(*given), model(*given), strict=True):
            assert_same_bits(ours, theirs)


def exported(model):
    ids, bags, rows = (torch.export.Dim(name, max=1000) for name in ("ids", "bags", "rows"))
    sizes = [{0: one} for one in (ids, bags, ids, rows)]
    return torch.export.export(model, batch(7), dynamic_shapes=sizes)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [None, True])
def test_it_compiles_as_one_graph_and_sees_a_later_load(dynamic):
    torch.compiler.reset()
    model = Model()
    compiled = torch.compile(model, fullgraph=True, dynamic=dynamic)
    assert_alike(compiled, model)
    model.load_state_dict(Model().state_dict())
    assert_alike(compiled, model)
    ids, *rest = batch(5)
    with pytest.raises(embq.BatchError, match="outside the table's 20 rows"):
        compiled(ids + 20, *rest)


@pytest.mark.cuda
def test_it_compiles_into_cuda_graphs(real_gpu):
    model = Model().to(real_gpu)
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for _ in range(3):
        torch.manual_seed(1)
        assert_alike(compiled, model, real_gpu)
    embq.torch.check(compiled)


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="it asks the compiler of torch 2.13")
def test_the_compilers_cuda_graphs_leave_out_a_batch_with_a_size_for_each_key():
    import recommenders
    from torch._inductor.utils import is_cudagraph_unsafe_fx_node

    collection, verdicts = embq.torch.quantize(recommenders.bags()), []

    def judge(graph, _):
        ours = [node for node in graph.graph.nodes if "embq" in str(node.target)]
        verdicts.extend(map(is_cudagraph_unsafe_fx_node, ours))
        return graph

    for given in recommenders.uneven():
        pooled = torch.compile(collection, backend=judge, fullgraph=True)(given).values()
        assert_same_bits(pooled, collection(given).values())
    assert verdicts == [True, False]


def run_without_embq(loading):
    """In a process that has only torch, and the native library or else embq.torch."""
    first = (
        f"torch.ops.load_library({embq.torch.library_path()!r})" if native else "import embq.torch"
    )
    script = (
        f"import sys, torch, torch._inductor.codecache\n{first}\n"
        "given, expected = torch.load('batch')\n"
        f"for loaded in [{loading}]:\n"
        "    assert all(map(torch.equal, loaded(*given), expected))\n"
        f"assert ('embq' in sys.modules) == {not native}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_exported_and_traced_programs_run_in_another_process():
    model, given = Model(), batch(4)
    program, traced = exported(model), torch.jit.trace(model, batch(7))
    assert str(program.graph).count("torch.ops.embq.lookup") == 4
    assert_alike(program.module(), model)
    assert_alike(traced, model)
    torch.export.save(program, "model.pt2")
    traced.save("traced.pt")
    torch.save((given, model(*given)), "batch")
    run_without_embq("torch.export.load('model.pt2').module(), torch.jit.load('traced.pt')")


class Scaled(nn.Embedding):
    def forward(self, input):
        return super().forward(input + 1) * 2


def test_each_module_is_a_leaf_to_fx():
    model = Model()
    traced = torch.fx.symbolic_trace(model)
    assert [node.target for node in traced.graph.nodes if node.op == "call_module"] == [
        "many",
        "bag",
        "rows",
        "other",
    ]
    assert_alike(traced, model)
    ids = torch.tensor([[1, 2]])
    subclass = embq.torch.quantize(Scaled(20, 8))
    for module in (model.rows, subclass, nn.Sequential(subclass)):
        assert_same_bits(torch.fx.symbolic_trace(module)(ids), module(ids))
    if torch.__version__ >= (2, 10):  # an older fx cannot write the root's `Tensor | None`
        assert_same_bits(torch.fx.symbolic_trace(model.other)(ids), model.other(ids))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("way", ["compile", "export", "trace"])
def test_the_gradient_of_weights_survives(way):
    bag, (ids, offsets, weights, _) = Model().bag, batch(5)
    call = (ids, offsets, weights.requires_grad_())
    program = {
        "compile": lambda: torch.compile(bag, fullgraph=True, backend="aot_eager"),
        "export": lambda: torch.export.export(bag, call).module(),
        "trace": lambda: torch.jit.trace(bag, call),
    }[way]()
    found, expected = (
        torch.autograd.grad(one(*call).square().sum(), weights) for one in (program, bag)
    )
    assert_same_bits(found[0], expected[0])


@needs_native
@pytest.mark.slow
def test_an_aotinductor_package_gives_the_eager_outputs():
    class WithLinear(Model):
        def __init__(self):
            super().__init__()
            self.top = nn.Linear(8, 3)  # its bias puts the tables off a multiple of 64 bytes
            self.top.weight.data, self.top.bias.data = torch.eye(3, 8), torch.zeros(3)

        def forward(self, ids, offsets, weights, square):
            first, *rest = super().forward(ids, offsets, weights, square)
            return self.top(first), *rest

    model, given = WithLinear().requires_grad_(False), batch(4)
    torch._inductor.aoti_compile_and_package(exported(model), package_path="model.pt2")
    assert_alike(torch._inductor.aoti_load_package("model.pt2"), model)
    torch.save((given, model(*given)), "batch")
    run_without_embq("torch._inductor.aoti_load_package('model.pt2')")


@needs_native
@pytest.mark.slow
def test_the_manuals_cpp_program_serves_dlrm_with_no_python():
    pytest.importorskip("torchrec")
    (commands,) = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/compiling.md").read_text(), re.DOTALL
    )
    for name in ("export_dlrm.py", "serve_dlrm.cpp"):
        shutil.copy(ROOT / "docs/examples" / name, name)
    Path("include").symlink_to(ROOT / "include")
    Path("lib").symlink_to(Path(embq.torch.library_path()).parent)
    places = {
        "EMBQ": os.getcwd(),
        "TORCH": os.path.dirname(torch.__file__),
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
    }
    strict = commands.replace("g++ ", "g++ -Wall -Wextra -Werror ")
    printed = subprocess.check_output(["bash", "-euc", strict], env=os.environ | places).split()
    assert b"libpython" not in subprocess.check_output(["ldd", "serve_dlrm"])
    scores = list(map(float, printed))
    assert len(scores) == 10 and scores[5:] == pytest.approx(scores[:5], abs=1e-6)
    bad = subprocess.run(["./serve_dlrm", "dlrm.pt2", "1000"], capture_output=True, text=True)
    assert (
        bad.returncode == 1
        and "id 1000 at indices[0] is outside the table's 1000 rows" in bad.stderr
    )
