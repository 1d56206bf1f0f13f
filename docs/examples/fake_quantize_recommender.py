"""Trains the recommender of train_recommender.py in floats, by Adam, through fake quantization.

    torchrun --standalone --nproc-per-node 2 fake_quantize_recommender.py run --steps 200
    torchrun --standalone --nproc-per-node 2 fake_quantize_recommender.py run --steps 400
    embq lookup run/serving.embq --batch run/batch.safetensors -o pooled.safetensors \\
        --pooling mean --devices cpu,cpu,cpu --shard column

The second command resumes. With --format fp32 it reports what each format would do after training.
A trellis format takes no observer, so for those it does that too.
"""

import argparse
import copy
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import Tensor, nn
from train_recommender import FILMS, evaluate, generate

import embq.torch

BATCH = 1024


class Recommender(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.history = nn.EmbeddingBag(FILMS, dim)
        self.film = nn.EmbeddingBag(FILMS, dim)
        self.bias = nn.Parameter(torch.zeros(1))
        for bag in (self.history, self.film):
            nn.init.normal_(bag.weight, std=0.1)

    def forward(self, history: Tensor, film: Tensor) -> Tensor:
        score: Tensor = (self.history(history) * self.film(film)).sum(1) + self.bias
        return score


def report(name: str, model: nn.Module) -> None:
    loss, auc = evaluate(model.eval(), batch=200_000)
    print(f"{name}: log loss {loss:.4f}, AUC {auc:.4f}")


def write_a_batch_and_its_answer(model: nn.Module, folder: Path) -> None:
    batch, trained = {}, {}
    for name, ids in zip(("history", "film"), generate(2, 100), strict=False):
        batch[f"{name}.weight.indices"] = ids.flatten()
        batch[f"{name}.weight.offsets"] = torch.arange(len(ids) + 1) * ids.shape[1]
        trained[f"{name}.weight"] = model.eval().get_submodule(name)(ids).detach()
    save_file(batch, folder / "batch.safetensors")
    save_file(trained, folder / "trained.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=2000, help="the step to stop at")
    parser.add_argument("--format", default="int4")
    parser.add_argument("--dim", type=int, default=16)
    options = parser.parse_args()
    folder, state_file = options.folder, options.folder / "training.pt"
    folder.mkdir(exist_ok=True)
    dist.init_process_group("gloo")

    torch.manual_seed(0)
    model: nn.Module = Recommender(options.dim)
    optimizer = torch.optim.Adam(model.parameters())
    if options.format != "fp32" and embq.formats()[options.format].takes_observer:
        model = embq.torch.prepare_qat(model, options.format)
    first_step = 0
    if state_file.exists():
        state = torch.load(state_file, weights_only=True)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first_step = state["step"]

    parallel = nn.parallel.DistributedDataParallel(model)
    for step in range(first_step, options.steps):
        history, film, clicks = generate(1000 * (step + 1) + dist.get_rank(), BATCH)
        optimizer.param_groups[0]["lr"] = 0.02 * 0.998**step
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(parallel(history, film), clicks).backward()
        optimizer.step()

    published = embq.torch.publish(model, folder / "serving.embq", options.format)
    if dist.get_rank() == 0:  # meanwhile the files are being written
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state | {"step": max(first_step, options.steps)}, folder / "training.new")
        (folder / "training.new").replace(state_file)
        write_a_batch_and_its_answer(model, folder)
        trained = options.format if embq.formats()[options.format].takes_observer else "fp32"
        report(f"steps {first_step} to {options.steps} in {trained}", model)
        for format in embq.formats().values() if trained == "fp32" else ():
            for method in ("minmax", "mse")[: 1 + format.has_methods]:
                quantized = embq.torch.quantize(copy.deepcopy(model), format.name, method=method)
                report(f"then {format.name}" + f" by {method}" * format.has_methods, quantized)
    published.result()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
