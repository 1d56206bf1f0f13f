"""Asks a live server for pooled rows, and runs DLRM's dense layers on them.

For each version that it meets, it compares the scores with those that the trainer had.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import dlrm
import torch
import tritonclient.http as triton
from torch import Tensor, nn


def ask(server: Any, batch: Any) -> tuple[Tensor, int]:
    """The pooled rows, and their version."""
    rows = {"ids": batch.values()[None].numpy(), "offsets": batch.offsets()[None].numpy()}
    inputs = [
        triton.InferInput(name, row.shape, "INT64").set_data_from_numpy(row)
        for name, row in rows.items()
    ]
    response = server.infer("embq", inputs)
    pooled = torch.tensor(response.as_numpy("pooled")).view(dlrm.BATCH, -1, dlrm.DIM)
    return pooled, response.as_numpy("checkpoint_version").item()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--server", default="127.0.0.1:8000")
    parser.add_argument("--versions", type=int, default=3, help="how many to meet")
    options = parser.parse_args()
    model, step, met = dlrm.build(), 0, set[int]()
    with triton.InferenceServerClient(options.server) as server:
        while len(met) < options.versions:
            dense, batch, clicks = dlrm.generate(step, 0)
            pooled, version = ask(server, batch)
            if version in met or not (path := options.folder / f"dense-{version}.pt").exists():
                time.sleep(0.05)
                continue
            saved = torch.load(path)
            if saved["step"] != step:  # ask again, for the batch that the trainer scored
                step = saved["step"]
                continue
            for name, state in saved["layers"].items():
                getattr(model, name).load_state_dict(state)
            scores = model.over_arch(model.inter_arch(model.dense_arch(dense), pooled))
            served, trained = (
                nn.functional.binary_cross_entropy_with_logits(one[:, 0], clicks)
                for one in (scores, saved["scores"])
            )
            print(f"version {version}: log loss {served:.3f}, and {trained:.3f} in the trainer")
            met.add(version)


if __name__ == "__main__":
    main()
